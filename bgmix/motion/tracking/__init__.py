"""Multi-object tracking of blobs, which merge when objects meet and split when an object is partly hidden.

`step` takes each frame through these steps:

1. `splitting` cuts blobs of upright objects that stand side by side.
2. `box_filter` predicts each track's box.
3. `association` matches tracks to blobs one to one, then links merged tracks and fragments.
4. `measurement` divides each shared blob among its tracks, and finds which edges of their boxes are visible.
5. `box_filter` corrects the boxes from those edges.
6. `lifecycle` starts and ends tracks, and `confirmation` tells objects from clutter.
"""

from bgmix.motion.tracking.tracker import Track, Tracker

__all__ = ["Track", "Tracker"]
