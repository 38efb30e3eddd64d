"""Copies of a user's module that behave as it does, here and on a worker."""

import copy
import io
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType
from typing import Any

import cloudpickle
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..core.in_memory.packages import loose_code_by_value

# A tensor's hooks for a gradient that is computed, and for one that has been added to `grad`.
Hooks = tuple[list[Callable[..., Any]], list[Callable[..., Any]]]


def hooks_of(tensor: Tensor) -> Hooks:
    """torch leaves them behind when it copies or pickles the tensor."""
    before, after = (getattr(tensor, key) or {} for key in ("_backward_hooks", "_post_accumulate_grad_hooks"))
    return list(before.values()), list(after.values())


def _register(tensor: Tensor, hooks: Hooks) -> None:
    for hook in hooks[0] if tensor.requires_grad else ():
        tensor.register_hook(hook)
    for hook in hooks[1] if tensor.requires_grad else ():
        tensor.register_post_accumulate_grad_hook(hook)


class _Detaching(TorchFunctionMode):
    """torch refuses to copy a computed tensor, such as the weight that `weight_norm` or pruning leaves."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **kwargs or {})


def copy_of(module: nn.Module) -> nn.Module:
    """With the parameters' hooks, and with functions that refer to the copy where they did to the module."""
    copies: dict[int, Any] = {}
    with _Detaching():
        twin = copy.deepcopy(module, copies)
        hooked = [each for each in module.parameters() if any(hooks_of(each))]
        hooks = copy.deepcopy(list(map(hooks_of, hooked)), copies)
    # `deepcopy` shares functions with the original. Under the memo's own id, it lists the originals.
    for holder in [each for key, each in copies.items() if key != id(copies)]:
        _redirect(holder, copies)
    for parameter, own in zip(hooked, hooks, strict=True):
        _register(copies[id(parameter)], own)
    # TorchScript's copy of a parameter is computed from the original.
    for parameter in filter(lambda each: not each.is_leaf, twin.parameters()):
        parameter.detach_().requires_grad_()
    return twin


def _redirect(holder: Any, copies: dict[int, Any]) -> None:
    """Rebind the functions that a copied object holds."""

    def rebound(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(rebound, value))
        if type(value) is partial:
            return partial(rebound(value.func), *rebound(value.args), **value.keywords)
        return _rebound(value, copies) if isinstance(value, FunctionType) else value

    members = holder if isinstance(holder, list | dict) else getattr(holder, "__dict__", None)
    if isinstance(members, list | dict):
        for key, each in list(enumerate(members) if isinstance(members, list) else members.items()):
            if type(each) in (FunctionType, partial, tuple):
                members[key] = rebound(each)


def _rebound(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    """The function itself, unless its closure, its defaults or its globals hold a part of the module."""
    if id(function) in copies:
        return copies[id(function)]
    copies[id(function)], changed = function, False

    def counterpart(value: Any) -> Any:
        nonlocal changed
        found = copies.get(id(value), value)
        if isinstance(value, FunctionType):
            found = _rebound(value, copies) if value.__closure__ else found
        elif type(value) in (list, tuple) and any(id(each) in copies for each in value):
            found = type(value)(copies.get(id(each), each) for each in value)
        elif type(value) is dict and any(id(each) in copies for each in value.values()):
            found = {key: copies.get(id(each), each) for key, each in value.items()}
        changed |= found is not value
        return found

    cells = list(function.__closure__ or ())
    for place, cell in enumerate(cells):
        with suppress(ValueError):  # The cell is empty.
            if (found := counterpart(cell.cell_contents)) is not cell.cell_contents:
                cells[place] = CellType(found)
    known = function.__globals__
    parts = [name for name in function.__code__.co_names if isinstance(known.get(name), nn.Module | Tensor)]
    own = {name: counterpart(known[name]) for name in parts}
    defaults = tuple(map(counterpart, function.__defaults__ or ()))
    keywords = {key: counterpart(each) for key, each in (function.__kwdefaults__ or {}).items()}
    if changed:
        twin = FunctionType(function.__code__, known | own if own else known, None, defaults, tuple(cells))
        twin.__kwdefaults__, twin.__dict__ = keywords, dict(vars(function))
        copies[id(function)] = twin
    return copies[id(function)]


class _HookPickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, nn.Parameter) and any(hooks_of(obj)):
            return *obj.__reduce_ex__(cloudpickle.DEFAULT_PROTOCOL)[:2], hooks_of(obj), None, None, _register
        return super().reducer_override(obj)


def pickled_with_code(model: object) -> bytes:
    """Code that is not installed goes with it, since workers may lack that."""
    with loose_code_by_value():
        _HookPickler(stream := io.BytesIO()).dump(model)
    return stream.getvalue()
