"""Columns that name rows are no inputs, and a name that looks like a missing value is no gap."""

import numpy as np
import pandas as pd
import pytest

RANDOM = np.random.default_rng(0)
ROWS = np.arange(120)
SORTED = pd.DataFrame({"noise": RANDOM.normal(size=120).round(4), "label": np.repeat(["ill", "well"], 60)})


@pytest.fixture
def load(planned, tmp_path):
    def dataset(table, tables=None, **keys):
        table.to_csv(tmp_path / "table.csv", index=False)
        return planned(tables=tables, path="table.csv", **keys).dataset

    return dataset


def inputs(dataset):
    return [column.name for column in dataset.columns]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patient_id", 1001 + ROWS),
        ("ticket", 1001 + ROWS),
        ("ticket", 9000 - 10 * ROWS),
        ("ticket", RANDOM.integers(1, 40, 120).cumsum()),
        ("ticket", np.where(ROWS == 5, 1005, 1001 + ROWS)),
        ("patient", 1001 + ROWS // 4),
        ("Visit", 1001 + ROWS // 2),
        ("PatientID", RANDOM.permutation(10**5)[:120]),
        ("subject id", 300 + ROWS // 4),
        ("case_no", [f"P{row // 3}" for row in ROWS]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_id_is_no_input(load, name, values):
    dataset = load(SORTED.assign(**{name: values}))
    assert dataset.fingerprint == load(SORTED).fingerprint
    assert f"the row numbers or ids in {name!r} left out" in dataset.notes
    assert inputs(load(SORTED.assign(**{name: values}), features=[name])) == [name]


def test_an_id_is_found_in_shuffled_rows_among_sites_and_in_a_regression(load):
    assert inputs(load(SORTED.assign(ticket=1001 + ROWS).sample(frac=1, random_state=0))) == ["noise"]
    sites = SORTED.assign(site=ROWS % 3, ticket=1 + ROWS // 3).sort_values(["site", "ticket"])
    assert inputs(load(sites, client="site")) == ["noise"]
    prices = SORTED.assign(label=np.sort(RANDOM.random(120)), house=501 + ROWS)
    assert inputs(load(prices, {"task": {"metric": "rmse"}})) == ["noise"]


def test_measurements_stay_inputs(load):
    ill = ROWS < 60
    table = SORTED.assign(
        age=RANDOM.integers(20, 50, 120) + 30 * ill,
        income=RANDOM.permutation(10**5)[:120] + 10**5 * ill,
        amount_paid=RANDOM.permutation(10**5)[:120],
        hour=ROWS % 24,
        visit=1 + ROWS % 12,
        cost_per_patient=RANDOM.permutation(10**5)[:120],
        ward_id=ROWS % 15,
    )
    assert inputs(load(table)) == list(table.columns.drop("label"))
    trend = SORTED.assign(year=1900 + ROWS, label=ROWS + RANDOM.normal(0, 9, 120))
    assert inputs(load(trend, {"task": {"metric": "rmse"}})) == ["noise", "year"]


@pytest.mark.parametrize("missing", ["refuse", "drop"])
def test_na_is_a_name_among_sites_and_among_codes(load, missing):
    def table(name):
        sites, regions = (
            np.resize(["Europe", name, "Oceania"], 120),
            np.resize(["EU", name, "APAC", "SA"], 120),
        )
        return SORTED.assign(site=sites, region=regions, label=np.resize(["AS", name], 120))

    assert (
        load(table("NA"), client="site", missing=missing).fingerprint
        == load(table("NB"), client="site").fingerprint
    )


def test_na_among_words_is_missing_and_the_error_allows_for_a_name(load):
    table = SORTED.assign(smoker=np.resize(["YES", "NO", "NA"], 120))
    with pytest.raises(
        ValueError, match=r"row 4 of table.csv, column 'smoker', holds 'NA', which may be a name"
    ):
        load(table)
    assert load(table, missing="drop").fingerprint == load(table[table.smoker != "NA"]).fingerprint
