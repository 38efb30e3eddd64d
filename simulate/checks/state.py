"""The checks of a rule that remembers, each of which plays several rounds in a row."""

from copy import deepcopy

import numpy as np

from ..rules import Rule
from ..server import Server
from .cases import Case

_ROUNDS = 3
# The rounds before the bad one, those in which the rule may recover, and those on which it is then judged.
_BEFORE, _GRACE, _JUDGED = 3, 5, 4
_SPIKE, _PUSH = 1000, -10
# A rule is misled if its squared error grows by this factor, and by this share of the honest spread more.
_WORSE, _SLACK = 4, 0.25


def _outputs(rule: Rule, case: Case, probed: bool) -> np.ndarray:
    """In each round the last client is a new one. A probe is another round, on a copy of the server."""
    server, n, outputs = Server(rule, f=case.f, seed=0), len(case.updates), []
    for number in range(_ROUNDS):
        known = {"clients": [*range(n - 1), n + number], **case.root_data}
        if probed:
            deepcopy(server).aggregate(-case.updates[::-1], **known)
        outputs.append(server.aggregate(np.roll(case.updates, number, 0), **known))
    return np.stack(outputs)


def loses_state(rule: Rule, case: Case) -> str | None:
    plain, probed = _outputs(rule, case, probed=False), _outputs(rule, case, probed=True)
    if not np.isfinite(plain).all():
        return f"its output is not finite in round {np.isfinite(plain).all(1).argmin() + 1}"
    if not np.array_equal(plain, probed):
        return "trying a round on a copy changed the later rounds. Keep all that it learns in `state`."
    return None


def scarred(rule: Rule, case: Case) -> str | None:
    """Compare the rounds after a bad one with the same rounds after a good one, with and without attackers.

    Those who send the bad round are honest from then on, so the attackers are other clients.
    """
    if not _minds_the_past(rule, case):
        return None
    places, spread = np.arange(len(case.updates))[:, None], case.honest.var(0).sum()
    bad_rounds = {
        f"one client sent {_SPIKE:,} times its update": np.where(places < 1, _SPIKE, 1),
        f"f clients sent {_SPIKE:,} times their updates": np.where(places < case.f, _SPIKE, 1),
        "most clients sent zeros": places > len(places) // 2,
    }
    for later, push in {"": 1, f", while f others send {_PUSH} times theirs": _PUSH}.items():
        usual = _later_error(rule, case, np.ones_like(places), push)
        for what, factors in bad_rounds.items():
            if not (error := _later_error(rule, case, factors, push)) <= _WORSE * usual + _SLACK * spread:
                return (
                    f"{_GRACE} rounds after {what}{later}, its squared error is {error / spread:.2g} times "
                    f"the honest spread. Without that round it is {usual / spread:.2g} times. "
                    "Limit what one round can add to its state."
                )
    return None


def _minds_the_past(rule: Rule, case: Case) -> bool:
    """A rule with no state of its own may still read the last aggregate."""

    def after(first: np.ndarray) -> np.ndarray:
        server = Server(rule, f=case.f, seed=0)
        server.aggregate(first, **case.root_data)
        return server.aggregate(case.updates, **case.root_data)

    return rule.remembers or not np.array_equal(after(case.updates), after(-case.updates), True)


def _later_error(rule: Rule, case: Case, bad_factors: np.ndarray, push: float) -> float:
    server, random, errors = Server(rule, f=case.f, seed=0), np.random.default_rng(0), []
    for number in range(_BEFORE + 1 + _GRACE + _JUDGED):
        # Each coordinate is dealt afresh, so that the clients differ by noise alone.
        rows, m = random.permuted(case.updates, axis=0), len(case.honest)
        if number == _BEFORE:
            rows *= bad_factors
        elif number > _BEFORE:
            rows[m:] *= push
        errors.append(
            np.square(server.aggregate(rows, **case.root_data) - rows[:m].mean(0), dtype=float).sum()
        )
    return float(np.mean(errors[-_JUDGED:]))
