"""Where tasks run on this machine: in this process, or in one process for each core or GPU."""

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

import joblib
import psutil
import torch

from ...simulate.core.devices import resolve_device
from ...simulate.data.dataset import Dataset
from ..planning.memory import check_fits
from .held import HELD
from .parcel import Parcel, Shared
from .tasks import Reply, Task, TrainingTask, failure, perform

ATTEMPTS = 3
MAX_WORKERS = 1024
# About the processor time that a worker takes to start.
ALONE_SECONDS = 5.0
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


class Workers(Protocol):
    @property
    def device(self) -> str:
        """The kind of device that cells run on: cpu or cuda."""
        ...

    def capacity(self) -> int:
        """How many tasks to keep handed out."""
        ...

    def submit(self, task: Task, dataset: Dataset) -> Future[Reply]: ...

    def close(self) -> None: ...


def local_devices(device: str, workers: int | None, memory_each: int) -> list[str]:
    """A device for each worker. Unless told, every GPU, or as many cores as memory allows."""
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise ValueError(f"workers = {workers} is impossible. Make it from 1 to {MAX_WORKERS}.")
    resolved = resolve_device(device)
    if resolved.type == "cpu":
        fitting = psutil.virtual_memory().available // memory_each
        devices = ["cpu"] * (workers or max(1, min(joblib.cpu_count(), fitting)))
    else:
        devices = _cards(resolved, workers)
    check_fits(devices, memory_each)
    return devices


def _cards(resolved: torch.device, workers: int | None) -> list[str]:
    cards = range(torch.cuda.device_count()) if resolved.index is None else [resolved.index]
    if workers and workers > len(cards):
        raise ValueError(
            f"each worker needs a GPU of its own, and {resolved} offers {len(cards)}. "
            "Lower --workers, or use --device cpu."
        )
    return [f"cuda:{card}" for card in cards][:workers]


class ThisProcess:
    def __init__(self, device: str) -> None:
        self._device, self.device = device, torch.device(device).type
        self._threads = torch.get_num_threads()

    def capacity(self) -> int:
        return 1

    def submit(self, task: Task, dataset: Dataset) -> Future[Reply]:
        future: Future[Reply] = Future()
        future.set_result(perform(task, dataset, self._device))
        return future

    def close(self) -> None:
        HELD.clear()
        torch.set_num_threads(self._threads)


class Processes:
    """Workers start with their first task. One that dies is replaced, and its task is tried again."""

    def __init__(self, devices: list[str]) -> None:
        self.device = torch.device(devices[0]).type
        self._all = [_Worker(device) for device in devices]
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in self._all:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(len(devices))

    def capacity(self) -> int:
        # A task in reserve keeps a worker busy while its last result is being stored.
        return len(self._all) + 1

    def submit(self, task: Task, dataset: Dataset) -> Future[Reply]:
        return self._threads.submit(self._run, task, dataset)

    def _run(self, task: Task, dataset: Dataset) -> Reply:
        worker = self._idle.get()
        try:
            return worker.run(task, dataset)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._all:
            worker.retire()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._all:
            worker.stop()


class AloneAtFirst:
    """Work that is over in a few seconds is done in this process, and starts no worker."""

    def __init__(self, devices: list[str]) -> None:
        self._here, self._others = ThisProcess(devices[0]), Processes(devices)
        self.device, self._seconds_left = self._here.device, ALONE_SECONDS

    def capacity(self) -> int:
        return (self._here if self._seconds_left > 0 else self._others).capacity()

    def submit(self, task: Task, dataset: Dataset) -> Future[Reply]:
        if self._seconds_left <= 0:
            return self._others.submit(task, dataset)
        if isinstance(task, TrainingTask):
            task = replace(task, seconds=min(task.seconds, self._seconds_left))
        start, future = time.process_time(), self._here.submit(task, dataset)
        self._seconds_left -= time.process_time() - start
        return future

    def close(self) -> None:
        self._here.close()
        self._others.close()


class _Worker:
    """A plain subprocess, with pipes of its own.

    The pools of multiprocessing run the caller's script again. Those of loky 3.6 hung in 3 trials of 3
    when a worker was killed while it replied, left workers running when the parent was killed, and replaced
    a worker, with its data, once it had grown by 300 MB.
    """

    def __init__(self, device: str) -> None:
        self._device, self._retired, self._lock = device, False, threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._sent: Shared = {}

    def run(self, task: Task, dataset: Dataset) -> Reply:
        status, (parcel, shared) = None, Parcel.pack(task, dataset)
        for _ in range(ATTEMPTS):
            with self._lock:
                if self._retired:
                    break
                process = self._process = self._process or _start()
            assert process.stdin is not None
            assert process.stdout is not None
            unsent = {key: each for key, each in shared.items() if key not in self._sent}
            try:
                pickle.dump((parcel, unsent, self._device), process.stdin)
                process.stdin.flush()
                self._sent |= unsent
                return pickle.load(process.stdout)
            # Windows reports a closed pipe as a plain OSError.
            except (OSError, EOFError, pickle.UnpicklingError):
                status = self.stop()
        return failure(task, f"its worker died {ATTEMPTS} times (exit status {status}); memory may be short")

    def retire(self) -> None:
        with self._lock:
            self._retired = True
            if self._process:
                self._process.kill()

    def stop(self) -> int | None:
        with self._lock:
            process, self._process = self._process, None
        self._sent.clear()
        if process is None:
            return None
        with suppress(OSError), process:
            process.kill()
        return process.wait()


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.worker_process"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | dict.fromkeys(_THREAD_VARIABLES, "1"),
        # Ctrl-C then reaches only the parent, which ends its workers itself.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
