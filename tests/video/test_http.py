import io
import itertools
import subprocess
import threading
import time

import av
import numpy as np
import pytest
from harness import write_video
from mock_camera import format_multipart_frame
from numbered_frames import FRAMES, get_shown_index, list_indices, read_all
from servers import create_certificate, send_file, send_headers, serve_http

import bgmix
from bgmix.video import network, receiver


def encode_video(directory, name, **options):
    """The noise makes the file larger than FFmpeg's buffers, within which it can seek without the server."""
    rng = np.random.default_rng(0)
    frames = [np.minimum(frame, 225) + rng.integers(0, 30, frame.shape, np.uint8) * (frame < 255) for frame in FRAMES]
    for frame, original in zip(frames, FRAMES, strict=True):
        frame[40:52] = original[40:52]
    return write_video(directory / name, frames, **options).read_bytes()


def send_chunked(request, data):
    send_headers(request, transfer_encoding="chunked")
    request.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data))


@pytest.mark.parametrize("send", [send_file, send_chunked])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mkv", {}),
        ("a.ts", {}),
        ("index-last.mp4", {}),
        ("index-first.mp4", {"movflags": "faststart"}),
        ("fragmented.mp4", {"movflags": "frag_keyframe+empty_moov"}),
    ],
)
def test_recording_is_read_once_to_its_end(tmp_path, send, name, options):
    data = encode_video(tmp_path, name, **options)
    with serve_http(lambda request: send(request, data)) as base_url:
        with bgmix.open_video(f"{base_url}/{name}", on_warning=pytest.fail) as video:
            assert not video.live
            assert list_indices(list(video)) == list(range(70))
            assert len(list(video.sample_frames(3))) >= 2
        assert list_indices(read_all(f"{base_url}/{name}", start=2.4)[0]) == list(range(60, 70))


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.mp4"])
def test_interrupted_download_resumes_where_the_server_supports_ranges(tmp_path, name):
    def respond(request):
        offset = int(request.headers["Range"].removeprefix("bytes=").partition("-")[0])
        byte_range = f"bytes {offset}-{len(data) - 1}/{len(data)}"
        send_headers(request, 206, content_range=byte_range, content_length=len(data) - offset, accept_ranges="bytes")
        request.wfile.write(data[offset : len(data) // 2] if offset < len(data) // 2 else data[offset:])

    data = encode_video(tmp_path, name)
    with serve_http(respond) as base_url:
        frames, warnings = read_all(f"{base_url}/{name}")
    assert (list_indices(frames), warnings) == (list(range(70)), [])


@pytest.mark.parametrize(("name", "options"), [("a.mkv", {}), ("a.ts", {}), ("a.mp4", {"movflags": "faststart"})])
@pytest.mark.parametrize("stall_seconds", [0, 2])
def test_download_that_cannot_resume_is_an_error(tmp_path, monkeypatch, name, options, stall_seconds):
    def respond(request):
        send_headers(request, content_length=len(data))
        request.wfile.write(data[: len(data) * 2 // 3])
        finished.wait(stall_seconds)

    monkeypatch.setattr(network, "MAX_TIMEOUT_SECONDS", 0.3)
    data = encode_video(tmp_path, name, **options)
    finished = threading.Event()
    with serve_http(respond) as base_url, pytest.raises(bgmix.InputError, match=r"download of .* stopped"):
        read_all(f"{base_url}/{name}")
    finished.set()


def test_download_no_faster_than_real_time_is_still_read_once(tmp_path):
    def respond(request):
        send_headers(request, content_length=len(data))
        for chunk in np.array_split(np.frombuffer(data, np.uint8), 70):
            request.wfile.write(chunk.tobytes())
            time.sleep(0.04)

    data = encode_video(tmp_path, "a.ts")
    with serve_http(respond) as base_url, bgmix.open_video(base_url) as video:
        assert 60 <= len(list(itertools.islice(video, 100))) + video.dropped <= 70


def stream_mpeg_ts(request, video_seconds, total_seconds):
    """Send video with audio in real time; after `video_seconds`, only audio."""
    buffer = io.BytesIO()
    with av.open(
        buffer, "w", "mpegts", {"flush_packets": "1", "max_interleave_delta": "1", "pes_payload_size": "0"}
    ) as output:
        video = output.add_stream("libx264", 25, {"tune": "zerolatency", "preset": "ultrafast", "g": "10"})
        video.codec_context.width, video.codec_context.height = 160, 120
        audio = output.add_stream("mp2", 16_000, layout="mono")
        start_time = time.monotonic()
        for index in range(round(25 * total_seconds)):
            if index < 25 * video_seconds:
                output.mux(video.encode(av.VideoFrame.from_ndarray(FRAMES[index % 70], "bgr24")))
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 640), np.int16), "s16", "mono")
            silence.sample_rate = 16_000
            silence.pts = 640 * index
            output.mux(audio.encode(silence))
            request.wfile.write(buffer.getvalue())
            buffer.seek(0)
            buffer.truncate()
            time.sleep(max(0, start_time + index / 25 - time.monotonic()))


@pytest.mark.parametrize(
    ("headers", "total_seconds"),
    [({"content_length": 2**31 - 1}, 1.5), ({"content_length": 123_456_789}, 1.5), ({}, 60)],
    ids=["placeholder length", "arbitrary length", "audio goes on"],
)
def test_live_stream_reconnects_when_its_video_stops(monkeypatch, headers, total_seconds):
    def respond(request):
        send_headers(request, **headers)
        stream_mpeg_ts(request, 1.5, total_seconds)

    monkeypatch.setattr(receiver, "_STALL_SECONDS", 0.5)
    monkeypatch.setattr(receiver, "_TIMEOUT_SECONDS", 1)
    warnings = []
    with serve_http(respond) as base_url, bgmix.open_video(base_url, on_warning=warnings.append) as video:
        assert video.live
        assert next(frame for frame in video if frame.index > 45).time > 2
    assert any("is back" in warning for warning in warnings)


def test_frame_interval_above_the_timeout_is_no_outage(monkeypatch):
    def respond(request):
        requests.append(request)
        send_headers(request, content_type="multipart/x-mixed-replace; boundary=frame")
        for frame in FRAMES:
            request.wfile.write(format_multipart_frame(frame))
            time.sleep(0.7)

    monkeypatch.setattr(receiver, "_STALL_SECONDS", 0.1)
    monkeypatch.setattr(receiver, "_TIMEOUT_SECONDS", 0.3)
    requests = []
    with serve_http(respond) as base_url, bgmix.open_video(base_url, on_warning=pytest.fail) as video:
        assert list_indices(list(itertools.islice(video, 6))) == list(range(6))
    assert len(requests) == 1


def test_live_hls_gives_each_frame_once_across_a_reconnection(tmp_path, program, monkeypatch):
    def respond(request):
        if not request.path.endswith(".m3u8"):
            send_file(request, (tmp_path / request.path.lstrip("/")).read_bytes())
        elif failures:
            request.send_error(failures.pop())
        else:
            entries = "".join(f"#EXTINF:6,\nsegment{index}.ts\n" for index in range(segment_count))
            send_file(request, f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n{entries}".encode())

    source = write_video(tmp_path / "a.mp4", FRAMES * 9)
    arguments = ["-x264-params", "keyint=25:scenecut=0:bframes=0", "-f", "segment", "-segment_time", "6"]
    subprocess.run([program("ffmpeg"), "-v", "error", "-i", source, *arguments, tmp_path / "segment%d.ts"], check=True)
    monkeypatch.setattr(network, "_HLS_SEGMENT_SECONDS", 0)
    monkeypatch.setattr(receiver, "_TIMEOUT_SECONDS", 2)
    failures = []
    segment_count = 3
    warnings = []
    with serve_http(respond) as base_url, bgmix.open_video(f"{base_url}/a.m3u8", on_warning=warnings.append) as video:
        assert video.live
        frames = []
        for frame in itertools.islice(video, 440):
            frames.append(frame)
            time.sleep(0.007)  # the three segments take 3 s, which is faster than real time
        segment_count = 4
        frames += itertools.islice(video, 150)
        assert video.dropped == 0
    assert any("is back" in warning for warning in warnings)
    assert [get_shown_index(frame.image) for frame in frames] == [index % 70 for index in range(590)]


def test_missing_segment_of_an_hls_recording_is_not_silent(tmp_path, program):
    def respond(request):
        if request.path == "/missing.ts":
            request.send_error(404)
        else:
            send_file(request, playlist.encode() if request.path.endswith(".m3u8") else data)

    data = write_video(tmp_path / "a.ts", FRAMES).read_bytes()
    entries = "".join(f"#EXTINF:2.8,\n{name}.ts\n" for name in ("a", "missing"))
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n{entries}#EXT-X-ENDLIST\n"
    for certificate in (None, create_certificate(program("openssl"), tmp_path / "a.pem", "IP:127.0.0.1")):
        with serve_http(respond, certificate) as base_url, pytest.raises(bgmix.InputError, match="stopped at 0:00:02"):
            read_all(f"{base_url}/a.m3u8", ca_file=certificate)


def test_dash_is_named_as_unsupported():
    manifest = b'<?xml version="1.0"?><MPD profiles="urn:mpeg:dash:profile:isoff-live:2011"></MPD>'
    with serve_http(lambda request: send_file(request, manifest)) as base_url:  # noqa: SIM117
        with pytest.raises(bgmix.InputError, match="cannot read DASH"):
            bgmix.open_video(f"{base_url}/a.mpd")


@pytest.mark.parametrize("name", ["a.ts", "a.m3u8"])
def test_https_verifies_against_the_trust_store_or_a_named_certificate(tmp_path, program, monkeypatch, name):
    def respond(request):
        playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2.8,\na.ts\n#EXT-X-ENDLIST\n"
        if not request.path.startswith("/moved/"):
            send_headers(request, 302, location=f"/moved/{name}", content_length=0)
        else:
            send_file(request, playlist if request.path.endswith(".m3u8") else data)

    data = write_video(tmp_path / "a.ts", FRAMES).read_bytes()
    matching = create_certificate(program("openssl"), tmp_path / "matching.pem", "IP:127.0.0.1")
    factory = create_certificate(program("openssl"), tmp_path / "factory.pem", "DNS:ipcamera")
    monkeypatch.setenv("SSL_CERT_FILE", str(matching))
    with serve_http(respond, matching) as base_url:
        assert len(read_all(f"{base_url}/{name}")[0]) == 70
        with pytest.raises(bgmix.InputError, match="certificate is not trusted"):
            read_all(f"{base_url}/{name}", ca_file=factory)
    with serve_http(respond, factory) as base_url:
        with pytest.raises(bgmix.InputError, match=r"certificate is not trusted \(self.signed.*--ca-file"):
            read_all(f"{base_url}/{name}")
        assert len(read_all(f"{base_url}/{name}", ca_file=factory)[0]) == 70
        assert len(read_all(f"{base_url}/{name}", insecure=True)[0]) == 70
        with pytest.raises(bgmix.InputError, match=r"cannot read ca_file .*PEM"):
            read_all(f"{base_url}/{name}", ca_file=tmp_path / "a.ts")
