"""The names of each recording's outputs, and whether they have to be written."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from bgmix.batch.inputs import Recording, compute_fingerprint
from bgmix.batch.manifest import Manifest, Record, has_content
from bgmix.batch.recorded_settings import compute_digest, describe_difference, encode_settings
from bgmix.batch.task import Task
from bgmix.errors import OutputError, SettingsError
from bgmix.outputs.plan import get_source_stem, plan_outputs
from bgmix.settings.batch import OUTPUT_OPTIONS
from bgmix.settings.outputs import OutputSettings
from bgmix.settings.regions import Region
from bgmix.settings.run import RunSettings

_DEFAULT_SUFFIXES = {"masks": "masks.mkv", "events": "events.csv"}
_FORMATS = ("mkv", "mp4", "mov", "avi", "png", "jpg", "tif", "csv", "jsonl", "txt")


class SettingsConflictError(OutputError):
    """The output directory holds results that were made with other settings."""


def get_output_suffixes(outputs: OutputSettings) -> dict[str, str]:
    """Return, by option, what follows NAME- in each output's name. A directory's suffix ends in a slash."""
    suffixes: dict[str, Any] = {
        option: _parse_suffix(option, text) for option in OUTPUT_OPTIONS if (text := getattr(outputs, option))
    }
    suffixes = suffixes or _DEFAULT_SUFFIXES
    destinations = plan_outputs(OutputSettings(**suffixes), "", [])
    if len({destination.path for destination in destinations.values()}) < len(destinations):
        raise SettingsError("in a batch, --masks and --clips must name different directories")
    return {
        option: destinations[option].path.name + ("/" if destinations[option].pattern else "") for option in suffixes
    }


def _parse_suffix(option: str, text: str) -> str:
    if text == "-" or Path(text).name != text.rstrip("/"):
        raise SettingsError(f"in a batch, --{option} takes a format or the end of each output's name, not {text!r}")
    file_format = text.lstrip(".").lower()
    if file_format not in _FORMATS:
        return text
    return "masks/" if (option, file_format) == ("masks", "png") else f"{option}.{file_format}"


class Planner:
    """Gives each recording a prefix for its outputs that no other input, of this call or a later one, can take."""

    def __init__(self, manifest: Manifest, settings: RunSettings, suffixes: dict[str, str]) -> None:
        self._manifest = manifest
        self._settings = _make_paths_absolute(settings)
        self._encoded_settings = encode_settings(settings)
        self._suffixes = suffixes
        self._records = manifest.read_records()
        self._owners = {
            _normalize_name(name): prefix for prefix, record in self._records.items() for name in record.outputs
        }
        self._reserved_names: set[str] = set()

    def exclude_outputs(self, recordings: Iterable[Recording]) -> list[Recording]:
        """Drop a batch's own outputs, which a broad pattern also matches, and reserve the names of the other inputs."""
        output_directory = self._manifest.output_directory.resolve()
        inputs = []
        for recording in recordings:
            real_path = Path(os.path.realpath(recording.path))
            if real_path.is_relative_to(output_directory):
                relative_path = real_path.relative_to(output_directory)
                if any(_normalize_name(path) in self._owners for path in (relative_path, relative_path.parent)):
                    continue
                self._reserved_names.add(_normalize_name(relative_path))
            inputs.append(recording)
        return inputs

    def create_task(self, recording: Recording) -> Task:
        """Raises `SettingsConflictError`, or another `BgmixError` if only this recording cannot be processed."""
        source = str(recording.path.parent.resolve() / recording.path.name)
        fingerprint = compute_fingerprint(recording.path)
        prefix = self._select_prefix(recording, source, fingerprint)
        self._reserved_names.update(self._list_names(prefix))
        outputs = self._name_outputs(prefix)
        previous = self._records.get(prefix)
        owned_names = previous.outputs if previous else []

        result = None
        if not self._settings.outputs.overwrite:
            for name in outputs.values():
                path = self._manifest.output_directory / name
                if name not in owned_names and has_content(path):
                    raise OutputError(f"{path} exists, and no batch wrote it; pass --overwrite to replace it")
            if previous and self._manifest.has_outputs(previous):
                if difference := describe_difference(previous, prefix, self._encoded_settings):
                    raise SettingsConflictError(
                        f"{self._manifest.output_directory} holds results for {recording.name} from {difference}; "
                        "pass --overwrite to replace them, or name another --out"
                    )
                if previous.fingerprint == fingerprint and self._is_complete(previous, outputs):
                    result = previous.result
        record = Record(
            source=source,
            fingerprint=fingerprint,
            settings=self._encoded_settings,
            outputs=sorted({*owned_names, *outputs.values()}),
            result=result,
        )
        return Task(
            recording=recording,
            manifest=self._manifest,
            prefix=prefix,
            outputs=outputs,
            settings=self._settings,
            record=record,
            previous_record=previous,
        )

    def _is_complete(self, record: Record, outputs: dict[str, str]) -> bool:
        """Return whether the recorded run wrote each of `outputs`, or had nothing to write for it."""
        recorded_names = record.result["outputs"] if record.result else {}
        for option, name in outputs.items():
            recorded_name = recorded_names.get(option, "")
            is_written = recorded_name == name and os.path.lexists(self._manifest.output_directory / name)
            if not is_written and recorded_name is not None:
                return False
        return True

    def _name_outputs(self, prefix: Path) -> dict[str, str]:
        return {option: f"{prefix.as_posix()}-{suffix}" for option, suffix in self._suffixes.items()}

    def _list_names(self, prefix: Path) -> list[str]:
        """Return the normalized names of the record and the outputs."""
        return [_normalize_name(name) for name in (f"{prefix}.json", *self._name_outputs(prefix).values())]

    def _select_prefix(self, recording: Recording, source: str, fingerprint: list[int]) -> Path:
        stem = get_source_stem(recording.path)
        names = (stem, stem + recording.path.suffix[:10], f"{stem}-{compute_digest(source)[:10]}")
        candidates = [recording.relative_directory / name for name in names]
        candidates = [prefix for prefix in candidates if self._is_available(prefix)]
        for prefix in candidates:
            if record := self._records.get(prefix):
                was_moved = record.fingerprint == fingerprint and not os.path.lexists(record.source)
                if record.source == source or was_moved:
                    return prefix
        for prefix in candidates:
            if prefix not in self._records:
                return prefix
        raise OutputError(f"every name for the outputs of {recording.name} is in use")

    def _is_available(self, prefix: Path) -> bool:
        return all(
            name not in self._reserved_names and self._owners.get(name, prefix) == prefix
            for name in self._list_names(prefix)
        )


def _normalize_name(name: str | Path) -> str:
    """Some file systems ignore case."""
    return Path(name).as_posix().casefold()


def _make_paths_absolute(settings: RunSettings) -> RunSettings:
    """A worker has its own working directory."""

    def make_absolute(region: Region) -> Region:
        return region.absolute() if isinstance(region, Path) else region

    events = replace(
        settings.events,
        region=tuple(map(make_absolute, settings.events.region)),
        ignore=tuple(map(make_absolute, settings.events.ignore)),
        zone=tuple(replace(zone, region=make_absolute(zone.region)) for zone in settings.events.zone),
    )
    training = settings.training
    if training.reference:
        training = replace(training, reference=str(Path(training.reference).absolute()))
    return replace(settings, events=events, training=training)
