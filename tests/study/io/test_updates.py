import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from byzgame.simulate import estimate_payoff
from byzgame.study import load_run, recorded
from byzgame.study.io.update_files import open_recording

# Small whole numbers, which every dtype holds exactly. With 11 rounds, "10" must sort after "2".
ROUNDS = np.random.default_rng(0).integers(-20, 40, size=(11, 6, 8)).astype(np.float32)
NAMED = {f"round{number}": rows for number, rows in enumerate(ROUNDS)}
BY_SITE = dict(
    zip(["bern", "cali", "kyiv", "lima", "oslo", "pune"], ROUNDS.swapaxes(0, 1).copy(), strict=True)
)


def folder_of_sites(path):
    path.mkdir()
    for name, rows in BY_SITE.items():
        np.save(path / name, rows)


def folder_of_each_kind(path):
    path.mkdir()
    np.save(path / "part1.npy", ROUNDS[0])
    np.savez(path / "part2.npz", *ROUNDS[1:5])
    safetensors.numpy.save_file({"all": ROUNDS[5:]}, path / "part10.safetensors")
    (path / "README.txt").write_text("notes")
    (path / "._part1.npy").write_text("left by macOS")


SOUND = {
    "unnamed.npz": lambda path: np.savez(path, *ROUNDS),
    "named.npz": lambda path: np.savez_compressed(path, **dict(reversed(NAMED.items()))),
    "stacked.npz": lambda path: np.savez(path, updates=ROUNDS),
    "columns.npz": lambda path: np.savez(path, *map(np.asfortranarray, ROUNDS)),
    "stacked.npy": lambda path: np.save(path, ROUNDS),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(ROUNDS)),
    "big-endian.npy": lambda path: np.save(path, ROUNDS.astype(">f8")),
    "half.npy": lambda path: np.save(path, ROUNDS.astype(np.float16)),
    "quantised.npy": lambda path: np.save(path, ROUNDS.astype(np.int8)),
    "named.safetensors": lambda path: safetensors.numpy.save_file(NAMED, path),
    "BRAIN.SAFETENSORS": lambda path: safetensors.torch.save_file(
        {"u": torch.tensor(ROUNDS).bfloat16()}, path
    ),
    "folder": folder_of_each_kind,
    "sites.npz": lambda path: np.savez(path, **BY_SITE),
    "sites.safetensors": lambda path: safetensors.numpy.save_file(BY_SITE, path),
    "numbered.npz": lambda path: np.savez(path, **{f"hospital_{2 * at}": ROUNDS[:, at] for at in range(6)}),
    "sites": folder_of_sites,
    "worded.npz": lambda path: np.savez(path, early=ROUNDS[:9], late=ROUNDS[9], latest=ROUNDS[10]),
}


@pytest.mark.parametrize("name", SOUND)
def test_every_way_of_saving_gives_the_same_rounds_in_order(name, tmp_path):
    SOUND[name](tmp_path / name)
    np.testing.assert_array_equal(np.stack(list(open_recording(tmp_path / name).rounds())), ROUNDS)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path.with_name("sprung")), "w")


def cut_short(write):
    def cut(path):
        write(path)
        path.write_bytes(path.read_bytes()[:-40])

    return cut


def claiming_terabytes(path):
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (40, 10**12)}
        np.lib.format.write_array_header_1_0(file, header)


