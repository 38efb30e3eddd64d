"""The innermost loops, written as LLVM vector code so that their speed is not left to a heuristic.

Arrays must be C-contiguous, and are addressed as if flat. Nothing here checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config

from ._arrays import INDEX, intrinsic

_INT32 = ir.IntType(32)

_CHOSEN = config.CPU_FEATURES  # pyright: ignore[reportAttributeAccessIssue]
VECTOR_BYTES = 64 if "+avx512f" in (codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN) else 32
# In both kinds of tile, twelve running sums and their operands fill the sixteen vector registers of AVX2.
TILE_ROWS, TILE_COLUMNS = 4, 3
FILTERS, STRIP = 6, VECTOR_BYTES // 2
# AVX-512 has registers to spare.
GRAM_COLUMNS = 4 if VECTOR_BYTES == 64 else TILE_COLUMNS


def splat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, lanes)(None))


class Memory:
    """Emits loads and stores on one array. A position is given as terms to be added up."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any) -> None:
        self._builder, self._array = builder, context.make_array(kind)(context, builder, array)
        self.size, self._bytes = self._array.nitems, kind.dtype.bitwidth // 8
        self.width = builder.extract_value(self._array.shape, kind.ndim - 1)
        self.lanes = VECTOR_BYTES // self._bytes
        self.vector = ir.VectorType(context.get_value_type(kind.dtype), self.lanes)

    def address(self, *position: Any) -> Any:
        pointer = self._array.data
        for term in position:
            pointer = self._builder.gep(pointer, [INDEX(term) if isinstance(term, int) else term])
        return pointer

    def item(self, *position: Any) -> Any:
        return self._builder.load(self.address(*position))

    def splat(self, *position: Any) -> Any:
        return splat(self._builder, self.item(*position), self.lanes)

    def _vector_address(self, position: tuple[Any, ...]) -> Any:
        return self._builder.bitcast(self.address(*position), self.vector.as_pointer())

    def load(self, *position: Any) -> Any:
        return self._builder.load(self._vector_address(position), align=self._bytes)

    def store(self, value: Any, *position: Any) -> None:
        self._builder.store(value, self._vector_address(position), align=self._bytes)


def operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    pairs = zip(signature.args, arguments, strict=True)
    return [Memory(context, builder, k, value) if isinstance(k, types.Array) else value for k, value in pairs]


def _running_sums(builder: Any, vector: Any, rows: int, columns: int) -> list[list[Any]]:
    return [[cgutils.alloca_once_value(builder, vector(None)) for _ in range(columns)] for _ in range(rows)]


def _add_products(builder: Any, sums: list[Any], left: Any, rights: list[Any]) -> None:
    for total, right in zip(sums, rights, strict=True):
        product = builder.fmul(left, right, flags=["contract"])
        builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)


def add_lanes(builder: Any, vector: Any) -> Any:
    while (half := vector.type.count // 2) > 0:
        masks = [ir.VectorType(_INT32, half)(list(range(start, start + half))) for start in (0, half)]
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, mask) for mask in masks))
    return builder.extract_element(vector, _INT32(0))


