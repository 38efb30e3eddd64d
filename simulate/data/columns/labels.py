"""A table's labels: one for each sample, or any number of them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..samples import MAX_CLASSES, check_size
from .encoding import Place, compute, is_list, is_text

_JOINED_BY = "|"


def labels_of(columns: pa.Table, names: Sequence[str], place: Place) -> tuple[np.ndarray, Sequence[str]]:
    """A label for each sample, or samples × labels numbers; and the classes' `names`, if known."""
    if columns.num_columns > 1:
        marks = [_numbers(name, columns[name]) for name in columns.column_names]
        return np.stack(marks, 1), columns.column_names
    (name,), (column,) = columns.column_names, columns.columns
    column = _split(column) if is_text(column.type) else column
    if is_list(column.type) and not pa.types.is_nested(column.type.value_type):
        return _listed(name, column, names, place)
    if pa.types.is_nested(column.type):
        raise ValueError(
            f"column {name!r} holds {column.type}. A label is a number, a text or a list of them."
        )
    labels = _values(column)
    _check_named(labels, names, place)
    return labels, names


def joins_labels(column: pa.ChunkedArray) -> bool:
    """Whether texts such as `Effusion|Mass` list several labels, of which one recurs in another text."""
    if not is_text(column.type):
        return False
    words = compute.list_flatten(compute.split_pattern(compute.unique(column).drop_null(), _JOINED_BY))
    return len(compute.unique(compute.utf8_trim_whitespace(words))) < len(words) and bool(
        compute.any(compute.match_substring(column, _JOINED_BY)).as_py()
    )


def _split(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return compute.split_pattern_regex(column, rf"\s*\{_JOINED_BY}\s*") if joins_labels(column) else column


def _values(column: pa.ChunkedArray) -> np.ndarray:
    values = (column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column).to_numpy()
    return values.astype(str) if is_text(column.type) else values


def _numbers(name: str, column: pa.ChunkedArray) -> np.ndarray:
    try:
        if is_text(column.type):
            spelt = compute.replace_substring_regex(column, "(?i)^yes$", "1")
            column = compute.replace_substring_regex(spelt, "(?i)^no$", "0").cast(pa.bool_())
        return column.cast(pa.float64()).to_numpy()
    except pa.ArrowException:
        raise ValueError(
            f"column {name!r} is one of several labels, so it must hold 0 and 1, or no and yes"
        ) from None


def _check_named(labels: np.ndarray, names: Sequence[str], place: Place) -> None:
    if names and (wrong := np.flatnonzero(~np.isin(labels, np.arange(len(names)))).tolist()):
        raise ValueError(f"{place(wrong[0])} has the label {labels[wrong[0]]}, of no class")


def _listed(
    name: str, column: pa.ChunkedArray, names: Sequence[str], place: Place
) -> tuple[np.ndarray, Sequence[str]]:
    """Each cell lists the sample's labels, or else has a 0 or a 1 for every label."""
    lengths, flat = compute.list_value_length(column).to_numpy(), compute.list_flatten(column)
    if flat.null_count or not len(flat):
        raise ValueError(f"the lists in column {name!r} hold no labels, or missing ones. Fill them in.")
    values, rows = _values(flat), np.repeat(np.arange(len(column)), lengths)
    if (lengths == 1).all():
        _check_named(values, names, place)
        return values, names
    if not np.ptp(lengths) and (values.dtype.kind == "f" or np.isin(values, (-1, 0, 1)).all()):
        return values.reshape(len(column), -1), names if len(names) == lengths[0] else ()
    _check_named(values, names, lambda at: place(rows[at]))
    if not names:
        distinct, values = np.unique(values, return_inverse=True)
        names = list(map(str, distinct.tolist()))
    if len(names) > MAX_CLASSES:
        raise ValueError(f"column {name!r} lists {len(names):,} labels, over the limit of {MAX_CLASSES:,}")
    check_size(len(column), len(names))
    marks = np.zeros((len(column), len(names)), bool)
    marks[rows, values.astype(np.int64)] = True
    return marks, names
