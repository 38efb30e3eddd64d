"""Tasks as a GPU gets them, run on the CPU."""

from collections import Counter
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

from byzgame.simulate.training.federation import Federation
from byzgame.study import dry_run
from byzgame.study.execution import cell_results, tasks
from byzgame.study.execution.cells import Cell, Trial
from byzgame.study.planning.prepare import prepare


@pytest.fixture
def batches(listed_only, monkeypatch):
    """The seeds of each batch of runs that was tried, and a `fault` that may raise for a batch."""
    listed_only["feedback"] = {"attacks": ["mimic"], "mixes": [], "fresh_seeds": 1}
    watch, step = SimpleNamespace(tried=[], fault=lambda runs: None), tasks.step_together

    def watched(runs):
        if runs[0].round == 3:
            watch.tried.append([run.federation.stream.path[0] for run in runs])
            watch.fault(runs)
        step(runs)

    monkeypatch.setitem(cell_results.RUNS_IN_A_TASK, "cpu", 8)
    monkeypatch.setattr(tasks, "runs_at_once", lambda _: 8)
    monkeypatch.setattr(tasks, "step_together", watched)
    return watch


def test_a_gpu_task_keeps_the_seeds_of_a_rule_and_attack_together(tiny, tmp_path):
    (plan,) = prepare(tiny, tmp_path, True, None).plans
    for device, sizes in (("cuda", [30, 30, 12]), ("cpu", [1] * 72)):
        trials = [Trial("data", plan.setting, seed, device) for seed in range(6)]
        cells = [Cell(trial, f"alie(z={z})", "median") for trial in trials for z in range(1, 13)]
        groups = [task.cells for _, task in cell_results.tasks_for((plan, cell) for cell in cells)]
        assert list(map(len, groups)) == sizes
        if device == "cuda":
            assert all(set(Counter(cell.attack for cell in group).values()) == {6} for group in groups)
        else:
            assert [group[0] for group in groups] == cells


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


def test_a_dry_run_gives_the_memory_of_the_runs_in_lockstep(listed_only, tmp_path, monkeypatch):
    monkeypatch.setattr(dry_run, "local_devices", lambda *_: ["cuda:0"])
    monkeypatch.setattr(dry_run, "Federation", lambda *given: Federation(*given[:3]))
    monkeypatch.setattr(dry_run, "runs_at_once", lambda _: 5)
    listed_only["feedback"] = {"attacks": ["mimic"], "mixes": []}
    *_, line = dry_run.preview(listed_only, out=tmp_path / "run", workers=1, scheduler=None, device="cuda")
    assert line == "Estimated memory on each GPU: 2.8 GB, for 5 runs at a time"
