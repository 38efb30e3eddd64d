import copy
import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from byzgame.simulate import Rule, aggregate
from byzgame.simulate.engine.run import Training
from byzgame.simulate.engine.trajectory import clean_rounds
from byzgame.simulate.models.built_in import Model
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

SMALL = Setting(model="mlp(hidden=[16])", clients=12, byzantine=2, f=2, rounds=30, evaluations=3)
MODES = {
    "momentum": SMALL,
    "sampled momentum": replace(SMALL, clients=30, byzantine=5, sampled=12),
    "local": replace(SMALL, clients=30, byzantine=5, sampled=12, local_steps=3, learning_rate=0.05),
}
every_mode = pytest.mark.parametrize("setting", MODES.values(), ids=MODES)


def train(federation, rule, attack, state=None, until=None):
    training = Training(federation, rule, attack, state)
    while not training.finished and training.round != until:
        training.step()
    return training


def accuracy(training):
    return training.result().curve.test_accuracy.iloc[-1]


@pytest.mark.parametrize("model", ["mlp(hidden=[7, 5])", "lenet5"])
@pytest.mark.parametrize("local_steps", [None, 3])
def test_batched_clients_match_torch_one_client_at_a_time(pictures, clients_of, model, local_steps):
    setting = replace(SMALL, model=model, local_steps=local_steps, learning_rate=0.002, weight_decay=0.01)
    federation = Federation(pictures, setting, seed=0)
    start = Model.parse(model).build(pictures.shape, 10, federation.stream.child("model"))
    members, clients = np.arange(12), clients_of(federation, "flipped_labels")
    for round in range(2):
        updates = clients(federation.network.initial, round)

    def backward(module, client, round, step):
        inputs, labels = (part[client] for part in federation.batch(members, round, step))
        module.zero_grad()
        cross_entropy(module(inputs), 9 - labels if client >= 10 else labels).backward()
        return parameters_to_vector(p.grad + 0.01 * p for p in module.parameters())

    for client in (0, 9, 11):
        module = copy.deepcopy(start)
        if local_steps:
            optimiser = torch.optim.SGD(module.parameters(), lr=0.002, momentum=0.9, weight_decay=0.01)
            for step in range(local_steps):
                backward(module, client, 1, step)
                optimiser.step()
            expected = parameters_to_vector(start.parameters()) - parameters_to_vector(module.parameters())
        else:
            expected = 0.9 * backward(module, client, 0, 0) + 0.1 * backward(module, client, 1, 0)
        assert (updates[client] - expected).norm() < 1e-3 * expected.norm()


def test_lenet5_has_its_usual_size(pictures):
    assert Federation(pictures, replace(SMALL, model="lenet5"), seed=0).parameters == 61_706


def test_a_round_is_the_attack_then_the_rule_then_a_step(digits, clients_of):
    federation = Federation(digits, replace(SMALL, split="dirichlet(0.5)"), seed=0)
    start = federation.network.initial
    updates = clients_of(federation)(start, 0)
    updates[10:] = -2 * updates[:10].mean(0)
    expected = start - 0.5 * aggregate("fedavg", updates, sizes=federation.sizes[:12])
    torch.testing.assert_close(train(federation, "fedavg", "ipm(epsilon=2)", until=1).parameters, expected)


@every_mode
def test_fedavg_learns_the_mean_is_wrecked_and_a_robust_rule_holds(digits, setting):
    federation = Federation(digits, replace(setting, rounds=60, f=4), seed=0)
    assert accuracy(train(federation, "fedavg", "none")) > 0.9
    assert accuracy(train(federation, "mean", "ipm(epsilon=20)")) < 0.3
    assert accuracy(train(federation, "median", "ipm(epsilon=20)")) > 0.8


def test_divergence_is_a_result(digits):
    result = train(Federation(digits, SMALL, seed=0), "mean", "she(mean)").result()
    assert 0 < result.diverged_at < 30
    assert result.curve["round"].tolist() == [0, 10, 20, 30]
    assert result.curve.test_accuracy.iloc[-1] == 0.1


@pytest.mark.parametrize("attack", ["nan", "fang(median)", "mimic", "label_flip"])
def test_rounds_with_any_number_of_attackers_are_played_and_counted(digits, attack):
    federation = Federation(digits, replace(SMALL, clients=9, byzantine=4, sampled=3, f=1, rounds=60), seed=0)
    attackers = np.array([(federation.sample(round) >= 5).sum() for round in range(60)])
    assert set(attackers) == {0, 1, 2, 3}
    result = train(federation, "median", attack).result()
    assert result.diverged_at is None
    assert result.rounds_over_f == (attackers > 1).sum()
    assert result.dropped_updates == (attackers.sum() if attack == "nan" else 0)


@every_mode
def test_a_checkpoint_goes_on_bit_for_bit(digits, setting):
    players = Federation(digits, setting, seed=0), "weighted(krum, bucketing(median))", "mimic"
    file = io.BytesIO()
    np.savez(file, **train(*players, until=7).checkpoint())
    file.seek(0)
    resumed, unbroken = train(*players, state=np.load(file)), train(*players)
    assert torch.equal(resumed.parameters, unbroken.parameters)
    assert resumed.result().curve.equals(unbroken.result().curve)


@every_mode
def test_runs_are_paired_and_leave_global_randomness_alone(digits, setting):
    state = torch.get_rng_state()
    runs = [("mean", 0), ("mix(mean, mean)", 0), ("mean", 1)]
    same, paired, other = (
        train(Federation(digits, setting, seed), rule, "none", until=5) for rule, seed in runs
    )
    assert torch.equal(same.parameters, paired.parameters)
    assert not torch.equal(same.parameters, other.parameters)
    assert torch.equal(torch.get_rng_state(), state)


@every_mode
def test_clean_rounds_are_spread_over_training_and_do_not_disturb_it(digits, setting):
    federation = Federation(digits, setting, seed=0)
    few = list(clean_rounds(federation, 2))
    many = list(clean_rounds(federation, 4, poisonings=["flipped_labels"]))
    assert [round.number for round in many] == [0, 10, 19, 29]
    assert torch.equal(few[-1].honest, many[-1].honest)
    assert {(len(round.honest), len(round.own), len(round.poisoned["flipped_labels"])) for round in many} == {
        (10, 2, 2)
    }


def test_clean_rounds_hold_the_updates_that_training_sends(digits):
    federation = Federation(digits, SMALL, seed=0)
    last = list(clean_rounds(federation, 2))[-1]
    sent = train(federation, "fedavg", "none").state.kept["clients"].rows
    torch.testing.assert_close(torch.cat([last.honest, last.own]), sent)


@pytest.mark.parametrize(
    ("change", "rule", "message"),
    [
        ({"byzantine": 6}, "median", "from 0 to 5"),
        ({"sampled": 13}, "median", "from 1 to the 12 clients"),
        ({"f": 6}, "median", "under half"),
        ({"f": 3}, "bulyan", "lower f to 2"),
        ({"clients": 2000}, "median", "Use fewer clients"),
        ({"model": "lenet5"}, "median", "Use the model mlp"),
        ({"split": "classes(11)"}, "median", "Choose k from 1 to 10"),
        ({"split": "dirichlet"}, "median", "needs its argument 'beta'"),
        ({"root_samples": 0}, "ls_root", "root_samples above 0"),
        ({"learning_rate": float("nan")}, "median", "positive and finite"),
    ],
)
def test_impossible_settings_name_the_fix(digits, change, rule, message):
    with pytest.raises(ValueError, match=message):
        replace(SMALL, **change).check(digits, [Rule.parse(rule)], [])
