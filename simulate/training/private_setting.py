"""The terms of privacy, checked against a federation and accounted for over its rounds."""

from dataclasses import replace

from ..privacy.terms import Privacy
from .setting import Setting


def with_privacy(setting: Setting, privacy: Privacy) -> tuple[Setting, Privacy | None]:
    """The setting with the stages that the terms ask for, and the terms with both their noise and their ε."""
    if privacy.noise is not None and privacy.epsilon is not None:
        raise ValueError("give privacy.noise or privacy.epsilon, not both: each follows from the other")
    if not (privacy.clip or privacy.secure_sum > 1):
        return setting, None
    if setting.client_algorithm.ENFORCED:
        raise ValueError(f"{setting.client_algorithm.name} sends only signs, so it cannot go with [privacy]")
    if setting.n % privacy.secure_sum:
        raise ValueError(
            f"privacy.secure_sum = {privacy.secure_sum} would leave some of a round's {setting.n} clients in "
            f"a smaller group, which hides less. Make it a divisor of {setting.n}."
        )
    privacy = privacy.accounted(setting.rounds, setting.n / setting.clients)
    return replace(setting, stages=tuple(map(str, privacy.stages))), privacy
