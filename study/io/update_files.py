"""Reading recorded rounds of updates, one at a time."""

import hashlib
import logging
import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil
from safetensors import safe_open
from torch import Tensor

from ...simulate.core.arrays import as_rows
from ...simulate.geometry.updates import COPIES_OF_A_ROUND
from .client_arrays import NUMBERED_CLIENT, ClientArray, client_arrays, reading, rounds_of
from .client_names import names_in, names_member, names_of_round
from .files import blaming
from .npy import Header
from .recorder import FORMAT_KEY, UPDATES_FORMAT

MAX_CLIENTS = 5_000

_SHAPE = "Each array must be one round: a row for each client, holding its whole flattened update."
_PICKLES = (".pt", ".pth", ".pkl", ".pickle", ".joblib", ".ckpt")
_NO_PICKLES = "which is never loaded, since it can run code. Save arrays of numbers with numpy.savez"

_LAYER = re.compile(r"(?i)['._/](weight|bias|kernel)\b[^']*'\]")
_LOG = logging.getLogger("byzgame")

# A label for messages, and a round.
Rounds = Iterator[tuple[str, Any]]


@dataclass(frozen=True)
class Recording:
    """Files whose every round has been read once and found sound. `names` has a list for each, if any.

    If the files hold an array for each client and not for each round, `by_client` lists them.
    """

    files: list[Path]
    clients: list[int]
    coordinates: int
    fingerprint: str
    names: list[list[str]]
    by_client: Sequence[ClientArray] = ()

    @property
    def named(self) -> bool:
        return bool(self.names)

    def named_rounds(self) -> Iterator[tuple[Sequence[str | int], Tensor]]:
        """Clients without names go by their row numbers."""
        return zip(self.names or map(range, self.clients), self.rounds(), strict=True)

    def rounds(self) -> Iterator[Tensor]:
        for file in self.files[: 1 if self.by_client else None]:
            for _, rows in _rounds(file, self.by_client):
                yield rows
                del rows


def open_recording(path: Path, honest: bool = True) -> Recording:
    """If its updates are to be taken as `honest`, they must be finite."""
    files, clients, digest = _files(path), [], hashlib.sha256()
    labels, names, coordinates = [], [], 0
    by_client = dict(sorted(client_arrays(files).items(), key=lambda item: _natural(item[0])))
    arrays = list(by_client.values())
    for file in [path] if arrays else files:
        first = len(clients)
        for label, rows in _rounds(file, arrays):
            labels.append(label)
            coordinates = coordinates or rows.shape[1]
            if rows.shape[1] != coordinates:
                raise ValueError(
                    f"the rounds are ragged: {label} has {rows.shape[1]:,} coordinates, and {labels[0]} has "
                    f"{coordinates:,}. {_SHAPE}"
                )
            for number, row in enumerate(rows):
                if honest and not row.isfinite().all():
                    raise ValueError(
                        f"row {number} of {label} holds NaN or infinity. Recorded updates are taken as "
                        "honest, so remove that row."
                    )
            clients.append(len(rows))
            digest.update(f"{tuple(rows.shape)} {rows.dtype}".encode())
            digest.update(rows.numpy().data)
            rows = row = None
        with blaming(file):
            lists = [list(by_client)] if arrays else names_in(file)
            names += [names_of_round(lists, place, size) for place, size in enumerate(clients[first:])]
    if any(names) and not all(names):
        _LOG.warning(f"Warning: {labels[names.index(None)]} names no clients, so row numbers stand for all.")
    _check_names([label.removeprefix(str(files[0].parent)) for label in labels])
    return Recording(files, clients, coordinates, digest.hexdigest(), names if all(names) else [], arrays)


def _rounds(file: Path, by_client: Sequence[ClientArray]) -> Iterator[tuple[str, Tensor]]:
    if not by_client:
        return _read(file)
    with blaming(file):
        _check_shape(" of a round", (len(by_client), by_client[0].shape[-1]), 4)
        _check_memory(" of all rounds", sum(math.prod(each.shape) for each in by_client), 4)
    return ((f"round {number} of {file}", rows) for number, rows in enumerate(rounds_of(by_client)))


def _check_names(labels: list[str]) -> None:
    """A client's matrix of weights has the shape of a round, so only the names tell them apart."""
    by_client = {
        found[1]: label.lstrip("/\\") for label in labels if (found := NUMBERED_CLIENT.search(label))
    }
    fix = f"{_SHAPE} Flatten each client's layers into one row, and join a round's rows with numpy.stack."
    if len(by_client) > 1:
        first, second, *_ = by_client.values()
        raise ValueError(
            f"{first} and {second} are each named after one client. {fix} If they are rounds, rename them."
        )
    if layer := next(filter(_LAYER.search, labels), "").lstrip("/\\"):
        _LOG.warning(
            f"Warning: {layer} is named like a layer of one client's model, but is read as a round. {fix}"
        )


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise ValueError(f"cannot read {path}: no such file or folder")
    found = [file for file in path.iterdir() if not file.name.startswith(".")] if path.is_dir() else [path]
    if files := [file for file in found if file.suffix.lower() in _READERS]:
        return sorted(files, key=lambda file: _natural(file.name))
    if pickles := [file for file in found if file.suffix.lower() in _PICKLES]:
        raise ValueError(f"{pickles[0]} is a pickle, {_NO_PICKLES} or safetensors.")
    raise ValueError(f"{path} {'holds no' if path.is_dir() else 'is not a'} .npz, .npy or .safetensors file")


