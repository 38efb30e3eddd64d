"""Products and transposes of thin matrices, which BLAS libraries are not tuned for, as LLVM vector code.

A matrix is a flat float32 array and a layout: where it starts, and the step between its rows. Each number is
summed in one order wherever it lies, and nothing outside a matrix is touched. Nothing here checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ._jit import Array, as_written
from ._simd import _add_products, _intrinsic, _Memory, _running_sums

_INDEX, _INT32 = ir.IntType(64), ir.IntType(32)
# Two running sums for each row, and their operands, fill the sixteen vector registers of AVX2.
_ROWS = 6
_PAIR, _TRIPLE = types.UniTuple(types.int64, 2), types.UniTuple(types.int64, 3)


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, lanes)(None))


def _least(builder: Any, one: Any, other: Any) -> Any:
    return builder.select(builder.icmp_signed("<", one, other), one, other)


class _Matrix:
    """Emits loads and stores on the rows of one matrix. A `mask` picks the lanes, and None takes them all."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any, layout: Any) -> None:
        self._builder, self.memory = builder, _Memory(context, builder, kind, array)
        self._start, self._step, *self.other_steps = cgutils.unpack_tuple(builder, layout)
        self.vector, self.lanes = self.memory.vector, self.memory.lanes

    def row(self, index: Any) -> Any:
        return self._builder.add(self._start, self._builder.mul(index, self._step))

    def rows(self, first: Any, count: int, height: Any) -> list[Any]:
        """The last row stands in for those past the end."""
        builder, last = self._builder, self._builder.sub(height, _INDEX(1))
        return [self.row(_least(builder, builder.add(first, _INDEX(i)), last)) for i in range(count)]

    def mask(self, first: Any, width: Any) -> Any:
        builder, lanes = self._builder, self.lanes
        left = builder.trunc(_least(builder, builder.sub(width, first), _INDEX(lanes)), _INT32)
        places = ir.VectorType(_INT32, lanes)(list(range(lanes)))
        return builder.icmp_signed("<", places, _splat(builder, left, lanes))

    def _pointer(self, position: tuple[Any, ...]) -> Any:
        return self._builder.bitcast(self.memory.address(*position), self.vector.as_pointer())

    def _masked(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [each.type for each in arguments])
        name = f"llvm.masked.{name}.v{self.lanes}f32.p0"
        return self._builder.call(cgutils.get_or_insert_function(self._builder.module, kind, name), arguments)

    def load(self, mask: Any, *position: Any) -> Any:
        if mask is None:
            return self.memory.load(*position)
        return self._masked("load", self.vector, self._pointer(position), _INT32(4), mask, self.vector(None))

    def store(self, value: Any, mask: Any, *position: Any) -> None:
        if mask is None:
            self.memory.store(value, *position)
        else:
            self._masked("store", ir.VoidType(), value, self._pointer(position), _INT32(4), mask)

    def prefetch(self, *position: Any) -> None:
        builder, kind = self._builder, ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[_INT32] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(self.memory.address(*position), cgutils.voidptr_t)
        builder.call(hint, [address, _INT32(0), _INT32(3), _INT32(1)])


