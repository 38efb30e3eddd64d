"""Train and rate rules, run a study from Python, or open the folder of a finished one."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .pipeline import run_study
    from .rating.run import rate
    from .stored import load_model, load_run
    from .training_grid import train

__all__ = ["load_model", "load_run", "rate", "run_study", "train"]

_MODULES = {"load_model": ".stored", "load_run": ".stored", "run_study": ".pipeline"}
_MODULES |= {"rate": ".rating.run", "train": ".training_grid"}


def __getattr__(name: str) -> Any:
    # The command line lives in this package, and `--help` must not wait for torch or pandas.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
