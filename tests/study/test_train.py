"""`train`, what it returns, and the numbers that rules log."""

import numpy as np
import pandas as pd
import pytest
import torch

from byzgame.study import load_run, train
from byzgame.study.execution import workers

pytestmark = pytest.mark.usefixtures("notebook")

STUDY = {
    "model": {"name": "mlp(hidden=[8])"},
    "federation": {"clients": 8, "byzantine": 2, "sampled": 7, "f": 2},
    "training": {"rounds": 4, "evaluations": 2},
}
LISTED = {"attacks": ["none"], "payoff": {"rounds": 1, "best_responses": 0}}


def with_training(**keys):
    return STUDY | {"training": STUDY["training"] | keys}


def lengths(updates, log):
    log(length=updates.norm(dim=1), count=len(updates))
    return updates.median(0).values


def silent(updates):
    return updates.median(0).values


def errors(labels, chances):
    return (chances.argmax(1) != labels).mean()


def sevens(honest):
    return 7 * torch.nn.functional.normalize(honest[0], dim=0)


@pytest.mark.parametrize("rate", ["auto", [0.01, 0.5]], ids=str)
def test_train_and_run_study_give_the_same_scores(compute, rate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study, rules = with_training(learning_rate=rate), [silent]
    curves = train(rules, ["none", "gaussian", "lookahead({rule})"], study=study, seeds=[0, 5], workers=1)
    assert (list(curves), len(curves)) == (["rule", "attack", "seed", "round", "score"], 3 * 2 * 3)
    assert list(tmp_path.iterdir()) == []
    feedback = {"attacks": ["gaussian", "lookahead({defense})"], "mixes": []}
    run = compute(study | LISTED | {"rules": rules, "seeds": [0, 5], "feedback": feedback})
    expected = run.curves.set_index(["rule", "attack", "seed", "round"])["test_score"]
    for rule, attack, seed, round, score in curves.itertuples(index=False):
        assert score == expected[rule, attack.format(rule=rule), seed, round]


def test_a_run_that_passes_from_this_process_to_workers_ends_the_same(monkeypatch, notebook):
    handed = []

    class Elsewhere(workers.ThisProcess):
        def __init__(self, devices):
            super().__init__(devices[0])

        def submit(self, task, dataset):
            handed.append(task)
            return super().submit(task, dataset)

    monkeypatch.setattr(workers, "Processes", Elsewhere)
    monkeypatch.setattr("byzgame.study.pipeline.local_devices", lambda *_: ["cpu", "cpu"])
    alone = train("median", study=STUDY)
    assert handed == []
    monkeypatch.setattr(workers, "ALONE_SECONDS", 1e-9)
    passed = train(silent, study=with_training(evaluations=2, rounds=4, checkpoint_seconds=99))
    assert [bool(task.states) for task in handed] == [True]
    assert passed["score"].tolist() == alone["score"].tolist()


@pytest.mark.parametrize(("metric", "scale", "worst"), [("accuracy", 100, min), (errors, 1, max)])
def test_the_table_has_fedavg_and_the_worst_case(metric, scale, worst):
    study = STUDY | {"task": {"metric": metric}}
    curves = train(["fedavg", "median"], ["none", "ipm(epsilon=9)", "she"], study=study, seeds=2, workers=1)
    table, final = curves.table(), curves[curves["round"] == 4]
    assert table.columns.tolist() == ["none", "ipm(epsilon=9)", "she", "worst case"]
    assert set(table.loc["FedAvg, no attack"]) == {table.loc["fedavg", "none"]}
    means = {}
    for attack, runs in final[final["rule"] == "median"].groupby("attack"):
        scores = scale * runs["score"].to_numpy()
        printed = [float(each) for each in table.loc["median", attack].split(" ± ")]
        assert printed == pytest.approx([scores.mean(), scores.std(ddof=1)], abs=scale / 1900)
        means[attack] = scores.mean()
    assert table.loc["median", "worst case"] == table.loc["median", worst(means, key=means.get)]


def test_the_band_is_one_deviation_and_labels_stay_text():
    label = r"<b>$\x_1$ & 50%"
    curves = train({label: "median"}, {label: "she({rule})"}, study=STUDY, seeds=3, workers=1)
    figure, scores = curves.figure(), 100 * curves.loc[curves["round"] == 4, "score"]
    band = figure.axes[0].collections[0].get_paths()[0].vertices
    ends = band[band[:, 0] == 4, 1]
    assert [ends.min(), ends.max()] == pytest.approx(scores.mean() + scores.std() * np.array([-1, 1]))
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert r"\textless{}b\textgreater{}\$\textbackslash{}x\_1\$ \& 50\%" in curves.latex()
    assert "<b>" not in curves.table()._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rules": []}, "rules is empty"),
        ({"rules": [3]}, "takes names and functions, not 3"),
        ({"rules": dict}, "has the class dict"),
        ({"rules": "medain"}, "Did you mean 'median'"),
        ({"attacks": ["ipm", "IPM"]}, "lists ipm twice"),
        ({"study": "study.toml"}, "must be a dictionary"),
        ({"study": {"rounds": 3}}, "Did you mean 'training.rounds'"),
        ({"study": {"sweep": {"byzantine": [1]}}}, "takes no sweep"),
        ({"study": {"seeds": 2}, "seeds": 3}, "both"),
        ({"seeds": 0}, "seeds has a wrong value"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        train(**{"rules": "median"} | arguments)


def test_the_log_has_each_real_round_once_and_knows_the_attackers():
    log = train(lengths, sevens, study=STUDY, seeds=2, workers=1).log
    own, counts = log[log["name"] == "length"], log[log["name"] == "count"]
    assert own.groupby(["seed", "round"])["client"].nunique().tolist() == [7] * 8
    assert len(own) == 7 * 8
    assert own["byzantine"].tolist() == np.isclose(own["value"], 7).tolist()
    assert own[own["byzantine"]].groupby("seed")["client"].nunique().tolist() == [2, 2]
    assert (counts["value"].tolist(), counts["client"].isna().all()) == ([7] * 8, True)


def test_logging_changes_no_score_and_trial_calls_log_nothing():
    curves = train([lengths, silent], "lookahead", study=STUDY, workers=1)
    assert curves.groupby("round")["score"].nunique().tolist() == [1, 1, 1]
    assert curves.log.groupby(["rule", "name"]).size().to_dict() == {
        ("lengths", "count"): 4,
        ("lengths", "length"): 28,
    }


def test_a_buckets_row_is_no_clients():
    log = train(["nnm(lengths)", "bucketing(lengths)"], study=STUDY, workers=1).log
    known = log[log["name"] == "length"].groupby("rule")["client"].agg(["size", "count"])
    assert known.T.to_dict("list") == {"nnm(lengths)": [28, 28], "bucketing(lengths)": [16, 0]}


def test_a_log_of_the_wrong_shape_is_explained():
    with pytest.raises(RuntimeError, match=r"one for each of the 7 updates, and all has the shape \(7, "):
        train(lambda x, log: log(all=x) or x[0], study=STUDY, workers=1)


def test_a_folder_keeps_the_log_through_checkpoints_and_shows_its_verdict(compute, tmp_path):
    study = with_training(checkpoint_seconds=0) | LISTED | {"seeds": 1, "rules": [lengths]}
    study["feedback"] = {"attacks": [sevens], "mixes": []}
    compute(study)
    compute(study)
    run = load_run(tmp_path / "run")
    stored = run.log[run.log["attack"] == "sevens"].reset_index(drop=True)
    whole = train(lengths, sevens, study=STUDY, workers=1).log
    pd.testing.assert_frame_equal(stored[list(whole)], whole)
    page = run._repr_html_()
    assert (page.startswith("<h3>Inconclusive"), page.count('<img src="data:image/png')) == (True, 1)
    compute(study | {"rules": [silent]})
    assert load_run(tmp_path / "run").log.empty
