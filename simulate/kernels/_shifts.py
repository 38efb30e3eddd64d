"""A Numba kernel for the part of each update that lies along the directions in which classes differ.

The matrices are small and a search brings many, so each vector lane holds a round of its own: an entry of a
matrix is one register, and a row is a run of them. A round's result does not depend on its neighbours.
"""

from typing import Any

import numpy as np

from ._arrays import Array, aligned_zeros, row, stretch, zeros
from ._jit import called, inlined
from ._lanes import REGISTER, absolute, if_less, read, register_of, write
from ._threads import parallel_heavy
from ._turns import turns
from .table import CLASS_SLACK, GRAM_ROUNDING

# A difference below this share of its terms is rounding, and must not pass for a direction.
_CANCELLED = 1e-14


@called
def _take_away(out: Array, factors: Array, rows: Array, heights: range, columns: range) -> None:
    """out[j] −= Σₖ factors[k] · rows[k, j], for k in `heights`. The `columns` are rounded out to fours."""
    for j in range(columns.start & -4, columns.stop, 4):
        a, b, c, d = read(out, j), read(out, j + 1), read(out, j + 2), read(out, j + 3)
        for k in range(heights.start, heights.stop):
            factor, source = read(factors, k), row(rows, k)
            a, b = a - factor * read(source, j), b - factor * read(source, j + 1)
            c, d = c - factor * read(source, j + 2), d - factor * read(source, j + 3)
        write(out, j, a)
        write(out, j + 1, b)
        write(out, j + 2, c)
        write(out, j + 3, d)


@called
def _factor(system: Array, n: int, shift: Any, spare: Array) -> None:
    """Eliminate a symmetric matrix plus `shift` on its diagonal, of which only the upper triangle counts.

    The multipliers go below the diagonal, and the pivots' reciprocals on it. Rounding can leave a Gram matrix
    slightly indefinite, so no root is taken.
    """
    for i in range(n):
        own = row(system, i)
        for k in range(i):
            write(spare, k, read(row(system, k), i) * read(row(system, k), k))
        _take_away(own, spare, system, range(i), range(i, n))
        for k in range(i):
            write(own, k, read(spare, k))
        pivot = read(own, i) + shift
        write(own, i, if_less(0.0, absolute(pivot), 1 / pivot, 0.0))


@called
def _solve(system: Array, n: int, shift: Any, sides: Array, width: int, spare: Array) -> None:
    _factor(system, n, shift, spare)
    for i in range(n):
        _take_away(row(sides, i), row(system, i), sides, range(i), range(width))
    for i in range(n - 1, -1, -1):
        own, side = row(system, i), row(sides, i)
        _take_away(side, own, sides, range(i + 1, n), range(width))
        for j in range(width):
            write(side, j, read(side, j) * read(own, i))


@called
def _median(values: Array, near: Array, n: int) -> Any:
    """The lower median of the near values: the least that has no more than half of them above it."""
    median = register_of(np.inf)
    for i in range(n):
        value, balance = if_less(0.0, read(near, i), read(values, i), np.inf), register_of(0.0)
        for j in range(n):
            balance += read(near, j) * if_less(value, read(values, j), -1.0, 1.0)
        median = if_less(balance, 0.0, median, if_less(value, median, value, median))
    return median


@inlined
def _noise(among: Array, near: Array, share: Any, n: int, system: Array, inverse: Array, spare: Array) -> Any:
    """The median squared distance of an update from the span of all the others."""
    total = register_of(0.0)
    for i in range(n):
        write(spare, i, read(row(among, i), i))
        total += read(spare, i)
        for j in range(n):
            write(row(system, i), j, read(row(among, i), j))
            write(row(inverse, i), j, register_of(i == j))
    typical, least = _median(spare, near, n), GRAM_ROUNDING * total * share
    floor = GRAM_ROUNDING * if_less(typical, least, least, typical)
    _factor(system, n, if_less(0.0, floor, floor, 1.0), spare)
    for i in range(n):
        for j in range(0, i, 4):
            _take_away(row(inverse, i), row(system, i), inverse, range(j, i), range(j, j + 1))
    for j in range(n):
        total = register_of(0.0)
        for i in range(j, n):
            total += read(row(inverse, i), j) * read(row(inverse, i), j) * read(row(system, i), i)
        write(spare, j, 1 / total)
    return _median(spare, near, n)


@inlined
def _difference(value: Any, mean: Any) -> Any:
    return if_less(absolute(value - mean), _CANCELLED * absolute(mean), 0.0, value - mean)


