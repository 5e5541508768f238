"""Splitting lines into cells, and detection of the delimiter."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from statistics import mode
from typing import NamedTuple

from bgmix.errors import InputError
from bgmix.mixture.tables.numerals import is_number

SPACES = " "
WIDE_SPACES = "  "  # gaps of two or more spaces, for aligned text whose cells contain single ones
NO_DELIMITER = "\0"
SAMPLE_ROW_COUNT = 200  # the rows from which the delimiter and the header are detected


class Row(NamedTuple):
    line_number: int
    cells: list[str]


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    if delimiter == SPACES:
        lines = (" ".join(line.split()) for line in lines)
    elif delimiter == WIDE_SPACES:
        lines = (re.sub(r"\s{2,}", "\t", line.strip()) for line in lines)
        delimiter = "\t"
    # The added empty line is read as an empty row, unless an unclosed quotation mark has consumed it.
    reader = csv.reader(chain(lines, ["\n"]), delimiter=delimiter, skipinitialspace=True)
    line_number = next_line_number = 1
    with suppress(csv.Error):
        for cells in reader:
            line_number = next_line_number
            next_line_number = reader.line_num + 1
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(line_number, stripped)
        if not cells:
            return
        next_line_number = line_number
    raise InputError(f"line {next_line_number} opens a quotation mark that is never closed, or has an overlong cell")


def detect_delimiter(lines: list[str]) -> str:
    sample = list(islice((line for line in lines if line.strip()), SAMPLE_ROW_COUNT))
    candidates = ("\t", ";", "|", ",", SPACES, WIDE_SPACES, NO_DELIMITER)
    delimiter = max(candidates, key=lambda candidate: _score_delimiter(sample, candidate))
    if delimiter == ",":
        # 1,5 is one number if no heading above it has a comma.
        headings = [line for line in sample if not is_number(line.strip())]
        if headings and headings == sample[: len(headings)] and "," not in "".join(headings):
            return NO_DELIMITER
    return delimiter


def _score_delimiter(lines: list[str], delimiter: str) -> tuple[bool, bool, int]:
    """Prefer the delimiter that puts the most digits into numbers, but not spaces if they leave rows unsplit."""
    rows = []
    with suppress(InputError):  # the sample can end inside a quoted cell
        for row in split_rows(lines, delimiter):
            rows.append(row.cells)
    width = mode(map(len, reversed(rows))) if rows else 0
    if width < 2 and delimiter != NO_DELIMITER:
        return False, False, -1
    is_plausible = True
    if delimiter in (SPACES, WIDE_SPACES):
        rows = [cells for cells in rows if len(cells) == width]
        unsplit_count = sum(any(re.search("[,;]", cell) and not is_number(cell) for cell in cells) for cells in rows)
        is_plausible = unsplit_count < len(rows) / 2
    digit_count = sum(sum(map(str.isdigit, cell)) for cells in rows for cell in cells if is_number(cell))
    return digit_count > 0, is_plausible, digit_count
