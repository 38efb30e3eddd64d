"""Figures of a payoff table and its game. Each draws on `ax`, or on new axes sized for its labels."""

import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter
from matplotlib.transforms import ScaledTranslation

from ..results.wording import number, percent
from .canvas import BLUE, FONT_SIZE, GREY, ORANGE, VERMILION, Bands, axes_of_size, legend_above, wrap

MOST_LABELS = 60
MOST_UPRIGHT_COLUMNS = 12
# A few cells near 1e10 would otherwise leave one colour for all the cells that decide the game.
MOST_DECADES_ABOVE_MEDIAN = 2
MOST_DECADES_BELOW_MEDIAN = 3


def heat_map(
    table: pd.DataFrame,
    label: str = "α",
    unbounded: pd.DataFrame | None = None,
    *,
    scale: Normalize | None = None,
    text: Callable[[float], str] = number,
    ax: Axes | None = None,
) -> Figure:
    """The table as colours, with its numbers. Past 60 rows or columns, positions replace the names."""
    values = table.to_numpy(dtype=float)
    scale = scale or _colour_scale(values)
    assert scale.vmin is not None
    assert scale.vmax is not None
    shown = np.ma.masked_invalid(np.clip(values, scale.vmin, scale.vmax))
    colours = colormaps["YlOrBr"].with_extremes(bad="white")
    if max(values.shape) > MOST_LABELS:
        figure, ax = axes_of_size(7, 6, ax)
        mesh = ax.imshow(shown, norm=scale, cmap=colours, aspect="auto", interpolation="nearest")
        ax.set(xlabel="column", ylabel="row")
    else:
        upright = table.shape[1] <= MOST_UPRIGHT_COLUMNS
        rows = Bands.stacked(table.index)
        columns = Bands.side_by_side(table.columns) if upright else Bands.stacked(table.columns, 0.7)
        figure, ax = axes_of_size(columns.length, rows.length, ax)
        mesh = ax.pcolormesh(
            columns.edges, rows.edges, shown, norm=scale, cmap=colours, edgecolors="white", linewidth=0.5
        )
        rows.label_rows(ax)
        ax.set_xticks(columns.centres, columns.labels, rotation=0 if upright else 90)
        ax.tick_params(axis="x", length=0, labeltop=True, labelbottom=False)
        ax.spines[:].set_visible(False)
        marked = np.zeros(values.shape, bool) if unbounded is None else unbounded.to_numpy(dtype=bool)
        dark = np.ma.filled(scale(shown.ravel()), 0).reshape(values.shape) > 0.65
        for i, j in itertools.product(*map(range, values.shape)):
            ax.text(
                columns.centres[j],
                rows.centres[i],
                "unbounded" if marked[i, j] else text(values[i, j]),
                color="white" if dark[i, j] else "black",
                fontsize=FONT_SIZE - 1.5,
                fontstyle="italic" if marked[i, j] else "normal",
                ha="center",
                va="center",
                in_layout=False,
            )
    # The bar hangs below the table at a size in inches, whatever the table's size.
    corner = figure.dpi_scale_trans + ScaledTranslation(0, 0, ax.transAxes)  # pyright: ignore[reportArgumentType]
    gap = 0.7 if ax.get_xlabel() else 0.3
    bar = figure.colorbar(
        mesh,
        cax=ax.inset_axes((0, -gap, 3, 0.12), transform=corner),
        orientation="horizontal",
        extend="max" if (values > scale.vmax).any() else "neither",
        format=FuncFormatter(lambda value, _: text(value)),
    )
    if not isinstance(scale, LogNorm):
        bar.set_ticks(MaxNLocator(4, steps=[1, 2, 5, 10]))
    bar.ax.xaxis.set_minor_formatter(NullFormatter())
    bar.ax.tick_params(labelsize=FONT_SIZE - 1)
    bar.set_label(wrap(label, 60), fontsize=FONT_SIZE)
    return figure


