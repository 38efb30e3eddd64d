"""A client's own training function, against a federation that is written with torch alone."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.algorithms import LocalSGD
from byzgame.simulate.training.federation import Federation
from byzgame.study.planning.prepare import prepare

RANDOM = np.random.default_rng(0)
INPUTS = RANDOM.normal(size=(150, 4)).astype(np.float32)
DATA = INPUTS, INPUTS[:, :3].argmax(1)
SOURCE = """
import torch

def train(model, inputs, labels, loss, learning_rate, kind="SGD"):
    optimizer = getattr(torch.optim, kind)(model.parameters(), lr=learning_rate, weight_decay=0.01)
    for _ in range(2):
        for batch, truth in zip(inputs.split(16), labels.split(16)):
            optimizer.zero_grad()
            loss(model(batch), truth).backward()
            optimizer.step()
"""


def network():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))


@pytest.fixture
def federation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.py").write_text(SOURCE)

    def make(client, model=network, data=DATA, training=(), **tables):
        study = {"rules": ["median"], "federation": {"clients": 4, "byzantine": 1}} | tables
        study["training"] = {"rounds": 3, "client": client, **dict(training)}
        (plan,) = prepare(study, None, True, None, model, data).plans
        return Federation(plan.dataset, plan.setting, 0)

    return make


def final(federation, rule="fedavg", attack="none"):
    run = Training(federation, rule, attack)
    while not run.finished:
        run.step()
    return run.parameters


@pytest.mark.parametrize(("kind", "attack"), [("SGD", "none"), ("Adam", "none"), ("SGD", "label_flip")])
def test_training_matches_a_plain_torch_loop(federation, kind, attack):
    ours = federation(f"my.py:train(kind='{kind}')", data=DATA, training={"learning_rate": 0.02})
    server, (all_inputs, all_labels) = network(), ours.data.stored
    vector_to_parameters(ours.network.initial.clone(), server.parameters())
    for _ in range(3):
        ends = []
        for member, shard in enumerate(ours.shards[:4]):
            model, inputs, labels = copy.deepcopy(server), all_inputs[shard], all_labels[shard]
            labels = 2 - labels if (member, attack) == (3, "label_flip") else labels
            optimizer = getattr(torch.optim, kind)(model.parameters(), lr=0.02, weight_decay=0.01)
            for start in 2 * list(range(0, len(shard), 16)):
                optimizer.zero_grad()
                functional.cross_entropy(
                    model(inputs[start : start + 16]), labels[start : start + 16]
                ).backward()
                optimizer.step()
            ends.append(len(shard) * parameters_to_vector(model.parameters()).detach())
        vector_to_parameters(sum(ends) / sum(map(len, ours.shards[:4])), server.parameters())
    expected = parameters_to_vector(server.parameters())
    assert (expected - ours.network.initial).norm() > 0.05
    torch.testing.assert_close(final(ours, attack=attack), expected, atol=2e-6, rtol=1e-4)


def one_step(model, inputs, labels, loss):
    loss(model(inputs), labels).backward()
    return {name: each - 0.1 * each.grad for name, each in model.named_parameters()}


def test_probabilities_and_several_labels_reach_the_function_as_its_user_has_them(federation):
    def by_hand(model, inputs, labels):
        return one_step(model, inputs, labels, functional.binary_cross_entropy)

    options = {"model": lambda: nn.Sequential(network(), nn.Sigmoid()), "data": (INPUTS, INPUTS[:, :3] > 0)}
    ours = federation(one_step, **options)
    assert not final(ours).equal(ours.network.initial)
    torch.testing.assert_close(final(ours), final(federation(by_hand, **options)))


def test_each_client_and_round_has_random_numbers_of_its_own_that_repeat(federation):
    def mark(model, inputs, labels, client, round):
        model[2].bias.data.zero_()
        model[0].weight.data.view(-1)[4 * round + client] += 4 * torch.rand(())

    ours = federation(mark)
    marks = (final(ours, "mean") - ours.network.initial)[:12]
    assert len(set(marks.round(decimals=5).tolist())) == 12
    assert final(ours, "mean").equal(final(federation(mark), "mean"))


def test_attackers_foresee_local_sgd_and_plant_backdoors_through_the_function(federation):
    ours = federation("my.py:train", training={"batch_size": 8}, backdoor={"target": 0})
    # A client holds 27 of the 108 samples that are left after testing and validation.
    assert ours.setting.client_algorithm.smoothed(0.5) == (LocalSGD(4), 0.5, 1.0)
    told = federation("my.py:train", training={"local_steps": 9})
    assert told.setting.client_algorithm.smoothed(0)[0] == LocalSGD(9)
    attacks = ("none", "lookahead(fltrust)", "backdoor", "neurotoxin")
    ends = torch.stack([final(ours, "fltrust", attack) for attack in attacks])
    assert ends.isfinite().all()
    assert torch.pdist(ends).min() > 1e-5


@pytest.mark.parametrize(
    ("client", "training", "message"),
    [
        ("my.py:trian", {}, "Did you mean 'train'"),
        ("absent", {}, "names no function"),
        (lambda model: None, {}, "too many positional arguments"),
        (lambda model, inputs, labels, epochs: None, {}, "missing a required argument: 'epochs'"),
        ("my.py:train", {"rsa": 0.1}, "client and rsa are two different training modes"),
        ("my.py:train", {"local_steps": 0}, "at least 1"),
        (lambda model, inputs, labels: 1 / 0, {}, "raised ZeroDivisionError"),
        (lambda model, inputs, labels: model[0], {}, "lacks 0.weight"),
    ],
)
def test_a_faulty_function_is_explained(federation, client, training, message):
    with pytest.raises(ValueError, match=message):
        final(federation(client, training=training))
