"""Consecutive files as one timeline."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path

from bgmix.errors import InputError, Warn
from bgmix.video.reader import TIME_TOLERANCE, RawFrame, Reader


class TimelineReader(Reader):
    """Each file begins where the previous one ends. One file is open at a time, and an unusable one is skipped."""

    rereadable = True

    def __init__(self, paths: list[Path], open_file: Callable[[Path, Warn], Reader], warn: Warn) -> None:
        self.name = f"{paths[0]} and {len(paths) - 1} more"
        self._paths = paths
        self._open_file = open_file
        self._warn = warn
        self._file_starts: list[tuple[float, str]] = []
        self._sizes = [path.stat().st_size for path in paths]
        for path, size in zip(paths, self._sizes, strict=True):
            try:
                reader = open_file(path, lambda _: None)
            except InputError:
                continue
            reader.close()
            self.rate = reader.rate
            self.rate_is_assumed = reader.rate_is_assumed
            self.ignores_fps = reader.ignores_fps
            self.pixel_aspect = reader.pixel_aspect
            if reader.duration:  # opening thousands of files for their durations would delay the start
                self.duration = reader.duration * sum(self._sizes) / max(1, size)
            break

    @property
    def files(self) -> list[str]:
        return [str(path) for path in self._paths]

    def locate(self, time: float) -> tuple[str, float]:
        index = bisect_right(self._file_starts, time + TIME_TOLERANCE, key=lambda entry: entry[0]) - 1
        start_time, name = self._file_starts[max(0, index)]
        return name, max(0.0, round(time - start_time, 6))

    def read(self, start: float, end: float) -> Generator[RawFrame]:
        for reader in self._open_files():
            self._file_starts.append((self.end_time, reader.name))
            raw = None
            try:
                with closing(reader), closing(reader.read(start - self.end_time, end - self.end_time)) as frames:
                    for raw in frames:
                        yield _shift_frame(raw, self.end_index, self.end_time)
            except InputError as error:
                if raw is not None:
                    raise
                self._warn(f"skipped a file: {error}")
            self.end_index += reader.end_index
            self.end_time += reader.end_time

    def sample(self, count: int, start: float, end: float) -> Generator[RawFrame]:
        """Each file contributes in proportion to its duration."""
        durations = {}
        for path in self._paths:
            try:
                durations[path] = self._measure_duration(path)
            except InputError:
                continue
        end = min(end, sum(durations.values()))
        spacing = max(end - start, TIME_TOLERANCE) / count
        offset = 0.0
        for path, duration in durations.items():
            first_time = max(start, offset)
            last_time = min(end, offset + duration)
            file_count = round((last_time - start) / spacing) - round((first_time - start) / spacing)
            if file_count > 0:
                with closing(self._open_file(path, self._warn)) as reader:
                    for raw in reader.sample(file_count, first_time - offset, last_time - offset):
                        yield _shift_frame(raw, round(offset * self.rate), offset)
            offset += duration

    def _measure_duration(self, path: Path) -> float:
        with closing(self._open_file(path, self._warn)) as reader:
            if reader.duration:
                return reader.duration
            for _ in reader.read(start=1e9, end=1e9):  # skips to the last keyframe
                pass
            return reader.end_time

    def _open_files(self) -> Iterator[Reader]:
        for path in self._paths:
            try:
                reader = self._open_file(path, self._warn)
            except InputError as error:
                self._warn(f"skipped a file: {error}")
            else:
                yield reader


def _shift_frame(raw: RawFrame, index_offset: int, time_offset: float) -> RawFrame:
    for packet in raw.packets.items:
        packet.time += time_offset
    return raw._replace(index=raw.index + index_offset, time=round(raw.time + time_offset, 6))
