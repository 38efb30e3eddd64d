"""Every attack against every rule: the payoff matrix."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .aiming import forged_through_channel
from .attacks import Attack, Memory
from .attacks.base import expected
from .attacks.blind import NoAttack
from .attacks.scene import Round, Scene
from .attacks.suite import default_attacks
from .calls import checked_scene
from .core.arrays import as_count, as_rows
from .core.names import Named
from .core.state_dicts import StateDicts, holds_state_dicts
from .core.streams import Stream
from .engine.trajectory import MeasuredRound
from .geometry.poisoned import candidates_at_once
from .geometry.updates import Updates
from .geometry.vectors import Vector
from .rules import Rule
from .rules.base import ServerModel
from .server import Server

# Raised whenever a change alters how a payoff is measured, so that stored results are computed again.
REVISION = 1
# A capped attack is 10⁶√v long. A rule that lets even 10⁻⁴ of it through is following it without bound.
_UNBOUNDED_ALPHA = 1e4
# A crowded round counts for at most this. Past it a run is wrecked anyway, and a rule that is wrecked less
# often must not lose for being wrecked further.
_WRECKED = 1e4
# Forged vectors are scored together, up to this many numbers at once.
_BATCH_ELEMENTS = 1 << 24

# What is measured of each cell in each round. The last two need rounds from training.
_MEASURES = ("alpha", "inner_product", "unbounded", "alpha_within_f", "harm")
_NO_WORST_CASE = (
    "These payoffs are no worst case. Updates come with no model, so no attack here plans ahead, and one "
    "that does can cost ten times the accuracy. A study with data trains each defence against `lookahead`."
)

N = TypeVar("N", bound=Named)


@dataclass(frozen=True, eq=False)
class Payoff:
    """What `estimate_payoff` returns: tables with a row for each attack and a column for each rule.

    Attributes:
        alpha (pd.DataFrame): ‖Q − μ‖²/v, averaged over the rounds and over a mix's draw.
        inner_product (pd.DataFrame): ⟨Q, μ⟩, averaged alike.
        unbounded (pd.DataFrame): The cells that only the cap on an attack's length kept finite.

    Examples:
        >>> from byzgame.simulate import estimate_payoff
        >>> rounds = [[[1.0], [2], [4]]]
        >>> payoff = estimate_payoff(rounds, rules=["mean", "median"], attacks=["she(mean)"], h=1)
        >>> payoff.unbounded.to_numpy()
        array([[ True, False]])
    """

    _attacks: list[str]
    _rules: list[str]
    _cells: np.ndarray
    _per_round: dict[str, list[float]]

    def _table(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(
            values, pd.Index(self._attacks, name="attack"), pd.Index(self._rules, name="rule")
        )

    @cached_property
    def alpha(self) -> pd.DataFrame:
        return self._table(self._cells[..., 0].mean(0))

    @cached_property
    def inner_product(self) -> pd.DataFrame:
        return self._table(self._cells[..., 1].mean(0))

    @cached_property
    def unbounded(self) -> pd.DataFrame:
        return self._table(self._cells[..., 2].max(0) > 0)

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """One line for each round, attack and rule, with that round's `spread` (v) and `mean_norm` (‖μ‖)."""
        labels = [self._per_round["round"], self._attacks, self._rules]
        index = pd.MultiIndex.from_product(labels, names=["round", "attack", "rule"])
        table = pd.DataFrame(self._cells.reshape(len(index), -1), index, _MEASURES[: self._cells.shape[-1]])
        for key in ("spread", "mean_norm"):
            table[key] = np.repeat(self._per_round[key], len(self._attacks) * len(self._rules))
        return table.astype({"unbounded": bool}).reset_index()

    def __repr__(self) -> str:
        return f"Payoff over {len(self._cells)} rounds, alpha:\n{self.alpha}\n{_NO_WORST_CASE}"


