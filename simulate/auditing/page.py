"""An audit as HTML that needs no other file: a row for each client, with small charts over the rounds."""

from html import escape

import numpy as np
import pandas as pd

from .findings import FINDINGS

MOST_ROWS = 200
# A chart has at most this many bars, and its top stands for this multiple of the usual value.
_BARS, _TOP = 60, 3.0
_WIDTH, _HEIGHT = 180, 27
_USUAL, _FLAGGED = "#0072b2", "#d55e00"
_STYLE = f"""<style>
.byzgame-audit {{ font: 14px/1.5 system-ui, sans-serif; }}
.byzgame-audit table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; }}
.byzgame-audit th,
.byzgame-audit td {{ padding: 3px 7px; border-bottom: 1px solid #9ca3af; text-align: right; }}
.byzgame-audit .text {{ max-width: 14em; text-align: left; overflow-wrap: break-word; }}
.byzgame-audit .reasons {{ color: {_FLAGGED}; font-weight: 600; }}
.byzgame-audit svg {{ display: block; }}
.byzgame-audit p {{ max-width: 60em; }}
</style>"""


def audit_html(headline: str, clients: pd.DataFrame, rounds: pd.DataFrame, notes: list[str]) -> str:
    """Flagged clients come first, and then those that took part most often."""
    order = np.lexsort([-clients["rounds"].to_numpy(), ~clients["reasons"].map(bool).to_numpy()])
    shown, charts = (
        clients.iloc[order[:MOST_ROWS]],
        ["weight", "distance"] if "weight" in rounds else ["length"],
    )
    turn = (rounds["round"].diff() != 0).cumsum() - 1
    turns = int(turn.max()) + 1
    bars, found = min(turns, _BARS), rounds[[name for name in FINDINGS if name in rounds]].any(axis=1)
    binned = rounds[charts].assign(found=found).groupby([rounds["client"], turn * bars // turns], sort=False)
    means, figures = binned.mean(), [name for name in clients.columns if name != "reasons"]
    header = ['<th class="text">client</th><th class="text">flagged as</th>']
    header += [f'<th class="text">{name} by round</th>' for name in charts]
    lines = ["".join([*header, *(f"<th>{name}</th>" for name in figures)])]
    for client, row in shown.iterrows():
        own = pd.DataFrame(means.xs(client, level=0))
        cells = [f'<td class="text">{escape(str(client))}</td>']
        cells.append(f'<td class="text reasons">{", ".join(row["reasons"])}</td>')
        cells += [f"<td>{_chart(own[name], own['found'], bars)}</td>" for name in charts]
        lines.append("".join([*cells, *(f"<td>{_figure(name, row[name])}</td>" for name in figures)]))
    first, last = rounds["round"].iloc[[0, -1]]
    reading = (
        f"The charts run from round {first:,} to round {last:,}. The line marks 1, and bars are cut at "
        f"{_TOP:g}. A bar is orange, and reaches below the others, if something was wrong in a third of its "
        "rounds."
    )
    if len(clients) > len(shown):
        reading += f" Only the first {MOST_ROWS} clients are shown."
    table = "\n".join(f"<tr>{line}</tr>" for line in lines)
    paragraphs = "\n".join(f"<p>{escape(note)}</p>" for note in (reading, *notes))
    return (
        f'<div class="byzgame-audit">{_STYLE}<h2>{headline}</h2>\n<table>{table}</table>\n{paragraphs}</div>'
    )


def _figure(name: str, value: float) -> str:
    if np.isnan(value):
        return "–"
    return format(value, {"rounds": ",", "rejected": ".0%"}.get(name, "z.2f" if value < 1e4 else ".0e"))


def _chart(values: pd.Series, found: pd.Series, bars: int) -> str:
    width, floor, shapes = _WIDTH / bars, _HEIGHT - 3, []
    heights = values.fillna(0).clip(0, _TOP) / _TOP * floor
    for place, height, wrong in zip(values.index, heights, found >= 1 / 3 - 1e-9, strict=True):
        top, bottom, colour = floor - height, _HEIGHT if wrong else floor, _FLAGGED if wrong else _USUAL
        size = f'width="{0.85 * width:.1f}" height="{bottom - top:.1f}"'
        shapes.append(f'<rect x="{place * width:.1f}" y="{top:.1f}" {size} fill="{colour}"/>')
    shapes.append(f'<rect y="{floor * (1 - 1 / _TOP):.1f}" width="{_WIDTH}" height="0.6" fill="#6b7280"/>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}">{"".join(shapes)}</svg>'
    )
