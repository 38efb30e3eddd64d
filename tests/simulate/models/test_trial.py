"""What the trial of a user's model finds, and what is done about it."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, prune, vector_to_parameters

from byzgame.simulate.core.streams import Stream
from byzgame.simulate.data.dataset import Dataset
from byzgame.simulate.models import user_model
from byzgame.simulate.models.network import Network
from byzgame.simulate.models.user_model import InFile, InMemory, UserModel

RANDOM = np.random.default_rng(0)
LABELS = np.arange(100) % 3
IDS, VALUES = RANDOM.integers(5, size=(100, 4)), RANDOM.normal(size=(100, 4)).astype(np.float32)
TOKENS = Dataset("tokens", IDS, LABELS, IDS, LABELS, standardise=False)
NUMBERS = Dataset("numbers", VALUES, LABELS, VALUES, LABELS, standardise=False)


class Applying(nn.Module):
    """A table of token vectors, a function of it and the inputs, and a dense layer."""

    def __init__(self, function):
        super().__init__()
        self.table, self.head, self.function = nn.Parameter(torch.randn(5, 2)), nn.Linear(8, 3), function

    def forward(self, inputs):
        return self.head(self.function(inputs, self.table).flatten(1))


def padded(index=1):
    return nn.Sequential(nn.Embedding(6, 2, padding_idx=index), nn.Flatten(), nn.Linear(8, 3))


def pruned():
    return prune.l1_unstructured(nn.Linear(4, 3), "weight", 0.5)


def weight_normed():
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(nn.Linear(4, 3))


def dense(*last):
    return nn.Sequential(nn.Linear(4, 3), *last)


def tried(factory, dataset=NUMBERS):
    return UserModel(InMemory(factory), dataset, 32)


@pytest.mark.parametrize(
    ("factory", "dataset", "reference"),
    [
        (padded, TOKENS, None),
        (lambda: Applying(lambda ids, table: functional.embedding(ids, table, padding_idx=2)), TOKENS, None),
        (
            lambda: Applying(lambda ids, table: functional.embedding(ids, table, scale_grad_by_freq=True)),
            TOKENS,
            None,
        ),
        (pruned, NUMBERS, None),
        (weight_normed, NUMBERS, None),
        (lambda: dense(nn.Softmax(1)), NUMBERS, dense),
        (lambda: dense(nn.LogSoftmax(1)), NUMBERS, dense),
    ],
    ids=[
        "padding",
        "padding in a function",
        "by frequency",
        "pruned",
        "weight norm",
        "softmax",
        "log softmax",
    ],
)
def test_every_client_gets_the_gradient_of_plain_torch(factory, dataset, reference):
    inputs, labels = (torch.tensor(each[:24]).unflatten(0, (3, 8)) for each in (dataset.train_inputs, LABELS))
    network = Network(tried(factory, dataset).build((4,), 3, Stream((0,))), torch.device("cpu"), inputs[0])
    rows, module = torch.zeros(3, len(network.initial)), (reference or factory)()
    network.blend_gradients(network.initial, inputs, labels, rows, 0.0)
    vector_to_parameters(network.initial, module.parameters())
    for buffer, values in zip(module.buffers(), network.buffers.values(), strict=True):
        buffer.copy_(values)
    for client, row in enumerate(rows):
        loss = functional.cross_entropy(module(inputs[client]), labels[client])
        torch.testing.assert_close(row, parameters_to_vector(torch.autograd.grad(loss, module.parameters())))


def test_a_wrong_gradient_is_found_through_dropout():
    def lookup(ids, table):
        return functional.dropout(functional.embedding(ids, table, padding_idx=0))

    assert "gradient of table wrong" in tried(lambda: Applying(lookup), TOKENS).notices[0]


@pytest.mark.parametrize(
    "factory",
    [
        lambda: nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3)),
        lambda: Applying(lambda inputs, table: (inputs + torch.randn_like(inputs))[..., None] * table[0]),
        lambda: nn.Sequential(
            nn.Unflatten(1, (2, 2)),
            nn.TransformerEncoderLayer(2, 1, 4, batch_first=True),
            nn.Flatten(),
            nn.Linear(4, 3),
        ),
    ],
    ids=["dropout", "noise", "transformer"],
)
def test_random_layers_that_vmap_gets_right_stay_batched(factory):
    assert tried(factory).notices == []


@pytest.mark.parametrize(
    ("factory", "dataset", "notice"),
    [
        (lambda: padded(index=5), TOKENS, "padding_idx"),
        (lambda: dense(nn.Softmax(1)), NUMBERS, "returns probabilities"),
        (lambda: dense(nn.Softmax(0)), NUMBERS, "ends in a softmax"),
        (lambda: dense(nn.Sigmoid()), NUMBERS, "ends in a sigmoid"),
    ],
)
def test_the_user_is_told(factory, dataset, notice):
    assert notice in tried(factory, dataset).notices[0]


def test_scaled_token_ids_are_refused_or_pointed_out():
    class Casting(nn.EmbeddingBag):
        def forward(self, inputs):
            return super().forward(inputs.long().abs())

    scaled = replace(TOKENS, standardise=True)
    with pytest.raises(ValueError, match="standardize = false"):
        tried(padded, scaled)
    assert "standardize = false" in tried(lambda: Casting(5, 3), scaled).notices[0]


@pytest.mark.parametrize(
    ("padding", "last", "corrected"), [(None, "", False), (1, "", True), (None, "nn.Softmax(1)", True)]
)
def test_only_a_corrected_model_gets_a_new_name_for_its_results(
    tmp_path, monkeypatch, padding, last, corrected
):
    layers = f"nn.Embedding(5, 2, {padding}), nn.Flatten(), nn.Linear(8, 3), {last}"
    (tmp_path / "own.py").write_text(f"from torch import nn\ndef build(): return nn.Sequential({layers})")
    source = InFile.named("own.py:build", tmp_path)
    checked = UserModel(source, TOKENS, 32)
    monkeypatch.setattr(user_model, "fast_way_fault", lambda *_: None)
    monkeypatch.setattr(user_model, "are_probabilities", lambda *_: False)
    assert (checked != UserModel(source, TOKENS, 32)) == corrected
