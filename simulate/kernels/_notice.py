"""Says why the first run is slow: once, and only when a kernel is compiled rather than found on disk."""

import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import event

_KEPT = "byzgame is compiling its kernels for this processor, a few seconds each. Later runs reuse them."
_NOT_KEPT = (
    "byzgame is compiling its kernels for this processor, a few seconds each. "
    "Set NUMBA_CACHE_DIR to a writable folder, so that later runs can reuse them."
)
# Processes that share a cache and start to compile within this time are taken for one study's workers.
_SAME_RUN_SECONDS = 60


def _first_to_compile(folder: Path) -> bool:
    mark = folder / "compiling.notice"
    with suppress(OSError):
        try:
            mark.touch(exist_ok=False)
        except FileExistsError:
            if abs(time.time() - mark.stat().st_mtime) < _SAME_RUN_SECONDS:
                return False
            mark.touch()
    return True


class _Announcer(event.Listener):
    _done = False

    def on_start(self, event: Any) -> None:
        kernel = event.data["dispatcher"]
        if self._done or not str(kernel.py_func.__module__).startswith(f"{__package__}."):
            return
        self._done, folder = True, kernel.stats.cache_path
        if folder is None or _first_to_compile(Path(folder)):
            logging.getLogger("byzgame.kernels").warning(_KEPT if folder else _NOT_KEPT)

    def on_end(self, event: Any) -> None:
        pass


def announce_compilation() -> None:
    event.register("numba:compile", _Announcer())
