"""Many runs of one federation, advanced together so that a small model fills a GPU."""

from collections.abc import Sequence

import numpy as np
import torch

from .algorithms import LocalWork
from .federation import Federation
from .run import Training
from .stacked import finish_together

# Runs share a pass up to this many numbers in their clients' models, and this many in their batches.
_PARAMETERS_AT_ONCE = 1 << 27
_INPUTS_AT_ONCE = 1 << 25


def runs_at_once(federation: Federation) -> int:
    """How many runs to advance together. One on a CPU, which a single run keeps busy."""
    network = federation.network
    if federation.device.type == "cpu" or network.obstacle or not network.pure:
        return 1
    n, inputs = federation.setting.n, federation.setting.batch_size * federation.test[0][0].numel()
    return max(1, min(_PARAMETERS_AT_ONCE // (n * federation.parameters), _INPUTS_AT_ONCE // (n * inputs)))


def step_together(federation: Federation, trainings: Sequence[Training]) -> None:
    """Advance the unfinished runs that are furthest behind by one round, with one pass for all their clients.

    The runs are paired, so they share the round's members and batches, and differ only in their models.
    """
    number = min(training.round for training in trainings if not training.finished)
    runs = [training for training in trainings if not training.finished and training.round == number]
    if len(runs) == 1:
        runs[0].step()
        return
    members, setting = federation.sample(number), federation.setting

    def gradients(models: torch.Tensor, step: int) -> torch.Tensor:
        poisonings = [run.clients.poisoning for run in runs]
        drawn = {each: federation.batch(members, number, step, each) for each in set(poisonings)}
        inputs, labels = zip(*map(drawn.__getitem__, poisonings), strict=True)
        rows = torch.zeros_like(models)
        federation.network.blend_gradients(models, torch.cat(inputs), torch.cat(labels), rows, 0.0)
        return rows.add_(models, alpha=setting.weight_decay)

    models = torch.cat([run.parameters.expand(len(members), -1) for run in runs])
    kept, started = zip(*(run.clients.state_of(members) for run in runs), strict=True)
    kept, started = torch.cat(kept), np.concatenate(started)
    work = LocalWork(models, gradients, kept, started, setting.learning_rate, setting.momentum)
    sent, kept = (rows.split(len(members)) for rows in setting.client_algorithm.updates(work))
    for run, own in zip(runs, kept, strict=True):
        run.clients.keep(members, own)
    finish_together(runs, [members] * len(runs), sent)
