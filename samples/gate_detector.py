"""Gate a slow detector: find motion at half size, and run the detector on one full-size crop of each object.

python samples/gate_detector.py [VIDEO]
"""

import sys
from pathlib import Path

import cv2

import bgmix

MIN_AGE_SECONDS = 1.5  # by then most objects are fully in view


def read_frames(capture):
    """Your own decoder: `watch` takes any iterable of arrays."""
    while True:
        succeeded, image = capture.read()
        if not succeeded:
            return
        yield image


def classify_crop(crop):
    """Replace this with a real detector."""
    height, width = crop.shape[:2]
    return "person" if height > width else "vehicle"


video = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("courtyard.mp4")
capture = cv2.VideoCapture(str(video))
labels = {}
frame_count = 0

for result in bgmix.watch(read_frames(capture), fps=capture.get(cv2.CAP_PROP_FPS), scale=0.5):
    frame_count += 1
    for track in result.tracks:
        is_ready = track.visible and result.frame.time - track.start_time >= MIN_AGE_SECONDS
        if track.id not in labels and is_ready and track.area > 0.002 * result.mask.size:
            box = result.to_source_box(track.box)
            labels[track.id] = classify_crop(box.crop(result.frame.source_image))
            print(f"{result.frame.time:5.2f} s: track {track.id} is a {labels[track.id]} at {tuple(box)}")

capture.release()
print(f"The detector ran {len(labels)} times in {frame_count} frames.")
