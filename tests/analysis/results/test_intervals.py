import numpy as np
import pandas as pd
import pytest
from scipy import stats

from byzgame.analysis.results.intervals import assured_mean, mean_intervals, seeds_for


def intervals(samples):
    """One for each row."""
    rows = pd.DataFrame({"row": np.repeat(range(len(samples)), samples.shape[1]), "x": samples.ravel()})
    return mean_intervals(rows, ["row"], "x")


def losses(random, chance, shape):
    """Most runs lose about 3 points, and a wrecked one about 55."""
    return np.where(random.random(shape) < chance, random.normal(55, 8, shape), random.normal(3, 1, shape))


@pytest.mark.parametrize("wrecks", [1, 2, 5])
def test_runs_that_are_fine_or_wrecked_get_clopper_and_pearsons_bound(wrecks):
    sample = 2 + 60.0 * (np.arange(30) < wrecks)
    exact = stats.binomtest(wrecks, 30).proportion_ci().high
    assert intervals(sample[None])["high"].item() == pytest.approx(2 + 60 * exact)
    assert intervals(-sample[None])["low"].item() == pytest.approx(-2 - 60 * exact)


@pytest.mark.parametrize("seeds", [2, 3, 4, 30])
def test_the_interval_holds_students_and_is_students_on_few_seeds(seeds):
    samples = np.random.default_rng(0).lognormal(size=(200, seeds))
    found, (low, high) = intervals(samples), stats.ttest_1samp(samples, 0, axis=1).confidence_interval()
    assert (found["low"] <= low + 1e-9).all()
    assert (found["high"] >= high - 1e-9).all()
    assert np.allclose(found["high"], high) == (seeds < 5)


def test_equal_infinite_and_lone_values():
    found = intervals(np.array([[1.0, 1, 1], [1, np.inf, 2], [1, np.nan, np.nan]]))
    assert found["high"].tolist() == pytest.approx([1, np.nan, np.nan], nan_ok=True)


def test_it_covers_heavy_tails_where_students_does_not():
    samples = losses(np.random.default_rng(0), 0.12, (4000, 30))
    truth, found = 3 + 0.12 * 52, intervals(samples)
    low, high = stats.ttest_1samp(samples, 0, axis=1).confidence_interval()
    assert ((low < truth) & (truth < high)).mean() < 0.92
    assert ((found["low"] < truth) & (truth < found["high"])).mean() > 0.95


@pytest.mark.parametrize("chance", [0.02, 0.1, 0.5])
def test_the_assured_mean_covers_even_if_no_wreck_is_seen(chance):
    samples = losses(np.random.default_rng(0), chance, (300, 12)).clip(max=100)
    bounds = np.array([assured_mean(sample, 100) for sample in samples])
    assert (bounds > 3 + 52 * chance).mean() >= 0.95
    assert (bounds < 100).all()


def test_the_assured_mean_falls_with_the_seeds():
    # Staking everything, n losses of 0 multiply the capital by (1 - m / 100)^-n, and it must reach 20 to 60.
    for seeds in (10, 1000):
        least, most = (100 * (1 - goal ** (-1 / seeds)) for goal in (20, 60))
        assert least < assured_mean(np.zeros(seeds), 100) < most
    assert assured_mean(np.full(5, 100.0), 100) == 100


def test_a_count_from_a_pilot_covers_and_mostly_reaches_its_precision():
    random = np.random.default_rng(0)
    counts = seeds_for(1, random.normal(0, 3, (1000, 5)).std(1, ddof=1), 5).clip(8).astype(int)
    rows = pd.DataFrame({"row": np.repeat(range(1000), counts), "x": random.normal(0, 3, counts.sum())})
    found = mean_intervals(rows, ["row"], "x")
    assert ((found["low"] < 0) & (found["high"] > 0)).mean() > 0.95
    assert (found["high"] - found["low"] < 2).mean() > 0.6
