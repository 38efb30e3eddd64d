"""Clipping and noise in a deployed server, measured on the model and on what the clients send."""

import html
import json
import re

import numpy as np
import pytest
from flwr.app import Array
from flwr.clientapp.mod import LocalDpMod
from flwr.serverapp import strategy as flowers

from byzgame.simulate.privacy.accounting import epsilon_after, epsilon_spent
from byzgame.study import run_study
from byzgame.study.flower import RobustStrategy

D = 20_000
ON_SERVER = {"clip": 1.0, "noise": 2.0, "where": "server"}
STUDY = {
    **{"seeds": 1, "rules": ["trmean"], "attacks": ["none"], "model": {"name": "mlp(hidden=[4])"}},
    **{"federation": {"clients": 6, "byzantine": 1}, "payoff": {"rounds": 1, "best_responses": 0}},
    "training": {"rounds": 2, "evaluations": 1, "learning_rate": 0.2},
    "feedback": {"attacks": ["ipm"], "mixes": [], "fresh_seeds": 0},
}


def long_update(*_):
    return np.full(D, 100.0)


@pytest.mark.parametrize("where", ["server", "client"])
def test_a_studys_strategy_deploys_its_clipping_and_noise(sites, tmp_path, where, blank_figures):
    privacy = {"clip": 50, "noise": 0.01, "where": where}
    run = run_study(STUDY | {"privacy": privacy}, out=tmp_path, workers=1, device="cpu")
    assert json.loads((tmp_path / "strategy.json").read_text())["format"] == 4
    nodes, page = sites(6, long_update, D), html.unescape((tmp_path / "report.html").read_text("utf-8"))
    # The study clipped gradients, and these clients move their weights by the learning rate times that.
    clip, spread = 0.2 * 50, 1 / 4
    if where == "client":
        asked = re.search(r"LocalDpMod\((.*?)\)", page)
        with pytest.raises(ValueError, match=f"6 of 6 replies lack the noise.*{re.escape(asked[0])}"):
            sites(6, lambda *_: np.full(D, 1e-3), D).train(RobustStrategy(tmp_path / "strategy.json"))
        nodes.mod = LocalDpMod(**{key: float(value) for key, value in re.findall(r"(\w+)=([^,]+)", asked[1])})
        spread = np.sort(np.random.default_rng(0).normal(size=(6, D)), 0)[1:5].mean(0).std()
    moved = -nodes.train(RobustStrategy(tmp_path / "strategy.json"), 3) / 2
    assert moved.mean() == pytest.approx(clip / D**0.5, rel=0.03)
    assert moved.std() == pytest.approx(0.01 * clip * spread / 2**0.5, rel=0.03)
    # A third round would have spent more than the study did.
    assert [*nodes.result.train_metrics_clientapp] == [1, 2]
    assert nodes.result.train_metrics_clientapp[2]["epsilon"] == run.summary["epsilon"]


def test_clients_that_halve_their_noise_are_refused(sites):
    def sending(sigma):
        return sites(3, lambda node, *_: np.random.default_rng(node).normal(0, sigma, 500), 500)

    assert sending(2).train(RobustStrategy("median", privacy={"clip": 1, "noise": 2})).std() > 1
    with pytest.raises(ValueError, match="lack the noise"):
        sending(1).train(RobustStrategy("median", privacy={"clip": 1, "noise": 2}))


@pytest.mark.parametrize(
    ("rule", "secure_sum", "averaged"), [("mean", 1, 6), ("trmean", 1, 4), ("median", 1, 2), ("trmean", 2, 2)]
)
def test_the_servers_noise_fits_the_rule_whoever_fails_and_is_never_the_same(
    sites, rule, secure_sum, averaged
):
    nodes = sites(6, lambda node, *_: {1: None, 2: np.full(D, np.nan)}.get(node, 0.0), D)
    privacy = ON_SERVER | {"secure_sum": secure_sum}
    one, other = (nodes.train(RobustStrategy(rule, f=1, privacy=privacy)) for _ in range(2))
    assert one.std() == pytest.approx(2 / averaged, rel=0.04)
    assert np.mean(abs(one) > 2 * 2 / averaged) == pytest.approx(0.0455, abs=0.01)
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.05


