"""A complete comparison: each sequence in turn, and the side-by-side video."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from bgmix.errors import SettingsError
from bgmix.evaluation.evaluator import Evaluator
from bgmix.evaluation.images import arrange_panels
from bgmix.evaluation.methods import limit_opencv_threads, warn_about_unused_settings
from bgmix.evaluation.sequences import Sample, VideoSequence
from bgmix.evaluation.statistics import MethodStatistics, SequenceStatistics
from bgmix.files import write_atomically
from bgmix.outputs.destinations import Destination, check_destinations
from bgmix.pipeline.training import initialize_subtractor, validate_training
from bgmix.settings.model import ModelSettings
from bgmix.settings.training import TrainingSettings
from bgmix.video import Frame, Video, VideoWriter, get_local_path
from bgmix.video.writer import validate_video_path

type ProgressCallback = Callable[[int, int | None], None]
"""Called with the number of frames just completed, and the total if it is known."""


def prepare_outputs(
    report_path: Path | None, video_path: Path | None, inputs: Sequence[str | Path | None], overwrite: bool
) -> None:
    """Before any work, reject an output that has the wrong suffix, exists, is an input, or cannot be written."""
    destinations = []
    if report_path:
        if report_path.suffix.lower() not in (".html", ".htm"):
            raise SettingsError(f"--report must end in .html, not {report_path}")
        destinations.append(Destination("report", report_path))
    if video_path:
        validate_video_path(video_path)
        destinations.append(Destination("side-by-side", video_path))
    input_paths = [path for source in inputs if source and (path := get_local_path(source))]
    check_destinations(destinations, input_paths, overwrite)
    for destination in destinations:
        destination.prepare()


@dataclass(kw_only=True)
class Comparison:
    """Runs every method, with `settings.threads` threads each, on every sequence."""

    sequences: Sequence[VideoSequence]
    method_names: Sequence[str]
    settings: ModelSettings
    training: TrainingSettings
    keep_thumbnails: bool = False
    video_path: Path | None = None
    interrupted: bool = field(default=False, init=False)
    video: Video | None = field(default=None, init=False)
    """The source that was opened last."""

    def stop(self) -> None:
        """Make `run` return the statistics so far. Safe in a signal handler."""
        self.interrupted = True
        if self.video:
            self.video.interrupt()

    def run(self, on_progress: ProgressCallback) -> list[SequenceStatistics]:
        warn_about_unused_settings(self.method_names, self.settings, self.training)
        results = []
        with limit_opencv_threads(self.settings.threads or -1):
            for sequence in self.sequences:
                results.append(self._evaluate_sequence(sequence, on_progress))
                if self.interrupted:
                    break
        return results

    def _evaluate_sequence(self, sequence: VideoSequence, on_progress: ProgressCallback) -> SequenceStatistics:
        with ExitStack() as stack:
            self.video = video = stack.enter_context(sequence.open_video())
            validate_training(video, self.training)
            total_frames = video.frame_count
            if len(self.sequences) > 1:
                total_frames = sum(other.frame_count for other in self.sequences)
            on_progress(0, total_frames)
            writer = None
            if self.video_path:
                temporary_path = stack.enter_context(write_atomically(self.video_path))
                writer = stack.enter_context(VideoWriter(temporary_path, video.rate, name=str(self.video_path)))
            statistics = SequenceStatistics(
                name=sequence.name or video.name,
                category=sequence.category,
                is_labeled=sequence.labels is not None,
                width=video.width,
                height=video.height,
                methods={name: MethodStatistics() for name in self.method_names},
            )
            evaluator = Evaluator(statistics, self.settings, self.keep_thumbnails)
            frames: Iterator[Frame] = video
            for method in evaluator.methods.values():
                if method.subtractor:
                    frames = initialize_subtractor(
                        method.subtractor, video, self.training, frames, lambda: self.interrupted
                    )
            samples = stack.enter_context(closing(sequence.read_samples(video, frames)))
            for frame_masks in evaluator.evaluate_samples(self._take_until_stopped(samples)):
                if writer:
                    sample = frame_masks.sample
                    writer.write(arrange_panels(frame_masks.create_panels(sample.truth)), sample.frame.time)
                on_progress(1, total_frames)
        return statistics

    def _take_until_stopped(self, samples: Iterator[Sample]) -> Iterator[Sample]:
        for sample in samples:
            yield sample
            if self.interrupted:
                return
