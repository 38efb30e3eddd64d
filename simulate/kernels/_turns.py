"""A loop whose pieces go to whichever thread asks first. A `team` is the record that the threads share."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model

from ._arrays import INDEX, intrinsic

# A team's fields: the loop's pieces and turns, the pieces taken, and the threads that have come and begun.
FIELDS = 5
PIECES, TURNS, TAKEN, COME, BEGUN = range(FIELDS)

# What one thread knows: its team, the number of turns, its next turn, and the end of its piece.
_PROGRESS = ir.LiteralStructType([INDEX.as_pointer(), INDEX, INDEX, INDEX])


class _Turns(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Turns", types.int64)


@register_model(_Turns)
class _TurnsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Turns) -> None:
        super().__init__(manager, kind, _PROGRESS.as_pointer())


def _add(builder: Any, fields: Any, field: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", builder.gep(fields, [field]), amount, "monotonic")


@intrinsic
def add(_: Any, team: Any, field: Any, amount: Any) -> Any:
    """Add to a field in one step that no other thread can split, and return what it held."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _add(builder, context.make_array(team)(context, builder, arguments[0]).data, *arguments[1:])

    return types.int64(team, types.int64, types.int64), emit


@intrinsic
def turns(_: Any, team: Any, count: Any) -> Any:
    """The calling thread's share of range(count), for one `for` loop."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        fields, count = context.make_array(team)(context, builder, arguments[0]).data, arguments[1]
        builder.store(count, builder.gep(fields, [INDEX(TURNS)]))
        _add(builder, fields, INDEX(BEGUN), INDEX(1))
        progress = cgutils.make_anonymous_struct(builder, [fields, count, INDEX(0), INDEX(0)])
        return cgutils.alloca_once_value(builder, progress)

    return _Turns()(team, types.int64), emit


@lower_builtin("iternext", _Turns)
def _next_turn(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    team, count, turn, stop = (cgutils.gep_inbounds(builder, arguments[0], 0, i) for i in range(4))
    fields, count = builder.load(team), builder.load(count)
    with builder.if_then(builder.icmp_signed(">=", builder.load(turn), builder.load(stop))):
        # With no more pieces than turns, only those past the end are empty.
        pieces = builder.load(builder.gep(fields, [INDEX(PIECES)]))
        pieces = builder.select(builder.icmp_signed("<", count, pieces), count, pieces)
        piece = _add(builder, fields, INDEX(TAKEN), INDEX(1))
        with builder.if_then(builder.icmp_signed("<", piece, pieces)):
            for bound, edge in ((turn, piece), (stop, builder.add(piece, INDEX(1)))):
                builder.store(builder.sdiv(builder.mul(count, edge), pieces), bound)
    result = context.make_helper(builder, signature.return_type)
    result.first = builder.load(turn)
    result.second = builder.icmp_signed("<", result.first, builder.load(stop))
    builder.store(builder.add(result.first, INDEX(1)), turn)
    return result._getvalue()
