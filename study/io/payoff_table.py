"""Read anybody's attack-by-rule table, wide or long, with or without seeds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from ...gametheory.inputs import Array, check_size
from .files import blaming
from .payoff_layout import TableLayout, find_layout, plays
from .payoff_measures import by_quantity, without_spreads
from .payoff_names import (
    averages_among,
    change_under_attack,
    look_like_shares,
    named_direction,
    rule_likeness,
)
from .sheets.numbers import DecimalMark, NumberReader, looks_numeric
from .sheets.rows import TableFile


@dataclass(frozen=True, eq=False)
class PayoffTable:
    """`samples` is seeds × attacks × rules. `attacks_from` says where the attacks were found.

    `wording` is what the file says of its numbers: the heading of its payoffs, its titles and its name.
    """

    samples: Array
    attacks: list[str]
    rules: list[str]
    attacks_from: str
    quantity: str | None
    in_percent: bool
    notes: list[str]
    wording: Sequence[str] = ()

    def direction(self, stated: bool | None) -> tuple[bool, list[str]]:
        """Whether higher is better, as the user `stated` or else as the table shows, and a note on that."""
        with np.errstate(invalid="ignore"):
            payoffs = self.samples.mean(axis=0)
        named, change = named_direction(self.wording), change_under_attack(payoffs, self.attacks) or 0
        higher = (named[0] if named else change < 0) if stated is None else stated
        other = "`--lower-is-better`" if higher else "`--higher-is-better`"
        if change and (change < 0) != higher:
            doubt = f"the attacks {'raise' if higher else 'lower'} the numbers"
            if stated is None and higher:
                raise ValueError(
                    f"the table names a score, but {doubt}. Pass --higher-is-better or --lower-is-better."
                )
            return higher, [
                f"Warning: {doubt}. If these are {'losses' if higher else 'accuracies'}, pass {other}."
            ]
        if stated is None and higher:
            sign = f"`{named[1]}` names a score" if named else "the attacks lower the numbers"
            return True, [f"Higher is taken to be better, since {sign}. If not, pass {other}."]
        if stated is None and not (named or change) and look_like_shares(payoffs, self.in_percent):
            return False, [f"Warning: the numbers look like accuracies. If they are, pass {other}."]
        return higher, []

    def aligned_with(self, other: "PayoffTable", name: str) -> Array:
        """The samples, with attacks and rules in the other table's order."""
        rows = _positions(self.attacks, other.attacks, f"{name} has no attack")
        columns = _positions(self.rules, other.rules, f"{name} has no rule")
        return self.samples[:, rows][:, :, columns]


def read_payoff_table(
    path: Path,
    *,
    transpose: bool = False,
    sheet: str | None = None,
    column: str | None = None,
    decimal: DecimalMark | None = None,
    encoding: str | None = None,
) -> PayoffTable:
    file = TableFile(path, sheet, encoding)
    with blaming(path):
        layout = find_layout(list(file.rows()), file.separator)
        if (keys := _long_keys(layout)) is not None:
            attack, rule = reversed(keys) if transpose else keys
            layout = _without_spread_rows(_without_spread_rows(layout, attack), rule)
            table = _read(layout, attack, rule, [_value_column(layout, keys, column)], decimal)
        else:
            table = _read_wide(layout, transpose, column, decimal)
    if rule_likeness(table.attacks) > 0 >= rule_likeness(table.rules):
        fix = "leave out" if transpose else "pass"
        table.notes.append(f"These attacks are named like rules. If they are rules, {fix} `--transpose`.")
    for name in averages_among(table.samples, table.rules) + averages_among(
        table.samples.swapaxes(1, 2), table.attacks
    ):
        table.notes.append(f"Warning: `{name}` is the average of the others. If it is only that, delete it.")
    wording = [table.quantity or layout.header[0], layout.title, path.stem]
    return replace(table, notes=file.notes + table.notes, wording=wording)


def read_per_name(
    path: Path, names: Sequence[str], decimal: DecimalMark | None = None, encoding: str | None = None
) -> Array:
    """A number for each name, from a table of two columns with or without a header."""
    with blaming(path):
        grid = list((file := TableFile(path, encoding=encoding)).rows())
        if grid and len(grid[0][1]) == 2 and grid[0][1][0] in names:
            grid.insert(0, (0, ["", "value"]))
        layout = find_layout(grid, file.separator)
        if len(layout.header) != 2:
            raise ValueError("the table needs two columns: a name and a number")
        table = _read(layout, 0, None, [1], decimal, sides=("name", "column"))
        return table.samples[0, _positions(table.attacks, names, "there is no row for"), 0]


