"""Numba kernels that filter a round by the top eigenpair of its covariance, found from its Gram matrix."""

import numpy as np

from ._arrays import Array, row, zeros
from ._eigen import dot, load_round, principal, workspace
from ._jit import as_written, inlined
from ._lanes import keep_small
from ._threads import parallel_heavy
from ._turns import turns
from .table import TIE

_WITNESSES = 1024


@parallel_heavy
def _projections(team: Array, grams: Array, out: Array) -> None:
    keep_small()
    n = grams.shape[1]
    gram, work, shares, along = workspace(n)
    for g in turns(team, len(grams)):
        load_round(grams, g, gram)
        for i in range(n):
            shares[i] = 1 / n
        principal(gram, shares, along, work)
        for i in range(n):
            out[g, i] = along[i]


def squared_projections(gram: Array, out: Array) -> None:
    """Each centred update's squared projection on the top singular vector."""
    _projections(gram, out)
    out -= out.mean(1, keepdims=True)
    out *= out


@parallel_heavy
def filtered_shares(team: Array, grams: Array, f: int, out: Array) -> None:
    """The weights of the covariance-bound agnostic filter."""
    keep_small()
    n = grams.shape[1]
    (gram, work, shares, along), weights = workspace(n), zeros(n, out)
    for g in turns(team, len(grams)):
        best, least, total = row(out, g), np.inf, float(n)
        load_round(grams, g, gram)
        for i in range(n):
            weights[i], best[i] = 1.0, 1 / n
        while total > (n - 2 * f) * (1 + TIE):
            for i in range(n):
                shares[i] = weights[i] / total
            value = principal(gram, shares, along, work)
            if value < least * (1 - TIE):
                least = value
                for i in range(n):
                    best[i] = shares[i]
            mean, furthest = dot(along, shares), 0.0
            for i in range(n):
                along[i] = (along[i] - mean) * (along[i] - mean) if weights[i] > 0 else 0.0
                furthest = along[i] if along[i] > furthest else furthest
            if not furthest > 0:
                break
            total = 0.0
            for i in range(n):
                left = 1 - along[i] / furthest
                weights[i] *= left if left > TIE else 0.0
                total += weights[i]


@inlined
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
def _tightest_one(grams: Array, g: int, f: int, best: Array) -> None:
    """Tries every subset, but solves for few. The variance along any direction is a lower bound on a
    subset's top eigenvalue, so the eigenvectors found so far rule most subsets out at a cost of f each."""
    n, kept = len(best), len(best) - f
    gram, work, shares, along = workspace(n)
    load_round(grams, g, gram)
    for i in range(n):
        shares[i] = best[i]
    bound = principal(gram, shares, along, work) * (1 + 4 * TIE)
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
            for i in range(n):
                shares[i] = 1 / kept
            for i in dropped:
                shares[i] = 0.0
            value = principal(gram, shares, along, work)
            if value < bound:
                bound = value * (1 - TIE)
                for i in range(n):
                    best[i] = shares[i]
            known = min(known + 1, _WITNESSES)
            witness, reach = witnesses[order[known - 1]], 2 * np.sqrt(bound * kept)
            middle = 0.0
            for i in range(n):
                middle += along[i] * best[i]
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
        _tightest_one(gram, g, f, out[g])
