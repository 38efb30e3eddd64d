"""A gradient through many rounds, which autograd holds only a stretch at a time."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

# All that one round hands to the next. It has a "model".
Carry = dict[str, Tensor]
Advance = Callable[[Carry, Tensor, int], Carry]


def slope_through(
    advance: Advance,
    first: Carry,
    bias: Tensor,
    harms: Mapping[int, Callable[[Tensor], Tensor]],
    stretch: int,
) -> Tensor:
    """The gradient of a harm with respect to a `bias` that `advance(carry, bias, round)` adds in each round.

    `harms` gives the harm's gradient for the model after some of the rounds, the last among them. All but the
    last `stretch` of rounds are played twice: once to find where each stretch starts, and once for autograd.
    """
    rounds, bias, starts = max(harms) + 1, bias.detach().requires_grad_(), [first]
    stretches = [range(begin, min(begin + stretch, rounds)) for begin in range(0, rounds, stretch)]
    with torch.no_grad():
        for each in stretches[:-1]:
            starts.append(starts[-1])
            for round in each:
                starts[-1] = advance(starts[-1], bias, round)
    slope, from_later = torch.zeros_like(bias), {}
    for each in reversed(stretches):
        carry, pulled = starts.pop(), []
        leaves = {
            key: part.detach().requires_grad_()
            for key, part in carry.items()
            if starts and part.is_floating_point()
        }
        with torch.enable_grad():
            carry = carry | leaves
            for round in each:
                carry = advance(carry, bias, round)
                if round in harms:
                    pulled.append((carry["model"], harms[round](carry["model"].detach())))
        pulled += [(carry[key], signal) for key, signal in from_later.items() if carry[key].requires_grad]
        outputs, signals = zip(*pulled, strict=True)
        # A card's own thread for backward passes would not know that shapes are fixed.
        with torch.autograd.set_multithreading_enabled(False):
            own, *earlier = torch.autograd.grad(
                outputs, [bias, *leaves.values()], signals, materialize_grads=True
            )
        slope, from_later = slope + own, dict(zip(leaves, earlier, strict=True))
    return slope
