"""Numba kernels for the iterations that need only a round's symmetric n × n matrix."""

import numpy as np

from ._arrays import Array, aligned_zeros, row, zeros
from ._jit import inlined, serial
from ._lanes import LANES, filled, load, store
from ._threads import parallel_heavy
from ._turns import turns
from .table import MEDIAN_TOLERANCE, TINY

# Distances are put in order this many at a time, or one round's.
_ORDERED_AT_ONCE = 1 << 18


def krum_pool(distances: Array, f: int, size: int, pooled: Array) -> None:
    step = max(1, _ORDERED_AT_ONCE // distances.shape[1] ** 2)
    for start in range(0, len(distances), step):
        some = distances[start : start + step]
        _pool(some, some.argsort(), f, size, pooled[start : start + step])


@inlined
def _score(distances: Array, order: Array, i: int, count: int, pooled: Array) -> tuple[float, int]:
    """The sum, from near to far, of i's distances to the `count` nearest who are left, and the next rank."""
    total, rank = 0.0, 0
    while count and rank < len(order):
        k = order[rank]
        if k != i and not pooled[k]:
            total += float(distances[k])
            count -= 1
        rank += 1
    return total, rank


@inlined
def _twin(distances: Array, i: int) -> int:
    """The last copy of update i before it, or −1. That has the same score, so it is pooled first."""
    for j in range(i - 1, -1, -1):
        if distances[i, j] == 0:
            differences = 0
            for k in range(len(distances)):
                differences += distances[i, k] != distances[j, k]
            return -1 if differences else j
    return -1


@parallel_heavy
def _pool(team: Array, all_distances: Array, orders: Array, f: int, size: int, all_pooled: Array) -> None:
    """Each winner costs every score one neighbour: itself if it was one, or else the furthest.

    Scores kept by subtraction drift, by at most their `slack`. They only rule updates out. If more than one
    could still win, those are summed afresh, so the winner is the one that plain sums would give.
    """
    n = all_distances.shape[1]
    scores, slack, drift = zeros(n, np.float64), zeros(n, np.float64), n * 2.0**-50
    waiting, listed = zeros(n, np.int64), zeros(n, np.int64)
    edges, twins = zeros(n, np.int64), zeros(n, np.int64)
    # far[k, i] says that k is not among i's neighbours, who all rank below edges[i].
    far = aligned_zeros(n, n, np.uint8)
    for g in turns(team, len(all_distances)):
        distances, order, pooled = all_distances[g], orders[g], row(all_pooled, g)
        count = n - f - 2 if n - f > 2 else 1
        for i in range(n):
            for k in range(n):
                far[i, k] = False
        for i in range(n):
            scores[i], edges[i] = _score(row(distances, i), row(order, i), i, count, pooled)
            waiting[i], twins[i], slack[i] = i, _twin(distances, i), drift * scores[i]
            for rank in range(edges[i], n):
                far[order[i, rank], i] = True
        for left in range(n, n - size, -1):
            bound, tied = np.inf, 0
            for place in range(left):
                highest = scores[waiting[place]] + slack[waiting[place]]
                bound = highest if highest < bound else bound
            for place in range(left):
                i = waiting[place]
                listed[tied] = i
                tied += (not scores[i] - slack[i] > bound) & ((twins[i] < 0) | pooled[twins[i]])
            winner = listed[0] if tied else waiting[0]
            for place in range(tied if tied > 1 else 0):
                i = listed[place]
                scores[i] = _score(row(distances, i), row(order, i), i, count, pooled)[0]
                slack[i] = drift * scores[i]
                winner = i if scores[i] < scores[winner] else winner
            pooled[winner], strangers = True, 0
            for place in range(left - 1):
                i = waiting[place + (waiting[place] >= winner)]
                waiting[place] = listed[strangers] = i
                scores[i] -= distances[winner, i] * (1 - far[winner, i])
                strangers += far[winner, i]
                # The last neighbour is replaced rather than lost.
                slack[i] = slack[i] if count > 1 else np.inf
            for place in range(strangers if count > 1 else 0):
                i = listed[place]
                rank = edges[i] - 1
                while pooled[order[i, rank]] or order[i, rank] == i:
                    rank -= 1
                edges[i], far[order[i, rank], i] = rank, True
                scores[i] -= distances[i, order[i, rank]]
            count -= count > 1


@serial
def _median_one(gram: Array, start: int, scale: float, steps: int, scratch: Array, weights: Array) -> None:
    n = len(gram)
    floor = max(MEDIAN_TOLERANCE * scale * (MEDIAN_TOLERANCE * scale), TINY)
    # Each `…_dots` array holds a point's inner products with the n updates.
    dots, target, target_dots = row(scratch, 0), row(scratch, 1), row(scratch, 2)
    squared, lengths = row(scratch, 3), row(scratch, 4)
    for i in range(n):
        dots[i], lengths[i] = gram[start, i], gram[i, i]
    weights[start] = 1.0
    for _ in range(steps):
        length, nearest, least = 0.0, 0, np.inf
        for i in range(n):
            length += weights[i] * dots[i]
        for i in range(n):
            squared[i] = max(lengths[i] - 2 * dots[i] + length, floor)
            if squared[i] < least:
                nearest, least = i, squared[i]
        copies, total, gap, near_dots = 0, 0.0, lengths[nearest], row(gram, nearest)
        for i in range(n):
            same = lengths[i] + gap - 2 * near_dots[i] <= floor
            target[i] = 0.0 if same else 1 / np.sqrt(squared[i])
            copies += same
            total += target[i]
        for i in range(n):
            target[i] /= max(total, TINY)
        for i in range(0, n, LANES):
            sums = filled(0.0)
            for k in range(n):
                sums += target[k] * load(row(gram, k), i)
            store(target_dots, i, sums)
        for i in range(n):
            gap += target[i] * (target_dots[i] - 2 * near_dots[i])
        stride = max(0.0, 1 - copies / max(total * np.sqrt(max(gap, 0.0)), TINY))
        moved = 0.0
        for i in range(n):
            weight = stride * target[i] + (1 - stride) * (i == nearest)
            dot = stride * target_dots[i] + (1 - stride) * near_dots[i]
            moved += (weight - weights[i]) * (dot - dots[i])
            weights[i], dots[i] = weight, dot
        if moved <= floor:
            break


@parallel_heavy
def geometric_median(
    team: Array, gram: Array, starts: Array, scales: Array, steps: int, weights: Array
) -> None:
    # Its rows fill whole vectors, which are quicker to read back than parts of one.
    scratch = aligned_zeros(5, gram.shape[1] + -gram.shape[1] % LANES, gram)
    for g in turns(team, len(gram)):
        _median_one(gram[g], starts[g], scales[g], steps, scratch, row(weights, g))
