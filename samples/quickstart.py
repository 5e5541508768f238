"""Print a box around everything that moves in a video.

python samples/quickstart.py [VIDEO]
"""

import sys
from pathlib import Path

import bgmix

video = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("courtyard.mp4")

subtractor = bgmix.Subtractor()
for frame in bgmix.open_video(video):
    mask = subtractor.apply(frame.image)
    for blob in bgmix.find_blobs(mask):
        print(f"frame {frame.index} at {frame.time:.2f} s: {blob.box}")
