"""Separation of a table's title, header and data rows."""

import re
from itertools import dropwhile
from statistics import mode

from bgmix.errors import InputError
from bgmix.formatting import format_count
from bgmix.mixture.tables.cells import SAMPLE_ROW_COUNT, SPACES, WIDE_SPACES, Row
from bgmix.mixture.tables.numerals import is_missing, is_number

_HEADER_ANNOTATION = re.compile(r"|[-=:]{3,}|\(\D*\)|\[\D*\]")  # an underline, or a unit in brackets
_TOTAL_LABEL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


def split_header(
    rows: list[Row], lines: list[str], delimiter: str, has_header: bool | None
) -> tuple[Row | None, list[Row]]:
    """Return the header, if any, and the data rows, all of one width. `has_header=None` detects the header."""
    is_aligned = delimiter in (SPACES, WIDE_SPACES)
    body = [row for row in rows if not _is_comment(row)]
    sample = [row.cells for row in reversed(body[:SAMPLE_ROW_COUNT]) if _find_numbers(row.cells)]
    if not sample:
        raise InputError("found no row of numbers")
    width = mode(max(number for number, cell in enumerate(cells, 1) if cell) for cells in sample)
    numeric_columns = mode(map(_find_numbers, sample))
    first_complete_row = next(row for row in body if _find_numbers(row.cells) >= numeric_columns)
    candidates = [] if has_header is False else rows[: rows.index(first_complete_row)]

    # The header is the last of the candidates that have the most text in the numeric columns.
    header = None
    best_rank = (1, False)
    for row in candidates:
        headings = _align_headings(row, lines[row.line_number - 1], width, is_aligned)
        rank = (_count_headings(headings, numeric_columns), not _is_comment(row))
        if rank >= best_rank and not _is_annotation(row):
            header = Row(row.line_number, headings)
            best_rank = rank
            lacks_first_heading = len(row.cells) < width

    is_ambiguous = _find_numbers(header.cells) & numeric_columns if header else _is_numbered(body)
    if is_ambiguous and has_header is None:
        line_number = (header or body[0]).line_number
        raise InputError(f"line {line_number} may be a header or a row of data; pass --header or --no-header")
    if header:
        body = list(dropwhile(_is_annotation, (row for row in body if row.line_number > header.line_number)))
        if lacks_first_heading and not _has_row_names(body, delimiter, width):
            raise _create_width_error(header.line_number, width - 1, width)
    elif has_header and len(body) > 1:
        header = body.pop(0)
    _pad_rows([header, *body] if header else body, width, is_aligned)
    _validate_last_row(body)
    return header, body


def _pad_rows(rows: list[Row], min_width: int, is_aligned: bool) -> None:
    """Add or remove trailing empty cells. In aligned text, the position of a missing cell is unknown."""
    width = max(min_width, len(rows[0].cells))
    for line_number, cells in rows:
        if len(cells) != width:
            if any(cells[width:]) or is_aligned:
                raise _create_width_error(line_number, len(cells), width)
            cells[:] = (cells + [""] * width)[:width]


def _validate_last_row(body: list[Row]) -> None:
    line_number, (label, *_) = body[-1]
    if _TOTAL_LABEL.fullmatch(label) and all(row.cells[0] != label for row in body[:-1]):
        raise InputError(f"line {line_number} is labeled {label!r}, so it is not data; pass --skip-lines {line_number}")


def _create_width_error(line_number: int, actual: int, expected: int) -> InputError:
    return InputError(
        f"line {line_number} has {format_count(actual, 'cell')}, but the table has {expected} columns; "
        f"check --delimiter, or pass --skip-lines {line_number}"
    )


def _find_numbers(cells: list[str]) -> frozenset[int]:
    return frozenset(index for index, cell in enumerate(cells) if is_number(cell))


def _is_comment(row: Row) -> bool:
    first = row.cells[0]
    return first.startswith("#") and not is_missing(first) and (first == "#" or not _find_numbers(row.cells))


def _is_annotation(row: Row) -> bool:
    return not _find_numbers(row.cells) and all(map(_HEADER_ANNOTATION.fullmatch, row.cells))


def _align_headings(row: Row, line: str, width: int, is_aligned: bool) -> list[str]:
    """Return the row's cells as the headings of `width` columns, or nothing if they do not fit."""
    cells = row.cells
    if re.match(r"#\s", line) and (cells[0] != "#" or len(cells) > width):  # NumPy's savetxt
        cells = cells[1:] if cells[0] == "#" else [cells[0][1:].strip(), *cells[1:]]
    if is_aligned and len(cells) > width:  # headings of several words, separated by wider gaps
        cells = re.split(r"\s{2,}|\t", line.strip())
        if not 2 <= len(cells) <= width:
            return []
    if len(cells) == width - 1 and not _is_comment(row):  # R writes no heading for its row names
        return ["", *cells]
    return cells if len(cells) >= width else []


def _count_headings(headings: list[str], numeric_columns: frozenset[int]) -> int:
    """Count the numeric columns that have text. Beside any, an empty first heading counts as that of row numbers."""
    cells = [heading for index, heading in enumerate(headings) if index in numeric_columns]
    count = sum(not is_missing(cell) and not is_number(cell) for cell in cells)
    return count + 1 if count and 0 in numeric_columns and not headings[0] else count


def _has_row_names(body: list[Row], delimiter: str, width: int) -> bool:
    """A header that is one cell short can also be a title, or mean that a decimal comma was read as a delimiter."""
    names = [row.cells[0] for row in body]
    if len(set(names)) < len(names):
        return False
    if not any(map(is_number, names)) or (delimiter != "," and width > 2 and all(map(str.isdecimal, names))):
        return True
    return any(names == list(map(str, range(start, start + len(names)))) for start in (0, 1))


def _is_numbered(rows: list[Row]) -> bool:
    """Return whether the first row is like 0, 1, 2 or 2019, 2020, and most other rows are not all integers."""
    first, *others = ([cell for cell in row.cells if is_number(cell)] for row in rows[:SAMPLE_ROW_COUNT])
    if len(first) < 2 or not all(cell.isdecimal() and len(cell) <= 4 for cell in first):
        return False
    is_sequence = [int(cell) - int(first[0]) for cell in first] == list(range(len(first)))
    return is_sequence and 2 * sum(all(map(str.isdecimal, cells)) for cells in others) < len(others)
