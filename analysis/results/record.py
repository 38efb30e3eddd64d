"""What a study leaves behind: a description of each of its settings and defences."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .wording import assignments
from .yardstick import Yardstick

BASELINE_RULE, NO_ATTACK = "fedavg", "none"
BASELINE_TITLE = "FedAvg, no attack"
# The first on the leaderboard.
RECOMMENDED_RULE = "deskew(history_filter)"
# Unless a study says otherwise, a defence that loses more points than this does not hold.
ACCEPTABLE_LOSS = 10.0
# Classes are very uneven if one of them has this share of the test samples.
UNEVEN_SHARE = 0.8

Command = Literal["run", "payoff", "train"]
Search = Literal["race", "exhaustive", "listed"]
Measure = Literal["alpha", "harm"]
Conclusion = Literal["deploy", "nothing_holds", "inconclusive"]
# Why a study is inconclusive, if a defence did win.
Doubt = Literal[
    "no_learning",
    "uneven_classes",
    "diverged_baseline",
    "loaded_trigger",
    "no_attackers",
    "weak_attacks",
    "loose_limit",
    "unconfirmed",
    "wide_loss",
    "wide_success",
    "seeds_disagree",
    "no_backdoor",
]
# The doubts that more seeds can settle.
TOO_FEW_SEEDS: tuple[Doubt, ...] = ("wide_loss", "wide_success", "seeds_disagree")
# An attack and a rule.
Pair = tuple[str, str]
BASELINE: Pair = (NO_ATTACK, BASELINE_RULE)


@dataclass(frozen=True)
class Column:
    """A rule of the matrix. Its `label` stays the same along a sweep that varies the rule's arguments.

    `bound` is its proven worst-case α in this setting, if one is published.
    """

    rule: str
    label: str
    robust: bool
    tuned_attacks: list[str]
    fixed_radii: list[float]
    bound: float | None = None


@dataclass(frozen=True)
class Defense:
    """A rule or mix that is trained. `rule` is its full name, and `mix` what a server would draw from.

    It must meet all its `attacks` before it can be recommended. Those that are `backdoor_attacks` each say
    whether their success is measured on stamped samples.
    """

    kind: Literal[
        "rule", "equilibrium", "harm", "impact", "success", "uniform", "weighted", "learning", "strategy"
    ]
    label: str
    rule: str
    mix: dict[str, float]
    attacks: list[str]
    backdoor_attacks: dict[str, bool] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return self.rule if self.kind == "rule" else self.label

    @property
    def planning_attack(self) -> str:
        return f"lookahead({self.rule})"

    @property
    def tuned_attacks(self) -> dict[str, str]:
        """The full name of each attack that can be tuned to this defence, and the attack's own short name."""
        planners = ("lookahead", "creep", "tilt")
        names = (*planners, "she", "fang", *(f"backdoor_{name}" for name in planners))
        return {f"{name}({self.rule})": name for name in names}

    def brief(self, attack: str) -> str:
        """The attack's name, without this defence's long one in it."""
        return f"{self.tuned_attacks[attack]}(this defence)" if attack in self.tuned_attacks else attack


def grid_of(defenses: Iterable[Defense]) -> list[Pair]:
    """Every run that these defences call for, and the baseline that they are paired with."""
    return list(dict.fromkeys([BASELINE, *((a, each.rule) for each in defenses for a in each.attacks)]))


@dataclass(frozen=True)
class BestResponse:
    """The attacker's best response to a mix that was the equilibrium at the time.

    It is `added` to the matrix if it gained enough over the attacks before it. Otherwise it closed the game.
    """

    attack: str
    mix: dict[str, float]
    added: bool = True


@dataclass(frozen=True)
class RareClass:
    """The rarest class that a metric needs, and its samples in a validation set and in the test set."""

    name: str
    validation: int
    test: int


@dataclass(frozen=True)
class RateTrial:
    """A rule at one learning rate: its worst validation `score`, unless a run failed, and its `rounds`."""

    rule: str
    rate: float
    score: float | None
    chosen: bool
    rounds: int


@dataclass(frozen=True)
class Pilot:
    """The `seeds` which showed how many fresh ones are `needed` for intervals `within` this of their means.

    It counts its `rounds` of training if those runs are in no table.
    """

    within: float
    seeds: list[int]
    needed: int
    rounds: int = 0


@dataclass(frozen=True)
class Stress:
    """The winner's worst loss, with its interval, if this many clients attack and f stays as deployed.

    There is no `impact` if a run failed. `rounds` counts the training that no table holds.
    """

    byzantine: int
    rounds: int
    attack: str | None = None
    impact: float | None = None
    low: float | None = None
    high: float | None = None

    def straddles(self, limit: float) -> bool:
        """Whether the loss was measured, but not well enough to place it on one side of the limit."""
        if self.low is None or self.high is None:
            return self.impact is not None
        return self.low <= limit < self.high


@dataclass(frozen=True)
class KeptModel:
    """A run whose final weights are in a `file` of the run folder."""

    seed: int
    attack: str
    rule: str
    file: str


@dataclass(frozen=True)
class BackdoorRecord:
    """A study's backdoor, with its classes by name. It holds if no attack adds over `acceptable_success`.

    Some test samples are shown clean and stamped: images in a `picture`, which is a PNG in Base64, and
    other data as the `changes` to each column.
    """

    target: str
    source: str | None
    trigger: str
    share: float
    start: int
    stop: int | None
    acceptable_success: float
    picture: str | None = None
    changes: dict[str, list[tuple[str, str]]] = field(default_factory=dict)


