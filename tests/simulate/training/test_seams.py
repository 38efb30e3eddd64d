"""A client algorithm, a stage, an optimiser, a metric and a loss, each added from outside the round."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score
from torch.nn.functional import cross_entropy, mse_loss, one_hot
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from byzgame.simulate.channel import ChannelStage
from byzgame.simulate.core.streams import Stream
from byzgame.simulate.data.task import Loss, Metric
from byzgame.simulate.engine.run import Training
from byzgame.simulate.models.built_in import Model
from byzgame.simulate.optimization.optimizers import ServerOptimizer
from byzgame.simulate.training.algorithms import ClientAlgorithm
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

SMALL = Setting(model="mlp(hidden=[8])", clients=5, byzantine=1, f=1, rounds=4, momentum=0, learning_rate=0.1)
MEMBERS = np.arange(5)


@dataclass(frozen=True)
class Proximal(ClientAlgorithm, name="proximal_example"):
    """Three local steps on the loss plus mu/2 · ‖own − server‖²."""

    SENDS_MOVES = True

    mu: float = 1.0

    def updates(self, work):
        models = work.model
        for step in range(3):
            pull = self.mu * (models - work.model)
            models = models - work.learning_rate * (work.gradients(models, step) + pull)
        return work.model - models, work.kept


@dataclass(frozen=True)
class Squashed(ChannelStage, name="squashed_example"):
    def each(self, rows):
        return (50 * rows).tanh()


@dataclass(frozen=True)
class HeavyBall(ServerOptimizer, name="heavy_ball_example"):
    def step(self, model, aggregate, rate, state):
        velocity = aggregate + 0.8 * state.get("velocity", 0)
        return model - rate * velocity, {"velocity": velocity}


@dataclass(frozen=True)
class MeanRecall(Metric, name="mean_recall_example"):
    def score(self, outputs, labels):
        hits = labels[outputs.argmax(1) == labels].bincount(minlength=outputs.shape[1])
        return float((hits / labels.bincount()).mean())


@dataclass(frozen=True)
class Brier(Loss, name="brier_example"):
    def of_samples(self, outputs, labels):
        return (outputs.softmax(-1) - one_hot(labels, outputs.shape[-1])).square().mean(-1)


def train(federation, state=None, until=None, attack="none"):
    training = Training(federation, "mean", attack, state)
    while not training.finished and training.round != until:
        training.step()
    return training


def module_at(parameters):
    module = Model.parse(SMALL.model).build((1, 8, 8), 10, Stream.from_seed(0))
    vector_to_parameters(parameters.clone(), module.parameters())
    return module


def test_a_new_client_algorithm_takes_the_steps_of_plain_torch(digits):
    federation = Federation(digits, replace(SMALL, algorithm="proximal_example(mu=2)"), seed=0)
    start, ends = federation.network.initial, []
    for client in MEMBERS:
        module = module_at(start)
        optimiser = torch.optim.SGD(module.parameters(), lr=0.1)
        for step in range(3):
            inputs, labels = (part[client] for part in federation.batch(MEMBERS, 0, step))
            optimiser.zero_grad()
            drift = parameters_to_vector(module.parameters()) - start
            (cross_entropy(module(inputs), labels) + drift.square().sum()).backward()
            optimiser.step()
        ends.append(parameters_to_vector(module.parameters()))
    torch.testing.assert_close(train(federation, until=1).parameters, torch.stack(ends).mean(0))


@pytest.mark.parametrize(
    ("by_name", "by_key"),
    [
        ({"algorithm": "rsa(0.01)"}, {"rsa": 0.01}),
        ({"algorithm": "local_sgd(3)", "optimizer": "fedadam"}, {"local_steps": 3, "optimizer": "fedadam"}),
    ],
    ids=["rsa", "fedadam"],
)
def test_an_algorithm_trains_alike_by_its_name_and_by_its_key(digits, by_name, by_key):
    one, other = (Federation(digits, replace(SMALL, **each), seed=0) for each in (by_name, by_key))
    moved = [train(each, attack="gaussian(sigma=1000)", until=1).parameters for each in (one, other)]
    assert torch.equal(*moved)
    # Five signs at a rate of 0.1 · 0.01 each, or one step of Adam at the rate 0.01.
    assert (moved[0] - one.network.initial).abs().max() <= (0.0051 if "rsa" in by_key else 0.0101)


def test_stages_act_in_order_on_honest_and_forged_updates(digits, clients_of):
    federation = Federation(digits, replace(SMALL, stages=("squashed_example", "clip(2)")), seed=0)
    start = federation.network.initial

    def arriving(rows):
        rows = (50 * rows).tanh()
        return 2 * rows / rows.norm(dim=1, keepdim=True)

    honest = arriving(clients_of(federation)(start, 0)[:4])
    rows = torch.cat([honest, arriving(-100 * honest.mean(0, keepdim=True))])
    found = train(federation, attack="ipm(epsilon=100)", until=1).parameters
    torch.testing.assert_close(found, start - 0.1 * rows.mean(0))


def test_each_client_gets_noise_of_its_own(digits):
    plain, noisy = (
        train(Federation(digits, replace(SMALL, stages=each), seed=0), until=1).parameters
        for each in ((), ("noise(2)",))
    )
    assert float((noisy - plain).std()) == pytest.approx(0.1 * 2 / 5**0.5, rel=0.1)


def test_a_secure_sum_shows_the_rule_only_the_means_of_groups(digits):
    setting = replace(SMALL, clients=6, f=0, stages=("secure_sum(6)",))
    pooled, plain = (
        Training(Federation(digits, replace(setting, stages=stages), seed=0), rule, "ipm")
        for stages, rule in ((setting.stages, "median"), ((), "mean"))
    )
    pooled.step(), plain.step()
    torch.testing.assert_close(pooled.parameters, plain.parameters)


def test_a_new_server_optimiser_matches_torch_and_survives_a_checkpoint(digits, clients_of):
    federation = Federation(digits, replace(SMALL, optimizer="heavy_ball_example"), seed=0)
    model, clients = federation.network.initial.clone(), clients_of(federation)
    optimiser = torch.optim.SGD([model], lr=0.1, momentum=0.8)
    for round in range(4):
        model.grad = clients(model, round).mean(0)
        optimiser.step()
    torch.testing.assert_close(train(federation, train(federation, until=2).checkpoint()).parameters, model)


def test_a_new_metric_joins_the_curve_and_matches_scikit_learn(digits):
    federation = Federation(digits, replace(SMALL, metric="mean_recall_example"), seed=0)
    training, (inputs, labels) = train(federation), federation.test
    guesses, end = module_at(training.parameters)(inputs).argmax(1), training.result().curve.iloc[-1]
    assert end["test_score"] == pytest.approx(balanced_accuracy_score(labels, guesses))
    assert end["test_accuracy"] == pytest.approx((guesses == labels).double().mean())


def test_a_new_loss_gives_the_clients_their_gradients(digits, clients_of):
    federation = Federation(digits, replace(SMALL, loss="brier_example"), seed=0)
    start, (inputs, labels) = federation.network.initial, federation.batch(MEMBERS, 0, 0)
    module = module_at(start)
    mse_loss(module(inputs[2]).softmax(1), one_hot(labels[2], 10).float()).backward()
    sent = clients_of(federation)(start, 0)
    torch.testing.assert_close(sent[2], parameters_to_vector(each.grad for each in module.parameters()))
