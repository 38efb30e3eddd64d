"""Self-contained HTML pages: one file, with its style and figures inside it."""

import base64
import re
import struct
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from ..figures.canvas import DPI, render
from ..results import wording

SCREEN_DPI = 110


def page_files(template: str, figures: dict[str, Figure], **context: Any) -> dict[str, bytes]:
    """Path to content for `report.html` and for each figure as PNG and PDF under `figures/`.

    The template extends `page.html.jinja`, and places a figure with `{{ figure(name, caption) }}`.
    """
    files = {
        f"figures/{name}.{suffix}": content
        for name, figure in figures.items()
        for suffix, content in render(figure).items()
    }

    def place(name: str, caption: str) -> Markup:
        png = files[f"figures/{name}.png"]
        return Markup(
            '<figure><img src="data:image/png;base64,{0}" width="{1}" alt="{2}">'
            "<figcaption>{2}</figcaption></figure>"
        ).format(base64.b64encode(png).decode(), screen_width(png), caption)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=wording.number, percent=wording.percent, points=wording.points, prose=prose
    )
    page = environment.get_template(template).render(figure=place, **context)
    return {**files, "report.html": page.encode()}


def screen_width(png: bytes) -> int:
    (pixels,) = struct.unpack(">I", png[16:20])
    return pixels * SCREEN_DPI // DPI


def prose(sentence: str) -> Markup:
    """Escape a sentence, and set what it has between backticks as code."""
    return Markup(re.sub(r"`([^`]*)`", r"<code>\1</code>", str(escape(sentence))))
