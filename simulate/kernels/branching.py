"""Iterations that branch at every step, and need only a round's n × n matrix or less.

For one run they are compiled loops on the CPU, whatever the device, since copying so small a matrix costs
less than launching their steps one by one. A batch of runs takes the `unrolled` form, where there is one.
Each takes and returns a batch of rounds. Only in a batch of runs does `present` hold anything but ones.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.fixed import Whole, shapes_are_fixed
from . import _grouping, _pairwise, _spectral, cpu, unrolled

# With more updates than this, LAPACK is quicker than our own kernel.
_SMALL_ROUND = 100


def run(kernel: Callable[..., None], *arguments: Any, start: Tensor) -> Tensor:
    """What the kernel makes of its last argument, a copy of `start`, back on that tensor's device."""
    cpu.follow_torch_threads()
    inputs = (np.ascontiguousarray(each.cpu()) if isinstance(each, Tensor) else each for each in arguments)
    kernel(*inputs, out := start.cpu().numpy().copy())
    return torch.from_numpy(out).to(start.device)


def _zeros(rounds: Tensor) -> Tensor:
    return rounds.new_zeros(rounds.shape[:2], dtype=torch.float64)


def inverse(matrices: Tensor) -> Tensor:
    """Of symmetric positive definite matrices."""
    return unrolled.inverse(matrices) if shapes_are_fixed() else torch.linalg.inv(matrices)


def class_shifts(among: Tensor, with_roots: Tensor, near: Tensor, ridge: float) -> Tensor:
    if among.is_cpu and among.shape[1] <= _SMALL_ROUND and not shapes_are_fixed():
        cpu.follow_torch_threads()
        return cpu.class_shifts(among, with_roots, near, ridge)
    return unrolled.class_shifts(among, with_roots, near, ridge, inverse)


def top_eigenvector(matrix: Tensor) -> Tensor:
    """Of one positive semidefinite matrix."""
    return (
        unrolled.top_eigenvector(matrix[None])[0]
        if shapes_are_fixed()
        else torch.linalg.eigh(matrix)[1][:, -1]
    )


def krum_pool(distances: Tensor, f: Whole, size: Whole, present: Tensor) -> Tensor:
    """A mask of the `size` updates that Krum picks when each winner in turn is set aside."""
    if shapes_are_fixed():
        most = size if isinstance(size, int) else distances.shape[1]
        return unrolled.krum_pool(distances, f, size, most, present)
    return run(_pairwise.krum_pool, distances, f, size, start=_zeros(distances).bool())


def geometric_median(gram: Tensor, starts: Tensor, scales: Tensor, steps: int, present: Tensor) -> Tensor:
    """Weights of the geometric median, from the updates' Gram matrix and a typical distance between them.

    Each step is Weiszfeld's, but for the nearest update and its copies, whose distance is kept exact rather
    than bounded by a square. The iteration can then land on an update, or leave one, without stalling.
    """
    if shapes_are_fixed():
        return unrolled.geometric_median(gram, starts, scales, steps, present)
    return run(_pairwise.geometric_median, gram, starts, scales, steps, start=_zeros(gram))


# These three share an eigen-solver of our own. With LAPACK's eigh in its place, `she` at n = 40 took 2.2
# times as long against caf, 2.7 against smea and 1.2 against dnc. A solve by dsyevr is 4.5 times as slow.
def squared_projections(gram: Tensor, present: Tensor) -> Tensor:
    if shapes_are_fixed():
        return unrolled.squared_projections(gram, present)
    return run(_spectral.squared_projections, gram, start=_zeros(gram))


def filtered_shares(gram: Tensor, f: Whole, most_f: int, present: Tensor) -> Tensor:
    if shapes_are_fixed():
        return unrolled.filtered_shares(gram, f, most_f, present)
    return run(_spectral.filtered_shares, gram, f, start=_zeros(gram))


def least_eigenvalue(gram: Tensor, f: int, guess: Tensor) -> Tensor:
    return run(_spectral.least_eigenvalue_shares, gram, f, start=guess.double() / (gram.shape[1] - f)) > 0


def _least_diameter(distances: np.ndarray, f: int, out: np.ndarray) -> None:
    n = distances.shape[1]
    pairs = np.maximum(distances, distances.transpose(0, 2, 1))[:, *np.triu_indices(n)]
    _grouping.least_diameter(distances, np.sort(np.ascontiguousarray(pairs)), f, out)
    if np.isnan(out).any():
        raise ValueError(
            f"mda gave up after {_grouping.MAX_BRANCHES:,} branches with n = {n} and f = {f}. "
            "Lower f, or choose another rule."
        )


def least_diameter(distances: Tensor, f: int) -> Tensor:
    return run(_least_diameter, distances, f, start=_zeros(distances)) > 0


def largest_cluster(points: Tensor, bandwidths: Tensor) -> Tensor:
    return run(_grouping.largest_cluster, points, bandwidths, start=_zeros(points)) > 0
