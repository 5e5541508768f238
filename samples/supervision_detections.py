"""Hand blobs to the supervision library, and write the frame with the most of them as annotated.png.

pip install supervision
python samples/supervision_detections.py [VIDEO]
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import supervision as sv

import bgmix


def to_detections(blobs):
    """This converts `result.tracks` too; then also set `tracker_id` from each track's `id`."""
    boxes = np.reshape([blob.box for blob in blobs], (-1, 4))
    return sv.Detections(sv.xywh_to_xyxy(boxes), confidence=np.ones(len(boxes)), class_id=np.zeros(len(boxes), int))


video = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("courtyard.mp4")
annotator = sv.BoxAnnotator()
max_count = -1

for result in bgmix.watch(video, min_event_size=0.002):
    detections = to_detections(result.blobs)
    if len(detections) > max_count:
        max_count = len(detections)
        annotated = annotator.annotate(result.frame.image.copy(), detections)

cv2.imwrite("annotated.png", annotated)
print(f"annotated.png shows {max_count} detections")
