import gc
import os
import threading

import numpy as np
import pytest
from harness import wait_until, write_video
from scenes import generate_walker_frames, get_walker_box

import bgmix
from bgmix.compute.cores import get_default_thread_count

FRAMES = generate_walker_frames(130, start=60)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("watch") / "walker.mkv", FRAMES, "ffv1", "bgr0")


@pytest.fixture(autouse=True)
def _use_threads_for_small_frames(monkeypatch):
    monkeypatch.setattr("bgmix.pipeline.watcher._MIN_THREADED_PIXELS", 0)


def list_stage_threads():
    return [thread for thread in threading.enumerate() if thread.name in ("bgmix-read", "bgmix-model")]


@pytest.mark.parametrize("threads", [1, 2])
def test_results_are_those_of_the_plain_loop(video, threads):
    subtractor, results = bgmix.Subtractor(history=50), list(watcher := bgmix.watch(video, history=50, threads=threads))
    assert [result.frame.index for result in results] == list(range(130))
    for result, frame in zip(results, FRAMES, strict=True):
        assert np.array_equal(result.frame.image, frame)
        assert np.array_equal(result.mask, subtractor.apply(frame))
        assert result.blobs == bgmix.find_blobs(result.mask, 0.0005 * 160 * 120)
    (event,) = watcher.events
    assert results[59].event is None and results[100].event is event and not event.ongoing


def test_leaving_the_loop_or_dropping_the_iterator_stops_the_threads(video):
    watcher = bgmix.watch(video)
    for _ in watcher:
        assert list_stage_threads()
        break
    assert not list_stage_threads() and list(watcher) == []
    assert watcher.subtractor.frames_seen < 40  # the queue is bounded

    assert next(bgmix.watch(video)).frame.index == 0
    gc.collect()
    assert not list_stage_threads()


def test_an_error_in_a_thread_reaches_the_caller_after_the_frames_before_it(video):
    class FailingSubtractor(bgmix.Subtractor):
        def apply(self, frame):
            if self.frames_seen == 5:
                raise MemoryError
            return super().apply(frame)

    results = []
    with pytest.raises(MemoryError):
        results.extend(bgmix.watch(video, subtractor=FailingSubtractor()))
    assert len(results) == 5
    wait_until(lambda: not list_stage_threads())


@pytest.mark.parametrize("threads", [1, 2])
def test_stopping_ends_the_results_where_the_model_ends(video, threads):
    watcher, count = bgmix.watch(video, threads=threads), 0
    for _ in watcher:
        assert threads > 1 or not list_stage_threads()
        watcher.stop()
        count += 1
    assert count == watcher.subtractor.frames_seen < 130


@pytest.mark.parametrize(("min_pixels", "expected_thread_count"), [(160 * 120, 2), (160 * 120 + 1, 0)])
def test_small_frames_run_in_the_callers_thread(video, monkeypatch, min_pixels, expected_thread_count):
    monkeypatch.setattr("bgmix.pipeline.watcher._MIN_THREADED_PIXELS", min_pixels)
    default_thread_count = get_default_thread_count()
    with bgmix.watch(video) as watcher:
        next(watcher)
        assert len(list_stage_threads()) == expected_thread_count
    assert get_default_thread_count() == default_thread_count


@pytest.mark.parametrize(("is_live", "is_large", "expected"), [(False, False, 3), (True, True, 3), (False, True, 4)])
def test_the_pipeline_reserves_a_core_except_for_large_recordings(video, monkeypatch, is_live, is_large, expected):
    if is_large:
        monkeypatch.setattr("bgmix.pipeline.watcher._MIN_EVERY_CORE_PIXELS", 0)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 4)
    counts = set()

    class CountingSubtractor(bgmix.Subtractor):
        def apply(self, frame):
            counts.add(get_default_thread_count())
            return super().apply(frame)

    watcher = bgmix.watch(video, subtractor=CountingSubtractor())
    watcher.video.live = is_live
    assert len(list(watcher)) == 130
    assert len(list(bgmix.watch(video, threads=1))) == 130
    assert (counts, get_default_thread_count()) == ({expected}, 4)


def test_invalid_arguments_raise_before_iteration(video):
    with pytest.raises(bgmix.SettingsError, match="did you mean event_gap"):
        bgmix.watch(video, event_gaps=1)
    with pytest.raises(bgmix.SettingsError, match="history is a setting of the subtractor"):
        bgmix.watch(video, subtractor=bgmix.Subtractor(), history=9)
    with pytest.raises(bgmix.InputError, match=r"missing\.mp4"):
        bgmix.watch("missing.mp4")


def test_arrays_give_the_results_of_the_same_frames_in_a_file(video):
    def generate_frames_in_one_buffer():
        buffer = np.empty_like(FRAMES[0])
        for frame in FRAMES:
            buffer[:] = frame[..., ::-1]
            yield buffer

    settings = {"train": 20, "line": {"gate": (40, 0, 40, 120)}}
    watcher = bgmix.watch(generate_frames_in_one_buffer(), fps=25, pixel_format="rgb", **settings)
    for actual, expected in zip(watcher, bgmix.watch(video, **settings), strict=True):
        assert np.array_equal(actual.mask, expected.mask)
        assert [track.box for track in actual.tracks] == [track.box for track in expected.tracks]
        assert actual.frame.time == pytest.approx(expected.frame.time)
    (line,) = watcher.counts.lines
    assert line.forward + line.backward == len(watcher.events) == 1


@pytest.mark.parametrize("scale", [0.5, 0.3])
def test_scaled_result_crops_the_object_from_the_full_size_frame(scale):
    result = list(bgmix.watch(FRAMES[:100], scale=scale))[-1]
    assert np.array_equal(result.frame.source_image, FRAMES[99])
    (track,) = result.tracks
    assert result.to_source_box(track.box) == pytest.approx(get_walker_box(99, 60), abs=3 / scale)  # blur of each edge


def test_single_image_as_source_is_rejected_with_its_cause():
    with pytest.raises(bgmix.InputError, match="image"):
        bgmix.watch(FRAMES[0])
