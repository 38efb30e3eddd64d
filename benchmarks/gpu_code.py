"""Running the code that a GPU runs, on the CPU."""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from byzgame.simulate import kernels
from byzgame.simulate.attacks import search
from byzgame.simulate.data import resident
from byzgame.simulate.engine import batch, replay, run
from byzgame.simulate.kernels.dense import DenseLayers
from byzgame.simulate.models.closed_form import ClosedForm


class Tape(TorchDispatchMode):
    """Notes each operation with the memory that it reads and writes, and repeats them as a CUDA graph would.

    So a number that Python worked out stays frozen, and a tensor that was replaced is not seen.
    """

    def __init__(self):
        super().__init__()
        self._steps = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if not (operation.is_view or torch.Tag.inplace_view in operation.tags):
            self._steps.append(
                (operation, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result)))
            )
        return result

    def replay(self):
        for operation, args, kwargs, noted in self._steps:
            for old, new in zip(tree_leaves(noted), tree_leaves(operation(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class TapeRecorder:
    """Stands in for the card's recorder. A tape runs as it is made, which counts as its first replay."""

    def warm_up(self, program):
        program()

    def recorded(self, program):
        with Tape() as tape:
            program()
        turns = iter([lambda: None])
        return lambda: next(turns, tape.replay)()


def runner_as_on_a_card(matchups, states):
    return batch.LoneRun(matchups[0], states[0]) if matchups[0].run_by_run else batch.Batch(matchups, states)


@contextmanager
def gpu_code_on_the_cpu():
    """Plain torch in place of every compiled kernel, searches that never stop early, and replayed rounds."""
    fits = ClosedForm.fits
    with (
        mock.patch.object(kernels, "on", return_value=kernels.portable),
        mock.patch.object(ClosedForm, "fits", lambda module, _: fits(module, torch.device("cuda"))),
        mock.patch.object(DenseLayers, "_suits_kernel", return_value=False),
        mock.patch.object(search, "_may_hide_a_peak", return_value=True),
        mock.patch.object(resident, "_SHARED_BETWEEN_THREADS", 0),
        mock.patch.object(replay, "recorder_for", return_value=TapeRecorder()),
        mock.patch.object(run, "runner_for", runner_as_on_a_card),
    ):
        yield
