"""The primitives in plain torch: the code that a GPU runs.

Sums over coordinates are taken in float64, a slice of columns at a time, so that neither TF32 nor a large
shared part costs precision, and temporaries stay small. Nothing here reads a value back to the host.
A count may be a tensor, as it is when it differs between the runs of a batch.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ..core.fixed import Whole, first_of, least
from .table import Table

NEEDS_CLOSE_CENTRE = False
SLICE_ELEMENTS = 1 << 24


def _slices(height: int, width: int) -> Iterator[slice]:
    step = max(1, SLICE_ELEMENTS // max(height, 1))
    return (slice(start, start + step) for start in range(0, width, step))


def _stack(rows: Tensor, extra: Tensor, columns: slice) -> Tensor:
    return torch.cat([rows[:, columns], extra[:, columns]])


def _blocks(table: Table) -> Iterator[tuple[slice, Tensor]]:
    for columns in _slices(table.places.numel(), table.rows.shape[1]):
        yield columns, _stack(table.rows, table.extra, columns)[table.places]


def _total(parts: Iterator[Tensor]) -> Tensor:
    return sum(parts, start=next(parts))


def squared_lengths(rows: Tensor) -> Tensor:
    """Each row's squared length: not finite if the row holds NaN or infinity."""
    return _total(rows[:, columns].double().square().sum(1) for columns in _slices(*rows.shape))


def inner_products(table: Table, targets: Tensor) -> Tensor:
    """Each update's inner product with its round's target. One target serves all rounds."""
    return _total((block * targets[:, None, columns].double()).sum(2) for columns, block in _blocks(table))


def squared_distances(table: Table, targets: Tensor) -> Tensor:
    """Each update's squared distance from its round's target."""
    gaps = (block - targets[:, None, columns].double() for columns, block in _blocks(table))
    return _total(gap.square().sum(2) for gap in gaps)


def combine(rows: Tensor, extra: Tensor, weights: Tensor) -> Tensor:
    """`weights` times `rows` stacked on `extra`."""
    slices = _slices(max(weights.shape), rows.shape[1])
    return torch.cat([(weights @ _stack(rows, extra, part).double()).to(rows.dtype) for part in slices], 1)


def moments(rows: Tensor, mean: Tensor, std: Tensor, count: Tensor | None = None) -> Tensor:
    """Fill `mean` and `std` (ddof 1); return the mean squared distance of the rows from their mean.

    Given a `count`, only that many of the first rows matter.
    """
    m = rows.new_full((), len(rows), dtype=torch.float64) if count is None else count.double()
    counted, scatter = first_of(len(rows), m, rows.device)[:, None], 0 * m
    for columns in _slices(*rows.shape):
        offsets = (rows[:, columns].double() - rows[0, columns]).where(counted, 0.0)
        shift = offsets.sum(0) / m
        deviation = (offsets - shift).where(counted, 0.0).square().sum(0)
        mean[columns] = rows[0, columns] + shift
        std[columns] = (deviation / (m - 1).clamp(min=1)).sqrt()
        scatter = scatter + deviation.sum()
    return scatter / m


def gram(rows: Tensor, extra: Tensor, centre: Tensor, points: int, lengths: Tensor) -> Tensor:
    """Inner products of `rows`, `extra` and `centre`, after taking the centre from the first `points`.

    `lengths` holds their squared lengths before centring.
    """
    total = lengths.new_zeros(len(lengths), len(lengths))
    for columns in _slices(len(lengths), len(centre)):
        block = torch.cat([rows[:, columns], extra[:, columns], centre[None, columns]]).double()
        block[:points] -= centre[columns]
        total = total + block @ block.T
    return (total + total.T) / 2


def _ranks_sum(ranked: Tensor, low: Whole, high: Whole) -> Tensor:
    """Over the places `low` to `high` − 1 of the last axis but one."""
    if isinstance(low, int) and isinstance(high, int):
        return ranked[..., low : max(low, high), :].sum(-2, dtype=torch.float64)
    ranks = torch.arange(ranked.shape[-2], device=ranked.device)[:, None]
    return ranked.where((ranks >= low) & (ranks < high), 0.0).sum(-2, dtype=torch.float64)


def _mean_of(table: Table, order: Callable[[Tensor], Tensor], low: Whole, high: Whole) -> Tensor:
    means = (_ranks_sum(order(block), low, high) / (high - low) for _, block in _blocks(table))
    return torch.cat([mean.to(table.rows.dtype) for mean in means], 1)


def window_mean(table: Table, low: Whole, high: Whole) -> Tensor:
    """Per coordinate, the mean of the sorted values from rank `low` up to, not including, `high`."""
    return _mean_of(table, lambda block: block.sort(1).values, low, high)


def ranked(values: Tensor, rank: int) -> Tensor:
    """Along the last axis, which is kept, the value with this many below it."""
    return values.sort(-1).values.narrow(-1, rank, 1)


def near_median_mean(table: Table, count: Whole, among: Whole | None = None) -> Tensor:
    """Per coordinate, the mean of the `count` values nearest the median of the lowest `among`, or of all."""
    n = table.places.shape[1] if among is None else among

    def nearest_first(block: Tensor) -> Tensor:
        median = _ranks_sum(block.sort(1).values, (n - 1) // 2, n // 2 + 1)[:, None] / (2 - n % 2)
        return block.gather(1, (block - median).abs().argsort(dim=1, stable=True))

    return _mean_of(table, nearest_first, 0, count)


def window_bounds(rows: Tensor, h: int, low: int, high: int, copies: Tensor | None = None) -> Tensor:
    """All that `merged_window_mean` needs of the rows: their fixed part of the mean, floors, then ceilings.

    When h copies of a value join them, merged rank r is that value clamped between ranks r − h and r. Clamps
    that share a bound telescope, which leaves at most h of them. Given a number of `copies`, which is at most
    h, those take the places of the last rows. The clamps that they leave unused hold any value at zero.
    """
    joining, largest = h if copies is None else copies, torch.finfo(rows.dtype).max
    m = len(rows) if copies is None else len(rows) - copies
    steps, used = torch.arange(min(h, high - low), device=rows.device), least(joining, high - low)
    edges = torch.cat([low - joining + steps, high - used + steps])[:, None]
    counted, needed = first_of(len(rows), m, rows.device)[:, None], (steps < used).repeat(2)[:, None]
    parts = []
    for columns in _slices(*rows.shape):
        ranked = rows[:, columns].where(counted, largest).sort(0).values
        bounds = ranked.index_select(0, edges[:, 0].clamp(0, len(rows) - 1))
        bounds = bounds.where(edges >= 0, -largest).where(edges < m, largest).where(needed, 0.0)
        fixed = _ranks_sum(ranked, low, high - joining) / (high - low)
        parts.append(torch.cat([fixed[None].to(rows.dtype), bounds]))
    return torch.cat(parts, 1)


def merged_window_mean(bounds: Tensor, forged: Tensor, count: int) -> Tensor:
    """`window_mean`, over `count` ranks, of rows joined by copies of a `forged` row, for each such row."""
    total, clamps = torch.zeros_like(forged, dtype=torch.float64), len(bounds) // 2
    for floor, ceiling in zip(bounds[1 : 1 + clamps], bounds[1 + clamps :], strict=True):
        total += forged.clamp(floor, ceiling)
    return total.div_(count).add_(bounds[0]).to(forged.dtype)
