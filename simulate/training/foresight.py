"""Looking ahead: how a steady bias in the aggregates would harm the model some rounds from now.

One imagined client stands for all the honest ones. It runs the setting's own client algorithm on the samples
at hand, the server's optimiser steps, and the harm at the end is differentiated back through those rounds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ..core.streams import Stream
from ..data.task import Loss
from ..models.closed_form import Views
from ..models.network import Network
from ..rules.base import Memory
from .algorithms import LocalWork
from .setting import Setting

# Second derivatives are differences over a share of the model's length, so they also feel the ReLUs that are
# about to switch. The wide share made the strongest attacks where clients keep momentum, and the narrow one
# elsewhere.
WIDE_NUDGE, NARROW_NUDGE = 0.06, 0.015
# The samples behind each foreseen gradient.
_BATCH = 128
# The harm is a mean over this many rounds of the horizon's second half. One round alone rewards a swing.
_JUDGED_ROUNDS = 4
# The horizon that suits a step of this length for a gradient of 1, and the limits of the default.
_HORIZON, _AT_RATE, _SHORTEST, _LONGEST = 15, 0.5, 6, 100

Labelled = tuple[Tensor, Tensor]


@lru_cache(maxsize=1)
def default_horizon(setting: Setting) -> int:
    """It grows with the inverse root of how far one round moves the model along a steady gradient."""
    setting, one = _smoothed(setting), torch.ones(1, 1)
    algorithm, rates = setting.client_algorithm, (setting.learning_rate, setting.momentum)
    kept = algorithm.kept_after(one[0], 0 * one[0], setting.momentum)[None]
    sent, _ = algorithm.updates(LocalWork(0 * one[0], lambda *_: one.clone(), kept, np.ones(1, bool), *rates))
    # Another optimiser at its usual rate is taken to move the model as plain SGD does at its own.
    plain = 1.0 if setting.local_steps else _AT_RATE
    rate = setting.server_step * (plain / setting.server_optimizer.usual_rate(plain))
    horizon = _HORIZON * math.sqrt(_AT_RATE / max(float(sent) * rate, 1e-9))
    return min(max(round(horizon), _SHORTEST), _LONGEST)


def _smoothed(setting: Setting) -> Setting:
    """RSA's signs have no gradient. Its clients' models stay close together, and follow plain descent."""
    return replace(setting, rsa=None, momentum=0.0) if setting.rsa else setting


class _Gradient(torch.autograd.Function):
    """A gradient that autograd can differentiate again, by a finite difference of two gradients.

    So every model that trains can be foreseen, whether or not its layers have second derivatives.
    """

    @staticmethod
    def forward(ctx: Any, model: Tensor, gradient_at: Callable[[Tensor], Tensor], nudge: float) -> Tensor:
        ctx.reach = nudge * model.detach().norm(dim=1, keepdim=True).clamp(min=1)
        ctx.model, ctx.gradient_at, ctx.gradient = model.detach(), gradient_at, gradient_at(model.detach())
        return ctx.gradient.clone()

    @staticmethod
    def backward(ctx: Any, *signals: Tensor) -> tuple[Tensor, None, None]:
        step = (ctx.reach / signals[0].norm(dim=1, keepdim=True)).nan_to_num(1, 1)
        return (ctx.gradient_at(ctx.model.addcmul(signals[0], step)) - ctx.gradient) / step, None, None


@dataclass(frozen=True, eq=False)
class Foresight:
    """The view from one round's model. It holds no data but `inputs` and `labels`.

    A `goal` gives samples that the attackers want the model to fit. The harm is then the fall of their loss.
    """

    # Raised whenever a change alters what is foreseen, so that stored results are computed again.
    REVISION: ClassVar[int] = 1

    network: Network
    setting: Setting
    harm: Loss
    round: int
    parameters: Tensor
    buffers: Views
    optimizer_state: Memory
    inputs: Tensor
    labels: Tensor
    stream: Stream
    goal: Callable[[], Labelled] | None = None

    @property
    def horizon(self) -> int:
        return default_horizon(self.setting)

    def loss(self, parameters: Tensor) -> Tensor:
        outputs = self.network.differentiable_outputs(parameters, self.inputs, self.buffers)
        return self.network.loss.of_samples(outputs, self.labels).mean()

    def foresee(self, mean: Tensor, bias: Tensor, horizon: int) -> Tensor:
        return foresee_together([self], mean[None], bias[None], horizon)[0]


def foresee_together(views: Sequence[Foresight], means: Tensor, biases: Tensor, horizon: int) -> Tensor:
    """`foresee` with a row for each view. They are of one round of one setting, and differ in their seeds."""
    # An aggregate of RSA's signs stands for a gradient that is the penalty times as long.
    scale = views[0].setting.rsa or 1.0
    slopes = scale * _slopes(views, scale * means, scale * biases, horizon)
    for run in (~slopes.isfinite().all(1)).nonzero().flatten().tolist() if horizon > 1 else []:
        # The foreseen training blew up, so only the rounds before that can be planned on.
        slopes[run] = views[run].foresee(means[run], biases[run], horizon // 2)
    return slopes.nan_to_num(0, 0, 0)


def _slopes(views: Sequence[Foresight], means: Tensor, biases: Tensor, horizon: int) -> Tensor:
    first, randoms = views[0], [view.stream.numpy() for view in views]
    setting, network, started = _smoothed(first.setting), first.network, np.ones(len(views), dtype=bool)
    algorithm, optimizer = setting.client_algorithm, setting.server_optimizer
    nudge = WIDE_NUDGE if len(algorithm.first_kept(means[0], setting.momentum)) else NARROW_NUDGE
    keys = torch.as_tensor(first.stream.keys(len(views)), device=means.device) if network.random else None
    own = [(view.inputs, view.labels) for view in views]

    def on_a_batch(loss: Loss, decay: float, pools: list[Labelled] = own) -> Callable[[Tensor], Tensor]:
        batches = map(_batch_of, pools, randoms)
        inputs, labels = map(torch.stack, zip(*batches, strict=True))

        def gradient_at(models: Tensor) -> Tensor:
            rows = torch.zeros_like(models)
            network.blend_gradients(models, inputs, labels, rows, 0.0, first.buffers, keys, loss)
            return rows.add_(models, alpha=decay) if decay else rows

        return gradient_at

    def gradients(models: Tensor, step: int) -> Any:
        return _Gradient.apply(models, on_a_batch(network.loss, setting.weight_decay), nudge)

    with torch.enable_grad():
        biases = biases.detach().requires_grad_()
        model, state = torch.stack([view.parameters for view in views]), _optimizer_states(views)
        kept = torch.stack(
            [algorithm.kept_after(*run, setting.momentum) for run in zip(means, model, strict=True)]
        )
        sent, models = means, []
        for ahead in range(horizon):
            if ahead:
                work = LocalWork(model, gradients, kept, started, setting.learning_rate, setting.momentum)
                sent, kept = algorithm.updates(work)
            model, state = optimizer.step(
                model, sent + biases, setting.server_step_in(first.round + ahead), state
            )
            models.append(model)
    stride = max(1, round(horizon / 2 / _JUDGED_ROUNDS))
    judged = models[horizon // 2 :][::-stride][:_JUDGED_ROUNDS]
    goals = [view.goal() for view in views if view.goal]
    harm = network.loss if goals else first.harm
    slopes = [on_a_batch(harm, 0.0, goals or own)(each.detach()) / len(judged) for each in judged]
    slope = torch.autograd.grad(judged, biases, slopes)[0]
    return -slope if goals else slope


def _batch_of(samples: Labelled, random: np.random.Generator) -> Labelled:
    inputs, labels = samples
    start = int(random.integers(max(1, labels.shape[0] - _BATCH + 1)))
    return inputs[start : start + _BATCH], labels[start : start + _BATCH]


def _optimizer_states(views: Sequence[Foresight]) -> Memory:
    """A row for each run. A single number, such as a count of steps, is the same in all."""
    return {
        key: torch.stack([view.optimizer_state[key] for view in views]) if value.ndim else value
        for key, value in views[0].optimizer_state.items()
    }
