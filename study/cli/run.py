"""`byzgame run`: a study from end to end."""

from typing import Annotated, Literal

import typer

from .shared import OTHER_VERDICT, Device, DryRun, Out, Scheduler, StudyFile, WorkerCount, carry_out


def run(
    study: StudyFile = None,
    *,
    out: Out,
    device: Device = "auto",
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    dry_run: DryRun = False,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Train every defence against every attack, with no race.")
    ] = False,
    require: Annotated[
        Literal["deploy"] | None,
        typer.Option(help=f"Exit with status {OTHER_VERDICT} unless every setting has this verdict."),
    ] = None,
) -> None:
    """Measure, solve, train, confirm and report. Run again, it resumes."""
    carry_out(
        study,
        dry_run,
        require,
        out=out,
        device=device,
        workers=workers,
        scheduler=scheduler,
        exhaustive=exhaustive,
    )
