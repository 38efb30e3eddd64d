"""A whole training round under tuned ALIE against the trimmed mean: clients, attack, rule and step."""

import numpy as np
import torch
from measure import comparison, ms, print_table, require, seconds
from peers import byzfl, installed
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader, TensorDataset
from workloads import H, N, federation, images

from byzgame.simulate.models.built_in import Model
from byzgame.simulate.training.lockstep import runs_at_once, step_together
from byzgame.simulate.training.run import Training

RULE, ATTACK = "trmean", "she(trmean, direction='std')"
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
    require((ours.clients.kept[: N - H] - gradients).norm() < 1e-2 * gradients.norm(), "gradients agree")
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


def compare_grid(device, runs=32):
    """One round of many runs. ByzFL has no way to share a pass between runs, so it takes them in turn."""
    trial = federation("lenet5", device)
    grid, together = (
        [Training(trial, RULE, ATTACK, evaluate=False) for _ in range(runs)],
        runs_at_once(trial),
    )

    def ours():
        for first in range(0, runs, together):
            step_together(grid[first : first + together])

    peers = {}
    if installed("byzfl"):
        peer = PeerTraining(trial)
        peers["torch"] = lambda: [peer.step() for _ in range(runs)]
    return comparison(f"a round of {runs} lenet5 runs", ours, peers, 30, runs * floor(trial), device, runs=1)


def stacking_gain(device, runs=32):
    """Runs that differ in their seeds, advanced together and in turn."""
    trials = [federation("mlp", device, seed=seed) for seed in range(runs)]
    grid = [Training(trial, RULE, ATTACK, evaluate=False) for trial in trials]
    together, in_turn = seconds(lambda: step_together(grid)), seconds(lambda: [run.step() for run in grid])
    return {"work": f"a round of {runs} seeds of mlp", "together": ms(together), "in turn": ms(in_turn)}


if __name__ == "__main__":
    print_table("A training round", list(compare("cpu")))
