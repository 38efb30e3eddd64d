"""Aggregation rules, attacks, and the payoff of each attack against each rule."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .attacks import Attack, parse_attack
    from .auditing.call import audit
    from .calls import aggregate, craft
    from .payoff import Payoff, estimate_payoff
    from .plugins import load_plugins
    from .rules import Rule, parse_rule
    from .server import Server

__all__ = [
    "Attack",
    "Payoff",
    "Rule",
    "Server",
    "aggregate",
    "audit",
    "craft",
    "estimate_payoff",
    "load_plugins",
    "parse_attack",
    "parse_rule",
]


def __getattr__(name: str) -> Any:
    # A deployed server needs only the first two modules, and should not load the attacks or pandas.
    modules = ("rules", "server", "attacks", "calls", "payoff", "plugins", "auditing.call")
    for module in modules if name in __all__ else ():
        if (found := getattr(import_module(f".{module}", __name__), name, None)) is not None:
            return globals().setdefault(name, found)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
