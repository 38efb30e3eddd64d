"""The names by which an operator knows the nodes. A node's own word on who it is counts for nothing."""

from collections import Counter
from collections.abc import Iterable, Mapping


def checked_names(names: Mapping[int, str] | None) -> Mapping[int, str]:
    """The very mapping, so that its owner can add nodes while the server runs."""
    if names is None:
        return {}
    if not (isinstance(names, Mapping) and all(isinstance(node, int) for node in names)):
        raise ValueError('names must lead from each node\'s id, as a number, to its name: {4711: "Oslo"}')
    return names


def names_among(nodes: Iterable[int], names: Mapping[int, str]) -> dict[int, str]:
    """Each on one line. Nodes that share a name in one round are told apart by their ids."""
    given = {node: " ".join(str(names.get(node) or "").split()) for node in nodes}
    times = Counter(given.values())
    return {node: name if times[name] == 1 else f"{name} {node}" for node, name in given.items() if name}
