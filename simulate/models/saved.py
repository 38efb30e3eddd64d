"""A trained model as a safetensors file, with all that is needed to use it on new samples."""

import hashlib
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from ..core.streams import Stream
from ..data.task import Task
from .built_in import Model
from .outputs import logits_of
from .plain import as_kind_of, as_real
from .pretrained import Adapted, Lora
from .trial import Logarithm
from .user_model import UserModel

MODEL_FORMAT = 2
_METADATA = "byzgame"


class SavedModel(nn.Module):
    """The trained `module`, with the scaling of the study's inputs before it and of its targets after it.

    It takes samples as the data set stores them. It returns the module's outputs for the `class_names`, or
    for a regression a prediction for each sample in the target's units.
    """

    def __init__(self, module: nn.Module, description: Mapping[str, Any]) -> None:
        super().__init__()
        self.module, self.class_names = module, tuple(description["class_names"])
        self._input_scale, self._target_scale = description["input_scale"], description["target_scale"]
        self._input_type = getattr(torch, description["input_type"])

    def forward(self, inputs: Any) -> Tensor:
        inputs = inputs if isinstance(inputs, Tensor) else torch.from_numpy(np.array(inputs))
        if self._input_scale:
            mean, deviation = (inputs.new_tensor(each, dtype=torch.float64) for each in self._input_scale)
            inputs = (inputs - mean) / deviation
        outputs = logits_of(self.module(inputs.to(self._input_type)))
        if self._target_scale is None:
            return outputs
        mean, deviation = self._target_scale
        return outputs[:, 0].double() * deviation + mean


def model_file(module: nn.Module, trained: Mapping[str, Tensor], model: Model, task: Task) -> bytes:
    """`trained` holds the module's trained parameters and its buffers.

    Frozen parameters are left out, unless the seed drew them. A hash shows later whether a module has them.
    """
    if isinstance(module, Logarithm):
        module, trained = module.inner, {name.removeprefix("inner."): each for name, each in trained.items()}
    seeded = model.seeded_frozen if isinstance(model, UserModel) else []
    tensors = dict(trained) | {name: module.get_parameter(name) for name in seeded}
    description = {"format": 1, "frozen": _digest_of_rest(module, tensors)}
    description |= _recipe(model) | _data_description(task)
    # Each gets storage of its own, since the parameters are views of one vector.
    tensors = {
        name: as_real(each.detach()).to("cpu", copy=True).contiguous() for name, each in tensors.items()
    }
    return save(tensors, {_METADATA: json.dumps(description)})


def _recipe(model: Model) -> dict[str, Any]:
    """A user's own model is only named. Loading a file never runs their code."""
    if not isinstance(model, UserModel):
        return {"model": str(model), "built_in": True}
    if isinstance(model.source, Adapted):
        # A release that knows only format 1 would give the pairs no token types.
        pairs = {"format": MODEL_FORMAT, "text_pairs": True} if model.source.text_pairs else {}
        return {"model": str(model.source), "built_in": True, "pretrained": model.source.pretrained} | pairs
    return {"model": str(model.source), "built_in": False}


def _data_description(task: Task) -> dict[str, Any]:
    dataset, scale = task.dataset, task.dataset.input_scale
    if scale and dataset.category_counts:
        scale = [each.repeat(np.maximum(dataset.category_counts, 1)) for each in scale]
    return {
        "shape": dataset.shape,
        "outputs": task.widths[0],
        "input_type": str(dataset.standardised[1].dtype),
        "input_scale": scale and [each.tolist() for each in scale],
        "target_scale": dataset.target_scale if dataset.regression else None,
        "class_names": () if dataset.regression else dataset.names_of_classes,
    }


def _digest_of_rest(module: nn.Module, saved: Collection[str]) -> str:
    digest = hashlib.sha256()
    for name, parameter in module.named_parameters():
        if name not in saved:
            lazy = nn.parameter.is_lazy(parameter)
            digest.update(
                b"lazy" if lazy else as_real(parameter.detach()).float().cpu().contiguous().numpy().data
            )
    return digest.hexdigest()


def read_model(path: Path, module: nn.Module | None) -> SavedModel:
    """Load the weights into the module, or into a new one if the model is built in."""
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})[_METADATA])
            if description["format"] > MODEL_FORMAT:
                raise ValueError(f"{path} comes from a newer byzgame. Upgrade to load it.")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, TypeError, json.JSONDecodeError):
        raise ValueError(f"{path} is missing or damaged. Run the study again in a new folder.") from None
    module = _built(description) if module is None else module
    if not isinstance(module, nn.Module):
        raise ValueError(f"module must be a torch.nn.Module, not {type(module).__name__}. Call your factory.")
    # A layer that merges its weights for evaluation must do so after they are loaded.
    module.train()
    own = dict(module.named_parameters()) | dict(module.named_buffers())
    tensors = {name: as_kind_of(own[name], each) if name in own else each for name, each in tensors.items()}
    _check_fit(module, own, tensors, description)
    # The keys that a state dict does not expect are the buffers that it leaves out.
    for name in module.load_state_dict(tensors, strict=False).unexpected_keys:
        module.get_buffer(name).copy_(tensors[name])
    return SavedModel(module, description).eval()


def _built(description: Mapping[str, Any]) -> nn.Module:
    name, outputs = description["model"], description["outputs"]
    if not description["built_in"]:
        raise ValueError(f"these weights are for your own model {name}. Build it, and pass it as `module`.")
    if "pretrained" in description:
        pairs = description.get("text_pairs", False)
        return Adapted(Lora.parse(name), description["pretrained"], pairs).build(outputs)
    return Model.parse(name).build(tuple(description["shape"]), outputs, Stream(()))


def _check_fit(
    module: nn.Module,
    own: Mapping[str, Tensor],
    tensors: Mapping[str, Tensor],
    description: Mapping[str, Any],
) -> None:
    """Nothing is loaded into a module that does not fit."""
    model = description["model"]
    for name, tensor in tensors.items():
        if name not in own:
            raise ValueError(f"the module has no {name!r}, which {model} had. Build it as the study did.")
        if not nn.parameter.is_lazy(own[name]) and own[name].shape != tensor.shape:
            raise ValueError(
                f"{name!r} has the shape {tuple(own[name].shape)} in the module, and had "
                f"{tuple(tensor.shape)} in {model}. Build it as the study did."
            )
    if _digest_of_rest(module, tensors) != description["frozen"]:
        raise ValueError(
            f"the module's other parameters are not the frozen ones of {model}, which were not saved. "
            "Build it as the study did, from the same pretrained weights."
        )
