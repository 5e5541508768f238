"""The robust and the classic method beside OpenCV's MOG2, through `apply`, on the same BGR frames."""

import argparse
import time
import tracemalloc
from pathlib import Path
from statistics import geometric_mean

import cv2
import numpy as np

import bgmix
from benchmarks.harness import SAMPLE
from benchmarks.mog2 import read_batches

METHODS = ("robust", "classic")
SMALL_SEQUENCES = ("baseline/highway", "baseline/office", "dynamicBackground/canoe", "shadow/busStation")


def measure_costs(video, threads, frames):
    """Nanoseconds a pixel for MOG2, and then for each method."""
    cv2.setNumThreads(threads)
    subtractors = [cv2.createBackgroundSubtractorMOG2(), *(bgmix.Subtractor(name, threads=threads) for name in METHODS)]
    seconds, pixels = np.zeros(len(subtractors)), 0
    for batch in read_batches(video, frames):
        pixels += len(batch) * batch[0].shape[0] * batch[0].shape[1]
        for index, subtractor in enumerate(subtractors):
            start_time = time.perf_counter()
            for image in batch:
                subtractor.apply(image)
            seconds[index] += time.perf_counter() - start_time
    return 1e9 * seconds / pixels


def print_speed(videos, threads, frames):
    print(f"| Video, {threads} thread(s) each | MOG2, ns a pixel | Robust | Classic |\n|---|---|---|---|")
    ratios = []
    for video in videos:
        theirs, *ours = measure_costs(video, threads, frames)
        ratios.append(theirs / np.array(ours))
        name = video.parent.name if video.is_dir() else video.stem
        print(f"| {name} | {theirs:.1f} |", *(f"{cost:.2f} ({theirs / cost:.1f}x) |" for cost in ours), flush=True)
    print("| Geometric mean | |", *(f"{geometric_mean(column):.1f}x |" for column in np.transpose(ratios)), "\n")


def print_memory():
    print("| Bytes a pixel, 1080p color | Saved state | With work space |\n|---|---|---|")
    frame = np.zeros((1080, 1920, 3), np.uint8)
    for method in METHODS:
        tracemalloc.start()
        subtractor = bgmix.Subtractor(method)
        subtractor.apply(frame)
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        saved = sum(array.nbytes for array in subtractor.__getstate__()["arrays"].values())
        print(f"| {method} | {3 * saved / frame.size:.1f} | {3 * held / frame.size:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="?", type=Path, help="a directory with videos/ and sequences/; default: the sample"
    )
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--frames", type=int, default=0, help="from the start of each video; 0 for all")
    arguments = parser.parse_args()
    measure_costs(SAMPLE, 1, 50)  # compiles
    source_sets = [[SAMPLE]]
    if data := arguments.data:
        source_sets = [sorted(data.glob("videos/*")), [data / "sequences" / name / "input" for name in SMALL_SEQUENCES]]
    for sources in source_sets:
        for threads in arguments.threads:
            print_speed(sources, threads, arguments.frames)
    print_memory()


if __name__ == "__main__":
    main()
