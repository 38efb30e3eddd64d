"""Functions from a notebook in a study: their names, and which cells an edit computes again."""

import pandas as pd
import pytest

START = """
import torch
from byzgame.study import train

KEEP, SCALE = 3, 2
STUDY = {"federation": {"clients": 5, "byzantine": 1}, "training": {"rounds": 2, "evaluations": 1}}

def near(updates):
    return updates[(updates - updates.median(0).values).norm(dim=1).argsort()[:KEEP]].mean(0)

def opposite(honest):
    return -SCALE * honest.mean(0)
"""
CALL = 'curves = train(["nnm(near)", lambda x: x[0], "median"], ["none", opposite], study=STUDY, workers=1)'


@pytest.mark.parametrize(
    ("edit", "rules", "attacks"),
    [
        (START, set(), set()),
        ("KEEP = 2", {"nnm(near)"}, {"none", "opposite"}),
        ("def near(updates): return updates[1]", {"nnm(near)"}, {"none", "opposite"}),
        ("SCALE = 9", {"nnm(near)", "function_1", "median"}, {"opposite"}),
    ],
    ids=["nothing", "global", "body", "attack"],
)
def test_an_edit_computes_its_own_cells_again_and_no_others(notebook, computed, edit, rules, attacks):
    notebook(START + CALL)
    computed.clear()
    notebook(f"{edit}\n{CALL}")
    assert {(cell.rule, cell.attack) for cell in computed} == {(r, a) for r in rules for a in attacks}


def test_the_edited_function_is_the_one_that_runs(notebook):
    notebook(START + 'train("near", opposite, study=STUDY, workers=1)')
    edited = notebook("""
        def near(updates): return updates.median(0).values
        curves = train(["near", "median"], opposite, study=STUDY, workers=1)
    """)["curves"]
    scores = edited.pivot(index="round", columns="rule", values="score")
    assert scores["near"].tolist() == scores["median"].tolist()


def test_an_edited_client_loss_or_metric_computes_everything_again(own_study, notebook, computed):
    call = 'curves = train("median", study={k: study[k] for k in ("task", "federation", "training")})'
    scores = []
    for edit in ("from byzgame.study import train", "", "RATE = 0.2", "POWER = 2", "BONUS = 1"):
        computed.clear()
        scores.append(notebook(f"{edit}\n{call}")["curves"]["score"].iloc[-1])
        assert len(computed) == (2 if edit else 0)
    assert len(set(scores)) == 4


def test_functions_are_named_by_themselves_their_variables_or_their_place(notebook):
    curves = notebook(
        START
        + """
from functools import partial
def make(row):
    def pick(updates): return updates[row]
    return pick
def median(updates): return updates[0]
first, older = make(0), near
def near(updates): return updates[2]
rules = [near, older, first, make(1), make(2), partial(near), lambda x: x[0], median]
curves = train(rules, study=STUDY, workers=1)
"""
    )["curves"]
    names = ["near", "older", "first", "pick", "pick_1", "partial_1", "function_1", "median_1"]
    assert curves["rule"].unique().tolist() == names


def test_a_function_and_a_plugin_of_one_name_stay_apart(notebook, tmp_path):
    (tmp_path / "mine.py").write_text("def near(updates): return -updates.mean(0)")
    cell = 'curves = train([near, "near"], study=STUDY | {"plugins": [file]}, workers=1)'
    final = notebook(START + cell, file=str(tmp_path / "mine.py"))["curves"].groupby("rule")["score"].last()
    assert final["near_1"] > final["near"]


def test_a_function_may_call_byzgame_but_another_function_only_directly(notebook):
    curves = notebook(
        START
        + """
from byzgame.simulate import aggregate
direct, by_name = lambda x: aggregate(near, x), lambda x: aggregate("near", x)
curves = train([near, direct], study=STUDY, workers=1)
"""
    )["curves"]
    assert curves.groupby("round")["score"].nunique().tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="unknown rule 'near'"):
        notebook("train([near, by_name], study=STUDY, workers=1)")


def test_a_function_that_changes_a_global_stores_nothing(notebook):
    notebook(START + "seen = []\ndef counting(updates):\n seen.append(0)\n return updates[len(seen) % 5]")
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"counting changes seen as it runs.*`state`"):
            notebook("train(counting, study=STUDY, workers=1)")
    assert notebook("")["seen"] == []


def test_a_sweep_takes_functions_and_its_tables_name_them(notebook, compute, tmp_path, blank_figures):
    known = notebook(START)
    study = known["STUDY"] | {"seeds": 1, "rules": ["nnm({base})"], "attacks": ["none"]}
    study |= {"payoff": {"rounds": 1, "best_responses": 0}, "feedback": {"attacks": ["ipm"], "mixes": []}}
    run = compute(study | {"sweep": {"byzantine": [1], "base": [known["near"], "median"]}}, report=True)
    for name in ("sweep-impact", "sweep-worst-loss"):
        table = pd.read_csv(tmp_path / f"run/tables/{name}.csv")
        assert table["defense"].tolist() == ["nnm(near)", "nnm(median)"]
    assert not any("{base" in file.read_text("utf-8") for file in (tmp_path / "run/tables").iterdir())
    assert "With byzantine = 1, base = near: " in run._repr_html_()
