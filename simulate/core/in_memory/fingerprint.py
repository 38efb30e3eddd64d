"""A hash of all that a function is made of: its code, defaults and closure, and the globals that it uses.

It is the same in any process and whatever cell or line the code stands on, which a pickle is not.
"""

import dis
import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor

from .packages import OURS, can_be_imported, is_compiled, is_installed, package_of, release_of

CACHED_FUNCTION = type(lru_cache(print))
_ATOMS = (type(None), bool, int, float, complex, str, bytes, type(...), type(NotImplemented))
# The flag of a class that was made as the program ran, which those of C's own are not.
_HEAP_TYPE = 1 << 9
# What Python adds to a class or a module by itself, some of it only on first use.
_BOOKKEEPING = {
    *("__doc__", "__module__", "__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl"),
    *("__builtins__", "__cached__", "__file__", "__loader__", "__spec__", "__path__", "__warningregistry__"),
    *("__annotations__", "__annotations_cache__"),
}


class Fingerprint:
    """`variables` has a hash for each global and closure variable that was met, innermost first."""

    def __init__(self, subject: object) -> None:
        self.variables: dict[tuple[str, str], bytes] = {}
        self.uses_byzgame = False
        # Each object is held on to, so that no id is used again.
        self._met: dict[int, tuple[object, bytes]] = {}
        self._depth = 0
        self.digest = hashlib.sha256(self._of(subject)).hexdigest()[:32]

    def _of(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            return value.hex().encode() + b"b" if type(value) is bytes else ascii(value).encode()
        if id(value) in self._met:
            return self._met[id(value)][1]
        self._met[id(value)] = value, f"the object at depth {self._depth}".encode()
        self._depth += 1
        digest = hashlib.sha256()
        for part in self._parts(value):
            digest.update(len(part).to_bytes(8))
            digest.update(part)
        self._depth -= 1
        self._met[id(value)] = value, digest.digest()
        return digest.digest()

    def _each(self, *values: Any) -> Iterator[bytes]:
        return map(self._of, values)

    def _parts(self, value: Any) -> Iterable[bytes | memoryview]:
        kind = type(value)
        if kind in (list, tuple):
            return self._each(kind.__name__, *value)
        if kind is dict:
            return self._each("dict", *(each for item in value.items() for each in item))
        if kind in (set, frozenset):
            return [kind.__name__.encode(), *sorted(self._each(*value))]
        if isinstance(value, Tensor):
            dense = value.detach().to_dense().cpu().resolve_conj().contiguous().flatten()
            form = self._each(kind, str(value.dtype), tuple(value.shape), value.requires_grad)
            return [*form, dense.view(torch.uint8).numpy().data] if dense.numel() else form
        if kind is np.ndarray and not value.dtype.hasobject:
            return [*self._each("array", str(value.dtype), value.shape), value.tobytes()]
        if kind is CodeType:
            return self._of_code(value)
        if isinstance(value, ModuleType):
            return self._of_module(value)
        if (name := _installed_name(value)) is not None:
            return self._by_name(*name)
        if kind is FunctionType:
            return self._of_function(value)
        if isinstance(value, type):
            return self._each("class", value.__name__, kind, value.__bases__, _own_members(value))
        if kind is CACHED_FUNCTION:
            return self._each("cached", value.__wrapped__)
        return self._of_object(value)

    def _by_name(self, module: str, name: str = "") -> Iterator[bytes]:
        self.uses_byzgame |= package_of(module) == OURS
        if is_installed(module):
            return self._each(module, name, release_of(package_of(module)))
        return self._each(module, name, Path(str(sys.modules[module].__file__)).read_bytes())

    def _of_module(self, module: ModuleType) -> Iterator[bytes]:
        if _is_shared(module.__name__):
            return self._by_name(module.__name__)
        return self._each("module", _own_members(module))

    def _of_code(self, code: CodeType) -> Iterator[bytes]:
        counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        return self._each(code.co_code, code.co_exceptiontable, code.co_consts, counts, names)

    def _of_function(self, function: FunctionType) -> Iterator[bytes]:
        code, known = function.__code__, function.__globals__
        yield from self._each(code, function.__defaults__, function.__kwdefaults__, vars(function))
        used = {name: known[name] for name in _globals_read(code) if name in known}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                used[name] = cell.cell_contents
        for name, value in used.items():
            try:
                found = self.variables[function.__name__, name] = self._of(value)
            except TypeError as error:
                raise ValueError(f"it uses {name}, which cannot be copied ({error})") from error
            yield from (name.encode(), found)
        for module in _imports(code, known.get("__package__") or ""):
            if is_installed(module):
                yield from self._by_name(module)
            elif can_be_imported(module):
                raise ValueError(
                    f"{function.__name__} imports {module}, which is not installed, as it runs. Move that "
                    "import out of the function"
                )

    def _of_object(self, value: Any) -> Iterator[bytes]:
        """By what a pickle would hold of it."""
        reduce = cloudpickle.Pickler.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            module = getattr(value, "__module__", None) or type(value).__module__
            if not _is_shared(module):
                raise TypeError(f"a {type(value).__name__} can only be named")
            return self._by_name(module, reduced)
        return self._each(*(list(each) if isinstance(each, Iterator) else each for each in reduced))


def _is_shared(module: object) -> bool:
    """Whether a worker gets it by importing it."""
    return isinstance(module, str) and module in sys.modules and (is_installed(module) or is_compiled(module))


def _installed_name(value: Any) -> tuple[str, str] | None:
    """The module and the name under which a function, a class or a lone object is installed."""
    named = isinstance(value, FunctionType | type)
    module = value.__module__ if named else type(value).__module__
    if not _is_shared(module):
        return None
    if not named:
        # Such as `scipy.stats.norm`, whose attributes lead to NumPy's global generator.
        held = vars(sys.modules[module]).items()
        return next(((module, name) for name, each in held if each is value and callable(value)), None)
    found = sys.modules[module]
    for part in value.__qualname__.split("."):
        found = getattr(found, part, None)
    in_c = isinstance(value, type) and not value.__flags__ & _HEAP_TYPE
    return (module, value.__qualname__) if found is value or in_c else None


def _own_members(owner: type | ModuleType) -> dict[str, Any]:
    return {name: each for name, each in sorted(vars(owner).items()) if name not in _BOOKKEEPING}


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions and comprehensions inside it."""
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from nested_code(each)


def _globals_read(code: CodeType) -> list[str]:
    steps = (step for each in nested_code(code) for step in dis.get_instructions(each))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def _imports(code: CodeType, package: str) -> Iterator[str]:
    """A relative import counts as one of the function's own package."""
    for each in nested_code(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps):
            if step.opname == "IMPORT_NAME" and (
                module := package if steps[place - 2].argval else step.argval
            ):
                yield module
