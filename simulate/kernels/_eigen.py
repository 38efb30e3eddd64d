"""The top eigenpair of a weighted covariance, from a Gram matrix, by Lanczos's method inside a kernel.

A vector is padded with zeros to whole registers. A symmetric matrix has a row for each register of columns,
which holds that register from each of its own rows in turn, so that a product reads it straight through.
"""

import math

import numpy as np

from ._arrays import Array, aligned_zeros, row, stretch, zeros
from ._jit import inlined
from ._lanes import REGISTER, read, register_of, total_of, write

_RESIDUAL = 1e-10
# A shift stays this share above the eigenvalue: one rounding error below it, the pivots overflow.
_CLEARANCE = 1e-13
# The rows of a workspace's vectors. The Lanczos basis follows them.
_START, _PULLS, _ROOTS, _TOP, _DIAGONAL, _BESIDE, _SMALL, _PIVOTS, _BASIS = range(9)

Work = tuple[Array, Array]


@inlined
def workspace(n: int) -> tuple[Array, Work, Array, Array]:
    """Room for a Gram matrix, for the solver, and for two vectors: the shares and the projections."""
    size, real = n + -n % REGISTER, np.float64
    vectors, panels = aligned_zeros(_BASIS + size + 1, size, real), size // REGISTER
    # A start with no pattern, so that no symmetry of the updates hides the top direction from it.
    for i in range(n):
        vectors[_START, i] = math.sin(1.0 + i * (i + 1.7))
    gram, matrix = aligned_zeros(panels, size * REGISTER, real), aligned_zeros(panels, size * REGISTER, real)
    return gram, (matrix, vectors), zeros(size, real), zeros(size, real)


@inlined
def load_round(grams: Array, g: int, gram: Array) -> None:
    n = grams.shape[1]
    whole = n // REGISTER
    for i in range(n):
        source = stretch(grams, (g * n + i) * n, n)
        for j in range(whole):
            write(row(gram, j), i, read(source, j))
        for lane in range(n % REGISTER):
            gram[whole, i * REGISTER + lane] = source[whole * REGISTER + lane]