def prefetch_line(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(hint, [builder.bitcast(address, cgutils.voidptr_t), _INT32(0), _INT32(2), _INT32(1)])


@intrinsic
def prefetch(_: Any, row: Any, column: Any, count: Any) -> Any:
    """Start to load a constant `count` of a row's values, from `column` on. Any address is safe."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, *call: Any) -> None:
        row, column, _ = operands(context, builder, *call)
        for line in range(0, count.literal_value, 64 * row.lanes // VECTOR_BYTES):
            prefetch_line(builder, row.address(column, line))

    return types.void(row, types.int64, count), emit


def _tile(builder: Any, left: Memory, rows: Any, right: Memory, columns: Any, length: Any) -> list[list[Any]]:
    """For runs that begin at `rows` and `columns`, vectors whose lanes add up to the inner products."""
    sums = _running_sums(builder, left.vector, len(rows), len(columns))
    with cgutils.for_range_slice(builder, INDEX(0), length, INDEX(left.lanes)) as (at, _):
        rights = [right.load(start, at) for start in columns]
        for start, totals in zip(rows, sums, strict=True):
            _add_products(builder, totals, left.load(start, at), rights)
    return [[builder.load(total) for total in totals] for totals in sums]


def _pick(builder: Any, first: Any, second: Any, lanes: range) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(list(lanes)))


def _row_totals(builder: Any, tile: list[list[Any]]) -> list[Any]:
    """For each row of a tile, a vector of four: the totals of its vectors' lanes, then zeros.

    Each step halves two vectors into one, which takes a third of the work of adding them up one by one.
    """
    blank, lanes = tile[0][0].type(None), tile[0][0].type.count
    vectors, spread = [vector for row in tile for vector in [*row, blank][:4]], lanes
    while spread > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], blank], strict=False)
        halves = [[_pick(builder, *pair, range(odd, 2 * lanes, 2)) for odd in (0, 1)] for pair in pairs]
        vectors, spread = [builder.fadd(*both) for both in halves], spread // 2
    places = (divmod(4 * row, lanes) for row in range(len(tile)))
    return [_pick(builder, vectors[which], blank, range(lane, lane + 4)) for which, lane in places]


@intrinsic
def tile_products(
    _: Any, left: Any, left_starts: Any, i: Any, right: Any, right_starts: Any, k: Any, length: Any
) -> Any:
    """Inner products, row by row, of TILE_ROWS runs of `left` with TILE_COLUMNS runs of `right`.

    The runs begin at `left_starts[i:]` and `right_starts[k:]`. `length` is a multiple of 16.
    """
    result = types.UniTuple(left.dtype, TILE_ROWS * TILE_COLUMNS)

    def emit(context: Any, builder: Any, *call: Any) -> Any:
        left, left_starts, i, right, right_starts, k, length = operands(context, builder, *call)
        rows = [left_starts.item(i, step) for step in range(TILE_ROWS)]
        columns = [right_starts.item(k, step) for step in range(TILE_COLUMNS)]
        totals = _row_totals(builder, _tile(builder, left, rows, right, columns, length))
        cells = [builder.extract_element(row, _INT32(c)) for row in totals for c in range(TILE_COLUMNS)]
        return context.make_tuple(builder, result, cells)

    return result(left, left_starts, types.int64, right, right_starts, types.int64, types.int64), emit


@intrinsic
def add_gram_tile(_: Any, block: Any, i: Any, k: Any, length: Any, out: Any, top: Any) -> Any:
    """Add to the float64 `out[top + i:, k:]` the products of TILE_ROWS rows from i with GRAM_COLUMNS from k.

    Four columns of `out` are written. `length` is a multiple of 16.
    """

    def emit(context: Any, builder: Any, *call: Any) -> None:
        block, i, k, length, out, top = operands(context, builder, *call)
        rows, columns = (
            [builder.mul(builder.add(first, INDEX(step)), block.width) for step in range(count)]
            for first, count in ((i, TILE_ROWS), (k, GRAM_COLUMNS))
        )
        four = ir.VectorType(ir.DoubleType(), 4)
        for step, totals in enumerate(
            _row_totals(builder, _tile(builder, block, rows, block, columns, length))
        ):
            start = builder.mul(builder.add(builder.add(top, i), INDEX(step)), out.width)
            address = builder.bitcast(out.address(start, k), four.as_pointer())
            builder.store(
                builder.fadd(builder.load(address, align=8), builder.fpext(totals, four)), address, 8
            )

    whole = types.int64
    return types.void(block, whole, whole, whole, out, whole), emit


@intrinsic
def filter_strip(
    _: Any, image: Any, taps: Any, at: Any, filters: Any, p: Any, q: Any, out: Any, to: Any, stride: Any
) -> Any:
    """out[to + o·stride + j] = Σₜ filters[t·p + o·q] · image[at + taps[t] + j]; o < FILTERS, j < STRIP."""

    def emit(context: Any, builder: Any, *call: Any) -> None:
        image, taps, at, filters, p, q, out, to, stride = operands(context, builder, *call)
        columns = range(0, STRIP, image.lanes)
        sums = _running_sums(builder, image.vector, FILTERS, len(columns))
        with cgutils.for_range(builder, taps.size) as tap:
            values = [image.load(at, taps.item(tap.index), column) for column in columns]
            for o, totals in enumerate(sums):
                weight = filters.splat(builder.mul(tap.index, p), builder.mul(q, INDEX(o)))
                _add_products(builder, totals, weight, values)
        for o, totals in enumerate(sums):
            for column, total in zip(columns, totals, strict=True):
                out.store(builder.load(total), to, builder.mul(stride, INDEX(o)), column)

    whole = types.int64
    return types.void(image, taps, whole, filters, whole, whole, out, whole, whole), emit


# The names under which `_products` builds on this file.
_Memory, _intrinsic = Memory, intrinsic
