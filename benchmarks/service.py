"""`bgmix serve` on one core, with cameras of 720p at 15 frames/s on a real RTSP server, and clips on.

python -m benchmarks.service [--video FILE] [--only PART] [--cameras N] [--seconds S]

It needs Linux, two cores, and mediamtx and ffmpeg on the PATH. The cameras and the clients run on the other cores.
"""

import argparse
import contextlib
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import psutil

import bgmix
from benchmarks.harness import SAMPLE, get_cached_file
from tests.service.camera_server import CameraServer

FRAME_RATE = 15
_WARMUP_SECONDS = 6
_MEGABYTE = 1e6


class ServiceProcess:
    def __init__(self, process: subprocess.Popen, port: int) -> None:
        self.process = psutil.Process(process.pid)
        self._port = port

    def request(self, path: str) -> bytes:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read()

    def sum_status(self, field: str) -> int:
        return sum(status[field] for status in json.loads(self.request("/health"))["cameras"].values())

    def wait_for_online_count(self, count: int) -> None:
        deadline = time.monotonic() + 60
        while self.sum_status("online") != count:
            if time.monotonic() > deadline:
                sys.exit(f"expected {count} cameras online; got {self.request('/health').decode()}")
            time.sleep(0.1)

    def view_images(self, camera_count: int, seconds: float) -> None:
        """Request images as fast as the server gives them."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for index in range(camera_count):
                self.request(f"/image?camera=c{index}")

    def throttle(self, seconds: float) -> None:
        """Let the process run for only 4% of the time, so that it has to drop frames."""
        for _ in range(round(seconds / 0.25)):
            self.process.suspend()
            time.sleep(0.24)
            self.process.resume()
            time.sleep(0.01)

    def read_counters(self) -> np.ndarray:
        cpu_seconds = sum(self.process.cpu_times()[:2])
        return np.array([time.monotonic(), cpu_seconds, self.sum_status("frames"), self.sum_status("dropped")])

    def get_megabytes(self) -> float:
        return self.process.memory_info().rss / _MEGABYTE


@contextlib.contextmanager
def start_service(url: str, camera_count: int, core: int):
    with tempfile.TemporaryDirectory() as directory:
        config_path, log_path = Path(directory, "cameras.toml"), Path(directory, "log")
        tables = "".join(f"[cameras.c{index}]\nsource = '{url}'\n" for index in range(camera_count))
        config_path.write_text(f"port = 0\nclips = '{directory}/clips'\nmax_storage = '1GB'\n{tables}")
        command = ["taskset", "--cpu-list", str(core), sys.executable, "-m", "bgmix", "serve", config_path]
        with log_path.open("wb") as log, subprocess.Popen(command, stderr=log) as process:
            try:
                while not (match := re.search(r"127\.0\.0\.1:(\d+)/ ", log_path.read_text())):
                    if process.poll() is not None:
                        sys.exit(log_path.read_text())
                    time.sleep(0.1)
                service = ServiceProcess(process, int(match[1]))
                service.wait_for_online_count(camera_count)
                yield service
            finally:
                process.kill()


def measure_decoding(server: CameraServer, video: Path, core: int, arguments: argparse.Namespace):
    """The upper limit for any detector that looks at every frame."""
    yield "Decoding alone, CPU ms a frame", "Cameras a core"
    with av.open(video) as container:
        container.streams.video[0].codec_context.thread_count = 1
        start_time = time.thread_time()
        frame_count = sum(1 for _ in container.decode(video=0))
        seconds_per_frame = (time.thread_time() - start_time) / frame_count
    yield f"{1000 * seconds_per_frame:.2f}", f"{1 / seconds_per_frame / FRAME_RATE:.1f}"


def measure_capacity(server: CameraServer, video: Path, core: int, arguments: argparse.Namespace):
    """Cameras a core are extrapolated from the CPU time a frame, which is valid only if no frame is dropped."""
    yield "Cameras", "Viewer", "Frames/s each", "Dropped", "Core used", "Cameras a core", "MB", "MB a further camera"
    url = server.publish("camera", video)
    with start_service(url, 1, core) as service:
        time.sleep(_WARMUP_SECONDS)
        cells, capacity = measure_load(service, 1, seconds=3, has_viewer=False)
        single_megabytes = service.get_megabytes()
        yield *cells, f"{single_megabytes:.0f}", ""
    count = max(arguments.cameras or int(capacity), 2)
    with start_service(url, count, core) as service:
        time.sleep(_WARMUP_SECONDS)
        for seconds, has_viewer in ((10, False), (5, True)):
            cells, _ = measure_load(service, count, seconds, has_viewer)
            megabytes = service.get_megabytes()
            yield *cells, f"{megabytes:.0f}", f"**{(megabytes - single_megabytes) / (count - 1):.0f}**"
    server.unpublish("camera")


def measure_load(service: ServiceProcess, camera_count: int, seconds: float, has_viewer: bool):
    """Return the first cells of a row, and the number of cameras that would fill the core."""
    start_counters = service.read_counters()
    if has_viewer:
        service.view_images(camera_count, seconds)
    else:
        time.sleep(seconds)
    elapsed_seconds, cpu_seconds, frame_count, dropped_count = service.read_counters() - start_counters
    capacity = frame_count / cpu_seconds / FRAME_RATE
    cells = (
        str(camera_count),
        "yes" if has_viewer else "no",
        f"{frame_count / elapsed_seconds / camera_count:.1f}",
        f"{dropped_count:.0f}",
        f"{cpu_seconds / elapsed_seconds:.0%}",
        "overloaded" if dropped_count else f"**{capacity:.1f}**",
    )
    return cells, capacity


def measure_endurance(server: CameraServer, video: Path, core: int, arguments: argparse.Namespace):
    """Each cycle has a viewer, then an overload, then the loss and return of all cameras."""
    yield "Seconds", "Reconnections", "Frames", "Dropped", "Events", "MB", "Threads", "Open files"
    camera_count, cycle_count, row_count = 4, 0, 4
    with start_service(server.publish("camera", video), camera_count, core) as service:
        start_time = time.monotonic()
        for row_number in range(1, row_count + 1):
            row_deadline = start_time + arguments.seconds * row_number / row_count
            while cycle_count < row_number or time.monotonic() < row_deadline:
                service.view_images(camera_count, 2)
                service.throttle(3.5)
                server.unpublish("camera")
                service.wait_for_online_count(0)
                server.publish("camera", video)
                service.wait_for_online_count(camera_count)
                cycle_count += 1
            yield (
                f"{time.monotonic() - start_time:.0f}",
                f"{cycle_count * camera_count:,}",
                *(f"{service.sum_status(field):,}" for field in ("frames", "dropped", "events")),
                f"**{service.get_megabytes():.0f}**",
                str(service.process.num_threads()),
                str(service.process.num_fds()),
            )
    server.unpublish("camera")


def encode_like_camera(source: Path) -> Path:
    """Return 250 frames as H.264 at 2 Mbit/s, with a keyframe every 2 s and no B-frames."""
    filters = f"scale=1280:720,setpts=N/{FRAME_RATE}/TB"
    if source == SAMPLE:  # its first frames are empty, and scaling it up removes its sensor noise
        filters = f"trim=start_frame=100,{filters},noise=alls=4:allf=t"
    options = f"-an -frames:v 250 -r {FRAME_RATE} -c:v libx264 -pix_fmt yuv420p -preset veryfast -b:v 2M -g 30 -bf 0"
    command = ["ffmpeg", "-v", "error", "-y", "-i", source, "-vf", filters, *options.split()]
    return get_cached_file(f"{source.stem}-camera.mp4", lambda path: subprocess.run([*command, path], check=True))


def main() -> None:
    parts = {"decoding": measure_decoding, "capacity": measure_capacity, "endurance": measure_endurance}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--video", type=Path, default=SAMPLE, help="what the cameras show; default: the sample")
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--cameras", type=int, help="for the capacity; default: as many as one camera's load predicts")
    parser.add_argument("--seconds", type=float, default=35, help="the duration of the endurance run")
    arguments = parser.parse_args()
    video = encode_like_camera(arguments.video)
    list(bgmix.watch(video, threads=1, end=2))  # fills the kernel cache
    core, *other_cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, other_cores)
    with tempfile.TemporaryDirectory() as directory, CameraServer(Path(directory)) as server:
        for name in arguments.only or parts:
            for index, row in enumerate(parts[name](server, video, core, arguments)):
                print("| " + " | ".join(row) + " |" + ("" if index else "\n" + "|---" * len(row) + "|"), flush=True)
            print()


if __name__ == "__main__":
    main()
