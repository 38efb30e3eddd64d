"""Things that have a name in call syntax, such as `ls(multi_krum(m=10), radius='median')`."""

import ast
import difflib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import MISSING, fields
from functools import lru_cache
from typing import Any, ClassVar, Self, get_type_hints
from weakref import WeakKeyDictionary

import numpy as np

from .arguments import Mismatch, conformed, described

MAX_NAME_LENGTH = 10_000
MAX_NESTING = 20
# For the kinds that take plain functions, the class that calls one.
ADAPTERS: dict[str, Any] = {}
# Registries that stand in for their families' own, by kind, in the thread that is at work on a study's task.
STAND_INS: ContextVar[dict[str, dict[str, Any]] | None] = ContextVar("stand_ins", default=None)
# Weak, since a user's function makes a new class with each edit, which holds all that the function uses.
_HINTS: WeakKeyDictionary[type, dict[str, Any]] = WeakKeyDictionary()
_OURS = "byzgame."
_WORDS = {"true": True, "false": False, "none": None}


def suggestion(word: str, known: Iterable[str]) -> str:
    known = sorted(known)
    if close := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(known)}." if known else "It takes none."


class Named:
    """Base of frozen dataclasses whose fields are checked against their annotations and print as a call.

    A subclass that passes `kind=` starts a family with a registry; one that passes `name=` joins it.
    A field called `rules` takes all the positional arguments.
    """

    # Raised whenever a change alters this method's numbers, so that stored results are computed again.
    REVISION: ClassVar[int] = 1
    # Why the method cannot be part of a program with fixed shapes, if so. Its runs then go one by one.
    RUN_BY_RUN: ClassVar[str | None] = None
    __dataclass_fields__: ClassVar[dict[str, Any]]
    kind: ClassVar[str]
    name: ClassVar[str]
    registry: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, kind: str = "", name: str = "") -> None:
        if kind:
            cls.kind, cls.registry = kind, {}
        if name:
            if cls.is_built_in(name) and not cls.__module__.startswith(_OURS):
                raise ValueError(f"{name} is a built-in {cls.kind}. Choose another name.")
            cls.name, cls.registry[name] = name, cls

    @classmethod
    def members(cls) -> dict[str, Any]:
        """The family's classes by name, as this thread is to see them."""
        return (STAND_INS.get() or {}).get(cls.kind, cls.registry)

    @classmethod
    def is_built_in(cls, name: str) -> bool:
        return name in cls.registry and cls.registry[name].__module__.startswith(_OURS)

    @classmethod
    def adopt(cls, function: Callable[..., Any], name: str = "") -> type[Self]:
        """The member of this family that calls a user's plain function, registered under its name."""
        if cls.kind not in ADAPTERS:
            raise ValueError(f"expected the name of a {cls.kind}, not {function!r}")
        return ADAPTERS[cls.kind].calling(function, name)

    def __post_init__(self) -> None:
        for key, hint in _hints(type(self)).items():
            value = getattr(self, key)
            try:
                object.__setattr__(self, key, conformed(value, hint))
            except Mismatch:
                raise ValueError(f"{self.name}: {key}={value!r} should be {described(hint)}") from None

    def __str__(self) -> str:
        arguments = []
        for field in sorted(fields(self), key=lambda field: field.kw_only is True):
            value = getattr(self, field.name)
            if field.name == "rules":
                arguments += map(str, value)
            elif field.default is MISSING and not field.kw_only:
                arguments.append(_literal(value))
            elif value != field.default or self.always_names(field.name):
                arguments.append(f"{field.name}={_literal(value)}")
        return f"{self.name}({', '.join(arguments)})" if arguments else self.name

    def always_names(self, argument: str) -> bool:
        """Whether the name states this argument even at its default."""
        return False

    def nested_parts(self) -> Iterator["Named"]:
        """This object, then everything named in its arguments, however deep."""
        yield self
        for value in vars(self).values():
            for item in value if isinstance(value, tuple) else [value]:
                if isinstance(item, Named):
                    yield from item.nested_parts()

    @property
    def run_by_run(self) -> str | None:
        """The cause for this method itself. Override it only if that depends on the arguments."""
        return self.RUN_BY_RUN

    @classmethod
    def summary(cls) -> str:
        return (cls.__doc__ or "").strip().splitlines()[0]

    @classmethod
    def parse(cls, text: "str | Self | Callable[..., Any]") -> Self:
        """The object that a name or a plain function stands for. An object is returned as it is."""
        if isinstance(text, cls):
            return text
        if callable(text) and not isinstance(text, type):
            return cls.adopt(text)._from_call([], {})
        if not isinstance(text, str):
            raise ValueError(f"expected the name of a {cls.kind}, not {text!r}")
        name, positional, keywords, inner = _read_call(text, cls.kind)
        if name not in (members := cls.members()):
            raise ValueError(f"unknown {cls.kind} {name!r}. {suggestion(name, members)}")
        if cls.kind == "rule" and inner in members and cls.is_built_in(name):
            _check_wraps(members[name], inner)
        return members[name]._from_call(positional, keywords)

    @classmethod
    def _from_call(cls, positional: list[Any], keywords: dict[str, Any]) -> Self:
        known = {field.name: field for field in fields(cls)}
        if "rules" in known:
            positional = [positional]
        ordered = [key for key, field in known.items() if not field.kw_only]
        if len(positional) > len(ordered):
            raise ValueError(f"{cls.name} takes at most {len(ordered)} unnamed arguments: {ordered}")
        given = dict(zip(ordered, positional, strict=False))
        for key in keywords:
            if key not in known:
                raise ValueError(f"{cls.name} has no argument {key!r}. {suggestion(key, known)}")
            if key in given:
                raise ValueError(f"{cls.name} was given {key!r} twice")
        given |= keywords
        for key, field in known.items():
            if field.default is MISSING and key not in given:
                raise ValueError(f"{cls.name} needs its argument {key!r}, as in {cls.name}(<{key}>)")
        return cls(**given)


