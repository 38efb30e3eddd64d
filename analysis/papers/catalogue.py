"""The papers, and how each of their figures is drawn."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from . import black_box, bucketing, ls, minority
from .results import Exhibit, PaperResults

_ATTACKERS = ("clients", "sampled", "byzantine", "f")


@dataclass(frozen=True)
class Recipe:
    """`along` holds the keys of a setting that may vary within one drawing."""

    title: str
    exhibit: Callable[[PaperResults], Exhibit]
    along: tuple[str, ...] = ()


@dataclass(frozen=True)
class Paper:
    title: str
    figures: dict[str, Recipe]


_AGNOSTIC = Recipe("attacks that know no rule", black_box.agnostic, _ATTACKERS)
_ADAPTIVE = Recipe("attacks tuned to a rule", partial(black_box.adaptive, axis="attackers"), _ATTACKERS)

PAPERS = {
    "black-box": Paper(
        "Understanding Byzantine Robustness in Federated Learning with A Black-box Server",
        {
            "figure-1": _AGNOSTIC,
            "figure-2": _ADAPTIVE,
            "figure-3": _ADAPTIVE,
            "figure-4": Recipe(
                "the number of clients", partial(black_box.adaptive, axis="clients"), _ATTACKERS
            ),
            "figure-5": Recipe("heterogeneity", partial(black_box.adaptive, axis="split"), ("split",)),
            "figure-6": _AGNOSTIC,
        },
    ),
    "inclusion": Paper(
        "Tolerating Outliers: Gradient-Based Penalties for Byzantine Robustness and Inclusion",
        {
            "figure-1": Recipe("the weight α_b", ls.alpha_b),
            "figure-2": Recipe("IID data", ls.iid),
            "table-1": Recipe("final test accuracy on skewed data, ± half the 95% interval", ls.skewed_table),
            "figure-3": Recipe("skewed data", ls.skewed),
            "figure-4": Recipe("root data", ls.root, _ATTACKERS),
            "appendix": Recipe("further data and splits", ls.skewed),
            "minority": Recipe("a class that few clients hold", minority.minority),
            "radius": Recipe("short updates", minority.radius, ("learning_rate",)),
        },
    ),
    "bucketing": Paper(
        "Byzantine-Robust Learning on Heterogeneous Datasets via Bucketing",
        {
            "mimic": Recipe(
                "test accuracy in per cent, ± the deviation over seeds", bucketing.mimic, ("split",)
            )
        },
    ),
}
