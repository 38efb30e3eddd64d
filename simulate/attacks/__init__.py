"""Attacks. Importing a module here registers its attacks by name."""

# ruff: noqa: F401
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

parse_attack = Attack.parse
"""The attack that a name such as `"she(median)"`, or a plain function, stands for."""

__all__ = ["Attack", "Forgery", "Memory", "parse_attack"]
