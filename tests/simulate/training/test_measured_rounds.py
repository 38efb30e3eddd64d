"""The foreseen harm, and the rounds to which sampling gives too many attackers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import hypergeom

from byzgame.simulate import aggregate, craft
from byzgame.simulate.engine.trajectory import clean_rounds, crowded_chance, crowds
from byzgame.simulate.payoff import measure_payoff
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

SAMPLED = Setting(model="mlp(hidden=[8])", clients=60, byzantine=6, sampled=15, f=3, rounds=4)


def test_crowded_rounds_follow_the_hypergeometric_tail():
    law = hypergeom(60, 6, 15)
    assert crowded_chance(SAMPLED) == pytest.approx(law.sf(3))
    shares = np.bincount(crowds(SAMPLED, 1000, np.random.default_rng(0)), minlength=7) / 1000
    assert shares == pytest.approx([0, 0, 0, 0, *law.pmf([4, 5, 6]) / law.sf(3)], abs=2e-3)
    assert [crowded_chance(replace(SAMPLED, **change)) for change in ({"sampled": None}, {"f": 6})] == [0, 0]


def test_both_payoffs_count_crowded_rounds_at_their_frequency(digits):
    (round,) = clean_rounds(Federation(digits, SAMPLED, 0), 1, foresee=True)
    found = measure_payoff([round], rules=["trmean"], attacks=["ipm(epsilon=50)"], h=3, f=3, seed=0).rounds
    values = []
    for honest in (round.honest.double(), round.crowded.honest.double()):
        updates = torch.cat([honest, craft("ipm(epsilon=50)", honest, h=15 - len(honest))])
        error = aggregate("trmean", updates, f=3) - honest.mean(0)
        values.append(
            [error.square().sum() / honest.var(0, correction=0).sum(), error @ round.harm_slope.double()]
        )
    chance = hypergeom(60, 6, 15).sf(3)
    expected = np.array([1 - chance, chance]) @ np.array(values)
    assert found.loc[0, ["alpha", "harm"]].tolist() == pytest.approx(expected, rel=1e-3)
    assert found.loc[0, "alpha_within_f"] == pytest.approx(float(values[0][0]), rel=1e-3)


def test_one_crowded_round_shows_that_it_wrecks_a_trimmed_mean_and_not_a_median(digits):
    rounds = clean_rounds(Federation(digits, SAMPLED, 0), 1)
    payoff = measure_payoff(rounds, rules=["trmean", "median"], attacks=["she(trmean)"], h=3, f=3, seed=0)
    assert payoff.unbounded.iloc[0].tolist() == [True, False]
    assert payoff.rounds["alpha_within_f"].max() < 1
