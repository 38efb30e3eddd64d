import numpy as np
import pandas as pd
import pytest
from scipy import stats

from byzgame.analysis.figures.inclusion import inclusion_measures
from byzgame.analysis.papers import black_box
from byzgame.analysis.papers.claims import Claim, verdicts
from byzgame.analysis.papers.results import chosen_on_other_seeds


def claim(cases, *rest):
    values = {(case, seed): value for case, own in cases.items() for seed, value in enumerate(own)}
    return Claim("text", pd.Series(values, dtype=float), *rest)


@pytest.mark.parametrize(("side", "bar"), [(">", 0), (">", -2), ("<", 2)])
def test_a_verdict_is_that_of_a_paired_t_test(side, bar):
    random = np.random.default_rng(0)
    samples = random.normal(random.uniform(-6, 6, (200, 1)), 1, (200, 3))
    test = stats.ttest_1samp(samples, bar, axis=1)
    as_claimed = (test.statistic > 0) == (side == ">")
    expected = np.where(test.pvalue > 0.05, "unclear", np.where(as_claimed, "held", "not held"))
    if bar == 0:
        # Two one-sided tests of equivalence, each at 2.5%.
        above, below = (
            stats.ttest_1samp(sign * samples, -2, axis=1, alternative="greater") for sign in (1, -1)
        )
        small = (expected == "unclear") & (above.pvalue < 0.025) & (below.pvalue < 0.025)
        expected = np.where(small, "no difference that matters", expected)
    assert len(set(expected)) == 3 + (bar == 0)
    assert claim(dict(enumerate(samples)), side, bar).cases()["verdict"].tolist() == expected.tolist()


def test_equal_runs_are_not_better_and_one_seed_decides_nothing():
    cases = claim({"equal": [1e-14, 1e-14, 1e-14], "alone": [50]}).cases()
    assert cases["verdict"].tolist() == ["not held", "unclear"]


@pytest.mark.parametrize(
    ("names", "verdict", "shown"),
    [
        (["far", "near"], "held", "near"),
        (["far", "wide"], "unclear", "wide"),
        (["wide", "below"], "not held", "below"),
        (["far", "small"], "no difference that matters", "small"),
        (["wide", "small"], "unclear", "wide"),
    ],
)
def test_the_least_favourable_case_decides_a_claim(names, verdict, shown):
    cases = {"far": [9, 10, 11], "near": [3, 4, 5], "wide": [-9, 1, 11], "below": [-1, -1.1, -1.2]}
    cases["small"] = [-0.1, 0.1, 0.3]
    (row,) = verdicts(claim({name: cases[name] for name in names}).cases().assign(figure="f")).itertuples()
    assert (row.verdict, row.case, row.mean) == (verdict, shown, pytest.approx(np.mean(cases[shown])))
    assert row.held + row.not_held + row.unclear + row.no_difference == 2
    assert (row.seeds_needed > 3) == (verdict == "unclear")


@pytest.mark.parametrize(("mean", "bar"), [(1.5, 0), (0, 0), (-1, -2)])
def test_the_seeds_that_an_unclear_case_needs_mostly_decide_it(mean, bar):
    random = np.random.default_rng(0)
    pilot = mean + 8 * stats.zscore(random.normal(size=30), ddof=1)
    needed = int(claim({"case": pilot}, ">", bar).cases()["seeds_needed"].item())

    def decided(seeds):
        again = claim(dict(enumerate(random.normal(mean, 8, (200, seeds)))), ">", bar).cases()
        return (again["verdict"] != "unclear").mean()

    assert decided(needed // 4) < 0.5 < 0.75 < decided(needed)


def test_a_choice_is_not_judged_on_the_seed_that_made_it():
    rows = [("a", 0, 0.1), ("a", 1, 0.7), ("a", 2, 0.7), ("b", 0, 0.6), ("b", 1, 0.6), ("b", 2, 0.6)]
    runs = pd.DataFrame(rows, columns=["attack", "seed", "validation_accuracy"])
    chosen = chosen_on_other_seeds(runs, [], "attack", best=False)
    assert chosen.set_index("seed")["attack"].to_dict() == {0: "b", 1: "a", 2: "a"}


def test_a_white_box_attacker_chooses_on_validation_data_and_a_black_box_one_draws():
    rows = [
        ("uniform", "she(a)", 0.5, 4.0),
        ("uniform", "she(b)", 0.6, 10.0),
        ("uniform", "none", 0.1, 99.0),
        ("weighted", "she(a)", 0.7, 1.0),
        ("weighted", "she(b)", 0.7, 2.0),
        ("equilibrium", "she(a)", 0.7, 3.0),
        ("equilibrium", "she(b)", 0.6, 5.0),
    ]
    runs = pd.DataFrame(rows, columns=["kind", "attack", "validation_accuracy", "loss"])
    losses = black_box.servers(runs.assign(rule="mix", x=1, family="she", seed=0)).set_index("server")["loss"]
    assert losses.to_dict() == {
        black_box.WHITE_BOX: 4,
        black_box.UNIFORM: 7,
        black_box.WEIGHTED: 1.5,
        black_box.EQUILIBRIUM: 5,
    }


def test_shares_count_by_their_rounds_and_accuracy_is_the_final_one():
    run = {"seed": 0, "rule": "r", "attack": "a"}
    clients = pd.DataFrame(
        {
            "round": [1, 1, 1, 4, 4, 4],
            "client": [0, 1, 2] * 2,
            "byzantine": [False, False, True] * 2,
            "share": [0.6, 0, 0.4, 0.2, 0.8, 0],
            "test_accuracy": [0.1, 0.1, 0.1, 0.7, 0.9, 0.2],
        }
        | run
    )
    classes = pd.DataFrame(
        {"round": [1, 1, 4, 4], "label": [0, 1] * 2, "test_accuracy": [0, 0, 0.9, 0.6]} | run
    )
    assert inclusion_measures(clients, classes).iloc[0].tolist() == pytest.approx([60, 70, 30, 10])
    untold = inclusion_measures(clients.assign(share=np.nan), classes).iloc[0]
    assert untold[["least_honest_share", "attackers_share"]].isna().all()
