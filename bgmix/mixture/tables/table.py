"""Reading a table from a file, and writing it back."""

import csv
import io
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes

from bgmix.errors import InputError
from bgmix.formatting import escape_spreadsheet_text
from bgmix.mixture.result import Mixture
from bgmix.mixture.tables.cells import NO_DELIMITER, SPACES, WIDE_SPACES, detect_delimiter, split_rows
from bgmix.mixture.tables.columns import Column, detect_decimal_mark, select_named_columns, select_numeric_columns
from bgmix.mixture.tables.layout import split_header
from bgmix.mixture.tables.numerals import is_number

MAX_BYTES = 2**28
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    points: np.ndarray
    names: list[str]  # of the columns in `points`
    notes: list[str]  # what was excluded or assumed
    header: list[str]
    rows: list[list[str]]
    is_complete: np.ndarray  # for each of `rows`, whether it is in `points`
    delimiter: str
    decimal: str
    encoding: str

    def encode_with_classes(self, fit: Mixture, delimiter: str) -> bytes:
        """Return all rows and columns as they were read, plus each complete row's class and uncertainty."""
        new_headings = ["class", "uncertainty"]
        while {heading.lower() for heading in self.header} & set(new_headings):
            new_headings = [f"fit_{heading}" for heading in new_headings]
        results = zip(fit.classification.tolist(), fit.uncertainty.tolist(), strict=True)
        text = io.StringIO()
        writer = csv.writer(text, delimiter=delimiter)
        writer.writerow([*map(_escape_cell, self.header), *new_headings])
        for cells, is_complete in zip(self.rows, self.is_complete.tolist(), strict=True):
            new_cells = ["", ""]
            if is_complete:
                class_number, uncertainty = next(results)
                new_cells = [str(class_number), f"{uncertainty:.4f}".replace(".", self.decimal)]
            writer.writerow([*map(_escape_cell, cells), *new_cells])
        return text.getvalue().encode(self.encoding)


def _escape_cell(cell: str) -> str:
    escaped = escape_spreadsheet_text(cell)
    return cell if escaped != cell and is_number(cell) else escaped  # -$5 is a number too


def read_table(
    path: str | Path,
    columns: Sequence[str] = (),
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    drop_missing: bool = False,
    skip_lines: Sequence[range] = (),
) -> Table:
    """Read a text table; "-" is standard input.

    `columns` are names or numbers from 1, by default all numeric columns. `skip_lines` holds ranges of line
    numbers, from 1.
    """
    text, encoding = _read_text(path)
    lines = io.StringIO(text, newline="").readlines()
    for line_numbers in skip_lines:
        skipped = slice(line_numbers.start - 1, line_numbers.stop - 1)
        lines[skipped] = ["\n"] * len(lines[skipped])  # the other lines keep their numbers
    notes = []
    try:
        delimiter = delimiter or detect_delimiter(lines)
        rows = list(split_rows(lines, delimiter))
        header_row, body = split_header(rows, lines, delimiter, header)
        if (first_line_number := (header_row or body[0]).line_number) > rows[0].line_number:
            notes.append(f"the text above line {first_line_number} is skipped as a title")
        if header_row:
            headings = header_row.cells
        else:
            headings = [f"V{number}" for number in range(1, len(body[0].cells) + 1)]
            notes.append("found no header: the columns are named V1, V2 and so on")
        body_line_numbers = [row.line_number for row in body]
        all_columns = [
            Column(heading, index, [row.cells[index] for row in body], body_line_numbers)
            for index, heading in enumerate(headings)
        ]
        selected = select_named_columns(all_columns, columns) or select_numeric_columns(all_columns, notes)
        decimal = decimal or detect_decimal_mark(selected, delimiter)
        points = np.column_stack([column.parse_values(decimal, drop_missing) for column in selected])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

    is_complete = ~np.isnan(points).any(axis=1)
    if not is_complete.all():
        notes.append(f"{len(body) - is_complete.sum()} of {len(body)} rows are excluded: they have missing values")
    if delimiter in (SPACES, WIDE_SPACES, NO_DELIMITER):
        delimiter = ";" if decimal == "," else ","
    return Table(
        points=points[is_complete],
        names=[column.name for column in selected],
        notes=notes,
        header=headings,
        rows=[row.cells for row in body],
        is_complete=is_complete,
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
    )


def _read_text(path: str | Path) -> tuple[str, str]:
    """Return the file's text and its encoding."""
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MB; load it in Python and call bgmix.fit_mixture")
    match = from_bytes(content, cp_isolation=_ENCODINGS, threshold=100).best()
    if match is None or "\0" in str(match):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as CSV (UTF-8)")
    encoding = "utf_8_sig" if match.bom and match.encoding == "utf_8" else match.encoding
    return str(match).replace("\ufeff", "").rstrip("\x1a"), encoding
