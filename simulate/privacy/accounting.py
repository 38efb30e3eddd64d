"""The ε of a whole run, when one client's data may be replaced by any other.

That moves a clipped update by up to twice the clip, so each round that the client takes part in is a Gaussian
mechanism with μ = 2 / noise, and k of them are one with μ = 2√k / noise. Opacus gives its exact δ for each ε.

Rounds have a fixed size, and the server and the clients see who takes part. So the usual amplification by
secret Poisson samples does not apply. Sampling only lowers k, which is binomial, and δ is the mean over k.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

# Counts of rounds whose chance is under this share of δ are taken to give everything away.
_NEGLIGIBLE = 1e-6
# Past this, exp(ε) overflows. δ is then bounded by its first term alone, which adds about 1 to ε.
_LARGEST_EXACT_EPSILON = 700.0
_NOISE_DIGITS = 4


@lru_cache(maxsize=256)
def epsilon_spent(noise: float, rounds: int, chance: float, delta: float) -> float:
    """After so many rounds, in each of which a client is sampled with this `chance`."""
    delta_at = _delta_curve(rounds, chance, delta)
    if delta_at(0.0, noise) <= delta:
        return 0.0
    return _least(lambda epsilon: delta_at(epsilon, noise) - delta)


@lru_cache(maxsize=256)
def noise_needed(epsilon: float, rounds: int, chance: float, delta: float) -> float:
    """The least noise that spends at most `epsilon`, rounded up to a number that can be written down."""
    delta_at = _delta_curve(rounds, chance, delta)
    if 1 - (1 - chance) ** rounds <= delta:
        raise ValueError(f"delta = {delta:g} is more than a client's chance to take part at all. Lower it.")
    exact = _least(lambda noise: delta_at(epsilon, noise) - delta)
    unit = 10.0 ** (math.floor(math.log10(exact)) + 1 - _NOISE_DIGITS)
    return float(f"{math.ceil(exact / unit) * unit:.{_NOISE_DIGITS}g}")


def _delta_curve(rounds: int, chance: float, delta: float) -> Callable[[float, float], float]:
    """δ as a function of ε and the noise."""
    from opacus.accountants.analysis.gdp import delta_eps_mu  # Slow to import, and only needed here.
    from scipy.stats import binom, norm

    counts = np.arange(1, rounds + 1)
    chances = binom.pmf(counts, rounds, chance)
    likely = chances > _NEGLIGIBLE * delta / max(1, rounds)
    rest, counts, chances = chances[~likely].sum(), counts[likely], chances[likely]

    def delta_at(epsilon: float, noise: float) -> float:
        mu = 2 * np.sqrt(counts) / noise
        if epsilon > _LARGEST_EXACT_EPSILON:
            return float(rest + chances @ norm.cdf(mu / 2 - epsilon / mu))
        return float(rest + chances @ delta_eps_mu(eps=epsilon, mu=mu))  # pyright: ignore[reportArgumentType]

    return delta_at


def _least(excess: Callable[[float], float]) -> float:
    """The least positive number at which a falling function is not over 0. It errs on the high side."""
    from scipy.optimize import brentq

    exponent: float = brentq(lambda exponent: excess(10**exponent), -30, 30, xtol=1e-10)  # pyright: ignore[reportAssignmentType]
    return 10 ** (exponent + 1e-9)
