"""torch's and Hugging Face's data sets give a study what they give their user's own loader."""

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, TensorDataset

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(60, 3)).astype(np.float32), np.arange(60) % 3
PIXELS = RANDOM.integers(256, size=(60, 6, 5, 3), dtype=np.uint8)


class Made(Dataset):
    def __init__(self, item, rows=range(60)):
        self.item, self.rows = item, rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.item(self.rows[index], index)


class Streamed(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


def indexed(row, index):
    return torch.tensor(X[row]), int(Y[row]), index


FORMS = {
    "index": Made(indexed),
    "joined indices": ConcatDataset([Made(indexed, range(start, start + 20)) for start in (0, 20, 40)]),
    "file name": Made(lambda row, _: (X[row], Y[row], f"{row}.png")),
    "weight": Made(lambda row, _: (X[row], Y[row], 0.5 + Y[row])),
    "metadata": Made(lambda row, _: (X[row], Y[row], torch.tensor([1, 2]), {"seen": True})),
    "named classes": Made(lambda row, _: (X[row], "abc"[Y[row]])),
    "dictionary": Made(lambda row, index: {"scan": X[row], "Label": Y[row], "index": index, "meta": {}}),
    "with a mask": Made(lambda row, _: {"mask": np.ones(3), "inputs": X[row], "labels": Y[row]}),
    "stream": Streamed(),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_item_gives_its_input_and_its_label_and_no_client(planned, form):
    assert planned(FORMS[form]).dataset.fingerprint == planned((X, Y)).dataset.fingerprint


@pytest.mark.parametrize("sites", [np.arange(60) // 15, np.arange(60) % 4, np.repeat(list("abcd"), 15)])
def test_an_item_may_name_its_client(planned, sites):
    expected = planned((X, Y, sites)).dataset.fingerprint
    assert planned(Made(lambda row, _: (X[row], Y[row], sites[row]))).dataset.fingerprint == expected
    named = Made(lambda row, _: {"a": X[row], "b": -X[row], "kind": Y[row], "site": sites[row]})
    assert planned(named, features=["a"], label="kind", client="site").dataset.fingerprint == expected
    with pytest.raises(ValueError, match=r"the arrays \['a', 'b'\]. Set data.features"):
        planned(named, label="kind")


def test_pillow_images_become_their_pixels(planned):
    images = Made(lambda row, _: (Image.fromarray(PIXELS[row]), Y[row]))
    dataset = planned((images, images)).dataset
    assert np.array_equal(dataset.test_inputs, PIXELS.transpose(0, 3, 1, 2))
    ragged = Made(lambda row, _: {"image": Image.new("L", (4 + row, 4), row), "label": Y[row]})
    with pytest.raises(ValueError, match=r"item 1 of your data has \(4, 5\) pixels.*data.image_size"):
        planned(ragged)
    assert planned((ragged, ragged), image_size=2).dataset.test_inputs[7].tolist() == [[[7, 7], [7, 7]]]


def test_a_random_transform_is_drawn_alike_on_every_run(planned):
    noisy = Made(lambda row, _: (torch.tensor(X[row]) + torch.randn(3), Y[row]))
    assert planned(noisy).dataset.fingerprint == planned(noisy).dataset.fingerprint


def test_an_item_that_is_no_sample_is_refused(planned):
    with pytest.raises(ValueError, match=r"an item of your data is ndarray. It must be \(input, label\)"):
        planned(Made(lambda row, _: X[row]))
    with pytest.raises(ValueError, match=r"set data\.label"):
        planned(Made(lambda row, _: {"x": X[row], "kind": Y[row]}))
    assert (
        planned((TensorDataset(torch.tensor(X), torch.tensor(Y)), (X, Y))).dataset.test_inputs.shape
        == X.shape
    )


def to_tensors(rows):
    return rows | {"pixel_values": [torch.tensor(np.array(each)).float().mean(2) for each in rows["image"]]}


def as_batches(rows):
    return {"image": torch.stack(to_tensors(rows)["pixel_values"]), "label": rows["label"]}


@pytest.mark.parametrize(
    ("prepared", "key"),
    [
        (lambda stored: stored.with_transform(to_tensors), "pixel_values"),
        (lambda stored: stored.with_transform(as_batches), "image"),
        (lambda stored: stored.with_format("torch", columns=["x", "label"]), "x"),
        (lambda stored: stored.with_format("numpy", columns=["x", "label"], dtype=np.int64), "x"),
        (lambda stored: stored.cast_column("image", datasets.Image(mode="L")).with_format("torch"), "image"),
        (
            lambda stored: stored.to_iterable_dataset().map(as_batches, batched=True, remove_columns="x"),
            "image",
        ),
    ],
    ids=["new column", "same column", "columns", "dtype", "mode", "stream"],
)
def test_a_hugging_face_data_set_is_read_as_it_is_formatted(planned, prepared, key):
    columns = {"image": list(map(Image.fromarray, PIXELS)), "x": 9 * X, "label": Y}
    source = prepared(datasets.Dataset.from_dict(columns).cast_column("label", datasets.ClassLabel(3)))
    rows = next(iter(DataLoader(source, 60, collate_fn=list)))
    dataset = planned((source, source)).dataset
    assert np.array_equal(dataset.train_inputs, np.stack([row[key] for row in rows]))
    assert dataset.test_labels.tolist() == Y.tolist()
