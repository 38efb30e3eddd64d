"""Numba kernels for sums over coordinates. All of them accumulate in float64."""

import numpy as np

from ._arrays import Array, row, row_of, zeros
from ._lanes import LANES, absolute, filled, load, root, store, total_of, wide
from ._simd import prefetch
from ._threads import parallel
from ._turns import turns

BLOCK = 512
# A processor follows only a few rows ahead by itself, and stops at the end of each page.
_AHEAD = 256


@parallel
def pair_sums(
    team: Array, rows: Array, extra: Array, index: Array, targets: Array, product: bool, out: Array
) -> None:
    """Each update's inner product with, or squared distance from, its round's target (itself, if none)."""
    n, d = index.shape[1], rows.shape[1]
    for cell in turns(team, index.size):
        g, i = cell // n, cell % n
        update, total = row_of(rows, extra, index[g, i]), filled(0.0)
        target = row(targets, g % len(targets)) if len(targets) else update
        for j in range(0, d, LANES):
            prefetch(update, j + 4 * _AHEAD, LANES)
            left = right = wide(load(update, j))
            if len(targets):
                right = wide(load(target, j))
            if not product:
                left = right = left - right
            total += left * right
        out[g, i] = total_of(total)


@parallel
def combine(team: Array, rows: Array, extra: Array, weights: Array, out: Array) -> None:
    (batch, d), size = out.shape, weights.shape[1]
    used = zeros(size, np.int64)
    for task in turns(team, batch * -(-d // BLOCK)):
        g, start, count = task % batch, task // batch * BLOCK, 0
        for i in range(size):
            used[count] = i
            count += weights[g, i] != 0.0
        for j in range(start, start + BLOCK if start + BLOCK < d else d, LANES):
            total = filled(0.0)
            for k in range(count):
                source = row_of(rows, extra, used[k])
                prefetch(source, j + _AHEAD, LANES)
                total += weights[g, used[k]] * wide(load(source, j))
            store(row(out, g), j, total)


@parallel
def moments(team: Array, rows: Array, mean: Array, std: Array, scatter: Array) -> None:
    """`scatter` gets the sum of the squared deviations in each BLOCK of columns."""
    m, d = rows.shape
    inverse = 1 / (m - 1) if m > 1 else 1.0
    for block in turns(team, len(scatter)):
        start, deviations = block * BLOCK, filled(0.0)
        for j in range(start, start + BLOCK if start + BLOCK < d else d, LANES):
            # Offsets from the first row: a large shared part cancels before anything is squared.
            anchor = wide(load(row(rows, 0), j))
            sums = squares = filled(0.0)
            for i in range(1, m):
                prefetch(row(rows, i), j + _AHEAD, LANES)
                offset = load(row(rows, i), j) - anchor
                sums += offset
                squares += offset * offset
            shift = sums / m
            deviation = absolute(squares - sums * shift)
            store(mean, j, anchor + shift)
            store(std, j, root(deviation * inverse))
            deviations += deviation
        scatter[block] = total_of(deviations)
