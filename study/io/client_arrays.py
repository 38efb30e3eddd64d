"""Recordings with an array for each client, whose rows are that client's rounds."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import torch
from safetensors import safe_open
from torch import Tensor

from ...simulate.core.arrays import as_rows
from .client_names import names_in
from .files import blaming, parsed_as
from .npy import Header

NUMBERED_CLIENT = re.compile(
    r"(?i)(?<![a-z])(?:client|node|worker|site|party|user|device|hospital|clinic|cent(?:er|re)|silo)"
    r"[-_ ]?(?:id[-_ ]?)?(\d+)"
)
# A name with a digit or one of these words is that of a round or of a layer.
_NO_CLIENT = re.compile(
    r"(?i)\d|(?<![a-z])(rounds?|epoch|step|first|second|third|last|early|mid(dle)?|late|start|end|initial|"
    r"final|before|after|[a-z]+day|jan(uary)?|feb(ruary)?|july?|oct(ober)?|weights?|bias|kernel)(?![a-z])"
)
_LAYER = re.compile(r"(?i)(?<![a-z])(weight|bias|kernel)(?![a-z])")
# Two arrays that are named by words are more often two rounds, and an audit needs three clients.
_FEWEST_UNNUMBERED = 3


@dataclass(frozen=True)
class ClientArray:
    """`key` is the array's name in its file, and is empty in an .npy file."""

    file: Path
    key: str
    shape: tuple[int, ...]

    def rows(self) -> Tensor:
        with reading(self.file):
            if self.file.suffix.lower() == ".safetensors":
                with safe_open(self.file, "pt") as stored:
                    values = stored.get_tensor(self.key)
            else:
                with _opened(self.file, self.key) as stream:
                    values = Header.read(stream).values(stream)
            return as_rows(values.reshape(-1, self.shape[-1]), "a client's rounds")


def client_arrays(files: list[Path]) -> dict[str, ClientArray]:
    """Each client's array by the client's name. Empty if the names are not those of clients."""
    arrays = [array for file in files for array in _listed(file)]
    names = [array.file.stem if files[1:] else array.key.removesuffix(".npy") for array in arrays]
    numbers = {found[1] for name in names if (found := NUMBERED_CLIENT.search(name))}
    worded = len(set(names)) == len(names) >= _FEWEST_UNNUMBERED and not any(map(_NO_CLIENT.search, names))
    if not (worded or len(numbers) == len(names) > 1) or any(_LAYER.search(each.key) for each in arrays):
        return {}
    if not all(len(each.shape) in (1, 2) and min(each.shape) for each in arrays) or any(
        map(_names_rows, files)
    ):
        return {}
    for name, array in zip(names, arrays, strict=True):
        if array.shape != arrays[0].shape:
            raise ValueError(
                f"in {files[0].parent if files[1:] else files[0]}, {names[0]!r} and {name!r} are named like "
                f"clients, but have the shapes {arrays[0].shape} and {array.shape}. Give each client a row "
                "for every round. If they are rounds, name them round1, round2 and so on."
            )
    return dict(zip(names, arrays, strict=True))


def rounds_of(arrays: Sequence[ClientArray]) -> Iterator[Tensor]:
    clients = [array.rows() for array in arrays]
    return (torch.stack(rows) for rows in zip(*clients, strict=True))


@contextmanager
def reading(file: Path) -> Iterator[None]:
    with blaming(file), parsed_as(f"a whole {file.suffix} file, or is damaged", refusals=ValueError):
        yield


@contextmanager
def _opened(file: Path, key: str) -> Iterator[IO[bytes]]:
    if not key:
        with file.open("rb") as stream:
            yield stream
    else:
        with zipfile.ZipFile(file) as archive, archive.open(key) as stream:
            yield stream


def _names_rows(file: Path) -> bool:
    with reading(file):
        return bool(names_in(file))


def _listed(file: Path) -> list[ClientArray]:
    """What holds no real numbers gets no shape. The reader of rounds then says what is wrong with it."""
    try:
        if file.suffix.lower() == ".safetensors":
            with safe_open(file, "pt") as stored:
                keys = stored.keys()
                return [ClientArray(file, key, tuple(stored.get_slice(key).get_shape())) for key in keys]
        if file.suffix.lower() == ".npy":
            return [ClientArray(file, "", _shape(file.open("rb")))]
        with zipfile.ZipFile(file) as archive:
            return [ClientArray(file, key, _shape(archive.open(key))) for key in archive.namelist()]
    except Exception:  # NumPy, zipfile and safetensors each have their own.
        return [ClientArray(file, "", ())]


def _shape(stream: IO[bytes]) -> tuple[int, ...]:
    with stream:
        header = Header.read(stream)
    return header.shape if header.dtype.kind in "fiu" else ()
