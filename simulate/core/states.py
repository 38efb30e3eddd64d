"""The `state` of a user's function as tensors, so that a checkpoint can hold it with nothing pickled."""

import json
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

_OUTLINE = "outline"
_CONTAINERS: dict[str, Any] = {"dict": dict, "list": list, "tuple": tuple, "set": set}


def packed(state: dict[Any, Any], owner: object) -> dict[str, Tensor]:
    """Each array under its own number, and everything around the arrays as the bytes of a JSON text."""
    tensors: dict[str, Tensor] = {}

    def outline(value: Any) -> list[Any]:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, Tensor | np.ndarray):
            is_tensor, number = isinstance(value, Tensor), str(len(tensors))
            tensors[number] = value.detach().clone() if is_tensor else torch.from_numpy(value.copy())  # pyright: ignore[reportAttributeAccessIssue]
            return ["tensor" if is_tensor else "array", number]
        if isinstance(value, dict):
            return ["dict", list(map(outline, value.items()))]
        if isinstance(value, list | tuple):
            return ["list" if isinstance(value, list) else "tuple", list(map(outline, value))]
        if isinstance(value, set):
            return ["set", list(map(outline, value))]
        if isinstance(value, deque):
            return ["deque", [outline(list(value)), outline(value.maxlen)]]
        if isinstance(value, bool | int | float | str | None):
            return ["plain", value]
        raise ValueError(
            f"{owner} put a {type(value).__name__} in its state, which a checkpoint cannot hold. Keep "
            "tensors, arrays, numbers and text there, and lists, tuples, sets, deques and dicts of them."
        )

    text = json.dumps(outline(state)).encode()
    return tensors | {_OUTLINE: torch.frombuffer(bytearray(text), dtype=torch.uint8)}


def unpacked(tensors: dict[str, Tensor]) -> dict[Any, Any]:
    """A copy of the state that was packed, which the function is free to change."""

    def build(outline: list[Any]) -> Any:
        kind, content = outline
        if kind in ("tensor", "array"):
            return tensors[content].clone() if kind == "tensor" else tensors[content].cpu().numpy().copy()
        if kind == "deque":
            return deque(*map(build, content))
        return content if kind == "plain" else _CONTAINERS[kind](map(build, content))

    return build(json.loads(tensors[_OUTLINE].cpu().numpy().tobytes())) if tensors else {}
