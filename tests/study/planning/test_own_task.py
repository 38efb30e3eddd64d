"""Users' models and data through a whole study."""

import importlib
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.federation import Federation
from byzgame.study import run_study
from byzgame.study.execution.cells import Cell, Trial
from byzgame.study.planning.prepare import prepare

SOURCE = """
from torch import nn

class Net(nn.Module):
    def __init__(self, shape, classes, width=8):
        super().__init__()
        self.fixed = nn.Linear(shape[0], width).requires_grad_(False)
        self.head = nn.Sequential(nn.BatchNorm1d(width), nn.Dropout(0.1), nn.Linear(width, classes))

    def forward(self, inputs):
        if not inputs.isfinite().all():
            raise ValueError("bad input")
        return self.head(self.fixed(inputs))
"""
STUDY = {
    "seeds": 1,
    "rules": ["median"],
    "attacks": ["alie"],
    "federation": {"clients": 5},
    "training": {"rounds": 20, "evaluations": 1},
    "payoff": {"rounds": 1, "best_responses": 0},
    "feedback": {"attacks": ["alie"], "mixes": []},
}
INPUTS = torch.randn(400, 3, generator=torch.Generator().manual_seed(0))
DATA = INPUTS, (INPUTS[:, 0] > 0).long()


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_models.py").write_text(SOURCE)
    return tmp_path / "my_models.py"


def plans(name, **more):
    return prepare(STUDY | {"model": {"name": name}} | more, "run", True, None, data=DATA).plans


def test_a_file_and_an_object_train_alike_on_a_worker_that_can_import_neither(file, monkeypatch, caplog):
    study = STUDY | {"model": {"name": "my_models.py:Net"}}
    here = run_study(study, out="here", data=DATA, workers=1, report=False)
    assert here.curves.test_accuracy.iloc[-1] > 0.9
    assert caplog.text.count("cannot be batched across clients") == 1

    monkeypatch.syspath_prepend(file.parent)
    factory = importlib.import_module("my_models").Net
    monkeypatch.setitem(sys.modules, "my_models", sys.modules.pop("my_models"))
    file.unlink()
    there = run_study(STUDY, out="there", model=factory, data=DATA, workers=2, report=False)
    assert there.failures.empty
    assert there.curves.equals(here.curves)


def test_cells_are_keyed_by_the_source_and_the_arguments(file, caplog):
    def keys(name, **more):
        return [
            Cell(Trial(plan.dataset.fingerprint, plan.setting, 0, "cpu"), "none", "mean").key
            for plan in plans(name, **more)
        ]

    swept = keys("my_models.py:Net(width={width})", sweep={"width": [4, 5]})
    assert caplog.text.count("cannot be batched") == 1
    assert swept[1] != swept[0] == keys("./my_models.py:Net( width=4 )")[0]
    file.write_text(SOURCE.replace("self.fixed(inputs)", "self.fixed(inputs).relu()"))
    assert keys("my_models.py:Net(width=4)")[0] != swept[0]


def test_a_model_that_can_be_batched_gets_no_notice(caplog):
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2))
    (plan,) = prepare(STUDY, "run", True, None, module, DATA).plans
    assert (plan.setting.parameter_count(plan.dataset), caplog.text) == (16 + 8 + 10, "")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.py:Net", "cannot read absent.py"),
        ("my_models.py", 'Write it like "my_models.py:build"'),
        ("my_models:Net", 'Write it like "my_models.py:build"'),
        ("my_models.py:Net(width=print(1))", "cannot read the model"),
        ("my_models.py:Nett", "Did you mean 'Net'?"),
        ("my_models.py:Net(depth=2)", "unexpected keyword argument 'depth'"),
    ],
)
def test_a_wrong_name_is_explained(file, name, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        plans(name)


def test_the_tabular_example_learns(tmp_path):
    example = shutil.copytree(Path(__file__).parents[3] / "examples" / "tabular", tmp_path / "example")
    runpy.run_path(example / "make_table.py")
    (plan,) = prepare(example / "study.toml", tmp_path / "run", True, None).plans
    assert plan.dataset.class_names == ("benign", "malignant")
    training = Training(Federation(plan.dataset, plan.setting, 0), "fedavg", "none")
    while not training.finished:
        training.step()
    assert training.result().curve.test_accuracy.iloc[-1] > 0.9
