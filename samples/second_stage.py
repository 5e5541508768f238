"""Hand bgmix's boxes to a second, slower stage, which then sees only a small part of the video.

python samples/second_stage.py [SOURCE]
"""

import sys
from pathlib import Path

import numpy as np

import bgmix

SAMPLE_INTERVAL_SECONDS = 0.5


def describe_object(crop, mask):
    """The second stage. Replace it with a classifier, a plate reader or an upload."""
    height, width = mask.shape
    shape = "upright" if height > width else "wide"
    blue, green, red = np.broadcast_to(np.median(crop[mask == 255], axis=0), 3).astype(int)
    return f"{shape}, #{red:02x}{green:02x}{blue:02x}"


source = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("courtyard.mp4")
next_sample_time = 0.0
cropped_pixel_count = total_pixel_count = 0

# Decoding and the model run ahead in their own threads while this loop works.
for result in bgmix.watch(source, min_event_size=0.002):
    frame = result.frame
    total_pixel_count += result.mask.size
    if result.event and frame.time >= next_sample_time:
        next_sample_time = frame.time + SAMPLE_INTERVAL_SECONDS
        for blob in result.blobs:
            description = describe_object(blob.box.crop(frame.image), blob.box.crop(result.mask))
            print(f"{frame.time:5.2f} s, event {result.event.number}: {description} at {tuple(blob.box)}")
            cropped_pixel_count += blob.box.width * blob.box.height

print(f"The second stage saw {cropped_pixel_count / total_pixel_count:.2%} of the pixels.")
