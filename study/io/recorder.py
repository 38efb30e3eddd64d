"""Saving a deployed server's rounds of updates, for `byzgame audit` and `byzgame payoff --updates`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from .files import write_atomically

UPDATES_FORMAT, FORMAT_KEY = 1, "byzgame_updates_format"
# A reader that does not know this key passes over it, so it needs no new format.
CLIENTS_KEY = "byzgame_clients"
SUFFIXES = (".npy", ".npz", ".safetensors")
_ROUND_FILE = re.compile(r"round-(\d+)\.safetensors")


def continue_recording(folder: Path) -> tuple[int, int | None]:
    """Make the folder, unless it holds arrays that no server recorded.

    Returns the number of its last round and that round's coordinates, or 0 and None.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        files = [file for file in folder.iterdir() if file.suffix.lower() in SUFFIXES]
        numbers = {int(found[1]): file for file in files if (found := _ROUND_FILE.fullmatch(file.name))}
        if len(numbers) < len(files):
            raise ValueError(
                f"{folder} holds arrays that no server recorded. Record in a new or empty folder."
            )
        if not numbers:
            return 0, None
        with safe_open(numbers[max(numbers)], "pt") as last:
            return max(numbers), last.get_slice("updates").get_shape()[-1]
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot record in {folder}: {cause}. Choose another folder.") from None


def record_round(folder: Path, number: int, updates: Tensor, clients: Sequence[int | str]) -> None:
    metadata = {FORMAT_KEY: str(UPDATES_FORMAT), CLIENTS_KEY: json.dumps(list(map(str, clients)))}
    content = safetensors.torch.save({"updates": updates}, metadata)
    write_atomically(folder / f"round-{number:06}.safetensors", content)
