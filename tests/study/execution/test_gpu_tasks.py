"""Tasks as a GPU gets them, run on the CPU."""

from types import SimpleNamespace

import pandas as pd
import pytest
import torch

from byzgame.simulate.engine import footprint
from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.federation import Federation
from byzgame.study import dry_run
from byzgame.study.execution import cell_results, tasks
from byzgame.study.execution.cells import Cell, Trial
from byzgame.study.planning.prepare import prepare


@pytest.fixture
def batches(listed_only, monkeypatch):
    """The seeds of each batch of runs that was tried, and a `fault` that may raise for a batch."""
    listed_only["feedback"] = {"attacks": ["mimic"], "mixes": [], "fresh_seeds": 1}
    listed_only["seeds"] = 4
    watch, step = SimpleNamespace(tried=[], fault=lambda runs: None), Training.step_together

    def watched(runs):
        if runs[0].round == 3:
            watch.tried.append([run.federation.stream.path[0] for run in runs])
            watch.fault(runs)
        step(runs)

    monkeypatch.setitem(cell_results.RUNS_IN_A_TASK, "cpu", 8)
    monkeypatch.setattr(tasks, "runs_at_once", lambda _: 8)
    monkeypatch.setattr(Training, "step_together", watched)
    return watch


def test_a_gpu_task_holds_the_runs_that_can_share_a_batch(tiny, tmp_path):
    (plan,) = prepare(tiny, tmp_path, True, None).plans
    attacks = [*(f"alie(z={z})" for z in range(1, 7)), "mimic"]
    for device, sizes in (("cuda", [32, 4, 6]), ("cpu", [1] * 42)):
        trials = [Trial("data", plan.setting, seed, device) for seed in range(6)]
        cells = [Cell(trial, attack, "median") for trial in trials for attack in attacks]
        groups = [task.cells for _, task in cell_results.tasks_for((plan, cell) for cell in cells)]
        assert list(map(len, groups)) == sizes
        assert {cell.key for group in groups for cell in group} == {cell.key for cell in cells}
        assert all(len({cell.attack == "mimic" for cell in group}) == 1 for group in groups)


def test_a_batch_is_sized_to_the_cards_free_memory(tiny, tmp_path, monkeypatch):
    (plan,) = prepare(tiny, tmp_path, True, None).plans
    federation = Federation(plan.dataset, plan.setting, 0, "meta")
    needs = footprint.Footprint.of(plan.dataset, plan.setting, federation.parameters)
    for runs in (0, 3, 20):
        monkeypatch.setattr(footprint.replay, "free_bytes", lambda _, n=runs: 1.25 * needs.for_runs(n + 0.5))
        assert footprint.runs_at_once(federation) == max(1, runs)


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")],
    ids=str,
)
def test_a_full_card_halves_the_runs_says_so_and_loses_nothing(
    compute, listed_only, batches, tmp_path, caplog, error
):
    def at_most_two(runs):
        if len(runs) > 2:
            raise error

    expected = compute(listed_only, out=tmp_path / "roomy")
    assert any(len(set(seeds)) > 1 for seeds in batches.tried)
    assert "memory" not in caplog.text
    batches.tried, batches.fault = [], at_most_two
    run, sizes = compute(listed_only), list(map(len, batches.tried))
    assert run.failures.empty
    pd.testing.assert_frame_equal(run.curves, expected.curves, atol=0.02)
    # Once it has learnt what fits, it never tries more.
    assert 1 <= sum(size > 2 for size in sizes) <= 2 < sizes.count(2)
    assert caplog.text.count("ran out of memory") == 1


def test_a_run_that_never_fits_fails_alone_and_slows_no_other(compute, listed_only, batches):
    def too_large(runs):
        if any((str(run.rule), run.federation.stream.path) == ("median", (0,)) for run in runs):
            raise torch.OutOfMemoryError("CUDA out of memory")

    batches.fault = too_large
    failures = compute(listed_only, exhaustive=True).failures
    assert set(zip(failures["rule"], failures["seed"], strict=True)) == {("median", 0)}
    assert failures["error"].str.contains("out of memory").all()
    assert max(map(len, batches.tried[batches.tried.index([0]) :])) > 2


def test_a_dry_run_gives_the_memory_of_the_runs_in_a_batch(listed_only, tmp_path, monkeypatch):
    monkeypatch.setattr(dry_run, "local_devices", lambda *_: ["cuda:0"])
    monkeypatch.setattr(dry_run, "Federation", lambda *given: Federation(*given[:3]))
    monkeypatch.setattr(dry_run, "runs_at_once", lambda _: 5)
    listed_only["feedback"] = {"attacks": ["mimic"], "mixes": []}
    *_, line = dry_run.preview(listed_only, out=tmp_path / "run", workers=1, scheduler=None, device="cuda")
    assert line == "Estimated memory on each GPU: 2.8 GB, for 5 runs at a time"


def test_a_dry_run_names_what_goes_run_by_run(listed_only, tmp_path):
    listed_only |= {"rules": ["median", "nnm(mda)"], "feedback": {"attacks": ["mimic"], "mixes": []}}
    lines = dry_run.preview(listed_only, out=tmp_path / "run", workers=1, scheduler=None, device="cpu")
    (cause,) = (line for line in lines if "run by run" in line)
    assert "because of mda: its search" in cause
