"""A Flower server with or without a defence."""

import json
from pathlib import Path

from flwr.app import Context, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from . import model

app = ServerApp()


def root_training(images, labels):
    """The server trains as a client does: on all its clean data, and on each class of it."""

    def train(arrays, rows=slice(None)):
        return model.pack(*model.train(*model.unpack(arrays), images[rows], labels[rows]))

    return {
        "root_train_fn": train,
        "class_train_fn": lambda arrays: [train(arrays, labels == label) for label in sorted(set(labels))],
    }


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    options = {"min_train_nodes": config["nodes"], "fraction_evaluate": 0.0}
    if config["defense"]:
        from byzgame.study.flower import RobustStrategy

        if config["root-data"]:
            options |= root_training(*model.load(config["root-data"]))
        folders = {key: config[key] or None for key in ("record", "state")}
        strategy = RobustStrategy(config["defense"], **folders, **options)
    else:
        strategy = FedAvg(**options)

    test_data = model.load(config["test-data"])

    def evaluate(server_round, arrays):
        return MetricRecord({"accuracy": model.accuracy(*model.unpack(arrays), *test_data)})

    result = strategy.start(grid, model.pack(*model.untrained()), config["rounds"], evaluate_fn=evaluate)
    accuracies = [metrics["accuracy"] for metrics in result.evaluate_metrics_serverapp.values()]
    Path(config["accuracies"]).write_text(json.dumps(accuracies))
