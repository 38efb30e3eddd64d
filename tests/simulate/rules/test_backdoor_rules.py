"""The rules against backdoors, on known answers and against plain NumPy forms of their definitions."""

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from byzgame.simulate import Server, aggregate, craft, estimate_payoff
from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

SHAPES = [(6, 5), (6,), (4, 6), (4,)]
N, D = 13, 64
every_seed = pytest.mark.parametrize("seed", range(6))


@pytest.fixture
def round_of(cloud):
    """Updates of which three stand apart, a model, and the clients' sizes."""

    def make(seed):
        random, rows = np.random.default_rng(seed), cloud(N, D, seed)
        rows[-3:] += seed * random.normal(size=D) / 2
        return rows, 3 * random.normal(size=D), random.integers(1, 9, N)

    return make


def clipped(rows, radius):
    return rows * np.minimum(1, radius / np.linalg.norm(rows, axis=1))[:, None]


def median_length(rows):
    return np.median(np.linalg.norm(rows, axis=1))


def z(scores):
    return np.abs(scores - np.median(scores)) / np.std(scores) if np.ptp(scores) else 0 * scores


def test_rlr_negates_a_coordinate_with_too_few_votes(back_end):
    rows = np.array([[1.0], [2], [3], [-1]])
    assert aggregate("rlr(2)", rows) == [1.25]
    assert aggregate("rlr(3)", rows) == [-1.25]
    assert aggregate("rlr(3, average='median')", rows) == [-1.5]
    assert aggregate("rlr(2)", rows, sizes=[1, 1, 1, 5]) == [0.125]
    # By default the attackers' votes alone are one too few, and a zero casts none.
    assert aggregate("rlr", rows, f=1) == [1.25]
    assert aggregate("rlr", np.array([[1.0], [0], [0], [0]]), f=1) == [-0.25]


def test_rlr_refuses_a_threshold_that_no_round_can_reach():
    with pytest.raises(ValueError, match="needs at least 5 updates"):
        aggregate("rlr(5)", np.ones((4, 2)))


@every_seed
@pytest.mark.parametrize("with_model", [True, False])
def test_flame_keeps_the_first_majority_that_single_linkage_joins(round_of, seed, with_model, back_end):
    rows, model, _ = round_of(seed)
    gaps = cdist(model * with_model - rows, model * with_model - rows, "cosine")
    for radius in np.sort(gaps, axis=None):
        groups = connected_components(gaps <= radius)[1]
        if (kept := groups == np.bincount(groups).argmax()).sum() > N // 2:
            break
    result = aggregate("flame(noise=0)", rows, f=3, parameters=model if with_model else None)
    assert result == pytest.approx(clipped(rows, median_length(rows))[kept].mean(0))


@pytest.mark.parametrize(
    ("rule", "quiet"), [("flame(0.01)", "flame(0)"), ("weak_dp(2, 0.3)", "weak_dp(2, 0)")]
)
def test_noise_has_the_stated_size_and_is_new_each_round(rule, quiet, cloud):
    rows, server = cloud(5, 20_000), Server(rule, seed=0)
    first, second = (server.aggregate(rows) - aggregate(quiet, rows) for _ in range(2))
    assert first.std() == pytest.approx(0.3 if "weak" in rule else 0.01 * median_length(rows), rel=0.03)
    assert abs(first.mean()) < 0.03 * first.std()
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


@pytest.mark.parametrize(("rule", "share"), [("weak_dp", 0.005), ("flame", 0.001)])
def test_the_default_noise_follows_the_updates_length_and_not_the_size_of_the_weights(rule, share, cloud):
    row = 1e-3 * cloud(1, 20_000)[0]
    noise = aggregate(rule, [row] * 5, parameters=cloud(1, 20_000, 1)[0] / 20, seed=0) - row
    assert noise.std() == pytest.approx(share * np.linalg.norm(row), rel=0.03)


def test_weak_dp_clips_before_it_averages():
    assert aggregate("weak_dp(radius=5, sigma=0)", np.array([[30.0, 40], [1, 0]])) == pytest.approx([2, 2])


@every_seed
def test_alignins_follows_its_definition(round_of, seed, back_end):
    rows, model, sizes = round_of(seed)
    majority, largest = np.sign(np.sign(rows).sum(0)), np.abs(rows).argsort(1)[:, -int(0.3 * D) :]
    agreement = np.array([np.mean(np.sign(x[i]) == majority[i]) for x, i in zip(rows, largest, strict=True)])
    kept = (z(agreement) < 1) & (z(1 - cdist(rows, model[None], "cosine")[:, 0]) < 1)
    lower_median = np.quantile(np.linalg.norm(rows[kept], axis=1), 0.5, method="lower")
    expected = np.average(clipped(rows[kept], lower_median), 0, sizes[kept])
    assert aggregate("alignins", rows, f=3, parameters=model, sizes=sizes) == pytest.approx(expected)


