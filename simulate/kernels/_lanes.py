"""A value that holds LANES neighbouring columns in vector registers, for use inside a kernel.

It has +, −, * and /, with numbers too, and as in NumPy the wider precision wins. A kernel written with it
keeps its sums in registers and in a fixed order, and compiles faster than loops that LLVM must vectorise.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from ._arrays import INDEX, intrinsic
from ._simd import VECTOR_BYTES, add_lanes, operands, splat

# Four registers of float64: enough independent sums to hide the delay of an addition.
LANES = VECTOR_BYTES // 2
# The float64 values in one register, for matrices so small that LANES would mostly be padding.
REGISTER = VECTOR_BYTES // 8
_INT32 = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


_ONE_REGISTER = Lanes(types.float64, REGISTER)


def _widest(*kinds: Any) -> Lanes:
    single = all(getattr(kind, "dtype", kind) == types.float32 for kind in kinds)
    count = next((kind.count for kind in kinds if isinstance(kind, Lanes)), LANES)
    return Lanes(types.float32 if single else types.float64, count)


def _converted(context: Any, builder: Any, value: Any, kind: Any, wanted: Lanes) -> Any:
    if not isinstance(kind, Lanes):
        return splat(builder, context.cast(builder, value, kind, wanted.dtype), wanted.count)
    convert = builder.fpext if wanted.dtype == types.float64 else builder.fptrunc
    return value if kind == wanted else convert(value, context.get_value_type(wanted))


def _emitter(operation: Callable[..., Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return operation(builder, *(_converted(context, builder, *p, signature.return_type) for p in pairs))

    return emit


def _define(instruction: str, *operators: Any) -> None:
    def typer(left: Any, right: Any) -> Lanes | None:
        return _widest(left, right) if isinstance(left, Lanes) or isinstance(right, Lanes) else None

    emit = _emitter(lambda builder, *values: getattr(builder, instruction)(*values, flags=["contract"]))
    for each in operators:
        type_callable(each)(lambda _: typer)
        for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(each, *kinds)(emit)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul)
_define("fdiv", operator.truediv)


def _call(builder: Any, name: str, vector: Any, result: Any, *values: Any, suffix: str = "") -> Any:
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}{suffix}"
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


@intrinsic
def filled(_: Any, number: Any) -> Any:
    return _widest(number)(number), _emitter(lambda _, value: value)


@intrinsic
def wide(_: Any, lanes: Any) -> Any:
    return Lanes(types.float64)(lanes), _emitter(lambda _, value: value)


@intrinsic
def absolute(_: Any, lanes: Any) -> Any:
    return lanes(lanes), _emitter(lambda builder, x: _call(builder, "fabs", x.type, x.type, x))


@intrinsic
def root(_: Any, lanes: Any) -> Any:
    return lanes(lanes), _emitter(lambda builder, x: _call(builder, "sqrt", x.type, x.type, x))


@intrinsic
def exponential(_: Any, lanes: Any) -> Any:
    """Of float32 values that are at most 0. A result too small to be a normal number is 0."""

    def emit(builder: Any, x: Any) -> Any:
        def constant(value: float) -> Any:
            return x.type([value] * LANES)

        def multiply_add(left: Any, right: Any, term: Any) -> Any:
            return _call(builder, "fmuladd", x.type, x.type, left, right, term)

        # Adding this rounds to a whole number n, and leaves the exponent of 2ⁿ in the last bits.
        rounder, whole = constant(1.5 * 2**23 + 127), ir.VectorType(_INT32, LANES)
        shifted = multiply_add(x, constant(1 / math.log(2)), rounder)
        power = builder.bitcast(builder.shl(builder.bitcast(shifted, whole), whole([23] * LANES)), x.type)
        # The logarithm of 2 comes in two parts, of which the first has exact multiples.
        n, rest = builder.fsub(shifted, rounder), x
        for part in (355 / 512, math.log(2) - 355 / 512):
            rest = multiply_add(n, constant(-part), rest)
        series = constant(1 / math.factorial(7))
        for degree in reversed(range(7)):
            series = multiply_add(series, rest, constant(1 / math.factorial(degree)))
        vanishes = builder.fcmp_ordered("<", x, constant(-87.0))
        return builder.select(vanishes, constant(0.0), builder.fmul(series, power))

    return (lanes(lanes), _emitter(emit)) if lanes.dtype == types.float32 else None


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if left < right else otherwise`."""

    def choose(builder: Any, left: Any, right: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), *choices)

    return _widest(left, right, then, otherwise)(left, right, then, otherwise), _emitter(choose)


