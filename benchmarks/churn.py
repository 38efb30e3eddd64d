"""Whether a Flower server's memory and time stay flat while its nodes come and go, and what new ids gain."""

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

NODES, REPLACED, ROUNDS, BLOCK, COORDINATES = 100, 10, 5_000, 1_000, 100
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

    def get_node_ids(self):
        return self.ids.tolist()

    def send_and_receive(self, messages, timeout=None):
        if not messages:
            return []
        updates = self.random.normal(1, 1, (NODES, COORDINATES)).astype(np.float32) / 100
        weights = messages[0].content["arrays"]["w"].numpy() - updates
        self.ids[self.random.choice(NODES, REPLACED, replace=False)] = self.newest + np.arange(REPLACED)
        self.newest += REPLACED
        contents = (RecordDict({"arrays": ArrayRecord({"w": Array(own)})}) for own in weights)
        return [Message(content, reply_to=each) for content, each in zip(contents, messages, strict=True)]


def long_run(folder):
    """With the state saved and the log written after every round."""
    rows, state, last = [], folder / "server.safetensors", [time.process_time()]

    def measure(round, _):
        if round % BLOCK == 0:
            seconds, last[0] = time.process_time() - last[0], time.process_time()
            rows.append(
                {"rounds": f"to {round:,}", "processor time for a round": f"{1000 * seconds / BLOCK:.1f} ms"}
            )
            rows[-1]["memory of the process"] = f"{psutil.Process().memory_info().rss / 1e6:.0f} MB"
            rows[-1]["clients remembered"] = len(Server.load(state).state_dict()["clients"])
            rows[-1]["state file"] = f"{state.stat().st_size / 1e6:.1f} MB"

    strategy = RobustStrategy("history_filter", f=10, state=folder, on_round=measure, fraction_evaluate=0.0)
    with mock.patch.multiple(TaskIdentity, _task_id=1, _run_id=1, _node_id=1):
        strategy.start(ChangingNodes(), ArrayRecord({"w": Array(np.zeros(COORDINATES, np.float32))}), ROUNDS)
    return rows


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
    print_table("The bias that gets through", list(new_ids()))
    with tempfile.TemporaryDirectory() as scratch:
        print_table(f"{REPLACED} of {NODES} nodes are replaced in each round", long_run(Path(scratch)))
