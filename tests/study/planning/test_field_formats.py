"""Data as the field stores it: LEAF, MedMNIST, channels last, folders of images, and sites' tables."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from byzgame.study.planning.plan import make_plans
from byzgame.study.planning.study_file import parse_study

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(256, size=(40, 12, 12, 3), dtype=np.uint8)
LABELS = np.arange(40) % 2


@pytest.fixture
def load(tmp_path):
    def plan(path, model="mlp", task=None, **keys):
        study = {"rules": ["mean"], "attacks": ["none"], "model": {"name": model}, "task": task or {}}
        study |= {"data": {"path": path, **keys}, "federation": {"byzantine": 0}}
        return make_plans(parse_study(study), tmp_path)[0].dataset

    return plan


def write_leaf(file, users):
    file.parent.mkdir(parents=True, exist_ok=True)
    data = {user: {"x": x, "y": y} for user, (x, y) in users.items()}
    sizes = [len(y) for _, y in users.values()]
    file.write_text(json.dumps({"users": list(users), "num_samples": sizes, "user_data": data}))


def test_leafs_femnist_keeps_its_writers_and_its_test_set(load, tmp_path):
    images = RANDOM.random((40, 784)).round(3)

    def writer(rows):
        return images[rows].tolist(), LABELS[rows].tolist()

    home = tmp_path / "femnist/data"
    write_leaf(
        home / "train/all_data_0_train_9.json", {"f02": writer(range(10, 16)), "f01": writer(range(10))}
    )
    write_leaf(home / "train/all_data_1_train_9.json", {"f03": writer(range(16, 34)), "f04": ([], [])})
    write_leaf(home / "test/all_data_0_test_9.json", {"f01": writer(range(34, 40))})
    dataset = load("femnist", "lenet5")
    assert dataset.train_inputs == pytest.approx(images[:34].reshape(-1, 1, 28, 28))
    assert dataset.test_labels.tolist() == LABELS[34:].tolist()
    assert np.bincount(dataset.owners).tolist() == [10, 6, 18]
    assert load("femnist/data", name="femnist").fingerprint == dataset.fingerprint


def test_leafs_plays_become_character_numbers_and_its_faces_are_read_from_their_folder(load, tmp_path):
    lines = (["To be", "o be ", " be o", "be or"] * 5, list(" orO") * 5)
    write_leaf(tmp_path / "plays.json", {"HAMLET": lines, "LEAR": lines})
    plays = load("plays.json")
    assert {"".join(map(chr, row)) for row in plays.train_inputs} == set(lines[0])
    assert {chr(int(name)) for name in plays.class_names} == set(" orO")

    (folder := tmp_path / "celeba/data/raw/img_align_celeba").mkdir(parents=True)
    for number, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(folder / f"{number:06}.jpg")
    faces = {
        str(user): ([f"{n:06}.jpg" for n in range(user, 40, 3)], LABELS[user::3].tolist())
        for user in range(3)
    }
    write_leaf(tmp_path / "celeba/data/all_data/all_data.json", faces)
    celeba = load("celeba/data", image_size=8)
    assert (celeba.shape, celeba.clients) == ((3, 8, 8), 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"user_data": {"a": {"x": [[1], [2]], "y": [1', "not valid JSON"),
        ('[{"x": 1, "y": 2}]', "has no user_data"),
        ('{"user_data": {"a": {"x": [[1], [2]], "y": [1]}}}', "'a' has 2 inputs and 1 labels"),
        ('{"user_data": {"a": {"x": [[1], [2, 3]], "y": [1, 0]}}}', "not numbers of one shape"),
        (
            '{"user_data": {"a": {"x": [["1","","","u","hi"], ["2","","","u","hello"]], "y": [1, 0]}}}',
            "model.pretrained",
        ),
    ],
)
def test_a_wrong_json_file_is_refused_with_the_cause(load, tmp_path, content, message):
    (tmp_path / "leaf.json").write_text(content)
    with pytest.raises(ValueError, match=message):
        load("leaf.json")


def test_medmnists_names_are_known(load, tmp_path):
    parts = {"train": slice(30), "val": slice(30, 34), "test": slice(34, 40)}
    arrays = {f"{part}_images": PIXELS[rows] for part, rows in parts.items()}
    arrays |= {f"{part}_labels": LABELS[rows, None].astype(np.uint8) for part, rows in parts.items()}
    np.savez_compressed(tmp_path / "pathmnist.npz", **arrays)
    dataset = load("pathmnist.npz", "lenet5")
    assert (dataset.train_inputs == PIXELS[:30].transpose(0, 3, 1, 2)).all()
    assert dataset.test_labels.tolist() == LABELS[34:].tolist()
    assert "val_images left out" in dataset.notes[-1]


def test_channels_that_come_last_move_for_a_built_in_convolution_or_when_asked(load, tmp_path):
    for name, images in {"floats.npz": PIXELS / 255, "bytes.npz": PIXELS}.items():
        np.savez(tmp_path / name, x=images, y=LABELS, x_test=images, y_test=LABELS)
        for dataset in (load(name, "lenet5"), load(name, channels_last=True)):
            assert (dataset.train_inputs == images.transpose(0, 3, 1, 2)).all()
    assert load("floats.npz").shape == (12, 12, 3)


def write_images(folder, rows):
    for row in rows:
        (place := folder / ("cats", "Dogs $1")[LABELS[row]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[row]).save(place / f"{row:02}.PNG")
        for litter in (f"._{row:02}.PNG", "Thumbs.db"):
            (place / litter).write_bytes(b"not an image")


def test_a_folder_of_images_for_each_class(load, tmp_path):
    write_images(tmp_path / "pets/train", range(30))
    write_images(tmp_path / "pets/val", range(30, 40))
    dataset = load("pets")
    assert dataset.class_names == ("Dogs $1", "cats")
    assert (dataset.test_inputs[dataset.test_labels == 1] == PIXELS[30::2].transpose(0, 3, 1, 2)).all()
    assert len(load("pets/train").test_labels) == 6
    Image.new("L", (30, 20), 77).save(tmp_path / "pets/val/cats/wide.jpg")
    with pytest.raises(ValueError, match=r"wide\.jpg has \(20, 30\) pixels.*data\.image_size"):
        load("pets")
    assert (load("pets", image_size=6).test_inputs[-1] == np.full((3, 6, 6), 77)).all()


@pytest.fixture
def sites(tmp_path):
    """Three hospitals' tables, saved in three ways, and all their rows as one clean table."""
    table = pd.DataFrame({"dose": RANDOM.uniform(1, 9, 60).round(3), "weight": np.arange(60) * 0.25 + 50})
    table = table.assign(outcome=np.resize(["well", "ill", "ill"], 60), site=np.repeat(list("abc"), 20))
    table.to_csv(tmp_path / "all.csv", index=False)
    (folder := tmp_path / "sites").mkdir()
    a, b, c = (rows.drop(columns="site") for _, rows in table.groupby("site"))
    a.to_csv(folder / "a.csv", index=False)
    b.iloc[:, ::-1].rename(columns=str.upper).to_csv(folder / "b.csv", index=False, sep=";", decimal=",")
    c.assign(note="seen").to_excel(folder / "c.xlsx", index=False)
    (folder / "README.txt").write_text("One table for each hospital.")
    (folder / "~$c.xlsx").write_bytes(b"open in Excel")
    return folder


def test_a_table_for_each_site_is_one_table_with_a_client_column(load, sites):
    keys = {"label": "outcome", "ignore": ["note"]}
    assert load("sites", **keys).fingerprint == load("all.csv", label="outcome", client="site").fingerprint
    assert load("sites/*.csv", label="outcome").clients == 2
    targets = {"label": "dose", "task": {"loss": "mse"}}
    assert (
        load("sites", ignore=["note"], **targets).fingerprint
        == load("all.csv", client="site", **targets).fingerprint
    )


def test_a_sites_fault_names_its_file(load, sites):
    with pytest.raises(ValueError, match=r"a\.csv lacks the column 'note', which c\.xlsx has"):
        load("sites", label="outcome")
    (sites / "b.csv").write_text("dose,weight,outcome\n1.5,60,ill\n2.5,,well\n")
    with pytest.raises(ValueError, match=r"row 3 of b\.csv has no value in column 'weight'"):
        load("sites/*.csv", label="outcome")
    (sites / "a.csv").rename(sites / "train.csv")
    (sites / "b.csv").rename(sites / "test.csv")
    with pytest.raises(ValueError, match="not for a table of each site"):
        load("sites/*.csv", label="outcome")
