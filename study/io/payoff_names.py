"""What a payoff table's names give away: which side holds the rules, and whether high numbers are good."""

import re
from collections.abc import Sequence

import numpy as np

from ...gametheory.inputs import Array

_NO_ATTACK = r"none|no ?attack(er)?s?|(without|w/o) attacks?|clean|benign|honest|attack ?free"
_ATTACK = (
    rf"\b({_NO_ATTACK}|attack|alie|lie|little|ipm|foe|empires?|fang|she|min ?(max|sum)|mimic|"
    r"gauss(ian)?|noise|random|backdoor|scaling|sybil|poisoning)\b|flip"
)
_RULE = (
    r"krum|median|mean|bulyan|fltrust|fedavg|fedsgd|foolsgold|flame|zeno|signguard|clip|bucketing|"
    r"\b(rfa|nnm|dnc|cwtm|cwmed|geomed|mda|caf|average|no defen[cs]e)\b"
)
_SCORE = r"\bacc(urac(y|ies)|s)?\b|accurac|\b(f1|auc|auroc|precision|recall|top ?1)\b|↑"
_LOSS = r"\b(alpha|α|loss(es)?|errors?|drops?|lost|impact|degradation|asr|success|rmse|mse|mae)\b"
_LOSS += (
    r"|\b(harm|damage|decrease|reduction|gap|regret|perplexity)\b|\b(backdoor|attack|target)(ed)? acc|[↓Δ]"
)


def _mentions(words: str, text: str) -> bool:
    return re.search(words, re.sub(r"[-_.]", " ", text), re.IGNORECASE) is not None


def rule_likeness(names: Sequence[str]) -> float:
    """From 1, if all are well-known rules, to −1, if all are attacks. `she(median)` is an attack."""
    votes = [-1 if _mentions(_ATTACK, name) else _mentions(_RULE, name) for name in set(names)]
    return sum(votes) / len(votes)


def averages_among(payoffs: Array, names: Sequence[str]) -> list[str]:
    """Along the last axis. Only the numbers tell a summary called `mean` from the rule of that name."""
    suspects = [at for at, name in enumerate(names) if _mentions(r"^(mean|average|avg|overall) ?$", name)]
    if len(names) < 3 or not np.isfinite(payoffs).all():
        return []
    return [
        names[at]
        for at in suspects
        if np.allclose(payoffs[..., at], np.delete(payoffs, at, -1).mean(-1), rtol=0.01)
    ]


def named_direction(wordings: Sequence[str]) -> tuple[bool, str] | None:
    """Whether higher is better by the first of these texts that says, and that text."""
    for text in wordings:
        words = re.sub("(?<=[a-z])(?=[A-Z])", " ", text)
        if _mentions(_LOSS, words) or _mentions(_SCORE, words):
            return not _mentions(_LOSS, words), text
    return None


def look_like_shares(payoffs: Array, in_percent: bool) -> bool:
    """Accuracies mostly lie in the upper half of 0 to 1, or of 0 to 100."""
    top = 1 if payoffs.max() <= 1 else 100
    return in_percent or bool(payoffs.min() >= 0 and payoffs.max() <= top and np.median(payoffs) > top / 2)


def change_under_attack(payoffs: Array, attacks: Sequence[str]) -> float | None:
    """Positive if the attacks mostly raise the numbers from the row for no attack. None without that row."""
    clean = np.array([_mentions(rf"^({_NO_ATTACK})$", name) for name in attacks])
    finite = payoffs[:, np.isfinite(payoffs).all(axis=0)]
    if clean.all() or not clean.any() or not finite.size:
        return None
    changes = finite[~clean] - finite[clean].mean(axis=0)
    return float(np.mean(changes.max(axis=0) + changes.min(axis=0)))
