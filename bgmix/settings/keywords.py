"""The settings as typed keyword arguments, for editors and type checkers. A test keeps them equal to the groups."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    import numpy as np

type Regions = str | os.PathLike[str] | Iterable[Any] | np.ndarray | None
"""One region or a list of them: text, a mask image's path, four numbers, or a polygon's corners."""
type NamedRegions = str | Iterable[str] | Mapping[str, Regions] | None
"""Text of the form NAME=REGION, a list of such, or a mapping by name."""


class ModelKeywordsWithoutMethod(TypedDict, total=False):
    """For `Subtractor`, whose first parameter is `method`."""

    sensitivity: float
    min_object: int
    hold: int
    shadows: bool
    history: int
    components: int
    background_share: float
    match_threshold: float
    variance_pace: float
    slow_objects: bool
    threads: int | None
    device: str


class ModelKeywords(ModelKeywordsWithoutMethod, total=False):
    method: str


class SourceKeywords(TypedDict, total=False):
    start: float | str | None
    end: float | str | None
    scale: float
    fps: float | None
    capture_size: str | None
    ca_file: str | os.PathLike[str] | None
    insecure: bool


class TrainingKeywords(TypedDict, total=False):
    train: int | Literal["all"] | None
    reference: str | os.PathLike[str] | None


class EventKeywords(TypedDict, total=False):
    region: Regions
    ignore: Regions
    line: NamedRegions
    zone: NamedRegions
    event_trigger: str
    min_event_size: float
    min_event_duration: float
    max_event_duration: float
    stationary_timeout: float
    event_gap: float
    pad_before: float
    pad_after: float


class WatchKeywords(SourceKeywords, TrainingKeywords, EventKeywords, ModelKeywords, total=False):
    pass
