"""What all figures share: colours, room for long names, and saving."""

import io
import re
import textwrap
import unicodedata
from collections.abc import Iterable
from typing import Any

import matplotlib as mpl
import numpy as np
from anyascii import anyascii
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.textpath import text_to_path

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, "#CC79A7", "#56B4E9", "#000000")
GREY = "#6B7280"
FONT_SIZE = 9
LINE_HEIGHT = 1.3 * FONT_SIZE / 72  # inches
DPI = 150
# Journals refuse the default Type 3 fonts.
_EMBEDDED_FONTS: Any = {"pdf.fonttype": 42}


def drawable(text: str) -> str:
    """The text, with the letters that the figures' font lacks spelt out in Latin ones."""
    font = get_font(findfont(FontProperties()))
    # Some versions of matplotlib neither join letters nor write from right to left.
    return "".join(
        each
        if each.isascii()
        or (font.get_char_index(ord(each)) and unicodedata.bidirectional(each) not in ("R", "AL"))
        else anyascii(each) or "?"
        for each in unicodedata.normalize("NFC", text)
    )


def wrap(name: object, width: int = 44) -> str:
    """Break a name into lines, at spaces and brackets where it can, and keep `$` from starting a formula."""
    lines = [""]
    for piece in re.split(r"(?<=[ (])", drawable(str(name))):
        for part in textwrap.wrap(piece, max(width, 20), drop_whitespace=False):
            if lines[-1] and len(lines[-1] + part.rstrip()) > width:
                lines.append("")
            lines[-1] += part
    return "\n".join(line.rstrip() for line in lines).replace("$", r"\$")


def text_width(label: str) -> float:
    """The width of a label's longest line, in inches."""
    font = FontProperties(size=FONT_SIZE)
    lines = label.split("\n")
    return max(text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] for line in lines) / 72


def text_height(label: str) -> float:
    """The height of a label, in inches."""
    return (label.count("\n") + 1) * LINE_HEIGHT


class Bands:
    """Rows or columns in inches, each as thick as its label needs."""

    def __init__(self, labels: list[str], sizes: Iterable[float]) -> None:
        self.labels = labels
        self.edges = np.concatenate([[0.0], np.cumsum(list(sizes))])
        self.centres = (self.edges[:-1] + self.edges[1:]) / 2
        self.length = float(self.edges[-1])

    @classmethod
    def stacked(cls, names: Iterable[object], least: float = 0.26) -> "Bands":
        """Bands for labels whose lines lie along the band."""
        labels = [wrap(name) for name in names]
        return cls(labels, (max(least, text_height(label) + 0.1) for label in labels))

    @classmethod
    def side_by_side(cls, names: Iterable[object], least: float = 0.7) -> "Bands":
        """Columns for upright labels."""
        labels = [wrap(name, 14) for name in names]
        return cls(labels, (max(least, text_width(label) + 0.16) for label in labels))

    def label_rows(self, ax: Axes) -> None:
        ax.set_yticks(self.centres, self.labels)
        ax.set_ylim(self.length, 0)
        ax.tick_params(axis="y", length=0)


def axes_of_size(width: float, height: float, ax: Axes | None = None) -> tuple[Figure, Axes]:
    """Return the given axes, or new ones of this size in inches. Labels lie outside; `render` makes room."""
    if ax is None:
        ax = Figure(figsize=(width, height)).add_axes((0, 0, 1, 1))
    ax.tick_params(labelsize=FONT_SIZE)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    assert isinstance(ax.figure, Figure)
    return ax.figure, ax


def legend_beside(ax: Axes) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1.03, 1), frameon=False, fontsize=FONT_SIZE)


def legend_above(ax: Axes, columns: int) -> None:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, fontsize=FONT_SIZE)


class ShownFigure(Figure):
    """It shows itself in a notebook, and is saved with the labels that lie outside its axes."""

    def savefig(self, fname: Any, **options: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        options.setdefault("bbox_inches", "tight")
        with mpl.rc_context(_EMBEDDED_FONTS):
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        return png_of(self)


def png_of(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=DPI, bbox_inches="tight")
    return buffer.getvalue()


def render(figure: Figure) -> dict[str, bytes]:
    """The figure as {"png": ..., "pdf": ...}, on a page that holds every label."""
    figure.set_dpi(DPI)
    page = figure.get_tightbbox().padded(0.12)
    files = {}
    with mpl.rc_context(_EMBEDDED_FONTS):
        # A date would make equal figures differ.
        for suffix, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            buffer = io.BytesIO()
            figure.savefig(buffer, format=suffix, dpi=DPI, bbox_inches=page, metadata=metadata)
            files[suffix] = buffer.getvalue()
    return files
