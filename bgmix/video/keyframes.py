"""Sampling a recording by its keyframes, each of which costs one decoded frame."""

from collections.abc import Iterable, Iterator
from itertools import islice

import av
import numpy as np

from bgmix.video.container import Demuxer
from bgmix.video.conversion import Orientation
from bgmix.video.reader import TIME_TOLERANCE, RawFrame


def select_keyframes(
    demuxer: Demuxer, count: int, start: float, end: float, is_remote: bool
) -> tuple[list[float], float]:
    """Return the times of at most `count` evenly spaced keyframes, and `end` limited to the end of the recording."""
    if demuxer.duration and _can_seek(demuxer, is_remote):
        end = min(end, demuxer.duration)
        times = [time for time, _ in _seek_keyframes(demuxer, _get_interval_centers(count, start, end))]
    else:
        times = []
        end_time = 0.0
        for time, packet in _read_video_packets(demuxer):
            end_time = max(end_time, time + 1 / demuxer.rate)
            if time >= end:
                break
            if packet.is_keyframe:
                times.append(time)
        end = min(end, end_time)
    candidates = np.unique([time for time in times if start - TIME_TOLERANCE <= time < end])
    if len(candidates) > count:
        indices = np.searchsorted(candidates, _get_interval_centers(count, start, end), side="right") - 1
        candidates = candidates[np.unique(indices.clip(0))]
    return candidates.tolist(), end


def decode_keyframes(demuxer: Demuxer, times: list[float], is_remote: bool) -> Iterator[RawFrame]:
    """Yield the keyframes at `times`, which come from `select_keyframes`."""
    context = demuxer.decoder_context
    context.thread_count = 1
    can_seek = demuxer.duration and _can_seek(demuxer, is_remote)
    remaining_times = set(times)
    orientation = None
    for time, packet in _read_from_each(demuxer, times) if can_seek else _read_video_packets(demuxer):
        if time not in remaining_times:
            continue
        remaining_times.remove(time)
        try:
            frames = context.decode(packet) + context.decode(None)
        except av.FFmpegError:
            frames = []
        if context.is_open:
            context.flush_buffers()
        if frames:
            orientation = orientation or Orientation.from_frame(frames[0])
            yield RawFrame(frames[0], round(time * demuxer.rate), time, orientation=orientation)
        if not remaining_times:
            return


def _can_seek(demuxer: Demuxer, is_remote: bool) -> bool:
    """A server may not support ranges; a container with a frame index then still seeks forward."""
    return demuxer.has_frame_index or not (demuxer.allows_discontinuities or is_remote)


def _get_interval_centers(count: int, start: float, end: float) -> list[float]:
    return [start + (end - start) * (index + 0.5) / count for index in range(count)]


def _seek_keyframes(demuxer: Demuxer, times: Iterable[float]) -> Iterator[tuple[float, av.Packet]]:
    for time in times:
        if demuxer.seek(demuxer.start_time + time):
            for packet_time, packet in _read_video_packets(demuxer):
                if packet.is_keyframe:
                    yield packet_time, packet
                    break


def _read_from_each(demuxer: Demuxer, times: Iterable[float]) -> Iterator[tuple[float, av.Packet]]:
    """Yield the packet at each time. A coarse index, as in ASF, makes a seek end some keyframes early."""
    for time in times:
        if demuxer.seek(demuxer.start_time + time):
            yield from islice((item for item in _read_video_packets(demuxer) if item[0] >= time), 1)


def _read_video_packets(demuxer: Demuxer) -> Iterator[tuple[float, av.Packet]]:
    for packet in demuxer.read_packets():
        if packet.stream_index == demuxer.video_index and packet.pts is not None:
            if demuxer.has_timestamps:
                yield packet.pts * demuxer.time_base - demuxer.start_time, packet
            else:
                yield packet.pts / demuxer.rate, packet
