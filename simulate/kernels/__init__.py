"""The few primitives that every rule and attack is written on.

`cpu` runs them as Numba kernels. `portable` is the same interface in plain torch, for any other device.
"""

from types import ModuleType

from torch import Tensor

from . import cpu, portable
from .table import Table, in_order

__all__ = ["Table", "in_order", "on"]


def on(tensor: Tensor) -> ModuleType:
    """The back end for the device that `tensor` lives on."""
    if not tensor.is_cpu:
        return portable
    cpu.follow_torch_threads()
    return cpu
