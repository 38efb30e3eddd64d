"""Rules that keep the updates whose scores lie within so many deviations of the median score."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from ..core.arguments import PositiveFloat, Range
from ..core.fixed import shared
from ..geometry.updates import Updates
from ..geometry.vectors import Vector
from .base import Aggregate, Context, Rule, clip_factors
from .local_models import along_model
from .rlr import sign_sums

# Scores that differ by less than this share of their size are equal.
_ROUNDING = 1e-9


def _ordinary(updates: Updates, scores: Tensor, limit: float) -> Tensor:
    """Marks the scores with |score − median| / deviation < limit. If all are equal, all are ordinary."""
    scores = updates.of_present(scores)
    offsets = updates.of_present(scores - scores.sum(1, keepdim=True) / updates.count)
    deviation = (offsets.square().sum(1, keepdim=True) / updates.count).sqrt()
    equal = deviation <= _ROUNDING * scores.abs().amax(1, keepdim=True)
    # Two values are each exactly one deviation from their median, and rounding must not let one in.
    return updates.of_present(
        equal | ((scores - updates.median(scores)).abs() < (1 - _ROUNDING) * limit * deviation)
    )


@dataclass(frozen=True)
class AlignIns(Rule, name="alignins"):
    """The clipped mean of the updates that are ordinary in their angle to the model and their largest signs.

    Cost: nd
    Source: Xu et al., 2025
    Deployment: the global model (`parameters=`)
    """

    REVISION = 2
    SELECTS = True
    # The scores ignore length, and the radius comes from the kept updates, of which most may be attackers'.
    ROBUST = False

    largest: Annotated[float, Range(gt=0, le=1)] = 0.3
    limit: PositiveFloat = 1.0

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        (dots, length), lengths = along_model(updates, context), updates.lengths
        cosines = (dots / lengths / length).nan_to_num(0, 0, 0)
        kept = _ordinary(updates, cosines, self.limit) & _ordinary(
            updates, self._agreement(updates), self.limit
        )
        # Of two middle lengths this is the lower, as in the authors' code.
        radius = lengths.where(kept, torch.nan).nanmedian(1, keepdim=True).values
        sizes = kept * updates.sizes
        shares = sizes / sizes.sum(1, keepdim=True) * clip_factors(lengths, radius)
        return Aggregate(updates.combine(shares.where(kept, 0.0)), kept)

    def _agreement(self, updates: Updates) -> Tensor:
        """How many of each update's largest coordinates have the sign that most updates give them."""
        rows, places = updates.stored_rows()
        count = max(1, math.floor(self.largest * rows.shape[1] + _ROUNDING))
        columns = rows.abs().topk(count, sorted=False).indices
        signs, majorities = rows.gather(1, columns).sign(), sign_sums(updates, rows, places).sign()
        rounds = zip(places, majorities, strict=True)
        return torch.stack([(signs[own] == most[columns[own]]).sum(1) for own, most in rounds]).double()

    @property
    def sketchable(self) -> bool:
        return False


@dataclass(frozen=True)
class LASA(Rule, name="lasa"):
    """Clip, zero the smallest weights, and in each layer average the updates of ordinary length and signs.

    Cost: nd
    Source: Xu et al., 2025
    Deployment: the layers' shapes (state dicts, or `shapes=`)
    """

    sparsity: Annotated[float, Range(ge=0, lt=1)] = 0.3
    limit: PositiveFloat = 1.0

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        rows, places = updates.stored_rows()
        shapes = context.model.shapes or ((1, rows.shape[1]),)
        sizes = list(map(math.prod, shapes))
        factors = clip_factors(updates.lengths, updates.median(updates.lengths))
        outputs, credit = [], 0 * factors
        for layer in self._sparse(rows, shapes).split(sizes, 1):
            layer, signs = layer.double(), layer.sign()
            balance = (signs.sum(1).double() / signs.abs().sum(1)).nan_to_num(0)
            lengths = factors * layer.norm(dim=1)[places]
            kept = _ordinary(updates, lengths, self.limit) & _ordinary(updates, balance[places], self.limit)
            kept = updates.of_present(kept | ~kept.any(1, keepdim=True))
            shares = kept * factors / kept.sum(1, keepdim=True)
            outputs.append(shares.new_zeros(len(places), len(rows)).scatter_add(1, places, shares) @ layer)
            credit = credit + shares * layer.shape[1] / rows.shape[1]
        values = torch.cat(outputs, 1).to(rows.dtype)
        return Aggregate(Vector(updates.span, None, values, updates.combine(credit).attributed_weights))

    def _sparse(self, rows: Tensor, shapes: tuple[tuple[int, ...], ...]) -> Tensor:
        columns = _ranked_columns(shapes, rows.device)
        count = math.floor(self.sparsity * len(columns) + _ROUNDING)
        smallest = rows[:, columns].abs().topk(count, largest=False, sorted=False).indices
        return rows.scatter(1, columns[smallest], 0.0)

    @property
    def sketchable(self) -> bool:
        return False


@shared(1)
def _ranked_columns(shapes: tuple[tuple[int, ...], ...], device: torch.device) -> Tensor:
    """The tensors with two or more axes are ranked together. The others, such as biases, stay whole."""
    ranked = torch.cat([torch.full((math.prod(shape),), len(shape) > 1) for shape in shapes])
    return ranked.nonzero()[:, 0].to(device)
