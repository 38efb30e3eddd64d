"""Columns that only number the rows or name the patients. From those a model can read the label off."""

import re

import numpy as np
import pyarrow as pa

from .encoding import is_text, ranks

_FEWEST_ROWS = 10
# A few rows may have been entered twice.
_MOST_REPEATED = 0.05
_THINGS = "patient|subject|participant|user|sample|record|case|customer|row|visit|encounter|admission"
_ID = re.compile(
    rf"(.* )?(({_THINGS})?id|identifier|uuid|guid|mrn|idx)|({_THINGS})( (no|nr|num|number))?|id .*"
)


def identifies(
    name: str, column: pa.ChunkedArray, rows: np.ndarray, labels: np.ndarray, clients: np.ndarray
) -> bool:
    """`labels` and `clients` are numbered, for the `rows` in use.

    A column that could be a measurement must give the label away.
    """
    numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if len(column) < _FEWEST_ROWS or not (numeric or is_text(column.type)):
        return False
    values = column.to_numpy().astype(np.float64) if numeric else ranks(column)
    if numeric and values[0] in (0, 1) and (np.diff(values) == 1).all():
        return True
    known = np.isfinite(values[rows])
    values, labels, clients = values[rows][known], labels[known], clients[known]
    if len(values) < _FEWEST_ROWS or (values != values.round()).any():
        return False
    if _is_named_as_id(name) and _names_individuals(np.unique(values, return_inverse=True)[1], labels):
        return True
    return numeric and _counts(values, clients) and _sorts(labels[np.lexsort((values, clients))], clients)


def _is_named_as_id(name: str) -> bool:
    words = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))
    return bool(_ID.fullmatch(" ".join(words).casefold()))


def _names_individuals(numbers: np.ndarray, labels: np.ndarray) -> bool:
    """Most rows have an id of their own, or all the visits of each patient have one label."""
    distinct = numbers.max() + 1
    pairs = len(np.unique(numbers * (labels.max() + 1) + labels))
    return bool(2 * distinct > len(numbers) or _FEWEST_ROWS <= distinct == pairs)


def _counts(values: np.ndarray, clients: np.ndarray) -> bool:
    """Hardly a number comes twice for a client, and they run in order, or else leave hardly a gap."""
    order = np.lexsort((values, clients))
    within = np.diff(clients[order]) == 0
    gaps, steps = np.diff(values[order])[within], np.diff(values[clients.argsort(kind="stable")])[within]
    if len(gaps) < _FEWEST_ROWS - 1 or (gaps == 0).mean() > _MOST_REPEATED:
        return False
    return bool((steps > 0).all() or (steps < 0).all() or np.median(gaps) == 1)


def _sorts(labels: np.ndarray, clients: np.ndarray) -> bool:
    """Whether labels in this order only rise or fall, or change under half as often as shuffled ones."""
    steps = np.diff(labels)[np.diff(np.sort(clients)) == 0]
    by_chance = 1 - np.square(np.bincount(labels) / len(labels)).sum()
    return bool((steps >= 0).all() or (steps <= 0).all() or 2 * (steps != 0).mean() < by_chance)
