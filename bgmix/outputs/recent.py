"""The last seconds of a source, kept in bounded memory for the clips that may need them."""

from collections import deque
from dataclasses import dataclass
from math import inf

import numpy as np

from bgmix.errors import emit_warning
from bgmix.opencv import cv2
from bgmix.video import Frame
from bgmix.video.packets import StreamFormat, TimedPacket
from bgmix.video.viewing import Viewer, convert_to_yuv420

MAX_BYTES = 256 << 20
MAX_GOP_BYTES = 48 << 20
MAX_GOP_FRAMES = 3000
"""A group of pictures (GOP) runs from one keyframe to the next. Beyond either limit, images replace its packets."""
_JPEG_QUALITY = 90


@dataclass(slots=True)
class VideoItem:
    """One frame: a packet, or an image from `convert_to_yuv420`."""

    time: float
    data: TimedPacket | np.ndarray
    audio_format: StreamFormat | None
    is_jpeg: bool = False

    @property
    def is_keyframe(self) -> bool:
        return isinstance(self.data, np.ndarray) or self.data.is_keyframe

    @property
    def size(self) -> int:
        return self.data.nbytes if isinstance(self.data, np.ndarray) else self.data.packet.size

    def load(self) -> TimedPacket | np.ndarray:
        if not self.is_jpeg:
            return self.data
        assert isinstance(self.data, np.ndarray)
        return np.asarray(cv2.imdecode(self.data, cv2.IMREAD_GRAYSCALE))


class NumberedQueue[Item]:
    """A queue whose items keep their numbers, from `start` to `stop` - 1, as older ones are removed."""

    def __init__(self) -> None:
        self.start = 0
        self.stop = 0
        self._items: deque[Item] = deque()

    def __getitem__(self, number: int) -> Item:
        return self._items[number - self.start]

    def append(self, item: Item) -> None:
        self._items.append(item)
        self.stop += 1

    def pop_oldest(self) -> Item:
        self.start += 1
        return self._items.popleft()


class RecentMedia:
    """At least the last `seconds` of video and audio, from a keyframe on, unless that exceeds `MAX_BYTES`.

    Video is held as the source's packets if `copies_packets` and the codec allows it, and otherwise as images, which
    are compressed to JPEG when they would not fit.
    """

    def __init__(self, seconds: float, copies_packets: bool, keeps_audio: bool, live: bool) -> None:
        self.video: NumberedQueue[VideoItem] = NumberedQueue()
        """In decoding order."""
        self.audio: NumberedQueue[TimedPacket] = NumberedQueue()
        self.byte_count = 0
        self._seconds = seconds
        self._copies_packets = copies_packets
        self._keeps_audio = keeps_audio
        self._live = live
        self._viewer = Viewer()
        self._keyframe_numbers: deque[int] = deque()
        self._next_uncompressed_number = 0
        self._gop_bytes = 0
        self._gop_frames = 0
        self._is_gop_usable = False
        """Whether the current GOP has a keyframe, and is within the limits."""
        self._has_warned = False

    def add(self, frame: Frame) -> None:
        batch = frame.packets
        packets = [packet for packet in batch.items if packet.is_video and self._copies_packets]
        if self._keeps_audio:
            for packet in batch.items:
                if not packet.is_video:
                    self.audio.append(packet)
        audio_format = batch.audio_format

        self._is_gop_usable &= batch.covers_video
        for packet in packets:
            if packet.is_keyframe:
                self._gop_bytes = self._gop_frames = 0
                self._is_gop_usable = True
            if self._is_gop_usable:
                self._append(VideoItem(packet.time, packet, audio_format))
                self._gop_bytes += packet.packet.size
                self._gop_frames += 1
        if not self._is_gop_usable:
            self._append(VideoItem(frame.time, convert_to_yuv420(self._viewer(frame.image)), audio_format))
        elif packets and (self._gop_bytes > MAX_GOP_BYTES or self._gop_frames > MAX_GOP_FRAMES):
            self._is_gop_usable = False
        self._remove_expired(frame.time - self._seconds)
        self._limit_memory(frame.time)

    @property
    def expects_audio(self) -> bool:
        """A camera may announce audio and send none, and a track without packets would hold up a fragmented MP4."""
        return self._keeps_audio and (self.audio.stop > 0 or not self._live)

    def find_keyframe(self, time: float) -> int:
        """Return the number of the keyframe from which the first frame at or after `time` can be decoded."""
        numbers = range(self.video.start, self.video.stop)
        first_time = min(
            (self.video[number].time for number in numbers if self.video[number].time >= time), default=inf
        )
        candidates = [number for number in self._keyframe_numbers if self.video[number].time <= first_time]
        return max(candidates, default=self.video.start)

    def _append(self, item: VideoItem) -> None:
        if item.is_keyframe:
            self._keyframe_numbers.append(self.video.stop)
        self.video.append(item)
        self.byte_count += item.size

    def _remove_expired(self, expiry_time: float) -> None:
        while len(self._keyframe_numbers) > 1 and self.video[self._keyframe_numbers[1]].time <= expiry_time:
            self._remove_oldest_gop()
        oldest_time = self.video[self.video.start].time
        while self.audio.start < self.audio.stop and self.audio[self.audio.start].time < oldest_time:
            self.audio.pop_oldest()

    def _limit_memory(self, time: float) -> None:
        while self.byte_count > MAX_BYTES and self._next_uncompressed_number < self.video.stop:
            number = max(self._next_uncompressed_number, self.video.start)
            self._next_uncompressed_number = number + 1
            item = self.video[number]
            if isinstance(item.data, np.ndarray):
                self.byte_count -= item.size
                item.data = cv2.imencode(".jpg", item.data, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
                item.is_jpeg = True
                self.byte_count += item.size
        while self.byte_count > MAX_BYTES and len(self._keyframe_numbers) > 1:
            self._remove_oldest_gop()
            if not self._has_warned:
                self._has_warned = True
                emit_warning(
                    f"clips hold only about {time - self.video[self.video.start].time:.0f} s before an event or "
                    f"within a pause: more does not fit in {MAX_BYTES >> 20} MB"
                )

    def _remove_oldest_gop(self) -> None:
        self._keyframe_numbers.popleft()
        while self.video.start < self._keyframe_numbers[0]:
            self.byte_count -= self.video.pop_oldest().size
