"""Shares a kernel's loop between threads.

A kernel is compiled once, as serial code that releases the GIL. Every thread calls it with the same
arguments, and its loop over `turns` takes the pieces that nobody has taken. One thread and many therefore run
the same machine code, and round alike.

The threads are those of one small `numba.prange` loop, since Numba shares torch's OpenMP pool. That pool
spins for milliseconds after each of torch's operations, so a pool of our own would fight it for the cores.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types

from ._arrays import Array, Compiler, intrinsic
from ._jit import as_written, inlined, on_threads
from ._turns import BEGUN, COME, FIELDS, PIECES, TAKEN, TURNS, add

# More pieces than threads, so that one which the system holds up leaves its share to the others.
_PIECES_A_THREAD = 8
# A thread looks this many times for those ahead of it to begin, and then enters anyway.
_PATIENCE = 10_000


@intrinsic
def _call(_: Any, address: Any) -> Any:
    def emit(_context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.call(builder.inttoptr(arguments[0], ir.FunctionType(ir.VoidType(), []).as_pointer()), [])

    return types.void(types.int64), emit


@inlined
def _join(team: Array, entry: int, _thread: int) -> None:
    """Threads enter one by one, because one that finds the GIL taken falls asleep, and is slow to wake."""
    ahead = add(team, COME, 1)
    for _ in range(_PATIENCE):
        if add(team, BEGUN, 0) >= ahead:
            break
    if add(team, TAKEN, 0) < team[PIECES]:
        _call(entry)


@on_threads
def _launch(team: Array, entry: int, threads: int) -> None:
    for thread in numba.prange(threads):
        # Without the thread's number, Numba could lift the call out of the loop.
        _join(team, entry, thread)


class _Pool:
    def __init__(self) -> None:
        self.size, self._busy = 1, threading.Lock()
        self._limit: int = numba.config.NUMBA_NUM_THREADS  # pyright: ignore[reportAttributeAccessIssue]
        self._work: Callable[[], None] | None = None
        self._failures: list[BaseException] = []
        self._callback = ctypes.CFUNCTYPE(None)(self._enter)
        self._entry = ctypes.cast(self._callback, ctypes.c_void_p).value

    def resize(self, threads: int) -> None:
        self.size = min(threads, self._limit)
        if self.size > 1:
            # This starts Numba's threads.
            numba.get_num_threads()

    def after_fork(self) -> None:
        """OpenMP's threads do not survive a fork."""
        self.size = self._limit = 1

    def run(self, kernel: Callable[..., None], worth_a_thread: int, *arguments: Any) -> None:
        team = np.zeros(FIELDS, np.int64)
        if self.size > 1:
            numbers = sum([each.size for each in arguments if type(each) is np.ndarray])
            if (threads := min(self.size, numbers // worth_a_thread)) > 1:
                # With no pieces, the kernel only counts its turns. Any compiling happens on this thread.
                kernel(team, *arguments)
                threads, team = min(threads, int(team[TURNS])), np.zeros(FIELDS, np.int64)
            # Not all of Numba's threading layers admit two callers, so a second one works alone.
            if threads > 1 and self._busy.acquire(blocking=False):
                try:
                    return self._share(partial(kernel, team, *arguments), team, threads)
                finally:
                    self._work, self._failures = None, []
                    self._busy.release()
        team[PIECES] = 1
        return kernel(team, *arguments)

    def _share(self, work: Callable[[], None], team: Array, threads: int) -> None:
        self._work, team[PIECES], usual = work, threads * _PIECES_A_THREAD, numba.get_num_threads()
        # OpenMP would start and stop threads if torch and Numba asked it for different numbers.
        numba.set_num_threads(self.size)
        try:
            _launch(team, self._entry, threads)
        finally:
            numba.set_num_threads(usual)
        if self._failures:
            raise self._failures[0]

    def _enter(self) -> None:
        try:
            assert self._work
            self._work()
        except BaseException as failure:  # It cannot pass through the compiled loop.
            self._failures.append(failure)


pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.after_fork)


def _sharing(worth_a_thread: int) -> Compiler:
    def shared(function: Callable[..., None]) -> Any:
        return update_wrapper(partial(pool.run, as_written(function), worth_a_thread), function)

    return shared


# These are for a kernel that ends with one loop over `turns(team, count)`. Callers leave out the `team`.
# Each thread runs the lines before the loop for itself. They may make scratch arrays, and change nothing.
# A thread takes tens of microseconds to join in, so the arguments must hold this many numbers for each.
parallel = _sharing(1 << 17)
# For a kernel that spends tens of operations on each number.
parallel_heavy = _sharing(1 << 15)
