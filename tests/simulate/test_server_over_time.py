"""A server whose clients come and go, and which is saved and loaded."""

import doctest
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch

from byzgame.simulate import Server
from byzgame.simulate import server as server_module

REMEMBERING = ["history_filter", "foolsgold", "clip(mix(history_filter, foolsgold))"]


def bias_let_through(rule, renewed, remembers=True):
    """Of 20 clients, the last 4 add a steady bias to their honest updates, and the last few get new ids."""
    random, server, errors = np.random.default_rng(0), Server(rule, f=4), []
    for round in range(30):
        rows = random.normal(size=(20, 100)) + 3 * np.eye(100)[1]
        rows[16:, 0] += 4
        ids = np.arange(20) + 20 * round * (np.arange(20) >= 20 - renewed)
        output = (server if remembers else Server(rule, f=4)).aggregate(rows, clients=ids)
        errors.append(output[0] - rows[:16, 0].mean())
    return np.mean(errors[10:])


@pytest.mark.parametrize("rule", REMEMBERING[:2])
def test_new_ids_gain_attackers_nothing(rule, caplog):
    without_memory = bias_let_through(rule, 0, remembers=False)
    assert bias_let_through(rule, renewed=4) < without_memory / 2
    assert "has recurred" not in caplog.text
    assert bias_let_through(rule, renewed=20) == pytest.approx(without_memory)
    assert caplog.text.count("no client's id has recurred") == 1


@pytest.mark.parametrize("rule", [*REMEMBERING, "hedge(foolsgold, median)"])
def test_forgetting_those_who_left_bounds_the_memory_and_changes_no_result(rule):
    random, ids, sizes = np.random.default_rng(0), np.arange(10), []
    forgetful, hoarding = (Server(rule, f=2, seed=0, forget_after=rounds) for rounds in (3, 1000))
    for round in range(1, 30):
        ids[random.integers(10)], rows = 10 * round, random.normal(1, 1, (10, 6))
        rows[round % 10] *= np.nan if round % 4 == 0 else 1
        found, expected = (
            each.aggregate(rows, clients=ids, root=np.ones(6)) for each in (forgetful, hoarding)
        )
        np.testing.assert_allclose(found, expected, rtol=1e-9)
        sizes.append(
            [
                max(max(each.shape, default=0) for each in own.state.rule.values())
                for own in (forgetful, hoarding)
            ]
        )
    assert max(size for size, _ in sizes) == 13
    assert sizes[-1][1] == 38


@pytest.mark.parametrize("rule", [*REMEMBERING, "centered_clipping", "bucketing(median)"])
def test_a_loaded_server_goes_on_bit_for_bit(rule, cloud, tmp_path):
    def served(server, model, rounds):
        for round in rounds:
            names = [2**63 + round, ("site", 1), *(f"site {(round + place) % 9}" for place in range(5))]
            model = server.move(model, server.aggregate(cloud(7, 5, round), clients=names), rate=0.1)
        return model

    server = Server(rule, f=1, seed=3, optimizer="fedadam", forget_after=1)
    server.save(tmp_path / "state", halfway := served(server, np.zeros(5), range(3)))
    loaded = Server.load(tmp_path / "state")
    np.testing.assert_array_equal(
        served(loaded, loaded.model, range(3, 8)), served(server, halfway, range(3, 8))
    )


def test_the_example_of_load_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testmod(server_module)
    assert (failed, tried > 0) == (0, True)


def test_a_save_that_is_cut_short_leaves_the_old_file(tmp_path):
    Server("mean").save(tmp_path / "state", {"w": torch.ones(2, 3).T})
    with mock.patch("os.fsync", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        Server("median").save(tmp_path / "state")
    assert Server.load(tmp_path / "state").model["w"].tolist() == [[1, 1]] * 3


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "cannot read"),
        (lambda path: torch.save(Server("mean").state_dict(), path), "cannot read"),
        (lambda path: safetensors.torch.save_file({"w": torch.ones(1)}, path), "no server's state"),
        (lambda path: safetensors.torch.save_file({}, path, {"byzgame_state_format": "2"}), "newer byzgame"),
    ],
)
def test_another_file_is_refused(write, cause, tmp_path):
    write(tmp_path / "state")
    with pytest.raises(ValueError, match=cause):
        Server.load(tmp_path / "state")
