"""Numbers as people write them: `81.2 ± 0.4`, `81.2%`, `**81,2**`, `1 234.5`, `4×10⁻²`, `∞`."""

import math
import re
from collections.abc import Iterable
from typing import Literal

DecimalMark = Literal["point", "comma"]

_CELL = re.compile(
    r"""(?P<sign>[-+]?)\s*
    (?P<digits>inf(?:inity)?|∞|\d{1,3}(?:[\s'’]\d{3})+(?:[.,]\d+)?|[.,]?\d[\d.,]*)
    (?P<exponent>e[-+]?\d+)?
    \s*(?P<percent>%?)
    (?:\s*(?:±|\+/?-|\\pm)\s*[\d.,]+(?:e[-+]?\d+)?\s*%?|\s*\(\s*±?\s*[\d.,]+\s*%?\))?""",
    re.VERBOSE | re.IGNORECASE,
)
_MARKUP = str.maketrans("−–－．，０１２３４５６７８９", "---.,0123456789", "$")
_POWER = re.compile(r"\s*(?:\\times|\\cdot|[×x·⋅*])\s*10\s*\^\s*[{(]?([-+]?\d+)[})]?")
_RAISED, _LOWERED = (
    re.compile("<sup>(.*?)</sup>|[⁺⁻]?[⁰¹²³⁴-⁹]+"),
    str.maketrans("⁺⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "+-0123456789"),
)
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<group>[.,])\d{3}(?:(?P=group)\d{3})*(?:(?!(?P=group))[.,]\d+)?")


def looks_numeric(cell: str) -> bool:
    return _match(cell) is not None


def unambiguous(stored: object) -> str:
    """A workbook's, Parquet's or JSON's value as text. A fourth decimal shows that 1.234 is not 1,234."""
    text = "" if stored is None else str(stored).strip()
    return text + "0" if _MAYBE_THOUSANDS.fullmatch(text.removeprefix("-")) else text


def evident_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that these cells show beyond doubt."""
    return {mark for match in map(_match, cells) if match and (mark := _evident_mark(match["digits"]))}


class NumberReader:
    """Reads cells that belong together. The others settle whether `1,234` or `1.234` is over a thousand."""

    def __init__(self, cells: Iterable[str], decimal: DecimalMark | None, separator: str) -> None:
        cells = list(cells)
        self.in_percent = any("%" in cell for cell in cells)
        commas = any("," in cell or "，" in cell for cell in cells)
        if decimal is not None:
            self.marks = {"." if decimal == "point" else ","}
        elif commas:
            self.marks = evident_marks(cells)
        else:
            self.marks = {"."} if _point_is_decimal(cells, separator) else set()
        self._plain = self.marks == {"."} and not self.in_percent

    def __call__(self, cell: str) -> float:
        """The cell's number, or a ValueError that completes the sentence "The cell ..."."""
        if self._plain and len(cell) < 99 and cell.removeprefix("-").replace(".", "", 1).isdecimal():
            return float(cell)
        if not cell:
            raise ValueError("is empty; write a number, or inf if the rule breaks down")
        match = _match(cell)
        if match is None:
            raise ValueError(f"holds {cell[:40]!r}, which is not a number")
        digits = re.sub(r"[\s'’]", "", match["digits"]).replace("∞", "inf")
        mark = _evident_mark(digits)
        if _MAYBE_THOUSANDS.fullmatch(digits) and not match["exponent"]:
            if len(self.marks) != 1:
                raise ValueError(f"holds the ambiguous {cell!r}; pass --decimal point or --decimal comma")
            (mark,) = self.marks
        if mark and _GROUPED.fullmatch(digits):
            digits = digits.replace("," if mark == "." else ".", "")
        try:
            number = float(match["sign"] + digits.replace(",", ".") + (match["exponent"] or ""))
        except ValueError:
            raise ValueError(f"holds {cell[:40]!r}, which is not a number") from None
        if math.isinf(number) and not digits.isalpha():
            raise ValueError(f"holds {cell[:40]!r}, which is too large")
        if self.in_percent and "%" not in cell and 0 < abs(number) <= 1:
            raise ValueError(f"holds {cell!r} among percentages; write it with % too")
        return number


def _point_is_decimal(cells: list[str], separator: str) -> bool:
    """For cells with no comma. Those who group thousands with a point put no commas between their cells."""
    if separator == "," or not any("." in cell for cell in cells):
        return True
    whole = False
    for match in filter(None, map(_match, cells)):
        if mark := _evident_mark(match["digits"]):
            return mark == "."
        whole = whole or match["digits"].isdecimal()
    # Semicolons go with decimal commas, and whoever rounds to three decimals writes 950 as 950.000.
    return separator != ";" and not whole


def _match(cell: str) -> re.Match[str] | None:
    cell = cell.translate(_MARKUP).replace("\\%", "%").strip("*†'")
    return _CELL.fullmatch(cell) or (_CELL.fullmatch(_with_exponents(cell)) if "10" in cell else None)


def _with_exponents(cell: str) -> str:
    """Powers of ten as `e`. A lone 10³ stays, since it may be a 10 with the mark of a footnote."""
    cell = _RAISED.sub(lambda run: "^" + (run[1] or run[0].translate(_LOWERED)), cell)
    cell = re.sub(r"^([-+]?)(?=10\^\{?-)", r"\g<1>1×", cell)
    # In 4.0 ± 0.3 × 10⁻², nothing says whether the power belongs to both numbers.
    cell = re.sub(r"^\(([^()]+?)\s*(?:±|\+/?-|\\pm)[^()]+\)", r"\1", cell)
    return _POWER.sub(r"e\1", cell) if re.match(rf"[-+]?[\d.,]+{_POWER.pattern}", cell) else ""


def _evident_mark(digits: str) -> str | None:
    """The decimal mark that this number alone shows its writer to use."""
    separators = re.findall("[.,]", digits)
    if not separators or _MAYBE_THOUSANDS.fullmatch(digits):
        return None
    if len(separators) > 1 and len(set(separators)) == 1:
        return "." if separators[0] == "," else ","
    return separators[-1]