def _natural(name: str) -> list[Any]:
    """A sort key that puts round2 before round10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]


def _read(file: Path) -> Iterator[tuple[str, Tensor]]:
    count = 0
    with reading(file):
        with file.open("rb") as stream:
            if not (start := stream.read(8)):
                raise ValueError("the file is empty")
        if start.startswith(b"\x80") and file.suffix.lower() != ".safetensors":
            raise ValueError(f"it is a pickle, {_NO_PICKLES}.")
        for label, values in _READERS[file.suffix.lower()](file):
            count += 1
            yield f"{file}{label}", as_rows(values, "a round")
            del values  # Let go of this round before the next one is read.
    if not count:
        raise ValueError(f"{file} is empty: it holds no arrays")


def _npy(file: Path) -> Rounds:
    with file.open("rb") as stream:
        yield from _numpy_rounds(stream, "")


def _npz(file: Path) -> Rounds:
    with zipfile.ZipFile(file) as archive:
        if any(name.endswith(".pkl") for name in archive.namelist()):
            raise ValueError(f"it is a pickle, {_NO_PICKLES}.")
        names = names_member(archive)
        for name in sorted((each for each in archive.namelist() if each != names), key=_natural):
            with archive.open(name) as stream:
                yield from _numpy_rounds(stream, f"[{name.removesuffix('.npy')!r}]")


def _numpy_rounds(stream: IO[bytes], label: str) -> Rounds:
    header = Header.read(stream)
    shape, dtype = header.shape, header.dtype
    if dtype.hasobject:
        raise ValueError(
            f"the array{label} holds Python objects, as ragged lists and dictionaries do. They are stored "
            f"as a pickle, {_NO_PICKLES}. {_SHAPE}"
        )
    if dtype.kind not in "fiu":
        raise ValueError(f"the array{label} holds {dtype}, not real numbers")
    _check_shape(label, shape, dtype.itemsize)
    if len(shape) == 2:
        yield label, header.values(stream)
    elif header.fortran_order:
        # In this order no round's values lie together.
        _check_memory(label, math.prod(shape), dtype.itemsize)
        yield from ((f"{label}[{number}]", rows) for number, rows in enumerate(header.values(stream)))
    else:
        yield from ((f"{label}[{number}]", header.values(stream, shape[1:])) for number in range(shape[0]))


def _safetensors(file: Path) -> Rounds:
    def read(key: str, part: int | slice) -> Tensor:
        # An open file keeps every page that was read mapped, so each round opens it anew.
        with safe_open(file, "pt") as stored:
            return stored.get_slice(key)[part]

    with safe_open(file, "pt") as stored:
        version, keys = (stored.metadata() or {}).get(FORMAT_KEY, str(UPDATES_FORMAT)), stored.keys()
        if version != str(UPDATES_FORMAT):
            raise ValueError(f"it has format {version:.20}, from a newer byzgame. Upgrade to read it.")
        for key in sorted(keys, key=_natural):
            array, label = stored.get_slice(key), f"[{key!r}]"
            shape = array.get_shape()
            if array.get_dtype() == "BOOL":
                raise ValueError(f"the array{label} holds bool, not real numbers")
            _check_shape(label, shape, 8 if array.get_dtype() == "F64" else 4)
            if len(shape) == 2:
                yield label, read(key, slice(None))
            else:
                yield from ((f"{label}[{number}]", read(key, number)) for number in range(shape[0]))


def _check_shape(label: str, shape: Sequence[int], itemsize: int) -> None:
    found = f"the array{label} has shape {tuple(shape)}"
    if len(shape) not in (2, 3):
        raise ValueError(f"{found}. {_SHAPE}")
    if min(shape) < 1:
        raise ValueError(f"{found}, so it is empty")
    if not 2 <= shape[-2] <= MAX_CLIENTS:
        raise ValueError(f"{found}, but a round needs from 2 to {MAX_CLIENTS:,} clients. {_SHAPE}")
    _check_memory(label, shape[-2] * shape[-1], itemsize)


def _check_memory(label: str, numbers: int, itemsize: int) -> None:
    needed, free = COPIES_OF_A_ROUND * numbers * max(itemsize, 4), psutil.virtual_memory().available
    if needed > free:
        raise ValueError(
            f"the array{label} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            "free. Record fewer clients or coordinates, or use a larger machine."
        )


_READERS = {".npy": _npy, ".npz": _npz, ".safetensors": _safetensors}
