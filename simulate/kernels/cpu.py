"""The primitives on the CPU: tensors in, a Numba kernel, tensors out. `portable` documents each one."""

import os
from functools import cache

import numpy as np
import torch
from torch import Tensor

from . import _linear, _sorting
from ._jit import PARTS, Array
from ._networks import GROUP, merges
from ._team import team
from .table import Table

# Products are taken in the rows' own precision, so the centre must lie among the rows.
NEEDS_CLOSE_CENTRE = True

# glibc reuses freed blocks up to the largest that it has seen freed, and maps fresh pages for the rest.
# Without this block, freed at once, page faults on temporaries can take 40% of a payoff matrix's time.
np.empty(31 << 20, np.uint8)


def follow_torch_threads() -> None:
    """Give the kernels as many threads as torch has. They take turns, so they share the cores."""
    _one_thread_after_a_fork()
    if (count := torch.get_num_threads()) != team.size:
        team.resize(count)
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


def _rows_like(rows: Tensor, count: int) -> Tensor:
    """NumPy asks for huge pages, which are far quicker to fill for the first time than torch's small ones."""
    return torch.from_numpy(np.empty((count, rows.shape[1]), rows.numpy().dtype))


def _pair_sums(table: Table, targets: Tensor, product: bool) -> Tensor:
    out = np.empty(table.places.shape)
    _linear.pair_sums(*map(_array, table), _array(targets), product, out)
    return torch.from_numpy(out)


def squared_lengths(rows: Tensor) -> Tensor:
    nothing = rows[:0]
    return _pair_sums(Table(rows, nothing, torch.arange(len(rows))[None]), nothing, True)[0]


def inner_products(table: Table, targets: Tensor) -> Tensor:
    return _pair_sums(table, targets, True)


def squared_distances(table: Table, targets: Tensor) -> Tensor:
    return _pair_sums(table, targets, False)


def combine(rows: Tensor, extra: Tensor, weights: Tensor) -> Tensor:
    out = _rows_like(rows, len(weights))
    _linear.combine(_array(rows), _array(extra), _array(weights), out.numpy())
    return out


def moments(rows: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    scatter = np.empty(PARTS)
    _linear.moments(_array(rows), mean.numpy(), std.numpy(), scatter)
    return torch.from_numpy(np.array(scatter.sum() / len(rows)))


def gram(rows: Tensor, extra: Tensor, centre: Tensor, points: int, lengths: Tensor) -> Tensor:
    count = len(lengths)
    centred = np.arange(count) < points
    reach = np.sqrt(lengths.numpy())
    reach = np.maximum(reach, centred * reach[-1])
    # Exact powers of two bring every row near 2**60, so that no float32 square overflows or vanishes.
    scales = np.ldexp(1.0, np.clip(60 - np.frexp(reach)[1], -120, 120))
    padded = count + _linear.TILE_ROWS
    parts = np.zeros((PARTS, padded, padded))
    native = scales.astype(rows.numpy().dtype)
    _linear.gram(_array(rows), _array(extra), _array(centre), native, native * centred, parts)
    lower = np.tril(parts.sum(0)[:count, :count]) / np.outer(scales, scales)
    return torch.from_numpy(lower + np.tril(lower, -1).T)


def _merges(n: int, low: int, high: int) -> Array:
    """What to merge so that ranks `low` to `high` − 1 of n are in place."""
    return merges(-(-n // GROUP), max(low, 0) // GROUP, -(-min(high, n) // GROUP))


def window_bounds(rows: Tensor, h: int, low: int, high: int) -> Tensor:
    out, values, n = _rows_like(rows, 1 + 2 * min(h, high - low)), _array(rows), len(rows)
    _sorting.window(values, values, np.arange(n)[None], _merges(n, low - h, high), low, high, h, out.numpy())
    return out


def window_mean(table: Table, low: int, high: int) -> Tensor:
    batch, n = table.places.shape
    out = _rows_like(table.rows, batch)
    _sorting.window(*map(_array, table), _merges(n, low, high), low, high, 0, out.numpy())
    return out


def near_median_mean(table: Table, count: int) -> Tensor:
    batch, n = table.places.shape
    out = _rows_like(table.rows, batch)
    _sorting.near_median(*map(_array, table), _merges(n, 0, n), count, out.numpy())
    return out


def merged_window_mean(bounds: Tensor, forged: Tensor, count: int) -> Tensor:
    out = _rows_like(forged, len(forged))
    _sorting.merged_window(_array(bounds), _array(forged), count, out.numpy())
    return out
