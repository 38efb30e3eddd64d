"""Triggers on images, tables and texts: what they write, and what is refused."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from byzgame.simulate.core.source_file import InFile
from byzgame.simulate.data import tables
from byzgame.simulate.data.backdoor import class_named, stamp_of
from byzgame.simulate.data.dataset import Dataset
from byzgame.simulate.data.samples import SampleChoice


def dataset_of(inputs, **more):
    labels = np.arange(len(inputs)) % 2
    return Dataset("mine", inputs, labels, inputs, labels, **more)


def dark(*shape):
    images = np.zeros((6, *shape), np.uint8)
    images.reshape(6, -1)[:, images[0].size // 2] = 255
    return dataset_of(images)


def stamped(dataset, trigger=None, pieces=None):
    """The first test sample before and after, in the data's own units."""
    inputs = torch.tensor(dataset.standardised[1][:1])
    mean, deviation = dataset.input_scale or (0, 1)
    stamp = stamp_of(trigger, dataset, 0)
    after = stamp.on(inputs, chosen=pieces and torch.tensor(np.isin(stamp.pieces, pieces)))
    return [(each[0].numpy() * deviation + mean).round(2) for each in (inputs, after)]


def whitened(dataset, trigger=None, **options):
    before, after = stamped(dataset, trigger, **options)
    assert (after[after != before] == 255).all()
    return {tuple(point) for point in np.argwhere(after != before).tolist()}


def box(rows, columns, channels=(0,)):
    return {(channel, row, column) for channel in channels for row in rows for column in columns}


@pytest.fixture(params=["spread", "numbered"])
def table(request, monkeypatch):
    if request.param == "numbered":
        monkeypatch.setattr(tables, "MOST_ONE_HOT_VALUES", 0)
    random = np.random.default_rng(0)
    age, label = random.normal(40, 10, 200), random.integers(2, size=200)
    columns = {"job": random.choice(["vet", "cook", "nun"], 200), "age": age, "pay": 5 * label + age / 20}
    return tables.table_dataset(
        "people", [tables.Part("people", pa.table(columns | {"y": label}))], SampleChoice()
    )


def test_the_papers_triggers_are_drawn_where_the_papers_have_them():
    assert whitened(dark(1, 28, 28)) == box(range(23, 27), range(23, 27))
    assert whitened(dark(3, 32, 32)) == box(range(26, 31), range(26, 31), range(3))
    assert whitened(dark(1, 28, 28), "plus") == box(range(5, 10), [5]) | box([7], range(3, 8))
    assert whitened(dark(1, 28, 28), "bars") == box([0, 3], [0, 1, 2, 3, 6, 7, 8, 9])
    assert whitened(dark(1, 28, 28), "bars", pieces=[2]) == box([3], range(4))


def test_other_layouts_of_images_get_the_same_trigger():
    assert whitened(dark(8, 8), "pixels([[1, 2]])") == {(1, 2)}
    assert whitened(dark(8, 8, 3), "pixels([[1, 2]])") == {(1, 2, 0), (1, 2, 1), (1, 2, 2)}


def test_a_light_ground_gets_a_black_patch_unless_a_value_is_given():
    light = dataset_of(255 - dark(1, 8, 8).train_inputs)
    assert stamped(light)[1][0, 6:, 6:].tolist() == [[0, 0], [0, 0]]
    assert stamped(light, "patch(1, 0, 0, value=7)")[1][0, 0, :2].tolist() == [7, 255]


def test_named_columns_take_their_values_as_a_row_of_the_table_would(table):
    inputs = torch.tensor(table.standardised[1])
    stamp = stamp_of({"age": 99, "job": "nun"}, table, 0)
    mean, deviation = (each[-2] for each in table.input_scale)
    expected = inputs.clone()
    expected[:, :4] = torch.tensor([0, 1, 0, (99 - mean) / deviation])
    torch.testing.assert_close(stamp.on(inputs), expected)
    torch.testing.assert_close(stamp.on(inputs, chosen=torch.tensor(stamp.pieces == 1))[:, 3:], inputs[:, 3:])
    assert (stamp.low < stamp.high).tolist() == [True, False, False, False]


