"""The only code that needs a CUDA card: recording a program once, replaying it, and asking what is free."""

from collections.abc import Callable
from typing import Any

import torch

Program = Callable[[], None]
# In 2.6, indexing under vmap copies from the host, which a recording cannot. This is the version checked.
TORCH_CAN_RECORD = torch.__version__ >= "2.13"


class Recorder:
    """Records programs that keep their results in tensors from outside, and so can share their memory."""

    def __init__(self, card: torch.device) -> None:
        self._card, self._pool = card, torch.cuda.graph_pool_handle()
        self._stream: Any = torch.cuda.Stream(card)

    def warm_up(self, program: Program) -> None:
        """Run it on the recording's stream, since CUDA's libraries cannot set up during a recording."""
        usual = torch.cuda.current_stream(self._card)
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            program()
        usual.wait_stream(self._stream)

    def recorded(self, program: Program) -> Program:
        """Recording runs nothing."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self._card), torch.cuda.graph(graph, self._pool, self._stream):
            program()
        return graph.replay


def recorder_for(device: torch.device) -> Recorder | None:
    return Recorder(device) if device.type == "cuda" and TORCH_CAN_RECORD else None


def free_bytes(card: torch.device) -> int:
    """What the card has free, with what this process has cached but does not use."""
    return (
        torch.cuda.mem_get_info(card)[0]
        + torch.cuda.memory_reserved(card)
        - torch.cuda.memory_allocated(card)
    )
