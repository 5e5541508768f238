"""Selection of a table's numeric columns, and conversion of their cells."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bgmix.errors import InputError, SettingsError
from bgmix.mixture.tables.numerals import find_decimal_marks, is_missing, is_number, parse_number

_ID_HEADING = re.compile(r"(?i:^(rownames|#|unnamed: 0)$|(^|[ _.-])id$)|[a-z]I[Dd]$")


@dataclass(frozen=True, eq=False)
class Column:
    heading: str
    index: int
    cells: list[str]
    line_numbers: list[int]

    @property
    def name(self) -> str:
        return " ".join(self.heading.split()) or f"V{self.index + 1}"

    @property
    def has_row_numbers(self) -> bool:
        """Whether it holds distinct integers, and is R's unnamed first column or is named as an ID."""
        is_named = _ID_HEADING.search(self.heading) if self.heading else self.index == 0
        return bool(is_named) and all(map(str.isdecimal, self.cells)) and len(set(self.cells)) == len(self.cells)

    def describe_cell(self, row: int) -> str:
        return f"line {self.line_numbers[row]}: {self.cells[row][:40]!r} in column {self.name!r}"

    def parse_values(self, decimal_mark: str, allow_missing: bool) -> np.ndarray:
        """Return the cells as float64, with NaN for missing values."""
        if re.fullmatch(rf"[-+0-9eE{decimal_mark}]*", "".join(self.cells)):  # the fast path: plain numbers
            with suppress(ValueError):
                return np.array([cell.replace(decimal_mark, ".") for cell in self.cells], dtype=float)
        values = np.full(len(self.cells), np.nan)
        symbols: set[str] = set()
        for row, cell in enumerate(self.cells):
            if number := parse_number(cell, decimal_mark):
                values[row], symbol = number
                if symbol not in symbols:
                    symbols.add(symbol)
                    if len(symbols - {""}) > 1 or symbols >= {"", "%"}:
                        raise InputError(f"{self.describe_cell(row)} is not in the unit of the cells above it")
            elif is_number(cell):
                raise InputError(
                    f"{self.describe_cell(row)} does not have the decimal mark {decimal_mark!r} (--decimal)"
                )
            elif not is_missing(cell):
                raise InputError(
                    f"{self.describe_cell(row)} is not a number; "
                    f"pass --skip-lines {self.line_numbers[row]}, or select other columns with --columns"
                )
            elif not allow_missing:
                raise InputError(f"{self.describe_cell(row)} is a missing value; fill it in, or pass --drop-missing")
        return values


def detect_decimal_mark(columns: list[Column], delimiter: str) -> str:
    """Return the mark of the first cell that is a number under only one. 1,234 is a number under both."""
    ambiguous_cell = None
    for column in columns:
        for row, cell in enumerate(column.cells):
            marks = find_decimal_marks(cell) if "." in cell or "," in cell else ""
            if len(marks) == 1:
                return marks
            # Semicolons are the delimiter of the locales that write 1.234 for 1234.
            if marks and not ambiguous_cell and ("," in cell or delimiter == ";"):
                ambiguous_cell = column.describe_cell(row)
    if ambiguous_cell:
        raise InputError(
            f"{ambiguous_cell} has a decimal mark or a thousands separator; pass --decimal point or --decimal comma"
        )
    return "."


def select_named_columns(columns: list[Column], selectors: Sequence[str]) -> list[Column]:
    """Each selector is a column's name, its number from 1, or a comma-separated list of these."""
    selected = []
    for selector in selectors:
        is_name = any(column.name == selector for column in columns)
        selected += [_find_column(columns, name.strip()) for name in ([selector] if is_name else selector.split(","))]
    return list(dict.fromkeys(selected))


def _find_column(columns: list[Column], name: str) -> Column:
    matches = [column for column in columns if column.name == name]
    if not matches:
        matches = [column for column in columns if name.lower() in (column.name.lower(), str(column.index + 1))]
    if len(matches) != 1:
        names = ", ".join(repr(column.name) for column in columns[:20])
        raise SettingsError(f"{name!r} matches {len(matches)} columns; expected a number from 1, or one of {names}")
    return matches[0]


def select_numeric_columns(columns: list[Column], notes: list[str]) -> list[Column]:
    """Return the columns that contain any number, except row numbers. Add a note for each other column."""
    numeric = [column for column in columns if any(map(is_number, dict.fromkeys(column.cells)))]
    if not numeric:
        raise InputError("found no column of numbers")
    selected = [column for column in numeric if not column.has_row_numbers] or numeric
    for column in columns:
        if column not in selected and (column.heading or any(column.cells)):
            label = repr(column.heading) if column.heading else column.index + 1
            notes.append(f"column {label} is excluded: it holds {'row numbers' if column in numeric else 'no numbers'}")
    return selected