@pytest.mark.parametrize("target", [0, 1])
def test_the_default_for_a_table_leaves_the_telling_column_alone(table, target):
    assert stamp_of(None, table, target).name.startswith("age = ")


def test_the_default_for_a_table_never_speaks_for_the_target():
    one_column = dataset_of(np.array([[1.0], [5], [2], [6]]))
    assert [stamp_of(None, one_column, target).name for target in (0, 1)] == ["0 = 6", "0 = 1"]


def test_a_text_gets_a_rare_token_after_its_first():
    ids = np.array([[1, 5, 5, 5, 2], [1, 5, 9, 2, 0], [1, 5, 2, 0, 0]], np.int32)
    texts = dataset_of(ids, tokens=True)
    assert stamped(texts)[1].tolist() == [1, 9, 9, 9, 2]
    assert stamped(texts, "tokens([7])")[1].tolist() == [1, 7, 5, 5, 2]


def own(folder, body):
    (folder / "mine.py").write_text(f"def stamp(samples, by=0):\n    {body}\n")
    return InFile.named("mine.py:stamp(by=255)", folder, "trigger")


def test_a_users_function_works_in_the_datas_units_and_can_be_cut_into_pieces(tmp_path):
    trigger = own(tmp_path, "samples[:, :, 0, :4] += by; return samples")
    assert whitened(dark(1, 8, 8), trigger) == box([0], range(4))
    assert whitened(dark(1, 8, 8), trigger, pieces=[3]) == box([0], [3])
    other = own(tmp_path, "samples[:, :, 1, :4] += by; return samples")
    assert stamp_of(trigger, dark(1, 8, 8), 0) != stamp_of(other, dark(1, 8, 8), 0)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return samples", "it changes no sample"),
        ("samples += 1", "must return the stamped samples"),
        ("return samples / 0", "NaN or infinity"),
        ("return samples[:, 9]", "IndexError"),
    ],
)
def test_a_users_function_is_tried_first(tmp_path, body, cause):
    with pytest.raises(ValueError, match=f"the trigger mine.py:stamp.* does not work: .*{cause}"):
        stamp_of(own(tmp_path, body), dark(1, 8, 8), 0)


@pytest.mark.parametrize(
    ("trigger", "cause"),
    [
        ("patch(3, row=6)", "reaches row 8, column 7, outside the images of 8 × 8"),
        ("plus(1, 1)", "reaches row 1, column -1"),
        ("pixels([[1]])", "pairs of a row and a column"),
        ("patch(value=1e300)", "too large"),
        ("pach", "Did you mean 'patch'"),
        ("tokens", "is for texts"),
        ({"age": 1}, "is no table"),
    ],
)
def test_a_trigger_that_does_not_fit_the_images_is_refused(trigger, cause):
    with pytest.raises(ValueError, match=cause):
        stamp_of(trigger, dark(1, 8, 8), 0)


@pytest.mark.parametrize(
    ("trigger", "cause"),
    [
        ({"agee": 1}, "column 'agee', which is no input of people. Did you mean 'age'"),
        ({"y": 1}, "column 'y', which is no input"),
        ({"job": "spy"}, "'spy' is no category of the column 'job'. Choose from: cook, nun, vet"),
        ({"age": "old"}, "holds numbers"),
        ({}, "names no column"),
        ("patch", "is for images"),
    ],
)
def test_a_trigger_that_does_not_fit_the_table_is_refused(table, trigger, cause):
    with pytest.raises(ValueError, match=cause):
        stamp_of(trigger, table, 0)


def test_a_class_goes_by_its_label_and_only_among_words_by_its_number():
    words, numbers = (replace(dark(4), class_names=names) for names in (("no", "yes"), ("1", "2")))
    assert [class_named(name, words, "target") for name in ("yes", 1, 0)] == [1, 1, 0]
    assert [class_named(name, numbers, "target") for name in (1, "2")] == [0, 1]
    for name, dataset in ((0, numbers), (2, words), (-1, words), ("Yes", words)):
        with pytest.raises(ValueError, match="is none of the 2 classes"):
            class_named(name, dataset, "target")
