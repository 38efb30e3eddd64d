"""Where the work runs."""

import re

import torch

# CUDA and its libraries report their own failed allocations as plain RuntimeErrors.
_NO_MEMORY = re.compile(r"CUDA error: out of memory|CU[A-Z]+_STATUS_\w*ALLOC\w*_FAILED")


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.partition(":")[0] == "mps":
        raise ValueError(
            "Apple's GPU (mps) has no float64, in which byzgame sums the distances between updates. "
            "Use --device cpu."
        )
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise ValueError(f"unknown device {name!r}. Use auto, cpu, cuda, or cuda:1 for a second card.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device {name!r} was asked for, but PyTorch sees {torch.cuda.device_count()} GPUs. "
            "Use --device cpu, or install a CUDA build of PyTorch on a machine with a GPU."
        )
    return device


def out_of_device_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error)) is not None
    )