def estimate_payoff(
    rounds: Iterable[Any],
    *,
    rules: Sequence[str | Rule | Callable[..., Any]],
    attacks: Sequence[str | Attack | Callable[..., Any]] | None = None,
    h: int,
    f: int | None = None,
    seed: int | None = 0,
) -> Payoff:
    """Play every attack against every rule on rounds of honest updates.

    No attack can plan ahead without a model, so a warning says that the result is no worst case.

    Args:
        rounds: The m × d honest updates of each round. They are read one at a time.
        rules: Names or functions.
        attacks: Names or functions. By default it is the usual suite, less the attacks that need training
            data.
        h: How many attackers join each round.
        f: How many attackers the rules are told to expect. It is h by default.
        seed: The seed of random rules and attacks.

    Returns:
        The tables of payoffs.

    Examples:
        >>> from byzgame.simulate import estimate_payoff
        >>> payoff = estimate_payoff([[[1.0], [2], [3]]], rules=["mean"], attacks=["ipm(epsilon=1)"], h=1)
        >>> payoff.alpha.round(2).to_dict()
        {'mean': {'ipm(epsilon=1)': 1.5}}
    """
    payoff = measure_payoff(rounds, rules=rules, attacks=attacks, h=h, f=f, seed=seed, batched=True)
    warnings.warn(_NO_WORST_CASE, stacklevel=2)
    return payoff