def harm_map(table: pd.DataFrame, unbounded: pd.DataFrame) -> Figure:
    """The foreseen harm. A few wrecked cells must not take all the colour, and a gain takes none."""
    usual = table.where(~unbounded & np.isfinite(table) & (table > 0)).stack().dropna()
    top = float(np.quantile(usual, 0.9)) if len(usual) else 1.0
    return heat_map(table, "foreseen harm, in points", unbounded, scale=Normalize(0, top))


def _colour_scale(values: np.ndarray) -> Normalize:
    finite = values[np.isfinite(values)]
    if finite.size == 0:
        return Normalize(0, 1)
    positive = finite[finite > 0]
    if finite.min() >= 0 and positive.size and positive.max() > 100 * positive.min():
        middle = float(np.quantile(positive, 0.5, method="lower"))
        return LogNorm(
            max(positive.min(), middle / 10**MOST_DECADES_BELOW_MEDIAN),
            min(positive.max(), middle * 10**MOST_DECADES_ABOVE_MEDIAN),
        )
    low, high = finite.min(), finite.max()
    return Normalize(low, high if high > low else low + (abs(low) or 1))


def mix_figure(mix: pd.Series, label: str = "chance of being drawn", *, ax: Axes | None = None) -> Figure:
    """A bar for each probability. Past 60 entries, only the 60 likeliest are drawn."""
    if len(mix) > MOST_LABELS:
        mix = mix[mix > 0].nlargest(MOST_LABELS)
    rows = Bands.stacked(mix.index)
    figure, ax = axes_of_size(4.5, rows.length, ax)
    bars = ax.barh(rows.centres, mix.to_numpy(), height=0.17, color=BLUE)
    ax.bar_label(bars, [percent(share) for share in mix], padding=3, fontsize=FONT_SIZE)
    rows.label_rows(ax)
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel(wrap(label, 60), fontsize=FONT_SIZE)
    return figure


def values_figure(values: pd.DataFrame, label: str = "α", *, ax: Axes | None = None) -> Figure:
    """For each defence (a row), its `white_box` value beside its `black_box` value."""
    rows = Bands.stacked(values.index, 0.42)
    figure, ax = axes_of_size(4.5, rows.length, ax)
    worst = values["white_box"].to_numpy()
    bounded = worst[np.isfinite(worst) & (worst > 0)]
    # Bars far longer than the best defence's are cut short, and their numbers say how long they are.
    limit = bounded[bounded <= 30 * bounded.min()].max() * 1.05 if bounded.size else 1.0
    for column, name, style, shift in (
        ("white_box", "white-box: the worst attack", {"color": VERMILION}, -0.08),
        (
            "black_box",
            "black-box: a random attack",
            {"color": "white", "edgecolor": BLUE, "hatch": "////"},
            0.08,
        ),
    ):
        lengths = values[column].to_numpy()
        bars = ax.barh(rows.centres + shift, np.minimum(lengths, limit), 0.15, label=name, **style)  # pyright: ignore[reportArgumentType]
        texts = [("▸ " if length > limit else "") + number(length) for length in lengths]
        ax.bar_label(bars, texts, padding=3, fontsize=FONT_SIZE - 1)
    rows.label_rows(ax)
    ax.set_xlim(0, limit)
    ax.set_xlabel(wrap(label, 60), fontsize=FONT_SIZE)
    legend_above(ax, columns=2)
    return figure


def threshold_figure(theorem: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """For each attack (a row), Theorem 1's `threshold` beside a mix's `mass` on unbroken rules."""
    rows = Bands.stacked(theorem.index, 0.24)
    figure, ax = axes_of_size(4.5, rows.length, ax)
    ax.barh(rows.centres, theorem["threshold"], 0.15, color=ORANGE, label="threshold")
    ax.plot(
        theorem["mass"], rows.centres, "D", color=BLUE, ms=5, clip_on=False, label="mass on unbroken rules"
    )
    rows.label_rows(ax)
    ax.set_xlim(0, 1)
    ax.grid(axis="x", color=GREY, alpha=0.2)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel("mean over the measured rounds", fontsize=FONT_SIZE)
    legend_above(ax, columns=2)
    return figure
