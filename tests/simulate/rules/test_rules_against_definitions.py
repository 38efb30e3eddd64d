"""Each rule against a slow, literal reading of its definition."""

from collections import Counter

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from byzgame.simulate import aggregate
from byzgame.simulate.kernels._networks import network

pytestmark = pytest.mark.usefixtures("back_end")
# For the tests of what both back ends share.
on_one_back_end = pytest.mark.parametrize("back_end", ["numba"], indirect=True)


def squared_distances(x):
    return cdist(x, x, "sqeuclidean")


def krum_order(x, neighbours):
    return np.sort(squared_distances(x))[:, 1 : neighbours + 1].sum(1).argsort(kind="stable")


def multi_krum(x, f, m):
    return x[krum_order(x, len(x) - f - 2)[:m]].mean(0)


def trmean(x, f):
    return np.sort(x, 0)[f : len(x) - f].mean(0)


def bulyan(x, f):
    left, pool = list(range(len(x))), []
    for _ in range(len(x) - 2 * f):
        pool.append(left.pop(krum_order(x[left], max(1, len(left) - f - 2))[0]))
    values = x[sorted(pool)]
    nearest = np.abs(values - np.median(values, 0)).argsort(0, kind="stable")[: len(x) - 4 * f]
    return np.take_along_axis(values, nearest, 0).mean(0)


def nnm(x, f):
    return x[squared_distances(x).argsort(kind="stable")[:, : len(x) - f]].mean(1)


def ls(x, g, trusted, alpha_t=1.0, alpha_b=1.0, radius=1.0):
    """The paper's Algorithm 1. With no trusted clients, g itself is trusted."""
    weights = alpha_b * radius / np.maximum(radius, np.linalg.norm(x - g, axis=1))
    weights[trusted] = alpha_t
    if not len(trusted):
        x, weights = np.vstack([x, g]), np.append(weights, alpha_t)
    return np.average(x, 0, weights)


DEFINITIONS = {
    "mean": lambda x, f: x.mean(0),
    "median": lambda x, f: np.median(x, 0),
    "trmean": trmean,
    "krum": lambda x, f: multi_krum(x, f, 1),
    "multi_krum": lambda x, f: multi_krum(x, f, len(x) - f),
    "bulyan": bulyan,
    "nnm(trmean)": lambda x, f: trmean(nnm(x, f), f),
    "nnm(mean)": lambda x, f: nnm(x, f).mean(0),
    "ls(median, radius=1)": lambda x, f: ls(x, np.median(x, 0), []),
    "ls(bulyan, radius=3)": lambda x, f: ls(x, bulyan(x, f), [], radius=3),
    "ls(multi_krum(m=2), alpha_t=2, alpha_b=0.5, radius=1)": lambda x, f: ls(
        x, multi_krum(x, f, 2), krum_order(x, len(x) - f - 2)[:2], alpha_t=2, alpha_b=0.5
    ),
}


@pytest.mark.parametrize("rule", DEFINITIONS)
@pytest.mark.parametrize("kind", ["float32", "float64", "ties"])
def test_rule_matches_its_definition(cloud, rule, kind):
    random = np.random.default_rng(1)
    for seed in range(25):
        n, d = int(random.integers(3, 45)), int(random.choice([1, 2, 7, 129, 1100]))
        f = int(random.integers((n - 3) // 4 + 1))
        updates = cloud(n, d, seed).round() if kind == "ties" else cloud(n, d, seed, kind)
        expected = DEFINITIONS[rule](updates.astype(np.float64), f)
        assert aggregate(rule, updates, f=f) == pytest.approx(expected, abs=1e-5), (n, d, f)


@pytest.mark.parametrize("d", [1, 2, 3, 20])
@pytest.mark.parametrize("copies", [0, 3, 5])
def test_no_optimiser_improves_on_the_geometric_median(cloud, d, copies):
    for seed in range(8):
        updates = cloud(11, d, seed)
        updates[:copies] = updates.mean(0) + 0.2 * seed

        def cost(point, updates=updates):
            return np.linalg.norm(updates - point, axis=1).sum()

        def gradient(point, updates=updates):
            return ((point - updates) / (np.linalg.norm(updates - point, axis=1)[:, None] + 1e-300)).sum(0)

        best = min(minimize(cost, updates.mean(0), jac=gradient).fun, *map(cost, updates))
        assert cost(aggregate("rfa", updates, f=5)) <= best * (1 + 1e-8)


def test_capped_steps_approach_the_geometric_median(cloud):
    updates = cloud(15, 4)
    errors = [
        np.linalg.norm(aggregate(f"rfa(steps={k})", updates) - aggregate("rfa", updates)) for k in (1, 3, 9)
    ]
    assert errors[0] > errors[1] > errors[2] > 0


def test_fltrust_matches_its_definition(cloud):
    *updates, root = cloud(12, 300) * np.where(np.arange(12) % 3, 1, -5)[:, None]
    unit = updates / np.linalg.norm(updates, axis=1, keepdims=True)
    expected = np.average(unit, 0, np.maximum(unit @ root, 0)) * np.linalg.norm(root)
    assert aggregate("fltrust", np.array(updates), root=root) == pytest.approx(expected)


def test_bucketing_averages_a_random_partition_with_one_short_group():
    shares = [aggregate("bucketing(mean)", np.eye(5), seed=seed) for seed in range(40)]
    assert np.sort(shares) == pytest.approx(np.tile([1 / 6] * 4 + [1 / 3], (40, 1)))
    assert set(np.argmax(shares, 1)) == set(range(5))


def share_of_medians(rule, updates, **options):
    median = np.median(updates, 0)
    draws = Counter(
        np.allclose(aggregate(rule, updates, seed=seed, **options), median) for seed in range(600)
    )
    return draws[True] / 600


@on_one_back_end
def test_mix_draws_in_proportion():
    assert share_of_medians("mix(median, mean, p=[0.3, 0.7])", [[0.0], [1], [8]]) == pytest.approx(
        0.3, abs=0.06
    )


@pytest.mark.parametrize(
    ("threshold", "root", "share"), [(0, [1, 0], 1 / 1.6), (0.7, [1, 0], 1), (0, [-1, 0], 0.5)]
)
@on_one_back_end
def test_weighted_draws_by_cosine(threshold, root, share):
    updates = np.array([[3.0, 0], [3, 0], [3, 12]])  # The median is (3, 0) and the mean (3, 4).
    rule = f"weighted(median, mean, threshold={threshold})"
    assert share_of_medians(rule, updates, root=root) == pytest.approx(share, abs=0.06)


def test_without_a_seed_the_draw_cannot_be_repeated():
    assert len({aggregate("mix(median, mean)", [[0.0], [1], [8]])[0] for _ in range(60)}) == 2


@pytest.mark.parametrize("n", [*range(1, 20), 64, 65, 200])
@on_one_back_end
def test_the_sorting_network_sorts(n):
    values = np.random.default_rng(n).integers(0, 2 + n // 10, (n, 3000))
    expected = np.sort(values, 0)
    for pair in network(n):
        values[pair] = np.sort(values[pair], 0)
    assert (values == expected).all()
