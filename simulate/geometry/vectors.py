"""The vectors of one round, stored once, and combinations of them that are only built on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .. import kernels
from ..core.fixed import shared

# A centre this many times further (squared) from the crowd than its members are from each other is replaced.
_FAR_CENTRE = 16.0
_RECENTRINGS = 6
_KEPT_ELEMENTS = 1 << 25


class Span:
    """`rows` stacked on `extra`: the basis in which every update and aggregate of a round has weights.

    The last `directions` of them are displacements, the rest are points. Inner products come from one Gram
    matrix of the points less a `centre` that lies among them, so a large shared part cancels before squaring
    and one huge row costs the others nothing. With no centre given, a robust one is found.
    """

    def __init__(
        self, rows: Tensor, extra: Tensor, centre: Tensor | None = None, directions: int = 0
    ) -> None:
        self.rows, self.extra, self._centre = rows, extra, centre
        self.size = rows.shape[0] + extra.shape[0]
        self.points = self.size - directions
        self.kernels = kernels.on(rows)
        self.device, self.dtype = rows.device, rows.dtype

    @cached_property
    def squared_lengths(self) -> Tensor:
        if not self.extra.shape[0]:
            return self.squared_row_lengths
        return torch.cat([self.squared_row_lengths, self.squared_extra_lengths])

    @cached_property
    def squared_row_lengths(self) -> Tensor:
        return self.kernels.squared_lengths(self.rows)

    @cached_property
    def squared_extra_lengths(self) -> Tensor:
        return self.kernels.squared_lengths(self.extra)

    @cached_property
    def gram(self) -> Tensor:
        """Inner products of the centred basis, with the centre itself as one more, last, vector."""
        if self._centre is not None:
            return self._gram_about(self._centre)
        guess = self.squared_lengths[: len(self.rows)].argsort()[len(self.rows) // 2]
        gram = self._gram_about(self.rows.index_select(0, guess[None])[0])
        for _ in range(_RECENTRINGS if self.kernels.NEEDS_CLOSE_CENTRE else 0):
            typical, medoid = distances_from(gram[: len(self.rows), : len(self.rows)]).median(1).values.min(0)
            if gram[medoid, medoid] <= _FAR_CENTRE * typical:
                break
            gram = self._gram_about(self.rows[medoid])
        return gram

    def _gram_about(self, centre: Tensor) -> Tensor:
        lengths = torch.cat([self.squared_lengths, self.kernels.squared_lengths(centre[None])])
        return self.kernels.gram(self.rows, self.extra, centre, self.points, lengths)

    @cached_property
    def distances(self) -> Tensor:
        """Squared distances between the points."""
        return distances_from(self.gram[: self.points, : self.points])

    def window_bounds(self, h: int, low: int, high: int, *copies: Tensor) -> Tensor:
        """The kernel of that name on the rows. The latest results are kept, as far as memory allows."""
        kept, key = self._kept_bounds, (h, low, high)
        if key not in kept:
            while sum(bounds.numel() for bounds in kept.values()) > _KEPT_ELEMENTS + self.rows.numel() // 4:
                del kept[next(iter(kept))]
            kept[key] = self.kernels.window_bounds(self.rows, *key, *copies)
        return kept[key]

    def distance_bounds(self, h: int, low: int, high: int, *copies: Tensor) -> Tensor:
        """`window_bounds` of the squared distances between the rows."""
        if (key := ("distances", h, low, high)) not in self._kept_bounds:
            m = self.rows.shape[0]
            self._kept_bounds[key] = self.kernels.window_bounds(self.distances[:m, :m], h, low, high, *copies)
        return self._kept_bounds[key]

    @cached_property
    def _kept_bounds(self) -> dict[tuple[int | str, ...], Tensor]:
        return {}

    @cached_property
    def identity(self) -> Tensor:
        """Row i holds the weights of basis vector i. Spans share it, so it must not be changed."""
        return _identity(self.size, self.device)

    def lift(self, weights: Tensor) -> Tensor:
        """Weights on the basis, restated as weights on the vectors of `gram`."""
        return torch.cat([weights, weights.narrow(-1, 0, self.points).sum(-1, keepdim=True)], -1)

    def offset(self, weights: Tensor) -> Tensor:
        """As `lift`, for the displacement from the centre."""
        return torch.cat([weights, weights.narrow(-1, 0, self.points).sum(-1, keepdim=True).sub_(1)], -1)

    def squares(self, weights: Tensor) -> Tensor:
        """The squared lengths of the vectors with these weights."""
        lifted = self.lift(weights)
        return (lifted @ self.gram * lifted).sum(-1).relu_()

    def distances_to_rows(self, weights: Tensor) -> Tensor:
        """The squared distance from each of these points to each row."""
        offsets, m = self.offset(weights), self.whole.rows.shape[0]
        dots = offsets @ self.gram
        lengths = (dots * offsets).sum(1, keepdim=True) + self.gram.diagonal()[:m]
        return lengths.sub_(dots.narrow(1, 0, m), alpha=2).relu_()

    def vector(self, values: Tensor) -> "Vector":
        """A d-vector from outside the span."""
        return Outsider(self, dense=self.columns_of(values[None]), credit=lambda: 0 * self.identity[:1])

    @property
    def whole(self) -> "Span":
        """The span on all coordinates."""
        return self

    def restricted(self, columns: Tensor) -> "Span":
        """The same basis on some of this span's coordinates."""
        centre = None if self._centre is None else self.columns_of(self._centre[None])[0, columns]
        return Span(self.rows[:, columns], self.extra[:, columns], centre, self.size - self.points)

    def columns_of(self, values: Tensor) -> Tensor:
        """Rows of d values, in this span's coordinates."""
        return values


