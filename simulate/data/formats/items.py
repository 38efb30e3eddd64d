"""Data sets that hand out one item at a time: torch's, and Hugging Face's with a transform."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.utils.data
from PIL import Image

from ...core.seeding import seeded
from ...core.streams import Stream
from ..columns.encoding import as_lists
from ..columns.images import pixels_of, stacked_images
from ..samples import SampleChoice, check_size
from ..tables import USUAL_LABELS, Part, find_column

# The keys that a tuple's items get.
INPUTS, LABEL, CLIENT = "x", "y", "client"
# Among several arrays, the first of these is what a model is called with.
_USUAL_INPUTS = ("pixel_values", "input_ids", "input_values", "input_features", "x", "inputs", "input")
_USUAL_INPUTS += ("image", "img", "features", "data")


@dataclass(frozen=True)
class Items:
    """The values in use under each key: one array, or a list if they are texts or vary in length."""

    name: str
    columns: dict[str, Any]
    left_out: list[str]

    @property
    def notes(self) -> list[str]:
        return [f"{', '.join(self.left_out)} left out"] if self.left_out else []

    def part(self, metadata: Mapping[bytes, bytes] | None = None) -> Part:
        try:
            columns = {
                key: as_lists(each) if isinstance(each, np.ndarray) else pa.array(each)
                for key, each in self.columns.items()
            }
        except pa.ArrowException as error:
            raise ValueError(
                f"the items of {self.name} are not numbers or texts of one kind: {error}"
            ) from None
        return Part(self.name, pa.table(columns, metadata=metadata), notes=self.notes)


def read_items(name: str, source: Any, choice: SampleChoice, stored: Collection[str] = ()) -> Items:
    """`stored` are the columns that the source had before its transform, apart from images."""
    # A random transform is drawn once, and alike on every run, so that stored results stay valid.
    with seeded(Stream(("items",)), torch.device("cpu")):
        items = _each_item(source)
        if (first := next(items, None)) is None:
            raise ValueError(f"{name} has no items")
        named = isinstance(first, Mapping)
        if not named and not (isinstance(first, tuple | list) and len(first) > 1):
            raise ValueError(
                f"an item of {name} is {type(first).__name__}. It must be (input, label), or a dictionary."
            )
        sample = _keyed(first)
        keys = _keys_in_use(sample, choice, stored) if named else list(sample)
        values: dict[str, list[Any]] = {key: [] for key in keys}
        for number, item in enumerate(map(_keyed, chain([first], items))):
            for key in keys:
                try:
                    values[key].append(_plain(item[key], choice.image_size))
                except (LookupError, TypeError, ValueError, OSError) as error:
                    raise ValueError(f"cannot read {key!r} in item {number} of {name}: {error}") from None
                check_size(number + 1, getattr(values[key][-1], "size", 1))
    if named:
        left_out = [repr(key) for key in sample if key not in keys]
    else:
        if CLIENT in values and not (choice.client or _are_clients(values[CLIENT])):
            del values[CLIENT]
        left_out = ["what follows the label in each item"] * (len(values) < len(first))
    pictured = [key for key, value in sample.items() if isinstance(value, Image.Image)]
    columns = {
        key: stacked_images(each, f"item {{}} of {name}".format) if key in pictured else _stacked(each)
        for key, each in values.items()
    }
    return Items(name, columns, left_out)


def _each_item(source: Any) -> Iterator[Any]:
    if isinstance(source, torch.utils.data.IterableDataset) or not hasattr(source, "__len__"):
        return iter(source)
    return (source[number] for number in range(len(source)))


def _keyed(item: Any) -> Mapping[str, Any]:
    return item if isinstance(item, Mapping) else dict(zip((INPUTS, LABEL, CLIENT), item, strict=False))


def _keys_in_use(item: Mapping[str, Any], choice: SampleChoice, stored: Collection[str]) -> list[str]:
    """A model is called with one array. If items have such an input, the rest only describes them."""
    keys = [key for key in item if isinstance(key, str)]
    labels = [find_column(key, keys, "label") for key in choice.labels if _has(keys, key)]
    labels = labels if choice.labels else [key for key in keys if key.casefold() in USUAL_LABELS]
    roles = [*labels, *(key for key in keys if _has([choice.client or CLIENT, *choice.ignore], key))]
    if choice.features:
        return list(dict.fromkeys([*roles, *(find_column(key, keys, "features") for key in choice.features)]))
    others = [key for key in keys if key not in roles]
    arrays = [key for key in others if key not in stored and _is_array(item[key])]
    if not arrays or not labels or choice.pretrained:
        return [key for key in keys if not isinstance(item[key], Mapping)]
    # A transform often leaves the picture beside the tensor that it made of it.
    arrays = [key for key in arrays if not isinstance(item[key], Image.Image)] or arrays
    usual = [key for name in _USUAL_INPUTS for key in arrays if key.casefold() == name]
    if len(arrays) > 1 and not usual:
        raise ValueError(f"each item holds the arrays {arrays}. Set data.features to the model's input.")
    return [*roles, (usual or arrays)[0]]


def _has(names: Iterable[str], name: str) -> bool:
    return name.strip().casefold() in (each.strip().casefold() for each in names)


def _is_array(value: Any) -> bool:
    return isinstance(value, Image.Image | list | tuple) or getattr(value, "ndim", 0) > 0


def _plain(value: Any, image_size: int | None) -> Any:
    """Arrays are copied, since a data set may fill one buffer again and again."""
    if isinstance(value, Image.Image):
        return pixels_of(value, image_size)
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.array(value) if isinstance(value, np.ndarray | np.number | np.bool_) else value


def _stacked(values: list[Any]) -> Any:
    try:
        if (array := np.array(values)).dtype.kind in "biuf":
            return array
    except ValueError:
        pass  # They differ in length, as lists of labels do.
    return [each.tolist() if isinstance(each, np.ndarray) else each for each in values]


def _are_clients(values: list[Any]) -> bool:
    """A third value may as well be the item's index, its file's name or its weight."""
    if isinstance(column := _stacked(values), list):
        return all(isinstance(each, str) for each in column) and 2 * len(set(column)) <= len(column)
    if column.size != len(values) or (column != column.round()).any():
        return False
    # Joined data sets each count their items from 0. Clients who take turns count too, in shorter runs.
    runs = 1 + np.count_nonzero(np.diff(column.ravel().astype(np.int64)) != 1)
    return bool(2 * len(np.unique(column)) <= len(values) <= runs**2)
