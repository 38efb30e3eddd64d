"""Users' arrays in, checked tensors inside, and the same kind of array out."""

import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .arguments import MAX_COUNT

_COMPUTED_IN = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.float32: torch.float32}


def _holds_tensors(values: Any) -> bool:
    return isinstance(values, list | tuple) and len(values) > 0 and isinstance(values[0], Tensor)


def as_tensor(values: Any, what: str) -> Tensor:
    """The values, sharing their memory where possible. Apple's GPU has no float64, so they leave it."""
    try:
        if _holds_tensors(values):
            values = torch.stack(list(values))
        elif not isinstance(values, Tensor):
            values = torch.from_numpy(np.require(values, requirements=["C", "W"]))
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"{what} must be an array of real numbers, with rows of equal length") from None
    if values.is_complex():
        raise ValueError(f"{what} must be real numbers, not complex")
    return values.detach().cpu() if values.is_mps else values.detach()


def as_rows(values: Any, what: str) -> Tensor:
    """A contiguous float32 or float64 matrix with a row for each client."""
    rows = as_tensor(values, what)
    if rows.ndim != 2 or 0 in rows.shape:
        raise ValueError(
            f"{what} must be a non-empty clients × coordinates matrix, not of shape {tuple(rows.shape)}"
        )
    return rows.to(_COMPUTED_IN.get(rows.dtype, torch.float64)).contiguous()


def as_vector(values: Any, what: str, length: int, like: Tensor) -> Tensor:
    vector = as_tensor(values, what).to(like).contiguous()
    if vector.shape != (length,):
        raise ValueError(f"{what} must be a vector of length {length}, not of shape {tuple(vector.shape)}")
    if not vector.isfinite().all():
        raise ValueError(f"{what} holds NaN or infinity")
    return vector


def same_kind(result: Tensor, given: Any) -> Any:
    """A result in the library and dtype of the input. Whole numbers give float64, if the device has it."""
    sample = given[0] if _holds_tensors(given) else given
    if isinstance(sample, Tensor):
        if sample.is_floating_point():
            return result.to(sample)
        return result.to(sample.new_empty(0, dtype=torch.float32)) if sample.is_mps else result
    return result.half().numpy() if getattr(sample, "dtype", None) == np.float16 else result.numpy()


def as_count(value: Any, what: str, most: float = MAX_COUNT) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 0:
        raise ValueError(f"{what} must be a whole number, 0 or more, not {value!r}")
    if value > most:
        raise ValueError(f"{what} must be at most {most:,}, not {value:,}")
    return operator.index(value)
