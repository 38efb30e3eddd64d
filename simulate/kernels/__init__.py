"""The few primitives that every rule and attack is written on.

`cpu` runs them as Numba kernels. `portable` is the same interface in plain torch, for any other device and
for a batch of runs.
"""

from types import ModuleType

from torch import Tensor

from ..core.fixed import shapes_are_fixed
from . import cpu, portable
from .table import Table, in_order

__all__ = ["Table", "in_order", "on"]


def on(tensor: Tensor) -> ModuleType:
    """The back end for the device that `tensor` lives on."""
    if not tensor.is_cpu or shapes_are_fixed():
        return portable
    cpu.follow_torch_threads()
    return cpu
