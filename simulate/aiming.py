"""A tuned attack knows the channel, and aims at the server's stages and its rule as one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .attacks import Attack
from .attacks.base import Forgery
from .attacks.scene import Scene
from .rules.base import Memory, Rule


def forged_through_channel(attack: Attack, scene: Scene, memory: Memory) -> Forgery:
    channel = scene.round.channel
    target = attack.target() if channel else None
    if not target or (whole := channel.around(target)) is target:
        return attack.forge(scene, memory)
    # A rule's memory is kept under its place, which each wrapper moves one step down.
    own, place = scene.context(), ".wrapped" * [*whole.parts()].index(target)
    memories = {place + key: each for key, each in own.memories.items()}
    known = Scene(
        replace(scene.round, channel=channel.unpooled(scene.n)), scene.h, scene.f, own.stream, memories
    )
    known.first_plans = scene.first_plans
    return _with_rules(attack, channel.around).forge(known, memory)


def _with_rules(attack: Attack, change: Callable[[Rule], Rule]) -> Attack:
    def changed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        if isinstance(value, Attack):
            return _with_rules(value, change)
        return change(value) if isinstance(value, Rule) else value

    return attack.unchecked(**{key: changed(value) for key, value in vars(attack).items()})
