"""Flower's grid, kept from raising on a reply that it cannot unpack, and watched while nodes are sampled."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from flwr.app import Error, Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid


class WatchedGrid:
    """Stands in for a grid, and notes which nodes were `connected` when it was last asked."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self.connected = grid, list[int]()

    def get_node_ids(self) -> list[int]:
        self.connected = list(self._grid.get_node_ids())
        return list(self.connected)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)


@contextmanager
def replies_taken_singly(grid: Grid) -> Iterator[None]:
    """Flower unpacks replies in batches, where one bad reply raises and loses the rest.

    It does so inside the grid's own waiting loop, so the two methods that the loop calls are wrapped.
    """
    kind, sent = type(grid), {}

    def push(messages: Iterable[Message]) -> Iterable[str]:
        messages = list(messages)
        keys = [key for key in kind.push_messages(grid, messages) if key]
        sent.clear()
        sent.update((message.metadata.message_id, message) for message in messages)
        return keys

    def pull(message_ids: Iterable[str]) -> Iterable[Message]:
        return [reply for key in message_ids for reply in pull_one(key)]

    def pull_one(key: str) -> Iterable[Message]:
        if key not in sent:
            return kind.pull_messages(grid, [key])
        try:
            replies = kind.pull_messages(grid, [key])
            # Addressed anew, since the sender that a reply names is only the client's word.
            return [Message(r.error if r.has_error() else r.content, reply_to=sent[key]) for r in replies]
        # Whatever a client's bytes can make a parser raise.
        except Exception as error:
            reason = f"Flower cannot unpack it: {error!r}"
            return [Message(Error(ErrorCode.UNKNOWN, reason), reply_to=sent[key])]

    grid.push_messages, grid.pull_messages = push, pull
    try:
        yield
    finally:
        del grid.push_messages, grid.pull_messages
