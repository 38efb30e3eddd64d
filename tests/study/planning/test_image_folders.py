"""Folders of images in the layouts that people publish, and images as a viewer shows them."""

import numpy as np
import pytest
from PIL import Image

CLASSES, SITES = ("cat", "train"), ("site_a", "site_b", "site_c")
THREE = {"federation": {"clients": 3, "byzantine": 0}}


def write(home, *layouts, sites=SITES):
    """Each image's first row says which class, site and layout it belongs to."""
    for part, layout in enumerate(layouts):
        for label, name in enumerate(CLASSES):
            for owner, site in enumerate(sites):
                (folder := home / "images" / layout.format(c=name, s=site)).mkdir(parents=True, exist_ok=True)
                for number in range(1 if part else 6):
                    pixels = np.uint8([[label, owner, part]])
                    Image.fromarray(pixels).save(folder / f"{label}{owner}{number}.png")


def check(dataset, by_site, test_part):
    train, test = dataset.train_inputs[:, 0, 0], dataset.test_inputs[:, 0, 0]
    assert dataset.class_names == CLASSES
    assert (dataset.train_labels == train[:, 0]).all()
    assert (dataset.test_labels == test[:, 0]).all()
    assert (set(train[:, 2]), set(test[:, 2])) == ({0}, {test_part})
    assert len(train) + len(test) == 36 + 6 * bool(test_part)
    assert (dataset.owners == train[:, 1]).all() if by_site else dataset.owners is None


@pytest.mark.parametrize(
    ("layouts", "by_site", "test_part"),
    [
        (["{s}/{c}"], True, 0),
        (["{s}/train/{c}", "{s}/test/{c}"], True, 1),
        (["train/{s}/{c}", "test/{c}"], True, 1),
        (["{s}/{c}", "test/{c}"], True, 1),
        (["{c}"], False, 0),
        (["{c}/{s}"], False, 0),
        (["{c}/{c}_of_{s}"], False, 0),
        (["training_set/{c}", "test_set/{c}"], False, 1),
        (["pets/Training/{c}", "pets/Validation/{c}", "pets/Testing/{c}"], False, 2),
        (["seg_train/seg_train/{c}", "seg_test/seg_test/{c}", "seg_pred/seg_pred"], False, 1),
        (["{c}/train", "{c}/test"], False, 1),
        (["train/{c}", "test/unknown", "val/{c}"], False, 2),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_sites_and_parts_are_not_classes(planned, tmp_path, layouts, by_site, test_part):
    write(tmp_path, *layouts)
    check(planned(tables=THREE, path="images").dataset, by_site, test_part)


def test_two_levels_that_could_each_be_the_classes_need_a_choice(planned, tmp_path):
    write(tmp_path, "{s}/{c}", sites=("bern", "cali", "oslo"))
    with pytest.raises(
        ValueError, match=r"outer folders \(bern, cali, oslo\) or the inner ones \(cat, train"
    ):
        planned(path="images")
    check(planned(path="images", label="inner").dataset, True, 0)
    assert planned(path="images", label="outer").dataset.class_names == ("bern", "cali", "oslo")


def test_tiny_imagenet_is_tested_on_its_annotated_validation_images(planned, tmp_path):
    write(tmp_path, "train/{c}/images", "val/images", "test/images")
    files = sorted((tmp_path / "images/val/images").iterdir(), reverse=True)
    lines = [f"{file.name}\t{CLASSES[int(file.name[0])]}\t0\t32\t44\t62\n" for file in files]
    (listing := tmp_path / "images/val/val_annotations.txt").write_text("".join(lines))
    check(dataset := planned(path="images").dataset, False, 1)
    assert "6 images outside the training and test sets left out" in dataset.notes[1]
    listing.write_text("".join(lines[1:]))
    with pytest.raises(ValueError, match=f"gives no class for {files[0].name}"):
        planned(path="images")


@pytest.fixture
def read(planned, tmp_path):
    """The pixels that a study gets from this image."""

    def pixels(image, **options):
        for name in CLASSES:
            (tmp_path / name).mkdir(exist_ok=True)
            for number in range(3):
                image.save(tmp_path / name / f"{number}.png", **options)
        return planned(tables={"federation": {"clients": 1}}, path=".").dataset.train_inputs[0]

    return pixels


STROKES = np.uint8([[0, 255, 90], [255, 0, 0]])


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_a_photo_is_turned_upright(read, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert read(Image.fromarray(STROKES), exif=exif).tolist() == [np.rot90(STROKES, turns).tolist()]


@pytest.mark.parametrize(("mode", "ink"), [("RGBA", 0), ("RGBA", 255), ("LA", 0), ("P", 0)])
def test_a_drawing_in_the_alpha_channel_shows(read, mode, ink):
    bands = [np.full_like(STROKES, ink)] * (1 if mode == "LA" else 3)
    image, options = Image.fromarray(np.dstack([*bands, STROKES])), {}
    if mode == "P":
        image, options = Image.fromarray(STROKES), {"transparency": bytes(range(256))}
        image.putpalette([0] * 768)
    assert (read(image, **options) == (STROKES if ink else 255 - STROKES)).all()


@pytest.mark.parametrize("alpha", [0, 255])
def test_an_alpha_channel_that_draws_nothing_is_ignored(read, alpha):
    image = Image.fromarray(np.dstack([STROKES] * 3 + [np.full_like(STROKES, alpha)]))
    assert (read(image) == STROKES).all()


def test_a_volume_gets_one_channel(planned):
    random, labels = np.random.default_rng(0), np.arange(30) % 2

    def loaded(inputs, **keys):
        return planned(((inputs, labels), (inputs, labels)), **keys).dataset.train_inputs

    for shape in ((12, 12, 12), (17, 20, 20)):
        voxels = random.integers(256, size=(30, *shape), dtype=np.uint8)
        assert np.array_equal(loaded(voxels), voxels[:, None])
        assert np.array_equal(loaded(voxels[..., None]), voxels[:, None])
    assert loaded(voxels, downscale=2)[3, 0, 1, 2, 0] == voxels[3, 2:4, 4:6, :2].mean()
    assert loaded(voxels[:, :13]).shape == (30, 13, 20, 20)
    for cubes in (voxels[:, :12, :12, :12], voxels[:, :12, :12, :12] / 255):
        with pytest.raises(ValueError, match=r"lenet5 needs images .* not \(1, 12, 12, 12\)"):
            loaded(cubes, tables={"model": {"name": "lenet5"}})
