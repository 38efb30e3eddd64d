"""What happens to an update between its client and the model, as a chain of small stages."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from .core.arguments import NonNegativeFloat, PositiveFloat, PositiveInt
from .core.names import Named
from .core.streams import Stream, normal_rows, row_form
from .geometry.updates import Updates
from .rules.base import Rule, clip_factors
from .rules.blending import Bucketing
from .rules.clipping import Clip
from .rules.mean import FedAvg
from .rules.sensitivity import damping


class ChannelStage(Named, kind="stage"):
    """One step on the way. The clients' stages come first, and attackers skip those."""

    BY_CLIENT: ClassVar[bool] = False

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

    def around(self, rule: Rule) -> Rule:
        """The stage and the rule behind it as one rule, which is what a tuned attack must aim at."""
        return rule

    def aggregate_sigma(self, rule: Rule, n: int, f: int) -> float:
        """The deviation of the noise that is added to the output of a rule that takes all n updates."""
        return 0.0

    def check(self, rule: Rule, n: int, f: int) -> None:
        """Refuse a rule that cannot stand behind this stage."""


@dataclass(frozen=True)
class Sign(ChannelStage, name="sign"):
    """Only the sign of each coordinate arrives. An update that is not finite stays so."""

    def each(self, rows: Tensor) -> Tensor:
        return rows.sign().add_(rows, alpha=0)


@dataclass(frozen=True)
class LengthLimit(ChannelStage, name="clip"):
    """The server shortens each update to at most `radius`."""

    radius: PositiveFloat

    def each(self, rows: Tensor) -> Tensor:
        lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True, dtype=torch.float64)
        return rows * clip_factors(lengths, self.radius).to(rows.dtype)

    def around(self, rule: Rule) -> Rule:
        return Clip(rule, self.radius)


@dataclass(frozen=True)
class ClientLengthLimit(LengthLimit, name="client_clip"):
    """A client shortens its own update to at most `radius`."""

    BY_CLIENT = True


@dataclass(frozen=True)
class AddedNoise(ChannelStage, name="noise"):
    """A client adds N(0, sigma²) noise to each coordinate of its update."""

    REVISION = 2
    BY_CLIENT = True

    sigma: NonNegativeFloat

    def noise(self, stream: Stream, n: int, like: Tensor) -> Tensor:
        return self.sigma * stream.draw(normal_rows, like.device, n, *row_form(like))


@dataclass(frozen=True)
class SecureSum(ChannelStage, name="secure_sum"):
    """The rule sees only the means of secret random groups of `size` clients."""

    size: PositiveInt

    def pooled(self, updates: Updates, stream: Stream) -> Updates:
        return updates.in_random_groups(self.size, stream)[0]

    def arrivals(self, n: int) -> int:
        return -(-n // self.size)

    def around(self, rule: Rule) -> Rule:
        return Bucketing(rule, self.size)

    def check(self, rule: Rule, n: int, f: int) -> None:
        if rule.needs_ids:
            raise ValueError(
                f"{rule} must know who sent each update, which a secure sum hides. Choose another rule."
            )
        if (needed := rule.fewest_updates(f)) > self.arrivals(n):
            raise ValueError(
                f"{rule} needs at least {needed} groups a round when f = {f}, and {n} clients make "
                f"{self.arrivals(n)} groups of {self.size}. Lower privacy.secure_sum, or use more clients."
            )


@dataclass(frozen=True)
class ServerNoise(ChannelStage, name="server_noise"):
    """The server adds N(0, sigma²) noise to each coordinate of the sum that the rule averages."""

    sigma: PositiveFloat

    def each(self, rows: Tensor) -> Tensor:
        # If an update could be dropped, the size of the noise would show that it was.
        return rows.where(rows.isfinite().all(1, keepdim=True), 0.0)

    def aggregate_sigma(self, rule: Rule, n: int, f: int) -> float:
        return self.sigma / damping(rule, n, f)

    def check(self, rule: Rule, n: int, f: int) -> None:
        damping(rule, n, f)
        if any(isinstance(part, FedAvg) for part in rule.parts()):
            raise ValueError(
                "noise on the server gives no ε with fedavg, whose weights follow the data. Use mean."
            )


@dataclass(frozen=True)
class Channel:
    stages: tuple[ChannelStage, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.stages)

    def sent(self, rows: Tensor, slots: Tensor, stream: Stream) -> Tensor:
        """All of a round's updates as they leave clients who follow the protocol."""
        return self._through(True, rows, slots, len(rows), stream)

    def carried(self, rows: Tensor, slots: Tensor, n: int, stream: Stream) -> Tensor:
        """Updates that were sent, as they arrive in their `slots` of a round of n."""
        return self._through(False, rows, slots, n, stream)

    def _through(self, by_client: bool, rows: Tensor, slots: Tensor, n: int, stream: Stream) -> Tensor:
        for place, stage in enumerate(self.stages):
            if by_client == stage.BY_CLIENT:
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

    def around(self, rule: Rule) -> Rule:
        for stage in reversed(self.stages):
            rule = rule if stage.BY_CLIENT else stage.around(rule)
        return rule

    def unpooled(self, n: int) -> "Channel":
        """What is left for a rule that `around` has made, since that forms the groups itself."""
        return Channel(tuple(stage for stage in self.stages if stage.arrivals(n) == n))

    def aggregate_sigma(self, rule: Rule, n: int, f: int) -> float:
        whole = self.around(rule)
        return sum(stage.aggregate_sigma(whole, n, f) ** 2 for stage in self.stages) ** 0.5

    def check(self, rule: Rule, n: int, f: int) -> None:
        """Refuse a rule that cannot stand behind the channel in a round of n."""
        for stage in self.stages:
            stage.check(rule, n, f)
            n = stage.arrivals(n)
        rule.check(n, f)
