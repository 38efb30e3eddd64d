"""The terms of privacy that a study or a deployed server is given, and the stages that carry them out."""

from dataclasses import dataclass, replace
from typing import Literal

from ..channel import AddedNoise, ChannelStage, ClientLengthLimit, LengthLimit, SecureSum, ServerNoise
from .accounting import epsilon_spent, noise_needed

_SMALLEST, _LARGEST = 1e-9, 1e9


@dataclass(frozen=True)
class Privacy:
    """Updates are shortened to `clip`. Then `noise` times that is the deviation of each coordinate's noise.

    Each client adds it to its update, or the server adds it to the sum that the rule averages, as `where`
    says. The rule sees only the means of secret groups of `secure_sum` clients.
    """

    clip: float | None = None
    noise: float | None = None
    epsilon: float | None = None
    delta: float = 1e-5
    where: Literal["client", "server"] = "client"
    secure_sum: int = 1

    def __post_init__(self) -> None:
        # An ε that follows from the noise may be of any size.
        for key in ("clip", "noise") if self.noise else ("clip", "epsilon"):
            if (value := getattr(self, key)) is not None and not _SMALLEST <= value <= _LARGEST:
                raise ValueError(f"privacy.{key} = {value} is impossible. Make it from 1e-9 to 1e9.")
        if not 1e-30 <= self.delta < 1:
            raise ValueError(f"privacy.delta = {self.delta} is impossible. Make it from 1e-30 to below 1.")
        if self.secure_sum < 1:
            raise ValueError(f"privacy.secure_sum = {self.secure_sum} is impossible. Make it at least 1.")
        if self.clip is None and (self.noise or self.epsilon):
            raise ValueError("noise hides only an update of bounded length. Set privacy.clip as well.")

    def accounted(self, rounds: int, chance: float) -> "Privacy":
        """With the noise that `epsilon` needs, unless it is given, and the ε that a whole run then spends."""
        noise = self.noise
        if noise is None and self.epsilon:
            noise = noise_needed(self.epsilon, rounds, chance, self.delta)
        spent = epsilon_spent(noise, rounds, chance, self.delta) if noise else None
        return replace(self, noise=noise, epsilon=spent)

    @property
    def sigma(self) -> float:
        """The noise's standard deviation."""
        return (self.noise or 0) * (self.clip or 0)

    @property
    def stages(self) -> tuple[ChannelStage, ...]:
        stages: list[ChannelStage] = []
        if self.clip:
            # A server that sees only sums cannot clip what went into them.
            enforced = self.where == "server" and self.secure_sum == 1
            stages.append(LengthLimit(self.clip) if enforced else ClientLengthLimit(self.clip))
        if self.sigma and self.where == "client":
            stages.append(AddedNoise(self.sigma))
        if self.secure_sum > 1:
            stages.append(SecureSum(self.secure_sum))
        if self.sigma and self.where == "server":
            stages.append(ServerNoise(self.sigma))
        return tuple(stages)
