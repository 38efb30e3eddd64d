import logging

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.supercore.task_identity import TaskIdentity


class Sites:
    """Nodes with the ids from 1 that answer in this process. `update(node, round, weights)` may give None."""

    def __init__(self, count, update, d=50, mod=None):
        self.ids, self.update, self.mod, self.asked = list(range(1, count + 1)), update, mod, []
        self.initial = self.record(np.zeros(d))

    @staticmethod
    def record(weights):
        return ArrayRecord({"w": Array(np.asarray(weights, np.float32))})

    def get_node_ids(self):
        return self.ids

    def send_and_receive(self, messages, timeout=None):
        return [self.mod(each, None, self.answer) if self.mod else self.answer(each) for each in messages]

    def answer(self, message, context=None):
        arrays, node = message.content["arrays"], message.metadata.dst_node_id
        self.asked.append((round := message.content["config"]["server-round"], node))
        if (update := self.update(node, round, weights := arrays["w"].numpy())) is None:
            return Message(Error(2, "out of memory"), reply_to=message)
        sent = ArrayRecord(dict(arrays) | dict(self.record(weights - update)))
        return Message(
            RecordDict({"arrays": sent, "metrics": MetricRecord({"num-examples": 1})}), reply_to=message
        )

    def train(self, strategy, rounds=1, **options):
        """The final weights. Flower's result stays in `result`."""
        strategy.fraction_evaluate = 0.0
        self.result = strategy.start(self, self.initial, rounds, **options)
        return self.result.arrays["w"].numpy()


@pytest.fixture
def sites(monkeypatch, caplog):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
    caplog.set_level(logging.WARNING, "flwr")
    return Sites
