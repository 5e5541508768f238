"""Parsing of numbers with a decimal point or comma, thousands separators, and currency or percent signs."""

import re

_MISSING_VALUES = frozenset(
    {"", "na", "n/a", "nan", "null", "none", "nil", "?", "-", "--", "–", "—", ".", "<na>", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?"}  # spreadsheet errors
)
_TO_ASCII = str.maketrans("−–－＋．，", "---+.,")
_ACCOUNTING_NEGATIVE = re.compile(r"^\((.+)\)$|^(.+)-$")  # (5) and 5-
_NON_NUMERIC_LETTER = re.compile(r"[^\W\deE]")
_PLAIN_NUMERALS = {mark: re.compile(rf"-?[0-9]+([{mark}][0-9]+)?") for mark in ".,"}
_SYMBOL = re.compile(r"^([+-]?)([$€£¥%])\s?|\s?([$€£¥%])$")
_GROUP_SEPARATORS = {".": r"[,'’\s]", ",": r"[.'’\s]"}
_NUMERALS = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}({separator}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?",
    )
    for mark, separator in _GROUP_SEPARATORS.items()
}


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING_VALUES


def is_number(cell: str) -> bool:
    return not _NON_NUMERIC_LETTER.search(cell) and any(parse_number(cell, mark) for mark in _NUMERALS)


def find_decimal_marks(cell: str) -> str:
    """Return the decimal marks under which `cell` is a number: "", ".", "," or ".,"."""
    return "".join(mark for mark in _NUMERALS if parse_number(cell, mark))


def parse_number(cell: str, decimal_mark: str) -> tuple[float, str] | None:
    """Return the value and its currency or percent sign, or None if `cell` is not a number."""
    if _PLAIN_NUMERALS[decimal_mark].fullmatch(cell):  # the common case
        return float(cell.replace(decimal_mark, ".")), ""
    numeral = _ACCOUNTING_NEGATIVE.sub(r"-\1\2", cell.translate(_TO_ASCII))
    symbol = ""
    if match := _SYMBOL.search(numeral):
        symbol = match[2] or match[3]
        numeral = _SYMBOL.sub(r"\1", numeral, count=1)
    if not _NUMERALS[decimal_mark].fullmatch(numeral):
        return None
    return float(re.sub(_GROUP_SEPARATORS[decimal_mark], "", numeral).replace(decimal_mark, ".")), symbol
