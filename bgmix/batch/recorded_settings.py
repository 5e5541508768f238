"""The settings that a record stores, and their comparison with those of a later call.

Only the settings that the user gave are stored. So a new setting, a changed default or an upgrade of bgmix does not
invalidate finished work.
"""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

from bgmix.batch.inputs import compute_fingerprint
from bgmix.batch.manifest import Record
from bgmix.settings.regions import Zone
from bgmix.settings.run import WATCH_GROUPS, RunSettings

_IGNORED_SETTINGS = ("threads",)  # it changes no result

# Version 0.1.0 stored a digest of these settings, with the user's values in place of the defaults.
_LEGACY_VERSION = "0.1.0"
_LEGACY_DEFAULTS: dict[str, Any] = {
    "start": None,
    "end": None,
    "scale": 1.0,
    "fps": None,
    "region": [],
    "ignore": [],
    "min_event_size": 0.0005,
    "min_event_duration": 0.3,
    "event_gap": 2.0,
    "pad_before": 2.0,
    "pad_after": 2.0,
    "method": "robust",
    "sensitivity": 1.0,
    "min_object": 6,
    "hold": 3000,
    "shadows": False,
    "history": 500,
    "components": 3,
    "background_share": 0.7,
    "match_threshold": 3.5,
    "variance_pace": 0.25,
    "slow_objects": False,
    "device": "cpu",
    "train": 0,
}


def encode_settings(settings: RunSettings) -> dict[str, Any]:
    """Return the explicit settings that affect results, as JSON values. An image is represented by its fingerprint."""
    values = vars(settings.source) | vars(settings.training) | vars(settings.events) | vars(settings.model)
    if settings.training.reference:
        values["reference"] = Path(settings.training.reference)
    return {
        name: _encode_value(value)
        for name, value in values.items()
        if name in settings.explicit_names and name not in _IGNORED_SETTINGS
    }


def describe_difference(record: Record, prefix: Path, settings: dict[str, Any]) -> str | None:
    """Describe how the settings of `record` differ from the encoded `settings`. Return None if they are equivalent."""
    defaults = {
        field.name: _encode_value(field.default) for group in WATCH_GROUPS for field in dataclasses.fields(group)
    }
    if isinstance(record.settings, str):
        if record.result is None:  # the digest includes the outputs, which only a result lists
            return None
        values = {
            name: value for name, value in settings.items() if name in _LEGACY_DEFAULTS or value != defaults[name]
        }
        suffixes = {
            option: name.removeprefix(f"{prefix.as_posix()}-") for option, name in record.result["outputs"].items()
        }
        digest = compute_digest([_LEGACY_VERSION, _LEGACY_DEFAULTS | values, suffixes])
        return None if digest == record.settings else "other settings"
    previous = defaults | record.settings
    current = defaults | settings
    options = [f"--{name.replace('_', '-')}" for name in previous if previous[name] != current.get(name)]
    return f"other settings ({', '.join(options)})" if options else None


def compute_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _encode_value(value: Any) -> Any:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case tuple():
            return [_encode_value(item) for item in value]
        case Path():
            return compute_fingerprint(value)
        case Zone():
            return [value.name, _encode_value(value.region)]
    return str(value)
