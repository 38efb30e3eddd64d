"""A few directions from the honest mean, along which a search can try many updates cheaply."""

from functools import cached_property

import torch
from torch import Tensor

from ..geometry.honest import SKETCH_COLUMNS, Sketch
from ..geometry.updates import Updates
from ..geometry.vectors import Span, Vector
from .base import unit
from .scene import Scene


class Frame:
    """The span of the honest updates and two more directions. A ray is weights on it, of length √v.

    `given` holds the rays along the two directions, `mean` the weights of μ, and `offsets` those of each
    honest update less μ.
    If the rule is `sketchable`, rounds are tried on a sample of the coordinates.
    """

    def __init__(self, scene: Scene, first: Tensor, second: Tensor, sketchable: bool) -> None:
        self._scene, honest = scene, scene.honest
        scale = honest.scale
        given = torch.stack([unit(each) * scale for each in (first, second)])
        self._span = honest.span_with(given, directions=2)
        self._sketched = sketchable and given.shape[1] > SKETCH_COLUMNS
        self._gram = self._span.gram[:-1, :-1] / scale.square()
        self.mean, self.given = self._span.identity[honest.m], self._span.identity[honest.m + 1 :]
        self.offsets = self._span.identity[: honest.m] - self.mean

    @cached_property
    def _searched(self) -> Span:
        return Sketch(self._span, self._span.squared_extra_lengths.sqrt()) if self._sketched else self._span

    @cached_property
    def clients(self) -> Tensor:
        return self.unit(self.offsets)

    def unit(self, rays: Tensor) -> Tensor:
        """Rays that are only rounding become zero."""
        squares = (rays @ self._gram * rays).sum(1, keepdim=True)
        return torch.where(squares > 1e-6 * rays.square().sum(1, keepdim=True), rays * squares.rsqrt(), 0.0)

    def inner(self, rays: Tensor, other: Tensor) -> Tensor:
        """Each ray's inner product with another, in units of v."""
        return rays @ self._gram @ other

    def across(self, rays: Tensor, ahead: Tensor) -> Tensor:
        """The unit rays at right angles to `ahead`."""
        return self.unit(rays - self.inner(rays, ahead)[:, None] * ahead)

    def values(self, offset: Tensor) -> Tensor:
        return Vector(self._span, (self.mean + offset)[None]).values[0]

    def searched(self, weights: Tensor) -> Vector:
        """The vector with these weights, in the coordinates on which rounds are tried."""
        return Vector(self._searched, weights[None])

    def rounds(self, rays: Tensor, steps: Tensor) -> Updates:
        """For each ray, the round in which all attackers go its step along it from μ."""
        return self._scene.with_copies(Vector(self._searched, self.mean.addcmul(rays, steps[:, None])))