@inlined
def _centre(
    among: Array, roots: Array, near: Array, share: Any, classes: int, system: Array, means: Array
) -> None:
    """Measure the near updates from their mean, in `system` and `roots`, and the class roots from theirs."""
    n, middle = len(near) // REGISTER, register_of(0.0)
    for i in range(n):
        own, total, of_roots = row(roots, i), register_of(0.0), register_of(0.0)
        for j in range(n):
            total += read(row(among, i), j)
        write(means, i, total * share)
        middle += total * share * share
        for c in range(classes):
            of_roots += read(own, c)
        for c in range(classes):
            write(own, c, _difference(read(own, c), of_roots * (1 / classes)))
    for i in range(n):
        for j in range(i, n):
            centred = read(row(among, i), j) - read(means, i) - read(means, j) + middle
            write(row(system, i), j, centred * read(near, i) * read(near, j))
    for c in range(classes):
        total = register_of(0.0)
        for i in range(n):
            total += read(row(roots, i), c)
        for i in range(n):
            write(row(roots, i), c, _difference(read(row(roots, i), c), total * share) * read(near, i))


@called
def _negated_product(left: Array, right: Array, height: int, inner: int, width: int, out: Array) -> None:
    for i in range(height):
        for j in range(width):
            write(row(out, i), j, register_of(0.0))
        _take_away(row(out, i), row(left, i), right, range(inner), range(width))


@called
def _deal(rounds: Array, first: int, near: Array, square: bool, out: Array) -> None:
    """Give each lane a round from `first` on, with zeros for the updates that are not near."""
    batch, n, width = rounds.shape
    for i in range(n):
        for lane in range(REGISTER):
            g = first + lane if first + lane < batch else first
            source, target = stretch(rounds, (g * n + i) * width, width), row(out, i)
            for j in range(width):
                target[np.uint64(j * REGISTER + lane)] = source[j]
        for j in range(width):
            kept = read(near, i) * read(near, j if square else i)
            write(row(out, i), j, if_less(0.0, kept, read(row(out, i), j), 0.0))


@parallel_heavy
def class_shifts(
    team: Array, all_among: Array, with_roots: Array, all_near: Array, ridge: float, out: Array
) -> None:
    """A D (Dᵀ A D)⁻¹ Dᵀ, for the products A among the updates and the classes' directions D."""
    batch, n, classes = with_roots.shape
    # Rows hold whole fours of registers, and one more keeps them from competing for places in the cache.
    wide, narrow = (n + -n % 4 + 1) * REGISTER, (classes + -classes % 4 + 1) * REGISTER
    among, system, inverse = (
        aligned_zeros(n, wide, out),
        aligned_zeros(n, wide, out),
        aligned_zeros(n, wide, out),
    )
    directions, against = aligned_zeros(n, narrow, out), aligned_zeros(n, narrow, out)
    turned, small = aligned_zeros(classes, wide, out), aligned_zeros(classes, narrow, out)
    near, spare = zeros(n * REGISTER, out), zeros((n + classes) * REGISTER, out)
    for group in turns(team, -(-batch // REGISTER)):
        first, count, trace = group * REGISTER, register_of(0.0), register_of(0.0)
        for i in range(n):
            for lane in range(REGISTER):
                near[i * REGISTER + lane] = all_near[first + lane if first + lane < batch else first, i]
            count += read(near, i)
        share = 1 / if_less(count, 1.0, 1.0, count)
        _deal(all_among, first, near, np.bool_(True), among)
        _deal(with_roots, first, near, np.bool_(False), directions)
        penalty = ridge * _noise(among, near, share, n, system, inverse, spare)
        _centre(among, directions, near, share, classes, system, spare)
        _solve(system, n, penalty, directions, classes, spare)
        for i in range(n):
            for c in range(classes):
                write(row(turned, c), i, read(row(directions, i), c))
        _negated_product(among, directions, n, n, classes, against)
        _negated_product(turned, against, classes, n, classes, small)
        for c in range(classes):
            trace += read(row(small, c), c)
        _solve(small, classes, if_less(0.0, trace, trace * (CLASS_SLACK / classes), 1.0), turned, n, spare)
        _negated_product(against, turned, n, classes, n, system)
        for i in range(n):
            for lane in range(REGISTER if first + REGISTER < batch else batch - first):
                source, target = row(system, i), stretch(out, ((first + lane) * n + i) * n, n)
                for j in range(n):
                    target[j] = source[np.uint64(j * REGISTER + lane)]
