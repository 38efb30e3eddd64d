"""The functions of byzgame.simulate, and users' own rules and attacks."""

from pathlib import Path

import numpy as np
import pytest
import torch

from byzgame.simulate import (
    Attack,
    Payoff,
    Rule,
    Server,
    aggregate,
    craft,
    estimate_payoff,
    load_plugins,
    parse_attack,
    parse_rule,
)

UPDATES = np.array([[0.0], [1], [3], [7], [100]])
HONEST = np.array([[1.0], [3], [5]])


def distance_from_100(update):
    return abs(float(update[0]) - 100)


def first_round(rule, updates, *, f=0, seed=None, **given):
    return Server(rule=rule, f=f, seed=seed).aggregate(updates=updates, **given)


@pytest.mark.parametrize("combine", [aggregate, first_round])
def test_each_argument_of_a_round(combine):
    assert combine(rule="trmean", updates=UPDATES, f=2) == [3]
    assert combine("trmean", UPDATES, f=0) == pytest.approx([22.2])
    assert combine("fltrust", UPDATES, root=[2.0]) == pytest.approx([2])
    assert combine("zeno(rho=0)", UPDATES, f=2, root_loss=distance_from_100) == pytest.approx([110 / 3])
    assert combine("fedavg", UPDATES, sizes=[5, 2, 1, 1, 1]) == pytest.approx([11.2])
    draws = [[combine("mix(mean, median)", UPDATES, seed=seed)[0] for seed in range(20)] for _ in range(2)]
    assert draws[0] == draws[1]
    assert sorted(set(draws[0])) == pytest.approx([3, 22.2])


def test_what_goes_in_comes_out():
    single = aggregate("median", torch.tensor(UPDATES, dtype=torch.float32), f=1)
    assert (type(single), single.dtype, single.tolist()) == (torch.Tensor, torch.float32, [3])
    states = [{"w": torch.tensor([w]), "steps": torch.tensor(int(w))} for w in (1.0, 2.0, 900.0)]
    state = aggregate("mean", states)
    assert (state["w"].tolist(), state["steps"].item()) == ([301], 2)
    assert aggregate("trmean", np.vstack([UPDATES, [np.nan]]), f=2) == pytest.approx([11 / 3])
    with pytest.raises(ValueError, match="7"):
        aggregate("bulyan", UPDATES, f=1)


def test_a_server_remembers_rounds_and_knows_clients():
    server = Server("centered_clipping(1)", f=1)
    assert [server.aggregate(UPDATES)[0] for _ in range(2)] == pytest.approx([0.8, 1.28])
    trusted = Server("monna(pivot=50)", f=2).aggregate(UPDATES, clients=[10, 20, 30, 40, 50])
    assert trusted == pytest.approx([110 / 3])


def test_each_argument_of_craft():
    assert craft(attack="alie(z=1)", honest=HONEST, h=2).tolist() == [[1], [1]]
    assert craft(parse_attack("ipm(2)"), torch.tensor(HONEST), h=1).equal(torch.tensor([[-6.0]]).double())
    assert abs(craft("she(trmean)", HONEST, h=1, f=0)) > 1e4 > abs(craft("she(trmean)", HONEST, h=1))
    first, again, other = (craft("gaussian", HONEST, h=1, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    for rule, given in {"fltrust": {"root": [2.0]}, "zeno": {"root_loss": distance_from_100}}.items():
        assert craft(f"she({rule})", HONEST, h=1, **given).shape == (1, 1)
        with pytest.raises(ValueError, match="root"):
            craft(f"she({rule})", HONEST, h=1)


def test_each_argument_of_estimate_payoff():
    rounds, rules = iter([HONEST, 2 * HONEST]), ["trmean", parse_rule("median")]
    payoff = estimate_payoff(rounds=rounds, rules=rules, attacks=["ipm(1)", "she(mean)"], h=1, f=0, seed=3)
    assert isinstance(payoff, Payoff)
    assert payoff.alpha.loc["ipm(1)"].to_dict() == pytest.approx({"trmean": 27 / 32, "median": 3 / 8})
    assert payoff.inner_product.loc["ipm(1)"].tolist() == pytest.approx([11.25, 15])
    assert payoff.unbounded.to_numpy().tolist() == [[False, False], [True, False]]
    last = payoff.rounds.set_index(["round", "attack", "rule"]).loc[1, "ipm(1)", "median"]
    columns = ["alpha", "inner_product", "unbounded", "spread", "mean_norm"]
    assert last[columns].tolist() == pytest.approx([3 / 8, 24, False, 32 / 3, 6])
    assert estimate_payoff([HONEST], rules=["median"], h=1).alpha.loc["she(median)"].item() == pytest.approx(
        3 / 8
    )


@pytest.mark.parametrize(
    ("family", "parse", "typed", "printed"),
    [
        (Rule, parse_rule, "LS( Multi_Krum(10), radius=median)", "ls(multi_krum(m=10), radius='median')"),
        (Attack, parse_attack, "Schedule(she(krum), 5)", "schedule(she(krum), start=5)"),
    ],
)
def test_a_parsed_name_is_a_frozen_value(family, parse, typed, printed):
    parsed = parse(typed)
    assert isinstance(parsed, family)
    assert str(parsed) == printed
    assert len({parsed, parse(text=printed), parse(parsed), family.parse(printed)}) == 1
    with pytest.raises(ValueError, match="nonsense"):
        parse("nonsense")


def test_a_rule_function_gets_what_it_asks_for():
    seen = []

    def scaled_first(updates, f, root, previous, scale=1):
        seen.append((type(updates), len(updates), f, root.tolist(), previous and previous.tolist()))
        return scale * updates[1].numpy()

    assert aggregate(scaled_first, UPDATES, root=[5.0]) == [1]
    server, with_nan = Server("scaled_first(scale=3)", f=2), np.vstack([UPDATES, [np.nan]])
    assert [server.aggregate(with_nan, root=[4.0])[0] for _ in range(2)] == [3, 3]
    assert seen[-2:] == [(torch.Tensor, 5, 1, [4], None), (torch.Tensor, 5, 1, [4], [3])]
    assert aggregate(lambda updates: updates.amax(0), UPDATES) == [100]


def test_an_attack_function_gets_what_it_asks_for():
    seen = []

    def scaled_own(honest, h, f, own, previous, round, scale=1):
        seen.append((len(honest), h, f, previous, round))
        return scale * own

    assert craft(scaled_own, HONEST, h=2).tolist() == [[1], [3]]
    payoff = estimate_payoff([HONEST] * 2, rules=["mean"], attacks=["scaled_own(scale=-1)"], h=1, f=0)
    assert payoff.alpha.iloc[0, 0] == pytest.approx(3 / 8)
    assert (seen[0], seen[-1][:3], seen[-1][4]) == ((3, 2, 2, None, 0), (3, 1, 0), 1)


def test_plugin_files_give_names_that_work_like_any_other():
    Path("rules.py").write_text("def largest(updates):\n    return updates.amax(0)\n\ndef _helper(x): ...\n")
    Path("attacks.py").write_text("def opposite(honest, scale=1):\n    return -scale * honest.mean(0)\n")
    load_plugins("rules.py", Path("attacks.py"))
    assert aggregate("clip(largest, radius=5)", UPDATES) == pytest.approx([5])
    assert craft("opposite(scale=2)", HONEST, h=1).tolist() == [[-6]]
    assert craft("largest", HONEST, h=1).tolist() == [[5]]
    assert craft("she(largest)", HONEST, h=1) > 1e4
    for name in ("opposite", "_helper"):
        with pytest.raises(ValueError, match=name):
            parse_rule(name)
