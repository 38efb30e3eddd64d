"""Randomness addressed by name, so that no draw depends on what else was drawn."""

import hashlib
import operator
import secrets
from dataclasses import dataclass

import numpy as np
import torch


@dataclass(frozen=True)
class Stream:
    """A seed and a path of purposes. Each path has its own independent draws."""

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

    def _key(self, size: int) -> int:
        return int.from_bytes(hashlib.blake2b(repr(self.path).encode(), digest_size=size).digest())

    def numpy(self) -> np.random.Generator:
        return np.random.default_rng(self._key(16))

    def keys(self, count: int) -> np.ndarray:
        """Whole numbers of 62 random bits. The first ones are the same however many are drawn."""
        return self.numpy().integers(1 << 62, size=count)

    def torch(self, device: torch.device) -> torch.Generator:
        return torch.Generator(device).manual_seed(self._key(8))
