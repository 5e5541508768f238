import gc
import os
import subprocess
import threading
import time

import av
import numpy as np
import pytest
from harness import write_video
from numbered_frames import FRAMES, get_shown_index, list_indices, read_all

import bgmix
from bgmix.video.decoder import Decoder

VARIABLE_TIMES = [0.04 * index + 0.16 * max(0, index - 20) for index in range(70)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_start_gives_true_indices_at_a_variable_rate(tmp_path, name):
    path = write_video(tmp_path / name, FRAMES, times=VARIABLE_TIMES)
    for index in (24, 25, 49, 66):
        frames, warnings = read_all(path, start=VARIABLE_TIMES[index])
        assert list_indices(frames) == list(range(index, 70))
        assert [frame.time for frame in frames] == pytest.approx(VARIABLE_TIMES[index:], abs=1e-3)
        assert not warnings


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("open-gop.mp4", "-i {} -x264-params keyint=10:open-gop=1:b-adapt=0:bframes=3"),
        ("open-gop.ts", "-i {} -c:v mpeg2video -q:v 2 -bf 2 -g 12"),
        ("open-gop.avi", "-i {} -c:v mpeg4 -q:v 2 -bf 2 -g 12"),
        ("edit-list.mp4", "-ss 0.2 -i {} -c copy"),
    ],
)
def test_start_agrees_with_reading_from_the_beginning(tmp_path, program, name, arguments):
    source = write_video(tmp_path / "source.mp4", FRAMES * 2)
    words = [word.format(source) for word in arguments.split()]
    subprocess.run([program("ffmpeg"), "-v", "error", *words, tmp_path / name], check=True)
    expected = [(frame.index, frame.time, frame.image.tobytes()) for frame in read_all(tmp_path / name)[0]]
    for index in range(95, 110, 2):
        frames, warnings = read_all(tmp_path / name, start=expected[index][1], end=expected[index + 3][1])
        assert [(frame.index, frame.time, frame.image.tobytes()) for frame in frames] == expected[index : index + 3]
        assert not warnings


@pytest.mark.parametrize("second_start", [0, 28_800])
def test_mpeg_ts_discontinuity_is_repaired(tmp_path, second_start):
    first = write_video(tmp_path / "a.ts", FRAMES[:30], output_ts_offset="3600")
    second = write_video(tmp_path / "b.ts", FRAMES[30:], output_ts_offset=str(second_start))
    path = tmp_path / "joined.ts"
    path.write_bytes(first.read_bytes() + second.read_bytes())
    frames, warnings = read_all(path)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(70) / 25)
    assert not any("cut short" in warning for warning in warnings)
    assert list_indices(read_all(path, start=2.4)[0]) == list(range(60, 70))


def test_gap_in_a_container_with_true_timestamps_is_kept(tmp_path):
    frames, _ = read_all(write_video(tmp_path / "a.mkv", FRAMES[:4], times=[0, 0.04, 30_000, 30_000.04]))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.04, 30_000, 30_000.04])


def test_assumed_rate_is_reported(tmp_path):
    raw_path = write_video(tmp_path / "a.mjpeg", FRAMES[:3], "mjpeg", "yuvj420p")
    timed_path = write_video(tmp_path / "a.mp4", FRAMES[:3])
    for path, fps, expected in ((raw_path, None, True), (raw_path, 10, False), (timed_path, None, False)):
        with bgmix.open_video(path, fps=fps) as video:
            assert (video.rate_is_assumed, video.rate) == (expected, fps or 25)


def test_recording_through_a_pipe_has_every_frame_and_no_clock(tmp_path):
    data = write_video(tmp_path / "a.mkv", FRAMES).read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(data,), daemon=True).start()
    frames, _ = read_all(pipe)
    assert list_indices(frames) == list(range(70))
    assert {frame.clock for frame in frames} == {None}


def test_real_time_pipe_has_a_clock(tmp_path):
    def send_in_real_time():
        with av.open(path) as source, av.open(f"file:{pipe}", "w", "nut", {"flush_packets": "1"}) as output:
            stream = output.add_stream_from_template(source.streams[0])
            start_time = time.time()
            for index, packet in enumerate(packet for packet in source.demux() if packet.size):
                capture_times.append(start_time + index / 25)
                time.sleep(max(0, capture_times[-1] - time.time()))
                packet.stream = stream
                output.mux(packet)

    path = write_video(tmp_path / "a.avi", FRAMES, "mjpeg", "yuvj420p")
    os.mkfifo(pipe := tmp_path / "pipe")
    capture_times = []
    threading.Thread(target=send_in_real_time, daemon=True).start()
    frames, _ = read_all(pipe)
    assert list_indices(frames) == list(range(70))
    assert [frame.clock for frame in frames] == pytest.approx(capture_times, abs=1)


@pytest.fixture
def consecutive_files(tmp_path):
    return [
        write_video(tmp_path / "a.mp4", FRAMES[:20]),
        write_video(tmp_path / "b.h264", FRAMES[20:55]),
        write_video(tmp_path / "c.avi", FRAMES[55:], "mjpeg", "yuvj422p"),
    ]


def test_files_form_one_timeline(consecutive_files):
    with bgmix.open_video(consecutive_files) as video:
        frames = list(video)
        assert video.files == [str(path) for path in consecutive_files]
        assert [video.locate(frames[index].time) for index in (19, 20, 60)] == [
            (video.files[0], 0.76),
            (video.files[1], 0),
            (video.files[2], 0.2),
        ]
        sampled_indices = [get_shown_index(frame.image) for frame in video.sample_frames(14)]
        assert sampled_indices == pytest.approx(range(0, 70, 5), abs=3)
    assert list_indices(frames) == list(range(70))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(70) / 25)
    assert all(frame.planes.y.shape == (120, 160) for frame in frames)
    assert list_indices(read_all(consecutive_files, start=2.4, end=2.6)[0]) == list(range(60, 65))


def test_unusable_file_in_a_timeline_is_skipped_and_a_missing_one_is_rejected(consecutive_files, tmp_path):
    (tmp_path / "empty.mp4").touch()
    frames, warnings = read_all([tmp_path / "empty.mp4", *consecutive_files])
    assert list_indices(frames) == list(range(70))
    assert warnings == [f"skipped a file: {tmp_path / 'empty.mp4'} is empty"]
    with pytest.raises(bgmix.InputError, match=r"missing\.mp4: No such file"):
        bgmix.open_video([*consecutive_files, tmp_path / "missing.mp4"])
    with pytest.raises(bgmix.InputError, match="- is not a file"):
        bgmix.open_video([*consecutive_files, "-"])


def test_finished_files_release_their_decoders_without_the_cycle_collector(consecutive_files):
    gc.collect()
    gc.disable()
    try:
        count_before = sum(type(item) is Decoder for item in gc.get_objects())
        read_all(consecutive_files * 3, threads=2)
        assert sum(type(item) is Decoder for item in gc.get_objects()) <= count_before + 1
    finally:
        gc.enable()
