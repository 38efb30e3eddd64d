"""Getting as much of one direction through a rule as the rule lets in."""

from dataclasses import replace

import torch
from torch import Tensor

from ..core.stacking import across_runs, holds, in_any_run, pick
from ..core.streams import Stream
from ..geometry.updates import Updates
from ..rules import Rule
from ..rules.step import ServerStep
from .base import expected, expected_output, foreseen_draws, harm_of
from .frame import Frame
from .scene import Scene
from .search import CAP

# The first steps along each ray, in units of √v. They lie closest where rules change their minds.
_STEPS = (0.11, 0.23, 0.41, 0.63, 0.9, 1.3, 2.1, 4.3, 13.0, 301.0, CAP)
# Each refinement keeps this many of the best rays.
_RAYS_REFINED = (2, 1)
# Among steps this close to the best, the shortest wins: on a plateau a longer one only draws attention.
_PLATEAU = 1e-3
# The best step is often at the very edge of selection, where rounding would decide.
_MARGIN = 1 - 2e-4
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


def worth(errors: Tensor, direction: Tensor, wanted: float) -> Tensor:
    """How far errors go along a unit direction. It peaks at `wanted` times that direction."""
    excess = errors.square().sum(-1) / (2 * wanted) if wanted < torch.inf else 0
    return (errors @ direction - excess).nan_to_num(-torch.inf)


def push(rule: Rule, scene: Scene, direction: Tensor, wanted: float = torch.inf) -> tuple[Tensor, Tensor]:
    """The h rows that give the rule's expected output the error of the greatest `worth`, and that error."""
    mean, scale = scene.honest.mean_values, scene.honest.spread.sqrt()
    if holds(scale > 0):
        offsets = [_best_offset(rule, scene, direction, wanted)]
    else:
        # One honest update, or several equal ones, have no spread to measure steps by.
        scale = scene.honest.mean_length
        offsets = [step * scale * direction for step in _STEPS]
    if scene.round.signs:
        offsets.append(direction.sign() - mean)
    if rule.remembers:
        offsets += [factor * offsets[0] for factor in _RESTRAINT]
    rows = [(mean + offset).expand(scene.h, -1) for offset in offsets]
    errors = [] if rule.remembers else lasting_errors(rule, scene, rows)
    copies, scatters = len(rows), mean.new_tensor(scene.h > 1, dtype=torch.bool)
    if errors:
        scatters = scatters & (
            (torch.stack(errors) @ direction).max() < _SHUT_OUT * scale * scene.h / scene.n
        )
    if in_any_run(scatters):
        apart = direction + _SCATTER * scatter(scene.h, mean)
        rows += [mean + step * scale * apart for step in _SCATTERED_STEPS]
    rows.append(_disguised(scene, direction))
    errors += lasting_errors(rule, scene, rows[len(errors) :])
    values = worth(torch.stack(errors), direction, wanted)
    # Another run of a stack may have asked for the scattered rows.
    values[copies:-1] = values[copies:-1].where(scatters, -torch.inf)
    best = values.argmax()
    return pick(rows, best), pick(errors, best)


def _disguised(scene: Scene, direction: Tensor) -> Tensor:
    """Rows of the usual length along the direction, each with an honest update's zeros and count of signs."""
    honest, order = scene.honest.rows, direction.argsort(stable=True)
    nearest = scene.honest.distances_from_mean.argsort(stable=True)
    models = honest[nearest[torch.arange(scene.h, device=honest.device) % len(honest)]]
    used = models.index_select(1, order) != 0
    negative = used.cumsum(1) <= (models < 0).sum(1, keepdim=True)
    signs = models.scatter(1, order.expand_as(models), (used * (1 - 2 * negative)).to(models))
    rows = signs * (signs * direction).clamp(min=_TOKEN / len(direction) ** 0.5)
    return (
        rows * scene.honest.span.squared_row_lengths.median().sqrt() / rows.norm(dim=1, keepdim=True)
    ).nan_to_num(0, 0, 0)


