"""Clipping, noise and the count of the privacy spent, in a deployed server."""

import inspect
import secrets
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from logging import getLogger
from pathlib import Path
from typing import Any

import torch
from flwr.app import Message, MessageType
from flwr.serverapp.strategy.dp_adaptive_clipping import DifferentialPrivacyAdaptiveBase
from flwr.serverapp.strategy.dp_fixed_clipping import DifferentialPrivacyFixedClippingBase
from pydantic import ValidationError
from torch import Tensor

from ...analysis.report.privacy.client_mod import client_mod
from ...simulate import Rule
from ...simulate.channel import LengthLimit, SecureSum
from ...simulate.privacy.accounting import epsilon_after, noise_needed
from ...simulate.privacy.terms import Privacy
from ...simulate.rules.sensitivity import damping
from ...simulate.state_files import read_state, write_state
from ..io.strategy import SavedPrivacy
from .replies import GlobalModel

_log = getLogger("flwr")
# An update with all its noise is taken for one without with this chance at most.
_FALSE_ALARM = 1e-9


def terms_of(given: Mapping[str, Any] | None, saved: SavedPrivacy | None) -> Privacy:
    """An argument replaces all that a strategy file says."""
    if given is None:
        return (saved or SavedPrivacy()).between_weights()
    try:
        return SavedPrivacy.model_validate(
            dict(given) if isinstance(given, Mapping) else given
        ).between_weights()
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(
            f"{'.'.join(map(str, ('privacy', *problem['loc'])))} is wrong: {problem['msg']}. Give a "
            'dictionary such as {"clip": 1.0, "epsilon": 8.0, "where": "server"}.'
        ) from None


