"""Aggregation rules. Importing a module here registers its rules by name."""

# ruff: noqa: F401
from . import (
    blending,
    clipping,
    coordinatewise,
    deskew,
    flat,
    foolsgold,
    hedge,
    history,
    krum,
    ls,
    mean,
    mixes,
    multi_metrics,
    noise,
    rfa,
    rlr,
    root,
    sampling,
    spectral,
    subsets,
    user_function,
    z_scores,
)
from .base import Context, Rule

parse_rule = Rule.parse
"""The rule that a name such as `"nnm(trmean)"`, or a plain function, stands for."""

__all__ = ["Context", "Rule", "parse_rule"]
