"""Clipping, noise and secure sums in training, measured on what the model does."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import norm

from byzgame.simulate import Attack, Rule, Server, craft
from byzgame.simulate.aiming import forged_through_channel
from byzgame.simulate.attacks.scene import Round, Scene
from byzgame.simulate.channel import AddedNoise, Channel, ServerNoise
from byzgame.simulate.core.streams import Stream
from byzgame.simulate.engine.run import Training
from byzgame.simulate.privacy.terms import Privacy
from byzgame.simulate.rules.sensitivity import damping
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

SMALL = Setting(model="mlp(hidden=[64])", clients=8, byzantine=1, f=1, rounds=1, momentum=0, learning_rate=1)
PROVED = ["mean", "trmean", "trmean(b=3)", "median", "centered_clipping(5)", "clip(trmean, 2)"]
PROVED += ["bucketing(trmean, s=2)", "bucketing(median, s=3)", "mix(mean, trmean)"]


def aggregate(digits, privacy, rule="mean", attack="none", **change):
    setting = replace(SMALL, stages=tuple(map(str, privacy.stages)), **change)
    training = Training(Federation(digits, setting, seed=0), rule, attack, evaluate=False)
    training.step()
    return training.federation.network.initial - training.parameters


def delta_shown(noise, shift, epsilon):
    """The δ that samples of the noise show at this ε, if a client can move the output by `shift`.

    It is that of the best test between the two outputs for the noise's own spread, counted on the samples.
    """
    limit = shift / 2 + epsilon * noise.var() / shift
    return float((noise + shift > limit).double().mean() - np.exp(epsilon) * (noise > limit).double().mean())


@pytest.mark.parametrize("halved", [False, True])
@pytest.mark.parametrize(
    ("where", "rule", "averaged"),
    [("client", "mean", 8**0.5), ("server", "mean", 8), ("server", "trmean", 6)],
)
def test_the_noise_in_a_model_gives_the_epsilon_claimed_and_half_of_it_does_not(
    digits, monkeypatch, where, rule, averaged, halved
):
    privacy = Privacy(clip=0.1, epsilon=1.0, delta=0.1, where=where).accounted(1, 1.0)
    if halved:
        noise, sigma = AddedNoise.noise, ServerNoise.aggregate_sigma
        monkeypatch.setattr(AddedNoise, "noise", lambda *given: noise(*given) / 2)
        monkeypatch.setattr(ServerNoise, "aggregate_sigma", lambda *given: sigma(*given) / 2)
    # Each of the 4,810 coordinates is a sample. Eight clients' noises average to one's over √8.
    added = aggregate(digits, privacy, rule) - aggregate(digits, replace(privacy, noise=0), rule)
    shown = delta_shown(added, 2 * privacy.clip / averaged, privacy.epsilon)
    assert (shown == pytest.approx(privacy.delta, abs=0.03)) != halved
    assert halved == (shown > 3 * privacy.delta)


def test_the_test_of_the_noise_knows_a_gaussian():
    noise = torch.from_numpy(norm.ppf(np.linspace(0, 1, 20_001)[1:-1]))
    assert delta_shown(noise, 1, 1) == pytest.approx(norm.cdf(-0.5) - np.e * norm.cdf(-1.5), abs=1e-3)


@pytest.mark.parametrize("n", [9, 10])
@pytest.mark.parametrize("rule", PROVED)
def test_no_replaced_update_moves_a_rule_further_than_is_proved_and_some_reach_it(rule, n):
    random, moved = np.random.default_rng(0), []
    for seed in range(60):
        # On one axis the bounds are tight, and on three a rule could mix its coordinates.
        rows = random.normal(size=(n, 1 + 2 * (seed % 2)))
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        one, other = (Server(rule, f=1, seed=seed).aggregate([sign * rows[0], *rows[1:]]) for sign in (1, -1))
        moved.append(np.linalg.norm(one - other))
    reached = max(moved) * damping(Rule.parse(rule), n, 1) / 2
    # Bucketing's worst case needs the client to be drawn into the one short group.
    assert (0.6 if "bucketing" in rule else 0.999) < reached < 1 + 1e-9


@pytest.mark.parametrize(
    "rule", ["krum", "rfa", "centered_clipping", "clip(mean)", "mix(mean, caf)", "fedavg"]
)
def test_noise_on_the_server_refuses_a_rule_with_no_proof(digits, rule):
    setting = replace(SMALL, stages=("clip(1)", "server_noise(1)"))
    with pytest.raises(ValueError, match=r"gives no ε with .*[Uu]se mean"):
        setting.check(digits, [Rule.parse(rule)], [])


def test_attackers_skip_what_is_left_to_the_client_but_not_the_servers_clip(digits):
    by_client, by_server = (
        aggregate(digits, Privacy(clip=0.01, where=where), attack="ipm(epsilon=807)")
        for where in ("client", "server")
    )
    honest = -by_client / 100
    assert 0.001 < honest.norm() < 0.01
    torch.testing.assert_close(by_server, (7 * honest - 0.01 * honest / honest.norm()) / 8)


def test_attackers_plan_on_the_noisy_updates_and_add_no_noise_of_their_own(digits):
    # This attacker cancels the honest clients' sum, which it could not do without knowing their noise.
    privacy = Privacy(clip=0.1, noise=1)
    assert (
        aggregate(digits, privacy, attack="ipm(epsilon=7)").norm()
        < 1e-4
        < 1
        < aggregate(digits, privacy).norm()
    )


def test_an_update_that_is_not_finite_counts_as_zero_under_noise_on_the_server(digits):
    privacy = Privacy(clip=0.1, noise=1, where="server")
    found, zero = (aggregate(digits, privacy, "trmean", attack) for attack in ("nan", "sign_flip(scale=0)"))
    assert torch.equal(found, zero)


def test_a_tuned_attack_aims_at_the_rule_behind_the_secure_sum():
    honest = torch.from_numpy(np.random.default_rng(0).normal(1, 1, (19, 30)))
    scene = Scene(Round(honest, channel=Channel(Privacy(secure_sum=4).stages)), 1, 1, Stream.from_seed(0))
    sent = forged_through_channel(Attack.parse("she(krum)"), scene, {}).values(scene)
    torch.testing.assert_close(sent, craft("she(bucketing(krum, s=4))", honest, h=1, seed=0))
    assert (sent - craft("she(krum)", honest, h=1, seed=0)).norm() > 1


def test_a_tuned_attack_knows_the_memory_of_the_rule_behind_the_servers_clip(digits):
    def trained(rule, *stages):
        federation = Federation(
            digits, replace(SMALL, model="mlp(hidden=[8])", rounds=4, stages=stages), seed=0
        )
        training = Training(federation, rule, f"she({rule})", evaluate=False)
        while not training.finished:
            training.step()
        return training.parameters

    # The radius is one that only the attackers' search reaches.
    torch.testing.assert_close(
        trained("history_filter", "clip(50)"), trained("clip(history_filter, 50)"), atol=1e-3, rtol=0
    )
