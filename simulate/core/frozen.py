"""Frozen layers among the tensors that clients send. Noise in one would stay, since nobody trains it away."""

import math
from collections.abc import Sequence

from torch import Tensor


def keep_frozen(aggregate: Tensor, rows: Tensor, shapes: Sequence[Sequence[int]], f: int) -> None:
    """Give each frozen tensor of the aggregate the value that the clients sent for it.

    A tensor is frozen if all but f of the rows, and most, agree on it exactly, while they differ on another.
    """
    sizes, needed = list(map(math.prod, shapes)), max(len(rows) - f, len(rows) // 2 + 1)
    agreed = [_agreed_on(sent, needed) for sent in rows.split(sizes, 1)] if sizes else []
    if any(values is None for values in agreed):
        for piece, values in zip(aggregate.split(sizes), agreed, strict=True):
            if values is not None:
                piece.copy_(values)


def _agreed_on(rows: Tensor, needed: int) -> Tensor | None:
    """The row that occurs this often, which is over half the time. Boyer and Moore's vote finds it."""
    sent = rows.unbind()
    candidate, lead = sent[0], 0
    for row in sent:
        candidate = candidate if lead else row
        lead += 1 if row.equal(candidate) else -1
    return candidate if sum(map(candidate.equal, sent)) >= needed and candidate.isfinite().all() else None
