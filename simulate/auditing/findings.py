"""What is wrong with an update in one round, and how often that must be so to flag its client."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .measures import Measures

FEWEST_CLIENTS = 3
# Lengths as multiples of the round's median.
LONG, HUGE, SHORT = 5.0, 20.0, 0.01
# An update is reversed if its cosine with the others is below this, and far below the cosines that they have.
REVERSED = -0.3
# "Far" is this many robust standard deviations from the round's median.
FAR = 4.0
# A client with wrong labels is never satisfied, and is hurt by whatever the model has learnt. So its update
# stays this long, and its cosine with the progress so far is negative and this far below the median one.
UNSETTLED, UNDOING = 1.5, 0.05
# Most clients sat a round out if its median length is under this share of that in the rounds around it.
IDLE, ROUNDS_AROUND = 0.25, 7


class Evidence(NamedTuple):
    """A finding flags a client if it holds in this share of the client's rounds, and in this many."""

    share: float = 1 / 3
    rounds: int = 1


NOT_FINITE, NO_VALID_REPLY = "not finite", "no valid reply"
FINDINGS = {
    # One huge update can wreck a run.
    NOT_FINITE: Evidence(share=0),
    "far too long": Evidence(share=0),
    "too long": Evidence(),
    "nearly zero": Evidence(),
    "reversed": Evidence(),
    "a copy of another": Evidence(),
    "undoes progress": Evidence(rounds=3),
    NO_VALID_REPLY: Evidence(),
}
# A client that is flagged for the second needs no word on the first.
IMPLIED = (("too long", "far too long"), ("undoes progress", "reversed"))


def median(values: np.ndarray) -> float:
    """The lower median of the finite values, or NaN if there are none."""
    finite = np.sort(values[np.isfinite(values)])
    return float(finite[(len(finite) - 1) // 2]) if len(finite) else np.nan


def usual_length(lengths: np.ndarray, medians_around: Sequence[float]) -> float:
    """The round's median length. In a round that most clients sat out, that would make the rest giants."""
    finite, own = lengths[np.isfinite(lengths)], median(lengths)
    busy = [each for each in medians_around if each > 0] or finite[finite > 0].tolist()
    around = float(np.median(busy)) if busy else np.nan
    return around if own < IDLE * around <= finite.max(initial=0) else own


@np.errstate(all="ignore")
def judged(measures: Measures, usual: float) -> tuple[Measures, Measures]:
    """The measures that an audit shows, with lengths as multiples of the `usual` one, and the findings."""
    finite, length = np.isfinite(measures["length"]), measures["length"] / np.float64(usual)
    direction, progress = measures["direction"], measures["progress"]
    findings = {
        NOT_FINITE: ~finite,
        "far too long": finite & (length > HUGE),
        "too long": finite & (length > LONG) & (_deviations(np.log(measures["length"])) > FAR),
        "nearly zero": length < SHORT,
        "reversed": (direction < REVERSED) & (_deviations(direction) < -FAR),
        "a copy of another": finite & (length >= SHORT) & measures["copy"],
        "undoes progress": (length > UNSETTLED) & (progress < min(0, median(progress) - UNDOING)),
    }
    shown = {name: measures[name] for name in ("direction", "progress", "persistence")}
    return {"length": length} | shown, findings


def _deviations(values: np.ndarray) -> np.ndarray:
    """Distances from the median, in units that are standard deviations for normal data."""
    offsets = values - median(values)
    return offsets / np.float64(1.4826 * median(np.abs(offsets)))
