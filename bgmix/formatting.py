"""Text formats that the commands and outputs share."""

import re
from datetime import datetime
from pathlib import Path

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?%?")
_PLAIN_PATH = re.compile(r"\w.*\.[a-z]{2}\w*|\.\.?/.*", re.IGNORECASE | re.DOTALL)


def format_count(count: int, noun: str) -> str:
    """Return "1 frame" or "1,200 frames"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_timecode(time: float) -> str:
    """Format 90.5 as 0:01:30.50."""
    minutes, hundredths = divmod(round(time * 100), 6000)
    return f"{minutes // 60}:{minutes % 60:02}:{hundredths / 100:05.2f}"


def format_timestamp(timestamp: float) -> str:
    """Format a `time.time()` value as local time in ISO 8601, with milliseconds and the UTC offset."""
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec="milliseconds")


def escape_spreadsheet_text(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula. Signed numbers are unchanged."""
    if text.startswith(_FORMULA_PREFIXES) and not _NUMBER.fullmatch(text.strip()):
        return f"'{text}"
    return text


def escape_spreadsheet_path(path: str) -> str:
    """Return an equivalent path that a spreadsheet reads as neither a formula, a number nor a date."""
    if _PLAIN_PATH.fullmatch(path) or Path(path).is_absolute():
        return path
    return f"./{path}"
