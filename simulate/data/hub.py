"""Hugging Face data sets: from the Hub, or from a folder that holds a copy."""

import re
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .columns.encoding import absent, compute, is_list
from .formats.items import read_items
from .samples import SampleChoice
from .tables import Part, Roles, class_names, label_names, read_parquet

_TEST_SPLITS = ("test", "validation")


def download(
    repository: str, subset: str | None, choice: SampleChoice, fix: str, has_unused_split: bool = False
) -> list[Part]:
    """`datasets` keeps what it downloads, so later studies need no network."""
    if find_spec("datasets") is None:
        raise ValueError(f"{repository} comes through `datasets`: pip install 'byzgame[data]'. Or {fix}")
    try:
        library = import_module("datasets")
        splits = has_unused_split and _needed_splits(library, repository, subset)
        splits = splits or library.load_dataset(repository, subset)
    except Exception as error:  # The library, its HTTP client and Arrow each have their own.
        if "available configs" in str(error).lower():
            raise ValueError(f"set data.subset to a configuration of {repository}. {error}") from None
        raise ValueError(f"cannot load {repository}: {error}\nWithout the Hub, {fix}") from None
    return split_parts(splits, choice)


def _needed_splits(library: Any, repository: str, subset: str | None) -> Any:
    """Fetch no other splits. None if that needs the network and there is none: a whole copy may be cached.

    Passing `data_files` would be shorter, but `datasets` cannot find such a copy again when offline. Ours
    has a cache of its own, so that the user's other programs do not take it for the whole data set.
    """
    cache = Path(library.config.HF_DATASETS_CACHE) / "byzgame"
    try:
        builder = library.load_dataset_builder(repository, subset, cache_dir=str(cache))
    except ConnectionError:
        return None
    for split in set(builder.config.data_files or ()) - {"train", *_TEST_SPLITS}:
        del builder.config.data_files[split]
    builder.download_and_prepare(verification_mode="no_checks")
    return builder.as_dataset()


def folder_parts(folder: Path, subset: str | None, choice: SampleChoice) -> list[Part] | None:
    """The Hub's Parquet files, or the work of `save_to_disk`. None if the folder holds neither."""
    if (folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file():
        if find_spec("datasets") is None:
            raise ValueError(f"{folder} was saved by `datasets`: pip install 'byzgame[data]'")
        try:
            splits = import_module("datasets").load_from_disk(str(folder))
        except Exception as error:  # As in `download`.
            raise ValueError(f"cannot read {folder}: {error}. Save it again.") from None
        return split_parts(splits, choice)
    if subset and (folder / subset).is_dir():
        folder = folder / subset
    found = {split: _parquet_files(folder, split) for split in ("train", *_TEST_SPLITS)}
    if not found["train"]:
        return None
    return _train_and_test({split: read_parquet(*files) for split, files in found.items() if files}, choice)


def _parquet_files(folder: Path, split: str) -> list[Path]:
    patterns = (f"{depth}{name}.parquet" for depth in ("", "*/") for name in (f"{split}*", f"{split}/*"))
    files = next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), [])
    if len({file.parent for file in files}) > 1:
        raise ValueError(f"both {files[0]} and {files[-1]} fit. Set data.subset to the folder that you mean.")
    if files and (shard := re.search(r"-of-(\d+)", files[0].name)) and int(shard[1]) != len(files):
        raise ValueError(
            f"{files[0].parent} holds {len(files)} {split} files, and should hold {int(shard[1])}. "
            "Download each once."
        )
    return files


def split_parts(splits: Any, choice: SampleChoice) -> list[Part]:
    """From a `datasets.DatasetDict`, or one `datasets.Dataset`."""
    splits = splits if isinstance(splits, Mapping) else {"train": splits}
    if "train" not in splits:
        raise ValueError(f"the data set has no split named train, only {', '.join(map(str, splits))}")
    wanted = [split for split in ("train", *_TEST_SPLITS) if split in splits]
    parts = {split: _as_formatted(f"the {split} split", splits[split], choice) for split in wanted}
    return _train_and_test(parts, choice)


def _as_formatted(name: str, split: Any, choice: SampleChoice) -> Part:
    """What indexing the split gives. Where its stored table is the same, that is far quicker to read."""
    form, features = getattr(split, "format", None), split.features or {}
    converts = any(getattr(feature, "mode", None) for feature in features.values())
    if form is None or form["type"] == "custom" or form["format_kwargs"] or converts:
        stored = [key for key, feature in features.items() if not hasattr(feature, "decode_example")]
        return read_items(name, split, choice, stored).part(
            split.features and split.features.arrow_schema.metadata
        )
    table = split.with_format("arrow")[:]
    if form["output_all_columns"] or set(form["columns"]) == set(table.column_names):
        return Part(name, table)
    named = {each.casefold() for each in [*label_names(choice), choice.client or "", *choice.ignore]}
    shown = [each for each in table.column_names if each in form["columns"] or each.casefold() in named]
    return Part(name, table.select(shown))


def _train_and_test(parts: dict[str, Part], choice: SampleChoice) -> list[Part]:
    """Some data sets hide their test labels: they are missing, or −1 among named classes."""
    label = Roles.of(parts["train"].table, choice).labels[0]
    for part in (parts[split] for split in _TEST_SPLITS if split in parts):
        if label not in part.table.column_names or absent(part.table[label]).all():
            continue
        numbered = class_names(part.table, label) and not is_list(part.table[label].type)
        if not numbered or compute.max(part.table[label]).as_py() >= 0:
            return [parts["train"], part]
    return [parts["train"]]
