"""Grids of small panels that share their axes and one legend."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .canvas import FONT_SIZE, GREY, PALETTE, text_width, wrap

MARKERS = "osD^vP*X<>h"
# Lines are set apart by up to this share of a step, so that their intervals can be told apart.
DODGE = 0.3
ROW_NAME_WIDTH = 24


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str = "o"
    dashes: str = "-"
    width: float = 1.3

    def options(self, **changes: Any) -> dict[str, Any]:
        own = {"color": self.colour, "marker": self.marker, "ls": self.dashes, "lw": self.width, "ms": 3.5}
        return own | changes


def styles_for(names: Sequence[str], chosen: Mapping[str, Style] | None = None) -> dict[str, Style]:
    """A colour and a marker for each name, unless one is `chosen`."""
    cycle = {
        name: Style(PALETTE[place % len(PALETTE)], MARKERS[place % len(MARKERS)])
        for place, name in enumerate(names)
    }
    return {name: (chosen or {}).get(name, style) for name, style in cycle.items()}


class Panels:
    """A panel for each `row` and `column` value of a table, in the order in which they first appear."""

    def __init__(
        self, table: pd.DataFrame, row: str | None, column: str, size: tuple[float, float] = (2.1, 1.9)
    ) -> None:
        self._table, self._row, self._column, self._width = table, row, column, size[0]
        self._rows = list(table[row].unique()) if row else [None]
        self._columns = list(table[column].unique())
        down, across = len(self._rows), len(self._columns)
        self.figure = Figure(figsize=(across * size[0] + 0.6, down * size[1] + 0.6), layout="constrained")
        self.axes = self.figure.subplots(down, across, sharex=True, sharey="row", squeeze=False)
        for ax in self.axes.flat:
            ax.tick_params(labelsize=FONT_SIZE - 1)
            ax.spines[["top", "right"]].set_visible(False)
            ax.grid(axis="y", color=GREY, alpha=0.2)

    def __iter__(self) -> Iterator[tuple[Axes, pd.DataFrame]]:
        for row, axes in zip(self._rows, self.axes, strict=True):
            rows = self._table.loc[self._table[self._row] == row] if self._row else self._table
            for column, ax in zip(self._columns, axes, strict=True):
                yield ax, rows.loc[rows[self._column] == column]

    def finish(self, x_label: str, y_label: str = "", **row_text: Any) -> Figure:
        """Name the rows, the columns and the axes, and put the legend on top."""
        for ax, column in zip(self.axes[0], self._columns, strict=True):
            ax.set_title(wrap(column, int(13 * self._width)), fontsize=FONT_SIZE)
        for ax, row in zip(self.axes[:, 0], self._rows, strict=True):
            ax.set_ylabel(
                y_label if row is None else wrap(row, ROW_NAME_WIDTH), fontsize=FONT_SIZE, **row_text
            )
        if self._row and y_label:
            self.figure.supylabel(y_label, fontsize=FONT_SIZE)
        self.figure.supxlabel(x_label, fontsize=FONT_SIZE)
        entries = {
            label: handle
            for ax in self.axes.flat
            for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
        }
        if entries:
            widths, room = [text_width(label) + 0.7 for label in entries], self.figure.get_figwidth()
            fitting = len(widths) if sum(widths) < room else int(room / max(widths))
            self.figure.legend(
                entries.values(),
                entries,
                loc="lower center",
                bbox_to_anchor=(0.5, 1),
                ncols=max(1, fitting),
                frameon=False,
                fontsize=FONT_SIZE,
                handlelength=2.6,
            )
        # `render` measures the page before it draws, so the layout must be settled by then.
        self.figure.draw_without_rendering()
        self.figure.set_layout_engine("none")
        return self.figure


def draw_intervals(
    panels: Panels, table: pd.DataFrame, x: str, line: str, chosen: Mapping[str, Style] | None = None
) -> None:
    """Lines of `mean` with bars from `low` to `high`, over the values of `x` set out evenly."""
    steps, styles = list(table[x].unique()), styles_for(list(table[line].unique()), chosen)
    shifts = (np.arange(len(styles)) - (len(styles) - 1) / 2) * DODGE / max(len(styles) - 1, 3)
    for ax, own in panels:
        for shift, (name, style) in zip(shifts, styles.items(), strict=True):
            rows = own.loc[own[line] == name]
            if len(rows):
                places = np.array([steps.index(value) for value in rows[x]]) + shift
                order = places.argsort()
                ax.plot(places[order], rows["mean"].to_numpy()[order], label=wrap(name), **style.options())
                # The means set the limits: three seeds can give a bar far longer than the panel.
                bars = ax.vlines(places, rows["mean"], rows["mean"], color=style.colour, lw=0.7, alpha=0.6)
                ends = zip(places, rows["low"], rows["high"], strict=True)
                bars.set_segments([[(place, low), (place, high)] for place, low, high in ends])
        ax.set_xticks(range(len(steps)), [wrap(step, 16) for step in steps])


def draw_bands(
    panels: Panels, table: pd.DataFrame, y: str, line: str, chosen: Mapping[str, Style] | None = None
) -> None:
    """`y` by round: the mean over seeds, in a band from the lowest seed to the highest."""
    styles = styles_for(list(table[line].unique()), chosen)
    for ax, own in panels:
        for name, style in styles.items():
            values = own.loc[own[line] == name].groupby("round")[y].agg(["mean", "min", "max"])
            ax.fill_between(values.index, values["min"], values["max"], color=style.colour, alpha=0.12, lw=0)
            ax.plot(values.index, values["mean"], label=wrap(name), **style.options(marker=""))
