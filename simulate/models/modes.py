"""Switching a module between training and evaluation."""

from torch import nn


class Modes:
    """Parts that were put in evaluation mode, such as a pretrained backbone, stay in it."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._held = [part for part in module.modules() if module.training and not part.training]

    def switch(self, training: bool) -> nn.Module:
        if training:
            self._module.train()
        else:
            self._module.eval()
        for part in self._held:
            part.training = False
        return self._module
