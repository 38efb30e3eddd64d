"""The honest updates of a round, with the statistics that every attack shares."""

from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from .. import kernels
from ..core.fixed import Whole, constant, either, first_of
from .vectors import Span, Vector

Direction = Literal["unit", "std", "sign"]
DIRECTIONS: tuple[Direction, ...] = ("unit", "std", "sign")
SKETCH_COLUMNS = 256


class Honest:
    """Holds the span of the honest rows, μ, σ and sign μ. Most attacks are weights on that span.

    There are m rows. Where the number of honest clients varies, only the first `count` are `real`. The
    others become copies of μ, which no extreme, offset or longest distance notices.
    """

    def __init__(self, rows: Tensor, count: Tensor | None = None) -> None:
        self.m, self.real = rows.shape[0], None if count is None else first_of(len(rows), count, rows.device)
        self.count: Whole = self.m if count is None else count
        extra = rows.new_empty(3, rows.shape[1])
        self.mean_values, std, sign = extra[0], extra[1], extra[2]
        counts = () if count is None else (count,)
        self.spread: Tensor = kernels.on(rows).moments(rows, self.mean_values, std, *counts)
        sign.copy_(self.mean_values).sign_()
        self.rows = rows = rows if self.real is None else rows.where(self.real[:, None], self.mean_values)
        self.span = AroundMean(rows, extra, self.mean_values, directions=2)

    @property
    def mean(self) -> Tensor:
        return self.span.identity[self.m]

    @property
    def std(self) -> Tensor:
        return self.span.identity[self.m + 1]

    @cached_property
    def _lengths(self) -> Tensor:
        return self.span.squared_extra_lengths.sqrt()

    @property
    def mean_length(self) -> Tensor:
        return self._lengths[0]

    @cached_property
    def scale(self) -> Tensor:
        """What steps are measured by: √v or, if the honest updates are all the same, their length."""
        return either(self.spread > 0, self.spread.sqrt(), self.mean_length)

    def real_first(self, values: Tensor) -> Tensor:
        """A value for each row, made infinite for the copies of μ so that they rank last."""
        return values if self.real is None else values.where(self.real, torch.inf)

    @cached_property
    def distances_from_mean(self) -> Tensor:
        """Each honest update's squared distance from μ."""
        table = kernels.Table(self.rows, self.rows[:0], kernels.in_order(self.m, self.span.device))
        return self.span.kernels.squared_distances(table, self.mean_values[None])[0]

    def direction(self, name: Direction) -> Tensor:
        """Weights of the unit vector along −μ, −σ or −sign μ; zero if there is no such direction."""
        return self.directions[DIRECTIONS.index(name)]

    @cached_property
    def directions(self) -> Tensor:
        """Each `direction`, in the order of DIRECTIONS."""
        return self.span.identity[self.m :] * (-1 / self._lengths[:, None]).nan_to_num(0, 0, 0)

    def span_with(self, others: Tensor, directions: int = 0) -> Span:
        """The span of the honest updates, μ and some other rows."""
        extra = torch.cat([self.mean_values.unsqueeze(0), others])
        return AroundMean(self.rows, extra, self.mean_values, directions, self.span)

    def mean_in(self, span: Span) -> Vector:
        """μ as a vector of a span that starts with the honest rows and μ."""
        return MeanVector(span, span.identity[self.m, None])

    def search_span(self, sketchable: bool = True) -> Span:
        """The span in which to try many candidates: a sketch, unless d is small already."""
        return self._sketch if sketchable and self.rows.shape[1] > SKETCH_COLUMNS else self.span

    @cached_property
    def _sketch(self) -> Span:
        return Sketch(self.span, self._lengths)


class AroundMean(Span):
    """A span whose centre is its first extra row, μ. It may share its rows with a `first` one."""

    def __init__(
        self, rows: Tensor, extra: Tensor, mean: Tensor, directions: int, first: Span | None = None
    ) -> None:
        super().__init__(rows, extra, mean, directions)
        self._first = first

    @cached_property
    def squared_row_lengths(self) -> Tensor:
        return self._first.squared_row_lengths if self._first else super().squared_row_lengths

    @cached_property
    def gram(self) -> Tensor:
        extra = self.squared_extra_lengths
        lengths = torch.cat([self.squared_row_lengths, extra, extra[:1]])
        return self.kernels.gram(self.rows, self.extra, self._centre, self.points, lengths)

    def window_bounds(self, h: int, low: int, high: int, *copies: Tensor) -> Tensor:
        return (self._first or super()).window_bounds(h, low, high, *copies)


class MeanVector(Vector):
    """μ is stored as it is, so its values need not be built."""

    @cached_property
    def values(self) -> Tensor:
        return self.span.extra[:1]


class Sketch(Span):
    """A span with the exact Gram matrix, but only a weighted sample of the coordinates.

    Distances between updates, and so every selection, stay exact. Sums over the coordinates of a dense output
    become estimates, at a cost that does not grow with d. A coordinate is sampled in proportion to its share
    of ‖μ‖², ‖σ‖² and ‖sign μ‖², and scaled by that chance to the power −½; coordinate-wise rules commute with
    such a scaling. Nothing is sampled until a rule asks for coordinates.
    """

    def __init__(self, whole: Span, extra_lengths: Tensor) -> None:
        self._whole, self._extra_lengths = whole, extra_lengths
        self.size, self.points, self.kernels = whole.size, whole.points, whole.kernels
        self.device, self.dtype = whole.device, whole.dtype
        self._centre = whole.extra[0]

    @property
    def whole(self) -> Span:
        return self._whole

    @cached_property
    def _sample(self) -> tuple[Tensor, Tensor]:
        emphasis = constant((1.0, 2.0, 1.0), self._extra_lengths) / self._extra_lengths
        scaled = self._whole.extra * emphasis.nan_to_num(0, 0, 0).to(self.dtype)[:, None]
        importance = (scaled * scaled).sum(0).nan_to_num_(0, 0, 0).add_(1e-12)
        running = importance.cumsum(0, dtype=torch.float64)
        step = running[-1] / SKETCH_COLUMNS
        marks = torch.arange(0.5, SKETCH_COLUMNS, dtype=torch.float64, device=self.device) * step
        columns = torch.searchsorted(running, marks)
        return columns, (step / importance[columns]).sqrt().to(self.dtype)

    def columns_of(self, values: Tensor) -> Tensor:
        columns, scales = self._sample
        return values.index_select(1, columns) * scales

    @cached_property
    def rows(self) -> Tensor:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.columns_of(self._whole.rows)

    @cached_property
    def extra(self) -> Tensor:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.columns_of(self._whole.extra)

    @cached_property
    def gram(self) -> Tensor:
        return self._whole.gram
