"""Going on after a restart: the folder that holds a server's state, and Flower's loop from a later round."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

SERVER_FILE, LEDGER_FILE, LOG_FILE = "server.safetensors", "privacy.safetensors", "nodes.csv"


@contextmanager
def sole_server_of(folder: Path) -> Iterator[None]:
    """The system frees the lock if the process is killed."""
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise ValueError(
            f"another server keeps its state in {folder}. Stop it, or use another folder."
        ) from None
    except OSError as error:
        raise ValueError(
            f"cannot keep the state in {folder}: {error.strerror}. Use another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()


class ResumedStrategy(Strategy):
    """Flower's loop always counts from 1. Through this, a strategy and its caller see the true rounds."""

    def __init__(self, strategy: Strategy, done: int) -> None:
        self._strategy, self._done = strategy, done

    def finish(self, arrays: ArrayRecord, arguments: dict[str, Any]) -> Result:
        """The rounds that are left of the call of `start` that had these arguments."""
        rest = {"initial_arrays": arrays, "num_rounds": max(0, arguments["num_rounds"] - self._done)}
        if evaluate := arguments["evaluate_fn"]:
            rest["evaluate_fn"] = lambda number, arrays: evaluate(self._done + number, arrays)
        result = self.start(**arguments | rest)
        result.arrays = result.arrays or arrays
        for name in ("train_metrics_clientapp", "evaluate_metrics_clientapp", "evaluate_metrics_serverapp"):
            setattr(
                result, name, {self._done + number: each for number, each in getattr(result, name).items()}
            )
        return result

    def summary(self) -> None:
        self._strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._strategy.configure_train(self._done + server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        return self._strategy.aggregate_train(self._done + server_round, replies)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._strategy.configure_evaluate(self._done + server_round, arrays, config, grid)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return self._strategy.aggregate_evaluate(self._done + server_round, replies)
