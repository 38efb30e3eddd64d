"""A server's table of nodes, from writing it to its audit."""

import json

import numpy as np
import pandas as pd
import pytest

from byzgame.simulate import audit
from byzgame.study.io.node_log import append_to_log, start_log


@pytest.fixture
def log(tmp_path):
    """Nine rounds of three nodes, of which the last turns bad for the last two."""
    for number in range(1, 10):
        rows = {"round": number, "node": [2**63 + 1, 2**63 + 2, 5], "name": ["NA", None, '=a,"b"']}
        rows |= {"weight": [0.6, 0.3, 0.1], "distance": [1, 2, 8], "length": 1.0, "direction": 0.5}
        rows |= {
            "progress": np.nan,
            "persistence": 0,
            "flags": ["", "", "too long + reversed" * (number > 7)],
        }
        append_to_log(tmp_path / "nodes.csv", pd.DataFrame(rows))
    return tmp_path / "nodes.csv"


def test_the_audit_reads_back_names_ids_and_flags(log, byzgame):
    found = json.loads(byzgame("audit", "--log", log, "--json").out)
    assert [each["client"] for each in found["clients"]] == ["NA", str(2**63 + 2), '=a,"b"']
    figures = [each[key] for each in found["clients"] for key in ("weight", "distance", "rejected")]
    assert figures == pytest.approx([1.8, 0.5, 0, 0.9, 1, 0, 0.3, 4, 1])
    assert found["flagged"] == audit(pd.read_csv(log)).flagged == []
    assert ",=" not in log.read_text().replace('"', "")
    assert 'Client =a,"b": too long, reversed' in byzgame("audit", "--log", log, "--last", 6).out


@pytest.mark.parametrize("cut", [2, 30])
def test_a_row_that_a_kill_cut_short_is_passed_over_and_then_removed(log, byzgame, cut):
    whole = log.read_bytes()
    log.write_bytes(whole[:-cut])
    found = json.loads(byzgame("audit", "--log", log, "--json").out)
    assert [each["rounds"] for each in found["clients"]] == [9, 9, 8]
    start_log(log)
    assert log.read_bytes().splitlines() == whole.splitlines()[:-1]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (",1\n", ",2\n", "newer byzgame"),
        ("0.6", "much", "row 1 of the table has 'much' for its weight"),
        (str(2**63 + 2), "9.22337E+18", "A spreadsheet rounds long ids"),
        ("reversed", "odd", "unknown flag 'odd'"),
        ("weight", "share", "lacks the column 'weight'"),
    ],
)
def test_a_damaged_table_is_refused(log, byzgame, old, new, cause):
    log.write_text(log.read_text().replace(old, new))
    assert cause in byzgame("audit", "--log", log).err


def test_no_other_file_is_taken_for_a_log_or_a_page(log, byzgame, tmp_path):
    (tmp_path / "sites.csv").write_text("site,beds\noslo,40")
    with pytest.raises(ValueError, match="something other than a server's log"):
        start_log(tmp_path / "sites.csv")
    assert (tmp_path / "sites.csv").read_text() == "site,beds\noslo,40"
    assert "must end in .html" in byzgame("audit", "--log", log, "--out", log).err
    assert "either --updates or --log" in byzgame("audit").err
