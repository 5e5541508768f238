"""Recording one pixel's values and Gaussians during a run of the subtractor."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bgmix.errors import SettingsError, emit_warning
from bgmix.formatting import format_timecode
from bgmix.model.mog2.parameters import Parameters
from bgmix.model.subtractor import Subtractor
from bgmix.pipeline import watch
from bgmix.settings.model import ModelSettings
from bgmix.video import TIME_TOLERANCE, Frame, Source

BACKGROUND, SHADOW, FOREGROUND = 0, 127, 255
LABEL_NAMES = {BACKGROUND: "background", SHADOW: "shadow", FOREGROUND: "foreground"}

_RUNNING_MEAN_FRAMES = 200
_SCALAR_FIELD_COUNT = 3  # a component is recorded as weight, sigma and background flag, then its mean


@dataclass(frozen=True, eq=False, kw_only=True)
class Trace:
    """One entry for each frame. The components are those after the frame, in rank order; unused ones have weight 0."""

    source: str
    position: tuple[int, int]  # x and y in the source, before scaling
    source_size: tuple[int, int]
    settings: ModelSettings
    level_size: float  # one of the subtractor's 255 levels, in the frames' units
    times: np.ndarray  # (frames,)
    values: np.ndarray  # (frames, channels)
    labels: np.ndarray  # (frames,): the mask's value
    weights: np.ndarray  # (frames, K)
    sigmas: np.ndarray  # (frames, K)
    is_background: np.ndarray  # (frames, K)
    means: np.ndarray  # (frames, K, channels)
    selected_index: int  # the entry to explain
    selected_frame: Frame
    selected_mask: np.ndarray

    @property
    def channel_names(self) -> list[str]:
        return ["blue", "green", "red"] if self.values.shape[1] == 3 else ["grey"]

    def find_runs(self, label: int) -> np.ndarray:
        """Return the start and stop index of each run of frames in which the mask is `label`."""
        return np.flatnonzero(np.diff(self.labels == label, prepend=False, append=False)).reshape(-1, 2)

    def compute_time_edges(self) -> np.ndarray:
        """Return the start time of each frame, and the end time of the last."""
        frame_duration = np.median(np.diff(self.times)) if len(self.times) > 1 else 0.04
        return np.append(self.times, self.times[-1] + frame_duration)


class _RecordingSubtractor(Subtractor):
    """Records one pixel's components inside `apply`, because the pipeline runs the model ahead of its results."""

    pixel: tuple[int, int]
    channel_count: int
    states: array[float]

    @property
    def component_count(self) -> int:
        """K. The MOG2 method uses OpenCV's, whatever the setting."""
        return Parameters.nmixtures if self.settings.method == "mog2" else self.settings.components

    def apply(self, frame: Any, learning_rate: float | None = None) -> Any:
        mask = super().apply(frame, learning_rate)
        components = self.components_at(*self.pixel)
        for component in components:
            self.states.extend((component.weight, component.sigma, component.background, *component.mean))
        field_count = _SCALAR_FIELD_COUNT + self.channel_count
        self.states.extend([0.0] * (self.component_count - len(components)) * field_count)
        return mask


class Tracer:
    """The constructor opens the source; `record_trace` reads it."""

    def __init__(self, source: Source, x: int, y: int, settings: dict[str, Any], model_path: str | None = None) -> None:
        model_settings = {name: value for name, value in settings.items() if name in ModelSettings.get_names()}
        other_settings = {name: value for name, value in settings.items() if name not in model_settings}
        if model_path:
            self._subtractor = _RecordingSubtractor.load(model_path, pixel_format="bgr", **model_settings)
        else:
            self._subtractor = _RecordingSubtractor(**model_settings)
        if self._subtractor.frames_seen:  # as in `bgmix run`, training would discard the saved model
            for name in ("train", "reference"):
                if other_settings.pop(name, None):
                    emit_warning(f"--{name} is not used, because the model resumes from {model_path}")
            other_settings["train"] = 0
        self._position = (x, y)
        self.watch = watch(source, subtractor=self._subtractor, **other_settings)
        video = self.watch.video
        width, height = video.source_size
        if not (0 <= x < width and 0 <= y < height):
            self.watch.close()
            raise SettingsError(
                f"pixel ({x}, {y}) is outside {video.name}; "
                f"expected X from 0 to {width - 1} and Y from 0 to {height - 1}"
            )
        self._subtractor.pixel = int((x + 0.5) * video.width / width), int((y + 0.5) * video.height / height)
        self._subtractor.channel_count = 3 if len(video.shape) == 3 else 1
        self._subtractor.states = array("f")

    def record_trace(self, selected_time: float | None = None, on_frame: Callable[[], None] = lambda: None) -> Trace:
        """Select the frame at `selected_time`; by default, the foreground frame farthest from the running mean."""
        x, y = self._subtractor.pixel
        video = self.watch.video
        times = array("d")
        values = array("f")
        labels = array("B")
        running_mean: Any = 0.0
        best_rank = (False, -1.0)
        for index, result in enumerate(self.watch):
            value = np.atleast_1d(result.frame.image[y, x])[:3].astype(float)
            label = result.mask[y, x]
            running_mean += (value - running_mean) / min(index + 1, _RUNNING_MEAN_FRAMES)
            rank = (label == FOREGROUND, float(np.abs(value - running_mean).sum()))
            if selected_time is None:
                is_selected = rank > best_rank
            else:
                is_selected = result.frame.time <= selected_time + TIME_TOLERANCE
            if is_selected or index == 0:
                best_rank = rank
                selected_index = index
                selected_result = result
            times.append(result.frame.time)
            values.extend(value)
            labels.append(label)
            on_frame()
        if not times:  # stopped before the first frame
            raise KeyboardInterrupt
        if selected_time is not None and not times[0] - 1 / video.rate <= selected_time <= times[-1] + 2 / video.rate:
            raise SettingsError(
                f"there is no frame at {format_timecode(selected_time)}; "
                f"expected --at from {format_timecode(times[0])} to {format_timecode(times[-1])}"
            )

        state_shape = (-1, self._subtractor.component_count, _SCALAR_FIELD_COUNT + len(value))
        states = np.array(self._subtractor.states).reshape(state_shape)[: len(times)]
        return Trace(
            source=video.name,
            position=self._position,
            source_size=video.source_size,
            settings=self._subtractor.settings,
            level_size=self._subtractor.level_size,
            times=np.array(times),
            values=np.array(values).reshape(len(times), -1),
            labels=np.array(labels),
            weights=states[..., 0],
            sigmas=states[..., 1],
            is_background=states[..., 2] > 0,
            means=states[..., _SCALAR_FIELD_COUNT:],
            selected_index=selected_index,
            selected_frame=selected_result.frame,
            selected_mask=selected_result.mask,
        )
