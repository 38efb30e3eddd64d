import numpy as np
import pytest
import torch

from byzgame.simulate.kernels import branching


def pool_of(distances, f, size):
    return branching.krum_pool(distances, f, size, torch.ones_like(distances[:, 0]))


def by_definition(distances, f, size):
    left, pooled = list(range(len(distances))), np.zeros(len(distances), bool)
    for _ in range(size):
        others = [sorted(distances[i, k] for k in left if k != i) for i in left]
        scores = [np.cumsum([0, *each[: max(1, len(left) - f - 2)]])[-1] for each in others]
        pooled[left.pop(np.argmin(scores))] = True
    return pooled


def points(kind, n, random):
    plain = random.normal(size=(n, 3))
    return {
        "plain": plain,
        "on a grid": plain.round() * 0.1,
        "copies": plain[random.integers(n // 2 + 1, size=n)],
        "all alike": 0 * plain,
        "equally far": np.eye(n) / 3,
        "some huge": plain * np.where(random.random((n, 1)) < 0.4, 1e100, 1),
        "all sizes": plain * 10.0 ** random.integers(-100, 100, (n, 1)),
    }[kind]


@pytest.mark.parametrize(
    "kind", ["plain", "on a grid", "copies", "all alike", "equally far", "some huge", "all sizes"]
)
def test_the_pool_is_what_scoring_afresh_at_each_step_gives(kind):
    random = np.random.default_rng(0)
    for n in [*range(1, 20), 33, 40]:
        rounds = np.stack([points(kind, n, random) for _ in range(3)])
        distances = np.square(rounds[:, None] - rounds[:, :, None]).sum(3)
        for f in {0, min(1, n // 4), n // 8, n // 4}:
            for size in {n - 2 * f, n // 2}:
                expected = [by_definition(each, f, size) for each in distances]
                assert (pool_of(torch.from_numpy(distances), f, size).numpy() == expected).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_distances_that_are_not_finite_still_give_a_pool_of_the_right_size(bad):
    distances = torch.rand(20, 15, 15, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    distances[distances < torch.linspace(0, 1, 20)[:, None, None]] = bad
    assert (pool_of(distances + distances.mT, 3, 9).sum(1) == 9).all()
