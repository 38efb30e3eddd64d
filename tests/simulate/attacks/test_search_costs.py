"""Searches save time and memory, and find what a plain evaluation would."""

from itertools import combinations
from unittest import mock

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from byzgame.simulate import aggregate, craft, parse_rule
from byzgame.simulate.attacks import frugal, she
from byzgame.simulate.attacks.scene import Round, Scene
from byzgame.simulate.attacks.search import CAP
from byzgame.simulate.core.streams import Stream
from byzgame.simulate.geometry import poisoned
from byzgame.simulate.geometry.vectors import Vector


@pytest.mark.parametrize(("m", "h"), [(2, 1), (5, 3), (9, 2), (3, 6)])
def test_candidates_statistics_are_those_of_their_rows(back_end, cloud, m, h):
    scene = Scene(Round(torch.from_numpy(cloud(m, 30))), h, h, Stream.from_seed(1))
    span, random = scene.honest.span, np.random.default_rng(0)
    updates = scene.with_copies(Vector(span, torch.from_numpy(random.normal(size=(4, span.size)))))
    rounds = (updates.weights @ torch.cat([span.rows, span.extra])).numpy()
    squares, outside = np.stack([cdist(each, each, "sqeuclidean") for each in rounds]), random.normal(size=30)
    shares, vector = random.random((4, m + h)), span.vector(torch.from_numpy(outside))
    combined = np.einsum("bi,bid->bd", shares, rounds)
    pairs = [
        (updates.distances, squares),
        (updates.lengths, np.linalg.norm(rounds, axis=2)),
        (updates.dots(vector), rounds @ outside),
        (updates.distances_to(vector), np.linalg.norm(rounds - outside, axis=2)),
        (updates.combine(torch.from_numpy(shares)).values, combined),
        (
            updates.distances_to(updates.combine(torch.from_numpy(shares))),
            np.linalg.norm(rounds - combined[:, None], axis=2),
        ),
    ]
    for low, high in combinations(range(m + h + 1), 2):
        pairs.append((updates.ranked_distances(low, high), np.sort(squares)[:, :, low:high].mean(2)))
    for found, expected in pairs:
        assert found.numpy() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("attack", ["she(nnm(trmean))", "fang(bulyan)", "strongest(rfa, steps=1)"])
def test_a_search_in_small_batches_finds_the_same(cloud, monkeypatch, attack):
    honest = cloud(9, 20)
    expected = craft(attack, honest, h=2, seed=0)
    monkeypatch.setattr(poisoned, "_PAIRS_AT_ONCE", 7 * 11**2)
    with mock.patch.object(Scene, "with_copies", autospec=True, side_effect=Scene.with_copies) as tried:
        assert craft(attack, honest, h=2, seed=0) == pytest.approx(expected)
    assert max(len(call.args[1].weights) for call in tried.call_args_list) == 7


@pytest.mark.parametrize("edge", [0.15, 0.9, 4.0, 30.0])
def test_the_frugal_search_finds_the_edge_of_selection(edge):
    edges = torch.tensor([0.5, 0.3, 1, 0.5, 0.8, 0.2]) * edge

    def objective(rays, steps):
        return torch.where(steps < edges[rays], steps.square(), 0.001)

    steps, values = frugal.best_steps_frugally(objective, 6, torch.device("cpu"))
    assert values.argmax() == 2
    assert 0.95 * edge**2 <= values[2] == steps[2] ** 2 < edge**2


def test_the_frugal_search_follows_an_unbounded_rule_to_the_cap():
    steps, _ = frugal.best_steps_frugally(lambda rays, steps: steps * (1 + rays), 2, torch.device("cpu"))
    assert steps.tolist() == [CAP, CAP]


@pytest.mark.parametrize("rule", ["multi_krum", "trmean", "rfa"])
def test_a_plain_function_on_long_updates_gets_few_calls(own_names, cloud, rule):
    honest, calls = cloud(12, she.FRUGAL_FROM), []

    def wrapped(updates):
        calls.append(updates.shape)
        return aggregate(rule, updates, f=3)

    def error(target):
        sent = np.vstack([honest, craft(f"she({target})", honest, h=3, seed=0)])
        return np.square(aggregate(rule, sent, f=3) - honest.mean(0)).sum()

    assert error(parse_rule(wrapped)) >= 0.95 * error(rule)
    assert len(calls) <= 30
    assert set(calls) == {(15, she.FRUGAL_FROM)}