@intrinsic
def total_of(_: Any, lanes: Any) -> Any:
    return lanes.dtype(lanes), lambda _context, builder, _signature, values: add_lanes(builder, *values)


def _place(context: Any, builder: Any, kind: Any, row: Any, column: Any) -> tuple[Any, Any, Any]:
    """The address of a row's lanes, whether all of them lie in the row, and which do."""
    row, vector = context.make_array(kind)(context, builder, row), context.get_value_type(Lanes(kind.dtype))
    address, left = builder.gep(row.data, [column]), builder.sub(row.nitems, column)
    count = splat(builder, builder.trunc(left, _INT32), LANES)
    inside = builder.icmp_signed("<", ir.VectorType(_INT32, LANES)(list(range(LANES))), count)
    return (
        builder.bitcast(address, vector.as_pointer()),
        builder.icmp_signed(">=", left, INDEX(LANES)),
        inside,
    )


@intrinsic
def load(_: Any, row: Any, column: Any) -> Any:
    """The values of a contiguous row from `column` on, with zeros past its end."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, whole, inside = _place(context, builder, row, *arguments)
        vector = context.get_value_type(signature.return_type)
        result = cgutils.alloca_once(builder, vector)
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                builder.store(builder.load(address, align=1), result)
            with masked:
                values = (address, _INT32(1), inside, vector(None))
                builder.store(_call(builder, "masked.load", vector, vector, *values, suffix=".p0"), result)
        return builder.load(result)

    return (Lanes(row.dtype)(row, types.int64), emit) if row.layout == "C" else None


@intrinsic
def store(_: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Write to a contiguous row from `column` on, in its precision, as far as it goes."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address, whole, inside = _place(context, builder, row, *arguments[:2])
        value = _converted(context, builder, arguments[2], lanes, Lanes(row.dtype))
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                builder.store(value, address, align=1)
            with masked:
                values = (value, address, _INT32(1), inside)
                _call(builder, "masked.store", value.type, ir.VoidType(), *values, suffix=".p0")

    return (types.void(row, types.int64, lanes), emit) if row.layout == "C" else None


def _keep_small(_context: Any, builder: Any, *_: Any) -> None:
    builder.function.attributes.add("optsize")
    if "alwaysinline" not in builder.function.attributes:
        builder.function.attributes.add("noinline")


@intrinsic
def keep_small(_: Any) -> Any:
    """Spare this function LLVM's own unrolling, vectors and inlining, which take most of its compile time."""
    return types.void(), _keep_small


@intrinsic
def register_of(_: Any, number: Any) -> Any:
    """As `filled`, for one register of float64."""
    return _ONE_REGISTER(number), _emitter(lambda _, value: value)


@intrinsic
def read(_: Any, array: Any, i: Any) -> Any:
    """Register i of a contiguous float64 array that is addressed as if flat. Nothing checks its end.

    A function that reads registers has chosen its own vectors, so this implies `keep_small`.
    """

    def emit(context: Any, builder: Any, *call: Any) -> Any:
        _keep_small(context, builder)
        memory, i = operands(context, builder, *call)
        return memory.load(builder.mul(i, INDEX(REGISTER)))

    return (_ONE_REGISTER(array, types.int64), emit) if array.dtype == types.float64 else None


@intrinsic
def write(_: Any, array: Any, i: Any, value: Any) -> Any:
    """The reverse of `read`."""

    def emit(context: Any, builder: Any, *call: Any) -> None:
        memory, i, value = operands(context, builder, *call)
        memory.store(value, builder.mul(i, INDEX(REGISTER)))

    return (types.void(array, types.int64, _ONE_REGISTER), emit) if array.dtype == types.float64 else None
