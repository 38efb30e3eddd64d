"""What lets the code of one run serve a whole batch of runs, as one program with fixed shapes.

A lone run may read its tensors, and then skips the work that it does not need. Under `fixed_shapes`, each
tensor stands for one in every run and Python cannot read it, so both sides of a branch are computed and a
mask picks one. A count that differs between runs or rounds is then a tensor. The functions here hide that.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

Whole = int | Tensor
Real = float | Tensor
Truth = bool | Tensor

T = TypeVar("T")
P = ParamSpec("P")
_CONSTANTS: ContextVar[dict[Hashable, Any] | None] = ContextVar("constants", default=None)


@contextmanager
def fixed_shapes(constants: dict[Hashable, Any]) -> Iterator[None]:
    """`constants` collects the shared tensors that the program uses, so that they outlive its recording."""
    token = _CONSTANTS.set(constants)
    try:
        yield
    finally:
        _CONSTANTS.reset(token)


def shapes_are_fixed() -> bool:
    return _CONSTANTS.get() is not None


def settled(value: Any) -> Any:
    """A tensor's one number where that may be read, and otherwise the tensor."""
    return value.item() if isinstance(value, Tensor) and not shapes_are_fixed() else value


def may_hold(condition: Truth) -> bool:
    """For work that does no harm to a run that does not need it."""
    return settled(condition) is not False


def when(condition: Truth, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """The result of one function or the other. Both must give tensors of the same names and shapes."""
    if isinstance(condition := settled(condition), Tensor):
        return either(condition, then(), otherwise())
    return then() if condition else otherwise()


def either(condition: Truth, then: T, otherwise: T) -> T:
    """As `when`, for results that are at hand."""
    if not isinstance(condition := settled(condition), Tensor):
        return then if condition else otherwise
    if isinstance(then, dict) and isinstance(otherwise, dict):
        # A memory that lacks a key holds zeros there.
        return {key: either(condition, new, otherwise.get(key, 0)) for key, new in then.items()}  # pyright: ignore[reportReturnType]
    if isinstance(then, tuple) and isinstance(otherwise, tuple):
        parts = [either(condition, *pair) for pair in zip(then, otherwise, strict=True)]
        return getattr(type(then), "_make", tuple)(parts)  # pyright: ignore[reportReturnType]
    if then is otherwise:
        return then
    if isinstance(then, Tensor) and not isinstance(otherwise, Tensor):
        return then.masked_fill(~condition, otherwise)  # pyright: ignore
    return torch.where(condition, then, otherwise)  # pyright: ignore


def least(one: Whole, other: Whole) -> Whole:
    if isinstance(one, Tensor):
        return one.minimum(other) if isinstance(other, Tensor) else one.clamp(max=other)
    return other.clamp(max=one) if isinstance(other, Tensor) else min(one, other)


def greatest(one: Whole, other: Whole) -> Whole:
    if isinstance(one, Tensor):
        return one.maximum(other) if isinstance(other, Tensor) else one.clamp(min=other)
    return other.clamp(min=one) if isinstance(other, Tensor) else max(one, other)


def scaled_sum(start: Tensor, step: Tensor, factor: Real) -> Tensor:
    """start + factor · step, in one pass."""
    if isinstance(factor, Tensor):
        return start.addcmul(step, factor.to(step.dtype))
    return start.add(step, alpha=factor)


def column(values: Tensor, place: Whole) -> Tensor:
    """The entries at one place of the last axis, which is kept."""
    if isinstance(place, Tensor):
        return values.index_select(-1, place.clamp(0, values.shape[-1] - 1)[None])
    return values.narrow(-1, place, 1)


def shared(kept: int) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Keeps so many of a function's latest tensors for all its callers, who must not change them."""

    def decorate(make: Callable[P, T]) -> Callable[P, T]:
        cached: Any = lru_cache(maxsize=kept)(make)

        @wraps(make)
        def find(*arguments: P.args, **_: P.kwargs) -> T:
            if (constants := _CONSTANTS.get()) is None:
                return cached(*arguments)
            if (key := (make, *arguments)) not in constants:
                constants[key] = cached(*arguments)
            return constants[key]

        return find

    return decorate


@shared(256)
def _constant(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


def constant(values: Any, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Numbers, or nested tuples of them, on a device. A recorded round cannot copy them there itself."""
    return _constant(values, dtype or like.dtype, like.device)


def first_of(length: int, count: Whole, device: torch.device) -> Tensor:
    """A mask of the first `count` places."""
    return torch.arange(length, device=device) < count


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


def across_runs(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Call a function whose tensors all have a leading axis of runs, and which may then use autograd."""
    if not shapes_are_fixed():
        lone = tree_map_only(Tensor, lambda each: each[None], arguments)
        return function(*lone)[0]
    leaves, outline = tree_flatten(arguments)

    def on_stacks(*stacks: Tensor) -> Tensor:
        given = iter(stacks)
        whole = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        return function(*tree_unflatten(whole, outline))

    result: Any = _AcrossRuns.apply(on_stacks, *(leaf for leaf in leaves if isinstance(leaf, Tensor)))
    return result
