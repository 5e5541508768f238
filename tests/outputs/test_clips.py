import csv
import os
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from harness import read_video, write_video
from scenes import add_noise, create_texture, paint_box

import bgmix
from bgmix.job import Job
from bgmix.motion import Box, Event
from bgmix.outputs import recent
from bgmix.outputs.clips import ClipSink, ConcatSink, is_bgmix_clip
from bgmix.outputs.sink import VideoInfo
from bgmix.settings.events import EventSettings
from bgmix.settings.run import RunSettings
from bgmix.video import Frame

VISITS = [range(80, 100), range(130, 150), range(260, 280)]  # the first two are 1.2 s apart
BEEP_TIME = 6.0


@pytest.fixture(scope="module")
def frames():
    """Each frame shows its index in binary along the top. The visitor is largest in frame 140."""
    background = create_texture()
    rng = np.random.default_rng(0)
    images = []
    for index in range(340):
        size = 24 if any(index in visit for visit in VISITS) else 0
        box = (3 * (index % 130 % 80), 50, size, size + 12 * (index == 140))
        images.append(add_noise(paint_box(background, box), rng))
        images[-1][:8] = np.repeat([255 * (index >> bit & 1) for bit in range(10)], 16)[:, None]
    return images


@pytest.fixture(scope="module")
def video(frames, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("clips") / "yard.mp4", frames)


@pytest.fixture(scope="module")
def convert(video, program, tmp_path_factory):
    """Return a function that adds audio, silent but for a beep at BEEP_TIME, and converts with ffmpeg's arguments."""

    def convert_video(name, arguments):
        path = tmp_path_factory.mktemp("converted") / name
        beep = rf"aevalsrc=between(t\,{BEEP_TIME}\,{BEEP_TIME + 0.2})*sin(3000*t):d=13.6:s=22050"
        inputs = ["-i", video, "-f", "lavfi", "-i", beep]
        subprocess.run([program("ffmpeg"), "-v", "error", *inputs, *arguments.split(), path], check=True)
        return path

    return convert_video


