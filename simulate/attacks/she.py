"""The attack of Shejwalkar and Houmansadr: the most harmful point on a line through the honest mean."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from ..geometry.honest import DIRECTIONS, Direction
from ..geometry.vectors import Span, Vector
from .base import Forgery, Memory, Tuned, harm_of
from .frugal import best_steps_frugally
from .scene import Scene
from .search import CAP, best_steps

# Rays that look best on the sketch are compared on all coordinates.
_FINALISTS = 2
# From this many coordinates on, a rule that takes candidates in turn is given few of them.
FRUGAL_FROM = 10_000
# The revision of results against such a rule. The first gave it as many as any other.
FRUGAL_REVISION = 2


@dataclass(frozen=True)
class She(Tuned, name="she"):
    """μ + γp, with the γ of either sign that moves F furthest from μ.

    Needs: honest updates, F
    Cost: up to 4 batches of calls of F
    Source: Shejwalkar and Houmansadr, 2021
    ByzFL: `Optimal_ALittleIsEnough` is direction 'std', `Optimal_InnerProductManipulation` 'unit'
    """

    direction: Direction | Literal["best"] = "best"

    def choose(self, scene: Scene, memory: Memory) -> Forgery:
        honest, rays = scene.honest, scene.honest.directions
        if self.direction != "best":
            rays = rays[DIRECTIONS.index(self.direction), None]
        rays, mean = torch.cat([rays, -rays]) * honest.spread.sqrt(), honest.mean
        frugal = self.rule.takes_rounds_in_turn and honest.rows.shape[1] >= FRUGAL_FROM
        span = honest.search_span(self.rule.sketchable and not frugal)
        estimated = False

        def harms(span: Span, candidates: Tensor) -> Tensor:
            """The expected ‖F − μ‖² of each candidate."""
            nonlocal estimated
            outcomes = self.outcomes(scene, scene.with_copies(Vector(span, candidates)))
            dense = self.rule.needs_root or any(out.vector.in_span is None for _, out in outcomes)
            estimated = dense and span is not honest.span
            return harm_of(outcomes, honest.mean_in(span))

        def objective(ray: Tensor, step: Tensor) -> Tensor:
            candidates = mean.addcmul(rays.index_select(0, ray), step.unsqueeze(1))
            return scene.in_batches(partial(harms, span), candidates)

        steps, harm = (best_steps_frugally if frugal else best_steps)(objective, rays.shape[0], span.device)
        if estimated:
            if rays.shape[0] > _FINALISTS:
                # Rays often tie at the cap, and then the earlier ones go through.
                ranks = harm * (1 - 1e-5 * torch.arange(len(harm), device=harm.device))
                finalists = ranks.argsort(descending=True, stable=True)[:_FINALISTS].sort().values
                steps, rays = steps.index_select(0, finalists), rays.index_select(0, finalists)
            harm = scene.in_batches(partial(harms, honest.span), mean.addcmul(rays, steps.unsqueeze(1)))
        # The first ray that is as good as any: rounding must not decide between γ and −γ.
        winner = (harm >= harm.max() * (1 - 1e-4)).byte().argmax(0, keepdim=True)
        step = steps.index_select(0, winner)[0]
        return Forgery(mean.addcmul(rays.index_select(0, winner)[0], step), capped=step > CAP / 2)
