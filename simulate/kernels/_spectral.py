"""Numba kernels that filter a round by the top eigenpair of its covariance, found from its Gram matrix.

Python loops over the rounds: a round outweighs a call, and a compiled loop would compile the solver again.
"""

import numpy as np

from ._arrays import Array, aligned_zeros, zeros
from ._jit import as_written, serial

_RESIDUAL = 1e-10
# Values closer than this share are tied.
_TIE = 1e-9
_WITNESSES = 1024
# A shift stays this share above the eigenvalue: one rounding error below it, the pivots overflow.
_CLEARANCE = 1e-13


@serial
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@as_written
def _tridiagonal_top(diagonal: Array, beside: Array, k: int, vector: Array) -> float:
    """The top eigenpair of the leading k × k block, whose eigenvalues lie from 0 to 1.

    Newton's method on the characteristic polynomial falls steadily to its largest root from above, where
    the pivots are positive, and inverse iteration with them gives the vector.
    """
    value, pivots = 0.0, zeros(k, vector)
    for i in range(k):
        value = max(value, diagonal[i] + (beside[i] if i < k - 1 else 0.0) + (beside[i - 1] if i else 0.0))
    for _ in range(200):
        value *= 1 + _CLEARANCE
        pivot, slope, total = 1.0, 0.0, 0.0
        for i in range(k):
            ratio = beside[i - 1] / pivot if i else 0.0
            slope = 1 + ratio * ratio * slope
            pivot = pivots[i] = max(value - diagonal[i] - (ratio * beside[i - 1] if i else 0.0), 1e-20)
            total += slope / pivot
        value -= 1 / total
        if 1 / total <= 2 * _CLEARANCE * value:
            break
    vector[:k] = 1.0
    for _ in range(2):
        for i in range(1, k):
            vector[i] += beside[i - 1] / pivots[i - 1] * vector[i - 1]
        vector[k - 1] /= pivots[k - 1]
        for i in range(k - 2, -1, -1):
            vector[i] = (vector[i] + beside[i] * vector[i + 1]) / pivots[i]
        length = np.sqrt(_dot(vector[:k], vector[:k]))
        for i in range(k):
            vector[i] /= length
    return value


@as_written
def _lanczos(matrix: Array, top: Array) -> float:
    """The top eigenvalue of a positive semidefinite matrix of trace 1. `top` gets its eigenvector."""
    n = len(matrix)
    basis, diagonal, beside, small = aligned_zeros(n + 1, n, top), zeros(n, top), zeros(n, top), zeros(n, top)
    # A start with no pattern, so that no symmetry of the updates hides the top direction from it.
    for i in range(n):
        basis[0, i] = np.sin(1.0 + i * (i + 1.7))
    value, size, length = 0.0, 0, np.sqrt(_dot(basis[0], basis[0]))
    for k in range(n):
        latest, ahead, size = basis[k], basis[k + 1], k + 1
        for i in range(n):
            latest[i] /= length
        for i in range(n):
            ahead[i] = _dot(matrix[i], latest)
        diagonal[k] = _dot(ahead, latest)
        for j in range(k, -1, -1):
            overlap = _dot(ahead, basis[j])
            for i in range(n):
                ahead[i] -= overlap * basis[j, i]
        length = beside[k] = np.sqrt(_dot(ahead, ahead))
        spent = length <= _RESIDUAL / n or size == n
        if spent or size % 6 == 0:
            value = _tridiagonal_top(diagonal, beside, size, small)
            if spent or length * abs(small[k]) <= _RESIDUAL * value:
                break
    top[:] = 0.0
    for j in range(size):
        for i in range(n):
            top[i] += small[j] * basis[j, i]
    return value


@as_written
def _principal(gram: Array, shares: Array, along: Array) -> float:
    """The top eigenvalue of the covariance under `shares`, which sum to 1.

    `along` gets each update's projection on the eigenvector, measured from the span's centre.
    """
    n = len(gram)
    pulls, roots, matrix, top = zeros(n, gram), zeros(n, gram), aligned_zeros(n, n, gram), zeros(n, gram)
    for i in range(n):
        pulls[i], roots[i] = _dot(gram[i], shares), np.sqrt(shares[i])
    middle, trace = _dot(pulls, shares), 0.0
    for i in range(n):
        trace += shares[i] * (gram[i, i] - 2 * pulls[i] + middle)
    along[:] = 0.0
    if trace <= 1e-14 * abs(middle):
        return 0.0
    for i in range(n):
        for j in range(n):
            matrix[i, j] = (gram[i, j] - pulls[i] - pulls[j] + middle) * (roots[i] / trace * roots[j])
    value = _lanczos(matrix, top) * trace
    if not value > 0:
        return 0.0
    drift = _dot(top, roots)
    for i in range(n):
        top[i] = (top[i] * roots[i] - drift * shares[i]) / np.sqrt(value)
    for i in range(n):
        along[i] = _dot(gram[i], top)
    return value


