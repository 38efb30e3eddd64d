"""Sorts every column of a block with comparisons that do not depend on the values, and so vectorise.

Writing a register back to memory costs more than comparing two, so rows move in groups that stay in registers
for many comparisons. Each group is sorted. A network for the groups then runs, in which to compare two is to
merge them, and to leave the lower half in the first. Only those two steps are compiled, whatever n is.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ._arrays import INDEX, Array, intrinsic
from ._simd import Memory, operands, prefetch_line

# Two groups fill the sixteen vector registers of AVX2.
GROUP = 8
WIDTH = 128
# Each step fetches this many rows, so many columns ahead.
_FETCHED, _AHEAD = 4, 2 * WIDTH


def network(n: int) -> Array:
    """The comparisons of Batcher's merge exchange sort (Knuth, algorithm 5.2.2M)."""
    pairs = []
    top = 1 << max(0, (n - 1).bit_length() - 1)
    p = top
    while p:
        q, r, distance = top, 0, p
        while distance:
            pairs += [(i, i + distance) for i in range(n - distance) if i & p == r]
            distance, q, r = q - p, q >> 1, p
        p >>= 1
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


@cache
def merges(groups: int, first: int, last: int) -> Array:
    """The pairs of sorted groups to merge, so that groups `first` to `last` − 1 hold their ranks."""
    wanted, kept = set(range(first, last)), []
    for pair in reversed(network(groups).tolist()):
        if wanted.intersection(pair):
            wanted.update(pair)
            kept.append(pair)
    return np.array(kept[::-1], dtype=np.int64).reshape(-1, 2)


def _merging(places: list[int]) -> list[tuple[int, int]]:
    """Batcher's odd-even merge of two sorted halves, whose length is a power of two."""
    if len(places) == 2:
        return [(places[0], places[1])]
    return [*_merging(places[::2]), *_merging(places[1::2]), *zip(places[1:-1:2], places[2::2], strict=True)]


def _compare(builder: Any, values: list[Any], pairs: Any) -> None:
    # Not a comparison and a select: LLVM makes that a masked store, which is very slow on AMD.
    vector = values[0].type
    kind, suffix = ir.FunctionType(vector, [vector] * 2), f"v{vector.count}{vector.element.intrinsic_name}"
    names = (f"llvm.minnum.{suffix}", f"llvm.maxnum.{suffix}")
    picks = [cgutils.get_or_insert_function(builder.module, kind, name) for name in names]
    for low, high in pairs:
        pair = [values[low], values[high]]
        values[low], values[high] = (builder.call(pick, pair, fastmath=["nnan", "nsz"]) for pick in picks)


def _places(builder: Any, group: Any) -> list[tuple[Any, int]]:
    start = builder.mul(group, INDEX(GROUP * WIDTH))
    return [(start, i * WIDTH) for i in range(GROUP)]


def _starts(builder: Any, block: Memory, sources: Memory, first: Any, count: int) -> list[Any]:
    return [builder.inttoptr(sources.item(first, i), block.address().type) for i in range(count)]


@contextmanager
def _columns(builder: Any, block: Memory, sources: Memory, step: Any) -> Iterator[Any]:
    """A loop over the block's vectors, during which a few rows of a later block arrive from memory.

    Asked for in bursts, they would fill the processor's queue, and the comparisons would wait.
    """
    first, last = builder.mul(step, INDEX(_FETCHED)), builder.sub(sources.size, INDEX(_FETCHED))
    first = builder.select(builder.icmp_signed("<", first, last), first, last)
    starts = _starts(builder, block, sources, first, _FETCHED)
    # LLVM would unroll a loop whose length it knew, and take far longer to compile it.
    with cgutils.for_range_slice(builder, INDEX(0), block.width, INDEX(block.lanes)) as (column, _):
        for start in starts:
            prefetch_line(builder, builder.gep(start, [builder.add(column, INDEX(_AHEAD))]))
        yield column


@intrinsic
def address(_: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        row, column = operands(context, builder, *call)
        return builder.ptrtoint(row.address(column), INDEX)

    return types.int64(row, types.int64), emit


@intrinsic
def sort_group(_: Any, block: Any, group: Any, sources: Any) -> Any:
    """Fill a group of a block WIDTH wide, sorted. `sources` holds the address of each row's values."""

    def emit(context: Any, builder: Any, *call: Any) -> None:
        block, group, sources = operands(context, builder, *call)
        starts = _starts(builder, block, sources, builder.mul(group, INDEX(GROUP)), GROUP)
        with _columns(builder, block, sources, group) as column:
            vectors = (builder.bitcast(builder.gep(s, [column]), block.vector.as_pointer()) for s in starts)
            values = [builder.load(vector, align=1) for vector in vectors]
            _compare(builder, values, network(GROUP))
            for value, place in zip(values, _places(builder, group), strict=True):
                block.store(value, *place, column)

    return types.void(block, types.int64, sources), emit


@intrinsic
def merge_groups(_: Any, block: Any, low: Any, high: Any, sources: Any, step: Any) -> Any:
    """`step` counts the groups that have been sorted and the merges so far."""

    def emit(context: Any, builder: Any, *call: Any) -> None:
        block, low, high, sources, step = operands(context, builder, *call)
        places = _places(builder, low) + _places(builder, high)
        with _columns(builder, block, sources, step) as column:
            values = [block.load(*place, column) for place in places]
            _compare(builder, values, _merging(list(range(2 * GROUP))))
            for value, place in zip(values, places, strict=True):
                block.store(value, *place, column)

    return types.void(block, types.int64, types.int64, sources, types.int64), emit
