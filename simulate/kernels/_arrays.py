"""Rows and scratch arrays inside a kernel.

These are emitted in place. Numba compiles its own `np.zeros` anew for each type, and counts references to a
row with atomic operations, for which threads would queue. Arrays must be C-contiguous.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

Array = NDArray[Any]
Compiler = Callable[[Callable[..., Any]], Any]

intrinsic = cast(Compiler, extending.intrinsic)
INDEX = ir.IntType(64)


def _item_bytes(context: Any, kind: Any) -> Any:
    return INDEX(context.get_abi_sizeof(context.get_data_type(kind.dtype)))


def _array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any], owner: Any = None) -> Any:
    array, strides = context.make_array(kind)(context, builder), [_item_bytes(context, kind)]
    for side in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], side))
    populate_array(array, builder.bitcast(data, array.data.type), shape, strides, strides[-1], owner)
    return array._getvalue()


def _row_start(context: Any, builder: Any, kind: Any, matrix: Any, i: Any) -> tuple[Any, Any, Any]:
    matrix = context.make_array(kind)(context, builder, matrix)
    height, width = cgutils.unpack_tuple(builder, matrix.shape)
    return builder.gep(matrix.data, [builder.mul(i, width)]), height, width


@intrinsic
def row(_: Any, matrix: Any, i: Any) -> Any:
    """Row i, which does not keep the matrix alive: that must be an argument of the kernel, or used later."""
    result = types.Array(matrix.dtype, 1, "C")

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start, _, width = _row_start(context, builder, matrix, *arguments)
        return _array(context, builder, result, start, [width])

    return (result(matrix, types.int64), emit) if matrix.layout == "C" else None


@intrinsic
def row_of(_: Any, rows: Any, extra: Any, i: Any) -> Any:
    """As `row`, of `rows` stacked on `extra`."""
    result = types.Array(rows.dtype, 1, "C")

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        i = arguments[2]
        upper, height, width = _row_start(context, builder, rows, arguments[0], i)
        lower = _row_start(context, builder, extra, arguments[1], builder.sub(i, height))[0]
        start = builder.select(builder.icmp_signed("<", i, height), upper, lower)
        return _array(context, builder, result, start, [width])

    alike = rows.dtype == extra.dtype and rows.layout == extra.layout == "C"
    return (result(rows, extra, types.int64), emit) if alike else None


@intrinsic
def stretch(_: Any, array: Any, start: Any, length: Any) -> Any:
    """As `row`, of `length` neighbouring values of an array that is addressed as if flat."""
    result = types.Array(array.dtype, 1, "C")

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return _array(context, builder, result, builder.gep(data, [arguments[1]]), [arguments[2]])

    return (result(array, types.int64, types.int64), emit) if array.layout == "C" else None


def _zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, shape = signature.return_type, list(arguments[:-1])
    size = _item_bytes(context, kind)
    for side in shape:
        size = builder.mul(size, side)
    owner = context.nrt.meminfo_alloc_aligned(builder, size, 64)
    data = context.nrt.meminfo_data(builder, owner)
    cgutils.memset(builder, data, size, 0)
    return _array(context, builder, kind, data, shape, owner)


@intrinsic
def aligned_zeros(_: Any, height: Any, width: Any, like: Any) -> Any:
    """A matrix that starts on a cache line, of the type of an array or a type such as `np.int64`."""
    return types.Array(like.dtype, 2, "C")(types.int64, types.int64, like), _zeros


@intrinsic
def zeros(_: Any, length: Any, like: Any) -> Any:
    """As `aligned_zeros`, for a vector."""
    return types.Array(like.dtype, 1, "C")(types.int64, like), _zeros
