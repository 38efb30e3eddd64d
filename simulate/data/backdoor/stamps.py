"""A trigger that has been fitted to a data set, ready to be stamped on the inputs that a model gets."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...core.fixed import shared
from ...core.seeding import seeded
from ...core.source_file import InFile
from ...core.streams import Stream
from .inputs import FlatInputs

# A distributed attack cuts a trigger into this many pieces, if it has as many parts.
PIECES = 4
_TRIAL_SAMPLES = 256


class Stamp:
    """It overwrites the flat inputs at `places` with `values`. Both come in `parts`, which no piece splits.

    An attack that learns its own values keeps them from `low` to `high`. A part that is not `free`, such as
    a category, stays as it is. A stamp is known by its name and a hash of what it does.
    """

    def __init__(
        self,
        name: str,
        inputs: FlatInputs,
        parts: Sequence[np.ndarray],
        values: np.ndarray,
        free: np.ndarray | bool = True,
    ) -> None:
        self.name, self.places = name, np.concatenate(parts)
        self.piece_count = min(PIECES, len(parts))
        self.pieces = np.repeat(np.arange(len(parts)) * self.piece_count // len(parts), list(map(len, parts)))
        free, (low, high) = free & (not inputs.whole_numbers), (each[self.places] for each in inputs.range)
        ends = (
            np.where(free, np.minimum(low, values), values),
            np.where(free, np.maximum(high, values), values),
        )
        scaled = (np.stack([values, *ends]) - inputs.shift[self.places]) / inputs.scale[self.places]
        if not (np.abs(scaled) < np.finfo(np.float32).max).all():
            raise ValueError(f"a value of the trigger {name} is too large for a model's inputs")
        self.values, self.low, self.high = scaled.astype(np.float32)
        content = b"".join(each.tobytes() for each in (self.places, self.pieces, values.astype(float)))
        self._digest = hashlib.sha256(content).hexdigest()[:16]

    def __str__(self) -> str:
        return f"{self.name} #{self._digest}"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and str(other) == str(self)

    def __hash__(self) -> int:
        return hash(str(self))

    def tensor(self, name: str, device: torch.device) -> Tensor:
        """One of the stamp's arrays on a device."""
        return _tensor_of(id(self), self, name, device)

    def on(self, inputs: Tensor, values: Tensor | None = None, chosen: Tensor | None = None) -> Tensor:
        """A stamped copy of some samples: with other `values` if given, and only at the `chosen` places."""
        flat, places = inputs.flatten(1), self.tensor("places", inputs.device)
        written = self._written(inputs) if values is None else values.expand(len(flat), -1)
        if chosen is not None:
            written = written.where(chosen, flat[:, places])
        return flat.scatter(1, places.expand(len(flat), -1), written.to(flat.dtype)).view_as(inputs)

    def _written(self, inputs: Tensor) -> Tensor:
        return self.tensor("values", inputs.device).expand(len(inputs), -1)


@shared(16)
def _tensor_of(identity: int, stamp: Stamp, name: str, device: torch.device) -> Tensor:
    """Equal stamps may have been scaled for different data, so each has its own."""
    return torch.as_tensor(getattr(stamp, name), device=device)


class UserStamp(Stamp):
    """`function(samples)` returns them stamped. It gets its own tensor, in the data's units."""

    def __init__(self, source: InFile, inputs: FlatInputs) -> None:
        self._source, self._shape = source, inputs.dataset.shape
        self._shift, self._scale = (each.astype(np.float32) for each in (inputs.shift, inputs.scale))
        samples = torch.tensor(inputs.samples[:: -(-len(inputs.samples) // _TRIAL_SAMPLES)])
        samples = samples.long() if inputs.whole_numbers else samples.float()
        stamped = self._call(samples)
        if not len(places := (stamped != samples).any(0).nonzero().numpy()):
            raise self._refusal("it changes no sample")
        super().__init__(str(source), inputs, list(places), stamped[0, places[:, 0]].double().numpy())
        self._digest = source.plugin.digest[:16]

    def on(self, inputs: Tensor, values: Tensor | None = None, chosen: Tensor | None = None) -> Tensor:
        if values is None and chosen is None:
            # It may change other inputs of these samples than it did in the trial.
            return self._stamped(inputs).view_as(inputs)
        return super().on(inputs, values, chosen)

    def _written(self, inputs: Tensor) -> Tensor:
        return self._stamped(inputs)[:, self.places]

    def _stamped(self, inputs: Tensor) -> Tensor:
        flat = inputs.flatten(1)
        if not (len(flat) and flat.is_floating_point()):
            return self._call(flat) if len(flat) else flat
        shift, scale = (torch.as_tensor(each).to(flat) for each in (self._shift, self._scale))
        return (self._call(flat * scale + shift) - shift) / scale

    def _call(self, flat: Tensor) -> Tensor:
        samples = flat.reshape(-1, *self._shape).clone()
        try:
            function, arguments = self._source.get()
            with seeded(Stream(("trigger",)), flat.device):
                stamped = function(samples, **arguments)
        except Exception as error:  # The user's code may raise anything.
            problem = f"{type(error).__name__}: {error}"
            raise self._refusal(f"on a tensor of the shape {tuple(samples.shape)}: {problem}") from error
        if not isinstance(stamped, Tensor | np.ndarray) or stamped.shape != samples.shape:
            raise self._refusal(f"it must return the stamped samples, in their shape {tuple(samples.shape)}")
        if not (stamped := torch.as_tensor(stamped)).isfinite().all():
            raise self._refusal("it returned NaN or infinity")
        return stamped.detach().to(flat).flatten(1)

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(f"the trigger {self._source} does not work: {cause}")
