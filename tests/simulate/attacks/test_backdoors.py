"""What each backdoor attack sends, against plain autograd, and how success is measured."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from byzgame.simulate import aggregate, craft, parse_attack
from byzgame.simulate.attacks.scene import Round, Scene
from byzgame.simulate.attacks.view import Poison
from byzgame.simulate.checks.made_up_views import PoisonedBowl
from byzgame.simulate.core.streams import Stream
from byzgame.simulate.data.backdoor import Backdoor, stamp_of
from byzgame.simulate.engine.clients import Cohort
from byzgame.simulate.engine.run import Training
from byzgame.simulate.engine.trajectory import clean_rounds
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

SMALL = Setting(model="mlp(hidden=[16])", clients=10, byzantine=2, f=2, rounds=6, evaluations=2)
ATTACKS = ["backdoor", "model_replacement(steps=2)", "dba", "neurotoxin", "a3fl(1)", "targeted_flip"]
ATTACKS += ["backdoor_lookahead(median, horizon=2)"]
CORNER = [(6, 6), (6, 7), (7, 6), (7, 7)]


@pytest.fixture(scope="module")
def federation_with(digits):
    def make(goal=(), **change):
        backdoor = Backdoor(3, stamp_of(None, digits, 3), **dict(goal))
        return Federation(digits, replace(SMALL, backdoor=backdoor, **change), 0)

    return make


def train(federation, rule, attack, state=None, until=None):
    training = Training(federation, rule, attack, state)
    while not training.finished and training.round != until:
        training.step()
    return training


def first_round(federation):
    return next(clean_rounds(federation, 2))


def sent(attack, round, memory=None):
    scene = Scene(round, len(round.own), len(round.own), Stream.from_seed(0))
    return parse_attack(attack).forge(scene, memory or {}).values(scene)


def outputs(federation, parameters, inputs):
    return functional_call(federation.network.module, federation.network.named(parameters), (inputs,))


def gradient(federation, inputs, labels):
    model = federation.network.initial.clone().requires_grad_()
    return torch.autograd.grad(cross_entropy(outputs(federation, model, inputs), labels), model)[0]


def whitened(federation, inputs, pixels=CORNER):
    inputs = inputs.clone()
    for row, column in pixels:
        inputs[:, :, row, column] = federation.test[0].max()
    return inputs


@pytest.mark.parametrize("source", [None, 5])
@pytest.mark.parametrize(
    ("attack", "pixels"),
    [("backdoor", [CORNER] * 2), ("dba", [CORNER[::2], CORNER[1::2]]), ("targeted_flip", [[], []])],
)
def test_attackers_send_the_gradient_of_their_poisoned_batch(federation_with, attack, pixels, source):
    federation = federation_with({"share": 1.0, "source": source}, momentum=0)
    rows, batches = sent(attack, first_round(federation)), federation.batch(np.array([8, 9]), 0, 0)
    for row, own, inputs, labels in zip(rows, pixels, *batches, strict=True):
        victims = labels != 3 if source is None else labels == source
        assert victims.any()
        inputs[victims], labels[victims] = whitened(federation, inputs[victims], own), 3
        torch.testing.assert_close(row, gradient(federation, inputs, labels))


def test_the_share_of_the_victims_is_poisoned(federation_with):
    federation = federation_with({"share": 0.2}, batch_size=2000)
    (inputs, clean), view = federation.batch(np.array([8, 9]), 0, 0), first_round(federation).backdoor
    poisoned = view._poisoned_batches(Poison(), Cohort("attackers", 2), inputs, clean, slice(None), 0)[1]
    assert (poisoned != clean).sum() / (clean != 3).sum() == pytest.approx(0.2, abs=0.02)


def test_neurotoxin_leaves_alone_what_the_last_aggregate_moved_most(federation_with):
    round = first_round(federation_with(local_steps=3, learning_rate=0.05))
    last = torch.arange(round.honest.shape[1]) * -1.0
    masked, plain = (
        sent(attack, replace(round, previous=last)) for attack in ("neurotoxin(0.1)", "backdoor")
    )
    assert not masked[:, -121:].any()
    assert plain[:, -121:].any()
    assert masked[:, -122].all()


@pytest.mark.parametrize("mode", [{}, {"local_steps": 2, "learning_rate": 0.05}], ids=str)
def test_model_replacement_lands_the_mean_on_the_model_that_sgd_reaches(federation_with, mode):
    federation = federation_with(**mode)
    round, model = first_round(federation), federation.network.initial.clone()
    optimizer = torch.optim.SGD([model], lr=0.05, momentum=0.9)
    for step in range(4):
        model.grad = round.backdoor.gradient(model.detach(), Poison(), step)
        optimizer.step()
    step = aggregate("mean", torch.cat([0 * round.honest, sent("model_replacement(steps=4)", round)]))
    torch.testing.assert_close(federation.network.initial - federation.setting.server_step * step, model)
    assert (
        sent("model_replacement(4, disguise=0.5)", round).norm()
        < 0.6 * sent("model_replacement(4)", round).norm()
    )


def test_a3fl_learns_a_better_trigger_within_the_range_and_is_measured_with_it(federation_with):
    federation = federation_with(rounds=2)
    training, view = train(federation, "mean", "a3fl(steps=10, rate=0.2)"), first_round(federation).backdoor
    learnt, (start, low, high) = torch.tensor(training.checkpoint()["attack.trigger"]), view.trigger
    assert ((low <= learnt) & (learnt <= high)).all()
    assert view.trigger_loss(view.parameters, learnt, 0) < view.trigger_loss(view.parameters, start, 0)
    inputs = federation.test[0][federation.test[1] != 3]
    inputs[:, 0, 6:, 6:] = learnt.view(2, 2)
    turned = outputs(federation, training.parameters, inputs).argmax(1) == 3
    assert training.result().successes["test_success"].iloc[-1] == pytest.approx(
        float(turned.double().mean())
    )


@pytest.mark.parametrize(
    ("attack", "source"), [("backdoor(3)", None), ("backdoor(9)", 5), ("targeted_flip(2)", None)]
)
def test_success_is_the_share_of_victims_taken_for_the_target(federation_with, attack, source):
    federation = federation_with({"source": source})
    training, rates = train(federation, "mean", attack), []
    for (inputs, labels), stamps in (
        (federation.validation, True),
        (federation.test, True),
        (federation.test, False),
    ):
        inputs = inputs[labels != 3 if source is None else labels == source]
        inputs = whitened(federation, inputs) if stamps and "flip" not in attack else inputs
        rates.append(float((outputs(federation, training.parameters, inputs).argmax(1) == 3).double().mean()))
    assert rates[1] > 0
    assert training.result().successes.iloc[-1].tolist() == pytest.approx([6, *rates])


@pytest.mark.parametrize("attack", ATTACKS)
def test_attackers_are_honest_outside_the_backdoors_rounds(federation_with, attack):
    federation = federation_with({"start": 2, "stop": 4})
    for round in clean_rounds(federation, 6):
        assert torch.equal(sent(attack, round), round.own) == (round.number not in (2, 3))


@pytest.mark.parametrize(
    ("attack", "mode"),
    [
        *((attack, {"clients": 12, "byzantine": 3, "sampled": 5}) for attack in ATTACKS),
        ("a3fl(1)", {"local_steps": 2, "learning_rate": 0.05}),
        ("backdoor_lookahead(median, horizon=2, knowledge='own')", {"rsa": 0.01}),
    ],
    ids=str,
)
def test_a_checkpoint_resumes_bit_for_bit(federation_with, attack, mode):
    federation = federation_with({"start": 1, "stop": 5}, **mode)
    np.savez(file := io.BytesIO(), **train(federation, "median", attack, until=3).checkpoint())
    resumed = train(federation, "median", attack, dict(np.load(io.BytesIO(file.getvalue()))))
    whole = train(federation, "median", attack)
    assert torch.equal(resumed.parameters, whole.parameters)
    assert resumed.result().successes.equals(whole.result().successes)
    assert whole.result().successes["round"].tolist() == [0, 3, 5, 6]


@pytest.mark.parametrize("rule", ["mean", "rlr(5)"])
def test_the_tuned_attack_moves_an_unbounded_rule_by_just_the_bias_it_wants(cloud, rule):
    rows = torch.from_numpy(cloud(12, 40))
    honest, own, view = rows[:8], rows[8:10], PoisonedBowl(rows[10:])
    forged = sent(f"backdoor_lookahead({rule}, reach=3)", Round(honest, own, backdoor=view))
    mean, wanted = honest.mean(0), 3 * (view.poisoned - own).mean(0).norm()
    # In that bowl, the backdoor's direction is the one against the honest mean.
    torch.testing.assert_close(
        aggregate(rule, torch.cat([honest, forged])), mean - wanted * mean / mean.norm()
    )


def test_the_tuned_attack_gets_through_a_rule_that_stops_the_plain_ones(federation_with):
    federation = federation_with(rounds=40, evaluations=1)
    tuned, *plain = (
        train(federation, "multi_krum", attack).result()
        for attack in ("backdoor_lookahead(multi_krum)", "backdoor", "model_replacement(steps=5)")
    )
    assert tuned.successes["test_success"].iloc[-1] > 0.9
    assert tuned.curve["test_accuracy"].iloc[-1] > 0.8
    assert max(each.successes["test_success"].iloc[-1] for each in plain) < 0.2


@pytest.mark.parametrize(
    ("rule", "aimed", "untargeted"),
    [("history_filter", "backdoor_creep", "creep"), ("projected_root", "backdoor_tilt", "tilt")],
)
def test_the_backdoor_as_a_planners_aim_raises_its_success(federation_with, rule, aimed, untargeted):
    federation = federation_with(rounds=30, evaluations=1, clients=16, byzantine=3, f=3)
    planted, plain = (
        train(federation, rule, f"{attack}({rule})").result().successes["test_success"].iloc[-1]
        for attack in (aimed, untargeted)
    )
    assert planted > plain + 0.2


def test_a_backdoor_attack_is_refused_without_a_backdoor(digits):
    with pytest.raises(ValueError, match=r"Play it in a study with \[backdoor\]"):
        craft("dba", np.ones((3, 2)), h=1)
    with pytest.raises(ValueError, match=r"Add \[backdoor\] to the study"):
        SMALL.check(digits, [], [parse_attack("schedule(dba)")])