def measure_payoff(
    rounds: Iterable[Any],
    *,
    rules: Sequence[str | Rule | Callable[..., Any]],
    attacks: Sequence[str | Attack | Callable[..., Any]] | None,
    h: int,
    f: int | None,
    seed: int | None,
    batched: bool = False,
) -> Payoff:
    """`estimate_payoff`. Unless attacks are `batched`, a cell has the same bits whatever else is listed."""
    h = as_count(h, "h")
    f = h if f is None else as_count(f, "f")
    columns = _labelled(Rule, rules)
    if attacks is None:
        attacks = [attack for attack in default_attacks(list(columns.values())) if not attack.needs_model]
    rows = _labelled(Attack, attacks)
    grid = [
        [attack.tuned_to(rule) if h else NoAttack() for rule in columns.values()] for attack in rows.values()
    ]
    played = list(dict.fromkeys(attack for row in grid for attack in row))
    places = np.array([list(map(played.index, row)) for row in grid]), np.arange(len(columns))
    stream = Stream.from_seed(seed)
    memories: list[Memory] = [{} for _ in played]
    cells, per_round = [], {"round": [], "spread": [], "mean_norm": []}
    for given in rounds:
        position = len(cells)  # Not `enumerate`, which would hold on to the last round.
        round = given if isinstance(given, Round) else _round_of(given, f"round {position}")
        if round.number is None:
            round = replace(round, number=position)
        scene = checked_scene(round, played, columns.values(), h, f, stream.child("payoff", position))
        batch = (
            max(1, min(_BATCH_ELEMENTS // round.honest.shape[1], candidates_at_once(scene.n)))
            if batched
            else 1
        )
        measure = _play_in_full if isinstance(round, MeasuredRound) else play
        cells.append(measure(scene, played, list(columns.values()), memories, batch).cpu().numpy()[places])
        per_round["round"].append(round.number)
        per_round["spread"].append(float(scene.honest.spread))
        per_round["mean_norm"].append(float(scene.honest.mean_length))
        # Let go of this round before the next one is read.
        del given, round, scene
    if not cells:
        raise ValueError("there are no rounds to measure the payoff on")
    return Payoff(list(rows), list(columns), np.stack(cells), per_round)


def _round_of(updates: Any, what: str) -> Round:
    if not holds_state_dicts(updates):
        return Round(as_rows(updates, what))
    given = StateDicts(updates, what)
    return Round(given.rows, server_model=ServerModel(shapes=tuple(given.model()["shapes"])))


def _labelled(kind: type[N], items: Sequence[str | N | Callable[..., Any]]) -> dict[str, N]:
    if isinstance(items, str | Named) or callable(items) or len(items) == 0:
        raise ValueError(f"{kind.kind}s must be a list with at least one {kind.kind} in it")
    labels = [item if isinstance(item, str) else str(kind.parse(item)) for item in items]
    for label, count in Counter(labels).items():
        if count > 1:
            raise ValueError(f"the {kind.kind} {label!r} is listed twice")
    return dict(zip(labels, map(kind.parse, items), strict=True))


def _play_in_full(
    scene: Scene, attacks: list[Attack], rules: list[Rule], memories: list[Memory], batch: int
) -> Tensor:
    """All the `_MEASURES`. α and the harm count the rounds with too many attackers at their frequency."""
    round, before = scene.round, list(memories)
    assert isinstance(round, MeasuredRound)
    cells = play(scene, attacks, rules, memories, batch, round.harm_slope)
    cells = torch.cat([cells[:, :, :3], cells[:, :, :1], cells[:, :, 3:]], 2)
    if (crowded := round.crowded) is not None:
        h, stream = scene.n - len(crowded.honest), scene.context("crowded").stream
        rare = play(Scene(crowded, h, scene.f, stream), attacks, rules, before, batch, round.harm_slope)
        for usual, too_many in ((cells[:, :, 0], rare[:, :, 0]), (cells[:, :, 4:], rare[:, :, 3:])):
            usual.mul_(1 - round.crowded_chance).add_(
                too_many.clamp(-_WRECKED, _WRECKED), alpha=round.crowded_chance
            )
        cells[:, :, 2] = cells[:, :, 2].maximum(rare[:, :, 2])
    return cells


def play(
    scene: Scene,
    attacks: list[Attack],
    rules: list[Rule],
    memories: list[Memory],
    batch: int,
    harm_slope: Tensor | None = None,
) -> Tensor:
    """attacks × rules × (α, ⟨Q, μ⟩, unbounded) for one round, then the harm if its slope is given."""
    scored = [0, 1] if harm_slope is None else [0, 1, 3]
    cells = scene.honest.spread.new_zeros(len(attacks), len(rules), len(scored) + 1)
    for places, updates in _forged_rounds(scene, attacks, memories, batch, capped=cells[:, :, 2]):
        scores = torch.stack([_score(scene, updates, rule, harm_slope) for rule in rules], 1)
        for measure, score in zip(scored, scores.unbind(2), strict=True):
            cells[places, :, measure] = score
    cells[:, :, 2] *= cells[:, :, 0] > _UNBOUNDED_ALPHA
    return cells


def _forged_rounds(
    scene: Scene, attacks: list[Attack], memories: list[Memory], batch: int, capped: Tensor
) -> Iterator[tuple[list[int], Updates]]:
    """Batches of attacked rounds, with the places of their attacks. Fills `capped` and renews `memories`."""
    copies: dict[int, Tensor] = {}
    for place, attack in enumerate(attacks):
        forgery = forged_through_channel(attack, scene, memories[place])
        memories[place], capped[place] = forgery.memory, forgery.capped
        if forgery.weights is None or scene.round.channel:
            yield [place], forgery.received(scene, "server")
        else:
            copies[place] = forgery.weights
    for start in range(0, len(copies), batch):
        places = list(copies)[start : start + batch]
        weights = torch.stack([copies[place] for place in places])
        yield places, scene.with_copies(Vector(scene.honest.span, weights))


def _score(scene: Scene, updates: Updates, rule: Rule, harm_slope: Tensor | None) -> Tensor:
    honest, mean = scene.honest, scene.honest.mean_in(updates.span)
    draws = Server(rule).step(updates, scene.context("server")).draws
    error = expected(draws, lambda output: output.squared_distance(mean))
    # With identical honest updates v is 0, and an error that is only rounding must count as 0/0 = 0.
    rounding = (scene.n * torch.finfo(updates.span.dtype).eps * honest.mean_length).square()
    alpha = torch.where((honest.spread == 0) & (error <= rounding), 0.0, error / honest.spread)
    scores = [alpha, expected(draws, lambda output: output.dot(mean))]
    if harm_slope is not None:
        scores.append(
            expected(
                draws, lambda output: (output.values - honest.mean_values).double() @ harm_slope.double()
            )
        )
    return torch.stack(scores, 1)
