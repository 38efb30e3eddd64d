"""Running the code that a GPU runs, on the CPU."""

from contextlib import contextmanager
from unittest import mock

import torch

from byzgame.simulate import kernels
from byzgame.simulate.attacks import search
from byzgame.simulate.data import resident
from byzgame.simulate.kernels.dense import DenseLayers
from byzgame.simulate.models.closed_form import ClosedForm


@contextmanager
def gpu_code_on_the_cpu():
    """Plain torch in place of every compiled kernel, and searches that never stop early, as on a card."""
    fits = ClosedForm.fits
    with (
        mock.patch.object(kernels, "on", return_value=kernels.portable),
        mock.patch.object(ClosedForm, "fits", lambda module, _: fits(module, torch.device("cuda"))),
        mock.patch.object(DenseLayers, "_suits_kernel", return_value=False),
        mock.patch.object(search, "_may_hide_a_peak", return_value=True),
        mock.patch.object(resident, "_SHARED_BETWEEN_THREADS", 0),
    ):
        yield
