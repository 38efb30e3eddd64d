"""A strategy for Flower's Message API that aggregates with any rule, or with a saved strategy.json."""

import inspect
import math
import os
from collections.abc import Callable, Iterable, Sequence
from logging import getLogger
from pathlib import Path
from typing import Any

try:
    from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
    from flwr.serverapp import Grid
    from flwr.serverapp.strategy import FedAvg, Result
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("the Flower strategy needs Flower: pip install 'byzgame[flower]'") from error
from torch import Tensor

from ...simulate import Rule, Server, parse_rule
from ...simulate.core.arrays import as_count
from ...simulate.core.state_dicts import MENDED, LayoutMismatch, StateDict
from ..io.recorder import record_round, start_recording
from ..io.strategy import SavedServer, mix_name, read_strategy
from .grid import replies_taken_singly
from .replies import GlobalModel, arrays_of, as_record, content_of, first_not_finite, median_metrics
from .root_training import RootTraining
from .server_update import ServerUpdate

_log = getLogger("flwr")


class RobustStrategy(FedAvg):
    """Flower's FedAvg, with the mean replaced by a `defense`: a strategy.json, a rule's name, or a rule.

    The rule is told that up to `f` replies a round may be Byzantine: by default the file's f, or else the
    most that the rule admits. If too few replies are valid for a given f, the model stays as it was. A mix is
    drawn from the operating system's randomness once the replies are in, and the draw is neither sent nor
    logged. Bad replies are dropped and counted; sample counts are ignored.

    The aggregate moves the model through an `optimizer` at a `server_learning_rate` that follows a
    `schedule`. They are named as in a study, and default to the file's, or else to a plain step.

    Rules that need clean data on the server take callbacks: `root_train_fn(arrays)` trains on that data as a
    client would and returns the weights, and `root_loss_fn(arrays)` returns the loss on it.
    `class_train_fn(arrays)` trains on each class of that data apart, and returns a list of the weights. With
    a `record` folder, every `record_every`-th round's updates are saved for `byzgame payoff --updates`. Other
    `options` are FedAvg's.
    """

    def __init__(
        self,
        defense: str | os.PathLike[str] | Rule,
        *,
        f: int | None = None,
        root_train_fn: Callable[[ArrayRecord], ArrayRecord] | None = None,
        root_loss_fn: Callable[[ArrayRecord], float] | None = None,
        class_train_fn: Callable[[ArrayRecord], Sequence[ArrayRecord]] | None = None,
        optimizer: str | None = None,
        server_learning_rate: float | None = None,
        schedule: str | None = None,
        record: str | os.PathLike[str] | None = None,
        record_every: int = 1,
        **options: Any,
    ) -> None:
        rule, saved_f, saved_server = _load(defense)
        self._update = ServerUpdate.of(saved_server, optimizer, server_learning_rate, schedule)
        self._root_training = RootTraining(rule, root_train_fn, class_train_fn)
        if rule.needs_root_loss and root_loss_fn is None:
            raise ValueError(f"{rule} needs the model's loss on clean data. Pass root_loss_fn.")
        if as_count(record_every, "record_every", math.inf) < 1:
            raise ValueError("record_every must be at least 1")
        self._f = saved_f if f is None else as_count(f, "f")
        # Flower starts a round as soon as this many nodes are connected.
        options.setdefault("min_train_nodes", max(2, rule.fewest_updates(1 if self._f is None else self._f)))
        for key in ("train_metrics_aggr_fn", "evaluate_metrics_aggr_fn"):
            options[key] = options.get(key) or median_metrics
        super().__init__(**options)
        self._server, self._root_loss_fn = Server(rule, optimizer=self._update.optimizer), root_loss_fn
        self._record, self._record_every = None if record is None else Path(record), record_every
        self._model: GlobalModel | None = None
        self._sampled = self._rounds = 0
        if self._record is not None:
            start_recording(self._record)

    def start(self, grid: Grid, *arguments: Any, **options: Any) -> Result:
        """Run the rounds. It takes what Flower's `Strategy.start` takes."""
        call = inspect.signature(super().start).bind(grid, *arguments, **options)
        call.apply_defaults()
        self._update.rounds = call.arguments["num_rounds"]
        self._server.state = self._server.state._replace(optimizer={})
        with replies_taken_singly(grid):
            result = super().start(grid, *arguments, **options)
        rounds = result.train_metrics_clientapp.values()
        if rounds and not any(metrics.get("model-updated") for metrics in rounds):
            _log.error("no round changed the model, so it is still untrained. The warnings above say why.")
        return result

    def summary(self) -> None:
        f = "the most that it admits" if self._f is None else self._f
        _log.info("\t├──> Defence: %s, with f = %s. Sample counts are ignored.", self._server.rule, f)
        _log.info("\t├──> Server optimiser: %s.", self._update)
        super().summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._model = GlobalModel(arrays)
        messages = list(super().configure_train(server_round, arrays, config, grid))
        self._sampled = len(messages)
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        model = self._model
        if model is None:
            raise ValueError("configure_train must come first: an update is measured from the weights sent")
        # Ties go to the first row, and a client must not win them by answering first.
        replies = sorted(replies, key=lambda reply: reply.metadata.src_node_id)
        if not replies and not self._sampled:
            return None, None
        rows, others, mismatched = model.layout.rows(len(replies)), [], []

        def read(reply: Message) -> RecordDict:
            try:
                others.append(model.read(arrays_of(reply), rows[len(others)]))
            except LayoutMismatch:
                mismatched.append(reply.metadata.src_node_id)
                raise
            return reply.content

        contents = _one_from_each_node("aggregate_train", replies, read)
        n, sampled = len(contents), max(self._sampled, len({each.metadata.src_node_id for each in replies}))
        _log.info("aggregate_train: %d valid replies from %d nodes", n, sampled)
        if 2 * len(set(mismatched)) > sampled:
            _log.error(
                "aggregate_train: most replies do not match the global model, so the initial arrays are "
                "probably at fault. Start from the keys, shapes and dtypes that a client sends back."
            )
        arrays = self._step(server_round, model, rows[:n], list(contents), others, self._f_for(n, sampled))
        metrics = self._metrics(self.train_metrics_aggr_fn, list(contents.values()), len(replies))
        metrics["model-updated"] = int(arrays is not None)
        # Given None, Flower would end a run in which no round counted with no model at all.
        return model.arrays if arrays is None else arrays, metrics

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        replies = list(replies)
        contents = list(_one_from_each_node("aggregate_evaluate", replies, content_of).values())
        return self._metrics(self.evaluate_metrics_aggr_fn, contents, len(replies)) if replies else None

    def _f_for(self, n: int, sampled: int) -> int:
        """A lost reply may be an honest client's, so an f that was given never falls."""
        if self._f is not None:
            return self._f
        rule, lost = self._server.rule, sampled - n
        f = min(rule.largest_f(sampled) or 0, (sampled - 1) // 2)
        # The most that the rule admits leaves no reply to spare. It may fall, but not so far as to trust all.
        for lower in range(f, max(0, f - lost - 1), -1) if lost <= f else ():
            if n >= rule.fewest_updates(lower):
                if lower < f:
                    _log.warning("aggregate_train: replies were lost and no f was given, so f = %d", lower)
                return lower
        return f

    def _step(
        self,
        server_round: int,
        model: GlobalModel,
        rows: Tensor,
        nodes: list[int],
        others: list[StateDict],
        f: int,
    ) -> ArrayRecord | None:
        server, stays = self._server, "aggregate_train: the model stays as it was, since "
        if len(rows) < (needed := server.rule.fewest_updates(f)):
            why = "%s needs %d valid replies when f = %d, and got %d"
            _log.warning(stays + why, server.rule, needed, f, len(rows))
            return None
        self._save(rows, nodes)
        server.f, medians, loss_fn = f, model.medians(others), self._root_loss_fn

        def root_loss(step: Tensor) -> float:
            assert loss_fn is not None
            weights = server.tried(*self._update.arguments(model.weights, step, server_round))
            return loss_fn(as_record(model.layout.restore(weights, medians)))

        known: dict[str, Any] = self._root_training.updates(model)
        known |= {"parameters": model.weights, "shapes": model.layout.shapes}
        step = server.aggregate(rows, clients=nodes, root_loss=root_loss if loss_fn else None, **known)
        unmoved = server.state
        weights = server.moved(*self._update.arguments(model.weights, step, server_round))
        for key in model.layout.mend_variances(weights, others, f):
            _log.warning("aggregate_train: " + MENDED, key)
        state = model.layout.restore(weights, medians)
        if (key := first_not_finite(state)) is not None:
            _log.warning(stays + "%r would overflow", key)
            server.state = unmoved
            return None
        return as_record(state)

    def _save(self, rows: Tensor, nodes: list[int]) -> None:
        # Counted here, since Flower's round numbers begin again with each `start`.
        self._rounds += 1
        if self._record is None or (self._rounds - 1) % self._record_every or len(rows) < 2:
            return
        try:
            record_round(self._record, self._rounds, rows, nodes)
        except OSError as error:
            _log.warning("aggregate_train: this round was not recorded: %s", error)

    def _metrics(
        self, combine: Callable[..., MetricRecord], contents: list[RecordDict], replies: int
    ) -> MetricRecord:
        metrics = MetricRecord()
        try:
            if contents:
                metrics = combine(contents, self.weighted_by_key)
        # A user's own function meets whatever a client chose to send.
        except Exception as error:
            _log.warning("the clients' metrics could not be combined: %.300r", error)
        metrics["valid-replies"], metrics["dropped-replies"] = len(contents), replies - len(contents)
        return metrics


def _one_from_each_node(
    stage: str, replies: list[Message], read: Callable[[Message], RecordDict]
) -> dict[int, RecordDict]:
    """What `read` makes of each node's first valid reply."""
    contents = {}
    for reply in replies:
        node = reply.metadata.src_node_id
        try:
            if node in contents:
                raise ValueError("that node has already replied")
            contents[node] = read(reply)
        except ValueError as error:
            _log.warning("%s: dropped the reply from node %s: %s", stage, node, error)
    return contents


def _load(defense: str | os.PathLike[str] | Rule) -> tuple[Rule, int | None, SavedServer | None]:
    if isinstance(defense, os.PathLike) or (isinstance(defense, str) and defense.lower().endswith(".json")):
        saved = read_strategy(Path(defense))
        return parse_rule(mix_name(saved.mix)), saved.f, saved.server
    return parse_rule(defense), None, None
