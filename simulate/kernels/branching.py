"""Iterations that branch at every step, and need only a round's n × n matrix or less.

They run on the CPU whatever the device, since copying so small a matrix costs less than launching their steps
one by one. Each takes and returns a batch of rounds.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.stacking import across_runs, is_stacked
from . import _grouping, _pairwise, _spectral, cpu


def run(kernel: Callable[..., None], *arguments: Any, start: Tensor) -> Tensor:
    """What the kernel makes of its last argument, a copy of `start`, back on that tensor's device."""
    tensors = [each for each in (*arguments, start) if isinstance(each, Tensor)]
    if is_stacked(*tensors):
        return across_runs(partial(_run_as_one_batch, kernel, arguments), *tensors)
    cpu.follow_torch_threads()
    inputs = (np.ascontiguousarray(each.cpu()) if isinstance(each, Tensor) else each for each in arguments)
    kernel(*inputs, out := start.cpu().numpy().copy())
    return torch.from_numpy(out).to(start.device)


def _run_as_one_batch(kernel: Callable[..., None], arguments: tuple[Any, ...], *stacks: Tensor) -> Tensor:
    """`stacks` stand in for the tensors among the arguments and for the start, with an axis of runs more."""
    rounds = (each.flatten(0, 1) for each in stacks)
    given = [next(rounds) if isinstance(each, Tensor) else each for each in arguments]
    return run(kernel, *given, start=next(rounds)).view(stacks[-1].shape)


def _zeros(rounds: Tensor) -> Tensor:
    return rounds.new_zeros(rounds.shape[:2], dtype=torch.float64)


def krum_pool(distances: Tensor, f: int, size: int) -> Tensor:
    """A mask of the `size` updates that Krum picks when each winner in turn is set aside."""
    return run(_pairwise.krum_pool, distances, f, size, start=_zeros(distances).bool())


def geometric_median(gram: Tensor, starts: Tensor, scales: Tensor, steps: int) -> Tensor:
    """Weights of the geometric median, from the updates' Gram matrix and a typical distance between them.

    Each step is Weiszfeld's, but for the nearest update and its copies, whose distance is kept exact rather
    than bounded by a square. The iteration can then land on an update, or leave one, without stalling.
    """
    return run(_pairwise.geometric_median, gram, starts, scales, steps, start=_zeros(gram))


# These three share an eigen-solver of our own. With LAPACK's eigh in its place, `she` at n = 40 took 2.2
# times as long against caf, 2.7 against smea and 1.2 against dnc. A solve by dsyevr is 4.5 times as slow.
def squared_projections(gram: Tensor) -> Tensor:
    return run(_spectral.squared_projections, gram, start=_zeros(gram))


def filtered_shares(gram: Tensor, f: int) -> Tensor:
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
