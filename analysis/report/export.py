"""Tables as CSV and LaTeX."""

import unicodedata

import pandas as pd
from anyascii import anyascii

from ..results.wording import number

_LATEX_TEXT = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "}
    | {"α": r"$\alpha$", "∞": r"$\infty$", "−": "$-$", "–": "--", "±": r"$\pm$", "≥": r"$\geq$"}
    | {"≤": r"$\leq$"}
)
# pdfLaTeX sets these accented letters with no package. It stops at most other characters past ASCII.
_LATEX_LETTERS = set("ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿ")


class Best(str):
    """A cell to set in bold."""


def to_csv(table: pd.DataFrame) -> str:
    """The columns as CSV, at full precision. Text that a spreadsheet would run gets a leading apostrophe."""
    return table.map(_inert).rename(columns=_inert).to_csv(index=False, lineterminator="\n")


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def to_latex(table: pd.DataFrame) -> str:
    """The columns as a `booktabs` tabular, with numbers to three significant digits."""
    alignment = "".join("r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in table.dtypes)
    header, *body = (
        " & ".join(map(_latex_cell, row)) + r" \\" for row in [table.columns, *table.itertuples(index=False)]
    )
    top = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule"]
    return "\n".join([*top, *body, r"\bottomrule", r"\end{tabular}", ""])


def _latex_cell(cell: object) -> str:
    text = unicodedata.normalize("NFC", number(cell) if isinstance(cell, float) else str(cell))
    known = (each in _LATEX_LETTERS or ord(each) in _LATEX_TEXT or " " <= each <= "~" for each in text)
    spelt = "".join(each if kept else _spelt(each) for each, kept in zip(text, known, strict=True))
    return (
        rf"\textbf{{{spelt.translate(_LATEX_TEXT)}}}"
        if isinstance(cell, Best)
        else spelt.translate(_LATEX_TEXT)
    )


def _spelt(character: str) -> str:
    return " " if character.isascii() else anyascii(character) or "?"


def table_files(tables: dict[str, pd.DataFrame]) -> dict[str, bytes]:
    """Path to content for each table as CSV and LaTeX under `tables/`."""
    return {
        f"tables/{name}.{suffix}": write(table).encode()
        for name, table in tables.items()
        for suffix, write in (("csv", to_csv), ("tex", to_latex))
    }
