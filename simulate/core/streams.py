"""Randomness addressed by name, so that no draw depends on what else was drawn."""

import hashlib
import operator
import secrets
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Stream:
    """A seed and a path of purposes. Each path has its own independent draws.

    Inside a round, draw only through `draw` and the methods that call it. A batch of runs can then make each
    run's numbers before the round begins.
    """

    path: tuple[int | str, ...]

    @classmethod
    def from_seed(cls, seed: int | None) -> "Stream":
        """With no seed, the stream comes from the operating system and cannot be predicted."""
        try:
            return cls((secrets.randbits(128) if seed is None else operator.index(seed),))
        except TypeError:
            raise ValueError(f"seed must be a whole number or None, not {seed!r}") from None

    def child(self, *purpose: int | str) -> "Stream":
        return Stream(self.path + purpose)

    def draw(self, make: Callable[..., Any], device: torch.device, *arguments: Hashable) -> Any:
        """What `make(stream, *arguments)` gives, with an array as a tensor on the device."""
        return on_device(make(self, *arguments), device)

    def for_attackers(self, make: Callable[..., Any], like: Tensor, h: int, *arguments: Hashable) -> Tensor:
        """As `draw`, for `make(stream, h, *arguments)` that gives a row for each of a round's attackers."""
        return self.draw(make, like.device, h, *arguments)

    def number(self, device: torch.device) -> float | Tensor:
        """Evenly from 0 to 1."""
        return self.draw(_number, device)

    def _key(self, size: int) -> int:
        return int.from_bytes(hashlib.blake2b(repr(self.path).encode(), digest_size=size).digest())

    def numpy(self) -> np.random.Generator:
        return np.random.default_rng(self._key(16))

    def keys(self, count: int) -> np.ndarray:
        """Whole numbers of 62 random bits. The first ones are the same however many are drawn."""
        return self.numpy().integers(1 << 62, size=count)

    def torch(self, device: torch.device) -> torch.Generator:
        return torch.Generator(device).manual_seed(self._key(8))


def on_device(drawn: Any, device: torch.device) -> Any:
    return torch.as_tensor(drawn, device=device) if isinstance(drawn, np.ndarray) else drawn


def _number(stream: Stream) -> float:
    return stream.numpy().random()


def normal_rows(stream: Stream, count: int, d: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(count, d, dtype=dtype, device=device).normal_(generator=stream.torch(device))


def uniform_rows(stream: Stream, count: int, d: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(count, d, dtype=dtype, device=device).uniform_(generator=stream.torch(device))


def row_form(like: Tensor) -> tuple[int, torch.dtype, torch.device]:
    """The last arguments of those two, for rows like these."""
    return like.shape[-1], like.dtype, like.device
