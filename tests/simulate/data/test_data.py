import gzip
import struct

import numpy as np
import pytest
import torch

from byzgame.simulate.data.named import load_dataset
from byzgame.simulate.data.samples import SampleChoice
from byzgame.simulate.data.splits import Split
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

IMAGES = np.random.default_rng(0).integers(256, size=(30, 28, 28), dtype=np.uint8)
LABELS = np.arange(30, dtype=np.uint8) % 10


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_folder(folder, pattern="{}-{}-idx{}-ubyte"):
    for part, rows in (("train", slice(20)), ("t10k", slice(20, 30))):
        for content, array in (("images", IMAGES[rows]), ("labels", LABELS[rows])):
            file = folder / pattern.format(part, content, array.ndim)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(gzip.compress(idx(array)) if file.suffix == ".gz" else idx(array))
    return folder


@pytest.mark.parametrize(
    "pattern", ["{}-{}-idx{}-ubyte.gz", "{}-{}.idx{}-ubyte", "MNIST/raw/{}-{}-idx{}-ubyte"]
)
def test_idx_folders_load_as_they_are_downloaded(tmp_path, pattern):
    dataset = load_dataset("mnist", write_folder(tmp_path / "a", pattern))
    assert (dataset.train_inputs[:, 0] == IMAGES[:20]).all()
    assert (dataset.test_labels == LABELS[20:]).all()
    assert dataset.fingerprint == load_dataset(path=write_folder(tmp_path / "b")).fingerprint


