"""Frames that show their own index, for tests of sources."""

import numpy as np
from scenes import create_texture, paint_box

import bgmix

FRAMES = [paint_box(create_texture().astype(np.uint8), (2 * index, 40, 12, 12), 255) for index in range(70)]


def get_shown_index(image):
    """Return which of FRAMES an image is."""
    row = np.atleast_3d(image)[46].mean(axis=1)
    return round(np.flatnonzero(row > 0.9 * row.max())[0] / 2)


def read_all(source, **options):
    """Return the frames and the warnings."""
    warnings = []
    with bgmix.open_video(source, **options, on_warning=warnings.append) as video:
        return list(video), warnings


def list_indices(frames):
    """Return each frame's index, after checking that its image agrees."""
    indices = [frame.index for frame in frames]
    assert [get_shown_index(frame.image) for frame in frames] == indices
    return indices
