import itertools
import socket
import subprocess

import av
import numpy as np
import pytest
from harness import run_bgmix, write_video
from numbered_frames import FRAMES, get_shown_index
from scenes import generate_walker_frames
from servers import MediaServer, create_certificate, find_free_port

import bgmix


def assert_consecutive_frames(url, **options):
    with bgmix.open_video(url, **options) as video:
        assert video.live
        frames = list(itertools.islice(video, 10))
    steps = np.diff([get_shown_index(frame.image) - frame.index for frame in frames]) % 70
    assert not steps.any()


def test_camera_that_restarts_keeps_its_model(tmp_path, program):
    still = generate_walker_frames(25)
    bgmix.find_blobs(bgmix.Subtractor().apply(still[0]))  # compile first, or the first frames would be dropped
    with MediaServer(tmp_path, program) as server:
        assert run_bgmix("run", server.url).is_one_line(1, "404")
        publisher = server.publish(write_video(tmp_path / "still.mp4", still))
        assert run_bgmix("run", server.url.replace("esame", "wrong")).is_one_line(1, "refused the user name")

        # The walker is in view from the first frame after the restart, so only the earlier model can find all of it.
        walker_path = write_video(tmp_path / "walker.mp4", generate_walker_frames(60, start=25)[-1:] * 25)
        warnings = []
        times = []
        with bgmix.watch(server.url, on_warning=warnings.append) as watcher:
            for result in watcher:
                times.append(result.frame.time)
                if len(times) == 50:
                    assert not result.blobs
                    publisher.kill()
                    server.publish(walker_path)
                if result.blobs or result.frame.time > 60:
                    break
    assert result.blobs and result.blobs[0].area > 300
    assert np.median(np.diff(times)) == pytest.approx(0.04, abs=0.002)
    assert "is back" in warnings[-1]
    assert "esame" not in str(warnings)


def test_clip_of_a_camera_copies_its_video_and_converts_its_audio(tmp_path, program):
    source = write_video(tmp_path / "a.mp4", generate_walker_frames(60, start=10))
    inputs = ["-i", source, "-f", "lavfi", "-i", "sine=d=2.4:r=8000", "-c:v", "copy", "-c:a", "pcm_alaw"]
    subprocess.run([program("ffmpeg"), "-v", "error", *inputs, tmp_path / "a.mkv"], check=True)
    run_bgmix("run", source, "--events", tmp_path / "e.csv")  # compile first, or frames would be dropped
    with MediaServer(tmp_path, program) as server:
        server.publish(tmp_path / "a.mkv")
        outcome = run_bgmix("run", server.url, "--clips", tmp_path / "clips", "--audio", "--end", 3, "--json")
    with av.open(outcome.summary["events"][0]["clip"]) as clip:
        assert [stream.codec_context.name for stream in clip.streams] == ["h264", "aac"]
        assert clip.streams.video[0].profile == "High"  # the source's; bgmix's encoder gives Main
        frames = list(clip.decode(video=0))
    assert len(frames) >= 20
    assert not any(frame.is_corrupt for frame in frames)


def find_free_udp_port_pair():
    while True:
        port = find_free_port() & ~1
        with socket.socket(type=socket.SOCK_DGRAM) as rtp, socket.socket(type=socket.SOCK_DGRAM) as rtcp:
            try:
                rtp.bind(("127.0.0.1", port))
                rtcp.bind(("127.0.0.1", port + 1))
            except OSError:
                continue
        return port


def test_server_with_only_udp_transport(tmp_path, program):
    port = find_free_udp_port_pair()
    settings = {"rtspTransports": "[udp]", "rtpAddress": f"127.0.0.1:{port}", "rtcpAddress": f"127.0.0.1:{port + 1}"}
    with MediaServer(tmp_path, program, **settings) as server:
        server.publish(write_video(tmp_path / "a.mp4", FRAMES), transport="udp")
        assert_consecutive_frames(server.url)


def test_rtsps_and_hls(tmp_path, program):
    certificate = create_certificate(program("openssl"), tmp_path / "camera.pem", "DNS:ipcamera")
    tls_port = find_free_port()
    hls_port = find_free_port()
    settings = {
        "rtspEncryption": "optional",
        "rtspsAddress": f"127.0.0.1:{tls_port}",
        "rtspServerCert": certificate,
        "rtspServerKey": certificate.with_suffix(".key"),
        "hls": "true",
        "hlsAddress": f"127.0.0.1:{hls_port}",
        "hlsVariant": "mpegts",
        "hlsAlwaysRemux": "true",
    }
    with MediaServer(tmp_path, program, **settings) as server:
        server.publish(write_video(tmp_path / "a.mp4", FRAMES))
        tls_url = server.url.replace("rtsp:", "rtsps:").replace(str(server.port), str(tls_port))
        with pytest.raises(bgmix.InputError, match="certificate is not trusted"):
            bgmix.open_video(tls_url)
        assert_consecutive_frames(tls_url, ca_file=certificate)
        hls_url = server.url.replace("rtsp:", "http:").replace(str(server.port), str(hls_port))
        assert_consecutive_frames(f"{hls_url}/index.m3u8")
