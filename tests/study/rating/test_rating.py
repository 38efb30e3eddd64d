from pathlib import Path

import pandas as pd
import pytest

from byzgame.analysis.report.rating import doubts, standing
from byzgame.analysis.results.rating import ROOT_ALONE, ranking, ratings
from byzgame.analysis.results.record import RECOMMENDED_RULE
from byzgame.simulate import parse_rule
from byzgame.simulate.rules import Rule
from byzgame.study import rate
from byzgame.study.execution.progress import Progress
from byzgame.study.rating import standard
from byzgame.study.rating.leaderboard import Leaderboard
from byzgame.study.rating.ordeal import rating_runs
from byzgame.study.rating.standard import SEEDS, SETTINGS, standard_plans

ROOT = Path(__file__).parents[3]
DATA = ["digits", "fashion-mnist"]


class Scripted:
    """Stands in for training. `loss(attack, seed, part)` gives the points that a run loses."""

    device = "cpu"

    def __init__(self, loss):
        self.loss, self.trained = loss, set()

    def complete(self, wanted, *_):
        self.trained |= {cell for _, cell in wanted}

    def required(self, cell):
        assert cell in self.trained
        lost = (lambda *_: 0) if cell.rule == "fedavg" else self.loss
        seed = SEEDS.index(cell.trial.seed)
        return {
            f"{part}_accuracy": [0.9 - lost(cell.attack, seed, part) / 100] for part in ("validation", "test")
        }


@pytest.fixture(scope="module")
def plans():
    return standard_plans("digits")


@pytest.fixture
def rated(plans):
    def rate(rule, loss):
        scripted = Scripted(loss)
        runs = rating_runs([parse_rule(rule)], {"mild": plans["mild"]}, scripted, scripted, Progress(False))
        return runs, ratings(runs).iloc[0]

    return rate


def test_the_worst_attack_is_chosen_on_validation_data_and_reported_on_test_data(rated):
    losses = {"mimic": (9, 7), "gaussian": (8, 3), "label_flip": (1, 15), "none": (0, 2)}
    runs, row = rated("median", lambda attack, seed, part: losses.get(attack, (0, 0))[part == "test"] + seed)
    assert (row["attack"], row["worst"], row["clean"]) == ("mimic", pytest.approx(8), pytest.approx(3))
    # Student's interval for 7, 8 and 9.
    assert (row["low"], row["high"]) == pytest.approx((5.516, 10.484), abs=1e-3)
    assert runs["attack"].value_counts()[["mimic", "gaussian", "label_flip", "she"]].tolist() == [3, 3, 1, 1]
    assert not row["cut_short"]
    assert pd.isna(row["informed"])


@pytest.mark.parametrize(("by_seed", "fallen"), [((50, 30, 10), True), ((50, 0, 0), False)])
def test_a_rule_falls_only_on_the_mean_of_all_seeds(rated, by_seed, fallen):
    runs, row = rated("median", lambda attack, seed, _: by_seed[seed] * attack.startswith("lookahead"))
    assert (row["cut_short"], "mimic" in set(runs["attack"])) == (fallen, not fallen)
    assert row["worst"] == pytest.approx(sum(by_seed) / 3)


def test_attackers_who_know_the_root_data_are_reported_apart(rated):
    def loss(attack, *_):
        return attack.startswith("tilt") * (12 if "knows_root=true" in attack.lower() else 4)

    runs, row = rated(RECOMMENDED_RULE, loss)
    assert (row["attack"], row["worst"], row["informed"]) == ("tilt", pytest.approx(4), pytest.approx(12))
    assert set(runs.loc[runs["knows_root"], "attack"]) == {"lookahead", "creep", "tilt", "she"}


def test_a_rule_skips_the_settings_that_it_does_not_admit(plans):
    scripted = Scripted(lambda *_: 1)
    own = ratings(rating_runs([parse_rule("bulyan")], plans, scripted, scripted, Progress(False)))
    assert list(own["setting"]) == ["mild", "hard"]
    assert "no place" in standing(own, Leaderboard.read("digits").ratings)[0]


def rating_of(rule, clean, worst, attack="lookahead", uses_root=False):
    row = {"rule": rule, "clean": clean, "worst": worst, "attack": attack, "uses_root": uses_root}
    return pd.DataFrame([row | {"setting": setting, "cut_short": False} for setting in SETTINGS])


BUILT_IN = pd.concat(
    [
        rating_of("best", 1, 3, uses_root=True),
        rating_of(ROOT_ALONE, 12, 12, "none", True),
        rating_of("median", 2, 30),
    ]
)


@pytest.mark.parametrize(
    ("own", "warning"),
    [
        (rating_of("mine", 2, 29), None),
        (rating_of("mine", 1, 2, uses_root=True), None),
        (rating_of("mine", 11, 12, uses_root=True), "ignore the clients"),
        (rating_of("mine", 2, 15), "beats every built-in rule that needs no root data"),
        (rating_of("mine", 2, 40, "mimic"), "does not plan ahead"),
    ],
)
def test_a_result_that_looks_too_good_gets_its_warning(own, warning):
    assert [warning in doubt for doubt in doubts(own, BUILT_IN)] == ([True] if warning else [])


def test_a_rule_is_placed_by_its_mean_worst_loss():
    place, table = standing(rating_of("mine", 2, 20), BUILT_IN)
    assert "number 3 of 4" in place
    assert [line.split()[1] for line in table.index] == ["best", ROOT_ALONE, "mine", "median"]


@pytest.mark.parametrize("data", DATA)
def test_the_shipped_ratings_are_those_of_the_published_runs_and_cover_every_rule(data):
    shipped = Leaderboard.read(data).ratings
    published = ratings(pd.read_csv(ROOT / f"reports/leaderboard/tables/{data}-runs.csv"))
    pd.testing.assert_frame_equal(shipped, published, atol=0.006, check_dtype=False)
    rated = {part.name for rule in set(shipped["rule"]) for part in parse_rule(rule).parts()}
    assert set(filter(Rule.is_built_in, Rule.registry)) <= rated


def test_the_recommended_rule_leads_the_leaderboard():
    assert ranking(Leaderboard.read("fashion-mnist").ratings).index[0] == RECOMMENDED_RULE


def test_rate_places_a_plugin(byzgame, monkeypatch):
    monkeypatch.setitem(standard._TASKS["digits"], "rounds", 2)
    plugin = ROOT / "examples/own_rule/reputation.py"
    status, out, _ = byzgame("rate", "reputation", "--plugins", plugin, "--workers", 1)
    assert status == 0
    assert "Rating 1 of reputation on digits" in out
    assert "reputation  ◀" in out
    rating = rate("reputation")
    assert str(rating) == out.strip()
    assert f"number {rating.place} of" in out
    assert "<th>at worst</th>" in rating._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["median", "--data", "cifar10"], "digits or fashion-mnist"), (["medain"], "median")],
)
def test_rate_refuses_what_it_cannot_rate(byzgame, arguments, cause):
    status, _, err = byzgame("rate", *arguments)
    assert status == 2
    assert cause in err
