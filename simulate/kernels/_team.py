"""Shares a kernel's loop between Numba's threads, without `parallel=True`, which takes seconds to compile.

A kernel is compiled once, as plain serial code. When it reaches `prange`, every thread calls the kernel again
with the same arguments, and in those calls `prange` yields the next piece of the loop that nobody has taken.
One thread and many therefore run the same machine code, and round alike.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WHOLE, _POINTER = ir.IntType(64), cgutils.voidptr_t
# More pieces than threads, so that one which the system holds up leaves its share to the others.
_PIECES_A_THREAD = 4

# What Python tells the running kernel. There is one such record, so callers take turns.
_THREADS, _PIECES, _TAKEN, _LAUNCHER = range(4)
_record = (ctypes.c_int64 * 4)(1, 1)
_SYMBOL = "byzgame_team"
binding.add_symbol(_SYMBOL, ctypes.addressof(_record))


class _Team:
    def __init__(self) -> None:
        self.size, self.turn = 1, threading.Lock()
        self._limit: int = numba.config.NUMBA_NUM_THREADS  # pyright: ignore[reportAttributeAccessIssue]

    def resize(self, threads: int) -> None:
        self.size = min(threads, self._limit)
        if self.size > 1:
            _start_threads()

    def after_fork(self) -> None:
        """OpenMP's threads do not survive a fork, and nor does a thread that held the lock."""
        self.size, self._limit, self.turn = 1, 1, threading.Lock()

    def run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        with self.turn:
            size = self.size if _record[_LAUNCHER] else 1
            _record[:_LAUNCHER] = size, 1 if size == 1 else size * _PIECES_A_THREAD, 0
            kernel(*arguments)


team = _Team()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=team.after_fork)


@cache
def _start_threads() -> None:
    numba.get_num_threads()
    # The entry to the threading layer that Numba chose. Were it ever renamed, kernels would use one thread.
    _record[_LAUNCHER] = binding.address_of_symbol("numba_parallel_for") or 0


def _field(builder: Any, place: int) -> Any:
    module = builder.module
    record = module.globals.get(_SYMBOL) or ir.GlobalVariable(module, ir.ArrayType(_WHOLE, 4), _SYMBOL)
    return builder.gep(record, [_WHOLE(0), _WHOLE(place)])


def _is_error(builder: Any, status: Any) -> Any:
    """Numba's calling convention has 0 and −2 for a plain return."""
    return builder.and_(*(builder.icmp_signed("!=", status, status.type(code)) for code in (0, -2)))


def _helper(kernel: Any, frame: Any) -> Any:
    """What each thread runs. Its last argument points to a `frame`: the kernel's arguments, then a status."""
    kind = ir.FunctionType(ir.VoidType(), [_POINTER] * 4)
    helper = ir.Function(kernel.module, kind, kernel.module.get_unique_name("helper"))
    helper.linkage = "internal"
    builder = ir.IRBuilder(helper.append_basic_block())
    shared = builder.bitcast(helper.args[3], frame.as_pointer())
    *slots, failure = (cgutils.gep_inbounds(builder, shared, 0, i) for i in range(len(frame.elements)))
    again, done = helper.append_basic_block(), helper.append_basic_block()
    builder.branch(again)
    builder.position_at_end(again)
    status = builder.call(kernel, [builder.load(slot) for slot in slots])
    with builder.if_then(_is_error(builder, status)):
        builder.store(status, failure)
        builder.ret_void()
    taken = builder.load_atomic(_field(builder, _TAKEN), "monotonic", 8)
    builder.cbranch(builder.icmp_signed("<", taken, builder.load(_field(builder, _PIECES))), again, done)
    builder.position_at_end(done)
    builder.ret_void()
    return helper


def _launch(builder: Any, threads: Any) -> None:
    """Run the function that is being built on the threads, and pass on an exception from any of them."""
    kernel = builder.function
    values = cgutils.make_anonymous_struct(builder, [*kernel.args, kernel.return_value.type(0)])
    frame = cgutils.alloca_once_value(builder, values)
    # The launcher is made for ufuncs: it wants arrays, their length and their steps. We have no arrays.
    length, unused = (cgutils.alloca_once_value(builder, value) for value in (threads, _WHOLE(0)))
    kind = ir.FunctionType(ir.VoidType(), [_POINTER] * 5 + [_WHOLE] * 3)
    launcher = builder.inttoptr(builder.load(_field(builder, _LAUNCHER)), kind.as_pointer())
    pointers = (_helper(kernel, values.type), unused, length, unused, frame)
    builder.call(launcher, [*(builder.bitcast(p, _POINTER) for p in pointers), _WHOLE(0), _WHOLE(0), threads])
    status = builder.load(cgutils.gep_inbounds(builder, frame, 0, len(kernel.args)))
    with builder.if_then(_is_error(builder, status)):
        builder.ret(status)


@intrinsic
def next_piece(_: Any, count: Any) -> Any:
    """The calling thread's next piece of range(count)."""
    result = types.range_state64_type

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        (count,) = arguments
        # A second, inlined copy of the kernel could order its sums differently.
        builder.function.attributes.add("noinline")
        threads = builder.load(_field(builder, _THREADS))
        with builder.if_then(builder.icmp_signed(">", threads, _WHOLE(1))):
            builder.store(_WHOLE(1), _field(builder, _THREADS))
            with builder.if_then(builder.icmp_signed(">", count, _WHOLE(1))):
                _launch(builder, threads)
        pieces = builder.load(_field(builder, _PIECES))
        # The bounds are rounded up, so that with a count of 1 the first piece is the whole loop.
        piece = builder.atomic_rmw("add", _field(builder, _TAKEN), _WHOLE(1), "monotonic")
        bounds = []
        for edge in (piece, builder.add(piece, _WHOLE(1))):
            edge = builder.select(builder.icmp_signed("<", edge, pieces), edge, pieces)
            ceiling = builder.add(builder.mul(count, edge), builder.sub(pieces, _WHOLE(1)))
            bounds.append(builder.sdiv(ceiling, pieces))
        return context.get_function(range, result(types.int64, types.int64))(builder, bounds)

    return result(types.int64), emit
