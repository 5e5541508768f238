import copy
import os
import pickle
import struct
import subprocess
import zlib

import av
import cv2
import numpy as np
import pytest
from harness import write_video
from numbered_frames import FRAMES, get_shown_index, list_indices, read_all
from PIL import Image, ImageOps

import bgmix
from bgmix.video import decoder, get_local_path

FORMATS = [
    ("a.mp4", "libx264", "yuv420p"),
    ("a.mkv", "libx264", "yuv444p"),
    ("a.ts", "libx264", "yuv420p"),
    ("a.flv", "libx264", "yuv420p"),
    ("a.h264", "libx264", "yuv420p"),
    ("a.avi", "mjpeg", "yuvj422p"),
    ("b-frames.avi", "libx264", "yuv420p"),
    ("a.mjpeg", "mjpeg", "yuvj420p"),
    ("a.mpg", "mpeg2video", "yuv420p"),
    ("a.wmv", "wmv2", "yuv420p"),
    ("a.mov", "libx264", "yuv420p10le"),
    ("cam1:12:30 (100%03d) кафе.mkv", "ffv1", "gray"),
]


def create_noisy_frames():
    rng = np.random.default_rng(0)
    return [frame + rng.integers(0, 9, frame.shape, np.uint8) for frame in FRAMES]


@pytest.mark.parametrize(("name", "codec", "pixel_format"), FORMATS)
def test_format_gives_all_frames_any_range_and_a_sample(tmp_path, monkeypatch, name, codec, pixel_format):
    monkeypatch.chdir(tmp_path)
    write_video(name, FRAMES, codec, pixel_format)
    frames, warnings = read_all(name)
    assert not warnings
    assert list_indices(frames) == list(range(70))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(70) / 25, abs=1e-3)
    assert frames[0].image.dtype == (np.uint16 if "10" in pixel_format else np.uint8)
    assert frames[0].image.shape == ((120, 160) if pixel_format == "gray" else (120, 160, 3))

    for start, first_index in (("0:01.4", 35), (2.12, 53)):
        frames, warnings = read_all(name, start=start, end=2.2)
        assert not warnings
        assert list_indices(frames) == list(range(first_index, 55))
        assert frames[0].time == pytest.approx(first_index / 25, abs=1e-3)

    with bgmix.open_video(name) as video:
        for count in (3, 20):
            indices = [get_shown_index(frame.image) for frame in video.sample_frames(count)]
            assert count / 2 <= len(indices) <= count
            assert 0 < min(np.diff(indices)) <= max(np.diff([-1, *indices, 70])) <= 2 * 70 / count + 1
        assert next(video).index == 0


def test_sample_decodes_only_keyframes_within_the_range(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES * 6)
    with av.open(path) as container:
        keyframe_times = [frame.time for frame in container.decode(video=0) if frame.key_frame]
    with bgmix.open_video(path, start=4, end=15, scale=0.5) as video:
        frames = list(video.sample_frames(6))
    times = [round(frame.time, 3) for frame in frames]
    assert len(times) == 6
    assert set(times) <= {round(time, 3) for time in keyframe_times if 4 <= time < 15}
    assert {frame.image.shape for frame in frames} == {(60, 80, 3)}


def test_start_after_the_end_is_rejected(tmp_path):
    with pytest.raises(bgmix.InputError, match="no frame that can be read from 0:01:00"):
        bgmix.open_video(write_video(tmp_path / "a.mp4", FRAMES), start=60)


def test_sixteen_bit_values_are_exact(tmp_path):
    thermal = [7680 + frame[..., 0].astype(np.uint16) for frame in FRAMES[:3]]
    frames, _ = read_all(write_video(tmp_path / "a.mkv", thermal, "ffv1", "gray16le"))
    assert np.array_equal([frame.image for frame in frames], thermal)


def test_modifying_an_image_does_not_affect_later_frames(tmp_path):
    path = write_video(tmp_path / "a.mov", FRAMES[:9], "qtrle", "gray")
    expected = [frame.image for frame in read_all(path)[0]]
    for frame in bgmix.open_video(path):
        assert np.array_equal(frame.image, expected[frame.index])
        frame.image[:] = 0


