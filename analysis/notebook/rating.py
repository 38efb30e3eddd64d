"""A rule's rating as an object, which prints as the command does and draws itself in a notebook."""

from dataclasses import dataclass, field

import pandas as pd

from ..report.rating import doubts, losses_table, standing
from ..results.rating import ranking


@dataclass(frozen=True, eq=False, repr=False)
class Rating:
    """What `rate` returns. Losses are in points of test accuracy, against FedAvg with no attack.

    Attributes:
        table: A row for each `setting`: the loss with no attack (`clean`), the `worst` loss with its 95%
            interval from `low` to `high`, the `attack` that caused it, the worst loss to `informed` attackers
            who know the root data, and whether the rule fell early and was `cut_short`.
        leaderboard: The same columns for every built-in rule.
    """

    table: pd.DataFrame
    leaderboard: pd.DataFrame
    _title: str = field(kw_only=True)
    _skipped: list[str] = field(kw_only=True)
    _proviso: str = field(kw_only=True)

    @property
    def place(self) -> int | None:
        """The rule's place among the built-in ones, from 1. It is None if the rule skips a setting."""
        rule, others = self.table["rule"].iloc[0], self.leaderboard
        order = list(ranking(pd.concat([others[others["rule"] != rule], self.table])).dropna().index)
        return order.index(rule) + 1 if rule in order else None

    @property
    def warnings(self) -> list[str]:
        """Why the result may be better than the rule is."""
        return list(doubts(self.table, self.leaderboard))

    def __repr__(self) -> str:
        place, neighbours = standing(self.table, self.leaderboard)
        paragraphs = [f"{self._title}\n{losses_table(self.table).to_string(col_space=11)}", *self._skipped]
        paragraphs.append(place if neighbours is None else f"{place}\n{neighbours.to_string(col_space=8)}")
        return "\n\n".join([*paragraphs, self._proviso, *(f"Warning: {each}" for each in self.warnings)])

    def _repr_html_(self) -> str:
        from . import markup  # The command needs no matplotlib.

        place, neighbours = standing(self.table, self.leaderboard)
        pieces = [markup.paragraph(self._title), markup.table(losses_table(self.table))]
        pieces += map(markup.paragraph, [*self._skipped, place])
        pieces += [] if neighbours is None else [markup.table(neighbours)]
        return "\n".join([*pieces, markup.paragraph(self._proviso), *map(markup.warning, self.warnings)])
