"""How many attackers a round holds when clients are sampled: a hypergeometric count."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .inputs import Array, check_count, check_level

MAX_SAMPLED = 10_000_000


@dataclass(frozen=True)
class SamplingRisk:
    """The chance that more than `tolerated` attackers are sampled."""

    tolerated: int
    per_round: float
    some_round: float


@dataclass(frozen=True)
class SamplingPlan:
    """The `f` to declare, the risk that it is exceeded, and the risk for each rule's own limit."""

    f: int
    risk: SamplingRisk
    rules: dict[str, SamplingRisk]


def attacker_quantile(clients: int, byzantine: int, sampled: int, level: float = 0.95) -> int:
    """The least f such that a round holds at most f attackers with probability `level` or more."""
    check_level(level)
    exceeds = chance_of_exceeding(clients, byzantine, sampled)
    # The margin keeps an exact tie, such as 1 in 20 at the level 0.95, on the right side.
    return int(np.argmax(exceeds <= (1 - level) * (1 + 1e-9)))


def plan_sampling(
    clients: int,
    byzantine: int,
    sampled: int,
    rounds: int,
    *,
    level: float = 0.95,
    tolerated: Mapping[str, int] | None = None,
) -> SamplingPlan:
    """Choose f, and give the chance that some round holds more attackers than a rule can bear.

    Args:
        clients: How many clients there are.
        byzantine: How many of them attack.
        sampled: How many take part in a round.
        rounds: The rounds of training.
        level: The share of rounds that f must cover.
        tolerated: The most attackers that each rule bears, by its name. By default it is what the classic
            rules admit.

    Returns:
        The `f` to declare, the `risk` of more attackers than that, and the same risk for each of the `rules`.
        A risk has the count `tolerated`, and the chances `per_round` and in `some_round`.

    Examples:
        >>> from byzgame.gametheory import plan_sampling
        >>> plan_sampling(clients=200, byzantine=20, sampled=40, rounds=500).f
        7
    """
    check_count("rounds", rounds, 1)
    f = attacker_quantile(clients, byzantine, sampled, level)
    exceeds = chance_of_exceeding(clients, byzantine, sampled)

    def risk(limit: int) -> SamplingRisk:
        once = float(exceeds[min(limit, len(exceeds) - 1)])
        return SamplingRisk(limit, once, -math.expm1(rounds * math.log1p(-once)) if 0 < once < 1 else once)

    if tolerated is None:
        tolerated = _classic_limits(sampled)
    for rule, limit in tolerated.items():
        check_count(f"the count that {rule} tolerates", limit, 0)
    return SamplingPlan(f, risk(f), {rule: risk(limit) for rule, limit in tolerated.items()})


def _classic_limits(n: int) -> dict[str, int]:
    minority, krum = (n - 1) // 2, (n - 3) // 2
    limits = {"mean": 0, "bulyan": (n - 3) // 4, "krum": krum, "multi_krum": krum}
    limits |= dict.fromkeys(["median", "trmean", "rfa"], minority)
    return {rule: limit for rule, limit in limits.items() if limit >= 0}


def chance_of_exceeding(clients: int, byzantine: int, sampled: int) -> Array:
    """P(h > k) for k = 0 up to the largest possible h."""
    check_count("clients", clients, 1)
    check_count("byzantine", byzantine, 0, clients)
    check_count("sampled", sampled, 1, min(clients, MAX_SAMPLED))
    honest = clients - byzantine
    least, most = max(0, sampled - honest), min(sampled, byzantine)
    # The ratio of neighbouring probabilities needs no factorial, so it stays accurate for any population.
    h = np.arange(least, most, dtype=float)
    ratios = (byzantine - h) * (sampled - h) / ((h + 1) * (honest - sampled + h + 1))
    logs = np.append(0.0, np.cumsum(np.log(ratios)))
    at_least = np.cumsum(np.exp(logs - logs.max())[::-1])[::-1]
    return np.concatenate([np.ones(least), at_least[1:] / at_least[0], [0.0]])
