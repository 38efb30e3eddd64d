"""A user's own network: a factory in a Python file, or a module or factory handed over in Python."""

import hashlib
import inspect
import pickle
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..core.seeding import seeded
from ..core.source_file import InFile
from ..core.streams import Stream
from ..data.dataset import Dataset
from ..data.task import Task
from ..data.task.user_functions import UserLoss
from ..data.text import PairTypes, load_tokenizer
from .built_in import Model
from .comparison import STEPS, fast_way_fault
from .copies import copy_of, pickled_with_code
from .modes import Modes
from .network import KNOWN_OBSTACLE, Network
from .plain import as_real
from .pretrained import Adapted
from .trial import EMBEDDINGS, TRIAL, Logarithm, are_probabilities, last_step, outputs_of, overwritten_weight

Factory = Callable[..., Any]

_CPU = torch.device("cpu")
# The batch of each step that is compared with a plain loop.
_CHECKED_SAMPLES = 16


class InMemory:
    """An object of this process. It travels with the code that is not installed, which workers may lack."""

    def __init__(self, model: Factory | nn.Module) -> None:
        if not callable(model):
            raise ValueError(f"model must be a torch.nn.Module or a function that returns one, not {model!r}")
        self._model, self._name = model, getattr(model, "__name__", type(model).__name__)
        try:
            self._pickled = pickled_with_code(model)
        except Exception as error:  # Pickling runs the object's own code.
            raise ValueError(f"the model {self} cannot be copied to workers: {error}") from error

    def __str__(self) -> str:
        return self._name

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None}

    def get(self) -> tuple[Factory | nn.Module, dict[str, Any]]:
        if self._model is None:
            self._model = pickle.loads(self._pickled)
        return self._model, {}


