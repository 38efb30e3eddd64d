"""Find the best step along a few rays, for an objective that may jump."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..core.fixed import shapes_are_fixed, shared

CAP = 1e6
# Steps are in units of √v. The first grid is fine where rules change their minds, and off round numbers,
# where small examples tie.
_GRID = np.concatenate([np.geomspace(0.0397, 12.1, 16), [36.7, 301.3, 1e4, CAP]])
# Each refinement takes the most promising intervals, as many as there are rays and a few spare, and puts
# this many new steps in each.
_REFINEMENTS = ((2, 5), (0, 7), (0, 6))
# Among steps this close to the best, the shortest wins: on a plateau a longer one only draws attention.
_PLATEAU = 1e-4
# A step and its ray are kept as one sortable key: ray · _STRIDE + log(step).
_STRIDE = 64.0

Objective = Callable[[Tensor, Tensor], Tensor]


@shared(32)
def _first_keys(rays: int, device: torch.device) -> Tensor:
    return torch.as_tensor((np.arange(rays)[:, None] * _STRIDE + np.log(_GRID)).ravel(), device=device)


@shared(32)
def _fractions(count: int, device: torch.device) -> Tensor:
    return torch.as_tensor(np.arange(1, count + 1) / (count + 1), device=device)


def _decode(keys: Tensor) -> tuple[Tensor, Tensor]:
    rays = (keys / _STRIDE).round()
    return rays.long(), keys.sub(rays, alpha=_STRIDE).exp()


def best_steps(objective: Objective, rays: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The best step on each ray, and its value. `objective(rays, steps)` scores a batch of candidates.

    Effort goes to the rays that may hold the overall best. Only a lone run on a CPU, where reading a value is
    free, stops early. Elsewhere nothing is read back to the host.
    """
    keys = _first_keys(rays, device)
    values = objective(*_decode(keys))
    for spare, count in _REFINEMENTS:
        promise = _promise(keys, values)
        if keys.is_cpu and not shapes_are_fixed() and not _may_hide_a_peak(values, promise):
            break
        chosen = promise.topk(max(rays, 2) + spare).indices[:, None]
        new = keys[chosen].lerp(keys[chosen + 1], _fractions(count, device)).flatten()
        keys, order = torch.cat([keys, new]).sort()
        values = torch.cat([values, objective(*_decode(new))])[order]
    ray, steps = _decode(keys)
    by_ray = torch.where(ray == torch.arange(rays, device=device)[:, None], values.nan_to_num(0), -1.0)
    best = by_ray.amax(1)
    shortest = (by_ray >= best[:, None] * (1 - _PLATEAU)).byte().argmax(1)
    return steps[shortest], best


def _may_hide_a_peak(values: Tensor, promise: Tensor) -> bool:
    """Whether the objective falls anywhere that could matter. If not, the best step is on a plateau."""
    heights = values.numpy()
    falls = heights[1:] < heights[:-1] * (1 - _PLATEAU)
    return bool((falls & (promise.numpy() >= 0.98 * heights.max())).any())


def _promise(keys: Tensor, values: Tensor) -> Tensor:
    """What each interval might hold: its far end, or the growth that led into it, kept up to that end.

    The objective rises with the square of the step while attackers are let in, and drops where they are shut
    out, so the best point usually lies just before a drop.
    """
    widths = keys.diff()
    power = (values.log().diff() / widths).nan_to_num(0).clamp(0, 2)
    within_ray = widths < _STRIDE / 2
    incoming = torch.where(within_ray, power, 2.0).roll(1)
    promise = (values[:-1] * (incoming * widths).exp()).maximum(values[1:]).nan_to_num(0)
    # Rays often tie exactly, and a slight preference for early keys keeps rounding from choosing among them.
    return promise * within_ray * (1 - 1e-5 * keys[:-1])
