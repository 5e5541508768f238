"""`bgmix batch` with one worker and with two, at one thread each."""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.harness import fill_caches, generate_video, run_python


def measure_batch(directory, worker_count, *options):
    """Return the frame count, and the seconds that the whole command took."""
    arguments = (directory / "in", "--out", directory / "out", "--overwrite", "--workers", worker_count, *options)
    start_time = time.perf_counter()
    summary = json.loads(run_python("-m", "bgmix", "batch", *arguments, "--json"))
    return summary["frames"], time.perf_counter() - start_time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="a directory with a 720p MP4 in videos/; default: generated")
    parser.add_argument("--files", type=int, default=8, help="copies of the video")
    parser.add_argument("--end", type=float, default=10, help="seconds of each copy")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    video = next(arguments.data.glob("videos/*720.mp4")) if arguments.data else generate_video("720p", 250)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "in").mkdir()
        for index in range(arguments.files):
            shutil.copy(video, directory / "in" / f"{index}.mp4")
        fill_caches()
        print("| Workers | Seconds | Frames/s | Speedup |\n|---|---|---|---|")
        baseline_seconds = None
        for worker_count in arguments.workers:
            frame_count, seconds = measure_batch(directory, worker_count, "--end", arguments.end)
            baseline_seconds = baseline_seconds or seconds
            speedup = baseline_seconds / seconds
            print(f"| {worker_count} | {seconds:.1f} | {frame_count / seconds:,.0f} | {speedup:.2f} |", flush=True)
        _, overhead_seconds = measure_batch(directory, worker_count, "--end", 0.01)
        print(f"\nWith one frame of each file: {overhead_seconds:.1f} s")


if __name__ == "__main__":
    main()
