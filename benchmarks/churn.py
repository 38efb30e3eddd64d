"""Whether a Flower server's memory and time stay flat while its nodes come and go, and what new ids gain."""

import argparse
import logging
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
from flwr.app import Array, ArrayRecord, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from measure import print_table

from byzgame.simulate import Server
from byzgame.study.flower import RobustStrategy

NODES, REPLACED, COORDINATES = 100, 10, 100
RULES = (
    "history_filter",
    "deskew(history_filter)",
    "foolsgold",
    "centered_clipping",
    "hedge(foolsgold, median)",
)


class ChangingNodes:
    """They answer in this process. After each round, some of them leave for good and new ones join."""

    def __init__(self):
        self.random, self.ids, self.newest = np.random.default_rng(0), np.arange(NODES), NODES
        # Packing a reply costs more than the server's work on it, so the nodes draw from a stock.
        stock = self.random.normal(size=(20 * NODES, COORDINATES)).astype(np.float32)
        self.stock = [RecordDict({"arrays": ArrayRecord({"w": Array(weights)})}) for weights in stock]

    def get_node_ids(self):
        return self.ids.tolist()

    def change(self):
        self.ids[self.random.choice(NODES, REPLACED, replace=False)] = self.newest + np.arange(REPLACED)
        self.newest += REPLACED

    def send_and_receive(self, messages, timeout=None):
        if messages:
            self.change()
        drawn = self.random.choice(len(self.stock), len(messages), replace=False)
        return [
            Message(self.stock[place], reply_to=each) for place, each in zip(drawn, messages, strict=True)
        ]


class Gauge:
    """Prints what the server holds, and what a round has cost, after each fifth of the rounds."""

    def __init__(self, rounds, state):
        self.block, self.state, self.since = rounds // 5, state, time.process_time()

    def __call__(self, round, _=None):
        if round % self.block == 0:
            seconds, memory = time.process_time() - self.since, psutil.Process().memory_info().rss
            clients, size = len(Server.load(self.state).state_dict()["clients"]), self.state.stat().st_size
            print(
                f"to round {round:,}: {1000 * seconds / self.block:.1f} ms of processor time a round, "
                f"{memory / 1e6:.0f} MB, {clients} clients remembered in {size / 1e6:.1f} MB",
                flush=True,
            )
            self.since = time.process_time()


def in_flower(folder, rounds):
    """With the state saved and the log written after every round."""
    gauge = Gauge(rounds, folder / "server.safetensors")
    strategy = RobustStrategy("history_filter", f=10, state=folder, on_round=gauge, fraction_evaluate=0.0)
    with mock.patch.multiple(TaskIdentity, _task_id=1, _run_id=1, _node_id=1):
        strategy.start(ChangingNodes(), ArrayRecord({"w": Array(np.zeros(COORDINATES, np.float32))}), rounds)


def alone(folder, rounds):
    """A `Server` that is saved only to be measured."""
    server, nodes, gauge = Server("history_filter", f=10), ChangingNodes(), Gauge(rounds, folder / "server")
    for round in range(1, rounds + 1):
        server.aggregate(nodes.random.normal(size=(NODES, COORDINATES)), clients=nodes.ids)
        nodes.change()
        if round % gauge.block == 0:
            server.save(gauge.state)
        gauge(round)


def bias_let_through(rule, bias, renewed, remembers=True):
    """The mean error along the bias in rounds 21 to 60. Of 20 clients, 4 add it to honest updates."""
    random, server, errors = np.random.default_rng(0), Server(rule, f=4, seed=0), []
    signal, direction = np.linalg.qr(random.normal(size=(200, 2)))[0].T
    for round in range(60):
        rows = 3 * signal + random.normal(size=(20, 200))
        roots = 3 * signal + random.normal(size=(3, 200))
        rows[16:] += bias * direction
        ids = np.arange(20) + 20 * round * (np.arange(20) >= 20 - renewed)
        output = (server if remembers else Server(rule, f=4, seed=round)).aggregate(
            rows, clients=ids, class_roots=roots
        )
        errors.append((output - rows[:16].mean(0)) @ direction)
    return np.mean(errors[20:])


def new_ids():
    ways = {"lasting ids": (0, True), "attackers renew theirs": (4, True), "all are new": (20, True)}
    for rule in ("mean", *RULES):
        for bias in (3, 10):
            found = {
                way: bias_let_through(rule, bias, *how)
                for way, how in (ways | {"no memory": (0, False)}).items()
            }
            yield {"rule": f"`{rule}`", "bias": bias} | {way: f"{each:z.2f}" for way, each in found.items()}


if __name__ == "__main__":
    for name in ("flwr", "byzgame"):
        logging.getLogger(name).setLevel(logging.ERROR)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("bias", "server", "flower"))
    parser.add_argument("--rounds", type=int, default=5_000)
    options = parser.parse_args()
    if options.what == "bias":
        print_table("The bias that gets through", list(new_ids()))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            (alone if options.what == "server" else in_flower)(Path(scratch), options.rounds)
