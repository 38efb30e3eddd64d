"""Train one setting in ByzFL and in byzgame, seed by seed: python beside_byzfl.py"""

import itertools
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from torch.utils.data import DataLoader, TensorDataset

from byzgame.analysis.results.intervals import mean_intervals
from byzgame.simulate.engine.run import Training
from byzgame.simulate.models.built_in import Model
from byzgame.simulate.training.federation import Federation
from byzgame.study.planning.plan import PointPlan, make_plans
from byzgame.study.planning.study_file import parse_study

HERE = Path(__file__).resolve().parent
N, F, SEEDS = 20, 3, 10
STUDY = {
    "data": {"name": "fashion-mnist", "downscale": 4, "split": "dirichlet(0.5)", "root_samples": 0},
    "model": {"name": "mlp(hidden=[24])"},
    "federation": {"clients": N, "byzantine": F},
    "training": {"rounds": 200, "learning_rate": 0.2, "momentum": 0.9, "batch_size": 32, "evaluations": 1},
}
# Our name for each rule, and ByzFL's for the same rule and its pre-aggregators.
RULES = {
    "median": ("Median", []),
    "trmean": ("TrMean", []),
    f"multi_krum(neighbours={N - F - 1})": ("MultiKrum", []),
    "nnm(trmean)": ("TrMean", ["NNM"]),
}
ATTACKS = {
    "alie(z=-1.5)": ("ALittleIsEnough", {"tau": 1.5}),
    "ipm(epsilon=2)": ("InnerProductManipulation", {"tau": 2.0}),
    "ipm(epsilon=1)": ("SignFlipping", {}),
}
# ByzFL as it comes, and with one and then both of the things that we do otherwise.
PEERS = {"byzfl": (), "byzfl_our_start": ("start",), "byzfl_our_batches": ("start", "batches")}


@cache
def plan() -> PointPlan:
    return make_plans(parse_study(STUDY), HERE)[0]


def in_byzgame(trial: Federation, rule: str, attack: str) -> float:
    run = Training(trial, rule, attack)
    while not run.finished:
        run.step()
    return 100 * run.result().curve["test_accuracy"].iloc[-1]


def in_byzfl(trial: Federation, rule: str, attack: str, ours: tuple[str, ...]) -> float:
    """ByzFL's own clients, attacker and server, on our shards and from our first model.

    With our "start", each client's momentum starts at its first gradient, and not at zero.
    With our "batches", it trains on the very samples that our client draws.
    """
    sys.path.insert(0, str(HERE.parents[1] / "benchmarks"))
    from peers import byzfl

    framework, data, setting = byzfl("fed_framework"), plan().dataset, trial.setting
    model = Model.parse(setting.model)
    framework.models.ours = lambda: model.build(data.shape, data.classes, trial.stream.child("model"))
    inputs, labels = torch.from_numpy(data.standardised[0]), torch.from_numpy(data.train_labels)
    shared = {"model_name": "ours", "device": "cpu"}
    client = {"loss_name": "CrossEntropyLoss", "LabelFlipping": False, "nb_labels": data.classes}
    client |= {"momentum": setting.momentum, "store_per_client_metrics": False}
    shards = (TensorDataset(inputs[shard], labels[shard]) for shard in trial.shards[: trial.honest])
    loaders = (DataLoader(shard, setting.batch_size, shuffle=True) for shard in shards)
    if "batches" in ours:
        drawn = [trial.batch(np.arange(trial.honest), number, 0) for number in range(setting.rounds)]
        loaders = (DataLoader([(x[own], y[own]) for x, y in drawn], None) for own in range(trial.honest))
    clients = [framework.Client(shared | client | {"training_dataloader": each}) for each in loaders]

    def with_f(name: str) -> dict[str, object]:
        return {"name": name, "parameters": {"f": F}}

    (aggregator, before), (attack_name, strength) = RULES[rule], ATTACKS[attack]
    options = {"aggregator_info": with_f(aggregator), "pre_agg_list": list(map(with_f, before))}
    options |= {"optimizer_name": "SGD", "learning_rate": setting.learning_rate, "weight_decay": 0.0}
    options |= {"milestones": [], "learning_rate_decay": 1.0}
    server = framework.Server(
        shared | options | {"test_loader": DataLoader(TensorDataset(*trial.test), 1000)}
    )
    attacker = framework.ByzantineClient({"name": attack_name, "f": F, "parameters": strength})
    for number in range(setting.rounds):
        for each in clients:
            each.set_model_state(server.get_dict_parameters())
            each.compute_gradients()
            if "start" in ours and number == 0:
                each.momentum_gradient.copy_(each.get_flat_gradients())
        honest = [each.get_flat_gradients_with_momentum() for each in clients]
        server.update_model_with_gradients(honest + attacker.apply_attack(honest))
    return 100 * server.compute_test_accuracy()


def measure(seed: int) -> list[dict[str, object]]:
    torch.set_num_threads(1)
    trial, rows = Federation(plan().dataset, plan().setting, seed), []
    for rule, attack in itertools.product(RULES, ATTACKS):
        row = {"rule": rule, "attack": attack, "seed": seed, "byzgame": in_byzgame(trial, rule, attack)}
        for column, ours in PEERS.items():
            torch.manual_seed(seed)
            row[column] = in_byzfl(trial, rule, attack, ours)
        rows.append(row)
    return rows


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    keys, trainers = ["rule", "attack"], ["byzgame", *PEERS]
    overall = runs.groupby("seed")[trainers].mean().assign(rule="all", attack="all")
    runs = pd.concat([runs, overall])
    table = runs.groupby(keys, sort=False)[trainers].mean()
    for peer in PEERS:
        gaps = mean_intervals(runs.assign(gap=runs["byzgame"] - runs[peer]), keys, "gap")
        table = table.join(gaps[["mean", "low", "high"]].add_prefix(f"over_{peer}_"))
    return table.reset_index()


if __name__ == "__main__":
    # Imported by name, so that the workers can find its cached functions.
    import beside_byzfl

    seeds = Parallel(n_jobs=-1)(delayed(beside_byzfl.measure)(seed) for seed in range(SEEDS))
    runs = pd.DataFrame(itertools.chain.from_iterable(seeds))
    (HERE / "tables").mkdir(exist_ok=True)
    for name, table in (("byzfl-runs", runs), ("byzfl", summary(runs))):
        table.to_csv(HERE / f"tables/{name}.csv", index=False, float_format="%.2f")
