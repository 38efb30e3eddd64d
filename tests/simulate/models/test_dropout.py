import pytest
import torch
from torch import nn

from byzgame.simulate.core.streams import Stream
from byzgame.simulate.models import autograd
from byzgame.simulate.models.dropout import KeyedDropout
from byzgame.simulate.models.network import Network

KEYS = torch.tensor(Stream.from_seed(0).keys(4))


@pytest.mark.parametrize("chance", [0.1, 0.5, 0.9])
def test_masks_have_the_right_chance_and_are_independent(chance):
    masks = []
    for key in (KEYS[0], KEYS[0] + 1, KEYS[1]):
        with KeyedDropout(key):
            masks += [nn.Dropout(chance)(torch.ones(200_000)) for _ in range(2)]
    assert masks[0].unique().tolist() == pytest.approx([0, 1 / (1 - chance)])
    masks = torch.stack([*masks, masks[0].roll(1), masks[0].roll(64)])
    assert (masks == 0).double().mean(1).tolist() == pytest.approx([chance] * 8, abs=0.005)
    assert (masks.corrcoef() - torch.eye(8)).abs().max() < 0.01


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Dropout1d, (9, 9, 3)),
        (nn.Dropout1d, (81, 3)),
        (nn.Dropout2d, (9, 9, 2, 2)),
        (nn.Dropout3d, (81, 2, 2, 2)),
    ],
)
def test_channels_are_dropped_whole_and_evaluation_drops_nothing(layer, shape):
    with KeyedDropout(KEYS[0]):
        channels, evaluated = layer()(torch.ones(shape)).view(81, -1), layer().eval()(torch.ones(shape))
    assert torch.equal(channels.amin(1), channels.amax(1))
    assert 25 < channels[:, 0].count_nonzero() < 56
    assert evaluated.eq(1).all()


def test_a_clients_masks_do_not_depend_on_who_shares_its_pass(monkeypatch):
    inputs, labels = torch.arange(96.0).sin().view(4, 3, 8), torch.arange(12).view(4, 3) % 2
    network = Network(nn.Sequential(nn.Dropout(), nn.Linear(8, 2)), torch.device("cpu"), inputs[0])
    together = network.gradients(network.initial, inputs, labels, {}, KEYS)
    monkeypatch.setattr(autograd, "_CPU_NUMBERS_AT_ONCE", 1)
    torch.testing.assert_close(network.gradients(network.initial, inputs, labels, {}, KEYS), together)
    assert not torch.allclose(network.gradients(network.initial, inputs, labels, {}, KEYS + 1), together)
    assert network.run_by_run is None


def test_a_model_with_other_draws_says_that_it_goes_run_by_run():
    module = nn.Sequential(nn.Dropout(), nn.AlphaDropout(), nn.Linear(8, 2))
    assert Network(module, torch.device("cpu"), torch.ones(2, 8)).run_by_run
