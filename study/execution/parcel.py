"""A task packed for a worker, without the large things that many tasks share and that are sent only once."""

import io
import pickle
from dataclasses import dataclass
from typing import Any

from ...simulate.core.in_memory.snapshot import Snapshot
from ...simulate.core.source_file import Plugin
from ...simulate.data.dataset import Dataset
from ...simulate.models.user_model import UserModel
from .tasks import Reply, Task, perform

# Data sets, models and users' code, by their id. A sender holds on to each, so that no id is used again.
Shared = dict[int, Any]


@dataclass(frozen=True)
class Parcel:
    content: bytes

    @classmethod
    def pack(cls, task: Task, dataset: Dataset) -> tuple["Parcel", Shared]:
        """The parcel, and the things that it only refers to."""
        stream, shared = io.BytesIO(), {}

        class Packer(pickle.Pickler):
            def persistent_id(self, part: Any) -> int | None:
                if type(part) in (Dataset, UserModel, Plugin, Snapshot):
                    return id(shared.setdefault(id(part), part))

        Packer(stream).dump((task, dataset))
        return cls(stream.getvalue()), shared

    def perform(self, shared: Shared, device: str) -> Reply:
        class Unpacker(pickle.Unpickler):
            def persistent_load(self, key: Any) -> Any:
                return shared[key]

        task, dataset = Unpacker(io.BytesIO(self.content)).load()
        return perform(task, dataset, device)
