"""Numba kernels that find a round's tightest or largest group.

Python loops over the rounds: a round outweighs a call, and a compiled loop would compile the search again.
"""

import numpy as np

from ._arrays import Array, aligned_zeros, row, zeros
from ._jit import as_written, inlined

# The search for a least diameter gives up after this many branches in one round.
MAX_BRANCHES = 1_000_000
_SHIFTS = 300


@inlined
def _remove(far: Array, degrees: Array, i: int) -> None:
    """A degree of −1 or less marks an update that is out."""
    degrees[i] = -1
    for j in range(len(far)):
        degrees[j] -= far[i, j]


@inlined
def _remove_neighbours(far: Array, degrees: Array, i: int) -> None:
    for j in range(len(far)):
        if far[i, j] and degrees[j] >= 0:
            _remove(far, degrees, j)


@inlined
def _disjoint_pairs(far: Array, degrees: Array) -> int:
    """The size of a greedy matching. Each of its pairs costs a cover one update."""
    matched, pairs = zeros(len(far), np.bool_), 0
    for i in range(len(far)):
        for j in range(i + 1, len(far) if degrees[i] > 0 and not matched[i] else 0):
            if far[i, j] and degrees[j] > 0 and not matched[j]:
                matched[j], pairs = True, pairs + 1
                break
    return pairs


@as_written
def _has_cover(far: Array, start: Array, f: int, branches: Array) -> bool:
    """Whether no far pair need be left with f updates out in all, counting those already out in `start`."""
    n = len(far)
    stack, depth = aligned_zeros(f + 2, n, np.int64), 0
    for i in range(n):
        stack[0, i] = start[i]
    while depth >= 0 and branches[0] < MAX_BRANCHES:
        degrees = row(stack, depth)
        spare, busiest, leaf, ends = f, 0, -1, 0
        for i in range(n):
            spare -= degrees[i] < 0
            ends += degrees[i] if degrees[i] > 0 else 0
            busiest = i if degrees[i] > degrees[busiest] else busiest
            leaf = i if degrees[i] == 1 else leaf
        if spare >= 0 and ends == 0:
            return True
        if spare <= 0 or ends > 2 * spare * degrees[busiest]:
            depth -= 1
        elif degrees[busiest] > spare:
            _remove(far, degrees, busiest)
        elif leaf >= 0:
            _remove_neighbours(far, degrees, leaf)
        elif _disjoint_pairs(far, degrees) > spare:
            depth -= 1
        else:
            # Either the busiest update goes, which is tried first, or all that are far from it do.
            branches[0] += 1
            depth += 1
            for i in range(n):
                stack[depth, i] = degrees[i]
            _remove(far, row(stack, depth), busiest)
            _remove_neighbours(far, degrees, busiest)
    return False


@inlined
def _mark_far(distances: Array, diameter: float, far: Array, degrees: Array) -> None:
    for i in range(len(far)):
        degrees[i] = 0
        for j in range(len(far)):
            far[i, j] = i != j and max(distances[i, j], distances[j, i]) > diameter
            degrees[i] += far[i, j]


@as_written
def _narrowest_one(distances: Array, diameters: Array, f: int, kept: Array) -> None:
    n, branches = len(distances), zeros(1, np.int64)
    far, degrees = aligned_zeros(n, n, np.int8), zeros(n, np.int64)
    low, high = 0, len(diameters) - 1
    while low < high:
        middle = (low + high) // 2
        _mark_far(distances, diameters[middle], far, degrees)
        low, high = (low, middle) if _has_cover(far, degrees, f, branches) else (middle + 1, high)
    _mark_far(distances, diameters[low], far, degrees)
    wanted = n - f
    for i in range(n):
        if wanted and degrees[i] >= 0:
            trial = degrees.copy()
            _remove_neighbours(far, trial, i)
            if degrees[i] == 0 or _has_cover(far, trial, f, branches):
                degrees, kept[i], wanted = trial, 1.0, wanted - 1
            else:
                _remove(far, degrees, i)
    if branches[0] >= MAX_BRANCHES:
        kept[:] = np.nan


def least_diameter(distances: Array, diameters: Array, f: int, out: Array) -> None:
    """1 for the n − f updates of least diameter, the lowest indices among equals; NaN if it gave up.

    A diameter is within reach if f updates cover all the pairs further apart. `diameters` lists the
    candidates in rising order.
    """
    for g in range(len(distances)):
        _narrowest_one(distances[g], diameters[g], f, out[g])


@inlined
def _gap(left: Array, i: int, right: Array, j: int) -> float:
    total = 0.0
    for k in range(left.shape[1]):
        gap = left[i, k] - right[j, k]
        total += gap * gap
    return np.sqrt(total)


@inlined
def _first_largest(counts: Array) -> int:
    best = 0
    for i in range(len(counts)):
        best = i if counts[i] > counts[best] else best
    return best


@as_written
def _cluster_one(points: Array, bandwidth: float, members: Array) -> None:
    n, width = points.shape
    modes, crowds, mean = points.copy(), zeros(n, np.int64), aligned_zeros(1, width, np.float64)
    for i in range(n):
        for _ in range(_SHIFTS):
            mean[:], crowds[i] = 0.0, 0
            for j in range(n):
                if _gap(modes, i, points, j) <= bandwidth:
                    crowds[i] += 1
                    for k in range(width):
                        mean[0, k] += points[j, k]
            for k in range(width):
                mean[0, k] /= crowds[i]
            moved = _gap(modes, i, mean, 0)
            for k in range(width):
                modes[i, k] = mean[0, k]
            if moved <= 1e-3 * bandwidth:
                break
    # From the most crowded mode down, each absorbs those within the bandwidth. A label of 0 means none.
    labels, nearest, sizes = zeros(n, np.int64), zeros(n, np.float64), zeros(n + 1, np.int64)
    for _ in range(n):
        centre = _first_largest(crowds)
        if crowds[centre] == 0:
            break
        for j in range(n):
            crowds[j] *= _gap(modes, centre, modes, j) > bandwidth
            gap = _gap(modes, centre, points, j)
            if gap <= bandwidth and gap < (nearest[j] if labels[j] else np.inf):
                labels[j], nearest[j] = centre + 1, gap
    for j in range(n):
        sizes[labels[j]] += labels[j] > 0
    largest = _first_largest(sizes)
    for j in range(n):
        members[j] = labels[j] == largest and largest > 0


def largest_cluster(points: Array, bandwidths: Array, out: Array) -> None:
    """1 for the members of the largest cluster that flat-kernel mean shift finds, started at every point."""
    for g in range(len(points)):
        _cluster_one(points[g], bandwidths[g], out[g])
