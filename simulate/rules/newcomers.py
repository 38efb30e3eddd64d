"""A rule that judges clients by their past must not trust one for having none."""

from torch import Tensor

from ..geometry.updates import Updates

# After this many rounds, a client has a past to be judged by.
PROBATION = 10


def earned_trust(updates: Updates, earlier_rounds: Tensor) -> Tensor:
    """1 × n factors: each client's rounds as a share of the typical client's, and at most 1.

    If most clients are new, nobody is held back, and the rule does what it would with no memory.
    """
    rounds = (earlier_rounds + 1).clamp(max=PROBATION)[None]
    return (rounds / updates.ranked(rounds, (updates.count - 1) // 2)).clamp(max=1)
