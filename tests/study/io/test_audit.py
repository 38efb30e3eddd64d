import json

import numpy as np
import pytest
import safetensors.torch
import torch

from byzgame.study.io.recorder import record_round

NAMES = ["oslo", "lima", "=cmd", "北京", "kyiv", "pune", "bern", "cali"]


@pytest.fixture
def rounds():
    return np.random.default_rng(0).normal(1, 1, (6, 8, 3000)).astype(np.float32)


@pytest.fixture
def audited(byzgame, tmp_path):
    def run(*arrays, path=None, **named):
        if path is None:
            np.savez(path := tmp_path / "rounds.npz", *arrays, **named)
        done = byzgame("audit", "--updates", path, "--json")
        return json.loads(done.out) if done.status == 0 else done.err

    return run


@pytest.mark.parametrize(
    ("factor", "when", "reasons"),
    [
        (-50, slice(None), ["far too long", "reversed"]),
        (-1, slice(None), ["reversed"]),
        (8, slice(0, 2), ["too long"]),
        (1e30, 0, ["far too long"]),
        (0, slice(None), ["nearly zero"]),
        (np.nan, 2, ["not finite"]),
        (np.inf, slice(None), ["not finite"]),
        (-1, 0, []),
        (2, slice(None), []),
    ],
)
def test_what_flags_a_client(audited, rounds, factor, when, reasons):
    rounds[when, 3] *= factor
    found = audited(rounds)
    assert found["flagged"] == [3] * bool(reasons)
    assert found["clients"][3]["reasons"] == reasons


def test_copies_are_flagged_unless_all_are_alike(audited, rounds):
    rounds[:, 6] = rounds[:, 1]
    assert audited(rounds)["flagged"] == [1, 6]
    assert audited(np.ones((4, 5)))["flagged"] == audited(np.zeros((4, 5)))["flagged"] == []


def test_the_measures_agree_with_plain_numpy(audited, rounds):
    rounds[:, 0] += 2 * np.random.default_rng(1).normal(size=3000).astype(np.float32)
    rounds[:, 3] *= -50
    clients = audited(rounds)["clients"]
    lengths = np.linalg.norm(rounds, axis=2)
    units = rounds / lengths[..., None]
    others = units.sum(1, keepdims=True) - units
    cosines = (units * others).sum(2) / np.linalg.norm(others, axis=2)
    assert [each["direction"] for each in clients] == pytest.approx(np.median(cosines, 0), abs=1e-4)
    assert [each["length"] for each in clients] == pytest.approx(
        np.median(lengths.T / np.median(lengths, 1), 1), rel=0.02
    )
    assert clients[0]["persistence"] > 0.6 > 0.3 > clients[1]["persistence"]
    assert clients[3]["rejected"] == 1
    assert clients[1]["rejected"] == 0


def test_clients_go_by_their_names_wherever_their_rows_are(audited, rounds, byzgame, tmp_path):
    rounds[:, 3] *= -50
    assert audited(*rounds, clients=NAMES)["flagged"] == ["北京"]
    moved = [np.roll(each, shift, 0) for shift, each in enumerate(rounds)]
    ids = [np.roll(np.arange(100, 108), shift) for shift in range(6)]
    assert audited(np.stack(moved), client_ids=ids)["flagged"] == ["103"]
    text = byzgame("audit", "--updates", tmp_path / "rounds.npz").out
    assert "Client 103: far too long, reversed" in text
    assert "careful attacker" in text


def test_recordings_name_their_nodes_and_those_without_names_still_open(audited, rounds, tmp_path, caplog):
    rounds[:, 3] *= -50
    nodes = [2**63 + place for place in range(8)]
    record_round(tmp_path, 1, torch.from_numpy(rounds[0]), nodes)
    record_round(tmp_path, 2, torch.from_numpy(rounds[1, 2:]), nodes[2:])
    assert audited(path=tmp_path)["flagged"] == [str(nodes[3])]
    old = {"updates": torch.from_numpy(rounds[2])}
    safetensors.torch.save_file(old, tmp_path / "round-3.safetensors", {"byzgame_updates_format": "1"})
    assert audited(path=tmp_path / "round-3.safetensors")["flagged"] == [3]
    assert 3 in audited(path=tmp_path)["flagged"]
    assert "names no clients" in caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (NAMES[:7], "names 7 clients for a round of 8"),
        (["a"] * 8, "both named 'a'"),
        ([NAMES] * 2, "names for only 2"),
        (np.array(NAMES, dtype=object), "dtype=str"),
    ],
)
def test_names_that_do_not_fit_are_refused(audited, rounds, names, message):
    assert message in audited(rounds, clients=names)


def test_an_array_for_each_site_holds_that_sites_rounds(audited, rounds):
    rounds[:, 4] *= -50
    sites = dict(zip(NAMES, rounds.swapaxes(0, 1), strict=True))
    found = audited(**sites)
    assert found["flagged"] == ["kyiv"]
    assert [each["rounds"] for each in found["clients"]] == [6] * 8
    assert audited(**{name: rows[0] for name, rows in sites.items()})["flagged"] == ["kyiv"]
    assert "named like clients, but have the shapes" in audited(**sites | {"oslo": rounds[1:, 0]})


@pytest.mark.parametrize("server", [np.mean, np.median])
@pytest.mark.parametrize("factor", [-50, -1, 0, 1])
def test_weights_flag_whom_their_updates_flag(audited, rounds, server, factor):
    rounds[:, 3] *= factor
    model, sent = np.random.default_rng(1).normal(size=3000), []
    for updates in 0.002 * rounds:
        sent.append(model - updates)
        model = server(sent[-1], 0)
    expected, found = audited(rounds), audited(*sent)
    assert [each["reasons"] for each in found["clients"]] == [each["reasons"] for each in expected["clients"]]
    assert found["flagged"] == [3] * (factor != 1)
    assert "as weights do" in "".join(set(found["notes"]) - set(expected["notes"]))
    assert audited(sent[0])["flagged"] == [3] * (factor == -50)


@pytest.mark.parametrize("factor", [0, 1e-9, 0.03])
def test_a_round_that_most_clients_sit_out_flags_none_of_the_others(audited, rounds, factor):
    rounds[2, :5] *= factor
    assert audited(rounds)["flagged"] == []
    rounds[2, 7] *= 100
    assert audited(rounds)["flagged"] == [7]


def test_clients_who_always_send_zeros_are_flagged_even_if_they_are_most(audited, rounds):
    rounds[:, :5] = 0
    assert audited(rounds)["flagged"] == audited(rounds[0])["flagged"] == [0, 1, 2, 3, 4]


def test_two_clients_are_too_few(audited, rounds):
    assert "3 or more" in audited(rounds[:, :2])


def test_the_payoff_warns_of_a_flagged_client(byzgame, rounds, tmp_path):
    rounds[:, 3] *= -50
    np.savez(tmp_path / "rounds.npz", rounds[:1, :, :50], clients=NAMES)
    (tmp_path / "study.toml").write_text('rules = ["median"]\nattacks = ["alie"]')
    options = ("--updates", tmp_path / "rounds.npz", "--byzantine", 1, "--out", tmp_path / "run")
    assert "flags client '北京'" in byzgame("payoff", tmp_path / "study.toml", *options).err
    assert "flags client '北京'" in json.loads((tmp_path / "run/summary.json").read_text())["warnings"][0]
