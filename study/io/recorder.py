"""Saving a deployed server's rounds of updates, for `byzgame audit` and `byzgame payoff --updates`."""

import json
from pathlib import Path

import safetensors.torch
from torch import Tensor

from .files import write_atomically

UPDATES_FORMAT, FORMAT_KEY = 1, "byzgame_updates_format"
# A reader that does not know this key passes over it, so it needs no new format.
CLIENTS_KEY = "byzgame_clients"
SUFFIXES = (".npy", ".npz", ".safetensors")


def start_recording(folder: Path) -> None:
    """Make the folder, unless rounds of another run would be replaced or mixed in."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        taken = any(file.suffix.lower() in SUFFIXES for file in folder.iterdir())
    except OSError as error:
        raise ValueError(f"cannot record in {folder}: {error.strerror}. Choose another folder.") from None
    if taken:
        raise ValueError(f"{folder} already holds recorded rounds. Record in a new or empty folder.")


def record_round(folder: Path, number: int, updates: Tensor, clients: list[int]) -> None:
    metadata = {FORMAT_KEY: str(UPDATES_FORMAT), CLIENTS_KEY: json.dumps(list(map(str, clients)))}
    content = safetensors.torch.save({"updates": updates}, metadata)
    write_atomically(folder / f"round-{number:06}.safetensors", content)