def _positions(present: Sequence[str], wanted: Sequence[str], complaint: str) -> list[int]:
    if lacking := [name for name in wanted if name not in present]:
        raise ValueError(f"{complaint} {lacking[0]!r}")
    return [present.index(name) for name in wanted]


def _long_keys(layout: TableLayout) -> tuple[int, int] | None:
    """The attack and rule columns, if each row is one cell of the table."""
    attack, rule = layout.find("attack"), layout.find("rule")
    if attack is not None and rule is not None:
        return attack, rule
    others = _other_columns(layout, ())
    if len(others) != 3:
        return None
    first, second = (layout.column(position) for position in others[:2])
    repeating = 1 < len(set(second)) < len(second) and len(set(first)) < len(first)
    if not repeating or any(map(looks_numeric, second)):
        return None
    rules_first = rule == others[0] or attack == others[1]
    if attack is None and rule is None:
        rules_first = _named_like_rules(first, second, 0)
    return (others[1], others[0]) if rules_first else (others[0], others[1])


def _named_like_rules(names: Sequence[str], other_side: Sequence[str], doubt: float) -> bool:
    """Whether the names show, by more than this `doubt`, that these are the rules and the others attacks."""
    own, other = rule_likeness(names), rule_likeness(other_side)
    return own >= 0 >= other and own - other >= 0.5 + doubt


def _other_columns(layout: TableLayout, keys: Sequence[int]) -> list[int]:
    taken = {*keys, layout.find("seed"), layout.find("round")}
    return [position for position in range(len(layout.header)) if position not in taken]


def _value_column(layout: TableLayout, keys: Sequence[int], chosen: str | None) -> int:
    others = _other_columns(layout, keys)
    if chosen is not None:
        candidates = [position for position in others if layout.header[position] == chosen]
    else:
        names = zip(others, without_spreads([layout.header[at] for at in others]), strict=True)
        measures = {at: name for at, name in names if name is not None}
        candidates = [at for at, name in measures.items() if len(measures) == 1 or plays("value", name)]
    if not others:
        raise ValueError("the table has attacks and rules, but no column of payoffs")
    if len(candidates) != 1:
        names = ", ".join(repr(layout.header[position]) for position in others)
        raise ValueError(f"choose the column of payoffs with --column, from {names}")
    return candidates[0]


def _note_of_spreads(names: Sequence[str], kept: Sequence[str | None]) -> list[str]:
    spreads = [
        f"`{name}`"
        for name in dict.fromkeys(name for name, new in zip(names, kept, strict=True) if new is None)
    ]
    return [f"Left out, since they only describe other payoffs: {', '.join(spreads)}."] if spreads else []


def _without_spread_rows(layout: TableLayout, labels: int) -> TableLayout:
    kept = without_spreads(names := layout.column(labels))
    rows = [
        (number, [*cells[:labels], name, *cells[labels + 1 :]])
        for (number, cells), name in zip(layout.rows, kept, strict=True)
        if name is not None
    ]
    return replace(layout, rows=rows, notes=layout.notes + _note_of_spreads(names, kept)) if rows else layout


def _payoff_columns(
    layout: TableLayout, labels: int, chosen: str | None
) -> tuple[dict[int, str], str | None, list[str]]:
    """The name at each position that holds payoffs, the quantity that the names state, and notes."""
    others = _other_columns(layout, [labels])
    kept = without_spreads(headings := [layout.header[position] for position in others])
    names = {position: name for position, name in zip(others, kept, strict=True) if name is not None}
    quantities, notes = by_quantity(list(names.values())), _note_of_spreads(headings, kept)
    if chosen is None and len(quantities) < 2:
        return names, next(iter(quantities), None), notes
    if not quantities:
        raise ValueError(
            "--column applies only to a long table, or to one with columns such as krum_acc and krum_asr"
        )
    if chosen is None or chosen.casefold() not in quantities:
        raise ValueError(f"choose the payoffs with --column, from {', '.join(map(repr, quantities))}")
    positions = list(names)
    return {positions[place]: name for place, name in quantities[chosen.casefold()].items()}, chosen, notes


