"""benchmarks/gpu_check.py in rehearsal: it passes on the GPU's code, and fails when a kernel is wrong."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from byzgame.simulate.data.dataset import Dataset
from byzgame.simulate.kernels import portable

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
# Each kernel that a GPU runs, with the work of the check that relies on it.
KERNELS = {
    "squared_lengths": "rule_outputs",
    "inner_products": "rule_outputs",
    "squared_distances": "payoff_columns",
    "combine": "rule_outputs",
    "gram": "payoff_columns",
    "ranked": "rule_outputs",
    "window_mean": "rule_outputs",
    "near_median_mean": "rule_outputs",
    "moments": "payoff_columns",
    "window_bounds": "payoff_columns",
    "merged_window_mean": "payoff_columns",
}


@pytest.fixture(scope="module")
def check():
    """The script's names. A few pictures are enough for it."""
    pixels = np.random.default_rng(0).integers(256, size=(400, 1, 12, 12), dtype=np.uint8)
    labels = np.arange(400) % 10
    pictures = Dataset("pictures", pixels[:350], labels[:350], pixels[350:], labels[350:])
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(BENCHMARKS)
        patch.setattr("workloads.images", lambda: pictures)
        yield runpy.run_path(str(BENCHMARKS / "gpu_check.py"))


@pytest.fixture(scope="module")
def rehearse(check):
    """Compare one kind of work with the CPU's results, which are computed once."""
    expected = {work.__name__: work("cpu") for work in check["TOLERANCES"]}
    return lambda work: check["compare"](check[work], expected[work], rehearse=True)


@pytest.mark.parametrize(
    ("work", "row"),
    [
        ("rule_outputs", "bulyan"),
        ("payoff_columns", "α of rfa"),
        ("training_steps", "training lenet5"),
        ("batched_steps", "trmean under lookahead(trmean, horizon=2)"),
    ],
)
def test_the_gpus_code_passes(rehearse, capsys, work, row):
    rehearse(work)
    assert f"| {row} |" in capsys.readouterr().out


def test_work_that_does_not_repeat_is_noticed(check):
    check["repeat"](lambda device: {"steady": torch.ones(3)}, rehearse=True)
    with pytest.raises(SystemExit, match="noisy should repeat"):
        check["repeat"](lambda device: {"noisy": torch.rand(3)}, rehearse=True)


def test_every_portable_kernel_is_listed():
    functions = [
        name for name, each in vars(portable).items() if getattr(each, "__module__", "") == portable.__name__
    ]
    assert {name for name in functions if not name.startswith("_")} == set(KERNELS)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_that_is_a_little_off_is_noticed(rehearse, monkeypatch, kernel):
    sound, factor = getattr(portable, kernel), 1.001 if KERNELS[kernel] == "rule_outputs" else 1.02
    monkeypatch.setattr(portable, kernel, lambda *given, **named: factor * sound(*given, **named))
    with pytest.raises(SystemExit, match="should be within"):
        rehearse(KERNELS[kernel])


@pytest.mark.parametrize(
    ("work", "kernel", "name"),
    [("rule_outputs", "window_mean", "median"), ("training_steps", "merged_window_mean", "training mlp")],
)
def test_one_nan_is_noticed(rehearse, monkeypatch, work, kernel, name):
    sound = getattr(portable, kernel)
    monkeypatch.setattr(
        portable, kernel, lambda *given: sound(*given).index_fill(1, torch.tensor(0), torch.nan)
    )
    with pytest.raises(SystemExit, match=name):
        rehearse(work)
