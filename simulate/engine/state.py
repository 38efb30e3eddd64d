"""What a run carries from one round to the next. A batch holds the same, with an axis of runs first."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from ..models.closed_form import Views
from ..rules.base import Memory
from ..server import ServerState


class Kept(NamedTuple):
    """The row that each member of a group keeps between rounds, and whether it has taken part before."""

    rows: Tensor
    started: Tensor


class State(NamedTuple):
    """A memory may be empty, or hold zeros, until its method has had a round.

    `diverged_at` is −1 while the run is sound. `shares` sums each client's share of the weight since the last
    evaluation, if that is measured. `logged` is what the rule logged in the last round.
    """

    model: Tensor
    buffers: Views
    kept: dict[str, Kept]
    attack: Memory
    server: ServerState
    diverged_at: Tensor
    rounds_over_f: Tensor
    dropped_updates: Tensor
    shares: Tensor
    logged: Memory


def as_arrays(part: Any, path: str = "") -> dict[str, np.ndarray]:
    """A copy of each tensor of a state, under its path. This is a checkpoint."""
    if isinstance(part, Tensor):
        return {path[:-1]: part.to("cpu", copy=True).numpy()}
    inner = part if isinstance(part, dict) else part._asdict()
    return {
        key: array for name, each in inner.items() for key, array in as_arrays(each, f"{path}{name}.").items()
    }


def from_arrays(first: Any, arrays: Mapping[str, np.ndarray], device: torch.device, path: str = "") -> Any:
    """The state that was saved. The run's `first` state gives its outline, and whatever was not saved."""
    if isinstance(first, Tensor):
        return torch.tensor(arrays[path[:-1]], device=device) if path[:-1] in arrays else first
    inner = first if isinstance(first, dict) else first._asdict()
    parts = {name: from_arrays(each, arrays, device, f"{path}{name}.") for name, each in inner.items()}
    if inner:
        return parts if isinstance(first, dict) else type(first)(**parts)
    return {
        key.removeprefix(path): torch.tensor(arrays[key], device=device)
        for key in arrays
        if key.startswith(path)
    }


def filled_out(state: State, later: State) -> State:
    """The state with zeros wherever its memories lack what they will hold in a `later` one."""

    def filled(memory: Memory, full: Memory) -> Memory:
        found = {key: each.new_zeros(each.shape) for key, each in full.items()}
        for key in memory.keys() & found.keys():
            found[key][tuple(map(slice, memory[key].shape))] = memory[key]
        return found

    own, theirs = state.server, later.server
    server = own._replace(
        rule=filled(own.rule, theirs.rule), optimizer=filled(own.optimizer, theirs.optimizer)
    )
    return state._replace(attack=filled(state.attack, later.attack), server=server)


def stacked(states: Sequence[State]) -> State:
    if len(states) == 1:
        # A lone run's rows for its clients may be too large to copy.
        return tree_map(lambda each: each[None], states[0])
    return tree_map(lambda *each: torch.stack(each), *states)


def of_run(states: State, place: int) -> State:
    """One run's part of a batch, as views that follow it from round to round."""
    return tree_map(lambda each: each[place], states)
