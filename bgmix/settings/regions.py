"""Parsing of regions (rectangles, polygons and mask images), named zones and counting lines."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bgmix.errors import SettingsError

MAX_NAMED_COUNT = 100
_MAX_NAME_LENGTH = 100
_MAX_COORDINATE = 1_000_000
_NUMBER = re.compile(r"-?(?:\d+\.?\d*|\.\d+)%?")
_SEPARATORS = re.compile(r"[\s,;()\[\]']+")
_REGION_FORMATS = "X,Y,WIDTH,HEIGHT, three or more X,Y corners, or a mask image"


class Length(NamedTuple):
    """Pixels of the source, or a percentage of its width or height."""

    value: float
    percent: bool

    def __str__(self) -> str:
        return f"{self.value:g}%" if self.percent else f"{self.value:g}"


@dataclass(frozen=True)
class Shape:
    """Four lengths are a rectangle's x, y, width and height; six or more are a polygon's corners."""

    lengths: tuple[Length, ...]

    def __str__(self) -> str:
        return ",".join(map(str, self.lengths))


Region = Shape | Path


@dataclass(frozen=True)
class Line:
    """A counting line. `lengths` are x and y of its first point, then of its second."""

    name: str
    lengths: tuple[Length, ...]

    def __str__(self) -> str:
        return "{}={},{} {},{}".format(self.name, *self.lengths)


@dataclass(frozen=True)
class Zone:
    """A region in which entries and dwell time are counted."""

    name: str
    region: Region

    def __str__(self) -> str:
        return f"{self.name}={self.region}"


def parse_regions(setting_name: str, value: Any) -> tuple[Region, ...]:
    """Parse one region or a list of them, each as text, a path, four numbers or a list of corners."""
    return tuple(_parse_region(setting_name, item) for item in _split_items(value))


def parse_lines(value: Any) -> tuple[Line, ...]:
    """Parse `NAME=X,Y X,Y`, a list of such, or a mapping from names to points."""
    return tuple(Line(name, _parse_endpoints(name, item)) for name, item in _split_names("line", value).items())


def parse_zones(value: Any) -> tuple[Zone, ...]:
    """Parse `NAME=REGION`, a list of such, or a mapping from names to regions."""
    return tuple(Zone(name, _parse_region(f"zone {name}", item)) for name, item in _split_names("zone", value).items())


def _split_items(value: Any) -> list[Any]:
    """Return the items of a setting that takes either one value or a list of them."""
    if value is None:
        return []
    if hasattr(value, "tolist"):
        value = value.tolist()
    is_list = isinstance(value, list | tuple) and not any(map(_is_number_or_point, value))
    return list(value) if is_list else [value]


def _split_names(setting_name: str, value: Any) -> dict[str, Any]:
    """Return each item's geometry by name. An item without a name is named after its position, such as `line2`."""
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(value, Mapping):
        pairs = value.items()
    else:
        items = enumerate(_split_items(value), start=1)
        pairs = [_split_name(item, f"{setting_name}{number}") for number, item in items]
    geometries: dict[str, Any] = {}
    for name, geometry in pairs:
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _MAX_NAME_LENGTH):
            raise SettingsError(
                f"a {setting_name} name must be 1 to {_MAX_NAME_LENGTH} printable characters; got {name!r:.80}"
            )
        if name in geometries:
            raise SettingsError(f"{setting_name} names must be unique; got {name!r} twice")
        geometries[name] = geometry
    if len(geometries) > MAX_NAMED_COUNT:
        raise SettingsError(f"{setting_name} may be given at most {MAX_NAMED_COUNT} times; got {len(geometries)}")
    return geometries


def _split_name(item: Any, default_name: str) -> tuple[str, Any]:
    match item:
        case Line(name, lengths):
            return name, [f"{value:f}%" if percent else f"{value:f}" for value, percent in lengths]
        case Zone(name, region):
            return name, region
        case str() if "=" in item:
            name, _, geometry = item.partition("=")
            return name.strip(), geometry.strip()
    return default_name, item


def _is_number_or_point(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return len(item) == 2
    return bool(_NUMBER.fullmatch(str(item)))


def _flatten_to_text(item: Any) -> str:
    if isinstance(item, Iterable) and not isinstance(item, str):
        return " ".join(map(_flatten_to_text, item))
    return str(item)


def _parse_lengths(label: str, item: Any) -> tuple[Length, ...] | None:
    """Return the numbers in `item`, or None if it holds anything else. `label` begins each error message."""
    tokens = [token for token in _SEPARATORS.split(_flatten_to_text(item)) if token]
    if not all(map(_NUMBER.fullmatch, tokens)):
        return None
    lengths = tuple(Length(float(token.rstrip("%")), token.endswith("%")) for token in tokens)
    max_magnitude = max((abs(length.value) for length in lengths), default=0)
    if max_magnitude > _MAX_COORDINATE:
        raise SettingsError(f"{label} {Shape(lengths)} has a coordinate beyond {_MAX_COORDINATE:,} pixels")
    if max_magnitude <= 1 and any(length.value % 1 and not length.percent for length in lengths):
        raise SettingsError(
            f"{label} {Shape(lengths)} is less than a pixel; write fractions of the frame as percentages: 50%"
        )
    return lengths


def _parse_region(label: str, item: Any) -> Region:
    if isinstance(item, Region):
        return item
    lengths = _parse_lengths(label, item)
    if lengths is None:
        # Unlike pathlib, os.path raises no error for a name that is too long or an unknown user.
        if isinstance(item, str) and os.path.isfile(path := os.path.expanduser(item)):  # noqa: PTH111, PTH113
            return Path(path)
        raise SettingsError(f"{label} must be {_REGION_FORMATS}; {item!r:.80} is neither numbers nor a file")
    if len(lengths) < 4 or len(lengths) % 2:
        raise SettingsError(f"{label} must be {_REGION_FORMATS}; got {item!r:.80}")
    if len(lengths) == 4 and min(lengths[2].value, lengths[3].value) <= 0:
        raise SettingsError(f"{label} {Shape(lengths)} is empty: a rectangle is X,Y,WIDTH,HEIGHT")
    return Shape(lengths)


def _parse_endpoints(name: str, item: Any) -> tuple[Length, ...]:
    lengths = _parse_lengths(f"line {name}", item)
    if lengths is None or len(lengths) != 4:
        raise SettingsError(f"line must be a name and two points, as in 'gate=0,400 1280,400'; got {item!r:.80}")
    return lengths
