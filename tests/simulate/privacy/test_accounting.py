"""Our ε, from Opacus's exact curve, against Microsoft's prv-accountant, which composes rounds numerically."""

import numpy as np
import pytest
from prv_accountant import PRVAccountant
from prv_accountant.privacy_random_variables import GaussianMechanism, PrivacyRandomVariable
from scipy.special import log_ndtr

from byzgame.simulate.privacy.accounting import epsilon_spent, noise_needed

# Noise, rounds, the chance to be sampled, and δ.
SETTINGS = [
    *((2, 1, 1, 1e-5), (12, 100, 1, 1e-5), (40, 100, 1, 1e-6), (5, 30, 1, 1e-3), (150, 1000, 1, 1e-5)),
    *(
        (8, 100, 0.25, 1e-5),
        (4, 50, 0.1, 1e-5),
        (20, 300, 0.5, 1e-6),
        (6, 200, 0.02, 1e-4),
        (3, 10, 0.75, 1e-5),
    ),
]


class SeenToTakePart(PrivacyRandomVariable):
    """The privacy loss of one round: that of a Gaussian mechanism if the client is sampled, and else 0."""

    def __init__(self, noise, chance):
        self.gaussian, self.chance = GaussianMechanism(noise, l2_sensitivity=2), chance

    def cdf(self, t):
        return self.chance * self.gaussian.cdf(t) + (1 - self.chance) * (np.asarray(t) >= 0)

    def rdp(self, alpha):
        with np.errstate(divide="ignore"):
            terms = np.log(1 - self.chance), np.log(self.chance) + (alpha - 1) * self.gaussian.rdp(alpha)
        return np.logaddexp(*terms) / (alpha - 1)


@pytest.mark.parametrize(("noise", "rounds", "chance", "delta"), SETTINGS)
def test_epsilon_agrees_with_a_second_library(noise, rounds, chance, delta):
    theirs = PRVAccountant([SeenToTakePart(noise, chance)], 0.1, delta / 1000, [rounds])
    assert epsilon_spent(noise, rounds, chance, delta) == pytest.approx(
        theirs.compute_epsilon(delta, [rounds])[1], abs=0.005
    )


@pytest.mark.parametrize("epsilon", [0.1, 8, 699, 701, 1e5])
@pytest.mark.parametrize("chance", [1, 0.3])
def test_the_noise_for_an_epsilon_spends_just_under_it(epsilon, chance):
    noise = noise_needed(epsilon, 100, chance, 1e-5)
    assert 0.995 * epsilon < epsilon_spent(noise, 100, chance, 1e-5) <= epsilon


def test_an_epsilon_too_large_for_the_exact_curve_is_still_a_close_upper_bound():
    def exact_delta(epsilon, mu=2 * 100**0.5 / 0.2):
        return np.exp(log_ndtr(mu / 2 - epsilon / mu)) - np.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu))

    found = epsilon_spent(0.2, 100, 1, 1e-5)
    assert exact_delta(found) < 1e-5 < exact_delta(found - 2)


def test_no_round_spends_nothing_and_a_delta_that_covers_everything_is_refused():
    assert epsilon_spent(1, 0, 1, 1e-5) == 0
    with pytest.raises(ValueError, match="chance to take part"):
        noise_needed(1, 2, 0.01, 0.1)
