"""Dates, whether typed as text or stored as timestamps, as days since 1970."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from .encoding import Place, compute, is_text

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""(?: \d{{4}}[-/.]\d\d?[-/.]\d\d?
        | (?!\d\.\d\d?\.\d\d\b|\d\d\.\d\.\d\d\b)  # That is a version number.
          (?P<first>\d\d?)(?P<mark>[-/.])\ ?(?P<second>\d\d?)(?P=mark)\ ?(?P<year>\d{{4}}|\d\d)
        | \d\d?\.?[- ]{_MONTH}[- ](?:\d{{4}}|\d\d)
        | {_MONTH}\ \d\d?,?\ \d{{4}}
    )(?P<time>(?:T|,?\ )\d\d?:\d\d.*)?""",
    re.VERBOSE | re.IGNORECASE,
)
_SAMPLE = 1_000
_ISO_FIX = "Write dates like 2024-02-15, or list the column in data.ignore."


def looks_like_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def dates_as_days(name: str, column: pa.ChunkedArray, place: Place) -> pa.ChunkedArray:
    """A column that holds no dates comes back as it is."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return pa.chunked_array([_days(column.to_pandas())])
    sample = column.drop_null()[:_SAMPLE].to_pylist() if is_text(column.type) else []
    if 2 * sum(map(looks_like_date, sample)) <= len(sample):
        return column
    distinct = compute.unique(column.drop_null())
    texts = distinct.to_pylist()

    def refusal(text: str, problem: str) -> ValueError:
        row = compute.index(column, text).as_py()
        return ValueError(f"{place(row)}, column {name!r}, holds {text[:40]!r}, {problem}. {_ISO_FIX}")

    matches = [_DATE.fullmatch(text.upper()) for text in texts]
    unordered = [match for match in matches if match and match["mark"]]
    day_first = any(match["mark"] == "." or int(match["first"]) > 12 for match in unordered)
    if not day_first and not any(int(match["second"]) > 12 for match in unordered):
        for text, match in zip(texts, matches, strict=True):
            if match and match["mark"] and int(match["first"]) != int(match["second"]):
                raise refusal(
                    text, "and no date in the column shows whether the day or the month comes first"
                )
    days = _days([match and _year_first(match, day_first) for match in matches])
    if np.isnan(days).any():
        raise refusal(texts[np.isnan(days).argmax()], "which is not a date like the others")
    return compute.take(pa.array(days), compute.index_in(column, distinct))


def _year_first(match: re.Match[str], day_first: bool) -> str | None:
    """Years of two digits run from 1969 to 2068, as in POSIX."""
    if not match["mark"]:
        return match[0]
    day, month = match.group("first", "second") if day_first else match.group("second", "first")
    year = int(match["year"]) if len(match["year"]) == 4 else 1969 + (int(match["year"]) - 69) % 100
    return f"{year}-{month}-{day}{match['time'] or ''}" if int(month) <= 12 else None


def _days(dates: "pd.Series | list[str | None]") -> np.ndarray:
    moments = pd.to_datetime(pd.Series(dates), format="mixed", utc=True, errors="coerce").dt.tz_localize(None)
    return (moments.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
