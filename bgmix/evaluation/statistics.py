"""The statistics of each method's masks on one sequence. Their size does not depend on its length."""

from dataclasses import dataclass, field

from bgmix.evaluation.scores import Counts

MAX_TIMELINE_BINS = 200
_WORST_FRAME_COUNT = 2
_MIN_FRAME_DISTANCE = 50  # the neighbors of a bad frame have the same errors


@dataclass
class Timeline:
    """Counts over time, in bins whose size doubles whenever there are too many."""

    first_frames: list[int] = field(default_factory=list)  # the frame number at which each bin starts
    counts: list[Counts] = field(default_factory=list)
    _bin_size: int = 1
    _frame_count: int = 0

    def add_frame(self, number: int, counts: Counts) -> None:
        if self._frame_count == MAX_TIMELINE_BINS * self._bin_size:
            self.first_frames = self.first_frames[::2]
            self.counts = [left + right for left, right in zip(self.counts[::2], self.counts[1::2], strict=True)]
            self._bin_size *= 2
        if self._frame_count % self._bin_size:
            self.counts[-1] += counts
        else:
            self.first_frames.append(number)
            self.counts.append(counts)
        self._frame_count += 1


@dataclass(frozen=True)
class ErrorFrame:
    number: int
    error_count: int
    thumbnails: dict[str, bytes]  # JPEG files by caption


@dataclass
class WorstFrames:
    """The frames with the most misclassified pixels, worst first, with non-maximum suppression in time."""

    frames: list[ErrorFrame] = field(default_factory=list)

    def would_keep(self, number: int, error_count: int) -> bool:
        neighbors = [frame for frame in self.frames if abs(frame.number - number) < _MIN_FRAME_DISTANCE]
        replaced = neighbors or self.frames[_WORST_FRAME_COUNT - 1 :]
        return error_count > max((frame.error_count for frame in replaced), default=0)

    def add_frame(self, new_frame: ErrorFrame) -> None:
        others = [frame for frame in self.frames if abs(frame.number - new_frame.number) >= _MIN_FRAME_DISTANCE]
        self.frames = sorted([*others, new_frame], key=lambda frame: -frame.error_count)[:_WORST_FRAME_COUNT]


@dataclass
class MethodStatistics:
    apply_seconds: float = 0.0
    agreement_counts: Counts = field(default_factory=Counts)
    """Over all frames, with the first method's masks as the truth."""
    truth_counts: Counts = field(default_factory=Counts)
    timeline: Timeline = field(default_factory=Timeline)
    """Against the truth or, for an unlabeled sequence, against the first method. So is `worst_frames`."""
    worst_frames: WorstFrames = field(default_factory=WorstFrames)


@dataclass(kw_only=True)
class SequenceStatistics:
    name: str
    category: str
    is_labeled: bool
    width: int
    height: int
    methods: dict[str, MethodStatistics]
    frame_count: int = 0
    scored_frame_count: int = 0

    def list_worst_frames(self) -> list[tuple[ErrorFrame, dict[str, int]]]:
        """Return each frame that is among any method's worst, once, with those methods' error counts."""
        frames: dict[int, tuple[ErrorFrame, dict[str, int]]] = {}
        for name, statistics in self.methods.items():
            for frame in statistics.worst_frames.frames:
                _, error_counts = frames.setdefault(frame.number, (frame, {}))
                error_counts[name] = frame.error_count
        return list(frames.values())
