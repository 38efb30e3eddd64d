import numpy as np
import pytest
import torch
from torch import nn

from byzgame.simulate import Server, aggregate, craft, estimate_payoff


def network(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    for _ in range(seed + 1):
        model(torch.randn(5, 3))
    return model


def floats(state):
    return torch.cat([state[key].flatten() for key in sorted(state) if state[key].is_floating_point()])


@pytest.mark.parametrize("rule", ["mean", "median", "krum", "ls(multi_krum)", "bucketing(median)"])
def test_a_rule_sees_a_whole_state_dict_as_one_update(rule):
    states = [network(seed).state_dict() for seed in range(7)]
    result = aggregate(rule, states, f=1, seed=0)
    expected = aggregate(rule, torch.stack([floats(state) for state in states]), f=1, seed=0)
    assert torch.equal(floats(result), expected)
    assert list(result) == list(states[0])
    model = network(0)
    model.load_state_dict(result)
    assert model[1].num_batches_tracked == 4


def test_every_array_keeps_its_kind_shape_and_dtype():
    def state(value):
        arrays = {name: np.full(2, value, name) for name in ("float16", "float64", "uint64", "int8", "bool")}
        scalars = {"scale": np.float32(value), "steps": np.array(2**60 + value), "none": np.zeros((0, 3))}
        return arrays | scalars | {"brain": torch.full((1, 2), value, dtype=torch.bfloat16)}

    result = aggregate("mean", [state(1), state(3), state(2)])
    for key, expected in state(2).items():
        assert (result[key].dtype, result[key].shape) == (expected.dtype, expected.shape)
        assert (result[key] == expected).all()


def test_a_counter_neither_sways_the_rule_nor_follows_an_attacker():
    values, counts = (2.0, 3.0, 13.0, 16.0, 17.0, 18.0), (5, 5, 5, 10**18, 5, 5)
    states = [{"w": np.array([value]), "count": np.array(n)} for value, n in zip(values, counts, strict=True)]
    assert aggregate("krum", states, f=1) == {"w": 16, "count": 5}


def test_key_order_does_not_matter_within_a_round_or_between_rounds():
    states = [{"a": np.array([1.0 * i]), "b": np.array([-3.0 * i])} for i in range(3)]
    backwards = [dict(reversed(state.items())) for state in states]
    plain, mixed = Server("centered_clipping(0.5)"), Server("centered_clipping(0.5)")
    assert plain.aggregate(states) == mixed.aggregate([states[0], *backwards[1:]])
    assert plain.aggregate(states) == mixed.aggregate(backwards)


def test_a_state_dict_with_nan_is_dropped_whole():
    states = [{"a": np.array(a), "b": np.array(b)} for a, b in [(np.nan, 1e6), (1.0, 2.0), (3.0, 4.0)]]
    assert aggregate("mean", states) == {"a": 2, "b": 3}


def test_root_data_comes_and_goes_as_state_dicts():
    states = [{"w": np.array([value])} for value in (1.0, 1.0, -10.0)]
    assert aggregate("fltrust", states, root={"w": np.array([2.0])}) == {"w": 2}
    assert aggregate("zeno", states, f=1, root_loss=lambda step: -step["w"][0]) == {"w": 1}


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({}, "lacks the key 'w'"),
        ({"w": np.zeros(2), "v": np.zeros(1)}, "extra key 'v'"),
        ({"w": np.zeros((2, 1))}, r"shape \(2, 1\), not \(2,\)"),
        ({"w": np.zeros(2, int)}, "dtype int64, not float64"),
        ({"w": "text"}, "real numbers"),
        (np.zeros(2), "not a state dict"),
    ],
)
def test_a_mismatch_names_the_update_and_the_key(other, cause):
    with pytest.raises(ValueError, match=rf"updates\[1\] does not match updates\[0\].*{cause}"):
        aggregate("mean", [{"w": np.zeros(2)}, other])


@pytest.mark.parametrize("key", ["bn.running_var", "bn/moving_variance:0", "3", "batch_stats.var"])
def test_one_client_cannot_make_a_variance_negative(key):
    states = [{"w": np.array([1.0]), key: np.array([variance])} for variance in (0.1, 0.3, 0.2, -9.0)]
    assert aggregate("mean", states, f=1) == {"w": 1, key: 0.1}


