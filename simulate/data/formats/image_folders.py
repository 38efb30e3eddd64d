"""Images in a folder for each class, with or without folders for the sites and the training and test sets."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ..tables import Part

SITE = "client"
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
# The training set, then the test sets in order of preference: `train`, `training_set`, `seg_test`, `val2017`.
_PARTS = [
    re.compile(rf"(.*[\W_])?({word})[\W_]?(set|data|dataset|images|imgs|dir|split)?\d*", re.IGNORECASE)
    for word in ("train(ing)?", "test(ing)?", "val(id|idation)?")
]
_SITE_NAME = re.compile(
    r"(?<![a-z])(site|client|hospital|clinic|cent(er|re)|institution|node|party|silo|worker|domain)(?![a-z])"
)
_CLASS_NAME = re.compile(r"(class|label)(?![a-z])")
# Tiny ImageNet lists each validation image's class in this file.
_ANNOTATIONS = "val_annotations.txt"


class _Found(NamedTuple):
    """An image's path from the data's folder, and those of its folders that may name a site or a class."""

    path: tuple[str, ...]
    folders: tuple[str, ...]


def image_folder_parts(folder: Path, label: str | None = None) -> list[Part]:
    """The training images and any test images, as tables of `image`, the label and any site.

    Where two levels of folders could each be the classes, the `label` is "outer" or "inner". The list is
    empty if there are no images.
    """
    train, *tests = _by_part(paths := _images(folder))
    if not train:
        return []
    # An archive often unpacks to a single folder that holds all the rest.
    while len({each.folders[0] for each in train}) == 1 and all(each.folders[1:] for each in train):
        wrapper = train[0].folders[0]
        train, *tests = ([_inside(each, wrapper) for each in part] for part in (train, *tests))
    label = label if label in ("outer", "inner") else "label"
    by_site = label == "inner" or (label != "outer" and _has_sites(train, folder))
    if by_site and (stray := next((each for each in train if not each.folders[1:]), None)):
        raise ValueError(f"{folder.joinpath(*stray.path)} lies in a site's folder. Move it to its class's.")
    classes = [each.folders[by_site] for each in train]
    sites = {SITE: [each.folders[0] for each in train]} if by_site else {}
    parts = [_part(folder, train, {label: classes} | sites)]
    labelled = (_test_labels(folder, test, set(classes), by_site) for test in tests if test)
    if test := next(filter(None, labelled), {}):
        parts.append(_part(folder, list(test), {label: list(test.values())}))
    if unused := sorted(set(paths).difference(each.path for each in (*train, *test))):
        note = (
            f"{len(unused):,} images outside the training and test sets left out, such as {Path(*unused[0])}"
        )
        parts[0] = replace(parts[0], notes=[note])
    return parts


def _images(folder: Path) -> list[tuple[str, ...]]:
    paths = []
    for place, inner, files in os.walk(folder, followlinks=True):
        inner[:] = [name for name in inner if not _is_hidden(name)]
        if above := Path(place).relative_to(folder).parts:
            images = (name for name in files if name.lower().endswith(_SUFFIXES) and not _is_hidden(name))
            paths += [(*above, name) for name in images]
    return sorted(paths)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _part_named(name: str) -> int | None:
    return next((number for number, part in enumerate(_PARTS) if part.fullmatch(name)), None)


def _by_part(paths: list[tuple[str, ...]]) -> list[list[_Found]]:
    """The images of each of the `_PARTS`. The folders that name a part name nothing else."""
    inside: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for folders in {path[:-1] for path in paths}:
        for depth, name in enumerate(folders):
            inside[folders[:depth]].add(name)
    divided = {place for place in list(inside) if _holds_parts(place, inside)}
    # One test set for all the sites lies beside their folders.
    elsewhere = {name for place in inside if place and _part_named(place[0]) != 1 for name in inside[place]}
    shared = {name for name in inside[()] if _part_named(name) == 1 and inside[name,] & elsewhere}
    parts: list[list[_Found]] = [[] for _ in _PARTS]
    for path in paths:
        depths = (depth for depth in range(len(path) - 1) if path[:depth] in divided)
        if (depth := 0 if path[0] in shared else next(depths, None)) is None:
            parts[0].append(_Found(path, path[:-1]))
        elif (number := _part_named(path[depth])) is not None:
            # An archive named after its part unpacks to seg_train/seg_train.
            end = depth + 1 + (inside[path[: depth + 1]] == {path[depth]})
            if folders := path[:depth] + path[end:-1]:
                parts[number].append(_Found(path, folders))
    return parts


def _holds_parts(place: tuple[str, ...], inside: dict[tuple[str, ...], set[str]]) -> bool:
    """A class may be called `train` too. Then no test set lies beside it, and it holds no classes."""
    named = {name: _part_named(name) for name in inside[place]}
    nested = [name for name, part in named.items() if part == 0 and inside[*place, name]]
    if 0 in named.values() and any(named.values()):
        return bool(nested) or (bool(place) and None not in named.values())
    if not nested or len(named) == 1:
        return bool(nested)
    own = inside[*place, nested[0]]
    beside = {each for name in named if name != nested[0] for each in inside[*place, name]}
    classes = len(own) > 1 and not _all_named(own, _SITE_NAME) and None in map(_part_named, own)
    return classes and (not beside or bool(own & beside))


def _inside(image: _Found, wrapper: str) -> _Found:
    return _Found(image.path, image.folders[image.folders[0] == wrapper and len(image.folders) > 1 :])


def _has_sites(train: list[_Found], folder: Path) -> bool:
    """Whether the outer folders are sites with classes inside, and not classes with their own folders."""
    pairs = {each.folders[:2] for each in train if each.folders[1:]}
    outer, inner = {each.folders[0] for each in train}, {name for _, name in pairs}
    if len(inner) < 2:
        return False
    if _all_named(outer, _SITE_NAME) or _all_named(inner, _CLASS_NAME):
        return True
    recurring = 2 * len(pairs) >= 3 * len(inner)
    if not recurring or _all_named(inner, _SITE_NAME) or _all_named(outer, _CLASS_NAME):
        return False
    raise ValueError(
        f"in {folder}, the classes could be the outer folders ({_some(outer)}) or the inner ones "
        f'({_some(inner)}). Set data.label to "outer", or to "inner" if the outer folders are sites.'
    )


def _all_named(names: Iterable[str], pattern: re.Pattern[str]) -> bool:
    return all(pattern.search(re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()) for name in names)


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:3]) + ", …" * (len(names) > 3)


def _test_labels(folder: Path, test: list[_Found], classes: set[str], by_site: bool) -> dict[_Found, str]:
    """Empty if the images have none, as when they all lie in a folder `images` or `unknown`."""
    if (listing := folder.joinpath(*test[0].path[:-2], _ANNOTATIONS)).is_file():
        rows = (line.split() for line in listing.read_text("utf-8-sig").splitlines())
        listed = {row[0]: row[1] for row in rows if row[1:]}
        if unlisted := [each.path[-1] for each in test if each.path[-1] not in listed]:
            raise ValueError(
                f"{listing} gives no class for {unlisted[0]}. Add its line, or delete the image."
            )
        return {each: listed[each.path[-1]] for each in test}
    labels = {each: each.folders[by_site and len(each.folders) > 1] for each in test}
    names = set(labels.values())
    return labels if names & classes or len(names) > 1 else {}


def _part(folder: Path, images: list[_Found], columns: dict[str, list[str]]) -> Part:
    files = pa.array([{"bytes": None, "path": str(folder.joinpath(*each.path))} for each in images], _IMAGE)
    places = [str(Path(folder.name, *each.path)) for each in images]
    return Part(folder.name, pa.table({"image": files} | columns), places=places)
