"""RFA on sorted data, with the bucketing paper's own mimic and network: python authors_setting.py"""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import nn

from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.federation import Federation
from byzgame.study.papers.paper_file import read_paper_file
from byzgame.study.planning.plan import make_plans
from byzgame.study.planning.study_file import parse_study

HERE = Path(__file__).resolve().parent
# A run of the paper's network takes a hundred times as long as one of ours.
SEEDS = {"mlp": 8, "paper": 1}


def authors_mimic(honest: torch.Tensor, state: dict[str, Any]) -> torch.Tensor:
    """Copy the client that lies furthest ahead, in the first round, after one step of the power method."""
    if "client" not in state:
        centred = honest - honest.mean(0)
        direction = centred @ torch.randn_like(honest[0]) @ centred
        state["client"] = (honest @ direction).argmax()
    return honest[state["client"]]


def papers_network() -> nn.Module:
    """The layers of `bucketing_net`, with PyTorch's own initial weights."""
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.MaxPool2d(2), nn.Dropout2d(0.25)),
        *(nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10)),
    )


def start(model: str, seed: int) -> Training:
    study = read_paper_file(HERE / "bucketing/study.toml")[1][-1].content
    if model == "paper":
        study = {key: value for key, value in study.items() if key != "model"}
    (plan,) = make_plans(parse_study(study), HERE, None, papers_network if model == "paper" else None)
    return Training(Federation(plan.dataset, plan.setting, seed), "rfa(steps=8)", authors_mimic)


def late_accuracy(run: Training) -> float:
    while not run.finished:
        run.step()
    return 100 * run.result().curve.query("round >= 0.8 * round.max()")["test_accuracy"].mean()


if __name__ == "__main__":
    rows = []
    for model, seeds in SEEDS.items():
        for seed in range(seeds):
            rows.append({"model": model, "seed": seed, "accuracy": late_accuracy(start(model, seed))})
            pd.DataFrame(rows).to_csv(HERE / "tables/authors-setting.csv", index=False, float_format="%.1f")
