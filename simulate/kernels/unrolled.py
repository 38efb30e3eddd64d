"""The iterations of `branching` as a fixed number of masked steps in plain torch, for a batch of runs.

Each takes a batch of rounds. `present` marks the updates that count, as ones and zeros. Nothing here calls a
solver whose status the host would have to read.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from ..core.fixed import Whole, greatest
from .table import CLASS_SLACK, GRAM_ROUNDING, MEDIAN_TOLERANCE, TIE, TINY

# The second eigenvector then fades wherever its eigenvalue is a thousandth or more below the first.
_SQUARINGS = 14
# Enough wherever the updates spread in many directions, as real ones do. A long, flat valley needs more.
MEDIAN_STEPS = 64

Inverse = Callable[[Tensor], Tensor]


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[:, :, None])[:, :, 0]


def _dots(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(1, keepdim=True)


def inverse(matrices: Tensor) -> Tensor:
    """Of symmetric positive definite matrices, by sweeping one pivot after another."""
    units = torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)
    for place, unit in enumerate(units):
        pivot, others = matrices[:, place, place, None], 1 - unit
        edge = matrices[:, place] * others - unit
        matrices = matrices * (others[:, None] * others) - edge[:, :, None] * (edge / pivot)[:, None]
    return -matrices


def padded(matrices: Tensor, share: float) -> Tensor:
    """With this share of the diagonal's mean added to it, so that they can be inverted."""
    diagonal = matrices.diagonal(0, 1, 2)
    size = share * diagonal.mean(1, keepdim=True)
    return matrices + size.where(size > 0, 1.0).expand_as(diagonal).diag_embed()


