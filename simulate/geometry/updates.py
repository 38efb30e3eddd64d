"""What a rule sees: a batch of rounds of n updates, which computes each shared statistic once.

A server has a batch of one. An attack search has one round for each candidate it wants to try, so rules are
written once and serve both.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..kernels import Table, in_order
from .vectors import Span, Vector, distances_from

# Blended updates are built this many numbers at a time: few enough to stay in a CPU's cache.
_BLOCK_ELEMENTS = {"cpu": 1 << 20}
_GPU_BLOCK_ELEMENTS = 1 << 25
# A client's share of a coordinate-wise output is counted on about this many evenly spaced coordinates.
_CREDIT_COLUMNS = 512
# A row whose squared length passes this could overflow a float64 distance, and counts as infinite.
_LARGEST_SQUARED_LENGTH = 1e290
# The memory that a round's updates take, with the work of attacks and rules on them.
COPIES_OF_A_ROUND = 2.5


class Updates(ABC):
    """Per-client results are batch × n, pairwise ones batch × n × n, all in float64.

    `clients` holds the n senders' ids: small whole numbers that stay the same from round to round.
    `dropped` counts the updates that were sent too, but were not finite.
    """

    dropped = 0

    def __init__(
        self, span: Span, batch: int, n: int, sizes: Tensor | None, clients: np.ndarray | None = None
    ) -> None:
        self.span, self.batch, self.n = span, batch, n
        self.clients = np.arange(n) if clients is None else clients
        self._sizes, self._known = sizes, {}

    @cached_property
    def sizes(self) -> Tensor:
        return self.ones() if self._sizes is None else self._sizes.expand(self.batch, self.n)

    @property
    @abstractmethod
    def weights(self) -> Tensor:
        """Each update's weights on the span's basis."""

    @abstractmethod
    def tables(self) -> Iterator[tuple[slice, Table]]:
        """The updates' values, for consecutive slices of the coordinates."""

    @abstractmethod
    def on(self, span: Span) -> "Updates":
        """The same updates in another span with the same basis, such as a `restricted` one."""

    def ones(self) -> Tensor:
        return torch.ones(self.batch, self.n, dtype=torch.float64, device=self.span.device)

    @cached_property
    def gram(self) -> Tensor:
        """Inner products of the updates' displacements from the span's centre."""
        offsets = self.span.offset(self.weights)
        gram = offsets @ self.span.gram @ offsets.mT
        return (gram + gram.mT) / 2

    @cached_property
    def distances(self) -> Tensor:
        """Squared distances between the updates."""
        return distances_from(self.gram)

    @cached_property
    def lengths(self) -> Tensor:
        return self.span.squares(self.weights).sqrt()

    def distances_to(self, vector: Vector) -> Tensor:
        """Each update's distance, not squared, from its round's vector."""
        if (weights := vector.in_span) is None:
            return self._sum_with(vector, self.span.kernels.squared_distances).sqrt()
        return self.span.squares(self.weights - weights[:, None]).sqrt()

    def dots(self, vector: Vector) -> Tensor:
        return self._sum_with(vector, self.span.kernels.inner_products)

    def _sum_with(self, vector: Vector, kernel: Callable[[Table, Tensor], Tensor]) -> Tensor:
        parts = [kernel(table, vector.values[:, part]) for part, table in self.tables()]
        return parts[0] if len(parts) == 1 else torch.stack(parts).sum(0)

    def map_rows(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """A number for each update, from a function of k × d rows that sees each stored row only once."""
        rows, places = self.stored_rows()
        return function(rows)[places].double()

    def stored_rows(self) -> tuple[Tensor, Tensor]:
        """k × d rows that the rounds share, and the batch × n places of the updates among them."""
        tables = [table for _, table in self.tables()]
        return torch.cat([torch.cat([table.rows, table.extra]) for table in tables], 1), tables[0].places

    def ranked_distances(self, low: int, high: int) -> Tensor:
        """Each update's mean squared distance to its neighbours of rank `low` to `high` − 1; 0 is itself."""
        return self.once(type(self)._ranked_distances, low, high)

    def once(self, statistic: Callable[..., Tensor], *arguments: int) -> Tensor:
        """`statistic(updates, *arguments)`, kept for the next rule or repeat that asks for it."""
        if (key := (statistic, *arguments)) not in self._known:
            self._known[key] = statistic(self, *arguments)
        return self._known[key]

    def _ranked_distances(self, low: int, high: int) -> Tensor:
        columns = self.distances.transpose(0, 1).reshape(self.n, -1)
        table = Table(columns, columns[:0], in_order(self.n, columns.device))
        return self.span.kernels.window_mean(table, low, high).view(self.batch, self.n)

    def combine(self, shares: Tensor) -> Vector:
        """The sum of the updates, each times its share."""
        return Vector(self.span, self._blended(shares.unsqueeze(1)).squeeze(1))

    def _blended(self, shares: Tensor) -> Tensor:
        """The weights on the basis of batch × k × n shares of the updates."""
        return shares @ self.weights

    def average(self, shares: Tensor) -> Vector:
        """The mean under weights, or a mask, that need not sum to 1."""
        shares = shares.double()
        return self.combine(shares / shares.sum(1, keepdim=True))

    def window_mean(self, low: int, high: int) -> Vector:
        """Per coordinate, the mean of the sorted values of rank `low` to `high` − 1."""
        values = self.once(type(self)._window_mean, low, high)
        return Vector(self.span, None, values, lambda: self._credit(low, high))

    def _window_mean(self, low: int, high: int) -> Tensor:
        return self._by_coordinate(lambda table: self.span.kernels.window_mean(table, low, high))

    def near_median_mean(self, count: int) -> Vector:
        """Per coordinate, the mean of the `count` values nearest the median."""
        values = self._by_coordinate(lambda table: self.span.kernels.near_median_mean(table, count))
        return Vector(self.span, None, values, lambda: self._credit(0, count, from_median=True))

    def _credit(self, low: int, high: int, from_median: bool = False) -> Tensor:
        """Weights from how often each update holds a rank from `low` to `high` − 1. Ties share ranks."""
        step = -(-self.span.rows.shape[1] // _CREDIT_COLUMNS)
        stored = (
            (torch.cat([each.rows[:, ::step], each.extra[:, ::step]]), each) for _, each in self.tables()
        )
        sample = torch.cat([rows[table.places].mT for rows, table in stored], 1).double()
        keys = (sample - sample.quantile(0.5, 2, keepdim=True)).abs() if from_median else sample
        ordered, keys = keys.sort(2).values.contiguous(), keys.contiguous()
        first, last = (torch.searchsorted(ordered, keys, right=right).double() for right in (False, True))
        shares = ((last.clamp(low, high) - first.clamp(low, high)) / (last - first)).mean(1) / (high - low)
        return self.combine(shares).attributed_weights()

    def _by_coordinate(self, reduce: Callable[[Table], Tensor]) -> Tensor:
        return joined((reduce(table) for _, table in self.tables()), self.span.rows.shape[1], 1)

    def blend(self, shares: Tensor) -> "Updates":
        """New updates, each a combination of these: `shares` is batch × k × n."""
        sizes = (shares @ self.sizes[:, :, None])[:, :, 0]
        clients = self.clients if shares.shape[1] == self.n else None
        return Combinations(self.span, self._blended(shares), sizes, clients)

    def subset(self, mask: Tensor, count: int) -> "Updates":
        """The `count` updates that a mask marks in each round, in order."""
        return _Subset(self, mask.argsort(dim=1, descending=True, stable=True)[:, :count])


class Received(Updates):
    """One round whose updates are points of the span, in the order `index`."""

    def __init__(
        self, span: Span, index: Tensor, sizes: Tensor | None = None, clients: np.ndarray | None = None
    ) -> None:
        super().__init__(span, 1, index.shape[0], sizes, clients)
        self._index = index

    def on(self, span: Span) -> Updates:
        return Received(span, self._index, self.sizes, self.clients)

    @cached_property
    def weights(self) -> Tensor:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.span.identity.index_select(0, self._index).unsqueeze(0)

    def tables(self) -> Iterator[tuple[slice, Table]]:
        yield slice(None), Table(self.span.rows, self.span.extra, self._index[None])

    @cached_property
    def gram(self) -> Tensor:
        return self.span.gram.index_select(0, self._index).index_select(1, self._index).unsqueeze(0)

    @cached_property
    def lengths(self) -> Tensor:
        return self.span.squared_lengths.index_select(0, self._index).sqrt_().unsqueeze(0)


class _Subset(Updates):
    def __init__(self, whole: Updates, index: Tensor) -> None:
        super().__init__(whole.span, whole.batch, index.shape[1], whole.sizes.gather(1, index))
        self._whole, self._index = whole, index

    def on(self, span: Span) -> Updates:
        return _Subset(self._whole.on(span), self._index)

    @cached_property
    def weights(self) -> Tensor:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self._whole.weights.take_along_dim(self._index[:, :, None], 1)

    def tables(self) -> Iterator[tuple[slice, Table]]:
        for columns, table in self._whole.tables():
            yield columns, table._replace(places=table.places.gather(1, self._index))


class Combinations(Updates):
    """Updates with any batch × n × size weights on the span's basis."""

    def __init__(
        self, span: Span, weights: Tensor, sizes: Tensor | None, clients: np.ndarray | None = None
    ) -> None:
        super().__init__(span, len(weights), weights.shape[1], sizes, clients)
        self._weights = weights

    def on(self, span: Span) -> Updates:
        return Combinations(span, self._weights, self.sizes, self.clients)

    @property
    def weights(self) -> Tensor:
        return self._weights

    def tables(self) -> Iterator[tuple[slice, Table]]:
        rows, extra = self.span.rows, self.span.extra
        weights = self._weights.flatten(0, 1).to(rows.dtype)
        index = torch.arange(len(weights), device=rows.device).view(self.batch, self.n)
        step = max(
            128, _BLOCK_ELEMENTS.get(rows.device.type, _GPU_BLOCK_ELEMENTS) // len(weights) // 128 * 128
        )
        for start in range(0, rows.shape[1], step):
            columns = slice(start, start + step)
            block = weights @ torch.cat([rows[:, columns], extra[:, columns]])
            yield columns, Table(block, block[:0], index)


def joined(parts: Iterator[Tensor], length: int, axis: int) -> Tensor:
    """`torch.cat` that holds one part at a time.

    A list of small parts would lie scattered among the large blocks that made them, which could then not be
    reused. That took ten times the memory.
    """
    first = next(parts)
    if (filled := first.shape[axis]) == length:
        return first
    whole = torch.cat([first, first.new_empty(*first.shape[:axis], length - filled)], axis)
    for part in parts:
        whole.narrow(axis, filled, part.shape[axis]).copy_(part)
        filled += part.shape[axis]
    return whole


def finite(squared_lengths: Tensor) -> Tensor:
    return squared_lengths < _LARGEST_SQUARED_LENGTH


def receive(rows: Tensor, sizes: Tensor | None = None, clients: np.ndarray | None = None) -> Updates:
    """The updates that a server holds once it has dropped the rows that are not finite."""
    span = Span(rows, rows[:0])
    usable = finite(span.squared_lengths).cpu().numpy()
    if not usable.all():
        span = Span(rows[usable], rows[:0])
    return only_usable(span, usable.cumsum() - 1, usable, sizes, clients)


def only_usable(
    span: Span, places: np.ndarray, usable: np.ndarray, sizes: Tensor | None, clients: np.ndarray | None
) -> Updates:
    """The round of the updates that a mask marks. `places` says where each lies in the span."""
    index = torch.as_tensor(places[usable], device=span.device)
    received = Received(span, index, *(None if each is None else each[usable] for each in (sizes, clients)))  # pyright: ignore[reportArgumentType]
    received.dropped = len(usable) - received.n
    return received