def _check_wraps(member: type[Named], inner: str) -> None:
    """`weak_dp(median)` reads as one rule around another, so it must not pass for `radius='median'`."""
    first = next(iter(_hints(member)), None)
    if first not in (None, "rule", "rules"):
        raise ValueError(
            f"{member.name} cannot wrap the rule {inner}. Its first argument is {first}, "
            f"as in {member.name}({first}=...)."
        )


def _hints(cls: type[Named]) -> dict[str, Any]:
    if (own := _HINTS.get(cls)) is None:
        hints = get_type_hints(cls, include_extras=True)
        own = _HINTS[cls] = {field.name: hints[field.name] for field in fields(cls)}
    return own


def _literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return str(value) if isinstance(value, Named) else repr(value).removesuffix(".0")


@lru_cache(maxsize=1024)
def _read_call(text: str, kind: str) -> tuple[str, list[Any], dict[str, Any], str]:
    """The name, its arguments, and the first of them if that is a word without quotes."""
    depth = np.cumsum([(letter in "([") - (letter in ")]") for letter in text[:MAX_NAME_LENGTH]])
    if len(text) > MAX_NAME_LENGTH or depth.max(initial=0) > MAX_NESTING:
        raise ValueError(f"a name may have {MAX_NAME_LENGTH:,} characters and nest {MAX_NESTING} deep")
    try:
        match ast.parse(text.strip().lower(), mode="eval").body:
            case ast.Name(name):
                return name, [], {}, ""
            case ast.Call(ast.Name(name), positional, keywords):
                named = {str(keyword.arg): _argument(keyword.value) for keyword in keywords}
                if len(named) == len(keywords):
                    word = positional[0].id if positional and isinstance(positional[0], ast.Name) else ""
                    return name, [_argument(node) for node in positional], named, word
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise ValueError(
        f"cannot read the {kind} {text!r}. Write it like a call, with underscores and each argument once: "
        "some_name or some_name(key=0.5)"
    )


def _argument(node: ast.expr) -> Any:
    """A literal. A nested name stays text, for the field that receives it to parse as its own kind."""
    if isinstance(node, ast.Name | ast.Call):
        text = ast.unparse(node)
        return _WORDS.get(text, text)
    return ast.literal_eval(node)