class PrivacyKeeper:
    """Holds a server to its terms. `rule` is the one to deploy, and `rounds` counts them by their chance."""

    def __init__(self, terms: Privacy, rule: Rule) -> None:
        self.terms, self.rule, self.rounds = terms, rule, Counter[float]()
        self._ledger: Path | None = None
        self._clients_add_noise = False
        if terms.where == "client" and terms.epsilon and terms.noise is None:
            raise ValueError(
                "the clients must know their noise before the first round, so give privacy.noise, or deploy "
                'the strategy.json of a study with that epsilon. The server adds it with "where": "server".'
            )
        if terms.secure_sum > 1:
            SecureSum(terms.secure_sum).check(rule, terms.secure_sum * rule.fewest_updates(0), 0)
            self.rule = SecureSum(terms.secure_sum).around(rule)
            _log.warning(
                "the rule gets the means of groups of %d, as under a secure sum. But the server forms them "
                "itself, and sees every update.",
                terms.secure_sum,
            )
        self.noisy = bool(terms.noise or (terms.noise is None and terms.epsilon))
        self.on_server = self.noisy and terms.where == "server"
        if self.on_server:
            damping(self.rule, self.rule.fewest_updates(0), 0)

    def __str__(self) -> str:
        terms = self.terms
        if not self.noisy:
            return f"none, with updates clipped to {terms.clip:g}" if terms.clip else "none"
        budget = f", until ε = {terms.epsilon:g} is spent" if terms.epsilon else ""
        adding = "the server clips and adds noise" if self.on_server else f"clients must use {self._mod}"
        return f"{adding}{budget}"

    @property
    def _mod(self) -> str:
        return client_mod(self.terms.sigma, self.terms.clip or 0, self.terms.delta)

    @property
    def spent(self) -> float:
        return self._epsilon(self.rounds)

    def _epsilon(self, rounds: Counter[float]) -> float:
        return epsilon_after(self.terms.noise or 0, tuple(sorted(rounds.items())), self.terms.delta)

    def keep_ledger(self, path: Path, resumed: bool) -> None:
        """One count covers all of a folder's rounds, so its noise cannot come, go or change."""
        saved = read_state(path) if path.exists() else None
        noise = self.terms.noise or (saved and self.noisy and saved["noise"]) or None
        then = (saved["noise"], saved["where"]) if saved else None
        if (saved or resumed) and then != ((noise, self.terms.where) if self.noisy else None):
            had = f"the noise {then[0]:g} on the {then[1]}" if then else "no noise"
            raise ValueError(
                f"the rounds in {path.parent} had {had}, and one ε must cover them all. Keep that privacy, "
                "or use a new folder."
            )
        self._ledger = path
        if saved:
            self.terms, self.rounds = replace(self.terms, noise=noise), Counter(saved["rounds"])

    def check_model(self, model: GlobalModel) -> None:
        if self.on_server and (key := model.first_statistic) is not None:
            raise ValueError(
                f"{key!r} holds statistics of the clients' data, which the noise would not cover. Use "
                "GroupNorm or LayerNorm, or leave such arrays out of the ArrayRecord."
            )

    def charged(self, messages: list[Message], connected: list[int], planned: int | None) -> list[Message]:
        """The messages to send, once their round is counted on disk. There are none if it would overspend."""
        if not (self.noisy and messages):
            return messages
        terms, chance = self.terms, min(1.0, len(messages) / len(connected))
        if terms.noise is None:
            if planned is None:
                raise ValueError("privacy.epsilon needs the number of rounds, which `start` is given")
            self.terms = replace(terms, noise=noise_needed(terms.epsilon or 0, planned, chance, terms.delta))
        rounds = self.rounds + Counter({chance: 1})
        if terms.epsilon and self._epsilon(rounds) > terms.epsilon * (1 + 1e-6):
            _log.warning("configure_train: no node trains, since that would spend over ε = %g", terms.epsilon)
            return []
        if self._ledger:
            write_state(
                self._ledger, {"noise": self.terms.noise, "where": terms.where, "rounds": dict(rounds)}
            )
        self.rounds = rounds
        # Flower samples with Python's global generator, which an app may have seeded. ε relies on chance.
        nodes = secrets.SystemRandom().sample(connected, len(messages))
        return [Message(messages[0].content, node, MessageType.TRAIN) for node in nodes]

    def bounded(self, rows: Tensor, sampled: int) -> Tensor:
        """What the rule gets of the valid updates. Under noise on the server, zeros stand in for the rest."""
        if not self.terms.clip or (self.noisy and not self.on_server):
            return rows
        rows = LengthLimit(self.terms.clip).each(rows)
        return torch.constant_pad_nd(rows, (0, 0, 0, sampled - len(rows))) if self.on_server else rows

    def check_clients(self, rows: Tensor) -> None:
        """Noise has a length that no update can hide. A first round that mostly lacks it ends the run."""
        if not self.noisy or self.on_server or not len(rows):
            return
        from scipy.stats import chi2

        shortest = self.terms.sigma * float(chi2.ppf(_FALSE_ALARM, rows.shape[1])) ** 0.5
        bare = int((torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64) < shortest).sum())
        problem = f"{bare} of {len(rows)} replies lack the noise that ε relies on. Each ClientApp needs "
        problem += f"the mod {self._mod}."
        if 2 * bare > len(rows) and not self._clients_add_noise:
            raise ValueError(problem)
        self._clients_add_noise = True
        if bare:
            _log.warning("aggregate_train: %s", problem)


def refuse_flowers_wrappers() -> None:
    """A wrapper tells the strategy inside it nothing, so it can be found only among the callers."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        caller = frame.f_locals.get("self")
        if isinstance(caller, DifferentialPrivacyFixedClippingBase | DifferentialPrivacyAdaptiveBase):
            raise ValueError(
                f"{type(caller).__name__} cannot wrap RobustStrategy. It sizes its noise for the mean, so "
                "its privacy does not hold for other rules, and one bad reply stops it. Leave it out, and "
                'pass RobustStrategy privacy={"clip": ..., "noise": ..., "where": "server"}.'
            )
