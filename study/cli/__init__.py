"""The `byzgame` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import io
import sys

import typer

from . import audit, check, init, list_names, payoff, rate, report, run, solve, train
from .plain_help import PlainHelp
from .shared import BAD_INPUT, INCOMPLETE, fail

app = typer.Typer(
    help="Choose a defence for federated learning by playing every attack against every aggregation rule.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    run.run,
    payoff.payoff,
    audit.audit,
    solve.solve,
    check.check,
    rate.rate,
    train.train,
    report.report,
    init.init,
):
    app.command(cls=PlainHelp)(command)
app.command("list", cls=PlainHelp)(list_names.list_names)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows gives redirected output a code page that has no α.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="byzgame")
    except ValueError as error:
        fail(str(error), BAD_INPUT)
    except (OSError, RuntimeError) as error:
        fail(str(error), INCOMPLETE)
    except MemoryError as error:
        fail(f"out of memory. {error}", INCOMPLETE)