@inlined
def dot(left: Array, right: Array) -> float:
    total = register_of(0.0)
    for j in range(len(left) // REGISTER):
        total += read(left, j) * read(right, j)
    return total_of(total)


@inlined
def _multiply(matrix: Array, vector: Array, out: Array) -> None:
    for j in range(len(matrix)):
        panel = row(matrix, j)
        a = b = c = d = register_of(0.0)
        for i in range(0, len(vector), 4):
            four = stretch(vector, i, 4)
            a, b = a + four[0] * read(panel, i), b + four[1] * read(panel, i + 1)
            c, d = c + four[2] * read(panel, i + 2), d + four[3] * read(panel, i + 3)
        write(out, j, (a + b) + (c + d))


@inlined
def _top_root(diagonal: Array, beside: Array, k: int) -> float:
    """Just above the top eigenvalue of the leading k × k block of a tridiagonal matrix.

    Laguerre's method on the characteristic polynomial falls steadily to its largest root from above.
    """
    value = 0.0
    for i in range(k):
        bound = diagonal[i] + (beside[i] if i < k - 1 else 0.0) + (beside[i - 1] if i else 0.0)
        value = bound if bound > value else value
    for _ in range(200):
        value *= 1 + _CLEARANCE
        # The polynomials of the last two blocks, their slopes, and half their second derivatives.
        p, old_p, slope, old_slope, bend, old_bend, square = 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
        for i in range(k):
            gap = value - diagonal[i]
            bend, old_bend = gap * bend + (slope - square * old_bend), bend
            slope, old_slope = gap * slope + (p - square * old_slope), slope
            p, old_p, square = gap * p - square * old_p, p, beside[i] * beside[i]
            if not 1e-100 < p < 1e100:
                if not p > 0:
                    return value
                slope, old_slope, bend, old_bend = slope / p, old_slope / p, bend / p, old_bend / p
                p, old_p = 1.0, old_p / p
        spread = (k - 1) * ((k - 1) * slope * slope - 2 * k * p * bend)
        step = k * p / (slope + (math.sqrt(spread) if spread > 0 else 0.0))
        if not step > 2 * _CLEARANCE * value:
            break
        value -= step
    return value


@inlined
def _tridiagonal_top(vectors: Array, k: int) -> float:
    """The top eigenvalue so far. Inverse iteration leaves its eigenvector in the row _SMALL."""
    diagonal, beside = row(vectors, _DIAGONAL), row(vectors, _BESIDE)
    small, inverses = row(vectors, _SMALL), row(vectors, _PIVOTS)
    value, taken, squares = _top_root(diagonal, beside, k), 0.0, 1.0
    for i in range(k):
        pivot = value - diagonal[i] - taken
        inverses[i], small[i] = 1 / (pivot if pivot > 1e-20 else 1e-20), 1.0
        taken = beside[i] * beside[i] * inverses[i]
    for _ in range(2):
        carried, scale, squares = 0.0, 1 / math.sqrt(squares), 0.0
        for i in range(k):
            carried += scale * small[i]
            small[i], carried = carried * inverses[i], carried * (inverses[i] * beside[i])
        carried = 0.0
        for i in range(k - 1, -1, -1):
            carried = small[i] = small[i] + inverses[i] * beside[i] * carried
            squares += carried * carried
    for i in range(k):
        small[i] *= 1 / math.sqrt(squares)
    return value


@inlined
def _add_basis(vectors: Array, weights: Array, count: int, out: Array) -> None:
    for j in range(len(out) // REGISTER):
        total = read(out, j)
        for i in range(count):
            total += weights[i] * read(row(vectors, _BASIS + i), j)
        write(out, j, total)


@inlined
def _lanczos(matrix: Array, vectors: Array) -> float:
    """The top eigenvalue of a positive semidefinite matrix of trace 1. The row _TOP gets its eigenvector."""
    n, start, top = vectors.shape[1], row(vectors, _START), row(vectors, _TOP)
    diagonal, beside, small = row(vectors, _DIAGONAL), row(vectors, _BESIDE), row(vectors, _SMALL)
    for j in range(len(matrix)):
        write(row(vectors, _BASIS), j, read(start, j))
        write(top, j, register_of(0.0))
    value, size, due, length = 0.0, 0, 5, math.sqrt(dot(start, start))
    for k in range(n):
        before, latest = row(vectors, _BASIS + k - (k > 0)), row(vectors, _BASIS + k)
        ahead, size, inverse = row(vectors, _BASIS + k + 1), k + 1, 1 / length
        for j in range(len(matrix)):
            write(latest, j, read(latest, j) * inverse)
        _multiply(matrix, latest, ahead)
        own, coupling = dot(ahead, latest), length if k else 0.0
        for j in range(len(matrix)):
            write(ahead, j, read(ahead, j) - own * read(latest, j) - coupling * read(before, j))
        # Rounding brings back the directions that have been found already.
        for i in range(size):
            small[i] = -dot(ahead, row(vectors, _BASIS + i))
        _add_basis(vectors, small, size, ahead)
        length = math.sqrt(dot(ahead, ahead))
        diagonal[k], beside[k] = own, length
        spent = not length > _RESIDUAL / n or size == n
        if spent or size >= due:
            value = _tridiagonal_top(vectors, size)
            excess = length * abs(small[k]) / (_RESIDUAL * value)
            if spent or not excess > 1:
                break
            # A step seldom gains more than a digit, and a test costs several steps.
            due = size + 2 + int(math.log10(excess) if excess < 1e10 else 10.0)
    _add_basis(vectors, small, size, top)
    return value


@inlined
def principal(gram: Array, shares: Array, along: Array, work: Work) -> float:
    """The top eigenvalue of the covariance under `shares`, which sum to 1.

    `along` gets each update's projection on the eigenvector, measured from the span's centre.
    """
    matrix, vectors = work
    pulls, roots, top = row(vectors, _PULLS), row(vectors, _ROOTS), row(vectors, _TOP)
    _multiply(gram, shares, pulls)
    middle, trace = dot(pulls, shares), 0.0
    for i in range(len(shares)):
        square = gram[i // REGISTER, i * REGISTER + i % REGISTER]
        trace += shares[i] * (square - 2 * pulls[i] + middle)
        roots[i], along[i] = math.sqrt(shares[i]), 0.0
    if not trace > 1e-14 * abs(middle):
        return 0.0
    for j in range(len(gram)):
        source, target = row(gram, j), row(matrix, j)
        shift, scale = read(pulls, j) - middle, read(roots, j) / trace
        for i in range(len(shares)):
            write(target, i, (read(source, i) - pulls[i] - shift) * (scale * roots[i]))
    value = _lanczos(matrix, vectors) * trace
    if not value > 0:
        return 0.0
    drift = dot(top, roots)
    for j in range(len(gram)):
        write(top, j, (read(top, j) * read(roots, j) - drift * read(shares, j)) / math.sqrt(value))
    _multiply(gram, top, along)
    return value
