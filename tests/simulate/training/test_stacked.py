"""Runs that share one pass of attack and rule, on the code that a GPU runs, against the same runs alone."""

from dataclasses import MISSING, fields, replace
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from byzgame.simulate import Attack, Rule, kernels
from byzgame.simulate.attacks import search
from byzgame.simulate.core.stacking import RunsDiffer, holds, in_any_run
from byzgame.simulate.kernels import portable
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.run import Training
from byzgame.simulate.training.setting import Setting
from byzgame.simulate.training.stacked import finish_together

SETTING = Setting(
    model="mlp(hidden=[4])", split="dirichlet(0.5)", clients=11, byzantine=2, f=2, rounds=2, root_samples=120
)
DEFAULT_RULES = ["mean", "multi_krum", "median", "bulyan", "ls(median)", "deskew(history_filter)"]
ARGUMENTS = {"rule": "median", "rules": "krum, median", "attack": "alie", "beta": 0.5, "k": 2}


def example(member):
    needed = [field.name for field in fields(member) if field.default is MISSING]
    return f"{member.name}({ARGUMENTS[needed[0]] if needed else ''})"


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(kernels, "on", lambda tensor: portable)
    monkeypatch.setattr(search, "_may_hide_a_peak", lambda *_: True)


def step_all(runs):
    members = [run.federation.sample(run.round) for run in runs]
    rows = [run.updates_of(run.clients, own) for run, own in zip(runs, members, strict=True)]
    finish_together(runs, members, rows)


def stacked_and_alone(digits, rule, attack, **change):
    """Check that they agree, and return how many of the stacked runs' rounds were served one by one."""
    federations = [Federation(digits, replace(SETTING, **change), seed) for seed in range(3)]
    stacked, alone = ([Training(each, rule, attack) for each in federations] for _ in range(2))
    with mock.patch.object(Training, "play", autospec=True, side_effect=Training.play) as play:
        while not stacked[0].finished:
            step_all(stacked)
    for joint, single in zip(stacked, alone, strict=True):
        while not single.finished:
            single.step()
        found, expected = joint.state(), single.state()
        assert found.keys() == expected.keys()
        for key, array in expected.items():
            size = float(torch.tensor(array).double().nan_to_num(0, 0, 0).abs().max()) if array.size else 0
            torch.testing.assert_close(found[key], array, rtol=0, atol=1e-3 * size, equal_nan=True, msg=key)
    return play.call_count


@pytest.mark.parametrize("attack", ["she", "lookahead"])
@pytest.mark.parametrize("rule", DEFAULT_RULES)
def test_the_default_rules_and_their_attacks_share_one_pass(digits, rule, attack):
    assert stacked_and_alone(digits, rule, f"{attack}({rule})") == 0


@pytest.mark.parametrize("name", [name for name in Rule.registry if Rule.is_built_in(name)])
def test_every_rule_gives_each_seed_its_own_result(digits, name):
    assert stacked_and_alone(digits, example(Rule.registry[name]), "alie(z=1)") in (0, 3, 6)


@pytest.mark.parametrize("name", [name for name in Attack.registry if Attack.is_built_in(name)])
def test_every_attack_gives_each_seed_its_own_result(digits, name):
    attack = example(Attack.registry[name])
    if "[backdoor]" in (Attack.registry[name].__doc__ or ""):
        pytest.skip("runs with a backdoor are never stacked")
    assert stacked_and_alone(digits, "trmean", attack) in (0, 3, 6)


@pytest.mark.parametrize(
    "change",
    [{"inclusion": True}, {"rsa": 0.01}, {"local_steps": 2}, {"optimizer": "fedadam"}, {"knows_root": False}],
    ids=str,
)
def test_other_ways_of_training_are_stacked_too(digits, change):
    assert stacked_and_alone(digits, "fltrust", "lookahead(fltrust, horizon=3)", **change) == 0


@pytest.mark.parametrize(
    ("rule", "attack", "change"),
    [("monna(pivot=3)", "alie", {}), ("median", "gaussian", {}), ("median", "alie", {"sampled": 7})],
)
def test_ids_draws_and_samples_of_clients_stay_each_seeds_own(digits, rule, attack, change):
    assert stacked_and_alone(digits, rule, attack, **change) == 6


def test_the_search_against_a_mix_is_stacked_although_the_draw_is_not(digits, monkeypatch):
    searches = mock.Mock(side_effect=search.best_steps)
    monkeypatch.setattr("byzgame.simulate.attacks.she.best_steps", searches)
    stacked_and_alone(digits, "mix(krum, median)", "she(mix(krum, median))")
    assert searches.call_count == 2 + 3 * 2


def test_more_runs_add_only_a_few_operations_each(digits):
    class Counter(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.count += not function.is_view
            return function(*args, **kwargs or {})

    def operations(count):
        runs = [
            Training(Federation(digits, SETTING, seed), "krum", "she(krum)", None, False)
            for seed in range(count)
        ]
        members = [run.federation.sample(0) for run in runs]
        rows = [run.updates_of(run.clients, own) for run, own in zip(runs, members, strict=True)]
        with Counter() as counter:
            finish_together(runs, members, rows)
        return counter.count

    few, more = operations(3), operations(7)
    assert few > 200
    assert more - few <= 4 * 3


def test_a_branch_sees_every_run_of_a_stack():
    def branches(value):
        assert (in_any_run(value > 1), in_any_run(value > 2), holds(value >= 0)) == (True, False, True)
        with pytest.raises(RunsDiffer):
            holds(value > 1)
        return value

    torch.vmap(branches)(torch.arange(3))