def test_nothing_that_a_client_sends_goes_round_the_servers_noise(sites):
    def counting(message, context, answer):
        reply = answer(message)
        reply.content["arrays"]["steps"] = Array(np.array(77))
        return reply

    nodes = sites(3, lambda *_: 0.0, mod=counting)
    nodes.initial["steps"] = Array(np.array(5))
    nodes.train(RobustStrategy("mean", privacy=ON_SERVER))
    assert nodes.result.arrays["steps"].numpy() == 5
    nodes.initial["norm.running_mean"] = Array(np.zeros(2))
    with pytest.raises(ValueError, match="Use GroupNorm"):
        nodes.train(RobustStrategy("mean", privacy=ON_SERVER))


def test_a_restart_forgets_none_of_the_privacy_spent(sites, tmp_path):
    def strategy(**change):
        privacy = {"clip": 1, "epsilon": 6, "where": "server"} | change
        return RobustStrategy("mean", state=tmp_path, privacy=privacy, fraction_train=0.5)

    def dying(node, round, weights):
        if round == 3:
            raise KeyboardInterrupt
        return 0.0

    with pytest.raises(KeyboardInterrupt):
        sites(4, dying).train(strategy(), 4)
    (nodes := sites(4, lambda *_: 0.0)).train(strategy(), 4)
    # The round that was cut short counts, so the budget is gone after the third.
    assert [*nodes.result.train_metrics_clientapp] == [3]
    assert 5.99 < nodes.result.train_metrics_clientapp[3]["epsilon"] <= 6
    for change in ({"noise": 1}, {"epsilon": None}):
        with pytest.raises(ValueError, match="one ε must cover them all"):
            nodes.train(strategy(**change), 9)


def test_epsilon_follows_the_share_of_nodes_that_each_round_sampled(sites):
    def joining(round, _):
        nodes.ids = list(range(1, 3 if round < 1 else 9))

    (nodes := sites(2, lambda *_: 0.0)).train(
        RobustStrategy("mean", privacy=ON_SERVER, fraction_train=0.25), 6, evaluate_fn=joining
    )
    found = nodes.result.train_metrics_clientapp[6]["epsilon"]
    assert found == epsilon_after(2, ((0.25, 5), (1.0, 1)), 1e-5)
    assert epsilon_spent(2, 6, 0.25, 1e-5) < found < epsilon_spent(2, 6, 1, 1e-5)
    assert epsilon_after(2, ((0.25, 4), (0.25, 2)), 1e-5) == pytest.approx(epsilon_spent(2, 6, 0.25, 1e-5))


@pytest.mark.parametrize("side", ["Server", "Client"])
@pytest.mark.parametrize(("clipping", "arguments"), [("Fixed", (1.0, 1.0, 40)), ("Adaptive", (1.0, 40))])
def test_flowers_wrappers_are_refused_before_any_round(sites, side, clipping, arguments):
    wrapper, nodes = (
        getattr(flowers, f"DifferentialPrivacy{side}Side{clipping}Clipping"),
        sites(3, long_update),
    )
    with pytest.raises(ValueError, match=r"cannot wrap RobustStrategy.*privacy="):
        nodes.train(wrapper(RobustStrategy("median"), *arguments))
    assert nodes.asked == []


@pytest.mark.parametrize(
    ("rule", "privacy", "cause"),
    [
        ("krum", ON_SERVER, "no ε with krum"),
        ("median", {"clip": 1, "epsilon": 8}, "give privacy.noise"),
        ("median", {"clip": 1, "nosie": 8}, "privacy.nosie is wrong"),
        ("median", 8, "Give a dictionary"),
        ("foolsgold", {"secure_sum": 2}, "a secure sum hides"),
    ],
)
def test_privacy_that_cannot_be_kept_is_refused_at_once(rule, privacy, cause):
    with pytest.raises(ValueError, match=cause):
        RobustStrategy(rule, privacy=privacy)
