"""A user's Python file. It travels as source, so workers need no shared disk."""

import ast
import hashlib
import linecache
import re
import sys
import tokenize
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from .names import MAX_NAME_LENGTH, suggestion

MAX_PLUGIN_BYTES = 1_000_000
_MODULE_PREFIX = "byzgame_plugin_"
_IN_FILE = re.compile(r"(.+?\.py):(.*)", re.IGNORECASE | re.DOTALL)
_EXAMPLES = {
    "model": ("my_models.py:build", "(width=64)"),
    "loss": ("my_task.py:focal", "(gamma=2)"),
    "metric": ("my_task.py:cost", "(per_miss=10)"),
    "client": ("my_client.py:train", "(epochs=2)"),
    "trigger": ("my_trigger.py:stamp", "(size=3)"),
}


@dataclass(frozen=True)
class Plugin:
    """A file's name and text. Reading it runs nothing."""

    name: str
    source: str = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> "Plugin":
        try:
            if path.stat().st_size > MAX_PLUGIN_BYTES:
                raise ValueError(f"{path} is over {MAX_PLUGIN_BYTES:,} bytes, too large for a Python file")
            with tokenize.open(path) as file:
                return cls(path.name, file.read())
        except OSError as error:
            raise ValueError(f"cannot read {path}: {error.strerror}") from None
        except (SyntaxError, UnicodeDecodeError):
            raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()[:32]

    @cached_property
    def uses_byzgame(self) -> bool:
        return re.search(r"(from|import)\b.*\bbyzgame\b", self.source) is not None

    def module(self) -> ModuleType:
        """The file as a module. It is run once in each process."""
        key, label = _MODULE_PREFIX + self.digest, f"<{self.name}>"
        if key not in sys.modules:
            linecache.cache[label] = (len(self.source), None, self.source.splitlines(True), label)
            module = sys.modules[key] = ModuleType(key)
            try:
                exec(compile(self.source, label, "exec", dont_inherit=True), vars(module))
            except (Exception, SystemExit) as error:
                del sys.modules[key]
                raise ValueError(self._explain(error, label)) from error
        return sys.modules[key]

    def _explain(self, error: BaseException, label: str) -> str:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == label
        ]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        problem = f"{type(error).__name__}: {getattr(error, 'msg', error)}"
        alone = isinstance(error, ModuleNotFoundError)
        advice = ". The file can import installed packages, but not the files beside it." if alone else ""
        return f"{self.name}{f', line {line}' if line else ''}: {problem}{advice}"


@dataclass(frozen=True)
class InFile:
    """A function or class in a file that travels as source."""

    plugin: Plugin
    function: str
    arguments: dict[str, Any]

    @classmethod
    def named(cls, name: str, home: Path, kind: str = "model") -> "InFile | None":
        """From a name such as `my_models.py:build(width=64)`. None for any other kind of name."""
        if ":" not in name and ".py" not in name:
            return None
        match = _IN_FILE.fullmatch(name.strip()[:MAX_NAME_LENGTH])
        file, call = match.groups() if match else ("", "")
        try:
            match ast.parse(call.strip(), mode="eval").body:
                case ast.Name(function):
                    arguments = {}
                case ast.Call(ast.Name(function), [], keywords):
                    arguments = {str(each.arg): ast.literal_eval(each.value) for each in keywords}
                case _:
                    raise SyntaxError
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise ValueError(
                f'cannot read the {kind} {name!r}. Write it like "{_EXAMPLES[kind][0]}" or '
                f'"{"".join(_EXAMPLES[kind])}".'
            ) from None
        return cls(Plugin.read(home / Path(file).expanduser()), function, arguments)

    def __str__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in sorted(self.arguments.items()))
        return f"{self.plugin.name}:{self.function}" + (f"({arguments})" if arguments else "")

    @property
    def digest(self) -> str:
        return self.plugin.digest

    def get(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        known = {name: value for name, value in vars(self.plugin.module()).items() if callable(value)}
        if self.function not in known:
            raise ValueError(f"it defines no {self.function!r}. {suggestion(self.function, known)}")
        return known[self.function], self.arguments
