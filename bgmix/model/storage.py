"""Saved models: an .npz file of plain arrays, one of which is a JSON header. Nothing in it is pickled.

The keys of the header and of the arrays are the file format, so they are written out and never derived from names.
"""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np

from bgmix.errors import InputError
from bgmix.files import write_atomically
from bgmix.model.base import Method
from bgmix.model.frames import FrameFormat
from bgmix.model.quantization import Quantizer
from bgmix.settings.model import ModelSettings

FORMAT_VERSION = 2
_MAX_BYTES = 32 << 30
_MAX_COUNT = 2**53

# What the ZIP, NPY and JSON readers and the validation of their contents raise for a corrupt file.
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    EOFError,
    KeyError,
    MemoryError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)


class Snapshot(NamedTuple):
    """A whole model, as plain values."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


class _IncompatibleFileError(Exception):
    """A valid file of another version or kind."""


def write_snapshot(path: str | os.PathLike[str], kind: str, snapshot: Snapshot) -> None:
    header = json.dumps({"kind": kind, **snapshot.header})
    entries: dict[str, Any] = {"format_version": FORMAT_VERSION, "header": header, **snapshot.arrays}
    with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, **entries)


@contextmanager
def open_snapshot(path: str | os.PathLike[str], kind: str) -> Iterator[Snapshot]:
    """Yield the file's contents. A validation error inside the block becomes an InputError that names the file."""
    try:
        with Path(path).open("rb") as file:
            with zipfile.ZipFile(file) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > _MAX_BYTES:
                    raise ValueError(f"its contents exceed {_MAX_BYTES:,} bytes")
            file.seek(0)
            with np.load(file, allow_pickle=False) as saved:
                version = int(saved["format_version"])
                if version > FORMAT_VERSION:
                    message = f"{path} was saved by a newer bgmix (format {version}); upgrade bgmix to open it"
                    raise _IncompatibleFileError(message)
                arrays = {key: np.asarray(value) for key, value in saved.items() if key != "format_version"}
        header = json.loads(str(arrays.pop("header")))
        if header["kind"] != kind:
            raise _IncompatibleFileError(f"{path} holds a {header['kind']}, not a {kind}")
        yield Snapshot(header, arrays)
    except _IncompatibleFileError as error:
        raise InputError(str(error)) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except _CORRUPTION_ERRORS as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged, or is not a bgmix model ({detail})") from None


def encode_settings(settings: ModelSettings) -> dict[str, Any]:
    """`threads` and `device` belong to a run, and are not saved. The keys are also `Subtractor`'s keywords."""
    return {
        "method": settings.method,
        "sensitivity": settings.sensitivity,
        "min_object": settings.min_object,
        "hold": settings.hold,
        "shadows": settings.shadows,
        "history": settings.history,
        "components": settings.components,
        "background_share": settings.background_share,
        "match_threshold": settings.match_threshold,
        "variance_pace": settings.variance_pace,
        "slow_objects": settings.slow_objects,
    }


def encode_model(frame_format: FrameFormat, method: Method) -> dict[str, Any]:
    return {"shape": frame_format.shape, "dtype": frame_format.dtype, "age": method.update_count}


def decode_format(model: Mapping[str, Any]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return the shape and dtype that `encode_model` wrote."""
    shape = tuple(model["shape"])
    if not all(type(length) is int for length in shape):
        raise ValueError(f"'shape' is {model['shape']!r}; expected integers")
    return shape, np.dtype(str(model["dtype"]))


def restore_model(method: Method, model: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    method.update_count = read_count(model, "age")
    method.restore_state(arrays)


def encode_quantizer(quantizer: Quantizer) -> dict[str, Any]:
    return {
        "black": quantizer.offset,
        "span": quantizer.span,
        "guessed": quantizer.is_provisional,
        "strays": quantizer.outlier_frame_count,
        "has_features": quantizer.has_features,
    }


def decode_quantizer(units: Mapping[str, Any]) -> Quantizer:
    span = _read_finite_number(units, "span")
    if span <= 0:
        raise ValueError(f"'span' is {span}; expected a positive number")
    return Quantizer(
        offset=_read_finite_number(units, "black"),
        span=span,
        is_provisional=bool(units["guessed"]),
        outlier_frame_count=read_count(units, "strays"),
        has_features=bool(units.get("has_features", False)),  # absent in format 1
    )


def read_count(values: Mapping[str, Any], key: str) -> int:
    value = values[key]
    if type(value) is not int or not 0 <= value <= _MAX_COUNT:
        raise ValueError(f"{key!r} is {value!r}; expected an integer from 0 to {_MAX_COUNT}")
    return value


def _read_finite_number(values: Mapping[str, Any], key: str) -> float:
    value = values[key]
    if type(value) not in (int, float) or not math.isfinite(value):
        raise ValueError(f"{key!r} is {value!r}; expected a finite number")
    return float(value)
