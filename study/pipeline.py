"""A study from end to end: payoff matrix, game, training runs, report."""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from ..analysis.notebook.run import ShownRun
from ..analysis.results.record import Record
from ..analysis.results.run import Run
from .execution.cell_results import CellResults
from .execution.progress import Progress
from .execution.store import Store
from .execution.workers import Processes, ThisProcess, Workers, local_devices
from .io.folder import begin_results, draw_report, locked, write_results
from .planning.memory import worker_memory
from .planning.own_functions import OwnFunctions
from .planning.plan import PointPlan
from .planning.prepare import FilePath, PreparedStudy, StudySource, prepare
from .selection.decisions import with_verdicts
from .selection.stages import DefenseSearch


def run_study(
    study: StudySource = None,
    *,
    out: FilePath,
    model: Any = None,
    data: Any = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    train: bool = True,
    exhaustive: bool = False,
    strategy: FilePath | None = None,
    report: bool = True,
    progress: bool = False,
) -> Run:
    """Run a study into the folder `out`, computing only the cells that it does not hold yet.

    Args:
        study: A study file, a dictionary of the same shape, or None for the built-in demo. A dictionary may
            hold functions as rules, attacks, a metric, a loss or a client.
        out: The run folder.
        model: A torch module, or a function that returns one, in place of the study's model.
        data: Tensors, a DataFrame or a data set, in place of the study's data.
        workers: How many local cores or GPUs to use. By default all.
        scheduler: The address of a Dask scheduler, whose cluster then does the work.
        device: `"auto"`, `"cpu"`, `"cuda"` or one card, such as `"cuda:1"`.
        train: False stops after the game.
        exhaustive: True trains every defence against every attack, in place of the race.
        strategy: A `strategy.json`. Only that strategy is then trained.
        report: False stores the results and draws nothing.
        progress: Whether to print progress.

    Returns:
        The results, which a notebook draws as the verdict and the first figure. A cell that failed is listed
        in their `failures`.

    Examples:
        >>> from byzgame.study import run_study
        >>> study = {"seeds": 1, "rules": ["median"], "attacks": ["ipm"], "training": {"rounds": 2}}
        >>> study |= {"payoff": {"rounds": 1}, "feedback": {"attacks": ["ipm"], "mixes": []}}
        >>> run_study(study, out="runs/small", workers=1, report=False).summary["recommended"]
        'median'
    """
    prepared = prepare(study, out, train, strategy, model, data, OwnFunctions.of_caller())
    display = Progress(progress)
    for note in prepared.notes:
        display.say(note)
    with (
        closing(workers_for(prepared.plans, workers, scheduler, device, display)) as pool,
        locked(prepared.folder),
    ):
        record = prepared.record(pool.device, [[] for _ in prepared.plans])
        folder = begin_results(prepared.folder, record)
        run = _compute(prepared, record, pool, display, exhaustive)
        # Drawing can take a while, and the workers have no part in it.
        pool.close()
        write_results(folder, run, report)
        if report:
            display.say("Drawing the report")
            draw_report(folder, run)
    return ShownRun.of(run)


def workers_for(
    plans: Iterable[PointPlan],
    count: int | None,
    scheduler: str | None,
    device: str,
    display: Progress,
    unless_told: Callable[[list[str]], Workers] = Processes,
) -> Workers:
    """`unless_told` makes the pool of a machine with several devices, if no `count` is given."""
    if scheduler is None:
        devices = local_devices(device, count, max(map(worker_memory, plans)))
        return (
            ThisProcess(devices[0]) if len(devices) == 1 else (Processes if count else unless_told)(devices)
        )
    if count is not None:
        raise ValueError("give --workers or --scheduler, not both: a cluster brings its own workers")
    if find_spec("distributed") is None:
        raise ValueError("--scheduler needs Dask: pip install 'byzgame[cluster]'")
    from .execution.cluster import Cluster

    return Cluster(scheduler, device, display.say)


def _compute(
    prepared: PreparedStudy, record: Record, pool: Workers, display: Progress, exhaustive: bool
) -> Run:
    results = CellResults(Store(prepared.folder))
    searches = [DefenseSearch(prepared, plan, pool.device, results, exhaustive) for plan in prepared.plans]
    # The points of a sweep advance together, so that the workers share all their stages.
    going = [(search.plan, search.stages()) for search in searches]
    while stages := [(plan, stage) for plan, stages in going if (stage := next(stages, None))]:
        wanted = [(plan, cell) for plan, stage in stages for cell in stage.cells]
        results.complete(wanted, pool, display, stages[0][1].title)
    cells = ((point, cell) for point, search in enumerate(searches) for cell in search.cells.values())
    record = replace(record, points=[search.point for search in searches])
    return with_verdicts(Run(record, **results.tables(cells)))
