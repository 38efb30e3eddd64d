"""LEAF's JSON files, in which each user has a list of inputs `x` and a list of labels `y`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.encoding import as_lists
from ..samples import check_size
from ..tables import Part

MAX_JSON_BYTES = 4 << 30
_FEMNIST_SIDE = 28
# A sample of Sent140 lists the tweet's id, date, query and author before its text.
_TWEET_TEXT = 4
_CELEBA_IMAGES = "raw/img_align_celeba"
_LAYOUT = 'LEAF\'s files look like {"user_data": {"a user": {"x": [...], "y": [...]}}}.'


def leaf_files(folder: Path) -> list[list[Path]]:
    """The training files and any test files, in LEAF's `data` folder or the one above. Empty if none."""
    for home in (folder, folder / "data"):
        train, test, unsplit = (_json_files(home / name) for name in ("train", "test", "all_data"))
        if train or unsplit:
            return [train, test] if train and test else [train or unsplit]
    return [files] if (files := _json_files(folder)) else []


def _json_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.json"))


def read_leaf(files: list[Path], keep_text: bool) -> Part:
    """A table of `x`, `y` and `client`. Without `keep_text`, each character becomes its Unicode number."""
    tables: list[pa.Table] = []
    for file in files:
        try:
            tables += _tables(file, keep_text)
        except (ValueError, TypeError, OverflowError, RecursionError, pa.ArrowException) as error:
            raise ValueError(f"cannot read {file}: {error}") from None
        check_size(1, sum(table.nbytes for table in tables) // 4)
    if not tables:
        raise ValueError(f"{files[0]} holds no samples")
    try:
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException:
        raise ValueError(f"the users' samples in {files[0].parent} differ in shape or in kind") from None
    return Part(files[0].name if len(files) == 1 else f"the files in {files[0].parent.name}", table)


def _tables(file: Path, keep_text: bool) -> list[pa.Table]:
    if file.stat().st_size > MAX_JSON_BYTES:
        raise ValueError(f"it is over the limit of {MAX_JSON_BYTES >> 30} GB. Split its users among files.")
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    users = content.get("user_data") if isinstance(content, dict) else None
    if not isinstance(users, dict):
        raise ValueError(f"it has no user_data. {_LAYOUT}")
    tables = []
    # The order of a JSON object's keys means nothing, so it must not change a result.
    for user, data in sorted(users.items()):
        if not isinstance(data, dict) or not all(isinstance(data.get(key), list) for key in "xy"):
            raise ValueError(f"the user {user[:40]!r} lacks a list x or y. {_LAYOUT}")
        x, y = data["x"], data["y"]
        if len(x) != len(y):
            raise ValueError(f"the user {user[:40]!r} has {len(x):,} inputs and {len(y):,} labels")
        if y:
            # The next character of a play may be a space, or differ from another class in case alone.
            if isinstance(x[0], str) and all(isinstance(each, str) and len(each) == 1 for each in y):
                y = list(map(ord, y))
            inputs = _inputs(x, user, file, keep_text)
            tables.append(pa.table({"x": inputs, "y": pa.array(y), "client": [user] * len(y)}))
    return tables


def _inputs(x: list[Any], user: str, file: Path, keep_text: bool) -> pa.Array:
    if all(
        isinstance(each, list) and each[_TWEET_TEXT:] and isinstance(each[_TWEET_TEXT], str) for each in x
    ):
        x = [each[_TWEET_TEXT] for each in x]
    if not all(isinstance(each, str) for each in x):
        return _arrays(x, user)
    if x[0].lower().endswith(".jpg"):
        folder = file.parent.parent / _CELEBA_IMAGES
        paths = [{"bytes": None, "path": str(folder / Path(each).name)} for each in x]
        return pa.array(paths, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    if keep_text:
        return pa.array(x)
    if len(set(map(len, x))) > 1:
        raise ValueError(
            "it holds texts of several lengths. Set model.pretrained, whose tokenizer reads them."
        )
    return as_lists(np.array([list(map(ord, each)) for each in x], np.int32))


def _arrays(x: list[Any], user: str) -> pa.Array:
    try:
        values = np.array(x, np.float32)
    except ValueError:
        raise ValueError(f"the inputs of the user {user[:40]!r} are not numbers of one shape") from None
    if values.shape[1:] == (_FEMNIST_SIDE**2,):
        values = values.reshape(-1, 1, _FEMNIST_SIDE, _FEMNIST_SIDE)
    return as_lists(values)
