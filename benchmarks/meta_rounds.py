"""What can be known without a card: that every round is the same program, its length, and its memory.

Meta tensors have shapes and no values, so reading one back raises. The rest is watched here.
"""

import weakref
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np
import torch
from measure import megabytes, print_table, require, verdict
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from byzgame.simulate.core.streams import Stream
from byzgame.simulate.data.dataset import Dataset
from byzgame.simulate.engine import replay
from byzgame.simulate.engine.footprint import Footprint
from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

DEFAULT_RULES = ["mean", "multi_krum", "median", "trmean", "bulyan", "ls(median)", "deskew(history_filter)"]
# Sampling, local steps, BatchNorm and dropout.
AWKWARD = Setting(
    model="convnet(hidden=8, dropout=0.25)",
    **{"clients": 20, "byzantine": 3, "sampled": 11, "f": 2, "rounds": 20},
    **{"local_steps": 2, "batch_size": 4, "learning_rate": 0.1},
)
# The black-box paper's, on CIFAR-10.
LARGE = Setting(
    model="vgg11",
    **{"clients": 200, "byzantine": 20, "sampled": 40, "f": 7, "rounds": 500},
    **{"local_steps": 5, "learning_rate": 0.01},
)
CARD = 16e9
_FROM_THE_HOST = (torch.tensor, torch.as_tensor, torch.from_numpy, torch.Tensor.new_tensor)
_ON_THE_HOST, _IN_PLACE = object(), object()
_WAITS = ("_local_scalar_dense", "_linalg_check_errors", "nonzero")


class NotReplayable(Exception):
    pass


def _form(value):
    if isinstance(value, torch.Tensor):
        if value.is_meta:
            return value.shape, value.stride(), value.dtype
        return _ON_THE_HOST if value.ndim else repr(value.item())
    return tuple(map(_form, value)) if isinstance(value, list | tuple) else repr(value)


def _holds(form, mark):
    return form is mark or (type(form) is tuple and any(_holds(each, mark) for each in form))


class Watch(TorchDispatchMode):
    """Stands in for the card's recorder. Whenever a program would be replayed, it lists each operation with
    its tensors' shapes and its other arguments."""

    # torch works out the shapes of meta tensors in Python, which is slow enough to be worth remembering.
    _results = {}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.listings, self._lines = defaultdict(list), None

    def warm_up(self, program):
        program()

    def recorded(self, program):
        def listed():
            self._lines = []
            with NoCopies():
                program()
            self.listings[listed].append(self._lines)
            self._lines = None

        return listed

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        line = operation, _form(args), _form(list(kwargs.items())) if kwargs else ()
        if self._lines is not None:
            self._lines.append(line)
        if (known := self._results.get(line)) is not None:
            return (
                args[0]
                if known is _IN_PLACE
                else torch.empty_strided(*known[:2], dtype=known[2], device="meta")
            )
        if fault := _fault(operation, line):
            if self._lines is not None:
                raise NotReplayable(f"{operation} {fault}")
            return operation(*args, **kwargs or {})
        result = operation(*args, **kwargs or {})
        aliases = (
            operation.is_view or torch.Tag.inplace_view in operation.tags or "view" in operation.__name__
        )
        if isinstance(result, torch.Tensor) and result.is_meta and not aliases:
            self._results[line] = _IN_PLACE if args and result is args[0] else _form(result)
        return result


def _fault(operation, line):
    if operation.overloadpacket.__name__ in _WAITS:
        return "reads a value back"
    if torch.Tag.nondeterministic_seeded in operation.tags:
        return "draws from the card's own generator"
    return "takes a tensor that is on the host" if _holds(line, _ON_THE_HOST) else None


class NoCopies(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in _FROM_THE_HOST and not isinstance(args[-1], torch.Tensor):
            raise NotReplayable(f"{function.__name__} copies numbers from the host")
        return function(*args, **kwargs or {})


@contextmanager
def on_meta_tensors():
    generator = Stream.torch
    with (
        Watch() as watch,
        mock.patch.object(replay, "recorder_for", return_value=watch),
        mock.patch.object(
            Stream, "torch", lambda stream, at: None if at.type == "meta" else generator(stream, at)
        ),
    ):
        yield watch


def noise_images(shape):
    random = np.random.default_rng(0)
    images, labels = random.integers(256, size=(900, *shape), dtype=np.uint8), np.arange(900) % 10
    return Dataset("noise", images[:880], labels[:880], images[880:], labels[880:])


def launches(federations, rule, attack, rounds):
    """The launches of each of the batch's programs. Raises NotReplayable unless its rounds are all alike."""
    with on_meta_tensors() as recorder:
        runs = [Training(each, rule, attack, evaluate=False) for each in federations]
        for _ in range(rounds):
            Training.step_together(runs)
    for first, *others in recorder.listings.values():
        for line, other in (pair for each in others for pair in zip(first, each, strict=False)):
            if line != other:
                raise NotReplayable(f"one round has {line}, where another has {other}")
        if any(len(each) != len(first) for each in others):
            raise NotReplayable("the rounds differ in length")
    # Views launch nothing.
    return sorted(sum(not line[0].is_view for line in listings[0]) for listings in recorder.listings.values())


class Memory(TorchDispatchMode):
    """The most bytes that meta tensors would hold at once."""

    def __init__(self):
        super().__init__()
        self._held, self.now, self.peak = {}, 0, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        for each in tree_leaves(result):
            if isinstance(each, torch.Tensor) and each.is_meta:
                self._note(each.untyped_storage())
        return result

    def _note(self, storage):
        if (key := id(storage)) not in self._held:
            self._held[key] = storage.nbytes()
            self.now += storage.nbytes()
            self.peak = max(self.peak, self.now)
            weakref.finalize(storage, self._release, key)

    def _release(self, key):
        self.now -= self._held.pop(key)


def peak_memory(dataset, setting, rule, attack):
    federation = Federation(dataset, setting, 0, "meta")
    with on_meta_tensors(), Memory() as memory:
        Training(federation, rule, attack, evaluate=False).step()
    return memory.peak, Footprint.of(dataset, setting, federation.parameters).each


def program_rows():
    federations = [Federation(noise_images((1, 4, 4)), AWKWARD, 0, "meta")]
    federations.append(Federation(federations[0].task.dataset, AWKWARD, 1, "meta"))
    for rule in DEFAULT_RULES:
        row = {"rule": f"`{rule}`"}
        for attack in ("she", "lookahead"):
            try:
                counts = launches(federations, rule, f"{attack}({rule})", AWKWARD.rounds)
            except NotReplayable as error:
                require(False, f"every round of {rule} under {attack} is the same program: {error}")
            row[f"`{attack}`"] = " and ".join(f"{count:,}" for count in counts)
        yield row


def memory_rows():
    dataset = noise_images((3, 32, 32))
    momentum = replace(LARGE, local_steps=None)
    for mode, setting, attack in [
        ("5 local steps", LARGE, "she"),
        ("5 local steps", LARGE, "lookahead"),
        ("momentum", momentum, "she"),
    ]:
        peak, estimate = peak_memory(dataset, setting, "trmean", f"{attack}(trmean)")
        found = {"clients send": mode, "attack": f"`{attack}`", "peak": megabytes(peak)}
        yield found | {"estimate": megabytes(estimate), "target": verdict("16 GB", peak < CARD)}


def main():
    print_table(f"Operations in each of {AWKWARD.rounds} identical rounds", list(program_rows()))
    print_table("Tensors of a VGG11 run with 40 of 200 clients", list(memory_rows()))


if __name__ == "__main__":
    main()
