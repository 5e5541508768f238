"""F-measure on labelled sequences in the CDnet layout: beside OpenCV, and on altered copies."""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np

import bgmix
from bgmix.evaluation.methods import start_method
from bgmix.evaluation.scores import Counts, Truth
from bgmix.evaluation.sequences import find_sequences
from bgmix.settings.model import ModelSettings
from bgmix.settings.source import SourceSettings

METHODS = {"MOG2": "mog2", "MOG2, cleaned": "mog2-cleaned", "KNN, cleaned": "knn-cleaned", "Classic": "classic"}
METHODS["bgmix"] = "bgmix"
TRAINED_TITLE = "bgmix, trained"
TRAINING_FRAME_COUNT = 100


def compute_f_measure(apply, samples):
    counts = Counts()
    for image, truth in samples:
        mask = apply(image)
        if truth:
            counts += Counts.from_mask(mask == 255, truth)
    return counts.compute_scores()["f_measure"] or 0


def score_method(method, samples):
    return compute_f_measure(start_method(method, ModelSettings()).apply, samples)


def score_trained(samples):
    subtractor = bgmix.Subtractor()
    indices = np.linspace(0, len(samples) - 1, min(TRAINING_FRAME_COUNT, len(samples))).round().astype(int)
    subtractor.train([samples[index][0] for index in indices])
    return compute_f_measure(subtractor.apply, samples)


def transform_geometry(change, samples):
    for image, truth in samples:
        yield change(image), truth and Truth(*(change(part * np.uint8(255)) > 127 for part in vars(truth).values()))


def transform_colors(change, samples):
    return ((change(image), truth) for image, truth in samples)


def add_noise(image, sigma=8):
    noise = cv2.randn(np.empty((1, image.size), np.float32), 0, sigma).reshape(image.shape)
    return np.rint(image + noise).clip(0, 255).astype(np.uint8)


def reduce_contrast(image):
    return add_noise(image * np.float32(0.22) + 100, sigma=0.7)


COPIES = {
    "Mirrored and upside down": partial(transform_geometry, partial(cv2.flip, flipCode=-1)),
    "Half the size": partial(
        transform_geometry, partial(cv2.resize, dsize=None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    ),
    "Twice the size": partial(transform_geometry, partial(cv2.resize, dsize=None, fx=2, fy=2)),
    "Noise of 8 levels added": partial(transform_colors, add_noise),
    "0.4 times as bright": partial(transform_colors, partial(cv2.convertScaleAbs, alpha=0.4)),
    "Contrast cut to 22%": partial(transform_colors, reduce_contrast),
    "Gray": partial(transform_colors, partial(cv2.cvtColor, code=cv2.COLOR_BGR2GRAY)),
    "Every tenth frame": lambda samples: samples[(len(samples) - 1) % 10 :: 10],
}


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(cell if isinstance(cell, str) else f"{cell:.3f}" for cell in row), "|")
    print()


def load_sequences(directory):
    """Yield each sequence's name and its (image, truth) pairs."""
    for sequence in find_sequences(str(directory), None, SourceSettings()):
        with sequence.open_video() as video:
            samples = [(sample.image, sample.truth) for sample in sequence.read_samples(video)]
        yield sequence.name.rpartition("/")[2], samples


def print_methods(directory):
    names, scores = [], []
    for name, samples in load_sequences(directory):
        names.append(name)
        scores.append([*(score_method(method, samples) for method in METHODS.values()), score_trained(samples)])
    rows = [[name, *row] for name, row in zip(names, scores, strict=True)]
    print_table([f"{directory.name}/", *METHODS, TRAINED_TITLE], [*rows, ["Mean", *np.mean(scores, axis=0)]])


def print_copies(directory):
    scores = defaultdict(list)
    for _, samples in load_sequences(directory):
        for title, transform in COPIES.items():
            for method in ("mog2-cleaned", "bgmix"):
                cv2.setRNGSeed(0)  # both methods get the same noise
                scores[title, method].append(score_method(method, transform(samples)))
    rows = [[title, fmean(scores[title, "mog2-cleaned"]), fmean(scores[title, "bgmix"])] for title in COPIES]
    print_table(["Copy", "MOG2, cleaned", "bgmix"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with sequences/ and hard/")
    parser.add_argument("--only", choices=("methods", "copies"), action="append")
    arguments = parser.parse_args()
    selected = arguments.only or ("methods", "copies")
    if "methods" in selected:
        print_methods(arguments.data / "sequences")
        print_methods(arguments.data / "hard")
    if "copies" in selected:
        print_copies(arguments.data / "sequences")


if __name__ == "__main__":
    main()
