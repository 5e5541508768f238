"""The state of an output directory: one JSON record for each recording, in a hidden subdirectory."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from bgmix.files import lock_path, translate_os_errors, write_atomically
from bgmix.outputs.destinations import Destination

DIRECTORY_NAME = ".bgmix"
_SESSION_FILE_NAME = "session"


def has_content(path: Path) -> bool:
    """Return whether `path` exists and is not an empty directory, such as an unfinished run leaves."""
    with translate_os_errors(path):
        return any(path.iterdir()) if path.is_dir() else os.path.lexists(path)


@dataclass(frozen=True, kw_only=True)
class Record:
    source: str
    fingerprint: list[int]
    settings: dict[str, Any] | str
    """The result of `encode_settings`, or the digest that version 0.1.0 stored."""
    outputs: list[str]
    """Every output ever written for this source, relative to the output directory. A batch may replace only these."""
    result: dict[str, Any] | None = None
    """The run's summary; None while the outputs are being replaced."""

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(
            source=values["source"],
            fingerprint=values["stamp"],
            settings=values["recipe"],
            outputs=values["outputs"],
            result=values["result"],
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "stamp": self.fingerprint,
            "recipe": self.settings,
            "outputs": self.outputs,
            "result": self.result,
        }


@dataclass(frozen=True)
class Manifest:
    """Records are identified by the prefix of their outputs: cam1/hall for cam1/hall-masks.mkv."""

    output_directory: Path

    @property
    def directory(self) -> Path:
        return self.output_directory / DIRECTORY_NAME

    def read_records(self) -> dict[Path, Record]:
        """A corrupt record is skipped, so its outputs are protected like the user's own files."""
        records = {}
        for directory, _, file_names in os.walk(self.directory):
            for path in (Path(directory, name) for name in file_names if name.endswith(".json")):
                with suppress(OSError, ValueError, TypeError, KeyError):
                    prefix = path.relative_to(self.directory).with_suffix("")
                    records[prefix] = Record.from_json(json.loads(path.read_bytes()))
        return records

    def write_record(self, prefix: Path, record: Record | None) -> None:
        """None removes the record."""
        path = self.directory / f"{prefix}.json"
        with translate_os_errors(path):
            if record is None:
                path.unlink(missing_ok=True)
                return
            path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(record.as_json()), encoding="ascii")

    def has_outputs(self, record: Record) -> bool:
        """Return whether any output exists, or the run finished with nothing to write."""
        paths = [self.output_directory / name for name in record.outputs]
        if record.result is None:
            return any(map(has_content, paths))
        return any(map(os.path.lexists, paths)) or not any(record.result["outputs"].values())

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the output directory, and exclude other batches from it."""
        Destination("out", self.output_directory, pattern=DIRECTORY_NAME).prepare()
        with translate_os_errors(self.output_directory):
            self.directory.mkdir(exist_ok=True)
        with lock_path(self.directory):
            yield

    def start_session(self) -> str:
        """Return a new token. Workers on any machine stop once their task's token is no longer the active one."""
        token = secrets.token_hex(8)
        with translate_os_errors(self.output_directory):
            (self.directory / _SESSION_FILE_NAME).write_text(token, encoding="ascii")
        return token

    def end_session(self) -> None:
        with suppress(OSError):
            (self.directory / _SESSION_FILE_NAME).write_bytes(b"")

    def is_session_active(self, token: str) -> bool:
        try:
            return (self.directory / _SESSION_FILE_NAME).read_bytes() == token.encode()
        except FileNotFoundError:
            return False
        except OSError:  # a transient error of a network file system must not cancel hours of work
            return True
