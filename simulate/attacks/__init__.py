"""Attacks. Importing a module here registers its attacks by name."""

# ruff: noqa: F401
from collections.abc import Callable
from typing import Any

from . import (
    backdoor,
    backdoor_planners,
    blind,
    fang,
    lookahead,
    mimic,
    she,
    spike,
    statistical,
    steady,
    strongest,
    temporal,
    tilt,
    user_function,
    watcher,
)
from .base import Attack, Forgery, Memory


def parse_attack(text: str | Attack | Callable[..., Any]) -> Attack:
    """Read an attack's name, or make an attack of a function.

    Args:
        text: A name such as `"she(median)"`, or a function, whose name is known from then on.

    Returns:
        The attack, which is accepted wherever a name is.

    Examples:
        >>> from byzgame.simulate import parse_attack
        >>> str(parse_attack("IPM(2)"))
        'ipm(epsilon=2)'
    """
    return Attack.parse(text)


__all__ = ["Attack", "Forgery", "Memory", "parse_attack"]
