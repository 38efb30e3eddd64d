"""The names that a recording gives to the rows of its rounds."""

import json
import zipfile
from collections import Counter
from pathlib import Path

from safetensors import safe_open

from .npy import Header
from .recorder import CLIENTS_KEY

_MEMBERS = ("clients", "client_ids", "client_names", "ids")
_MOST_BYTES = 100_000_000


def names_member(archive: zipfile.ZipFile) -> str | None:
    """The array of an .npz file that holds names. One of floats, or a file's only array, is a round."""
    members = archive.namelist()
    for member in members if len(members) > 1 else ():
        if member.removesuffix(".npy").lower() in _MEMBERS:
            with archive.open(member) as stream:
                if Header.read(stream).dtype.kind != "f":
                    return member
    return None


def names_in(file: Path) -> list[list[str]]:
    """One list that serves all the file's rounds, or one for each round, or none."""
    if file.suffix.lower() == ".npz":
        return _in_archive(file)
    if file.suffix.lower() != ".safetensors":
        return []
    with safe_open(file, "pt") as stored:
        text = (stored.metadata() or {}).get(CLIENTS_KEY)
    try:
        names = None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        names = text
    if not isinstance(names, list | None):
        raise ValueError(f"its {CLIENTS_KEY} must be a JSON list, with a name for each row")
    return [] if names is None else [list(map(str, names))]


def _in_archive(file: Path) -> list[list[str]]:
    with zipfile.ZipFile(file) as archive:
        if (member := names_member(archive)) is None:
            return []
        if archive.getinfo(member).file_size > _MOST_BYTES:
            raise ValueError(f"its clients' names take over {_MOST_BYTES:,} bytes")
        with archive.open(member) as stream:
            header = Header.read(stream)
            if header.dtype.kind not in "USiu" or len(header.shape) not in (1, 2) or 0 in header.shape:
                raise ValueError(
                    f"the array {member.removesuffix('.npy')!r} must hold a text or a whole number for each "
                    "client, or a row of them for each round. Save it as numpy.array(names, dtype=str)."
                )
            names = header.values(stream).reshape(-1, header.shape[-1]).tolist()
    return [
        [each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in row]
        for row in names
    ]


def names_of_round(lists: list[list[str]], place: int, rows: int) -> list[str] | None:
    if not lists:
        return None
    if len(lists) > 1 and place >= len(lists):
        raise ValueError(f"it has names for only {len(lists)} of its rounds")
    names = lists[place if len(lists) > 1 else 0]
    if len(names) != rows:
        raise ValueError(f"it names {len(names):,} clients for a round of {rows:,} rows")
    if (commonest := Counter(names).most_common(1)[0])[1] > 1:
        raise ValueError(f"two rows of one round are both named {commonest[0]!r}")
    return names
