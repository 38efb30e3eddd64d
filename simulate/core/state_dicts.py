"""State dicts and lists of layers as rows of an update matrix, and an aggregate in the same form again."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .arrays import as_tensor

StateDict = Mapping[Any, Any]

# The names that PyTorch and Keras give to a normalisation layer's statistics.
VARIANCE = re.compile(r"(running|moving)_var(iance)?(:\d+)?$")
_STATISTIC = re.compile(rf"{VARIANCE.pattern}|(running|moving)_mean(:\d+)?$|num_batches_tracked$")
# A number, as in a list of layers, does not tell whether its array is a variance. Nor does "log_var".
_UNCLEAR = re.compile(r"\d$|var")
MENDED = (
    "%r may be a variance, such as BatchNorm's, so entries that came out negative take the clients' median"
)


class LayoutMismatch(ValueError):
    """A state dict's keys, shapes or dtypes are not the template's."""


class Layout:
    """Where each floating-point array of a state dict lies in one vector.

    Integer and Boolean arrays stay apart, and so may normalisation layers' statistics: a counter or a
    variance has a scale of its own, and would swamp the distances between clients.
    So do the `constants`. `variances` lists the keys in the vector that hold one, or might.
    """

    def __init__(
        self, template: StateDict, what: str, statistics_apart: bool = False, constants: Collection[Any] = ()
    ) -> None:
        self._template = template
        self._tensors = {key: as_tensor(array, f"{key!r} in {what}") for key, array in template.items()}
        # Sorted, so that a coordinate keeps its place whatever order the keys come in.
        self._sizes = {
            key: self._tensors[key].numel()
            for key in sorted(template, key=lambda key: f"{key:09}" if isinstance(key, int) else str(key))
            if self._tensors[key].is_floating_point()
            and key not in constants
            and not (statistics_apart and _STATISTIC.search(str(key)))
        }
        if not sum(self._sizes.values()):
            raise ValueError(f"{what} has no floating-point array to aggregate")
        self.apart = [key for key in template if key not in self._sizes]
        self.variances = [
            key
            for key in self._sizes
            if VARIANCE.search(str(key)) or (self._tensors[key].ndim == 1 and _UNCLEAR.search(str(key)))
        ]
        double = any(self._tensors[key].dtype == torch.float64 for key in self._sizes)
        self._dtype = torch.float64 if double else torch.float32
        self._device = self._tensors[next(iter(self._sizes))].device

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Those of the arrays in the vector, in its order."""
        return [tuple(self._tensors[key].shape) for key, size in self._sizes.items() if size]

    def check_keys(self, keys: Collection[str]) -> None:
        if missing := [key for key in self._template if key not in keys]:
            raise LayoutMismatch(f"it lacks the key {missing[0]!r}")
        if extra := [key for key in keys if key not in self._template]:
            raise LayoutMismatch(f"it has the extra key {extra[0]!r:.80}")

    def check_shape(self, key: str, shape: Sequence[int]) -> None:
        if tuple(shape) != (expected := tuple(self._tensors[key].shape)):
            raise LayoutMismatch(f"its {key!r} has shape {tuple(shape)!s:.80}, not {expected}")

    def rows(self, count: int) -> Tensor:
        return torch.empty(count, sum(self._sizes.values()), dtype=self._dtype, device=self._device)

    def flatten(self, state: StateDict, out: Tensor | None = None) -> Tensor:
        if not isinstance(state, Mapping):
            raise ValueError("it is not a state dict or a list of layers like the others")
        self.check_keys(state)
        vector = self.rows(1)[0] if out is None else out
        pieces = self.pieces(vector)
        for key, array in state.items():
            tensor = as_tensor(array, f"its {key!r}")
            self.check_shape(key, tensor.shape)
            expected = self._tensors[key]
            if tensor.is_floating_point() != expected.is_floating_point() and not _STATISTIC.search(str(key)):
                dtypes = f"{tensor.dtype}, not {expected.dtype}".replace("torch.", "")
                raise LayoutMismatch(f"its {key!r} has dtype {dtypes}")
            if key in pieces:
                pieces[key].copy_(tensor)
        return vector

    def first_not_finite(self, vector: Tensor) -> Any:
        """The key of the first array that holds NaN or infinity, if any does."""
        return next((key for key, piece in self.pieces(vector).items() if not piece.isfinite().all()), None)

    def medians(self, states: Sequence[StateDict]) -> dict[str, Tensor]:
        """The arrays kept apart, entry by entry."""
        return {key: lower_median([state[key] for state in states]) for key in self.apart}

    def mend_variances(self, vector: Tensor, states: Sequence[StateDict], f: int) -> list[str]:
        """Keep the `states` that were aggregated into `vector` from making a variance negative there.

        Returns the keys that were taken for variances only because all but f states have no negative entry.
        """
        pieces, guessed = self.pieces(vector), []
        for key in self.variances:
            piece, named = pieces[key], VARIANCE.search(str(key))
            if not named and (piece >= 0).all():
                continue
            sent = [as_tensor(state[key], key).to(piece) for state in states]
            sent = [values for values in sent if values.isfinite().all()]
            if named:
                if any((values < 0).any() for values in (piece, *sent)):
                    piece.copy_(lower_median(sent))
            elif sum(map(could_be_variance, sent)) >= max(len(sent) - f, len(sent) // 2 + 1):
                piece.copy_(torch.where(piece < 0, lower_median(sent).to(piece), piece))
                guessed.append(key)
        return guessed

    def restore(self, vector: Tensor, apart: Mapping[str, Tensor]) -> dict[str, Any]:
        """A state dict with the template's order, and each array of the template's kind, dtype and device."""
        values, state = self.pieces(vector) | dict(apart), {}
        for key, given in self._template.items():
            tensor = values[key].to(given if isinstance(given, Tensor) else self._tensors[key], copy=True)
            state[key] = tensor if isinstance(given, Tensor) else tensor.numpy()
        return state

    def pieces(self, vector: Tensor) -> dict[str, Tensor]:
        pieces = zip(self._sizes, vector.split(list(self._sizes.values())), strict=True)
        return {key: piece.view(self._tensors[key].shape) for key, piece in pieces}


def could_be_variance(values: Any) -> bool:
    return bool((values >= 0).all() and values.any())


def lower_median(arrays: Sequence[Any]) -> Tensor:
    """Entry by entry. The lower median is a value that was really sent."""
    # NumPy sorts the Boolean and unsigned types that torch does not.
    tensors = (as_tensor(array, "an array").cpu() for array in arrays)
    ranked = np.sort(
        [(each.float() if each.dtype == torch.bfloat16 else each).numpy() for each in tensors], axis=0
    )
    return torch.from_numpy(np.array(ranked[(len(arrays) - 1) // 2]))


def _masks_among(states: Sequence[Any], template: StateDict) -> list[Any]:
    """The keys of arrays that hold an infinity and are the same in most states, as an attention mask is."""

    def infinite(state: Any, key: Any) -> list[Tensor]:
        array = state.get(key) if isinstance(state, Mapping) else None
        if not isinstance(array, Tensor | np.ndarray) or "float" not in str(array.dtype):
            return []
        return [tensor] if (tensor := as_tensor(array, repr(key))).isinf().any() else []

    sent = {key: [each for state in states for each in infinite(state, key)] for key in template}
    return [
        key
        for key, arrays in sent.items()
        if any(2 * sum(each.cpu().equal(other.cpu()) for other in arrays) > len(states) for each in arrays)
    ]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and value.dtype == object and value.ndim > 0
    )


def holds_state_dicts(updates: Any) -> bool:
    """Whether each update is a state dict or a list of layers, as opposed to one row of numbers."""
    first = updates[0] if _is_list(updates) and len(updates) else ()
    return isinstance(first, Mapping) or (_is_list(first) and any(getattr(each, "ndim", 0) for each in first))


class StateDicts:
    """A round of state dicts or lists of layers. The floating-point arrays of each are one of the `rows`."""

    def __init__(self, updates: Sequence[Any], what: str) -> None:
        self._listed = not isinstance(updates[0], Mapping)
        self._states = states = list(map(self._keyed, updates))
        # The commonest dtypes are those of the result, so that no one client lowers its precision.
        dtypes = [
            frozenset((key, getattr(array, "dtype", None)) for key, array in state.items())
            for state in states
            if isinstance(state, Mapping)
        ]
        first = dtypes.index(Counter(dtypes).most_common(1)[0][0]) if len(dtypes) == len(states) else 0
        self._template = f"{what}[{first}]"
        self._read(Layout(states[first], self._template), what)
        # A sum is not finite if any of its terms is not, and it is quick.
        if 2 * (~self.rows.sum(1).isfinite()).sum() > len(states):
            masks = _masks_among(states, states[first])
            if len(masks) + len(self._layout.apart) < len(states[first]):
                self._read(Layout(states[first], self._template, constants=masks), what)
            if not self.rows.isfinite().all(1).any():
                raise ValueError(
                    f"all {len(states)} updates hold NaN or infinity, as "
                    f"{self._layout.first_not_finite(self.rows[0])!r} in {what}[0] does. If that is the "
                    "difference of a mask from itself, put zeros there, or leave it out."
                )
        self._apart = self._layout.medians(states)

    def _read(self, layout: Layout, what: str) -> None:
        self._layout, self.rows = layout, layout.rows(len(self._states))
        for place, state in enumerate(self._states):
            self._flatten(state, f"{what}[{place}]", self.rows[place])

    def _flatten_finite(self, update: Any, what: str) -> Tensor:
        if (key := self._layout.first_not_finite(flat := self._flatten(update, what))) is not None:
            raise ValueError(
                f"{key!r} in {what} holds NaN or infinity. If it is a mask, leave it out of every state dict."
            )
        return flat

    def _keyed(self, update: Any) -> Any:
        return dict(enumerate(update)) if self._listed and _is_list(update) else update

    def _flatten(self, update: Any, what: str, out: Tensor | None = None) -> Tensor:
        try:
            return self._layout.flatten(self._keyed(update), out)
        except ValueError as error:
            raise ValueError(f"{what} does not match {self._template}: {error}") from None

    def root_data(
        self, root: Any, root_loss: Callable[[Any], float] | None, class_roots: Any
    ) -> dict[str, Any]:
        """The arguments of these names for a call on the rows."""
        if class_roots is not None:
            if not _is_list(class_roots):
                raise ValueError(
                    "class_roots must be a list with an update for each class, in the form of the others"
                )
            class_roots = [
                self._flatten(each, f"class_roots[{place}]") for place, each in enumerate(class_roots)
            ]
        return {
            "class_roots": class_roots,
            "root": None if root is None else self._flatten_finite(root, "root"),
            "root_loss": root_loss and (lambda step: root_loss(self.restore(step))),
        }

    def model(self, parameters: Any = None, shapes: Any = None) -> dict[str, Any]:
        """The arguments of these names for a call on the rows."""
        if shapes is not None:
            raise ValueError("shapes is for updates that are rows of numbers. These have their own shapes.")
        flat = None if parameters is None else self._flatten_finite(parameters, "parameters")
        return {"parameters": flat, "shapes": self._layout.shapes}

    def restore(self, vector: Tensor) -> Any:
        state = self._layout.restore(vector, self._apart)
        return list(state.values()) if self._listed else state

    def restore_aggregate(self, vector: Tensor, f: int) -> Any:
        for key in self._layout.mend_variances(vector, self._states, f):
            logging.getLogger("byzgame").warning(MENDED, key)
        return self.restore(vector)
