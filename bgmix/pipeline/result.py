"""What the pipeline produces for each frame."""

from dataclasses import dataclass

import numpy as np

from bgmix.motion import Blob, Box, Counts, Event, Track
from bgmix.video import Frame


@dataclass(frozen=True, slots=True)
class Result:
    """All coordinates are in the pixels of `mask`, which is smaller than the source if `scale` is set."""

    frame: Frame
    mask: np.ndarray
    """uint8 HxW: 255 where something moves inside the watched region."""
    blobs: list[Blob]
    """Those of at least `min_event_size`, largest first."""
    event: Event | None
    """The ongoing event. It is the same object on all of its frames, and is updated with each."""
    tracks: list[Track]
    counts: Counts
    """The totals of each line and zone so far."""
    scene_changed: bool
    """Whether the camera is covered, blinded or moved."""
    candidate: Event | None
    """The ongoing event, or motion that has not yet been confirmed as one."""
    frame_duration: float
    """The current interval between frames, in seconds."""
    source_size: tuple[int, int]
    """The width and height before scaling."""

    def to_source_box(self, box: Box) -> Box:
        """Convert a box to the pixels of `frame.source_image`, rounding outward."""
        height, width = self.mask.shape
        source_width, source_height = self.source_size
        left = box.x * source_width // width
        top = box.y * source_height // height
        right = -(-(box.x + box.width) * source_width // width)
        bottom = -(-(box.y + box.height) * source_height // height)
        return Box(left, top, right - left, bottom - top)