def _best_offset(rule: Rule, scene: Scene, direction: Tensor, wanted: float) -> Tensor:
    """The best update for all attackers to send, less μ.

    Three rays suit three kinds of rule. The direction itself is best within a ball. Its signs times σ are
    best for a coordinate-wise rule. The honest covariance times the direction stays among the honest
    updates, as a rule that compares neighbours demands. Each pair of them is tried too.
    """
    frame = Frame(scene, direction, direction.sign() * scene.honest.span.extra[1], rule.sketchable)
    along, signed = frame.given
    covaried = frame.unit(frame.inner(frame.offsets, along)[None] @ frame.offsets)[0]
    plain = torch.stack([along, signed, covaried])
    rays = frame.unit(torch.cat([plain, plain + plain.roll(1, 0)]))

    aim, less_mean = frame.searched(along), frame.searched(-frame.mean)

    def gains(rays: Tensor, steps: Tensor) -> Tensor:
        total = scene.in_batches(gain, rays.repeat_interleave(steps.shape[1], 0), steps.flatten())
        return total.nan_to_num(-torch.inf).view(steps.shape)

    def gain(rays: Tensor, steps: Tensor) -> Tensor:
        updates = frame.rounds(rays, steps)
        draws = foreseen_draws(rule, scene, updates)
        total = expected(draws, lambda output: (output + less_mean).dot(aim))
        if wanted < torch.inf:
            squares = harm_of(draws, scene.honest.mean_in(updates.span))
            total = total - squares * scene.honest.spread.sqrt() / (2 * wanted)
        return total

    steps = rays.new_tensor(_STEPS).expand(len(rays), -1)
    values = gains(rays, steps)
    for count in _RAYS_REFINED:
        kept = values.amax(1).argsort(descending=True, stable=True)[:count]
        rays, steps, values = rays[kept], steps[kept], values[kept]
        best = _first_best(values)
        low, middle, high = (
            steps.gather(1, (best + shift).clamp(0, steps.shape[1] - 1)) for shift in (-1, 0, 1)
        )
        # The gain usually rises until the attackers are shut out, so most new steps go above the best one.
        new = torch.cat(
            [(low * middle).sqrt(), middle * (high / middle) ** rays.new_tensor([0.2, 0.4, 0.6, 0.8])], 1
        )
        steps, order = torch.cat([steps, new], 1).sort(dim=1, stable=True)
        values = torch.cat([values, gains(rays, new)], 1).gather(1, order)
    step = steps.gather(1, _first_best(values))[0] * _MARGIN
    return frame.values(rays[0] * step) - scene.honest.mean_values


def _first_best(values: Tensor) -> Tensor:
    """In each row, the place of the first value that is as good as any."""
    best = values.amax(1, keepdim=True)
    return (values >= best - _PLATEAU * best.abs()).byte().argmax(1, keepdim=True)


def lasting_errors(rule: Rule, scene: Scene, options: list[Tensor]) -> list[Tensor]:
    """For each h rows that may be sent, the expected output less μ.

    For a rule with memory it is the mean while the same round is repeated.
    """
    together = rule.remembers and rule.remembers_batches and len(options) * scene.h <= _ROWS_IN_ONE_SPAN
    if together and (rounds := scene.with_each(options)):
        return list(_lasting_errors(rule, scene, rounds))
    return [_lasting_errors(rule, scene, scene.with_rows(rows))[0] for rows in options]


def _lasting_errors(rule: Rule, scene: Scene, updates: Updates) -> Tensor:
    total, repeats = expected_output(rule, scene, updates), _REPEATS if rule.remembers else 1
    context = scene.context("attacker")
    for _ in range(repeats - 1):
        context = replace(context, memories=ServerStep(rule, updates, context).memories)
        total = total + expected_output(rule, scene, updates, context.memories)
    return total / repeats - scene.honest.mean_values


def scatter(h: int, like: Tensor) -> Tensor:
    """h rows of about unit length that cancel in a mean. They stay the same, so histories differ too."""
    return across_runs(lambda likes: _scatter(h, likes[0]).expand(len(likes), -1, -1), like)


def _scatter(h: int, like: Tensor) -> Tensor:
    rows = like.new_empty(h, len(like)).normal_(generator=Stream(("scatter",)).torch(like.device))
    return (rows - rows.mean(0)) / len(like) ** 0.5
