"""Decoding with frame threads while a stream is intact, and with one thread from its first corruption on.

FFmpeg's frame threads are several times faster, but near corrupt data they lose frames, and their error concealment
differs between runs.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from itertools import chain, islice
from math import inf

import av
from av.codec import Capabilities

_MAX_RETAINED_BYTES = 128 << 20
_MAX_REORDER_DEPTH = 16  # the limit in H.264 and HEVC

type Packets = Iterator[av.Packet | None]
"""None drains the decoder."""
type ContextFactory = Callable[[], av.VideoCodecContext]


class Decoder:
    """`create_context` makes the single-threaded fallback decoder. Without it, frame threads are not used."""

    def __init__(
        self, context: av.VideoCodecContext, thread_count: int | None, create_context: ContextFactory | None
    ) -> None:
        self._context = context
        supports_frame_threads = context.codec.capabilities & Capabilities.frame_threads
        self._create_fallback = create_context if thread_count != 1 and supports_frame_threads else None
        context.thread_count = thread_count or 0
        context.thread_type = "FRAME" if self._create_fallback else "SLICE"
        if self._create_fallback:  # frame threads can lose a frame's corruption flag, but not an error
            context.options = {**context.options, "err_detect": "explode"}

    def decode(self, packets: Packets, on_corruption: Callable[[], None]) -> Iterator[av.VideoFrame]:
        """`packets` may begin anywhere in the stream."""
        if self._context.is_open:
            self._context.flush_buffers()
        # After a fallback, frames up to this timestamp are decoded a second time and are not yielded again.
        resume_pts = -inf
        if self._create_fallback:
            packets, resume_pts = yield from self._decode_until_corruption(packets, self._create_fallback)
        for packet in packets:
            frames, is_corrupt = self._decode_packet(packet)
            if is_corrupt and resume_pts == -inf:
                on_corruption()
            for frame in frames:
                pts = inf if frame.pts is None else frame.pts
                if pts > resume_pts:
                    yield frame
                if pts >= resume_pts:
                    resume_pts = -inf

    def close(self) -> None:
        self._create_fallback = None

    def _decode_until_corruption(
        self, packets: Packets, create_fallback: ContextFactory
    ) -> Generator[av.VideoFrame, None, tuple[Packets, float]]:
        """Return the remaining packets, from the last keyframe, and the timestamp of the last frame yielded."""
        verifier = _FrameVerifier()
        for packet in packets:
            verifier.add_packet(packet)
            frames, is_corrupt = self._decode_packet(packet)
            if not is_corrupt:
                yield from verifier.release(frames)
            if is_corrupt or not verifier.is_consistent:
                self._context = create_fallback()
                self._context.thread_count = 1
                self._create_fallback = None
                return chain(verifier.packets_since_keyframe, packets), verifier.released_pts
        return iter(()), verifier.released_pts

    def _decode_packet(self, packet: av.Packet | None) -> tuple[list[av.VideoFrame], bool]:
        """Return the frames that are ready, and whether anything was corrupt."""
        try:
            frames = self._context.decode(packet)
        except av.FFmpegError:
            return [], True
        is_packet_corrupt = packet is not None and packet.is_corrupt
        return frames, is_packet_corrupt or any(frame.is_corrupt for frame in frames)


class _FrameVerifier:
    """Matches frames to packets by timestamp, and releases a frame once all its possible references are intact."""

    def __init__(self) -> None:
        self.packets_since_keyframe: deque[av.Packet | None] = deque()
        self.released_pts = -inf
        self._unmatched_packets: deque[av.Packet] = deque()
        self._pending_frames: list[av.VideoFrame] = []
        self._retained_bytes = 0
        self._is_ordered = True

    def add_packet(self, packet: av.Packet | None) -> None:
        self.packets_since_keyframe.append(packet)
        if packet is not None:
            self._retained_bytes += packet.size
            if not packet.is_discard:
                self._unmatched_packets.append(packet)

    def release(self, frames: list[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        for frame in frames:
            previous_pts = self._pending_frames[-1].pts if self._pending_frames else self.released_pts
            if frame.pts is None or previous_pts is None or frame.pts <= previous_pts:
                self._is_ordered = False
                return
            self._pending_frames.append(frame)
            expected = {packet.pts for packet in islice(self._unmatched_packets, len(self._pending_frames))}
            if {pending.pts for pending in self._pending_frames} != expected:
                continue
            verified_frames = self._pending_frames
            self._pending_frames = []
            self.released_pts = frame.pts
            for _ in verified_frames:
                packet = self._unmatched_packets.popleft()
                if packet.is_keyframe:
                    self._discard_packets_before(packet)
            yield from verified_frames

    @property
    def is_consistent(self) -> bool:
        """False if a frame is missing or out of order, or if too many packets would have to be retained."""
        is_drained = self.packets_since_keyframe[-1] is None
        if not self._is_ordered or (is_drained and self._unmatched_packets):
            return False
        return len(self._pending_frames) <= _MAX_REORDER_DEPTH and self._retained_bytes <= _MAX_RETAINED_BYTES

    def _discard_packets_before(self, keyframe: av.Packet) -> None:
        while (oldest := self.packets_since_keyframe[0]) is not keyframe and oldest is not None:
            self._retained_bytes -= oldest.size
            self.packets_since_keyframe.popleft()
