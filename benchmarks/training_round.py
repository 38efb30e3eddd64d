"""A whole training round under tuned ALIE against the trimmed mean: clients, attack, rule and step."""

from functools import partial

import numpy as np
import torch
from measure import comparison, print_table, require, seconds, verdict
from peers import byzfl, installed
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader, TensorDataset
from workloads import H, N, federation, images

from byzgame.simulate.engine.footprint import runs_at_once
from byzgame.simulate.engine.run import Training
from byzgame.simulate.models.built_in import Model

RULE, ATTACK = "trmean", "she(trmean, direction='std')"
BEST = "deskew(history_filter)"
TARGETS = {"mlp": 60, "lenet5": 8}


def initial_module(trial):
    data = images()
    module = Model.parse(trial.setting.model).build(data.shape, data.classes, trial.stream.child("model"))
    return module.to(trial.device)


class PeerTraining:
    """ByzFL's clients and server, with our network and our clients' data, as its own benchmark drives them.

    On the NumPy path the attack and the rule get arrays; clients and model stay in torch.
    """

    def __init__(self, trial, numpy=False, loaders=None):
        framework, rules, setting = byzfl("fed_framework"), byzfl("aggregators"), trial.setting
        framework.models.shared_network = lambda: initial_module(trial)
        shared = {"model_name": "shared_network", "device": str(trial.device)}
        client = {"loss_name": "CrossEntropyLoss", "LabelFlipping": False, "nb_labels": 10}
        client |= {"momentum": setting.momentum, "store_per_client_metrics": False}
        loaders = loaders or [self._loader(shard, setting.batch_size) for shard in trial.shards[: N - H]]
        self.clients = [framework.Client(shared | client | {"training_dataloader": each}) for each in loaders]
        server = {"optimizer_name": "SGD", "learning_rate": setting.learning_rate, "weight_decay": 0.0}
        server |= {
            "milestones": [],
            "learning_rate_decay": 1.0,
            "test_loader": loaders[0],
            "pre_agg_list": [],
        }
        server |= {"aggregator_info": {"name": "TrMean", "parameters": {"f": H}}}
        self.server = framework.Server(shared | server)
        self.attack = byzfl("attacks.attacks").Optimal_ALittleIsEnough(rules.TrMean(H), [], H)
        if numpy:
            in_torch = self.server.aggregate
            self.server.aggregate = lambda rows: torch.from_numpy(in_torch(rows)).float()
        self._convert = torch.Tensor.numpy if numpy else torch.Tensor.detach

    @staticmethod
    def _loader(shard, batch_size):
        data = TensorDataset(
            *(torch.from_numpy(a[shard]) for a in (images().standardised[0], images().train_labels))
        )
        return DataLoader(data, batch_size, shuffle=True)

    def step(self):
        for client in self.clients:
            client.compute_gradients()
        honest = [self._convert(client.get_flat_gradients_with_momentum()) for client in self.clients]
        self.server.update_model_with_gradients(honest + [self.attack(honest)] * H)
        for client in self.clients:
            client.set_model_state(self.server.get_dict_parameters())


def check(trial):
    """From the same batches, the clients' gradients agree, and our attack moves the step at least as far."""
    inputs, labels = trial.batch(np.arange(N - H), 0, 0)
    loaders = [
        DataLoader(TensorDataset(*batch), len(labels[0])) for batch in zip(inputs, labels, strict=True)
    ]
    peer, ours = PeerTraining(trial, loaders=loaders), Training(trial, RULE, ATTACK, evaluate=False)
    peer.step()
    ours.step()
    gradients = torch.stack([client.get_flat_gradients() for client in peer.clients])
    require(
        (ours.state.kept["clients"].rows[: N - H] - gradients).norm() < 1e-2 * gradients.norm(),
        "gradients agree",
    )
    start, rate = trial.network.initial, trial.setting.learning_rate
    # ByzFL's momentum starts from zero, so its first update is a fraction of the gradient.
    theirs = (start - parameters_to_vector(peer.server.model.parameters())) / (1 - trial.setting.momentum)
    harm = [(step / rate - gradients.mean(0)).square().sum() for step in (start - ours.parameters, theirs)]
    require(harm[0] >= 0.99 * harm[1], "the attack reaches 99% of ByzFL's α")


def floor(trial):
    """Plain torch on all the samples as one batch, in the faster of its two memory layouts."""
    inputs, labels = (part.flatten(0, 1) for part in trial.batch(np.arange(N), 0, 0))
    layouts = (torch.contiguous_format, torch.channels_last)
    modules = [initial_module(trial).to(memory_format=layout) for layout in layouts]
    return min(seconds(lambda m=module: cross_entropy(m(inputs), labels).backward()) for module in modules)


def compare(device):
    for model, target in TARGETS.items():
        trial = federation(model, device)
        check(trial)
        peers = {"torch": PeerTraining(trial).step}
        if trial.device.type == "cpu":
            peers["NumPy"] = PeerTraining(trial, numpy=True).step
        ours = Training(trial, RULE, ATTACK, evaluate=False).step
        yield comparison(f"training round, {model}", ours, peers, target, floor(trial), device)


def batch_of(model, device, rule=RULE, attack=ATTACK, most=32):
    """As many seeds as fit, once their round has been recorded."""
    seeds = range(min(most, runs_at_once(federation(model, device))))
    runs = [Training(federation(model, device, seed=seed), rule, attack, evaluate=False) for seed in seeds]
    for _ in range(2):
        Training.step_together(runs)
    return runs


def compare_batch(device):
    """One round of many runs. ByzFL has no way to share a pass between runs, so it takes them in turn."""
    runs, peers = batch_of("lenet5", device), {}
    if installed("byzfl"):
        peer = PeerTraining(runs[0].federation)
        peers["torch"] = lambda: [peer.step() for _ in runs]
    work, least = f"a round of {len(runs)} lenet5 runs", len(runs) * floor(runs[0].federation)
    return comparison(work, partial(Training.step_together, runs), peers, 30, least, device, runs=1)


def throughput(device, rounds=20):
    for rule, attack in (("mean", "none"), (RULE, ATTACK), (BEST, f"lookahead({BEST})")):
        runs = batch_of("lenet5", device, rule, attack)
        rate = (
            len(runs)
            * rounds
            / seconds(lambda r=runs: [Training.step_together(r) for _ in range(rounds)], least=1)
        )
        found = {"rule": rule, "attack": attack, "runs": len(runs), "run-rounds a second": f"{rate:,.0f}"}
        yield found | {"aim": verdict("1,000", rate >= 1000)}
        del runs


if __name__ == "__main__":
    print_table("A training round", list(compare("cpu")))
