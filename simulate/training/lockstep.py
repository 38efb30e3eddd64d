"""Many runs of one setting, advanced together so that a small model fills a GPU."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch

from ..data.dataset import Dataset
from ..geometry.updates import COPIES_OF_A_ROUND
from ..models.built_in import Model
from .clients import updates_together
from .federation import POOLED_SAMPLES, Federation
from .foresight import default_horizon
from .run import Training
from .setting import Setting
from .stacked import finish_together

# Beyond a lone run's: the stacks that attack and rule work on, or each client's model and its local steps.
_MORE_COPIES_OF_A_ROUND = 4.5
_SEARCH_BYTES = 64 << 20
# CUDA's context and libraries, and the activations of one pass through autograd.
_CARD_BYTES = 2_500_000_000
# The rest is left to the allocator's gaps.
_SHARE_OF_A_CARD = 0.8
# The runs' checkpoints pass through the host's memory together.
_CHECKPOINT_BYTES = 4 << 30


class Footprint(NamedTuple):
    """Bytes on a card: what runs in lockstep share, what each adds, and how much of that clients keep."""

    shared: int
    each: int
    kept: int

    @classmethod
    def of(cls, dataset: Dataset, setting: Setting, parameters: int) -> "Footprint":
        sample = 4 * math.prod(dataset.shape) * (2 if dataset.tokens else 1)
        resident = len(dataset.test_labels) + (0 if dataset.category_counts else len(dataset.train_labels))
        shared = _CARD_BYTES + sample * resident + 4 * Model.parse(setting.model).frozen_count
        # Every client keeps its state, sampled or not. So do the server and the attackers for the root data.
        keepers = setting.clients + 2 * (1 + min(dataset.classes, setting.root_samples))
        kept = (
            4
            * parameters
            * keepers
            * len(setting.client_algorithm.first_kept(torch.zeros(1), setting.momentum))
        )
        rows = (COPIES_OF_A_ROUND + _MORE_COPIES_OF_A_ROUND) * setting.n + foreseen_models(setting)
        # Each run may have a seed, and so held-out samples, of its own.
        samples = setting.n * setting.batch_size + setting.validation_samples(dataset) + setting.root_samples
        each = kept + round(4 * parameters * rows) + sample * (samples + POOLED_SAMPLES) + _SEARCH_BYTES
        return cls(shared, each, kept)

    def for_runs(self, runs: int) -> int:
        return self.shared + runs * self.each

    def runs_on(self, card: torch.device) -> int:
        """By the card's size and not by what is free, so that a study groups its runs alike each time."""
        room = _SHARE_OF_A_CARD * torch.cuda.get_device_properties(card).total_memory - self.shared
        return max(1, min(int(room // self.each), _CHECKPOINT_BYTES // max(1, self.kept)))


def foreseen_models(setting: Setting) -> int:
    """An attacker who looks ahead keeps a model and a gradient for each step that it foresees."""
    return 2 * default_horizon(setting) * (setting.local_steps or 1)


def runs_at_once(federation: Federation) -> int:
    """How many runs to advance together. One on a CPU, which a single run keeps busy."""
    network = federation.network
    if federation.device.type == "cpu" or network.obstacle or not network.pure:
        return 1
    footprint = Footprint.of(federation.task.dataset, federation.setting, federation.parameters)
    return footprint.runs_on(federation.device)


def shares_network_across_seeds(setting: Setting) -> bool:
    """A user's own module may draw more than its trained parameters from the seed, such as frozen ones."""
    return isinstance(setting.model, str)


def step_together(trainings: Sequence[Training]) -> None:
    """Advance the unfinished runs that are furthest behind by one round, with one pass for their clients."""
    number = min(training.round for training in trainings if not training.finished)
    groups: dict[Hashable, list[Training]] = defaultdict(list)
    for run in trainings:
        if not run.finished and run.round == number:
            groups[_pass_of(run)].append(run)
    for runs in groups.values():
        if len(runs) == 1:
            runs[0].step()
            continue
        members = [run.federation.sample(number) for run in runs]
        rows = updates_together(
            [run.clients for run in runs], [run.parameters for run in runs], members, number
        )
        finish_together(runs, members, rows)


def _pass_of(run: Training) -> Hashable:
    """Runs share a pass if this is equal."""
    federation = run.federation
    if not federation.network.pure:
        return run
    if not shares_network_across_seeds(federation.setting):
        return federation
    return federation.data, federation.setting
