"""`audit` from Python, and the label flipper that it must find in real training."""

import doctest
import json
from unittest import mock

import numpy as np
import pytest
import torch

from byzgame.simulate import Server, audit
from byzgame.simulate.auditing import call
from byzgame.simulate.engine.run import Training
from byzgame.simulate.geometry.vectors import Vector
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

NAMES = ["oslo", "<b>lima</b>", "=cmd", "北京", "kyiv"]


@pytest.fixture
def rounds():
    rounds = np.random.default_rng(0).normal(1, 1, (4, 5, 300))
    rounds[:, 1] *= -50
    return rounds


def test_the_docstrings_example_runs():
    assert doctest.testmod(call) == (0, 5)


def test_it_gives_what_the_command_gives(rounds, tmp_path, capsys):
    from byzgame.study.cli.audit import audit as command

    np.savez(tmp_path / "rounds.npz", rounds, clients=NAMES)
    command(tmp_path / "rounds.npz", out=tmp_path / "page.html", as_json=True)
    printed, found = json.loads(capsys.readouterr().out), audit(rounds, clients=NAMES)
    assert found.flagged == printed["flagged"] == [NAMES[1]]
    assert found.notes == printed["notes"]
    assert found._repr_html_() in (tmp_path / "page.html").read_text("utf-8")


def test_every_form_of_a_round_gives_the_same_table(rounds):
    expected = audit(rounds, clients=NAMES).clients
    by_name = (dict(zip(NAMES, each, strict=True)) for each in rounds)
    layers = [[{"a": row[:100], "b": row[100:]} for row in each] for each in torch.from_numpy(rounds)]
    assert audit(by_name).clients.equals(expected)
    assert audit(layers, clients=NAMES).clients.equals(expected)
    assert audit(rounds[0]).flagged == [1]
    assert "names no clients" in audit(rounds).notes[0]


def test_the_drawing_keeps_names_as_text_and_marks_the_rounds_that_were_wrong(rounds):
    rounds[1:, 1] /= -50
    page = audit(rounds, clients=NAMES)._repr_html_()
    assert "<b>" not in page
    assert page.index("&lt;b&gt;lima") < page.index("oslo")
    assert (page.count('fill="#d55e00"'), page.count('fill="#0072b2"')) == (1, 19)


def test_progress_is_the_cosine_with_the_sum_of_the_earlier_medians(rounds):
    travelled = np.median(rounds[:3], 1).sum(0)
    expected = rounds[3] @ travelled / np.linalg.norm(rounds[3], axis=1) / np.linalg.norm(travelled)
    assert audit(rounds).rounds["progress"][-5:].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("updates", "clients", "cause"),
    [
        ("rounds.npz", None, "Load the file first"),
        ({"a": np.ones(3)}, None, "Put a single round in a list"),
        (np.ones((2, 3, 4)), ["a", "a", "b"], "3 different names"),
        ([np.ones((3, 4)), np.ones((3, 5))], None, "round 2 has 5 coordinates"),
        ([], None, "3 or more"),
    ],
)
def test_bad_input_is_refused(updates, clients, cause):
    with pytest.raises(ValueError, match=cause):
        audit(updates, clients=clients)


@pytest.mark.parametrize("attack", ["label_flip", "none"])
def test_label_flippers_undo_progress_and_honest_clients_with_uneven_data_do_not(digits, attack):
    shape = {"model": "mlp(hidden=[16])", "split": "dirichlet(0.5)", "clients": 12, "byzantine": 2, "f": 2}
    federation = Federation(digits, Setting(**shape, rounds=60, local_steps=3, learning_rate=0.05), seed=0)
    run, sent, kept = Training(federation, "trmean", attack, evaluate=False), [], Server.kept

    def noted(server, step, *rest):
        sent.append(Vector(step.updates.span, step.updates.weights[0]).values[federation.ids])
        return kept(server, step, *rest)

    with mock.patch.object(Server, "kept", noted):
        while not run.finished:
            run.step()
    expected = [["undoes progress"] * (attack == "label_flip")] * 2
    assert audit(sent[2::3]).clients["reasons"].tolist() == [[]] * 10 + expected