def get_shown_index(image):
    height, width = image.shape[:2]
    return sum(int(np.mean(image[height // 40, width * (2 * bit + 1) // 20]) > 128) << bit for bit in range(10))


def list_shown_indices(path):
    """Also checks that the frames are evenly timed from 0."""
    images, times = read_video(path)
    assert times == pytest.approx(np.arange(len(times)) / 25, abs=0.002)
    return [get_shown_index(image) for image in images]


def list_packet_data(path):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def measure_beep_time(path):
    with av.open(path) as container:
        for frame in container.decode(audio=0):
            samples = frame.to_ndarray()[0]
            if (is_loud := np.abs(samples) > 0.3).any():
                return frame.time + is_loud.argmax() / frame.sample_rate


def run_job(source, **settings):
    return Job(source, RunSettings.from_mapping({"ignore": "0,0,160,24", **settings})).run()


def record(source, directory, intervals, *, concat=None, scale=1, live=False, audio=False, stop_time=None):
    """Drive a sink with events at the given (start, end) times and 1 s of padding. Return the clips' paths."""
    clips = {}
    settings = EventSettings(pad_before=1, pad_after=1)
    events = [Event(number, start, start, start, 1, Box(0, 0, 9, 9)) for number, (start, _) in enumerate(intervals, 1)]
    with bgmix.open_video(source, scale=scale, on_warning=lambda _: None) as video:
        size = {"width": video.width, "height": video.height, "source_size": video.source_size}
        info = VideoInfo(name="yard", stem="yard", rate=video.rate, live=live, **size)
        if concat:
            sink = ConcatSink(directory / concat, info, settings)
        else:
            sink = ClipSink(directory, info, settings, clips, audio)
        for frame in video:
            current = None
            for event, (start, end) in zip(events, intervals, strict=True):
                event.ongoing = frame.time < end - 0.001
                if event.ongoing and frame.time > start - 0.001:
                    event.end = frame.time + 0.04
                    current = event
            sink.write(SimpleNamespace(frame=frame, event=current, candidate=current))
            if stop_time and frame.time >= stop_time:  # the bytes on disk now are what kill -9 would leave
                (directory / "killed.mp4").write_bytes(clips[1].path.read_bytes())
                break
        sink.close(completed=True)
    return [clip.path for clip in clips.values()]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [range(30, 200), range(210, 330)]),
        ({"pad_before": 0, "pad_after": 0}, [range(80, 150), range(260, 280)]),
        ({"pad_before": 4, "pad_after": 5}, [range(275), range(160, 340)]),
        ({"pad_before": 1, "pad_after": 0.2, "min_event_duration": 2}, [range(55, 155)]),
        ({"pad_after": 0, "event_gap": 5}, [range(30, 280)]),
    ],
)
def test_clip_copies_its_event_and_padding_from_the_preceding_keyframe(video, tmp_path, settings, expected):
    summary = run_job(video, clips=tmp_path, **settings)
    assert len(summary.events) == len(expected) == len(list(tmp_path.iterdir())) / 2
    source_packets = list_packet_data(video)
    for event, indices in zip(summary.events, expected, strict=True):
        shown = list_shown_indices(event.clip)
        assert shown == list(range(shown[0], shown[-1] + 1))
        assert indices[0] - 25 <= shown[0] <= indices[0] + 1
        assert indices[-1] - 1 <= shown[-1] <= indices[-1] + 4
        assert list_packet_data(event.clip) == source_packets[shown[0] : shown[-1] + 1]
    assert get_shown_index(cv2.imread(summary.events[0].thumbnail)) == 140


@pytest.mark.parametrize(
    ("name", "arguments", "scale", "expected_codec"),
    [
        ("a.mp4", "-c:v copy -c:a aac", 1, "h264"),
        ("a.mp4", "-c:v copy -c:a aac", 0.5, "h264"),
        ("late-audio.mkv", "-c:v copy -c:a aac -af atrim=start=5", 1, "h264"),
        ("a.ts", "-c:v copy -c:a aac", 1, "h264"),
        ("a.mkv", "-c:v copy -c:a pcm_alaw", 1, "h264"),
        ("a.avi", "-c:v libx264 -preset veryfast -g 25 -bf 0 -c:a pcm_s16le", 1, "h264"),
        ("a.mpg", "-c:v mpeg2video -q:v 4 -bf 2 -c:a mp2", 1, "mpeg2video"),
        ("a.mov", "-c:v libx265 -preset ultrafast -x265-params keyint=25:log-level=none -c:a aac", 1, "hevc"),
        ("a.webm", "-c:v libvpx-vp9 -deadline realtime -cpu-used 8 -g 25 -c:a libopus", 1, "vp9"),
        ("a.wmv", "-c:v wmv2 -q:v 4 -c:a wmav2", 1, "h264"),
    ],
)
def test_clip_has_the_sources_sound_in_sync(convert, tmp_path, name, arguments, scale, expected_codec):
    (path,) = record(convert(name, arguments), tmp_path, [(5.2, 7)], scale=scale)
    shown = list_shown_indices(path)
    assert shown == list(range(shown[0], shown[-1] + 1))
    assert shown[0] <= 105 and shown[-1] >= 199
    assert shown[0] / 25 + measure_beep_time(path) == pytest.approx(BEEP_TIME, abs=0.06)
    with av.open(path) as container:
        context = container.streams.video[0].codec_context
        assert (context.codec.canonical_name, context.width) == (expected_codec, 160 * scale)
        assert context.codec_tag != "hev1"
    assert is_bgmix_clip(path)


@pytest.mark.parametrize("name", ["a.h264", "a.avi"])
def test_b_frames_without_timestamps_are_copied_in_order(frames, tmp_path, name):
    source = write_video(tmp_path / name, frames[:200])
    (path,) = record(source, tmp_path, [(3, 5)])
    shown = list_shown_indices(path)
    assert shown == list(range(shown[0], shown[-1] + 1))
    assert path.stat().st_size < source.stat().st_size


def test_stream_that_begins_between_keyframes_is_copied(convert, tmp_path):
    source = convert("a.ts", "-c:v libx264 -preset veryfast -g 100 -sc_threshold 0 -c:a aac")
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(source.read_bytes()[188 * 40 :],), daemon=True).start()
    (path,) = record(pipe, tmp_path, [(0.5, 3)], live=True, audio=True)
    shown = list_shown_indices(path)
    assert shown == list(range(100, shown[-1] + 1))
    assert shown[-1] >= 199
    with av.open(path) as container:
        assert container.streams.video[0].profile == "High"  # the source's; bgmix's encoder gives Main
    assert measure_beep_time(path) == pytest.approx(BEEP_TIME - 4, abs=0.06)


def test_clip_keeps_the_display_rotation(frames, tmp_path):
    source = write_video(tmp_path / "a.mp4", [np.rot90(frame, -1) for frame in frames[:80]], rotation=90)
    (path,) = record(source, tmp_path, [(1, 2)])
    assert [get_shown_index(frame.image) for frame in bgmix.open_video(path, end=0.1)] == [0, 1, 2]


@pytest.mark.parametrize("audio", [False, True])
def test_live_clip_has_sound_only_on_request_and_survives_a_kill(convert, tmp_path, audio):
    record(convert("a.ts", "-c:v copy -c:a aac"), tmp_path, [(5.2, 12)], live=True, audio=audio, stop_time=9)
    assert get_shown_index(read_video(tmp_path / "killed.mp4")[0][-1]) >= 8 * 25
    assert is_bgmix_clip(tmp_path / "killed.mp4")
    with av.open(tmp_path / "killed.mp4") as container:
        assert len(container.streams.audio) == audio