def test_alignins_returns_zero_if_it_keeps_nobody():
    assert not aggregate("alignins", np.array([[1.0, 0], [0, 1]]), parameters=[1, 0]).any()


@every_seed
def test_lasa_follows_its_definition_in_every_form_of_input(round_of, seed, back_end):
    rows = round_of(seed)[0]
    sparse, weights = clipped(rows, median_length(rows)), np.r_[0:30, 36:60]
    for row in sparse:
        row[weights[np.abs(row[weights]).argsort()[: int(0.3 * len(weights))]]] = 0
    expected = []
    for layer in np.split(sparse, [30, 36, 60], 1):
        kept = (z(np.linalg.norm(layer, axis=1)) < 1) & (z((layer > 0).sum(1) / (layer != 0).sum(1)) < 1)
        expected += list(layer[kept if kept.any() else slice(None)].mean(0))
    assert aggregate("lasa", rows, f=3, shapes=SHAPES) == pytest.approx(expected)
    layers = [list(map(np.reshape, np.split(row, [30, 36, 60]), SHAPES)) for row in rows]
    for updates in (layers, [dict(zip("abcd", each, strict=True)) for each in layers]):
        result = aggregate("mix(lasa)", updates, f=3)
        parts = result.values() if isinstance(result, dict) else result
        assert np.concatenate([part.ravel() for part in parts]) == pytest.approx(expected)
    assert aggregate("lasa", rows, f=3) != pytest.approx(expected)


@every_seed
def test_multi_metrics_follows_its_definition(round_of, seed, back_end):
    rows, model, sizes = round_of(seed)
    models = model - rows
    lengths = np.linalg.norm(models, axis=1)[:, None]
    gaps = cdist(models, models, "cosine") ** 2, cdist(models, models, "cityblock"), cdist(lengths, lengths)
    triples = np.sum(gaps, 2)
    kept = np.diag(triples.T @ np.linalg.inv(np.cov(triples)) @ triples).argsort()[:3]
    result = aggregate("multi_metrics", rows, f=3, parameters=model, sizes=sizes)
    assert result == pytest.approx(np.average(rows[kept], 0, sizes[kept]))


def test_multi_metrics_copes_with_a_singular_covariance():
    # On a line, the angles are all zero and the other two measures are the same.
    assert aggregate("multi_metrics", np.array([[1.0], [2], [4], [5], [90]]), f=1) == [4]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"parameters": np.ones(3)}, "parameters must be a vector of length 4"),
        ({"shapes": [(2, 3)]}, "do not make up the updates' 4 coordinates"),
        ({"shapes": [(-2, -2)]}, "do not make up"),
        ({"shapes": [2, 2]}, "must list the shape of each tensor"),
    ],
)
def test_a_model_that_does_not_fit_the_updates_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        aggregate("lasa", np.ones((5, 4)), **given)
    with pytest.raises(ValueError, match=message):
        craft("she(lasa)", np.ones((5, 4)), h=1, **given)


@pytest.mark.parametrize("rule", ["lasa", "alignins", "flame(noise=0)", "multi_metrics"])
def test_training_hands_a_rule_the_model_and_its_layers(rule, digits, clients_of):
    federation = Federation(digits, Setting(model="mlp(hidden=[8])", split="dirichlet(0.5)", momentum=0), 0)
    training, network = Training(federation, rule, "none"), federation.network
    rows = clients_of(federation)(network.initial, 0)
    known = {"shapes": [(8, 64), (8,), (10, 8), (10,)], "sizes": federation.sizes[:-1]}
    # The learning rate is 0.5, so a client's own model is half of 2w less its update.
    expected = aggregate(rule, rows, f=4, parameters=2 * network.initial, **known)
    training.step()
    torch.testing.assert_close(2 * (network.initial - training.parameters), expected)


def test_a_payoff_on_lists_of_layers_gives_lasa_their_shapes(round_of):
    rows = round_of(1)[0]
    layers = [list(map(np.reshape, np.split(row, [30, 36, 60]), SHAPES)) for row in rows]
    error = aggregate("lasa", np.vstack([rows, rows.mean(0)]), f=1, shapes=SHAPES) - rows.mean(0)
    alpha = estimate_payoff([layers], rules=["lasa"], attacks=["none"], h=1).alpha
    assert alpha.iloc[0, 0] == pytest.approx(error @ error / rows.var(0).sum())
