"""Dropout whose masks follow from a key, so they are the same in any pass, batch of runs or device."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# The axes of one channel, which the form drops whole. Plain dropout drops single numbers.
_FORMS = {functional.dropout: 0, functional.dropout1d: 1, functional.dropout2d: 2, functional.dropout3d: 3}
# Odd multipliers that spread a change in any bit over the others, as signed 32-bit numbers.
_GOLDEN, _MIXERS = -1640531535, (2146121005, -2073254261)


def _scrambled(words: Tensor) -> Tensor:
    for multiplier in _MIXERS:
        words = (words ^ ((words >> 16) & 0xFFFF)) * multiplier
    return words


class KeyedDropout(TorchFunctionMode):
    """Inside, torch's dropout functions take their masks from `key`: one whole number of 62 random bits.

    `layers` counts the masks made so far.
    """

    def __init__(self, key: Tensor) -> None:
        super().__init__()
        self._halves, self.layers = ((key >> 31).int(), (key & 0x7FFFFFFF).int()), 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in _FORMS:
            return function(*args, **kwargs or {})
        given = dict(zip(("input", "p", "training"), args, strict=False)) | (kwargs or {})
        inputs, chance, axes = given["input"], given.get("p", 0.5), _FORMS[function]
        if not (given.get("training", True) and 0 < chance < 1):
            return function(*args, **kwargs or {})
        # Only dropout1d and dropout3d take an input with no axis for the batch.
        sides = inputs.shape[: 2 if axes == 2 else inputs.ndim - axes]
        kept = self._words(math.prod(sides), inputs.device) >= round((chance - 0.5) * (2**32 - 2))
        scales = kept.view(*sides, *[1] * (inputs.ndim - len(sides))).to(inputs.dtype) / (1 - chance)
        return inputs.mul_(scales) if given.get("inplace") else inputs * scales

    def _words(self, count: int, device: torch.device) -> Tensor:
        """Numbers that are spread evenly over all signed 32-bit ones."""
        self.layers += 1
        start, twist = (_scrambled(half + self.layers) for half in self._halves)
        return _scrambled((torch.arange(count, dtype=torch.int32, device=device) * _GOLDEN + start) ^ twist)