def test_an_array_that_several_clients_make_negative_is_no_variance(caplog):
    assert aggregate("mean", [[np.array([value])] for value in (1.0, 2.0, 3.0, -4.0, -12.0)], f=1) == [-2]
    assert not caplog.text


def test_precisions_may_differ_and_the_commonest_is_kept():
    states = [{"w": np.array([value], dtype)} for value, dtype in [(5, "f2"), (1.0001, "f4"), (0, "f4")]]
    result = aggregate("median", states, f=1)["w"]
    assert (result.dtype, result[0]) == (np.float32, np.float32(1.0001))


@pytest.mark.parametrize("form", [list, tuple, lambda layers: np.fromiter(layers, object)])
def test_lists_of_layers_are_the_flat_round_in_another_form(form):
    rows = np.random.default_rng(0).normal(size=(7, 26))
    clients = [form([row[:4].reshape(2, 2), *row[4:].reshape(11, 2)]) for row in rows]

    def flat(layers):
        assert [layer.shape for layer in layers] == [(2, 2), *[(2,)] * 11]
        return np.concatenate(layers, axis=None).tolist()

    assert (
        flat(aggregate("fltrust", clients, f=0, root=clients[0]))
        == aggregate("fltrust", rows, root=rows[0]).tolist()
    )
    assert (
        list(map(flat, craft("gaussian", clients, h=2, seed=0)))
        == craft("gaussian", rows, h=2, seed=0).tolist()
    )
    assert flat(aggregate("mean", clients)) == aggregate("mean", rows).tolist()
    game = {"rules": ["krum"], "attacks": ["gaussian", "alie"], "h": 1}
    assert estimate_payoff([clients], **game).alpha.equals(estimate_payoff([rows], **game).alpha)
    with pytest.raises(ValueError, match=r"updates\[7\] does not match updates\[0\]: it lacks the key 11"):
        aggregate("mean", [*clients, clients[0][:-1]])


MASK = torch.tensor([[0, -torch.inf], [0, 0]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_mask_of_infinities_stays_out_of_the_rule(dtype):
    states = [{"w": torch.tensor([w]), "mask": MASK.to(dtype)} for w in (1.0, 2.0, 6.0)]
    states[0]["mask"] = -states[0]["mask"]
    result = aggregate("mean", states)
    assert result["w"] == 3
    assert result["mask"].equal(MASK.to(dtype))


def test_a_mask_that_spoils_every_update_or_the_model_is_named():
    updates = [{"w": torch.tensor([w]), "mask": MASK - MASK} for w in (1.0, 2.0, 6.0)]
    with pytest.raises(ValueError, match=r"as 'mask' in updates\[0\] does"):
        aggregate("median", updates)
    zeroed = [each | {"mask": torch.zeros(2, 2)} for each in updates]
    with pytest.raises(ValueError, match="'mask' in parameters holds NaN or infinity"):
        aggregate("flame", zeroed, parameters=updates[0] | {"mask": MASK})


@pytest.mark.parametrize("rule", ["weak_dp", "flame", "bucketing(weak_dp(radius=1))"])
@pytest.mark.parametrize("frozen", [torch.zeros(3), torch.ones(3)], ids=["updates", "weights"])
def test_noise_spares_a_frozen_layer_even_if_an_attacker_moves_it(rule, frozen):
    trained = torch.randn(7, 4, generator=torch.Generator().manual_seed(0))
    states = [{"frozen": frozen, "head": each} for each in trained]
    states[0]["frozen"] = frozen + 1
    result = aggregate(rule, states, f=1, seed=0)
    assert result["frozen"].equal(frozen)
    assert result["head"].equal(aggregate(rule, torch.stack(list(map(floats, states))), f=1, seed=0)[3:])


def test_a_layer_that_over_f_clients_train_is_not_frozen():
    states = [
        {"rare": torch.full((3,), float(place < 2)), "head": torch.tensor(1.0 + place)} for place in range(7)
    ]
    assert aggregate("weak_dp", states, f=1, seed=0)["rare"].all()