def squared_projections(gram: Array, out: Array) -> None:
    """Each centred update's squared projection on the top singular vector."""
    shares = np.full(gram.shape[1], 1 / gram.shape[1])
    for each, along in zip(gram, out, strict=True):
        _principal(each, shares, along)
    out -= out.mean(1, keepdims=True)
    out *= out


@as_written
def _filter_one(gram: Array, f: int, best: Array) -> None:
    n = len(gram)
    weights, shares, along, least, total = zeros(n, gram), zeros(n, gram), zeros(n, gram), np.inf, float(n)
    for i in range(n):
        weights[i], best[i] = 1.0, 1 / n
    while total > (n - 2 * f) * (1 + _TIE):
        for i in range(n):
            shares[i] = weights[i] / total
        value = _principal(gram, shares, along)
        if value < least * (1 - _TIE):
            least = value
            for i in range(n):
                best[i] = shares[i]
        mean, furthest = _dot(along, shares), 0.0
        for i in range(n):
            along[i] = (along[i] - mean) * (along[i] - mean) if weights[i] > 0 else 0.0
            furthest = max(furthest, along[i])
        if not furthest > 0:
            return
        total = 0.0
        for i in range(n):
            left = 1 - along[i] / furthest
            weights[i] *= left if left > _TIE else 0.0
            total += weights[i]


def filtered_shares(gram: Array, f: int, out: Array) -> None:
    """The weights of the covariance-bound agnostic filter."""
    for g in range(len(gram)):
        _filter_one(gram[g], f, out[g])


@as_written
def _advance(dropped: Array, n: int) -> bool:
    """The next set to drop, in falling order: the kept sets then come with the lowest indices first."""
    f = len(dropped)
    for place in range(f - 1, -1, -1):
        if dropped[place] > (dropped[place - 1] + 1 if place else 0):
            dropped[place] -= 1
            for later in range(place + 1, f):
                dropped[later] = n - f + later
            return True
    return False


@as_written
def _tightest_one(gram: Array, f: int, best: Array) -> None:
    """Tries every subset, but solves for few. The variance along any direction is a lower bound on a
    subset's top eigenvalue, so the eigenvectors found so far rule most subsets out at a cost of f each."""
    n, kept = len(gram), len(gram) - f
    along, shares = zeros(n, gram), zeros(n, gram)
    bound = _principal(gram, best, along) * (1 + 4 * _TIE)
    # A row holds each update's projection, then their sum, then the sum of their squares.
    witnesses, order, known = np.empty((_WITNESSES, n + 2)), np.arange(0, _WITNESSES), 0
    dropped, more = np.arange(kept, n), bound > 0
    while more:
        refuted = False
        for place in range(known):
            row = order[place]
            total, squares = witnesses[row, n], witnesses[row, n + 1]
            for i in dropped:
                total -= witnesses[row, i]
                squares -= witnesses[row, i] * witnesses[row, i]
            if squares - total * total / kept >= bound * kept:
                order[place], order[place // 2], refuted = order[place // 2], row, True
                break
        if not refuted:
            shares[:] = 1 / kept
            for i in dropped:
                shares[i] = 0.0
            value = _principal(gram, shares, along)
            if value < bound:
                bound = value * (1 - _TIE)
                for i in range(n):
                    best[i] = shares[i]
            known = min(known + 1, _WITNESSES)
            witness, reach = witnesses[order[known - 1]], 2 * np.sqrt(bound * kept)
            middle = _dot(along, best)
            # Clamping only lowers a variance, and keeps a huge update from cancelling the others' digits.
            witness[n] = witness[n + 1] = 0.0
            for i in range(n):
                witness[i] = min(max(along[i] - middle, -reach), reach)
                witness[n] += witness[i]
                witness[n + 1] += witness[i] * witness[i]
        more = bound > 0 and _advance(dropped, n)


def least_eigenvalue_shares(gram: Array, f: int, out: Array) -> None:
    """Equal shares on the n − f updates of least top eigenvalue. `out` starts as a good guess at them."""
    for g in range(len(gram)):
        _tightest_one(gram[g], f, out[g])