def _read_wide(
    layout: TableLayout, transpose: bool, column: str | None, decimal: DecimalMark | None
) -> PayoffTable:
    labels = next((at for at in (layout.find("attack"), layout.find("rule")) if at is not None), None)
    if labels is None:
        labels = next(iter(_other_columns(layout, ())), 0)
        if layout.header[labels] and all(map(looks_numeric, layout.column(labels))):
            raise ValueError(
                f"the first column, {layout.header[labels]!r}, holds numbers: "
                "add a column of attack names, or head this one 'attack'"
            )
    named, quantity, notes = _payoff_columns(layout, labels, column)
    values, names = list(named), list(named.values())
    header = [named.get(position, name) for position, name in enumerate(layout.header)]
    layout = _without_spread_rows(replace(layout, header=header, notes=layout.notes + notes), labels)
    if not values:
        raise ValueError("the table needs a column per rule, set apart by commas, semicolons or tabs")
    if "" in names:
        raise ValueError(f"column {values[names.index('')] + 1} has no name")
    repeated, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise ValueError(f"{times} columns are named {repeated!r}")
    corner, down = layout.header[labels], layout.column(labels)
    # A heading in the corner can stand for either side, but only names on both sides overrule it.
    if plays("rule", corner):
        rules_down = not _named_like_rules(names, down, doubt=0.6)
    else:
        rules_down = _named_like_rules(down, names, doubt=0.6 * plays("attack", corner))
    if not transpose and not rules_down:
        return replace(_read(layout, labels, None, values, decimal), quantity=quantity)
    table = replace(_read(layout, labels, None, values, decimal, sides=("rule", "attack")), quantity=quantity)
    if not transpose and not plays("rule", corner):
        fix = "" if plays("attack", corner) else " If not, head the first column `attack`."
        table.notes.append(f"The names show that the rules run down.{fix}")
    samples = table.samples.transpose(0, 2, 1)
    return replace(table, samples=samples, attacks=table.rules, rules=table.attacks, attacks_from="columns")


def _read(
    layout: TableLayout,
    down: int,
    across: int | None,
    values: list[int],
    decimal: DecimalMark | None,
    sides: tuple[str, str] = ("attack", "rule"),
) -> PayoffTable:
    """Names come from the column `down`, and from the column `across` or the header. Rounds are averaged."""
    keys = [layout.labels(at) for at in (layout.find("round"), layout.find("seed"), down, across)]
    rounds, seeds, rows, columns = axes = [list(dict.fromkeys(labels)) for labels in keys]
    names = columns if across is not None else [layout.header[position] for position in values]
    check_size(len(rows), len(names))

    def cell_name(key: Sequence[str], position: int = values[0]) -> str:
        when, seed, row, column = key
        name = f"the cell for {sides[0]} {row!r}, {sides[1]} {column or layout.header[position]!r}"
        return name + (seed and f", seed {seed}") + (when and f", round {when}")

    payoffs = (cells[position] for _, cells in layout.rows for position in values)
    reader = NumberReader(payoffs, decimal, layout.separator)
    row_of, found = {}, {}
    for (number, cells), key in zip(layout.rows, zip(*keys, strict=True), strict=True):
        if row_of.setdefault(key, number) != number:
            fix = "if they are repeated runs, add a seed column"
            raise ValueError(f"rows {row_of[key]} and {number} both give {cell_name(key)}; {fix}")
        found[key] = []
        for position in values:
            try:
                found[key].append(reader(cells[position]))
            except ValueError as error:
                raise ValueError(f"row {number}: {cell_name(key, position)} {error}") from None
    if lacking := next((key for key in product(*axes) if key not in found), None):
        raise ValueError(f"no row gives {cell_name(lacking)}; add it, or spell the names alike in all rows")
    samples = np.reshape([found[key] for key in product(*axes)], (len(rounds), len(seeds), len(rows), -1))
    return PayoffTable(
        samples=samples.mean(axis=0),
        attacks=rows,
        rules=names,
        attacks_from="rows" if across is None else f"column {layout.header[down]!r}",
        quantity=None if across is None else layout.header[values[0]],
        in_percent=reader.in_percent,
        notes=layout.notes + ([f"Each cell is the mean of {len(rounds)} rounds."] if rounds[1:] else []),
    )
