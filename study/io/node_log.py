"""The table in which a deployed server notes each node in each round, as CSV."""

import os
from pathlib import Path

import pandas as pd

from ...analysis.report.export import to_csv
from ...simulate.auditing.logged import COLUMNS, LOG_FORMAT, NUMBERS
from .files import parsed_as

_HEADER = ",".join(COLUMNS).encode()
_LONGEST_ROW = 1 << 16
_DIGITS = 5


def start_log(path: Path) -> None:
    """Make the file, unless it is there. Any other file is refused, and a row that a kill cut short goes."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            size = file.tell()
            file.seek(0)
            if size and not (_HEADER + b"\n").startswith(file.readline(_LONGEST_ROW).replace(b"\r", b"")):
                raise ValueError(f"{path} holds something other than a server's log. Choose another file.")
            file.seek(max(0, size - _LONGEST_ROW))
            if unfinished := file.read().rpartition(b"\n")[2]:
                file.truncate(size - len(unfinished))
    except OSError as error:
        raise ValueError(f"cannot keep a log in {path}: {error.strerror}. Choose another file.") from None


def append_to_log(path: Path, rows: pd.DataFrame) -> None:
    """A file that was moved away is begun again."""
    rounded = {name: [float(f"{value:.{_DIGITS}g}") for value in rows[name]] for name in NUMBERS}
    text = to_csv(rows.assign(**rounded, format=LOG_FORMAT).reindex(columns=COLUMNS))
    start_log(path)
    with path.open("ab") as file:
        file.write((text.partition("\n")[2] if file.seek(0, os.SEEK_END) else text).encode(errors="replace"))


def read_log(path: Path) -> pd.DataFrame:
    """Each cell as text, or missing where it is empty."""
    with path.open("rb") as file, parsed_as("comma-separated UTF-8 text, as the server writes it"):
        log = pd.read_csv(file, dtype=object, keep_default_na=False, na_values=[""], encoding="utf-8-sig")
    if "name" in log:
        # The apostrophe that keeps a spreadsheet from running a name is no part of it.
        log["name"] = log["name"].map(_without_apostrophe, na_action="ignore")
    return log.dropna(how="all")


def _without_apostrophe(name: str) -> str:
    return name[1:] if name.startswith(("'=", "'+", "'-", "'@")) else name
