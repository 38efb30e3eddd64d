"""What a study assumed that attackers know of the server's root data, and what the other assumption costs."""

from ..results.run import Outcome

_ASSUMPTIONS = {
    True: "know the server's root data",
    False: "lack the server's root data, and estimate it from their own",
}


def sentences(outcome: Outcome) -> list[str]:
    known = outcome.point.knows_root
    assumed = (
        f"The attackers were assumed to {_ASSUMPTIONS[known]} (`attacker.knows_root = {str(known).lower()}`)."
    )
    other = outcome.impact_by_root_knowledge.get("secret" if known else "known")
    if other is None:
        return [f"{assumed} Root data is a small clean sample that some rules use."]
    return [
        f"The defence needs root data, a small clean sample on the server. {assumed} If they "
        f"{_ASSUMPTIONS[not known]}, its worst loss is {outcome.point.yardstick.amount(other)}."
    ]
