"""The primitives on the CPU: tensors in, a Numba kernel, tensors out. `portable` documents each one."""

import os
from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor

from . import _gram, _linear, _shifts, _sorting
from ._jit import Array
from ._networks import GROUP, merges
from ._threads import pool
from .table import Table

# Products are taken in the rows' own precision, so the centre must lie among the rows.
NEEDS_CLOSE_CENTRE = True

# glibc reuses freed blocks up to the largest that it has seen freed, and maps fresh pages for the rest.
# Without this block, freed at once, page faults on temporaries can take 40% of a payoff matrix's time.
np.empty(31 << 20, np.uint8)


def follow_torch_threads() -> None:
    """Give the kernels as many threads as torch has. They take turns, so they share the cores."""
    _one_thread_after_a_fork()
    if (count := torch.get_num_threads()) != pool.size:
        pool.resize(count)
        # Numba's start resets the OpenMP pool that both use.
        if torch.get_num_threads() != count:
            torch.set_num_threads(count)


@cache
def _one_thread_after_a_fork() -> None:
    """Our first call starts OpenMP's threads. A forked process has none, and torch would wait for them."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy())


def _rows_like(rows: Array, count: int) -> Array:
    """NumPy asks for huge pages, which are far quicker to fill for the first time than torch's small ones."""
    return np.empty((count, rows.shape[1]), rows.dtype)


def _pair_sums(table: Table, targets: Tensor, product: bool) -> Tensor:
    rows, extra, places = map(_array, table)
    _linear.pair_sums(rows, extra, places, _array(targets), product, out := np.empty(places.shape))
    return torch.from_numpy(out)


def squared_lengths(rows: Tensor) -> Tensor:
    values = _array(rows)
    out = np.empty(len(values))
    if len(values):
        _linear.pair_sums(values, values, _in_order(len(values)), values[:0], True, out[None])
    return torch.from_numpy(out)


def inner_products(table: Table, targets: Tensor) -> Tensor:
    return _pair_sums(table, targets, True)


def squared_distances(table: Table, targets: Tensor) -> Tensor:
    return _pair_sums(table, targets, False)


def combine(rows: Tensor, extra: Tensor, weights: Tensor) -> Tensor:
    values, shares = _array(rows), _array(weights)
    _linear.combine(values, _array(extra), shares, out := _rows_like(values, len(shares)))
    return torch.from_numpy(out)


def moments(rows: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    values = _array(rows)
    scatter = np.empty(-(-values.shape[1] // _linear.BLOCK))
    _linear.moments(values, mean.numpy(), std.numpy(), scatter)
    return torch.from_numpy(np.array(np.add.reduce(scatter) / len(values)))


def gram(rows: Tensor, extra: Tensor, centre: Tensor, points: int, lengths: Tensor) -> Tensor:
    return torch.from_numpy(_gram.gram(_array(rows), _array(extra), _array(centre), points, _array(lengths)))


@lru_cache(maxsize=64)
def _in_order(n: int) -> Array:
    return np.arange(n)[None]


def _merges(n: int, low: int, high: int) -> Array:
    """What to merge so that ranks `low` to `high` − 1 of n are in place."""
    return merges(-(-n // GROUP), max(low, 0) // GROUP, -(-min(high, n) // GROUP))


def window_bounds(rows: Tensor, h: int, low: int, high: int) -> Tensor:
    values = _array(rows)
    n, out = len(values), _rows_like(values, 1 + 2 * min(h, high - low))
    _sorting.window(values, values, _in_order(n), _merges(n, low - h, high), low, high, h, out)
    return torch.from_numpy(out)


def window_mean(table: Table, low: int, high: int) -> Tensor:
    rows, extra, places = map(_array, table)
    out = _rows_like(rows, len(places))
    _sorting.window(rows, extra, places, _merges(places.shape[1], low, high), low, high, 0, out)
    return torch.from_numpy(out)


def ranked(values: Tensor, rank: int) -> Tensor:
    """NumPy sorts short rows in vector registers, several times as fast as torch selects from them."""
    return torch.from_numpy(np.sort(values.numpy())[..., rank : rank + 1].copy())


def near_median_mean(table: Table, count: int) -> Tensor:
    rows, extra, places = map(_array, table)
    n, out = places.shape[1], _rows_like(rows, len(places))
    _sorting.near_median(rows, extra, places, _merges(n, 0, n), count, out)
    return torch.from_numpy(out)


def merged_window_mean(bounds: Tensor, forged: Tensor, count: int) -> Tensor:
    values = _array(forged)
    _sorting.merged_window(_array(bounds), values, count, out := np.empty_like(values))
    return torch.from_numpy(out)


def class_shifts(among: Tensor, with_roots: Tensor, near: Tensor, ridge: float) -> Tensor:
    """For small rounds. Beyond about a hundred updates, LAPACK is quicker and takes less memory."""
    products, (batch, n, _) = _array(among), with_roots.shape
    if products.shape != (batch, n, n) or near.shape != (batch, n):
        raise ValueError("class_shifts needs the same rounds and updates in all its arguments")
    out = np.empty(products.shape)
    _shifts.class_shifts(products, _array(with_roots), _array(near), float(ridge), out)
    return torch.from_numpy(out)
