"""A server's state as one safetensors file, which holds no code and survives a kill or a power cut."""

import os
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open

from .core.states import packed, unpacked

_FORMAT, _FORMAT_KEY = 1, "byzgame_state_format"


def write_state(path: Path, state: dict[str, Any]) -> None:
    """Afterwards the file holds all of the new state, or all of the old."""
    tensors = {key: each.cpu().contiguous() for key, each in packed(state, "the server").items()}
    content = safetensors.torch.save(tensors, {_FORMAT_KEY: str(_FORMAT)})
    path.parent.mkdir(parents=True, exist_ok=True)
    # It has one name, so that kills leave no more than one such file behind.
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def read_state(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as stored:
            version, keys = (stored.metadata() or {}).get(_FORMAT_KEY), stored.keys()
            if version == str(_FORMAT):
                return unpacked({key: stored.get_tensor(key) for key in keys})
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"cannot read a server's state from {path}: {error}") from None
    if version is None:
        raise ValueError(f"{path} holds tensors, but no server's state")
    raise ValueError(f"{path} has format {version:.20}, from a newer byzgame. Upgrade to read it.")