def top_eigenvector(matrices: Tensor) -> Tensor:
    """Of positive semidefinite matrices, at length 1. A matrix of zeros gives zeros."""
    for _ in range(_SQUARINGS // 2):
        matrices = matrices / matrices.diagonal(0, 1, 2).abs().sum(1).clamp(min=TINY)[:, None, None]
        matrices = matrices @ matrices
        matrices = matrices @ matrices
    top = matrices.take_along_dim(matrices.diagonal(0, 1, 2).argmax(1)[:, None, None], 1)[:, 0]
    return top / _dots(top, top).sqrt().clamp(min=TINY)


def _principal(gram: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """The top eigenvalue of the covariance under `shares`, and the centred updates' squared projections."""
    pulls, roots = _times(gram, shares), shares.sqrt()
    middle = _dots(pulls, shares)
    centred = gram - pulls[:, :, None] - pulls[:, None] + middle[:, :, None]
    spreads = _dots(shares, centred.diagonal(0, 1, 2)) > 1e-14 * middle.abs()
    direction = top_eigenvector(centred * (roots[:, :, None] * roots[:, None])) * roots
    along = _times(centred, direction).where(spreads, 0.0)
    value = _dots(along, direction).where(spreads, 0.0)
    return value, along.square() / value.where(value > 0, torch.inf)


def squared_projections(gram: Tensor, present: Tensor) -> Tensor:
    return _principal(gram, present / present.sum(1, keepdim=True))[1]


def filtered_shares(gram: Tensor, f: Whole, most_f: int, present: Tensor) -> Tensor:
    """Each step takes all the weight from one update at least, so 2f steps are enough."""
    weights, count = present, present.sum(1, keepdim=True)
    best, least, going = weights / count, torch.full_like(count, torch.inf), count > 0
    for _ in range(2 * most_f):
        total = weights.sum(1, keepdim=True)
        going = going & (total > (count - 2 * f) * (1 + TIE))
        shares = weights / total.clamp(min=TINY)
        value, squares = _principal(gram, shares)
        better = going & (value < least * (1 - TIE))
        best, least = shares.where(better, best), value.where(better, least)
        squares = squares.where(weights > 0, 0.0)
        furthest = squares.amax(1, keepdim=True)
        going, left = going & (furthest > 0), 1 - squares / furthest.clamp(min=TINY)
        weights = weights * left.where(left > TIE, 0.0)
    return best


def krum_pool(distances: Tensor, f: Whole, size: Whole, most: int, present: Tensor) -> Tensor:
    ranked, order = distances.sort(dim=2, stable=True)
    places = torch.arange(distances.shape[1], device=distances.device)
    others, waiting, count = order != places[:, None], present > 0, present[0].sum()
    for step in range(most):
        left = waiting[:, None].expand_as(order).gather(2, order) & others
        neighbours = left & (left.cumsum(2) <= greatest(count - f - 2 - step, 1))
        winners = ranked.where(neighbours, 0.0).sum(2).where(waiting, torch.inf).argmin(1, keepdim=True)
        waiting = waiting & ~((places == winners) & (step < size))
    return (present > 0) & ~waiting


def geometric_median(gram: Tensor, starts: Tensor, scales: Tensor, steps: int, present: Tensor) -> Tensor:
    places, lengths = torch.arange(gram.shape[1], device=gram.device), gram.diagonal(0, 1, 2)
    floor = (MEDIAN_TOLERANCE * scales[:, None]).square().clamp(min=TINY)
    weights, going = (places == starts[:, None]).double(), floor > 0
    dots = _times(gram, weights)
    for _ in range(min(steps, MEDIAN_STEPS)):
        squared = (lengths - 2 * dots + _dots(weights, dots)).maximum(floor).where(present > 0, torch.inf)
        nearest = (places == squared.argmin(1, keepdim=True)).double()
        near_dots, near_length = _times(gram, nearest), _dots(lengths, nearest)
        same = lengths + near_length - 2 * near_dots <= floor
        target = squared.rsqrt().where(~same, 0.0)
        total = target.sum(1, keepdim=True)
        target = target / total.clamp(min=TINY)
        target_dots = _times(gram, target)
        gap = (near_length + _dots(target, target_dots - 2 * near_dots)).clamp(min=0).sqrt()
        stride = (1 - _dots(same.double(), present) / (total * gap).clamp(min=TINY)).clamp(min=0)
        moved = (nearest.lerp(target, stride) - weights).where(going, 0.0)
        turned = (near_dots.lerp(target_dots, stride) - dots).where(going, 0.0)
        weights, dots, going = weights + moved, dots + turned, going & (_dots(moved, turned) > floor)
    return weights


def class_shifts(among: Tensor, with_roots: Tensor, near: Tensor, ridge: float, inverse: Inverse) -> Tensor:
    """For each update, weights on all the updates that give its offset from the target along the classes.

    `among` holds the inner products of the updates that are `near`, and `with_roots` theirs with the class
    roots. A class root comes from a few samples, and so is noisy. Ridge regression on the updates keeps only
    the part of it along which clients differ by much more than their own noise.
    """
    counted = near.double()
    centring = counted.diag_embed() - counted[:, :, None] * counted[:, None] / counted.sum(1)[:, None, None]
    products = centring @ (with_roots - with_roots.mean(2, keepdim=True))
    penalty = (ridge * _noise(among, near, inverse)).expand_as(counted).diag_embed()
    directions = inverse(centring @ among @ centring + penalty) @ products
    along = among @ directions
    return along @ inverse(padded(directions.mT @ along, CLASS_SLACK)) @ directions.mT


def _noise(among: Tensor, near: Tensor, inverse: Inverse) -> Tensor:
    """The median squared distance of an update from the span of all the others, as a column."""
    lengths, middle = among.diagonal(0, 1, 2), (near.sum(1, keepdim=True) - 1) // 2

    def median(values: Tensor) -> Tensor:
        return values.where(near, torch.inf).sort(1).values.gather(1, middle)

    floor = GRAM_ROUNDING * median(lengths).maximum(GRAM_ROUNDING * lengths.sum(1, True) / near.sum(1, True))
    return median(
        1 / inverse(among + floor.where(floor > 0, 1.0).expand_as(lengths).diag_embed()).diagonal(0, 1, 2)
    )