@dataclass(frozen=True)
class PrivacyRecord:
    """A study's [privacy], with the `noise` that was added and the `epsilon` that one whole run spends.

    The clip is a distance between weights if it is `of_moves`, and otherwise the length of a gradient.
    """

    clip: float | None
    noise: float | None
    epsilon: float | None
    delta: float
    where: Literal["client", "server"]
    secure_sum: int
    of_moves: bool

    @property
    def noise_on_server(self) -> bool:
        return bool(self.noise) and self.where == "server"

    def deployed(self, learning_rate: float) -> dict[str, Any]:
        """For strategy.json. A client's weights move by `update_scale` times the update that is clipped."""
        terms = {key: value for key, value in vars(self).items() if value is not None and key != "of_moves"}
        return terms | {"update_scale": 1.0 if self.of_moves else learning_rate}


@dataclass(frozen=True)
class Point:
    """One setting of a study, with every default filled in. A study without a sweep has one.

    Defences are chosen on `seeds`, and the `winner` is confirmed on `fresh_seeds`. A defence left the race
    once it could not beat the winner by the `margin`. The game on foreseen harm has the `planners` as
    rows besides the `attacks`. `commonest_share` is the test accuracy of always guessing one class.
    If the winner uses root data, `root_twins` leads from each attack that is tuned to such a rule to the same
    attack under the other assumption about what attackers know of that data. Losses are in the units of the
    `yardstick`. `server` is what a deployment needs of the server's optimiser, if that is not a plain step.
    An attack in `stopped_after` met the winner on only the first so many fresh seeds.
    """

    swept: dict[str, Any]
    data: str
    fingerprint: str
    setting: dict[str, Any]
    n: int
    h: int
    seeds: list[int]
    columns: list[Column]
    attacks: list[str]
    defenses: list[Defense]
    responses: list[BestResponse] = field(default_factory=list)
    search: Search = "listed"
    fresh_seeds: list[int] = field(default_factory=list)
    winner: str | None = None
    margin: float | None = None
    planners: list[str] = field(default_factory=list)
    harm_responses: list[BestResponse] = field(default_factory=list)
    commonest_share: float | None = None
    acceptable_loss: float = ACCEPTABLE_LOSS
    verdict: Conclusion = "inconclusive"
    doubt: Doubt | None = None
    root_twins: dict[str, str] = field(default_factory=dict)
    yardstick: Yardstick = field(default_factory=Yardstick)
    rarest_class: RareClass | None = None
    rate_trials: list[RateTrial] = field(default_factory=list)
    server: dict[str, Any] | None = None
    models: list[KeptModel] = field(default_factory=list)
    backdoor: BackdoorRecord | None = None
    pilot: Pilot | None = None
    # The clients of recorded rounds that an audit found to look wrong.
    flagged: list[str] = field(default_factory=list)
    # The labels of the rules that a sweep left out here, each with the reason.
    not_admitted: dict[str, str] = field(default_factory=dict)
    stresses: list[Stress] = field(default_factory=list)
    stopped_after: dict[str, int] = field(default_factory=dict)
    privacy: PrivacyRecord | None = None

    def seeds_of(self, attack: str, seeds: list[int]) -> list[int]:
        """Those of these seeds on which the attack is to be trained."""
        spared = set(self.fresh_seeds[self.stopped_after.get(attack, len(self.fresh_seeds)) :])
        return [seed for seed in seeds if seed not in spared]

    def spelt_out(self, label: str, varying: Container[str] = ()) -> str:
        """A rule's label with this point's values for its placeholders. Those still `varying` are named."""
        for key, value in self.swept.items():
            label = label.replace(f"{{{key}}}", key if key in varying else str(value))
        return label

    @property
    def guess(self) -> float | None:
        """The test score of a model that ignores its inputs, if it is known."""
        if self.yardstick.name == "accuracy":
            return self.commonest_share and 100 * self.commonest_share
        return self.yardstick.guess

    @property
    def breaking_point(self) -> tuple[int | None, int | None]:
        """The fewest attackers tried who cost too much come second, after the most below that who did not."""
        losses = {each.byzantine: each.impact for each in self.stresses if each.impact is not None}
        breaks_at = min(
            (count for count, loss in losses.items() if loss > self.acceptable_loss), default=None
        )
        return max(
            (count for count in losses if breaks_at is None or count < breaks_at), default=None
        ), breaks_at

    @property
    def hides_rare_classes(self) -> bool:
        return self.yardstick.name == "accuracy" and (self.commonest_share or 0) >= UNEVEN_SHARE

    def rate_of(self, rule: str) -> float | None:
        """The learning rate that was chosen for this rule, if one was."""
        return next((each.rate for each in self.rate_trials if each.chosen and each.rule == rule), None)

    @property
    def knows_root(self) -> bool:
        return self.setting.get("knows_root", True)

    @property
    def recorded(self) -> bool:
        """Whether α was measured on a user's recorded updates, with no training."""
        return "recorded_rounds" in self.setting

    def responses_on(self, measure: Measure) -> list[BestResponse]:
        return self.responses if measure == "alpha" else self.harm_responses

    def listed_only(self) -> "Point":
        """Without the rows that only the games on unattacked training have."""
        return replace(self, responses=[], planners=[], harm_responses=[])

    def with_responses(self, measure: Measure, responses: list[BestResponse]) -> "Point":
        return replace(self, **{"responses" if measure == "alpha" else "harm_responses": responses})

    @property
    def rules(self) -> list[str]:
        return [column.rule for column in self.columns]

    @property
    def name(self) -> str:
        return assignments(self.swept)


@dataclass(frozen=True)
class Record:
    """How a study was run. `left_out` has the swept values at which a sweep admitted none of its rules."""

    command: Command
    study: dict[str, Any]
    versions: dict[str, str]
    device: str
    points: list[Point]
    left_out: list[dict[str, Any]] = field(default_factory=list)
