"""The search of `best_steps` for an objective that is dear, and no cheaper in a batch."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from .search import CAP, Objective

CALLS = 30
# The first step on each ray, the shortest that is tried, and the widest ratio of steps that is looked into.
_FIRST, _SHORTEST, _WIDEST = 0.7, 0.05, 3.0
# An interval is not split once its ends are this close. The objective then differs by under 3% across it.
_FINEST = 1.012
# The share of its growth that the objective is hoped to keep up, and the growth hoped for before a fall.
_HOPE, _BEFORE_A_FALL = 0.4, 0.1
_CHALLENGE, _SAME = 1.05, 1e-4

# The objective at each step that was tried on a ray.
Tried = dict[float, float]


def best_steps_frugally(objective: Objective, rays: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The best step on each ray and its value, from at most CALLS candidates, each chosen from the last."""
    calls = 0

    def value(ray: int, step: float) -> float:
        nonlocal calls
        calls += 1
        steps = torch.tensor([step], dtype=torch.float64, device=device)
        return float(objective(torch.tensor([ray], device=device), steps).nan_to_num(0))

    limits = [value(ray, CAP) for ray in range(min(2, rays))]
    # A rule that shuts out far attackers gives the same output whichever way they went.
    shuts_out = math.isclose(limits[0], limits[-1], rel_tol=_SAME / 100)
    limits += [limits[0] if shuts_out else value(ray, CAP) for ray in range(2, rays)]
    tried = [{_FIRST: value(ray, _FIRST), CAP: limit} for ray, limit in enumerate(limits)]
    while calls < CALLS:
        leader = max(map(_shortest_best, tried), key=lambda found: found[1])
        options = [
            (hope, -ray, step) for ray in range(rays) for hope, step in _next_steps(tried[ray], *leader)
        ]
        if not options:
            break
        _, ray, step = max(options)
        tried[-ray][step] = value(-ray, step)
    steps, values = torch.tensor(list(map(_shortest_best, tried)), dtype=torch.float64, device=device).T
    return steps, values


def _shortest_best(tried: Tried) -> tuple[float, float]:
    best = max(tried.values())
    return min(step for step, value in tried.items() if value >= best * (1 - _SAME)), best


def _next_steps(tried: Tried, best_step: float, best: float) -> Iterator[tuple[float, float]]:
    """The steps worth trying on a ray, each after the value that might be found near it."""
    steps, values = zip(*sorted(tried.items()), strict=True)
    settled = [math.isclose(value, values[-1], rel_tol=_SAME) for value in values]
    if steps[0] > _SHORTEST and (settled[0] or values[0] >= values[1]):
        hope = (1 + _HOPE if settled[0] else 1 + _BEFORE_A_FALL) * min(1, 1.5 * steps[0] / _FIRST) ** 0.5
        yield values[0] * hope, steps[0] / _WIDEST**0.5
    for i in range(len(steps) - 1):
        if settled[i] or (ratio := min(steps[i + 1] / steps[i], _WIDEST)) < _FINEST:
            continue
        power = 2.0
        if i and min(values[i - 1 : i + 1]) > 0:
            power = min(2, max(0, math.log(values[i] / values[i - 1], steps[i] / steps[i - 1])))
        if _CHALLENGE * steps[i] < best_step < steps[i + 1] / _CHALLENGE:
            # This ray might be let in as far as the leading one, and one step just past there tells.
            yield min(values[i] * (best_step / steps[i]) ** power, _CHALLENGE * best), best_step * _FINEST**2
        falls_next = i + 2 < len(steps) and values[i + 2] < values[i + 1]
        promise = max(
            values[i] * ratio ** (_HOPE * power), falls_next * values[i + 1] * ratio**_BEFORE_A_FALL
        )
        yield promise, steps[i] * ratio**0.5
