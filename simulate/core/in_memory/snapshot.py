"""A function as it was when a study began. The study calls a copy, here and on workers alike."""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import cloudpickle

from .fingerprint import CACHED_FUNCTION, Fingerprint
from .packages import loose_code_by_value


@dataclass(frozen=True)
class Snapshot:
    """The copy holds only what the `digest` covers, so whatever else it reaches for is an error, and never a
    stale result. `kind` says what the function serves as, and `function` is its name in the study.
    """

    kind: str
    function: str
    digest: str
    uses_byzgame: bool = field(compare=False)
    _pickled: bytes = field(compare=False, repr=False)

    @classmethod
    def of(cls, subject: object, kind: str, name: str) -> "Snapshot":
        try:
            fingerprint = Fingerprint(subject)
            with loose_code_by_value():
                _SeparatePickler(stream := io.BytesIO()).dump(subject)
        except Exception as error:  # Pickling runs the object's own code.
            raise ValueError(f"a study cannot take a copy of the {kind} {name}: {error}.") from error
        return cls(kind, name, fingerprint.digest, fingerprint.uses_byzgame, stream.getvalue())

    def __str__(self) -> str:
        return self.function

    def __getstate__(self) -> dict[str, Any]:
        return {key: each for key, each in vars(self).items() if key != "_loaded"}

    @cached_property
    def _loaded(self) -> tuple[Any, Fingerprint]:
        copy = pickle.loads(self._pickled)
        return copy, Fingerprint(copy)

    def get(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        """The copy, in the form in which `InFile` gives a function and its arguments."""
        return self._loaded[0], {}

    def fault(self) -> str | None:
        """Why results are void, if the copy has changed itself: they then depend on what ran before them."""
        if "_loaded" not in vars(self):
            return None
        copy, before = self._loaded
        try:
            after = Fingerprint(copy)
        except (ValueError, TypeError):
            after = Fingerprint(None)
        if after.digest == before.digest:
            return None
        del vars(self)["_loaded"]
        changed = (key[1] for key, each in after.variables.items() if before.variables.get(key) != each)
        advice = _ADVICE.get(self.kind, "")
        return (
            f"the {self.kind} {self} changes {next(changed, 'itself')} as it runs, so its results would "
            f"depend on what ran before. {advice}For random numbers, use torch's functions, which are seeded."
        )


_ADVICE = {
    "rule": "Keep what it learns in its argument `state`, and hand numbers to its argument `log`. ",
    "attack": "Keep what it learns in its argument `state`. ",
}


class _SeparatePickler(cloudpickle.Pickler):
    """Its copies share nothing with their originals."""

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is CACHED_FUNCTION:
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        reduced: Any = super().reducer_override(obj)
        if (
            isinstance(obj, type)
            and isinstance(reduced, tuple)
            and reduced[0].__name__.startswith("_make_skel")
        ):
            # With its tracking id, loading a class in this process would overwrite the user's own, whose
            # methods would then see no later edit of a global.
            return reduced[0], (*reduced[1][:-2], None, reduced[1][-1]), *reduced[2:]
        return reduced


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**parameters)(function)