def write_tagged_video(path, colorspace, color_range=1, degrees=0, **flips):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "5"})
        context = stream.codec_context
        context.width, context.height = 160, 120
        context.colorspace = colorspace
        context.color_range = color_range
        stream.set_display_rotation(degrees, **flips)
        frame = av.VideoFrame.from_ndarray(cv2.cvtColor(FRAMES[9], cv2.COLOR_BGR2YUV_I420), "yuv420p")
        frame.colorspace = colorspace
        frame.color_range = color_range
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("flips", [{}, {"hflip": True}, {"vflip": True}])
def test_display_matrix_is_applied_as_ffmpeg_does(tmp_path, program, degrees, flips):
    path = write_tagged_video(tmp_path / "a.mp4", 6, degrees=degrees, **flips)
    subprocess.run([program("ffmpeg"), "-v", "error", "-i", path, tmp_path / "expected.png"], check=True)
    expected = cv2.imread(tmp_path / "expected.png")
    (frame,), _ = read_all(path, scale=0.5)
    assert frame.image.flags.c_contiguous
    assert frame.image.shape[:2] == ((80, 60) if degrees % 180 else (60, 80))
    assert np.abs(frame.source_image - expected.astype(int)).mean() < 2
    assert (frame.planes is None) == bool(degrees or flips)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(FRAMES[9][..., 0]).save(tmp_path / "a.jpg", exif=exif, quality=95)
    with Image.open(tmp_path / "a.jpg") as stored:
        expected = np.asarray(ImageOps.exif_transpose(stored), int)
    for source in (tmp_path, tmp_path / "a.jpg"):
        assert np.abs(read_all(source)[0][0].image - expected).mean() < 1


@pytest.mark.parametrize(
    ("colorspace", "matrix", "red_weight", "blue_weight"),
    [(2, "bt601", 0.299, 0.114), (1, "bt709", 0.2126, 0.0722), (9, "bt2020", 0.2627, 0.0593)],
)
@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize("scale", [1, 0.5, 0.75])
def test_planes_describe_the_same_colors_as_the_image(
    tmp_path, colorspace, matrix, red_weight, blue_weight, is_full_range, scale
):
    (frame,), _ = read_all(write_tagged_video(tmp_path / "a.mp4", colorspace, 1 + is_full_range), scale=scale)
    planes = frame.planes
    assert (planes.matrix, planes.is_full_range) == (matrix, is_full_range)
    assert planes.y.shape == frame.image.shape[:2] == (2 * len(planes.cb), 2 * planes.cr.shape[1])
    assert not planes.y.flags.writeable
    luma = planes.y.astype(float) if is_full_range else (planes.y - 16.0) * 255 / 219
    chroma_gain = 2 if is_full_range else 2 * 255 / 224
    for channel, plane, weight in ((0, planes.cb, blue_weight), (2, planes.cr, red_weight)):
        expected = luma + chroma_gain * (1 - weight) * np.kron(plane - 128.0, np.ones((2, 2)))
        assert np.abs(cv2.blur(frame.image[..., channel] - expected, (8, 8))).mean() < 1.6


def test_unsupported_color_matrix_is_named(tmp_path):
    with pytest.raises(bgmix.InputError, match="YCgCo"):
        bgmix.open_video(write_tagged_video(tmp_path / "a.mp4", 8))


def test_gray_gif_stays_gray(tmp_path):
    images = [Image.fromarray(frame[..., 0]) for frame in FRAMES[:3]]
    images[0].save(tmp_path / "a.gif", save_all=True, append_images=images[1:], duration=40)
    frames, _ = read_all(tmp_path / "a.gif")
    assert np.array_equal([frame.image for frame in frames], [frame[..., [0, 0, 0]] for frame in FRAMES[:3]])


def test_frame_can_be_pickled_and_replaced(tmp_path):
    frame = read_all(write_video(tmp_path / "a.mp4", FRAMES[:3]))[0][2]
    for duplicate in (pickle.loads(pickle.dumps(frame)), copy.replace(frame)):
        assert (duplicate.index, duplicate.time) == (2, 0.08)
        assert np.array_equal(duplicate.image, frame.image)
    assert copy.replace(frame, image=FRAMES[0]).packets is frame.packets