@shared(8)
def _identity(size: int, device: torch.device) -> Tensor:
    return torch.eye(size, dtype=torch.float64, device=device)


def distances_from(gram: Tensor) -> Tensor:
    lengths = gram.diagonal(0, -2, -1)
    return (lengths.unsqueeze(-1) + lengths.unsqueeze(-2)).sub_(gram, alpha=2).relu_()


@dataclass(frozen=True, eq=False)
class Vector:
    """A batch of vectors: `weights` on a span's basis, plus a `dense` part. Either may be absent.

    While there is no dense part, lengths and inner products cost nothing that grows with d. `credit` tells,
    on demand, how much of the dense part came from each basis vector.
    """

    span: Span
    weights: Tensor | None = None
    dense: Tensor | None = None
    credit: Callable[[], Tensor] | None = None

    @cached_property
    def values(self) -> Tensor:
        if self.weights is None:
            assert self.dense is not None
            return self.dense
        built = self.span.kernels.combine(self.span.rows, self.span.extra, self.weights)
        if self.dense is None:
            return built
        return built + self.dense

    @property
    def in_span(self) -> Tensor | None:
        """The weights, if they are the whole vector."""
        return self.weights if self.dense is None else None

    def __add__(self, other: "Vector") -> "Vector":
        weights, dense = _add(self.weights, other.weights), _add(self.dense, other.dense)
        return Vector(self.span, weights, dense, lambda: self._credited() + other._credited())

    def scaled(self, factors: Tensor) -> "Vector":
        """Each vector times its own factor, from a column of them."""
        weights = None if self.weights is None else self.weights * factors
        dense = None if self.dense is None else self.dense * factors.to(self.dense.dtype)
        return Vector(self.span, weights, dense, lambda: self._credited() * factors)

    def attributed_weights(self) -> Tensor:
        """The weights, with the dense part credited to the vectors it came from; NaN if that is unknown."""
        return self._credited() if self.weights is None else self.weights + self._credited()

    def _credited(self) -> Tensor:
        if self.dense is not None and self.credit:
            return self.credit()
        return self.span.identity[:1] * (0 if self.dense is None else torch.nan)

    def dot(self, other: "Vector") -> Tensor:
        left, right = self.in_span, other.in_span
        if left is not None and isinstance(other, Outsider):
            return left @ other.basis_products
        if left is None or right is None:
            return self.span.kernels.inner_products(self._table(), other.values)[:, 0]
        return (self.span.lift(left) @ self.span.gram * self.span.lift(right)).sum(1)

    def length(self) -> Tensor:
        return self._length

    @cached_property
    def _length(self) -> Tensor:
        weights = self.in_span
        return (self.dot(self) if weights is None else self.span.squares(weights)).sqrt()

    def squared_distance(self, other: "Vector") -> Tensor:
        left, right = self.in_span, other.in_span
        if left is None or right is None:
            return self.span.kernels.squared_distances(self._table(), other.values)[:, 0]
        return self.span.squares(left - right)

    def _table(self) -> kernels.Table:
        values = self.values
        return kernels.Table(values, values[:0], kernels.in_order(values.shape[0], self.span.device).T)


class Outsider(Vector):
    """One vector from outside the span. Its products with the basis give those with any combination."""

    @cached_property
    def basis_products(self) -> Tensor:
        span = self.span
        basis = kernels.Table(span.rows, span.extra, kernels.in_order(span.size, span.device))
        return span.kernels.inner_products(basis, self.values)[0]


def _add(left: Tensor | None, right: Tensor | None) -> Tensor | None:
    return right if left is None else left if right is None else left + right
