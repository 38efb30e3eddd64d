"""Models that the fast way gets wrong or cannot run train and score as they do in a plain PyTorch loop."""

import pickle
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from byzgame.simulate.core.streams import Stream
from byzgame.simulate.data.dataset import Dataset
from byzgame.simulate.data.label_sets import LabelSets
from byzgame.simulate.data.task import Task
from byzgame.simulate.models.network import Network
from byzgame.simulate.models.saved import model_file, read_model
from byzgame.simulate.models.user_model import InMemory, UserModel
from byzgame.study import run_study

VALUES = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
LABELS = VALUES[:, :3].argmax(1)
DATA = Dataset("numbers", VALUES, LABELS, VALUES, LABELS, standardise=False)
X, Y, CPU = torch.tensor(VALUES), torch.tensor(LABELS), torch.device("cpu")


class TwoLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 5), nn.Linear(5, 3)

    def hidden(self, inputs):
        return self.first(inputs).tanh()

    def forward(self, inputs):
        return self.last(self.hidden(inputs))


class Merging(nn.Linear):
    """A low-rank adapter as loralib has it: `eval` adds it to the frozen weight, and `train` takes it out."""

    def __init__(self):
        super().__init__(4, 3)
        self.weight.requires_grad_(False)
        self.down, self.up = nn.Parameter(torch.randn(2, 4)), nn.Parameter(torch.zeros(3, 2))
        self.merged = False

    def train(self, mode=True):
        super().train(mode)
        if self.merged == mode:
            self.weight.data += (-1 if mode else 1) * self.up.data @ self.down.data
            self.merged = not mode

    def forward(self, inputs):
        return super().forward(inputs) + (0 if self.merged else inputs @ self.down.T @ self.up.T)


class Caching(TwoLayers):
    def train(self, mode=True):
        self.kept = None
        return super().train(mode)

    def hidden(self, inputs):
        if self.training or self.kept is None:
            self.kept = self.first.weight.tanh()
        return inputs @ self.kept.T


class Masked(TwoLayers):
    def __init__(self):
        super().__init__()
        self.register_buffer("mask", torch.tensor([0.0, 1, 1, 0]))
        self.first.weight.register_hook(lambda gradient: gradient * self.mask)


def clipped_afterwards():
    def clip(parameter):
        parameter.grad.clamp_(-0.05, 0.05)

    module = nn.Sequential(nn.Linear(4, 3))
    module[0].weight.register_post_accumulate_grad_hook(clip)
    return module


class Reversing(TwoLayers):
    def hidden(self, inputs):
        if (hidden := super().hidden(inputs)).requires_grad:
            hidden.register_hook(torch.neg)
        return hidden


class Spectral(TwoLayers):
    def __init__(self):
        super().__init__()
        self.filter = nn.Parameter(torch.randn(3, dtype=torch.cfloat))

    def hidden(self, inputs):
        return super().hidden(torch.fft.irfft(torch.fft.rfft(inputs) * self.filter))


class Checkpointed(TwoLayers):
    def __init__(self, reentrant):
        super().__init__()
        self.reentrant = reentrant

    def forward(self, inputs):
        return checkpoint(self.last, self.hidden(inputs), use_reentrant=self.reentrant)


class Indirect(TwoLayers):
    def __init__(self):
        super().__init__()
        self.steps = [lambda inputs: self.first(inputs), lambda inputs, own=self: own.last(inputs.tanh())]

    def forward(self, inputs):
        return self.steps[1](self.steps[0](inputs))


class Wrapped(TwoLayers):
    def __init__(self):
        super().__init__()
        layers = {"last": self.last}
        self.start = partial(lambda scale, inputs: scale * self.first(inputs), 2)
        self.end = SimpleNamespace(call=lambda inputs: layers["last"](inputs))

    def forward(self, inputs):
        return self.end.call(self.start(inputs))


class Listing(TwoLayers):
    def __init__(self):
        super().__init__()
        self.saved = [self.first.weight]

    def hidden(self, inputs):
        return inputs @ self.saved[0].T


class Freezing(TwoLayers):
    def train(self, mode=True):
        super().train(mode)
        self.first.requires_grad_(False)


def held_norm():
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5).eval(), nn.Linear(5, 3))


# Each model, and whether it must go the plain way.
MODELS = {
    "merged in eval": (Merging, True),
    "cached in eval": (Caching, True),
    "mask": (Masked, True),
    "clipped afterwards": (clipped_afterwards, True),
    "hook on an activation": (Reversing, True),
    "complex": (Spectral, True),
    "checkpoint": (lambda: Checkpointed(False), True),
    "reentrant checkpoint": (lambda: Checkpointed(True), True),
    "saved reference": (Listing, True),
    "lambda": (Indirect, False),
    "lambdas inside other objects": (Wrapped, False),
    "train returns None": (Freezing, False),
    "held batch norm": (held_norm, False),
    "data parallel": (lambda: nn.DataParallel(TwoLayers()), True),
    "a parallel part": (lambda: nn.Sequential(nn.DataParallel(TwoLayers())), False),
}


def made(factory):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return factory()


