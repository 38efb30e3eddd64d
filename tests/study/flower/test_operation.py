"""Restarts, faults on the server, and the view of each node. examples/flower/restart.py kills a real one."""

import json
import os
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from byzgame.simulate import Server
from byzgame.study.flower import RobustStrategy
from byzgame.study.io.update_files import open_recording


class Killed(BaseException):
    pass


def pull(node, round, weights):
    """Towards a point of the site's own, with noise."""
    random = np.random.default_rng([node, round])
    return (weights - np.random.default_rng(node).normal(1, 0.5, 50) + random.normal(0, 0.5, 50)) / 5


def remembering(folder, **options):
    chosen = {"f": 1, "optimizer": "fedadam", "schedule": "cosine"} | options
    return RobustStrategy("history_filter", state=folder, record=folder / "rounds", **chosen)


# The state is flushed twice a round: before the new file takes the old one's place, and after.
@pytest.mark.parametrize(("flushes", "saved"), [(0, 0), (4, 2), (5, 3), (9, 5)])
def test_a_server_that_is_killed_ends_with_the_model_of_an_unbroken_run(sites, tmp_path, flushes, saved):
    unbroken, nodes = sites(5, pull), sites(5, pull)
    expected = unbroken.train(remembering(tmp_path / "unbroken"), 5)
    with mock.patch.object(os, "fsync", side_effect=[None] * flushes + [Killed]), pytest.raises(Killed):
        nodes.train(remembering(tmp_path / "killed"), 5)
    nodes.asked.clear()
    found = nodes.train(remembering(tmp_path / "killed"), 5, evaluate_fn=lambda round, _: {"round": round})
    np.testing.assert_array_equal(found, expected)
    assert sorted({round for round, _ in nodes.asked}) == [*nodes.result.train_metrics_clientapp]
    assert [*nodes.result.train_metrics_clientapp] == list(range(saved + 1, 6))
    assert nodes.result.evaluate_metrics_serverapp == {round: {"round": round} for round in range(saved, 6)}
    np.testing.assert_array_equal(Server.load(tmp_path / "killed/server.safetensors").model["w"], expected)
    # A kill just after the state was saved costs the tables that one round.
    whole, log = (pd.read_csv(tmp_path / name / "nodes.csv") for name in ("unbroken", "killed"))
    whole = whole.loc[whole["round"] != saved * (flushes % 2)].reset_index(drop=True)
    assert log.drop(columns="persistence").equals(whole.drop(columns="persistence"))
    assert len(open_recording(tmp_path / "killed/rounds").files) == 5 - flushes % 2


def test_a_state_that_does_not_fit_is_refused_and_kept(sites, tmp_path):
    sites(5, pull).train(remembering(tmp_path))
    before = (tmp_path / "server.safetensors").read_bytes()
    with pytest.raises(ValueError, match="has the optimizer fedadam, and the server has sgd"):
        sites(5, pull).train(remembering(tmp_path, optimizer="sgd"), 2)
    with pytest.raises(ValueError, match="other arrays than the initial one"):
        sites(5, pull, d=3).train(remembering(tmp_path), 2)
    second = sites(5, lambda *_: sites(5, pull).train(remembering(tmp_path), 2))
    with pytest.raises(ValueError, match="another server keeps its state"):
        second.train(remembering(tmp_path), 2)
    assert (tmp_path / "server.safetensors").read_bytes() == before


@pytest.mark.parametrize(("fault", "updated"), [("one class", 1), ("every class", 0), ("raises", 0)])
def test_a_fault_in_the_servers_own_training_costs_a_class_or_a_round(sites, fault, updated, caplog):
    def trained(faulty, classes):
        rounds = iter(range(1, 4))

        def train(arrays):
            weights, round = arrays["w"].numpy(), next(rounds)
            each = [weights - pull(10 + label, round, weights) for label in range(3)]
            return list(map(sites.record, faulty(each) if round == 2 else each))

        nodes = sites(5, pull)
        weights = nodes.train(RobustStrategy("deskew(median)", f=1, class_train_fn=train), 3)
        assert [each["model-updated"] for each in nodes.result.train_metrics_clientapp.values()] == [
            1,
            classes,
            1,
        ]
        return weights

    faults = {"one class": lambda each: [each[0] * np.nan, *each[1:]], "raises": lambda each: each[7]}
    found = trained(faults.get(fault, lambda each: np.array(each) * np.nan), updated)
    assert ("the model stays as it was" if not updated else "left out class 0") in caplog.text
    np.testing.assert_array_equal(found, trained(lambda each: each[1:] if updated else [], updated))


def test_only_nodes_that_have_left_are_forgotten(sites, tmp_path):
    nodes = sites(12, pull)

    def churn(round, _):
        nodes.ids = [*nodes.ids[1:], 100 + round] if round <= 3 else nodes.ids

    nodes.train(
        RobustStrategy("foolsgold", state=tmp_path, forget_after=1, fraction_train=0.3), 8, evaluate_fn=churn
    )
    met = {node for _, node in nodes.asked}
    assert {*Server.load(tmp_path / "server.safetensors").state_dict()["clients"]} == met & {*nodes.ids}


def test_each_round_gives_each_nodes_weight_distance_and_flags(sites, tmp_path, byzgame):
    def update(node, round, weights):
        odd = {5: -1e30 * pull(5, round, weights), 6: None, 7: np.nan * weights}
        return odd.get(node, pull(node, round, weights))

    scalars, names = {}, {1: "Oslo", 2: "Oslo", 5: "=Lima\n"}
    strategy = RobustStrategy(
        "multi_krum", f=1, log=tmp_path / "log.csv", names=names, on_round=scalars.__setitem__
    )
    sites(7, update).train(strategy, 2)
    log = pd.read_csv(tmp_path / "log.csv")
    assert log["round"].tolist() == [1] * 7 + [2] * 7
    first, honest = log[:7], np.array([pull(node, 1, np.zeros(50)) for node in range(1, 5)])
    assert first["weight"].tolist() == pytest.approx([0.25] * 4 + [0] + [np.nan] * 2, nan_ok=True)
    assert first["distance"][:4].tolist() == pytest.approx(
        np.linalg.norm(honest - honest.mean(0), axis=1), rel=1e-4
    )
    assert first["flags"][4:].tolist() == [
        "far too long + too long + reversed",
        "no valid reply",
        "not finite",
    ]
    wanted = {"weight/Oslo 1": 0.25, "weight/3": 0.25, "flags/=Lima": 3, "reversed/=Lima": 1, "flags/6": 1}
    assert wanted.items() <= scalars[1].items()
    found = json.loads(byzgame("audit", "--log", tmp_path / "log.csv", "--json").out)
    assert found["flagged"] == ["=Lima", "6", "7"]


def test_a_dashboard_that_fails_stops_no_round(sites, caplog):
    nodes = sites(3, lambda *_: 1.0)
    assert nodes.train(RobustStrategy("median", on_round=lambda *_: 1 / 0), 2)[0] == -2
    assert caplog.text.count("on_round failed") == 2
