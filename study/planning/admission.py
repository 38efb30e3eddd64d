"""In a sweep, a rule sits out the points whose rounds it does not admit, with the attacks tuned to it."""

from ...simulate import Rule, parse_attack, parse_rule
from ...simulate.training.setting import Setting
from .study_file import Study


class NoRuleAdmitted(ValueError):
    pass


def objection(rule: Rule | None, setting: Setting) -> str | None:
    try:
        if rule:
            setting.channel.check(rule, setting.n, setting.f)
    except ValueError as error:
        return str(error)
    return None


def within_admitted(study: Study, setting: Setting) -> Study:
    """The study without its mentions of rules that do not admit the setting's rounds."""

    def rules(names: list[str] | None) -> list[str] | None:
        return names and [name for name in names if not objection(parse_rule(name), setting)]

    def attacks(names: list[str]) -> list[str]:
        return [each for each in names if "{" in each or not objection(parse_attack(each).target(), setting)]

    feedback = study.feedback
    listed = attacks(feedback.attacks) if isinstance(feedback.attacks, list) else feedback.attacks
    feedback = feedback.model_copy(update={"rules": rules(feedback.rules), "attacks": listed})
    changes = {"rules": rules(study.rules), "attacks": attacks(study.attacks or []) or None}
    return study.model_copy(update=changes | {"feedback": feedback})
