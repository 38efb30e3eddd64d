"""The fixed numbers of steps that a batch of runs takes are enough to reach the converged answers."""

import numpy as np
import pytest
import torch

from byzgame.simulate.core.fixed import fixed_shapes
from byzgame.simulate.kernels import branching


@pytest.fixture(scope="module")
def grams():
    """Rounds of 40 uneven updates in a few strong directions, of which 8 are copies at various distances."""
    random, rounds = np.random.default_rng(0), []
    for push in np.geomspace(0.05, 100, 12):
        rows = random.dirichlet(np.full(10, 0.1), 40) @ random.normal(size=(10, 200))
        rows += 0.1 * random.normal(size=rows.shape)
        rows[-8:] = rows[:-8].mean(0) - push * rows[:-8].std(0)
        rounds.append(rows - rows[:-8].mean(0))
    rows = torch.from_numpy(np.array(rounds))
    return rows @ rows.mT


def both_ways(function, *arguments):
    converged = function(*arguments)
    with fixed_shapes({}):
        return converged, function(*arguments)


def distance(grams, weights, others):
    """In units of the honest spread."""
    gap = (weights - others)[:, None]
    return (gap @ grams @ gap.mT).flatten().div(grams.diagonal(0, 1, 2)[:, :32].mean(1)).abs().sqrt().max()


def test_the_geometric_median(grams):
    starts, scales = torch.zeros(12, dtype=torch.int64), grams.diagonal(0, 1, 2).median(1).values.sqrt()
    found = both_ways(branching.geometric_median, grams, starts, scales, 10_000, torch.ones_like(grams[:, 0]))
    assert distance(grams, *found) < 1e-4


def test_the_spectral_filter(grams):
    assert (
        distance(grams, *both_ways(branching.filtered_shares, grams, 8, 8, torch.ones_like(grams[:, 0])))
        < 1e-3
    )


def test_the_inverse(grams):
    torch.testing.assert_close(*both_ways(branching.inverse, grams + torch.eye(40)))
