"""What code must know when `torch.vmap` runs it for a stack of training runs at once.

Each tensor then stands for one in every run, and Python cannot read it. So a branch asks here.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


class RunsDiffer(Exception):
    """The runs of a stack would take different paths, so they must go one by one."""


class _AcrossRuns(torch.autograd.Function):
    @staticmethod
    def forward(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        return function(*(each[None] for each in tensors))[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *args: Any) -> Any:
        function, *tensors = args
        stacks = [
            each.expand(info.batch_size, *each.shape) if axis is None else each.movedim(axis, 0)
            for each, axis in zip(tensors, in_dims[1:], strict=True)
        ]
        return function(*stacks), 0


def is_stacked(*tensors: Tensor) -> bool:
    return any(map(torch._C._functorch.is_batchedtensor, tensors))  # pyright: ignore[reportAttributeAccessIssue]


def across_runs(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Call a function that takes plain tensors with a leading axis of runs, and returns one."""
    if not is_stacked(*tensors):
        return _AcrossRuns.forward(function, *tensors)
    result: Any = _AcrossRuns.apply(function, *tensors)
    return result


def _in_each_run(condition: Tensor) -> list[bool]:
    if not is_stacked(condition):
        return [bool(condition)]
    found = []
    across_runs(lambda stack: found.extend(stack.flatten().tolist()) or stack, condition)
    return found


def in_any_run(condition: Tensor) -> bool:
    """For work that is harmless in the runs that do not need it."""
    return any(_in_each_run(condition))


def holds(condition: Tensor) -> bool:
    """For a branch that nearly all runs take alike."""
    first, *others = _in_each_run(condition)
    if any(other != first for other in others):
        raise RunsDiffer
    return first


def pick(options: Sequence[Tensor], place: Tensor) -> Tensor:
    if is_stacked(place):
        return torch.stack(list(options)).index_select(0, place[None])[0]
    return options[int(place)]
