"""The MOG2 replacement beside OpenCV's own class: how much faster it is, and how many pixels differ."""

import argparse
import time
from itertools import islice
from pathlib import Path
from statistics import geometric_mean

import cv2
import numpy as np

import bgmix
from benchmarks.harness import SAMPLE

BATCH_FRAMES = 16  # if the two alternated at every frame, each would evict the other's model from the cache
TRIALS = {
    "defaults": ({}, -1),
    "history 100, threshold 40, no shadows, rate 0.02": (
        {"History": 100, "VarThreshold": 40, "DetectShadows": 0},
        0.02,
    ),
    "3 components, ratio 0.7, rate 0.001": ({"NMixtures": 3, "BackgroundRatio": 0.7, "VarMin": 9}, 0.001),
}


def create_pair(threads, parameters):
    cv2.setNumThreads(threads)
    subtractors = bgmix.createBackgroundSubtractorMOG2(threads=threads), cv2.createBackgroundSubtractorMOG2()
    for name, value in parameters.items():
        for subtractor in subtractors:
            getattr(subtractor, f"set{name}")(value)
    return subtractors


def read_batches(source, frames):
    with bgmix.open_video(source, threads=1) as video:
        images = (frame.image for frame in islice(video, frames or None))
        while batch := list(islice(images, BATCH_FRAMES)):
            yield batch


def print_speed(videos, threads, frames):
    print(f"| Video, {threads} thread(s) each | cv2, ns a pixel | bgmix, ns a pixel | Ratio |\n|---|---|---|---|")
    create_pair(1, {})[0].apply(np.zeros((8, 8, 3), np.uint8))  # compiles
    ratios = []
    for video in videos:
        subtractors, seconds, pixels = create_pair(threads, {}), np.zeros(2), 0
        for batch in read_batches(video, frames):
            for side, subtractor in enumerate(subtractors):
                start_time = time.perf_counter()
                pixels += side * sum(subtractor.apply(image).size for image in batch)
                seconds[side] += time.perf_counter() - start_time
        ours, theirs = 1e9 * seconds / pixels
        ratios.append(theirs / ours)
        print(f"| {video.stem} | {theirs:.1f} | {ours:.2f} | {ratios[-1]:.1f} |", flush=True)
    print(f"| Geometric mean | | | {geometric_mean(ratios):.1f} |\n")


def count_differences(source, frames, threads):
    """For each trial, in color and in gray: unequal pixels, all pixels, and the maximum background difference."""
    pairs = {(name, gray): create_pair(threads, TRIALS[name][0]) for name in TRIALS for gray in (False, True)}
    counts = {key: np.zeros(2, np.int64) for key in pairs}
    for batch in read_batches(source, frames):
        grays = [cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image for image in batch]
        for (name, gray), subtractors in pairs.items():
            for image in grays if gray else batch:
                ours, theirs = (subtractor.apply(image, learningRate=TRIALS[name][1]) for subtractor in subtractors)
                counts[name, gray] += np.count_nonzero(ours != theirs), ours.size
    return {
        key: (*counts[key], cv2.absdiff(ours.getBackgroundImage(), theirs.getBackgroundImage()).max())
        for key, (ours, theirs) in pairs.items()
    }


def print_agreement(sources, threads, frames):
    results = [count_differences(source, frames, threads) for source in sources]
    print(f"| Settings, on {len(sources)} sources | Frames | Mask pixels | Unequal | Maximum background difference |")
    print("|---|---|---|---|---|")
    for name, gray in results[0]:
        unequal, pixels, gaps = np.array([result[name, gray] for result in results]).T
        print(f"| {name} | {'gray' if gray else 'color'} | {pixels.sum():,} | {unequal.sum():,} | {gaps.max()} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="a directory with videos/ and sequences/; default: sample")
    parser.add_argument("--agreement", action="store_true", help="count unequal pixels, and time nothing")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--frames", type=int, default=250, help="from the start of each source; 0 for all")
    arguments = parser.parse_args()
    videos = sorted(arguments.data.glob("videos/*")) if arguments.data else [SAMPLE]
    if arguments.agreement:
        sequences = sorted(arguments.data.glob("sequences/*/*/input")) if arguments.data else []
        print_agreement(videos + sequences, arguments.threads[-1], arguments.frames)
    else:
        for threads in arguments.threads:
            print_speed(videos, threads, arguments.frames)


if __name__ == "__main__":
    main()