class UserModel(Model):
    """It is tried on the data at once, and is known by its name and a hash of what it is made of.

    `notices` tell the user what that trial found, and `seeded_frozen` names the frozen parameters that differ
    from seed to seed. A factory that asks for `pretrained` is given it.
    """

    name = "user_model"
    REVISION = 2

    def __init__(
        self,
        source: InFile | InMemory | Adapted,
        dataset: Dataset,
        batch_size: int,
        task: Task | None = None,
        pretrained: str | None = None,
    ) -> None:
        self.source, self.notices = source, []
        self._offered = {"pretrained": pretrained} if pretrained else {}
        self._probability_modes: list[bool] = []
        self._independent_outputs, self._obstacle = False, None
        threads = torch.get_num_threads()
        try:
            # On one thread, sums round alike on every run, and so the hash is the same.
            torch.set_num_threads(1)
            digest = self._try(task or Task(dataset), batch_size)
        except Exception as error:  # The user's code may raise anything.
            cause = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
            raise ValueError(f"the model {source} does not work: {cause}") from error
        finally:
            torch.set_num_threads(threads)
        self._name = f"{source} #{digest}"

    def __str__(self) -> str:
        return self._name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserModel) and self._name == other._name

    def __hash__(self) -> int:
        return hash(self._name)

    def parameter_count(self, shape: tuple[int, ...], classes: int) -> int:
        return self._parameter_count

    def build(self, shape: tuple[int, ...], classes: int, stream: Stream) -> nn.Module:
        with seeded(stream, _CPU):
            model, arguments = self.source.get()
        with seeded(stream, _CPU):
            if not isinstance(model, nn.Module):
                wanted = inspect.signature(model).parameters
                offered = {"shape": shape, "classes": classes} | self._offered
                model = model(**{key: value for key, value in offered.items() if key in wanted} | arguments)
            if not isinstance(model, nn.Module):
                raise ValueError(f"it returned {type(model).__name__}, and must return a torch.nn.Module")
            # A factory may hand out the same module twice, and the user's own must stay as it is.
            module = _on_one_cpu(copy_of(model))
            if any(map(nn.parameter.is_lazy, module.parameters())):
                module(torch.zeros(2, *shape, dtype=self._input_type))
            # A module's own `train` may freeze layers, or take an adapter out that was merged.
            Modes(module).switch(True)
        if self._probability_modes:
            module = Logarithm(module, self._probability_modes, self._independent_outputs)
        if self._obstacle:
            vars(module)[KNOWN_OBSTACLE] = self._obstacle
        return module

    def _try(self, task: Task, batch_size: int) -> str:
        """Run every step of training once. Returns the hash."""
        dataset = task.dataset
        build = partial(self.build, dataset.shape, task.widths[0])
        inputs = torch.tensor(dataset.standardised[0][: min(batch_size, 2)])
        self._input_type = inputs.dtype
        module = build(TRIAL)
        content = _hash(*_tensors(module))
        if content != _hash(*_tensors(build(TRIAL))):
            raise ValueError("its initial weights are not drawn through torch alone, so no seed fixes them")
        trained = [name for name, parameter in module.named_parameters() if parameter.requires_grad]
        if not trained:
            raise ValueError("it has no parameter to train. Set requires_grad on some.")
        self._check_outputs(module, task, inputs)
        self._count_frozen(module, build)
        if name := overwritten_weight(module, inputs):
            self.notices.append(
                f"overwrites {name} in `forward`. Clients send only gradients, so that change lasts for one "
                "pass, and training may differ from a plain loop's."
            )
        spread = np.linspace(
            0, len(dataset.train_labels) - 1, STEPS * (_CHECKED_SAMPLES if batch_size > 1 else 1)
        )
        batch, labels = (
            torch.tensor(each[spread.astype(int).reshape(STEPS, -1)])
            for each in (dataset.standardised[0], dataset.scaled_labels(dataset.train_labels))
        )
        self._obstacle = fast_way_fault(partial(build, TRIAL), batch, labels, task.loss)
        module = build(TRIAL)
        network = Network(module, _CPU, inputs, task.loss)
        self._parameter_count = len(network.initial)
        # Hugging Face's encoders branch on their masks, which the user cannot change.
        if network.obstacle and not isinstance(self.source, Adapted):
            self.notices.append(
                "cannot be batched across clients, so they train one at a time, which is slower. "
                f"The cause: {network.obstacle}"
            )
        behaviour = _behaviour(network, inputs)
        # An object in memory has no source to hash. What it computes stands in for that.
        match self.source:
            case InFile(plugin):
                code = [plugin.digest]
            case Adapted(lora, text_pairs=pairs):
                code = [lora.REVISION, *["pairs"] * pairs]
            case _:
                code = [module, *behaviour]
        # A correction changes the numbers, so results that were stored without it must not be used.
        corrections = [self._probability_modes, self._obstacle and "one at a time"]
        return _hash(content, trained, *code, *filter(None, corrections))

    def _count_frozen(self, module: nn.Module, build: Callable[[Stream], nn.Module]) -> None:
        frozen = {name: each for name, each in module.named_parameters() if not each.requires_grad}
        self.frozen_count = sum(each.numel() for each in frozen.values())
        # Without the wrapper that turns probabilities into logits, these are the user's own names.
        other = build(TRIAL.child("another seed")) if frozen else module
        other = other.inner if isinstance(other, Logarithm) else other
        self.seeded_frozen = [name for name in frozen if not frozen[name].equal(other.get_parameter(name))]

    def _check_outputs(self, module: nn.Module, task: Task, inputs: Tensor) -> None:
        dataset, outputs = (
            task.dataset,
            {mode: outputs_of(module, inputs, task, mode) for mode in (True, False)},
        )
        if isinstance(task.loss, UserLoss):
            task.loss.check(dataset, outputs[True].shape[1])
        self._independent_outputs = independent = outputs[True].shape[1] == 1 or bool(dataset.label_sets)
        self._probability_modes = [
            mode
            for mode, each in outputs.items()
            if not dataset.regression and are_probabilities(each, independent)
        ]
        if self._probability_modes:
            self.notices.append(
                "returns a probability, after a sigmoid, so its log-odds serve as the logit."
                if independent
                else "returns probabilities, as after a softmax, so their logarithms serve as logits."
            )
        elif dataset.regression:
            if dataset.standardise and re.match("Sigmoid|Relu|Softplus|Exp", last_step(outputs[True])):
                self.notices.append(
                    "cannot give a negative output, and its targets are scaled to a mean of 0. Remove its "
                    "last step, or set data.standardize = false."
                )
        elif last := re.match("Sigmoid|Softmax", last_step(outputs[True])):
            self.notices.append(
                f"ends in a {last[0].lower()} whose outputs are not probabilities over the classes. "
                "They are taken for logits, so it will learn slowly. Remove that last step."
            )
        pretrained = None if isinstance(self.source, Adapted) else self._offered.get("pretrained")
        if dataset.text_pairs and pretrained and PairTypes.given_by(load_tokenizer(pretrained)):
            self.notices.append(
                "gets only the token ids of each pair of texts, and its encoder also expects token_type_ids. "
                "Derive them in `forward` from the separators, if you do not already."
            )
        stored = dataset.train_inputs
        tokens = stored.dtype.kind in "iu" and stored.ndim <= 2
        if tokens and dataset.input_scale and any(isinstance(part, EMBEDDINGS) for part in module.modules()):
            self.notices.append(
                "has an embedding, but its inputs are scaled. For token ids, set data.standardize = false."
            )


def _on_one_cpu(module: nn.Module) -> nn.Module:
    """In single precision. `DataParallel` with no devices just calls the module inside it."""
    for part in module.modules():
        if isinstance(part, nn.DataParallel):
            part.device_ids = []
    for tensor in _tensors(module.cpu().float()):
        if tensor.dtype == torch.complex128:
            tensor.data = tensor.data.to(torch.complex64)
    return module


def _behaviour(network: Network, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Outputs and a gradient a little off the initial weights, where no layer is switched off by zeros."""
    gradient = torch.zeros(1, len(network.initial))
    point = network.initial + 1e-3 * torch.rand(len(network.initial), generator=TRIAL.torch(_CPU))
    network.blend_gradients(point, inputs[None], torch.arange(len(inputs))[None], gradient, 0.0)
    return network.outputs(point, inputs), gradient


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _hash(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            digest.update(as_real(part.detach().to_dense()).flatten().contiguous().numpy().data)
        else:
            digest.update(re.sub(r"0x[0-9a-f]+", "", str(part)).encode())
    return digest.hexdigest()[:16]
