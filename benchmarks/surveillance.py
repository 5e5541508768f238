"""Surveillance: a scan beside DVR-Scan, cameras per core, and memory over a long run.

python -m benchmarks.surveillance [DATA_DIRECTORY] [--only PART]

The scan needs `dvr-scan` on the PATH. It pins its own OpenCV, so install it in a separate environment.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np

import bgmix
from benchmarks.harness import generate_video, get_cached_file, list_recordings, repeat_video, run_parts, run_python
from bgmix.job import Job
from bgmix.settings.run import RunSettings

_CAMERA_RATE = 15
_SCAN_SECONDS = 15
_LONG_RUN_FRAME_COUNT = 20_000
_WARMUP_FRAME_COUNT = 2_000
_WALKER_FRAME_COUNT = 200

# Each script prints the resident kilobytes of its process once per frame.
_SCRIPT_PREFIX = """
import sys, bgmix
def print_memory(): print(4 * int(open('/proc/self/statm').read().split()[1]))
"""
_LONG_RUN_SCRIPTS = {
    "`Subtractor.apply` and `Tracker.update`": """
subtractor = bgmix.Subtractor(sys.argv[2])
tracker = bgmix.Tracker()
for frame in bgmix.open_video(sys.argv[1]):
    tracker.update(subtractor.apply(frame.image))
    print_memory()
""",
    "`watch`": "for _ in bgmix.watch(sys.argv[1], method=sys.argv[2]): print_memory()",
    "`bgmix run` with masks, events, clips, tracks and model": """
import contextlib, bgmix.cli, bgmix.cli.run
sys.modules["bgmix.cli.run"].show_progress = lambda *_: contextlib.nullcontext(print_memory)
outputs = "--masks m.mkv --events e.csv --clips clips --tracks t.csv --model m.npz".split()
bgmix.cli.main(["run", sys.argv[1], "--method", sys.argv[2], *outputs])
""",
}


def run_job(path, **settings):
    return Job(path, RunSettings.from_mapping(settings)).run()


def measure_scan(arguments):
    if not shutil.which("dvr-scan"):
        print("dvr-scan is not on the PATH, so the scan is left out", file=sys.stderr)
        return
    yield "Clip", "DVR-Scan, frames/s", "`bgmix run --events`, frames/s", "Ratio"
    for path in list_recordings(arguments.data):
        command = ["dvr-scan", "--input", path, "--scan-only", "--end-time", f"{_SCAN_SECONDS}s"]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        dvr_scan_fps = float(re.search(r"avg ([\d.]+) FPS", output)[1])  # its own figure, which excludes its start-up
        summary = run_job(path, events="-", end=_SCAN_SECONDS, method=arguments.method)
        bgmix_fps = summary.frames / summary.seconds
        yield path.stem, f"{dvr_scan_fps:.0f}", f"{bgmix_fps:.0f}", f"**{bgmix_fps / dvr_scan_fps:.1f}x**"


def measure_cameras(arguments):
    yield f"720p at {_CAMERA_RATE} frames/s, on one core", "CPU ms a frame", "Cameras"
    path = list_recordings(arguments.data)[0] if arguments.data else generate_video("720p", 250, rate=_CAMERA_RATE)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    with tempfile.TemporaryDirectory() as directory:
        for name, outputs in (("Events", {"events": "-"}), ("Clips, with continuous motion", {"clips": directory})):
            start_time = time.process_time()
            frame_count = run_job(path, method=arguments.method, threads=1, **outputs).frames
            frame_seconds = (time.process_time() - start_time) / frame_count
            yield name, f"{1000 * frame_seconds:.1f}", f"**{int(1 / frame_seconds / _CAMERA_RATE)}**"
    os.sched_setaffinity(0, cores)


def measure_memory(arguments):
    yield f"{_LONG_RUN_FRAME_COUNT:,} frames of 160x120", f"MB at frame {_WARMUP_FRAME_COUNT:,}", "Peak growth, MB"
    path = repeat_video(get_cached_file("walker.mp4", _write_walker), _LONG_RUN_FRAME_COUNT // _WALKER_FRAME_COUNT)
    for name, script in _LONG_RUN_SCRIPTS.items():
        with tempfile.TemporaryDirectory() as directory:
            lines = run_python("-c", _SCRIPT_PREFIX + script, path, arguments.method, cwd=directory).splitlines()
        megabytes = np.array(lines[_WARMUP_FRAME_COUNT:_LONG_RUN_FRAME_COUNT], float) / 1024
        yield name, f"{megabytes[0]:.0f}", f"{megabytes.max() - megabytes[0]:.1f}"


def _write_walker(path: Path) -> None:
    """Write a video whose second half shows a box crossing the frame."""
    rng = np.random.default_rng(0)
    background = next(bgmix.open_video(generate_video("160x120", 12))).image // 2 + 60
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, width=160, height=120)
        for index in range(_WALKER_FRAME_COUNT):
            image = background + rng.integers(0, 6, background.shape, np.uint8)
            right = 2 * index - _WALKER_FRAME_COUNT
            image[44:76, max(right - 16, 0) : max(right, 0)] = (30, 30, 220)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode())


if __name__ == "__main__":
    run_parts(__doc__, [measure_scan, measure_cameras, measure_memory])
