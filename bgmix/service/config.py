"""From one source, or a TOML file of cameras, to validated settings for the server and for each camera."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from bgmix.errors import SettingsError, redirect_warnings, register_sensitive_strings
from bgmix.files import get_sidecar_path
from bgmix.outputs.hook import parse_command
from bgmix.outputs.plan import plan_outputs
from bgmix.settings.config import flatten_config, read_toml
from bgmix.settings.declare import get_setting_names, validate_names
from bgmix.settings.outputs import OutputSettings
from bgmix.settings.run import RUN_GROUPS, RunSettings
from bgmix.settings.server import ServerSettings, is_loopback
from bgmix.urls import is_url, redact_url
from bgmix.video import get_local_path

MAX_CAMERA_COUNT = 256
_MAX_NAME_LENGTH = 50
_SINGLE_CAMERA_NAME = "camera"
_RETENTION_SETTINGS = ("max_storage", "max_age")


@dataclass(frozen=True)
class CameraConfig:
    name: str
    source: str | int
    settings: RunSettings
    prints_events: bool
    """Whether the user asked for the events on standard output."""


def read_service_config(source: str, options: Mapping[str, Any]) -> tuple[ServerSettings, list[CameraConfig]]:
    """`options` take precedence over a camera's table, and that over the top level of the file."""
    is_file = source.lower().endswith(".toml") and not is_url(source)
    defaults, tables = _read_camera_file(Path(source)) if is_file else ({}, {_SINGLE_CAMERA_NAME: {"source": source}})
    server = ServerSettings.from_mapping({"token": os.environ.get("BGMIX_TOKEN") or None, **defaults, **options})
    if not (server.token or is_loopback(server.host)):
        raise SettingsError(
            f"other machines can reach {server.host}, so a token is required: pass --token or set BGMIX_TOKEN"
        )
    cameras = []
    for name, table in tables.items():
        with _prefix_errors(f"{source}: camera {name}: " if is_file else ""):
            values = {**defaults, **table, **options}
            if len(tables) > 1:
                inherited = {key: value for key, value in values.items() if key in options or key not in table}
                values |= _name_files_after_camera(OutputSettings.from_mapping(inherited), name)
            cameras.append(_create_camera_config(name, values, name if is_file else redact_url(source)))
    _validate_shared_paths(cameras)
    return server, cameras


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise SettingsError(f"{prefix}{error}") from None


def _read_camera_file(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Return the top-level values, and those of each camera."""
    document = read_toml(path)
    tables = document.pop("cameras", None)
    run_names = get_setting_names(*RUN_GROUPS)
    with _prefix_errors(f"{path}: "):
        if not (tables and isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
            raise SettingsError("expected a table such as [cameras.door] for each camera, with source = 'rtsp://...'")
        if len(tables) > MAX_CAMERA_COUNT:
            raise SettingsError(f"there are {len(tables):,} cameras; the limit is {MAX_CAMERA_COUNT}")
        register_sensitive_strings(str(table.get("source")) for table in tables.values())
        defaults = flatten_config(document, path.parent)
        validate_names(defaults, [*run_names, *ServerSettings.get_names()])
        for name in tables:
            if not (name.isprintable() and 0 < len(name) <= _MAX_NAME_LENGTH):
                raise SettingsError(f"a camera name must be 1 to {_MAX_NAME_LENGTH} printable characters: {name!r:.80}")
            with _prefix_errors(f"camera {name}: "):
                tables[name] = values = flatten_config(tables[name], path.parent)
                if misplaced := [key for key in values if key in ServerSettings.get_names()]:
                    raise SettingsError(f"{misplaced[0]} is a setting of the server; move it above the first table")
                validate_names(values, ["source", *run_names])
                values["source"] = _resolve_source(values.get("source"), path.parent)
    return defaults, tables


def _resolve_source(source: object, config_directory: Path) -> str | int:
    if isinstance(source, bool) or not isinstance(source, str | int) or not str(source).strip():
        raise SettingsError("source must be a URL, a webcam's number or a path, as in source = 'rtsp://...'")
    if isinstance(source, str) and os.path.isfile(config_directory / source):  # noqa: PTH113 (never raises)
        return str(config_directory / source)
    return source.strip() if isinstance(source, str) else source


def _escape_file_name(name: str) -> str:
    return re.sub(r'[<>:"/\\|?*%]', lambda match: quote(match.group(), safe=""), name)


def list_output_files(outputs: OutputSettings) -> dict[str, Path]:
    """Return by option the outputs that only one camera can write. Cameras may share a directory of clips."""
    return {option: item.path for option, item in plan_outputs(outputs, "", []).items() if option != "clips"}


def _name_files_after_camera(outputs: OutputSettings, name: str) -> dict[str, str]:
    """Turn events.csv into events-NAME.csv."""
    return {
        option: str(path.parent / f"{path.stem}-{_escape_file_name(name)}{path.suffix}")
        for option, path in list_output_files(outputs).items()
    }


def _create_camera_config(name: str, values: dict[str, Any], log_key: str) -> CameraConfig:
    """`log_key` identifies the camera across restarts."""
    source = values.pop("source")
    values = {key: value for key, value in values.items() if key not in ServerSettings.get_names()}
    settings = RunSettings.from_mapping({"threads": 1} | values)
    outputs = settings.outputs
    if outputs.show:
        raise SettingsError("show is not available in bgmix serve; the page shows the image")
    list_output_files(outputs)  # an invalid name is a usage error, also while the camera is down
    with redirect_warnings(lambda _: None):  # they are repeated when the hooks start
        for option, command in (("--on-event", outputs.on_event), ("--on-status", outputs.on_status)):
            if command:
                parse_command(command, option)

    # After a restart the page finds the clips through the event log, so a camera with clips always has one.
    event_log = outputs.events or "-"
    if event_log == "-" and outputs.clips and not is_recording(source):
        event_log = str(get_sidecar_path(Path(outputs.clips, f"events-{_escape_file_name(log_key)}"), ".jsonl"))
    settings = dataclasses.replace(settings, outputs=dataclasses.replace(outputs, events=event_log))
    return CameraConfig(name, source, settings, prints_events=outputs.events == "-")


def is_recording(source: str | int) -> bool:
    path = get_local_path(source)
    return path is not None and (os.path.isfile(path) or os.path.isdir(path))  # noqa: PTH112, PTH113 (never raise)


def _validate_shared_paths(cameras: Sequence[CameraConfig]) -> None:
    """Retention applies to a whole directory, so one camera's limit would delete the clips of another."""
    owners: dict[str, CameraConfig] = {}
    for camera in cameras:
        outputs = camera.settings.outputs
        for option, path in list_output_files(outputs).items():
            owner = owners.setdefault(os.path.realpath(path), camera)
            if owner is not camera:
                raise SettingsError(f"cameras {owner.name} and {camera.name} both write {path}; change one {option}")
        if outputs.clips:
            owner = owners.setdefault(os.path.realpath(outputs.clips), camera)
            for name in _RETENTION_SETTINGS:
                if getattr(outputs, name) != getattr(owner.settings.outputs, name):
                    raise SettingsError(
                        f"cameras {owner.name} and {camera.name} share the directory {outputs.clips} but differ in "
                        f"{name}; give them the same value, or a directory each"
                    )