def test_one_changed_label_changes_the_fingerprint(tmp_path):
    before = load_dataset(path=write_folder(tmp_path)).fingerprint
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(idx(np.append(LABELS[20:29], LABELS[:1])))
    assert load_dataset(path=tmp_path).fingerprint != before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an IDX file"),
        (b"<html>404</html>", "not an IDX file"),
        (idx(IMAGES[:20])[:-1], "does not hold"),
        (idx(IMAGES[:19]), "19 images but"),
        (idx(IMAGES[:20, :14]), "differ in size"),
        (struct.pack(">4I", 0x803, *[2**31] * 3), "it must be from 1 to"),
    ],
    ids=["empty", "web page", "cut short", "miscounted", "other size", "huge"],
)
def test_a_damaged_file_is_named(tmp_path, content, message):
    (write_folder(tmp_path) / "train-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load_dataset(path=tmp_path)


@pytest.mark.parametrize(
    ("name", "files", "label", "byte"),
    [
        ("cifar10", [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"], None, 0),
        ("cifar100", ["train", "test"], None, 1),
        ("cifar100", ["train", "test"], "coarse_label", 0),
    ],
)
def test_the_binary_version_of_cifar(tmp_path, name, files, label, byte):
    pixels = np.random.default_rng(0).integers(256, size=(len(files), 3, 32, 32), dtype=np.uint8)
    (folder := tmp_path / "unpacked").mkdir()
    for number, file in enumerate(files):
        labels = [number] if name == "cifar10" else [number, 90 + number]
        (folder / f"{file}.bin").write_bytes(bytes(labels) + pixels[number].tobytes())
    dataset = load_dataset(name, tmp_path, SampleChoice(label=label))
    np.testing.assert_array_equal(np.concatenate([dataset.train_inputs, dataset.test_inputs]), pixels)
    assert [*dataset.train_labels, *dataset.test_labels] == [90 * byte + at for at in range(len(files))]
    (folder / f"{files[0]}.bin").unlink()
    with pytest.raises(ValueError, match=f"{files[0]}.bin is missing"):
        load_dataset(name, tmp_path)


def test_missing_and_ambiguous_data_name_the_fix(tmp_path):
    for name, path, message in [
        ("mnist", tmp_path / "absent", "no data folder"),
        ("mnist", tmp_path, "such as train-images-idx3-ubyte"),
        ("digit", None, "Did you mean 'digits'"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_dataset(name, path)
    for name in "ab":
        write_folder(tmp_path / name)
    with pytest.raises(ValueError, match="folder with one data set"):
        load_dataset(path=tmp_path)


@pytest.mark.parametrize(
    "split",
    ["iid", "dirichlet(1e-6)", "dirichlet(0.1)", "dirichlet(100)", "classes(3)", "sorted", "similarity(0.5)"],
)
@pytest.mark.parametrize("clients", [4, 37, 500])
def test_every_sample_is_dealt_once_and_no_client_is_empty(split, clients):
    shards = Split.parse(split).deal(np.arange(500) % 10, np.arange(clients), np.random.default_rng(0))
    assert len(shards) == clients
    assert min(map(len, shards)) >= 1
    assert sorted(np.concatenate(shards)) == list(range(500))


def class_counts(split):
    labels = np.arange(20_000) % 10
    shards = Split.parse(split).deal(labels, np.arange(50), np.random.default_rng(0))
    return np.array([np.bincount(labels[shard], minlength=10) for shard in shards])


@pytest.mark.parametrize("beta", [0.5, 5])
def test_dirichlet_shares_have_the_dirichlet_variance(beta):
    shares = class_counts(f"dirichlet({beta})") / 2000
    assert shares.var() == pytest.approx((1 / 50) * (1 - 1 / 50) / (50 * beta + 1), rel=0.3)


def test_each_client_holds_k_classes():
    assert ((class_counts("classes(3)") > 0).sum(1) == 3).all()


def test_sorted_cuts_the_classes_among_the_honest_clients_alone(digits):
    federation = Federation(digits, Setting(split="sorted", clients=25, byzantine=5, f=5), seed=0)
    labels = [digits.train_labels[shard] for shard in federation.shards[:25]]
    assert (np.diff(np.concatenate([np.sort(own) for own in labels[:20]])) >= 0).all()
    assert set(np.concatenate(labels[:20])) == set(range(10))
    assert min(len(set(own)) for own in labels[20:]) >= 8
    assert np.ptp(list(map(len, labels))) <= 1


@pytest.mark.parametrize("gamma", [0.0, 0.3, 1.0])
def test_similarity_deals_its_share_at_random(gamma):
    counts = class_counts(f"similarity({gamma})")
    own_class = counts[np.arange(50), np.arange(50) // 5] / counts.sum(1)
    assert own_class.mean() == pytest.approx(1 - gamma + gamma / 10, abs=0.03)


def test_the_mnist_sample_holds_real_digits_and_an_even_test_set():
    data = load_dataset("mnist-5k")
    assert data.train_inputs.shape == (4000, 1, 28, 28)
    assert np.bincount(data.test_labels).tolist() == [100] * 10
    means = np.stack([data.train_inputs[data.train_labels == digit].mean(0) for digit in range(10)])
    nearest = np.square(data.test_inputs - means[:, 0]).sum((2, 3)).argmin(1)
    assert (nearest == data.test_labels).mean() > 0.75


def test_train_root_validation_and_test_data_are_disjoint(digits):
    federation = Federation(digits, Setting(split="dirichlet(0.3)"), seed=0)
    used = np.concatenate([*federation.shards, federation.validation_indices])
    assert sorted(used) == list(range(len(digits.train_labels)))
    assert len(federation.shards[-1]) == 100
    assert len(digits.train_labels) + len(digits.test_labels) == 1797
    assert not {image.tobytes() for image in digits.test_inputs} & {
        image.tobytes() for image in digits.train_inputs
    }


def test_downscaling_averages_squares_of_pixels(tmp_path):
    dataset = load_dataset("mnist", write_folder(tmp_path))
    for factor in (3, 4):
        pooled = torch.nn.functional.avg_pool2d(torch.tensor(IMAGES[20:, None]).float(), factor)
        np.testing.assert_allclose(dataset.downscaled(factor).test_inputs, pooled, rtol=1e-6)
    with pytest.raises(ValueError, match="at least 29 × 29"):
        dataset.downscaled(29)


@pytest.mark.parametrize("rest", ["iid", "dirichlet(0.01)", "classes(3)"])
def test_only_the_first_honest_members_hold_the_rare_class(digits, rest):
    federation = Federation(digits, Setting(split=f"rare({rest}, label=7, holders=3)"), seed=1)
    held = [np.sum(digits.train_labels[shard] == 7) for shard in federation.shards[:-1]]
    assert np.flatnonzero(held).tolist() == [0, 1, 2]
    assert np.ptp(held[:3]) <= 1
