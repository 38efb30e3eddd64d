"""The data that the benchmarks run on."""

from functools import cache

import numpy as np
import torch

from byzgame.simulate.data.dataset import Dataset
from byzgame.simulate.data.named import load_dataset
from byzgame.simulate.engine.trajectory import clean_rounds
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

N, H = 40, 4
LENET5_SIZE, VGG11_SIZE = 61_706, 9_231_114


@cache
def images():
    """Fashion-MNIST, or random images of its shape where it is not installed."""
    try:
        return load_dataset("fashion-mnist")
    except ValueError:
        print("Fashion-MNIST is not installed, so random images of its shape stand in for it.")
        random = np.random.default_rng(0)
        pixels = random.integers(256, size=(7000, 1, 28, 28), dtype=np.uint8)
        labels = random.integers(10, size=7000)
        return Dataset("random images", pixels[:6000], labels[:6000], pixels[6000:], labels[6000:])


def federation(model, device, rounds=1_000_000, seed=0):
    setting = Setting(
        model=model, split="dirichlet(0.5)", clients=N, byzantine=H, f=H, rounds=rounds, learning_rate=0.05
    )
    return Federation(images(), setting, seed, device)


@cache
def lenet5_updates(device):
    """The 36 honest updates of the tenth round of real training."""
    return next(clean_rounds(federation("lenet5", device, rounds=20), 1)).honest.clone()


def random_updates(rows, d, device):
    """A shared part, plus noise whose size differs between clients."""
    generator = torch.Generator(device).manual_seed(0)
    updates = torch.randn(rows, d, generator=generator, device=device)
    updates *= 0.5 + torch.rand(rows, 1, generator=generator, device=device)
    return updates.add_(torch.randn(d, generator=generator, device=device))
