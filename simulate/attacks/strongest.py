"""The strongest attack that we know how to find against a given rule."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from ..core.arguments import MAX_COUNT, Range
from ..rules.coordinatewise import Trimming
from .base import Forgery, Memory, Tuned, harm_of, length_of
from .frame import Frame
from .scene import Scene
from .search import CAP, best_steps
from .she import She

# In radians: the turn that measures a slope, and the turns that are tried along a gradient.
_PROBE = 0.05
_TURNS = (0.03, 0.08, 0.2, 0.45, 0.9)
# The best step is often at the very edge of selection, where rounding would decide.
_MARGIN = 1 - 2e-4
_FINALISTS = 3


@dataclass(frozen=True)
class Strongest(Tuned, name="strongest"):
    """The update that moves F furthest from μ: exact for `median` and `trmean`, else an ascent from `she`.

    Needs: honest updates, F
    Cost: nd log² n if exact; else about 20n calls of F a step, in batches
    Source: ours
    """

    RUN_BY_RUN = "its ascent reads each step's harm to choose the next"

    steps: Annotated[int, Range(ge=0, le=MAX_COUNT)] = 8

    def choose(self, scene: Scene, memory: Memory) -> Forgery:
        honest, rule = scene.honest, self.rule
        if isinstance(rule, Trimming) and scene.h <= rule.trimmed(scene.n, scene.f):
            # Each coordinate of the output rises with the attackers' values, up to the honest extremes.
            worst = _Ascent(self, scene).worse_side(honest.rows.amin(0), honest.rows.amax(0))
            return Forgery(rows=worst.expand(scene.h, -1))
        start = She(rule).forge(scene, {})
        if start.capped or honest.spread == 0:
            return start
        ascent = _Ascent(self, scene)
        ascent.begin(start)
        for step in range(self.steps):
            if not ascent.best.capped:
                ascent.climb(step)
        return ascent.best


class _Ascent:
    """Keeps the best forgery so far. Directions are searched in batches, and judged by their best step."""

    def __init__(self, attack: Strongest, scene: Scene) -> None:
        self._attack, self._scene, self._mean = attack, scene, scene.honest.mean_values
        self._scale = scene.honest.spread.sqrt()
        self.best, self._harm = Forgery(), -math.inf

    def _outputs(self, sent: Tensor) -> list[tuple[float | Tensor, Tensor]]:
        """Each output less μ, with its chance, if all attackers send this."""
        updates = self._scene.with_rows(sent.expand(self._scene.h, -1))
        outcomes = self._attack.outcomes(self._scene, updates)
        return [(chance, (output.vector.values[0] - self._mean) / self._scale) for chance, output in outcomes]

    def worse_side(self, low: Tensor, high: Tensor) -> Tensor:
        """In each coordinate, whichever of the two moves the output further from μ."""
        below, above = (
            torch.stack([chance * error.square() for chance, error in self._outputs(side)]).sum(0)
            for side in (low, high)
        )
        return torch.where(above > below, high, low)

    def _consider(self, forgery: Forgery) -> None:
        """Keep the forgery if it is better, as the server would receive it."""
        updates = forgery.received(self._scene)
        outcomes = self._attack.outcomes(self._scene, updates)
        harm = float(harm_of(outcomes, self._scene.honest.mean_in(updates.span)))
        if harm > self._harm or self._harm == -math.inf:
            self.best, self._harm = forgery, harm

    def _offset(self) -> Tensor:
        return self.best.values(self._scene)[0] - self._mean

    def begin(self, start: Forgery) -> None:
        """Try the start, the worse side of each coordinate, and the line through each honest update."""
        scene, mean = self._scene, self._mean
        self._consider(start)
        rows, std = scene.honest.rows, scene.honest.span.extra[1]
        reach = std * length_of(self._offset()) / length_of(std)
        sides = (self.worse_side(rows.amin(0), rows.amax(0)), self.worse_side(mean - reach, mean + reach))
        frame = Frame(scene, sides[0] - mean, sides[1] - mean, self._attack.rule.sketchable)
        rays = torch.cat([frame.given, frame.clients, -frame.clients])
        steps, harm = best_steps(
            lambda ray, step: self._harms(frame, rays[ray], step), len(rays), rays.device
        )
        self._try(frame, rays, steps, harm)
        if not self._attack.rule.robust:
            # Such a rule may shut out copies and still let in attackers that differ.
            generator = scene.context("attacker", "scatter").stream.torch(rows.device)
            noise = rows.new_empty(scene.h, len(mean)).normal_(generator=generator)
            self._consider(Forgery(rows=mean + noise * (CAP * self._scale / len(mean) ** 0.5), capped=True))

    def _gradient(self, offset: Tensor, error_only: bool) -> Tensor:
        """The harm's gradient in the coordinates, while the rule selects the same clients.

        It is Jᵀe, for the output's error e and its Jacobian J. J is symmetric, or nearly, in the rules that
        treat coordinates alone or weigh whole updates, so one finite difference along e gives it.
        """
        sent = self._mean + offset * 0.99
        before = self._outputs(sent)
        error = torch.stack([chance * error for chance, error in before]).sum(0).to(offset.dtype)
        if error_only:
            return error
        nudge = (error * (0.005 * length_of(offset) / length_of(error))).nan_to_num(0, 0, 0)
        pairs = zip(before, self._outputs(sent + nudge), strict=True)
        return (
            torch.stack([chance * (new - old) for (chance, old), (_, new) in pairs]).sum(0).to(offset.dtype)
        )

    def climb(self, step: int) -> None:
        """Turn the direction along two gradients: in the coordinates, and in the honest updates' span."""
        offset = self._offset()
        gradient = self._gradient(offset, error_only=step % 2 == 1)
        frame = Frame(self._scene, offset, gradient, self._attack.rule.sketchable)
        ahead, length = frame.given[0], (length_of(offset) / self._scale).clamp(min=1e-3)
        # The best step moves with the edge of selection, which only the span's gradient can feel.
        sideways = frame.across(frame.clients, ahead)
        probes = frame.unit(torch.cat([ahead[None], ahead + _PROBE * sideways]))
        _, harm = self._refine(frame, probes, length, _PROBE, levels=9)
        within, outside = frame.across(torch.stack([(harm[1:] - harm[0]) @ sideways, frame.given[1]]), ahead)
        turns = frame.across(torch.stack([within, outside, within + outside]), ahead)
        rays = frame.unit(torch.cat([math.cos(a) * ahead + math.sin(a) * turns for a in (0, *_TURNS)]))
        self._try(frame, rays, *self._refine(frame, rays, length, 0.4, levels=11))

    def _try(self, frame: Frame, rays: Tensor, steps: Tensor, harm: Tensor) -> None:
        for place in harm.argsort(descending=True, stable=True)[:_FINALISTS].tolist():
            sent = frame.values(rays[place] * steps[place] * _MARGIN)
            if sent.isfinite().all():
                self._consider(Forgery(rows=sent.expand(self._scene.h, -1), capped=steps[place] > CAP / 2))

    def _harms(self, frame: Frame, rays: Tensor, steps: Tensor) -> Tensor:
        def harms(rays: Tensor, steps: Tensor) -> Tensor:
            scene, updates = self._scene, frame.rounds(rays, steps)
            return harm_of(self._attack.outcomes(scene, updates), scene.honest.mean_in(updates.span))

        return self._scene.in_batches(harms, rays, steps).nan_to_num(0)

    def _refine(
        self, frame: Frame, rays: Tensor, step: Tensor, width: float, levels: int
    ) -> tuple[Tensor, Tensor]:
        """On each ray, the best step near this one and its harm, by a search that halves its stride."""
        steps = step.expand(len(rays))
        harm = self._harms(frame, rays, steps)
        for level in range(levels):
            factor = math.exp(width / 2**level)
            near = torch.stack([steps, steps / factor, (steps * factor).clamp(max=CAP)])
            tried = self._harms(frame, rays.repeat(2, 1), near[1:].flatten()).view(2, -1)
            harm, best = torch.cat([harm[None], tried]).max(0)
            steps = near.gather(0, best[None])[0]
        return steps, harm