def test_frames_of_a_new_size_are_scaled_to_the_first(tmp_path):
    small = write_video(tmp_path / "a.ts", FRAMES[:40])
    large = write_video(tmp_path / "b.ts", [cv2.resize(frame, (320, 240)) for frame in FRAMES[40:]])
    (tmp_path / "joined.ts").write_bytes(small.read_bytes() + large.read_bytes())
    frames, warnings = read_all(tmp_path / "joined.ts")
    assert list_indices(frames) == list(range(70))
    assert {(frame.image.shape, frame.planes.y.shape) for frame in frames} == {((120, 160, 3), (120, 160))}
    assert frames[-1].time == pytest.approx(69 / 25)
    assert "changes to 320x240 at 0:00:01.60" in warnings[0]


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mkv", {}), ("a.mp4", {"movflags": "faststart"}), ("a.avi", {"codec": "mjpeg", "pixels": "yuvj420p"})],
)
def test_truncated_file_gives_its_frames_and_a_warning(tmp_path, name, options):
    path = write_video(tmp_path / name, create_noisy_frames(), **options)
    os.truncate(path, path.stat().st_size * 7 // 10)
    with pytest.warns(bgmix.BgmixWarning) as records:
        assert 35 <= len(list(bgmix.open_video(path))) <= 55
    assert any("cut short" in str(record.message) for record in records)


@pytest.mark.parametrize("name", ["a.ts", "a.mkv"])
def test_decoder_threads_lose_no_frame_and_hide_no_corruption(tmp_path, monkeypatch, name):
    def read_with_threads(thread_count):
        frames, warnings = read_all(path, threads=thread_count)
        return [(frame.index, frame.time) for frame in frames], bool(warnings), [f.image.tobytes() for f in frames]

    path = write_video(tmp_path / name, create_noisy_frames())
    intact = path.read_bytes()
    expected = read_with_threads(1)
    assert read_with_threads(4) == expected
    warning_count = 0
    for offset in np.random.default_rng(0).integers(len(intact) // 4, len(intact), 8):
        for content in (intact[:offset], intact[:offset] + bytes(300) + intact[offset + 300 :]):
            path.write_bytes(content)
            positions, has_warning, _ = read_with_threads(1)
            assert read_with_threads(4)[:2] == (positions, has_warning)
            warning_count += has_warning
    assert warning_count >= 10

    path.write_bytes(intact)
    monkeypatch.setattr(decoder, "_MAX_RETAINED_BYTES", len(intact) // 6)
    assert read_with_threads(4) == expected


def test_audio_that_outlasts_the_video_is_not_truncation(tmp_path):
    silent_path = write_video(tmp_path / "silent.mkv", FRAMES)
    for name in ("a.mkv", "a.mp4", "a.flv"):
        with av.open(silent_path) as source, av.open(tmp_path / name, "w") as output:
            audio = output.add_stream("aac", 8000, layout="mono")
            video = output.add_stream_from_template(source.streams[0])
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * 9), np.float32), "fltp", "mono")
            silence.sample_rate = 8000
            silence.pts = 0
            output.mux([*audio.encode(silence), *audio.encode()])
            for index, packet in enumerate(packet for packet in source.demux() if packet.size):
                packet.stream = video
                packet.dts = 40 * (index - 2)
                output.mux(packet)
        frames, warnings = read_all(tmp_path / name)
        assert (len(frames), warnings) == (70, [])


def test_unused_settings_are_reported(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES[:2])
    _, warnings = read_all(path, fps=10, capture_size="640x480", ca_file="a.pem", insecure=True)
    assert sorted(warning.split()[0] for warning in warnings) == ["ca_file", "capture_size", "fps", "insecure"]


def test_file_url_names_a_local_path(tmp_path):
    path = tmp_path / "a b%41.mp4"
    assert get_local_path(path.as_uri()) == path


def create_png_header(side):
    def create_chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = create_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + create_chunk(b"IDAT", zlib.compress(bytes(99))) + create_chunk(b"IEND", b"")


WAV_HEADER = b"RIFF\x24\x10\0\0WAVEfmt \x10\0\0\0\1\0\1\0\x40\x1f\0\0\x40\x1f\0\0\1\0\x08\0data"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.mp4", b"", "is empty"),
        ("a.mp4", np.random.default_rng(0).bytes(50_000), "not a video"),
        ("a.txt", b"Just some words.\n" * 300, "is text"),
        ("a.wav", WAV_HEADER + bytes(99), "no video"),
        ("a.y4m", b"YUV4MPEG2 W12000 H12000 F25:1 C420\nFRAME\n" + bytes(99), "above the limit"),
        ("a.png", create_png_header(12_000), "limit"),
        ("a.tif", b"II*\0" + bytes(3), "no frame"),
        ("a.ffconcat", b"ffconcat version 1.0\nfile /videos/a.mp4\n", "relative paths"),
        ("directory/a.png", create_png_header(12_000), "above the limit"),
        ("directory/a.png", create_png_header(60_000), "above the limit"),
        ("directory/a.txt", b"", "no images"),
        ("directory/a.png", b"", "no frame"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("error")
def test_unusable_input_is_rejected_by_name(tmp_path, name, content, cause):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    source = tmp_path / name.split("/")[0]
    with pytest.raises(bgmix.InputError, match=cause) as raised:
        bgmix.open_video(source)
    assert str(source) in str(raised.value)
