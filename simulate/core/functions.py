"""Turning a user's plain function into a named rule or attack."""

import inspect
import keyword
from collections.abc import Callable, Container
from dataclasses import MISSING, field, make_dataclass
from functools import partial
from itertools import count
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

from torch import Tensor

from .arrays import as_tensor
from .in_memory.attributes import changed_copy, changes, changes_itself
from .names import Named
from .seeding import seeded
from .streams import Stream

_LITERALS = (bool, int, float, str, type(None))
_ADOPTED: WeakValueDictionary[tuple[type, int, str], Any] = WeakValueDictionary()
# The key of `state` under which a callable object's changed attributes are kept.
_ATTRIBUTES = "byzgame attributes"


class FromFunction(Named):
    """The function's first argument gets the updates, and those in `SUPPLIED` what the round holds.

    Its other arguments become the fields, so `def f(updates, share=0.1)` can be named `f(share=0.2)`.
    """

    RUN_BY_RUN = "it is a plain function, which may read its tensors"
    SUPPLIED: ClassVar[tuple[str, ...]]
    # Supplied too, unless the argument has a default or the name gives it a value. It is then a setting.
    OFFERED: ClassVar[tuple[str, ...]] = ()
    function: ClassVar[Callable[..., Any]]
    # The function's own spelling of each argument, by its name in lower case.
    arguments: ClassVar[dict[str, str]]
    # The arguments that the function wants supplied.
    ASKED: ClassVar[set[str]]
    # Whether it is an object that keeps state in its attributes.
    CHANGES_ITSELF: ClassVar[bool]

    @classmethod
    def calling(cls, function: Callable[..., Any], name: str) -> type:
        """The subclass that calls this function. It replaces a user's earlier one of the same name."""
        key = cls, id(function), name
        if (member := _ADOPTED.get(key)) is None:
            member = _ADOPTED[key] = _subclass(function, cls, name or _name(function, cls))
        cls.members()[member.name] = member
        return member

    @classmethod
    def _from_call(cls, positional: list[Any], keywords: dict[str, Any]) -> Self:
        """Unnamed values follow the function's own order, unless the first one names a rule to try."""
        names_a_rule = cls.own_fields(cls.ASKED) and positional and isinstance(positional[0], str)
        order = [key for key in cls.arguments if key not in cls.SUPPLIED and key not in keywords]
        if cls.ASKED & set(cls.OFFERED) and not names_a_rule and len(positional) <= len(order):
            positional, keywords = [], dict(zip(order, positional, strict=False)) | keywords
        return super()._from_call(positional, keywords)

    @classmethod
    def own_fields(cls, asked: set[str]) -> dict[str, Any]:
        """The types of further arguments for the name of a function that asks for these offers."""
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        family = next(base for base in type(self).__mro__ if "registry" in vars(base))
        return family.parse, (str(self),)

    def asks_for(self, key: str) -> bool:
        return key in self.ASKED and vars(self).get(key) is None

    @property
    def has_state(self) -> bool:
        return self.CHANGES_ITSELF or self.asks_for("state")

    def call(self, rows: Tensor, stream: Stream, shapes: list[tuple[int, ...]], **supplied: Any) -> Tensor:
        """The function's result on `rows`, which it may overwrite, checked to have one of the `shapes`."""
        wanted = {key: value for key, value in supplied.items() if self.asks_for(key)}
        values = vars(self) | {key: v.clone() if isinstance(v, Tensor) else v for key, v in wanted.items()}
        keywords = {spelling: values[key] for key, spelling in self.arguments.items()}
        function, state = type(self).function, supplied["state"]
        called = changed_copy(function, state.pop(_ATTRIBUTES, [])) if self.CHANGES_ITSELF else function
        try:
            with seeded(stream, rows.device):
                result = called(rows, **keywords)
        except Exception as error:
            raise ValueError(f"{self} raised {type(error).__name__}: {error}") from error
        if self.CHANGES_ITSELF:
            state[_ATTRIBUTES] = list(changes(function, called))
        if isinstance(result, tuple) and hasattr(result, "indices"):
            raise ValueError(f"{self} returned values and indices. Add .values to what it returns.")
        allowed = " or ".join(map(str, shapes))
        if result is None:
            raise ValueError(f"{self} returned None, not a tensor of shape {allowed}")
        output = as_tensor(result, f"the result of {self}").to(rows)
        if output.shape not in shapes:
            raise ValueError(f"{self} returned the shape {tuple(output.shape)}, not {allowed}")
        return output.contiguous()


def _subclass(function: Callable[..., Any], base: type[FromFunction], name: str) -> type:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        raise ValueError(
            f"cannot tell the arguments of {function!r}. Call it from a def of your own."
        ) from None
    if not parameters:
        raise ValueError(f"{name} must take the updates as its first argument")
    fields, arguments, asked = [], {}, set()
    for parameter in parameters[1:]:
        key, required = parameter.name.lower(), parameter.default is parameter.empty
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            continue
        if key in base.SUPPLIED and isinstance(function, partial) and parameter.name in function.keywords:
            continue
        if key in base.SUPPLIED or (key in base.OFFERED and required):
            asked.add(key)
        if key in base.OFFERED and required:
            fields.append((key, Any, field(default=None, kw_only=True)))
        elif key not in base.SUPPLIED:
            taken = hasattr(base, key) or key in ("name", "function", "arguments", "rules")
            if taken and required:
                raise ValueError(f"{name} cannot have an argument called {key}. Rename it.")
            if taken or not (required or isinstance(parameter.default, _LITERALS)):
                continue
            by_keyword = parameter.kind is parameter.KEYWORD_ONLY or bool(asked & set(base.OFFERED))
            default = MISSING if required else parameter.default
            fields.append((key, Any, field(default=default, kw_only=by_keyword)))
        arguments[key] = parameter.name
    # A positional argument with a default cannot stand before one without.
    last = any(spec.default is MISSING and not spec.kw_only for _, _, spec in fields)
    fields[:0] = [
        (key, hint, field(default=None, kw_only=last)) for key, hint in base.own_fields(asked).items()
    ]
    doc = (inspect.isroutine(function) and inspect.getdoc(function)) or f"A user's own {base.kind}."
    namespace = {
        "name": name,
        "function": staticmethod(function),
        "arguments": arguments,
        "ASKED": asked,
        "CHANGES_ITSELF": changes_itself(function),
        "__doc__": doc,
    }
    if namespace["CHANGES_ITSELF"]:
        # In the first, trial calls and earlier runs changed such an object too.
        namespace["REVISION"] = 2
    member = make_dataclass(name, fields, bases=(base,), namespace=namespace, frozen=True)
    member.__module__ = "user"
    return member


def _name(function: Callable[..., Any], family: type[Named]) -> str:
    """A function keeps its name. A lambda, a callable object and a namesake of ours get a number."""
    name = getattr(function, "__name__", "").lower()
    return name if is_name(name) and not family.is_built_in(name) else numbered(function, family.members())


def is_name(word: str) -> bool:
    return word.isidentifier() and not keyword.iskeyword(word)


def numbered(function: Callable[..., Any], taken: Container[str]) -> str:
    stem = getattr(function, "__name__", type(function).__name__).lower()
    names = (f"{stem if is_name(stem) else 'function'}_{number}" for number in count(1))
    return next(name for name in names if name not in taken)
