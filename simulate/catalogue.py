"""What is on offer, by name."""

from .attacks import Attack
from .core.names import Named
from .data.backdoor import Trigger
from .data.named import DATASETS
from .data.splits import Split
from .data.task import Loss, Metric
from .models.built_in import Model
from .models.pretrained import Lora
from .optimization.optimizers import ServerOptimizer
from .optimization.schedules import RateSchedule
from .rules import Rule


def catalogue() -> dict[str, dict[str, str]]:
    """For each kind of thing, its names and a line on each."""
    listed = {
        "losses" if family is Loss else f"{family.kind}s": {
            name: _line(member) for name, member in sorted(family.registry.items())
        }
        for family in (Rule, Attack, Model, Split, Metric, Loss, ServerOptimizer, RateSchedule, Trigger)
    }
    listed["models"][Lora.name] = Lora.summary()
    return listed | {"datasets": dict(DATASETS)}


def _line(member: type[Named]) -> str:
    alone = f" On a GPU it goes run by run, since {member.RUN_BY_RUN}." if member.RUN_BY_RUN else ""
    return member.summary() + alone