@pytest.mark.parametrize(("codec", "pixel_format"), [("libx264", "yuv420p"), ("mjpeg", "yuvj420p")])
def test_clip_spans_two_files(frames, tmp_path, codec, pixel_format):
    sources = [
        write_video(tmp_path / "a.mp4", frames[:110]),
        write_video(tmp_path / "b.mov", frames[110:200], codec, pixel_format),
    ]
    (tmp_path / "clips").mkdir()
    (path,) = record(sources, tmp_path / "clips", [(3, 5)])
    shown = list_shown_indices(path)
    assert shown == list(range(shown[0], shown[-1] + 1))
    assert shown[0] <= 50 and shown[-1] >= 149
    assert (list_packet_data(path)[0] in list_packet_data(sources[0])) == (codec == "libx264")
    assert sorted(path.suffix for path in path.parent.iterdir()) == [".jpg", ".mp4"]


def test_clip_across_files_with_different_audio_keeps_it(convert, tmp_path):
    sources = [convert("a.mp4", "-t 4 -c:a aac -ar 8000"), convert("b.mp4", "-ss 4 -c:a aac -ar 44100 -ac 2")]
    (path,) = record(sources, tmp_path, [(3, 7)])
    assert list_shown_indices(path)[0] / 25 + measure_beep_time(path) == pytest.approx(BEEP_TIME, abs=0.1)


@pytest.mark.parametrize("name", ["all.mp4", "all.mkv"])
def test_concat_holds_each_event_once_with_its_sound(convert, tmp_path, name):
    source = convert("a.mp4", "-c:v libx264 -preset veryfast -g 25 -sc_threshold 0 -c:a aac")
    record(source, tmp_path, [(1.2, 1.6), (5.2, 6), (7.5, 8)], concat=name)
    shown = list_shown_indices(tmp_path / name)
    first_end = shown.index(100)
    assert 65 <= first_end <= 69
    assert shown == [*range(first_end), *range(100, shown[-1] + 1)]
    assert 224 <= shown[-1] <= 228
    assert measure_beep_time(tmp_path / name) == pytest.approx(shown.index(150) / 25, abs=0.03)
    assert not is_bgmix_clip(tmp_path / name)


def test_job_writes_concat_over_several_files_and_warns_without_events(frames, tmp_path):
    sources = [write_video(tmp_path / "a.mp4", frames[:140]), write_video(tmp_path / "b.mp4", frames[140:])]
    assert len(run_job(sources, concat=tmp_path / "all.mp4", pad_before=0, pad_after=0).events) == 2
    assert set(range(82, 148)) | set(range(262, 278)) <= set(list_shown_indices(tmp_path / "all.mp4"))
    summary = run_job(sources, concat=tmp_path / "all.mp4", end=2, overwrite=True)
    assert "nothing to write" in summary.warnings[0]


def test_other_files_are_not_recognized_as_clips(video, tmp_path):
    (tmp_path / "a.mp4").write_text("not a video")
    assert not any(map(is_bgmix_clip, (video, tmp_path / "a.mp4", tmp_path / "missing.mp4")))


def test_long_keyframe_interval_takes_bounded_memory_and_loses_no_frame(convert, tmp_path, monkeypatch):
    monkeypatch.setattr(recent, "MAX_GOP_FRAMES", 100)
    source = convert("a.mp4", "-an -c:v libx264 -preset veryfast -g 1000 -sc_threshold 0")
    early, late = record(source, tmp_path, [(3, 5), (10, 11)])
    assert list_shown_indices(early) == list(range(150))
    assert list_shown_indices(late) == list(range(225, 300))


def test_clip_name_is_no_formula_to_a_spreadsheet(video, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_job(video, clips="=1+1", events="e.csv", end=5)
    (row,) = csv.DictReader(Path("e.csv").read_text().splitlines())
    assert row["clip"].startswith("./") and Path(row["clip"]).is_file()


@pytest.mark.parametrize(("max_bytes", "all_fit"), [(10_000_000, True), (1_500_000, True), (200_000, False)])
def test_images_before_an_event_take_bounded_memory(monkeypatch, recwarn, max_bytes, all_fit):
    monkeypatch.setattr(recent, "MAX_BYTES", max_bytes)
    image = create_texture().astype(np.uint8)
    media = recent.RecentMedia(99, copies_packets=True, keeps_audio=False, live=False)
    for index in range(300):
        media.add(Frame(image, index, index))
    items = [media.video[number] for number in range(media.video.start, media.video.stop)]
    assert sum(item.data.nbytes for item in items) <= max_bytes
    assert [item.time for item in items] == list(range(300 - len(items), 300))
    assert (len(items) == 100, len(recwarn)) == (all_fit, not all_fit)
    assert np.abs(items[0].load() - cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420).astype(int)).mean() < 2
