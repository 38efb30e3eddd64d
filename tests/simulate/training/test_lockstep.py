"""Runs of several seeds in one pass, against the same runs alone."""

import gc
import weakref
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from byzgame.simulate.models.user_model import InMemory, UserModel
from byzgame.simulate.training.clients import Clients, updates_together
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.lockstep import Footprint, runs_at_once, step_together
from byzgame.simulate.training.run import Training
from byzgame.simulate.training.setting import Setting

SETTING = Setting(model="mlp(hidden=[8])", clients=12, byzantine=2, f=2, rounds=6, learning_rate=0.05)


def assert_together_equals_alone(federations, pairs):
    together, alone = ([Training(each, *pair) for pair in pairs for each in federations] for _ in range(2))
    together[1].step()
    while not all(training.finished for training in together):
        step_together(together)
    for joint, single in zip(together, alone, strict=True):
        while not single.finished:
            single.step()
        assert joint.result().diverged_at == single.result().diverged_at
        if single.result().diverged_at is None:
            torch.testing.assert_close(joint.parameters, single.parameters)
            torch.testing.assert_close(joint.clients.kept, single.clients.kept)


@pytest.mark.parametrize(
    "change",
    [
        {"weight_decay": 0.1},
        {"momentum": 0.0},
        {"sampled": 8},
        {"local_steps": 2, "weight_decay": 0.1},
        {"rsa": 0.01, "sampled": 9},
    ],
    ids=str,
)
def test_runs_in_lockstep_equal_runs_alone(digits, change):
    federations = [Federation(digits, replace(SETTING, **change), seed) for seed in range(2)]
    pairs = [("fedavg", "none"), ("median", "label_flip"), ("mean", "ipm(epsilon=1e30)"), ("fltrust", "alie")]
    assert_together_equals_alone(federations, pairs)


def test_a_seed_keeps_the_frozen_weights_that_it_drew(digits):
    def random_features():
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 9).requires_grad_(False), nn.Linear(9, 10))

    setting = replace(SETTING, model=UserModel(InMemory(random_features), digits, 32))
    federations = [Federation(digits, setting, seed) for seed in range(2)]
    assert_together_equals_alone(federations, [("mean", "none"), ("median", "alie")])


class Counted(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.operations += not function.is_view
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("model", ["mlp", "lenet5"])
@pytest.mark.parametrize(("sampled", "for_each_run"), [(None, 0), (8, 2)])
def test_a_further_run_adds_hardly_an_operation(pictures, model, sampled, for_each_run):
    setting = replace(SETTING, model=model, sampled=sampled)
    federations, counts = [Federation(pictures, setting, seed, "meta") for seed in range(6)], []
    for some in (federations[:2], federations):
        groups, models = [Clients(each, range(12)) for each in some], [each.network.initial for each in some]
        with Counted() as counted:
            updates_together(groups, models, [each.sample(0) for each in some], 0)
        counts.append(counted.operations)
    assert counts[1] - counts[0] == 4 * for_each_run


def test_federations_share_their_data_and_then_let_it_go(pictures):
    dataset = replace(pictures)
    federations = [Federation(dataset, replace(SETTING, rounds=seed + 1), seed, "meta") for seed in range(2)]
    assert federations[0].test[0] is federations[1].test[0]
    assert Federation(dataset, SETTING, 0).test[0].is_cpu
    held = weakref.ref(federations[0].test[0])
    del federations
    gc.collect()
    assert held() is None


def test_clients_who_are_not_sampled_count_towards_a_cards_memory(pictures, monkeypatch):
    card = SimpleNamespace(total_memory=8 * 10**9)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    setting = replace(SETTING, model="mlp(hidden=[1000])", clients=200, sampled=5)
    federation = Federation(pictures, setting, 0, "meta")
    kept = Clients(federation, range(200)).kept.nbytes
    assert kept < Footprint.of(pictures, setting, federation.parameters).each < 2 * kept
    assert 1 < runs_at_once(federation) < card.total_memory / kept / 2
    assert runs_at_once(Federation(pictures, replace(setting, momentum=0.0), 0, "meta")) > 5
    card.total_memory = 10**9
    assert runs_at_once(federation) == 1
