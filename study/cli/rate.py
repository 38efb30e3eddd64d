"""`byzgame rate`: one standard rating for any rule."""

from pathlib import Path
from typing import Annotated

import typer

from .shared import INTERRUPTED, Plugins, fail


def rate(
    rule: Annotated[str, typer.Argument(help="A rule, such as my_rule or 'nnm(trmean)'.")],
    *,
    plugins: Plugins = None,
    data: Annotated[str, typer.Option(metavar="NAME", help="digits or fashion-mnist.")] = "digits",
    path: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder with that data set's files.")
    ] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Cores to use. Default: all.")] = None,
) -> None:
    """Rate a rule in fixed settings against our strongest attacks, and rank it among the built-in rules."""
    from ...simulate import load_plugins
    from ..rating.run import rate as rating_of

    load_plugins(*plugins or [])
    try:
        print(rating_of(rule, data=data, path=path, workers=workers))
    except KeyboardInterrupt:
        fail("interrupted.", INTERRUPTED)