def _matrices(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> list[_Matrix]:
    # A copy in each caller would only take longer to compile.
    builder.function.attributes.discard("alwaysinline")
    builder.function.attributes.add("noinline")
    return [_Matrix(context, builder, signature.args[2 * i], *arguments[2 * i :][:2]) for i in range(count)]


@_intrinsic
def _multiply(
    _: Any, left: Any, of_left: Any, right: Any, of_right: Any, out: Any, of_out: Any, sides: Any, keep: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        left, right, out = _matrices(context, builder, signature, arguments, 3)
        (height, inner, width), keep = cgutils.unpack_tuple(builder, arguments[6]), arguments[7]

        def tile(factors: list[Any], results: list[Any], at: Any, masks: list[Any]) -> None:
            columns = [(mask, i * out.lanes) for i, mask in enumerate(masks)]
            sums = _running_sums(builder, out.vector, _ROWS, len(masks))
            places = [(mask, row, at, column) for row in results for mask, column in columns]
            for place in places:
                out.prefetch(*place[1:], out.lanes - 1)
            with cgutils.for_range(builder, inner) as loop:
                values = [right.load(mask, right.row(loop.index), at, column) for mask, column in columns]
                along = builder.mul(loop.index, left.other_steps[0])
                for row, totals in zip(factors, sums, strict=True):
                    _add_products(builder, totals, left.memory.splat(along, row), values)
            totals = list(zip((total for row in sums for total in row), places, strict=True))
            # Everything is read before anything is written, since the last row may come several times.
            with builder.if_then(builder.fcmp_unordered("!=", keep, keep.type(0))):
                for total, place in totals:
                    _add_products(builder, [total], _splat(builder, keep, out.lanes), [out.load(*place)])
            for total, place in totals:
                out.store(builder.load(total), *place)

        strip = _INDEX(2 * out.lanes)
        whole = builder.sub(width, builder.urem(width, strip))
        second = builder.add(whole, _INDEX(out.lanes))
        with cgutils.for_range_slice(builder, _INDEX(0), height, _INDEX(_ROWS)) as (top, _):
            band = left.rows(top, _ROWS, height), out.rows(top, _ROWS, height)
            with cgutils.for_range_slice(builder, _INDEX(0), whole, strip) as (at, _):
                tile(*band, at, [None, None])
            with builder.if_else(builder.icmp_signed("<", second, width)) as (two_left, fewer):
                with two_left:
                    tile(*band, whole, [None, out.mask(second, width)])
                with fewer, builder.if_then(builder.icmp_signed("<", whole, width)):
                    tile(*band, whole, [out.mask(whole, width)])

    return types.void(left, _TRIPLE, right, _PAIR, out, _PAIR, _TRIPLE, types.float32), emit


@_intrinsic
def _transpose(_: Any, source: Any, of_source: Any, out: Any, of_out: Any, sides: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, out = _matrices(context, builder, signature, arguments, 2)
        (height, width), lanes = cgutils.unpack_tuple(builder, arguments[4]), out.lanes
        half, order = lanes // 2, ir.VectorType(_INT32, lanes)
        riffles = [order([start + i // 2 + i % 2 * lanes for i in range(lanes)]) for start in (0, half)]
        with cgutils.for_range_slice(builder, _INDEX(0), height, _INDEX(lanes)) as (top, _):
            rows, below = source.rows(top, lanes, height), out.mask(top, height)
            with cgutils.for_range_slice(builder, _INDEX(0), width, _INDEX(lanes)) as (at, _):
                along = source.mask(at, width)
                square = [source.load(along, row, at) for row in rows]
                for _ in range(half.bit_length()):
                    pairs = zip(square[:half], square[half:], strict=True)
                    square = [builder.shuffle_vector(*pair, riffle) for pair in pairs for riffle in riffles]
                # Backwards, so that the true last row overwrites its stand-ins.
                for value, row in zip(square[::-1], out.rows(at, lanes, width)[::-1], strict=True):
                    out.store(value, below, row, top)

    return types.void(source, _PAIR, out, _PAIR, _PAIR), emit


Pair = tuple[int, int]
Triple = tuple[int, int, int]


@as_written
def multiply(
    left: Array,
    of_left: Triple,
    right: Array,
    of_right: Pair,
    out: Array,
    of_out: Pair,
    sides: Triple,
    keep: float,
) -> None:
    """out = keep · out + left @ right, for `sides` of height, inner and width. At keep = 0, `out` is unread.

    The layout of `left` ends with the step between its columns, so it may be a transpose.
    """
    _multiply(left, of_left, right, of_right, out, of_out, sides, keep)


@as_written
def transpose(source: Array, of_source: Pair, out: Array, of_out: Pair, sides: Pair) -> None:
    """The `sides` are the source's height and width."""
    _transpose(source, of_source, out, of_out, sides)
