"""A study's [privacy] table, checked against its federation and accounted for."""

from dataclasses import asdict, replace

from ...analysis.results.record import PrivacyRecord
from ...simulate.privacy.terms import Privacy
from ...simulate.training.setting import Setting
from .study_file import PrivacyTable


def with_privacy(setting: Setting, table: PrivacyTable) -> tuple[Setting, PrivacyRecord | None]:
    """The setting with the stages that the table asks for, and what a report must say of them."""
    if table.noise is not None and table.epsilon is not None:
        raise ValueError("give privacy.noise or privacy.epsilon, not both: each follows from the other")
    privacy = Privacy(**table.model_dump())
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
    record = PrivacyRecord(**asdict(privacy), of_moves=setting.client_algorithm.SENDS_MOVES)
    return replace(setting, stages=tuple(map(str, privacy.stages))), record
