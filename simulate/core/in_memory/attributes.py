"""Callable objects that keep state in their attributes, as ByzFL's centred clipping does.

Each call goes to a copy. What it changed there is kept as a rule's `state` is, so that trying the object out
changes nothing, and a checkpoint holds no pickle.
"""

import dis
import inspect
from collections import deque
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from types import CodeType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .fingerprint import Fingerprint, nested_code

# The keys that lead from the object to a value, and the value that is there now.
Change = tuple[tuple[Any, ...], Any]

_CONTAINERS = (list, dict, set, deque, Tensor, np.ndarray)
_GENERATORS = (torch.Generator, np.random.Generator)
_MUTATORS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "pop", "popleft"}
_ABSENT = object()


def changes_itself(function: Callable[..., Any]) -> bool:
    """Whether it is an object, or a method of one, whose code may write to its attributes."""
    while isinstance(function, partial):
        function = function.func
    owner, entry = (function.__self__, function.__name__) if inspect.ismethod(function) else (function, "")
    if not _may_write(owner, {entry}, set()):
        return False
    try:
        deepcopy(function)
    except Exception:  # Copying runs the object's own code.
        return False
    return True


def _may_write(value: Any, called: set[str], seen: set[int]) -> bool:
    if isinstance(value, _GENERATORS):
        return True
    if id(value) in seen or not (parts := _parts(value)):
        return False
    seen.add(id(value))
    if _is_object(value):
        steps = [step for code in _methods(type(value), called) for step in dis.get_instructions(code)]
        called = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        operations = {step.opname for step in steps}
        in_place = "STORE_SUBSCR" in operations or any(
            name in _MUTATORS or (name.endswith("_") and not name.endswith("__")) for name in called
        )
        holds = any(isinstance(parts[name], _CONTAINERS) for name in called & parts.keys())
        if "STORE_ATTR" in operations or (in_place and holds):
            return True
    elif isinstance(value, MethodType):
        called = {value.__name__}
    return any(_may_write(part, called, seen) for part in parts.values())


def _methods(kind: type, called: set[str]) -> Iterator[CodeType]:
    """The code of the methods that a call of the object, or of one of these, can reach."""
    waiting, done = {"__call__", "forward", *called}, set()
    while waiting:
        done.add(name := waiting.pop())
        for owner in kind.__mro__:
            if owner is not nn.Module and inspect.isfunction(method := vars(owner).get(name)):
                for code in nested_code(inspect.unwrap(method).__code__):
                    waiting |= set(code.co_names) - done
                    yield code


def _is_object(value: Any) -> bool:
    plain = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
    return hasattr(value, "__dict__") and not (plain or isinstance(value, (*_CONTAINERS, tuple, partial)))


def _parts(value: Any) -> dict[Any, Any] | None:
    """What a value holds, by key. None if it can only be replaced whole."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, MethodType):
        return {"": value.__self__}
    if isinstance(value, partial):
        return {"": value.func}
    if isinstance(value, _GENERATORS):
        return {"": value.get_state() if isinstance(value, torch.Generator) else value.bit_generator.state}
    return vars(value) if _is_object(value) else None


def changes(
    before: Any, after: Any, path: tuple[Any, ...] = (), above: tuple[int, ...] = ()
) -> Iterator[Change]:
    """How a copy has come to differ from its original."""
    if before is after or id(after) in above:
        return
    if type(before) is type(after):
        old, new = _parts(before), _parts(after)
        if old is None or new is None:
            if Fingerprint(before).digest == Fingerprint(after).digest:
                return
        elif old.keys() <= new.keys() and (len(old) == len(new) or not isinstance(after, list | tuple)):
            for key, each in new.items():
                yield from changes(old.get(key, _ABSENT), each, (*path, key), (*above, id(after)))
            return
    yield path, after


def changed_copy(function: Any, earlier: list[Change]) -> Any:
    copy = deepcopy(function)
    for path, value in earlier:
        copy = _with(copy, path, value)
    return copy


def _with(holder: Any, path: tuple[Any, ...], value: Any) -> Any:
    """The holder with this value at the end of the path. It is changed in place, unless it is a tuple."""
    if not path:
        if isinstance(holder, nn.Parameter):
            holder.data = value
        elif isinstance(holder, dict) and isinstance(value, dict):
            holder.clear()
            holder.update(value)
        else:
            return value
        return holder
    key, parts = path[0], _parts(holder)
    assert parts is not None
    parts[key] = part = _with(parts.get(key), path[1:], value)
    if isinstance(holder, tuple):
        return getattr(holder, "_make", tuple)(parts.values())
    if isinstance(holder, list):
        holder[key] = part
    elif isinstance(holder, torch.Generator):
        holder.set_state(part.cpu())
    elif isinstance(holder, np.random.Generator):
        holder.bit_generator.state = part
    return holder
