"""A data set from objects handed over in Python: arrays, DataFrames, and torch's or Hugging Face's sets."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch.utils.data

from ...simulate.data.dataset import Dataset
from ...simulate.data.formats.items import CLIENT, INPUTS, LABEL, read_items
from ...simulate.data.hub import split_parts
from ...simulate.data.named_arrays import array_dataset
from ...simulate.data.samples import SampleChoice
from ...simulate.data.tables import Part, Roles, table_dataset


def objects_dataset(given: Any, choice: SampleChoice) -> Dataset:
    name, sets = "your data", list(given) if _is_pair_of_sets(given) else [given]
    if all(map(_is_hugging_face, sets)):
        splits = dict(zip(("train", "test"), sets, strict=True)) if sets[1:] else given
        return table_dataset(name, split_parts(splits, choice), choice)
    if any(isinstance(each, torch.utils.data.Dataset) for each in sets):
        return _from_torch(name, sets, choice)
    if isinstance(given, Mapping):
        return array_dataset(name, given, choice)
    if all(isinstance(each, pd.DataFrame) for each in sets):
        return table_dataset(name, list(map(_frame_part, sets, ("the data", "the test data"))), choice)
    arrays = {}
    for part, each in zip(("train", "test"), sets, strict=False):
        if not isinstance(each, tuple | list) or len(each) not in (2, 3):
            raise ValueError(
                "data must be (inputs, labels), (inputs, labels, clients), a DataFrame or a torch Dataset; "
                "a pair of these for training and testing; a dict of arrays; or a Hugging Face data set"
            )
        arrays |= {f"{word}_{part}": array for word, array in zip(("x", "y", "client"), each, strict=False)}
    return array_dataset(name, arrays, choice)


def _is_hugging_face(given: Any) -> bool:
    return any(kind.__module__.startswith("datasets.") for kind in type(given).__mro__) and (
        hasattr(given, "with_format")
    )


def _from_torch(name: str, sets: list[Any], choice: SampleChoice) -> Dataset:
    """One input and one label go the way of arrays. Texts and several columns go the way of a table."""
    sources = [list(zip(*each, strict=True)) if isinstance(each, tuple | list) else each for each in sets]
    read = [
        read_items(title, each, choice) for title, each in zip((name, "the test data"), sources, strict=False)
    ]
    train = read[0].columns
    if CLIENT in train and not choice.client:
        choice = replace(choice, client=CLIENT)
    parts = [each.part() for each in read]
    roles = Roles.of(parts[0].table, choice)
    keys = {INPUTS: roles.features[0], LABEL: roles.labels[0]}
    inputs, labels = (train[key] for key in keys.values())
    plain = isinstance(inputs, np.ndarray) and (isinstance(labels, np.ndarray) or isinstance(labels[0], str))
    if roles.features[1:] or roles.labels[1:] or not plain:
        return table_dataset(name, parts, choice)
    arrays = {CLIENT: train[roles.client]} if roles.client else {}
    for part, each in zip(("train", "test"), read, strict=False):
        arrays |= {f"{word}_{part}": each.columns[key] for word, key in keys.items() if key in each.columns}
    dataset = array_dataset(name, arrays, replace(choice, label=None, client=None, features=None))
    return replace(dataset, notes=tuple(read[0].notes))


def _is_pair_of_sets(given: Any) -> bool:
    if not isinstance(given, tuple | list) or len(given) != 2:
        return False
    if all(isinstance(each, pd.DataFrame) for each in given):
        return list(given[0].columns[:1]) == list(given[1].columns[:1])
    return all(
        isinstance(each, torch.utils.data.Dataset)
        or _is_hugging_face(each)
        or (isinstance(each, tuple | list) and len(each) in (2, 3))
        for each in given
    )


def _frame_part(frame: pd.DataFrame, name: str) -> Part:
    try:
        return Part(name, pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False))
    except pa.ArrowException as error:
        raise ValueError(f"a column of {name} mixes kinds of values: {error}") from None