def network_of(module, batch):
    """As a worker gets it."""
    model = pickle.loads(pickle.dumps(UserModel(InMemory(module), DATA, batch)))
    return model, Network(model.build((4,), 3, Stream((0,))), CPU, X[: min(batch, 2)])


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("kind", MODELS)
def test_a_model_trains_scores_and_is_saved_as_in_a_plain_loop(kind, tmp_path):
    (factory, plain), batch = MODELS[kind], 1 if kind == "held batch norm" else 10
    (model, network), module = network_of(made(factory), batch), made(factory)
    assert (network.obstacle is not None) == plain
    if kind != "held batch norm":
        module.train()
    optimizer, weights = torch.optim.SGD(module.parameters(), 0.3), network.initial
    for inputs, labels in list(zip(X.split(batch), Y.split(batch), strict=True))[:6]:
        optimizer.zero_grad()
        functional.cross_entropy(module(inputs), labels).backward()
        optimizer.step()
        pair = (torch.stack([each] * 2) for each in (inputs, labels))
        weights = weights - 0.3 * network.gradients(weights, *pair, network.buffers, None).mean(0)
        network.outputs(2 * weights, X)
    module.eval()
    torch.testing.assert_close(network.outputs(weights, X), expected := module(X).detach())
    trained = network.named(weights) | network.buffers
    (tmp_path / "model").write_bytes(model_file(network.module, trained, model, Task(DATA)))
    (own := made(factory)).eval()
    torch.testing.assert_close(read_model(tmp_path / "model", own)(X), expected)


@pytest.mark.parametrize("factory", [Merging, Spectral, lambda: Checkpointed(True)])
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_a_planning_attacker_gets_the_slope_of_the_outputs(factory):
    network, random = network_of(made(factory), 10)[1], torch.Generator().manual_seed(0)
    weights = (network.initial + 0.1).requires_grad_()
    leaves = weights, X.clone().requires_grad_()
    outputs = network.differentiable_outputs(*leaves, network.buffers)
    # Another model passes through the module before the backward pass.
    network.outputs(0 * network.initial, X)
    slopes = torch.autograd.grad(outputs.square().mean(), leaves)
    nudges = [1e-2 * torch.randn(each.shape, generator=random) for each in leaves]
    ends = [
        network.outputs(*(leaf.detach() + sign * nudge for leaf, nudge in zip(leaves, nudges, strict=True)))
        for sign in (1, -1)
    ]
    foreseen = sum((slope * nudge).sum() for slope, nudge in zip(slopes, nudges, strict=True))
    measured = (ends[0].square().mean() - ends[1].square().mean()) / 2
    torch.testing.assert_close(foreseen, measured, rtol=0.02, atol=0)


def test_merging_leaves_no_rounding_behind_for_the_next_run():
    network = network_of(made(Merging), 10)[1]
    before = network.outputs(network.initial + 0.1, X)
    network.outputs(1e3 * (network.initial + 0.1), X)
    assert network.outputs(network.initial + 0.1, X).equal(before)


def test_a_train_method_that_vmap_refuses_keeps_runs_apart_and_clients_together():
    network = network_of(made(Freezing), 10)[1]
    assert network.obstacle is None
    assert "requires_grad_" in network.run_by_run
    assert network_of(made(TwoLayers), 10)[1].run_by_run is None


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
def test_a_scripted_model_gets_the_gradient_of_torch():
    model = UserModel(InMemory(lambda: torch.jit.script(made(lambda: nn.Linear(4, 3)))), DATA, 10)
    network, module = Network(model.build((4,), 3, Stream((0,))), CPU, X[:2]), made(lambda: nn.Linear(4, 3))
    expected = torch.autograd.grad(functional.cross_entropy(module(X), Y), module.parameters())
    found = network.gradients(network.initial, X[None], Y[None], {}, None)[0]
    torch.testing.assert_close(found, nn.utils.parameters_to_vector(expected))


def test_a_model_that_overwrites_its_weights_is_pointed_out():
    class MaxNorm(TwoLayers):
        def hidden(self, inputs):
            self.first.weight.data = self.first.weight.data.renorm(2, 0, 2.0)
            return super().hidden(inputs)

    assert "overwrites first.weight" in network_of(made(MaxNorm), 10)[0].notices[0]


@pytest.mark.parametrize("factory", [Merging, Freezing, lambda: Checkpointed(True)])
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_a_study_trains_the_plain_way_against_a_planning_attacker(factory, tmp_path):
    study = {
        "seeds": 1,
        "rules": ["median"],
        "attacks": ["none"],
        "federation": {"clients": 4, "byzantine": 1},
        "training": {"rounds": 4, "evaluations": 1, "learning_rate": 0.5},
        "payoff": {"rounds": 1, "best_responses": 0},
        "feedback": {"attacks": ["none", "lookahead(median)"], "mixes": []},
    }
    run = run_study(study, out=tmp_path, model=made(factory), data=(X, Y), workers=1, report=False)
    assert run.failures.empty
    assert "lookahead(median)" in set(run.trainings["attack"])


def test_the_users_own_module_is_left_as_it_is():
    module = made(Indirect)
    network = Network(UserModel(InMemory(module), DATA, 10).build((4,), 3, Stream((0,))), CPU, X[:2])
    assert network.gradients(network.initial, X[None], Y[None], {}, None).all()
    assert all(each.grad is None and each.requires_grad for each in module.parameters())


def test_a_final_sigmoid_gives_the_logits_of_several_labels():
    sets, labels = LabelSets.numbered(VALUES[:, :3] > 0)
    dataset = replace(
        DATA, train_labels=labels, test_labels=labels, label_sets=sets, class_names=("a", "b", "c")
    )
    module = made(lambda: nn.Sequential(nn.Linear(4, 3), nn.Sigmoid()))
    model = UserModel(InMemory(module), dataset, 10, Task(dataset, "binary_cross_entropy", "auc"))
    torch.testing.assert_close(model.build((4,), 3, Stream((0,)))(X), module[0](X))
