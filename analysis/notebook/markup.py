"""The pieces of HTML that results show in a notebook. Whatever a user named stays text."""

import base64

import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from ..figures.canvas import png_of
from ..report.page import prose, screen_width


def heading(sentence: str) -> Markup:
    return Markup("<h3>{}</h3>").format(prose(sentence))


def paragraph(sentence: str) -> Markup:
    return Markup("<p>{}</p>").format(prose(sentence))


def warning(sentence: str) -> Markup:
    return Markup("<p><strong>Warning:</strong> {}</p>").format(prose(sentence))


def table(cells: pd.DataFrame) -> Markup:
    return Markup(cells.to_html(escape=True))


def picture(figure: Figure, description: str) -> Markup:
    png = png_of(figure)
    return Markup('<img src="data:image/png;base64,{}" width="{}" alt="{}">').format(
        base64.b64encode(png).decode(), screen_width(png), description
    )
