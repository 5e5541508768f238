from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bgmix.motion import Blob, Box, Event
from bgmix.motion.events import EventSegmenter
from bgmix.settings.events import EventSettings

SIZE = (100, 100)
BLOB = Blob(Box(1, 2, 10, 10), 100, (5, 6))


def is_within(time, intervals):
    return any(start <= time < end for start, end in intervals)


def segment_events(motion_intervals, fps, scene_change_intervals=(), **settings):
    segmenter = EventSegmenter(EventSettings(**settings), SIZE, fps)
    for time in np.arange(30 * fps) / fps:
        blobs = [BLOB] if is_within(time, motion_intervals) else []
        segmenter.update(time, blobs, scene_changed=is_within(time, scene_change_intervals))
    segmenter.finish()
    return segmenter.events


def get_boundaries(events):
    return [time for event in events for time in (event.start, event.end)]


def test_json_keys_are_frozen():
    event = Event(3, 1.0, 2.5, 2.0, 0.25, Box(1, 2, 3, 4), clip="a.mp4", thumbnail="a.jpg")
    assert list(event.as_json().items()) == [
        ("event", 3),
        ("start", 1.0),
        ("end", 2.5),
        ("duration", 1.5),
        ("peak_time", 2.0),
        ("peak_size", 0.25),
        ("box", [1, 2, 3, 4]),
        ("start_clock", None),
        ("end_clock", None),
        ("clip", "a.mp4"),
        ("thumbnail", "a.jpg"),
        ("kind", "motion"),
    ]


@pytest.mark.parametrize("fps", [1, 5, 30, 120])
def test_settings_hold_at_any_frame_rate(fps):
    intervals = [(2, 4), (5, 6), (9, 10), (20, 30)]
    for settings, expected in [
        ({}, [2, 6, 9, 10, 20, 30]),
        ({"event_gap": 4}, [2, 10, 20, 30]),
        ({"event_gap": 0}, np.ravel(intervals)),
        ({"min_event_duration": 3}, [2, 6, 20, 30]),
        ({"max_event_duration": 4}, [2, 6, 9, 10, 20, 24, 24, 28, 28, 30]),
        ({"max_event_duration": 0}, [2, 6, 9, 10, 20, 30]),
    ]:
        assert get_boundaries(segment_events(intervals, fps, **settings)) == pytest.approx(expected), settings


@pytest.mark.parametrize("intervals", [[(0, 10.1)], [(0, 9.5), (10.5, 12)]], ids=["short remainder", "in a pause"])
def test_a_split_loses_no_frame(intervals):
    first, second = segment_events(intervals, 10, max_event_duration=10)
    assert first.duration <= 10.001
    assert (first.start, second.start, second.end) == pytest.approx((0, first.end, intervals[-1][1]))


def test_flicker_does_not_add_up_to_an_event():
    assert segment_events([(second, second + 0.1) for second in range(30)], 25) == []


def test_frames_further_apart_than_event_gap_are_joined():
    assert get_boundaries(segment_events([(0, 12)], 1 / 3)) == pytest.approx([0, 12])


def test_a_scene_change_interrupts_motion():
    events = segment_events([(2, 12)], 10, scene_change_intervals=[(5, 8), (20, 20.05), (21, 22)])
    assert [event.kind for event in events] == ["motion", "scene_change", "motion", "scene_change"]
    assert [event.number for event in events] == [1, 2, 3, 4]
    assert get_boundaries(events) == pytest.approx([2, 5, 5, 8, 8, 12, 20, 22])
    assert (events[1].box, events[1].peak_size) == ((0, 0, *SIZE), 1)


def test_the_peak_is_the_frame_with_the_largest_area():
    segmenter = EventSegmenter(EventSettings(), SIZE, 1)
    for time, blobs in enumerate([[BLOB], [BLOB, Blob(Box(50, 60, 5, 10), 50, (52, 64))], [BLOB]]):
        event = segmenter.update(time, blobs)
    assert (event.peak_time, event.peak_size, event.box) == (1, 0.015, (1, 2, 54, 68))


def test_onset_time_backdates_the_start_and_the_clock():
    event = EventSegmenter(EventSettings(), SIZE, 10).update(5, [BLOB], clock=1005, onset_time=4)
    assert (event.start, event.clock) == (4, 1004)


@given(st.lists(st.booleans(), min_size=50, max_size=300), st.floats(0, 2), st.floats(0, 2))
def test_events_respect_duration_gap_and_delay(motion_flags, min_duration, gap):
    settings = EventSettings(min_event_duration=min_duration, event_gap=gap, event_trigger="blobs")
    segmenter = EventSegmenter(settings, SIZE, 10)
    first_report_times = {}
    for index, has_motion in enumerate(motion_flags):
        event = segmenter.update(index / 10, [BLOB] if has_motion else [])
        first_report_times.setdefault(event, index / 10)
    for event in segmenter.events:
        assert event.duration >= min_duration - 0.002
        # The buffer of frames for clips is sized by this bound.
        assert first_report_times[event] - event.start <= segmenter.max_delay_seconds + 0.11
    for event, next_event in pairwise(segmenter.events):
        assert next_event.start - event.end >= gap - 0.002
