"""What happens to an update between its client and the rule, as a chain of small stages."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .core.arguments import NonNegativeFloat, PositiveFloat, PositiveInt
from .core.names import Named
from .core.streams import Stream, normal_rows, row_form
from .geometry.updates import Updates
from .rules.base import clip_factors


class Stage(Named, kind="stage"):
    """A stage treats attackers as it does everyone else. An update that is not finite stays so."""

    def each(self, rows: Tensor) -> Tensor:
        """What becomes of each update by itself."""
        return rows

    def noise(self, stream: Stream, n: int, like: Tensor) -> Tensor | None:
        """What is then added to the update in each of the server's n slots."""
        return None

    def pooled(self, updates: Updates, stream: Stream) -> Updates:
        """What the rule gets to see of the round, once the updates that are not finite have been dropped."""
        return updates

    def arrivals(self, n: int) -> int:
        """How many updates that leaves of n."""
        return n


@dataclass(frozen=True)
class Sign(Stage, name="sign"):
    """Only the sign of each coordinate arrives."""

    def each(self, rows: Tensor) -> Tensor:
        return rows.sign().add_(rows, alpha=0)


@dataclass(frozen=True)
class LengthLimit(Stage, name="clip"):
    """An update is shortened to at most `radius`."""

    radius: PositiveFloat

    def each(self, rows: Tensor) -> Tensor:
        lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True, dtype=torch.float64)
        return rows * clip_factors(lengths, self.radius).to(rows.dtype)


@dataclass(frozen=True)
class AddedNoise(Stage, name="noise"):
    """Each coordinate of an update gets N(0, sigma²) noise."""

    sigma: NonNegativeFloat

    def noise(self, stream: Stream, n: int, like: Tensor) -> Tensor:
        return self.sigma * stream.draw(normal_rows, like.device, n, *row_form(like))


@dataclass(frozen=True)
class SecureSum(Stage, name="secure_sum"):
    """The rule sees only the means of secret random groups of `size` clients."""

    size: PositiveInt

    def pooled(self, updates: Updates, stream: Stream) -> Updates:
        return updates.in_random_groups(self.size, stream)[0]

    def arrivals(self, n: int) -> int:
        return -(-n // self.size)


@dataclass(frozen=True)
class Channel:
    stages: tuple[Stage, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.stages)

    def carried(self, rows: Tensor, slots: Tensor, n: int, stream: Stream) -> Tensor:
        """These updates as they arrive in their `slots` of a round of n."""
        for place, stage in enumerate(self.stages):
            rows = stage.each(rows)
            if (noise := stage.noise(stream.child("channel", place), n, rows)) is not None:
                rows = rows + noise.index_select(0, slots)
        return rows

    def pooled(self, updates: Updates, stream: Stream) -> Updates:
        for place, stage in enumerate(self.stages):
            updates = stage.pooled(updates, stream.child("channel", place))
        return updates

    def arrivals(self, n: int) -> int:
        for stage in self.stages:
            n = stage.arrivals(n)
        return n
