"""`byzgame check`. Everything heavy is imported on use, so that `--help` stays instant."""

import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from .shared import Plugins

if TYPE_CHECKING:
    from ...simulate.checks.contract import Subject, Verdict

BROKEN = 1


def check(
    name: Annotated[str, typer.Argument(help="A rule or an attack, such as my_rule or 'nnm(my_rule)'.")],
    *,
    plugins: Plugins = None,
    attack: Annotated[bool, typer.Option("--attack", help="Take the function for an attack.")] = False,
) -> None:
    """Test a rule or an attack, and print the smallest input that breaks it."""
    from ...simulate.checks.contract import check as verdicts
    from ...simulate.plugins import load_plugins

    load_plugins(*plugins or [])
    subject, broken = _subject(name, attack, bool(plugins)), 0
    print(f"The {subject.kind} {subject}")
    for verdict in verdicts(subject):
        print(*_lines(verdict, subject.kind), sep="\n", flush=True)
        broken += verdict.clause.required and verdict.case is not None
    print(f"Broken promises: {broken}." if broken else "No input that was tried breaks it. That is no proof.")
    if broken:
        raise typer.Exit(BROKEN)


def _subject(name: str, attack: bool, has_plugins: bool) -> "Subject":
    from ...simulate import Attack, Rule
    from ...simulate.core.names import suggestion

    word, known = name.partition("(")[0].strip().lower(), Rule.registry | Attack.registry
    if word not in known:
        own = "" if has_plugins else " For one of your own, add --plugins my_rules.py."
        raise ValueError(f"unknown rule or attack {word!r}. {suggestion(word, known)}{own}")
    function = getattr(known[word], "function", None)
    counts_attackers = function is not None and "h" in inspect.signature(function).parameters
    return (Attack if attack or counts_attackers or word not in Rule.registry else Rule).parse(name)


def _lines(verdict: "Verdict", kind: str) -> Iterator[str]:
    from ...simulate.checks.contract import brief

    clause, case = verdict.clause, verdict.case
    if case is None:
        yield f"  holds   {clause.promise} ({verdict.tried:,} {'round' if verdict.tried == 1 else 'rounds'})"
        return
    yield f"  {'BROKEN' if clause.required else 'not so'}  {clause.promise}"
    if not clause.shrinks:
        yield f"          {verdict.fault}"
        return
    (m, d), count = case.honest.shape, "f" if kind == "rule" else "h"
    yield f"          smallest input: n = {m + case.f}, {count} = {case.f}, d = {d}, {case.honest.dtype}"
    yield from (f"            honest    {brief(row)}" for row in case.honest)
    if kind == "rule" and clause.name != "batch":
        yield from (f"            attacker  {brief(row)}" for row in case.forged)
    yield f"          {verdict.fault}"
