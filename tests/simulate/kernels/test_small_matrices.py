"""The kernels that work on a round's n × n matrix, against NumPy on the updates themselves."""

import numpy as np
import pytest
import torch

from byzgame.simulate.kernels import branching, cpu


def skewed_rounds(batch, n, classes, d=60):
    """Updates that mix the classes' directions, and a noisy root for each class."""
    random = np.random.default_rng(0)
    directions = random.normal(size=(classes, d))
    updates = random.dirichlet(np.ones(classes), (batch, n)) @ directions
    return updates + random.normal(size=updates.shape) / 9, directions + random.normal(size=(classes, d)) / 3


def shifts(updates, roots, near, ridge=1.0):
    arrays = updates @ updates.mT, updates @ roots.T, near
    return cpu.class_shifts(*map(torch.from_numpy, arrays), ridge).numpy()


def expected_shifts(updates, roots, ridge):
    def lower_median(values):
        return np.sort(values)[(len(values) - 1) // 2]

    among, identity = updates @ updates.T, np.eye(len(updates))
    floor = 1e-5 * max(lower_median(among.diagonal()), 1e-5 * among.diagonal().mean())
    noise = lower_median(1 / np.linalg.inv(among + floor * identity).diagonal())
    centred = updates - updates.mean(0)
    weights = np.linalg.solve(
        centred @ centred.T + ridge * noise * identity, centred @ (roots - roots.mean(0)).T
    )
    directions = weights.T @ updates
    products = directions @ directions.T
    products += 1e-4 * products.diagonal().mean() * np.eye(len(roots))
    return updates @ directions.T @ np.linalg.solve(products, weights.T)


@pytest.mark.parametrize(
    ("batch", "n", "classes"), [(1, 3, 2), (11, 40, 10), (8, 21, 5), (3, 7, 13), (2, 70, 4)]
)
def test_class_shifts_project_the_near_updates_and_ignore_the_others(batch, n, classes):
    updates, roots = skewed_rounds(batch, n, classes)
    near = np.random.default_rng(1).random((batch, n)) < 0.9
    near[:, :3], updates[~near & (np.arange(n) > 2)] = True, np.nan
    for found, own, kept in zip(shifts(updates, roots, near, 0.7), updates, near, strict=True):
        expected = np.zeros((n, n))
        expected[np.ix_(kept, kept)] = expected_shifts(own[kept], roots, 0.7)
        np.testing.assert_allclose(found, expected, atol=1e-8)


def test_a_round_with_no_direction_between_classes_is_not_shifted():
    updates, roots = skewed_rounds(4, 11, 7)
    updates[0], updates[1] = 0, updates[1, 0]
    near = np.arange(11) < np.array([11, 11, 1, 0])[:, None]
    assert not shifts(updates, roots, near).any()
    assert not shifts(updates, roots[[0] * 7], near | True).any()


def test_misshapen_rounds_never_reach_the_kernel():
    with pytest.raises(ValueError, match="the same rounds"):
        shifts(*skewed_rounds(2, 5, 3), np.ones((2, 4), bool))


def test_a_round_has_the_same_bits_alone_and_in_any_batch():
    updates, roots = skewed_rounds(19, 13, 4)
    updates[5] = np.nan
    among, with_roots = torch.from_numpy(updates @ updates.mT), torch.from_numpy(updates @ roots.T)
    for kernel in (
        lambda some: cpu.class_shifts(among[some], with_roots[some], torch.ones(19, 13).bool()[some], 1.0),
        lambda some: branching.filtered_shares(among[some], 3, 3, torch.ones_like(among[some, 0])),
    ):
        alone = torch.cat([kernel(slice(g, g + 1)) for g in range(19)])
        np.testing.assert_array_equal(kernel(slice(None)), alone)
        assert alone[6:].isfinite().all()


@pytest.mark.parametrize(("n", "d"), [(2, 5), (9, 2), (300, 400), (150, 40_000)])
def test_the_top_eigenvector_is_found_in_a_flat_a_wide_and_a_crowded_spectrum(n, d):
    updates = np.random.default_rng(0).normal(size=(n, d))
    centred = updates - updates.mean(0)
    values, vectors = np.linalg.eigh(centred @ centred.T)
    gram = torch.from_numpy(updates @ updates.T)[None]
    (projections,) = branching.squared_projections(gram, torch.ones_like(gram[:, 0])).numpy()
    np.testing.assert_allclose(projections / values[-1], vectors[:, -1] ** 2, atol=1e-8)
