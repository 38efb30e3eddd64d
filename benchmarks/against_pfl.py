"""FedAvg with one local epoch of LeNet5, in byzgame and in pfl's simulator."""

import contextlib
import io
import time

import numpy as np
import torch
from measure import print_table, require, verdict
from peers import installed
from torch.nn.functional import cross_entropy
from training_round import initial_module
from workloads import images

from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

TARGET, SEEDS = 3, (0, 1, 2)
# Each client holds 320 images, which are ten batches.
SETTING = Setting(
    model="lenet5",
    **{"clients": 168, "byzantine": 0, "sampled": 40, "f": 0, "root_samples": 0, "validation_share": 0.104},
    **{"rounds": 12, "local_steps": 10, "learning_rate": 0.05, "momentum": 0.0},
)


def ours(trial):
    run, start = Training(trial, "fedavg", "none", evaluate=False), time.perf_counter()
    while not run.finished:
        run.step()
    return time.perf_counter() - start, trial.network.outputs(run.parameters, trial.test[0], run.buffers)


def theirs(trial):
    """The same initial model, shards and sampled clients. pfl evaluates nobody after the first round."""
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.model.pytorch import PyTorchModel

    module, setting = initial_module(trial), trial.setting
    module.loss = lambda inputs, labels: cross_entropy(module(inputs), labels.long())
    module.metrics = lambda *_, **__: {}
    shards = [trial.data.samples_at(shard) for shard in trial.shards[: setting.clients]]
    sampled = iter(np.concatenate([trial.sample(round) for round in range(setting.rounds)]))
    clients = FederatedDataset(lambda client: Dataset(shards[client]), lambda: next(sampled))
    model = PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=1.0))
    rounds = NNAlgorithmParams(setting.rounds, setting.rounds + 1, setting.n, 0)
    local = NNTrainHyperParams(
        local_num_epochs=1, local_learning_rate=setting.learning_rate, local_batch_size=setting.batch_size
    )
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        FederatedAveraging().run(
            rounds, SimulatedBackend(clients, None), model, local, NNEvalHyperParams(None)
        )
    seconds = time.perf_counter() - start
    with torch.no_grad():
        return seconds, module(trial.test[0])


def row():
    require(installed("pfl"), "pfl is installed, as `make bench` does it")
    found = {ours: [], theirs: []}
    for seed in SEEDS:
        trial = Federation(images(), SETTING, seed)
        for side, results in found.items():
            seconds, outputs = side(trial)
            results.append((seconds, 100 * float((outputs.argmax(1) == trial.test[1]).double().mean())))
    (own, own_accuracy), (peer, peer_accuracy) = (
        (np.median(np.array(each)[:, 0]), np.array(each)[:, 1].mean()) for each in found.values()
    )
    require(abs(own_accuracy - peer_accuracy) < 1.5, f"equal accuracy: {own_accuracy} and {peer_accuracy}")
    return {
        "work": f"{SETTING.rounds} rounds of FedAvg",
        "byzgame": f"{own:.1f} s, {own_accuracy:.1f}% right",
        "pfl": f"{peer:.1f} s, {peer_accuracy:.1f}% right",
        "ratio": f"{peer / own:.1f}×",
        "target": verdict(f"{TARGET}×", peer >= TARGET * own),
    }


if __name__ == "__main__":
    print_table("Against pfl", [row()])