REFUSED = {
    "ragged rounds.npz": (
        lambda path: np.savez(path, ROUNDS[0], ROUNDS[1][:, :5]),
        r"ragged.*arr_1.* 5 coord",
    ),
    "ragged rows.npy": (lambda path: np.save(path, np.array([[1.0], [1.0, 2.0]], object)), "ragged lists"),
    "objects.npz": (lambda path: np.savez(path, u=np.array([Trap(path)])), "pickle, which is never loaded"),
    "pickle.npy": (lambda path: path.write_bytes(pickle.dumps(Trap(path))), "is a pickle"),
    "pickle.pkl": (lambda path: path.write_bytes(pickle.dumps(Trap(path))), "is a pickle"),
    "torch.pt": (lambda path: torch.save(torch.tensor(ROUNDS), path), "is a pickle"),
    "torch.npz": (lambda path: torch.save(torch.tensor(ROUNDS), path), "is a pickle"),
    "no bytes.npz": (lambda path: path.touch(), "is empty"),
    "no arrays.npz": (lambda path: np.savez(path), "holds no arrays"),
    "no arrays.safetensors": (lambda path: safetensors.numpy.save_file({}, path), "holds no arrays"),
    "no rounds.npy": (lambda path: np.save(path, ROUNDS[:0]), "is empty"),
    "no coordinates.npy": (lambda path: np.save(path, ROUNDS[0][:, :0]), "is empty"),
    "no files": (lambda path: path.mkdir(), "holds no .npz"),
    "absent.npz": (lambda path: None, "no such file"),
    "table.csv": (lambda path: path.write_text("1,2"), "is not a .npz"),
    "text.npy": (lambda path: path.write_text("1,2"), "not an array in NumPy's format"),
    "one client.npy": (lambda path: np.save(path, ROUNDS[0][:1]), "from 2 to 5,000 clients"),
    "transposed.npy": (lambda path: np.save(path, np.zeros((6000, 2))), "a row for each client"),
    "model.safetensors": (
        lambda path: safetensors.numpy.save_file({"bias": np.ones(3)}, path),
        r"bias.*\(3,\)",
    ),
    "words.npy": (lambda path: np.save(path, ROUNDS.astype(str)), "not real numbers"),
    "complex.npy": (lambda path: np.save(path, ROUNDS * 1j), "not real numbers"),
    "nan.npy": (
        lambda path: np.save(path, [[[1.0], [2.0]], [[1.0], [np.nan]]]),
        r"row 1 of .*\[1\] holds NaN",
    ),
    "short.npy": (cut_short(SOUND["stacked.npy"]), "cut short"),
    "short.npz": (cut_short(SOUND["unnamed.npz"]), "damaged"),
    "short.safetensors": (cut_short(SOUND["named.safetensors"]), "damaged"),
    "huge.npy": (claiming_terabytes, "GB of memory"),
    "newer.safetensors": (
        lambda path: safetensors.numpy.save_file(NAMED, path, {"byzgame_updates_format": "2"}),
        "newer byzgame",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_with_the_cause_before_anything_is_written(name, tmp_path):
    write, cause = REFUSED[name]
    write(tmp_path / name)
    with pytest.raises(ValueError, match=cause) as refusal:
        recorded.payoff_from_updates(tmp_path / name, out=tmp_path / "run", byzantine=1)
    assert name in str(refusal.value)
    assert {path.name for path in tmp_path.iterdir()} <= {name}


def test_arrays_of_single_clients_are_not_taken_for_rounds(tmp_path, caplog):
    for number in range(2):
        np.savez(tmp_path / f"Client-{number}.npz", weight=ROUNDS[number])
    with pytest.raises(ValueError, match=r"Client-0.*Client-1.*one client"):
        open_recording(tmp_path)
    np.savez(tmp_path / "client_updates.npz", **NAMED)
    assert len(open_recording(tmp_path / "client_updates.npz").clients) == 11
    assert not caplog.text
    np.savez(tmp_path / "alice.npz", **{"fc.weight": ROUNDS[0]})
    open_recording(tmp_path / "alice.npz")
    assert "alice.npz['fc.weight'] is named like a layer" in caplog.text


@pytest.mark.parametrize("name", ["rounds.npy", "rounds.npz"])
def test_rounds_are_read_one_at_a_time(name, tmp_path):
    rounds = np.ones((40, 5, 20_000), np.float32)
    (np.save if name.endswith("npy") else np.savez)(tmp_path / name, rounds)
    tracemalloc.start()
    try:
        assert sum(1 for _ in open_recording(tmp_path / name).rounds()) == 40
        assert tracemalloc.get_traced_memory()[1] < 5 * rounds[0].nbytes
    finally:
        tracemalloc.stop()


def test_recorded_rounds_give_a_whole_run_folder(tmp_path, byzgame):
    rounds, out = [*ROUNDS[:2], ROUNDS[2][:5]], tmp_path / "run"
    np.savez(tmp_path / "<b>.npz", *rounds)
    (tmp_path / "study.toml").write_text(
        'rules = ["median", "fltrust", "krum", "zeno"]\n'
        'attacks = ["alie", "label_flip", "she(median)", "she(fltrust)"]\n'
        "federation.f = 1\ntraining.rounds = 5"
    )
    done = byzgame(
        "payoff", tmp_path / "study.toml", "--updates", tmp_path / "<b>.npz", "--byzantine", 2, "--out", out
    )
    assert done.status == 0, done.err
    assert "3 rounds of 5 to 6 clients × 8 coordinates" in done.err
    assert "need data: fltrust, zeno, label_flip, she(fltrust)" in done.err
    assert "Not used with --updates: training.rounds" in done.err

    expected = estimate_payoff(rounds, rules=["median", "krum"], attacks=["alie", "she(median)"], h=2, f=1)
    pd.testing.assert_frame_equal(load_run(out).alpha().loc[expected.alpha.index], expected.alpha)
    strategy = json.loads((out / "strategy.json").read_text())
    solved = json.loads(byzgame("solve", out / "alpha.csv", "--json").out)["defense"]
    assert strategy["defense"] == pytest.approx({rule: mass for rule, mass in solved.items() if mass > 1e-9})
    assert strategy["f"] == 1

    (out / "report.html").unlink()
    assert byzgame("report", out).status == 0
    page = (out / "report.html").read_text("utf-8")
    assert "&lt;b&gt;.npz" in page
    assert "3 recorded rounds" in page
    assert "label_flip" in page


def test_the_default_game_on_a_known_round(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(recorded, "draw_report", lambda *_: None)
    np.save(tmp_path / "round.npy", [[1.0], [2.0], [3.0], [4.0]])
    alpha = recorded.payoff_from_updates(tmp_path / "round.npy", out=tmp_path / "run", byzantine=1).alpha()
    assert alpha.loc["she(median)", "median"] == pytest.approx(0.2)
    assert "bulyan" not in alpha.columns
    assert "need data: label_flip" in capsys.readouterr().err


def test_the_game_is_closed_with_best_responses(tmp_path, monkeypatch):
    monkeypatch.setattr(recorded, "draw_report", lambda *_: None)
    np.save(tmp_path / "round.npy", [[1.0], [2.0], [3.0], [4.0]])
    (tmp_path / "study.toml").write_text('rules = ["median"]\nattacks = ["none"]')
    run = recorded.payoff_from_updates(
        tmp_path / "round.npy", tmp_path / "study.toml", out=tmp_path / "run", byzantine=1
    )
    assert run.alpha()["median"].to_dict() == pytest.approx({"none": 0, "she(median)": 0.2})


@pytest.mark.parametrize(
    ("study", "options", "cause"),
    [
        ("", [], "needs --byzantine"),
        ("", ["--byzantine", -1], "--byzantine must be a whole number"),
        ("", ["--byzantine", 6], "--byzantine at most 5"),
        ("", ["--byzantine", 1, "--dry-run"], "--dry-run"),
        ('rules = ["bulyan"]', ["--byzantine", 2], "bulyan needs at least 11"),
        ('rules = ["fltrust"]\nfederation.byzantine = 1', [], "every listed rule needs data"),
        ('sweep = {"federation.f" = [1, 2]}', ["--byzantine", 1], "sweep"),
    ],
)
def test_bad_settings_exit_2_and_write_nothing(study, options, cause, tmp_path, byzgame, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rounds.npy", ROUNDS)
    (tmp_path / "study.toml").write_text(study)
    done = byzgame("payoff", "study.toml", "--updates", "rounds.npy", "--out", "run", *options)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err
    assert not (tmp_path / "run").exists()
