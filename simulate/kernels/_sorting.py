"""Numba kernels on sorted columns. They sort a block of columns at once."""

import numpy as np

from ._arrays import Array, aligned_zeros, row, row_of, zeros
from ._jit import inlined
from ._lanes import LANES, absolute, filled, if_less, load, store, total_of, wide
from ._networks import GROUP, WIDTH, address, merge_groups, sort_group
from ._threads import parallel
from ._turns import turns


@inlined
def _sort(
    rows: Array, extra: Array, index: Array, merges: Array, start: int, sources: Array, block: Array
) -> None:
    """Sort WIDTH columns into `block`. The last group is filled up from its last row, which is infinite."""
    n, groups = len(index), len(sources) // GROUP
    for i in range(len(sources)):
        source, column = row(block, len(sources)), 0
        if i < n:
            source, column = row_of(rows, extra, index[i]), start
            if start + WIDTH > len(source):
                for j in range(0, WIDTH, LANES):
                    store(row(block, i), j, load(source, start + j))
                source, column = row(block, i), 0
        sources[i] = address(source, column)
    for group in range(groups):
        sort_group(block, group, sources)
    for step in range(len(merges)):
        merge_groups(block, merges[step, 0], merges[step, 1], sources, groups + step)


@inlined
def _scratch(n: int, like: Array) -> tuple[Array, Array]:
    height = n + -n % GROUP
    block = aligned_zeros(height + 1, WIDTH, like)
    for j in range(0, WIDTH, LANES):
        store(row(block, height), j, filled(np.inf))
    return zeros(height, np.int64), block


@parallel
def window(
    team: Array,
    rows: Array,
    extra: Array,
    index: Array,
    merges: Array,
    low: int,
    high: int,
    h: int,
    out: Array,
) -> None:
    """Each round's `window_bounds`, one below the other. With h = 0 that is its `window_mean`."""
    (batch, n), d = index.shape, rows.shape[1]
    clamps, largest = len(out) // batch // 2, np.finfo(out.dtype).max
    sources, block = _scratch(n, rows)
    for task in turns(team, batch * -(-d // WIDTH)):
        g, start = task % batch, task // batch * WIDTH
        _sort(rows, extra, row(index, g), merges, start, sources, block)
        first = g * (1 + 2 * clamps)
        for j in range(0, WIDTH if start + WIDTH < d else d - start, LANES):
            total = filled(0.0)
            for rank in range(low, high - h):
                total += load(row(block, rank), j)
            store(row(out, first), start + j, total * (1 / (high - low)))
            for k in range(2 * clamps):
                rank, target = k + (low - h if k < clamps else high - 2 * clamps), row(out, first + 1 + k)
                if 0 <= rank < n:
                    store(target, start + j, load(row(block, rank), j))
                else:
                    store(target, start + j, filled(-largest if rank < 0 else largest))


@parallel
def near_median(
    team: Array, rows: Array, extra: Array, index: Array, merges: Array, count: int, out: Array
) -> None:
    """The nearest values are a run of ranks: a rank is in if it beats those `count` below and above it."""
    (batch, n), d = index.shape, rows.shape[1]
    sources, block = _scratch(n, rows)
    for task in turns(team, batch * -(-d // WIDTH)):
        g, start = task % batch, task // batch * WIDTH
        _sort(rows, extra, row(index, g), merges, start, sources, block)
        for j in range(0, WIDTH if start + WIDTH < d else d - start, LANES):
            middle = (wide(load(row(block, (n - 1) // 2), j)) + load(row(block, n // 2), j)) * 0.5
            # `ties` is the distance of a draw for last place between values on the two sides, or else 0.
            total = ties = filled(0.0)
            for rank in range(n):
                value = wide(load(row(block, rank), j))
                over = value - middle
                if rank >= count:
                    under = middle - load(row(block, rank - count), j)
                    value = if_less(over, under, value, 0.0)
                    drawn = if_less(0.0, absolute(over - under), 0.0, over)
                    ties = if_less(ties, drawn, drawn, ties)
                if rank + count < n:
                    value = if_less(load(row(block, rank + count), j) - middle, 0.0 - over, 0.0, value)
                total += value
            if total_of(ties) > 0:
                # Those columns are summed again. The nearer values go first, then the lowest indices.
                settled, places = filled(0.0), filled(np.float64(count))
                for turn in range(2 * n):
                    value = wide(load(row_of(rows, extra, index[g, turn - n * (turn >= n)]), start + j))
                    gap = absolute(value - middle)
                    if turn < n:
                        wins = if_less(gap, ties, 1.0, 0.0)
                    else:
                        wins = if_less(0.0, absolute(gap - ties), 0.0, if_less(0.0, places, 1.0, 0.0))
                    settled += if_less(0.0, wins, value, 0.0)
                    places -= wins
                total = if_less(0.0, ties, settled, total)
            store(row(out, g), start + j, total * (1 / count))


@parallel
def merged_window(team: Array, bounds: Array, forged: Array, count: int, out: Array) -> None:
    (batch, d), clamps = forged.shape, len(bounds) // 2
    size, inverse = 4 * WIDTH, 1 / count
    for task in turns(team, batch * -(-d // size)):
        g, start = task % batch, task // batch * size
        for j in range(start, start + size if start + size < d else d, LANES):
            value, total = load(row(forged, g), j), filled(0.0)
            for k in range(1, clamps + 1):
                floor, ceiling = load(row(bounds, k), j), load(row(bounds, clamps + k), j)
                raised = if_less(value, floor, floor, value)
                total += if_less(ceiling, raised, ceiling, raised)
            store(row(out, g), j, load(row(bounds, 0), j) + total * inverse)
