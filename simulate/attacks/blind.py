"""Attacks that need no knowledge of the honest clients."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from ..core.arguments import NonNegativeFloat
from ..core.fixed import Real, Truth
from ..core.streams import normal_rows, row_form
from .base import Attack, Forgery, Memory, chosen
from .scene import Scene


def _own_times(scene: Scene, factor: Real) -> Forgery:
    """μ stands in for the attackers' clean updates where only honest ones were recorded."""
    own = scene.round.own
    return Forgery(factor * scene.honest.mean) if own is None else Forgery(rows=factor * own)


def if_awake(awake: Truth, forge: Callable[[], Forgery], scene: Scene, memory: Memory) -> Forgery:
    """What `forge` gives. Attackers who are not awake send their clean updates, and keep their memory."""
    return chosen(awake, forge, lambda: replace(_own_times(scene, 1.0), memory=memory), scene)


def _filled(scene: Scene, value: float) -> Forgery:
    return Forgery(rows=scene.honest.rows.new_full((scene.h, scene.honest.rows.shape[1]), value))


@dataclass(frozen=True)
class NoAttack(Attack, name="none"):
    """The attackers' own clean updates.

    Needs: own data
    Cost: hd
    """

    def forge(self, scene: Scene, memory: Memory) -> Forgery:
        return _own_times(scene, 1.0)


@dataclass(frozen=True)
class SignFlip(Attack, name="sign_flip"):
    """The attackers' own clean updates times −scale.

    Needs: own data
    Cost: hd
    ByzFL: `SignFlipping` sends −μ, which is `ipm(epsilon=1)`
    """

    FREE_ARGUMENTS = ("scale",)

    scale: NonNegativeFloat = 1.0

    def forge(self, scene: Scene, memory: Memory) -> Forgery:
        return _own_times(scene, -self.scale)


@dataclass(frozen=True)
class LabelFlip(Attack, name="label_flip"):
    """Updates from training on the labels C − 1 − y.

    Needs: own data, and training
    Cost: h gradients
    ByzFL: `LabelFlipping` sends the mean of such updates
    """

    def forge(self, scene: Scene, memory: Memory) -> Forgery:
        if self.data_poisoning not in scene.round.poisoned:
            raise ValueError("label_flip needs training data, and these rounds hold only updates")
        return Forgery(rows=scene.round.poisoned[self.data_poisoning])

    @property
    def data_poisoning(self) -> str:
        return "flipped_labels"


@dataclass(frozen=True)
class Gaussian(Attack, name="gaussian"):
    """Independent N(0, sigma²) noise from each attacker.

    Needs: nothing
    Cost: hd
    ByzFL: `Gaussian`, whose default sigma is 1
    """

    FREE_ARGUMENTS = ("sigma",)

    sigma: NonNegativeFloat = 0.5

    def forge(self, scene: Scene, memory: Memory) -> Forgery:
        like, stream = scene.honest.rows, scene.context("attacker").stream
        return Forgery(rows=self.sigma * stream.for_attackers(normal_rows, like, scene.h, *row_form(like)))


@dataclass(frozen=True)
class NotANumber(Attack, name="nan"):
    """NaN in every coordinate.

    Needs: nothing
    Cost: hd
    """

    def forge(self, scene: Scene, memory: Memory) -> Forgery:
        return _filled(scene, torch.nan)


@dataclass(frozen=True)
class Infinity(Attack, name="inf"):
    """Infinity in every coordinate.

    Needs: nothing
    Cost: hd
    ByzFL: `Inf`
    """

    def forge(self, scene: Scene, memory: Memory) -> Forgery:
        return _filled(scene, torch.inf)
