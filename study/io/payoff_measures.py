"""Names such as `krum_std` or `Median (ASR)`, which say what was measured as well as for which rule."""

import re
from collections.abc import Sequence

_SPREAD = r"std(?:[ _.]?(?:dev|err(?:or)?))?|stdev|s\.?d\.?|sem?|standard[ _](?:deviation|error)|σ|±|\+/?-"
_SPREAD += r"|(?:95%?[ _]?)?ci(?:[ _]?95)?(?:[ _](?:low|high|lo|hi|lower|upper))?"
# These are parts of rules' names too, so they count only beside the column that they belong to.
_BESIDE = r"var(?:iance)?|err|min|max|low(?:er)?|high|upper|lo|hi|iqr|n|count|time|ms|seconds"
_CENTRE = r"mean|avg|average"
_QUANTITY = r"(?:test[ _])?(?:acc(?:uracy)?|loss|error)|asr|f1|auc|alpha|time"


def _split(name: str, words: str) -> tuple[str, str] | None:
    """The name without one of these words at either end, and that word."""
    last = rf"(?P<stem>.+?)[\s_.:(\[-]+(?P<word>{words})[)\]]?(?: ?\(%\))?"
    found = re.fullmatch(last, name, re.IGNORECASE)
    found = found or re.fullmatch(rf"(?P<word>{words})[\s_.:-]+(?P<stem>.+)", name, re.IGNORECASE)
    return found and (found["stem"], found["word"])


def without_spreads(names: Sequence[str]) -> list[str | None]:
    """None for each name of a spread. Beside `krum_std`, the name `krum_mean` becomes `krum`."""
    plain = {name.casefold() for name in names}
    centres = {name: found[0] for name in names if (found := _split(name, _CENTRE))}
    stems = {stem.casefold() for stem in centres.values()}
    owners = {
        name: found[0].casefold()
        for name in names
        if (found := _split(name, _SPREAD) or _split(name, _BESIDE)) and found[0].casefold() in plain | stems
    }
    # pandas numbers the columns that share a name.
    bare = {name for name in names if re.fullmatch(rf"\(?(?:{_SPREAD})\)?(?:\.\d+)?", name, re.IGNORECASE)}
    paired = set(owners.values()) - plain
    renamed = {name: stem for name, stem in centres.items() if stem.casefold() in paired}
    return [None if name in owners or name in bare else renamed.get(name, name) for name in names]


def by_quantity(names: Sequence[str]) -> dict[str, dict[int, str]]:
    """If every name states a quantity, as `krum_acc` does: each quantity's places, with the rule at each."""
    quantities: dict[str, dict[int, str]] = {}
    for place, name in enumerate(names):
        if (found := _split(name, _QUANTITY)) is None:
            return {}
        quantities.setdefault(found[1].casefold(), {})[place] = found[0]
    return quantities
