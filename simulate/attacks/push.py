"""Getting as much of one direction through a rule as the rule lets in."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..channel import Sign
from ..core.fixed import column, either, may_hold, settled, shared
from ..core.streams import Stream, normal_rows, row_form
from ..geometry.updates import Updates
from ..rules import Rule
from ..rules.step import ServerStep
from .base import expected_output
from .rays import Course, Rays
from .scene import Scene

# A rule with memory is tried on this many repeats of the round, with the best step times these factors.
_REPEATS, _RESTRAINT = 4, (0.5, 0.2)
# Its options are tried as one batch while they have at most this many rows, whose products it must hold.
_ROWS_IN_ONE_SPAN = 128
# Copies count as shut out if they move the output by less than this share of an ordinary client's pull.
_SHUT_OUT = 0.1
# Attackers who differ go these steps along the direction, and this many times as far apart.
_SCATTERED_STEPS, _SCATTER = (0.3, 2.0, 300.0), 3.0
# Where a disguise's sign opposes the direction, it keeps this share of a typical coordinate's size.
_TOKEN = 1e-3


def worth(errors: Tensor, direction: Tensor, wanted: Tensor | None) -> Tensor:
    """How far errors go along a unit direction. It peaks at `wanted` times that direction, if at all."""
    excess = 0 if wanted is None else errors.square().sum(-1) / (2 * wanted)
    return (errors @ direction - excess).nan_to_num(-torch.inf)


def best_of(options: list[Tensor], errors: list[Tensor], values: Tensor) -> tuple[Tensor, Tensor]:
    """The first option of the greatest value, and its error."""
    best, found = settled(values.argmax()), (options[0], errors[0])
    for place in range(1, len(options)):
        found = either(best == place, (options[place], errors[place]), found)
    return found


def push(rule: Rule, scene: Scene, direction: Tensor, wanted: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The h rows that give the rule's expected output the error of the greatest `worth`, and that error."""
    rays = Rays(rule, scene, direction)
    return push_from(rays, rays.best_course(wanted), wanted)


def push_from(rays: Rays, course: Course, wanted: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """As `push`, once the course for copies has been chosen."""
    rule, scene, direction = rays.rule, rays.scene, rays.direction
    mean, scale, offsets = scene.honest.mean_values, scene.honest.scale, [rays.offset(course)]
    if Sign() in scene.round.channel.stages:
        offsets.append(direction.sign() - mean)
    if rule.remembers:
        offsets += [factor * offsets[0] for factor in _RESTRAINT]
    rows = [(mean + offset).expand(scene.h, -1) for offset in offsets]
    errors = [] if rule.remembers else lasting_errors(rule, scene, rows)
    copies, scatters = len(rows), scene.attackers > 1
    if errors:
        scatters = scatters & (
            (torch.stack(errors) @ direction).max() < _SHUT_OUT * scale * scene.attackers / scene.n
        )
    if scene.h > 1 and may_hold(scatters):
        apart = direction + _SCATTER * scatter(scene)
        rows += [mean + step * scale * apart for step in _SCATTERED_STEPS]
    rows.append(_disguised(scene, direction))
    errors += lasting_errors(rule, scene, rows[len(errors) :])
    plain, apart, disguised = worth(torch.stack(errors), direction, wanted).tensor_split([copies, -1])
    # It may be another run of a batch that needed the scattered rows.
    return best_of(rows, errors, torch.cat([plain, either(scatters, apart, apart - torch.inf), disguised]))


def _disguised(scene: Scene, direction: Tensor) -> Tensor:
    """Rows of the usual length along the direction, each with an honest update's zeros and count of signs."""
    honest, order = scene.honest, direction.argsort(stable=True)
    nearest = honest.real_first(honest.distances_from_mean).argsort(stable=True)
    models = honest.rows[nearest[torch.arange(scene.h, device=order.device) % honest.count]]
    used = models.index_select(1, order) != 0
    negative = used.cumsum(1) <= (models < 0).sum(1, keepdim=True)
    signs = models.scatter(1, order.expand_as(models), (used * (1 - 2 * negative)).to(models))
    rows = signs * (signs * direction).clamp(min=_TOKEN / len(direction) ** 0.5)
    usual = column(honest.real_first(honest.span.squared_row_lengths).sort().values, (honest.count - 1) // 2)[
        0
    ]
    return (rows * usual.sqrt() / rows.norm(dim=1, keepdim=True)).nan_to_num(0, 0, 0)


def lasting_errors(rule: Rule, scene: Scene, options: list[Tensor]) -> list[Tensor]:
    """For each h rows that may be sent, the expected output less μ.

    For a rule with memory it is the mean while the same round is repeated.
    """
    if rule.remembers and rule.remembers_batches and len(options) * scene.h <= _ROWS_IN_ONE_SPAN:
        return list(_lasting_errors(rule, scene, scene.with_each(options)))
    return [_lasting_errors(rule, scene, scene.with_rows(rows))[0] for rows in options]


def _lasting_errors(rule: Rule, scene: Scene, updates: Updates) -> Tensor:
    total, repeats = expected_output(rule, scene, updates), _REPEATS if rule.remembers else 1
    context = scene.context("attacker")
    for _ in range(repeats - 1):
        context = replace(context, memories=ServerStep(rule, updates, context).memories)
        total = total + expected_output(rule, scene, updates, context.memories)
    return total / repeats - scene.honest.mean_values


def scatter(scene: Scene) -> Tensor:
    """h rows of about unit length that cancel in a mean. They stay the same, so histories differ too."""
    like = scene.honest.rows
    return scene.context("attacker").stream.for_attackers(_ignoring_stream, like, scene.h, *row_form(like))


def _ignoring_stream(_: Stream, *form: Any) -> Tensor:
    return _scattered(*form)


@shared(2)
def _scattered(h: int, d: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    rows = normal_rows(Stream(("scatter",)), h, d, dtype, device)
    return (rows - rows.mean(0)) / d**0.5
