"""Settings from a TOML file."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bgmix.errors import SettingsError
from bgmix.settings.declare import Settings, get_setting_names, validate_names
from bgmix.settings.run import RUN_GROUPS

_MAX_BYTES = 2**20
_SYNTAX_HINT = "lines look like scale = 0.5, show = true, start = '1:30' or clips = 'D:\\clips'"
_COMMAND_SETTINGS = ("on_event", "on_status")
_TABLE_SETTINGS = ("line", "zone")
_INPUT_PATH_SETTINGS = ("region", "ignore", "zone", "reference", "ca_file")


def read_config(path: Path, *groups: type[Settings]) -> dict[str, Any]:
    """Return the file's values. Besides those of `groups`, it may hold any of `bgmix run`, so commands can share it."""
    table = read_toml(path)
    try:
        values = flatten_config(table, path.parent)
        validate_names(values, dict.fromkeys(get_setting_names(*groups, *RUN_GROUPS)))
        for group in groups:
            group.from_mapping(values)  # here an error can still name the file
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from None
    return values


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise SettingsError(f"{path} is over 1 MB, too large for a config file")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}; {_SYNTAX_HINT}") from None


def flatten_config(table: Mapping[str, Any], config_directory: Path) -> dict[str, Any]:
    """Return a TOML table's values by setting name, with input files looked up in `config_directory` first."""
    values: dict[str, Any] = {}
    for name, value in _iterate_entries(table):
        if name in values:
            raise SettingsError(f"{name} is set twice")
        if isinstance(value, str) and name not in _COMMAND_SETTINGS and re.search(r"[\0-\x1f]", value):
            raise SettingsError(f"a backslash in {name} was read as an escape; put the path in 'single quotes'")
        values[name] = _resolve_input_paths(value, config_directory) if name in _INPUT_PATH_SETTINGS else value
    return values


def _resolve_input_paths(value: Any, directory: Path) -> Any:
    if isinstance(value, list):
        return [_resolve_input_paths(item, directory) for item in value]
    if isinstance(value, dict):
        return {name: _resolve_input_paths(item, directory) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    if os.path.isfile(directory / value):  # noqa: PTH113 (never raises)
        return str(directory / value)
    zone_name, _, path = value.partition("=")
    return f"{zone_name}={directory / path}" if os.path.isfile(directory / path) else value  # noqa: PTH113


def _iterate_entries(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Table headers only organize the file, and a name may be spelled with hyphens like its option."""
    for name, value in table.items():
        if isinstance(value, dict) and name not in _TABLE_SETTINGS:
            yield from _iterate_entries(value)
        else:
            yield name.replace("-", "_"), value
