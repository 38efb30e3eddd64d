"""A CSV file or Excel workbook of training samples, as columns of text under their header."""

from itertools import chain, islice

import numpy as np
import pyarrow as pa

from ....simulate.data.samples import SampleChoice
from ....simulate.data.tables import Part, label_names
from ..files import blaming
from ..sheets.header import fitted, header_position
from ..sheets.numbers import looks_numeric
from ..sheets.rows import WORKBOOK_SUFFIXES, TableFile

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".data", ".dat", ".test")
MAX_TEXT_BYTES = 1 << 30
_HEADER_WITHIN = 50
_CELLS_AT_ONCE = 500_000


def read_sample_table(file: TableFile, choice: SampleChoice) -> Part:
    """Titles above the header, blank rows, notes in a row of their own and repeated headers are left out."""

    def names_the_label(cells: list[str]) -> bool:
        return any(" ".join(cell.split()).casefold() in label_names(choice) for cell in cells)

    with blaming(path := file.path, options_in="data."):
        workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
        if not workbook and path.stat().st_size > MAX_TEXT_BYTES:
            raise ValueError(f"the limit for text is {MAX_TEXT_BYTES >> 20:,} MB. Save the table as Parquet.")
        rows = file.rows(limited=workbook)
        if len(top := list(islice(rows, _HEADER_WITHIN))) < 2:
            raise ValueError("it needs a header and rows below it")
        (number, header), *top = top[header_position(top, names_the_label) :]
        if not names_the_label(header) and 2 * sum(map(looks_numeric, header)) > len(header):
            raise ValueError(
                f"row {number} should name the columns, with data.label among them. Add a header."
            )
        samples = fitted((row for row in chain(top, rows) if not _is_remark(row[1], header)), header)
        # pandas and R write the rows' names in a first column that has no name.
        margin = next(place for place, name in enumerate(header) if name)
        numbers, chunks = [], {place: [] for place, name in enumerate(header) if name}
        while block := list(islice(samples, max(1, _CELLS_AT_ONCE // len(header)))):
            numbers += [number for number, _ in block]
            for place, cells in enumerate(zip(*(cells for _, cells in block), strict=True)):
                if place in chunks:
                    chunks[place].append(pa.array(cells, pa.string()))
                elif place > margin and any(cells):
                    raise ValueError(f"column {place + 1} has no name. Name it, or delete it.")
    columns = [pa.chunked_array(each, pa.string()) for each in chunks.values()]
    names = [" ".join(header[place].split()) for place in chunks]
    return Part(path.name, pa.table(columns, names), np.array(numbers), file.notes)


def _is_remark(cells: list[str], header: list[str]) -> bool:
    return len(header) > 2 and len(cells) == 1 and not looks_numeric(cells[0])
