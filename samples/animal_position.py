"""Print one animal's position in every frame, as CSV, and the distance that it traveled.

python samples/animal_position.py [VIDEO]
"""

import math
import sys
from pathlib import Path

import bgmix

video = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("arena.mp4")
position = None
distance = 0.0

print("frame,time,x,y,detected")
# With a background from the whole recording, the animal is found from the first frame, even at rest.
for result in bgmix.watch(video, train="all"):
    animal = max(result.tracks, key=lambda track: track.area, default=None)
    if animal:
        distance += math.dist(position or animal.centroid, animal.centroid)
        position = animal.centroid
    x, y = position or (math.nan, math.nan)  # a hidden animal keeps its last position
    print(f"{result.frame.index},{result.frame.time:.3f},{x:.1f},{y:.1f},{int(bool(animal and animal.visible))}")

print(f"distance: {distance:.0f} pixels", file=sys.stderr)
