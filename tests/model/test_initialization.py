"""The training background, against a reference that handles one cell at a time."""

import numpy as np
import pytest

from bgmix.model.robust.initialization import estimate_background
from bgmix.model.robust.parameters import MODE_PATCH_RADIUS, MODE_TOLERANCE

ROWS, COLUMNS = 17, 23  # odd, so that the last cells are incomplete
CELL_SHAPE = (9, 12)


def create_frames(frame_count, channel_count):
    """Rectangles of three colors over a fourth, with noise. The range is wide enough for the full tolerance."""
    rng = np.random.default_rng(frame_count)
    frames = np.full((frame_count, ROWS, COLUMNS, channel_count), 10)
    for frame in frames:
        for y, x in rng.integers(0, 16, (3, 2)):
            frame[y : y + 12, x : x + 12] = rng.choice([100, 180, 240])
    frames = (frames + rng.integers(0, 11, frames.shape)).astype(np.uint8)
    return frames if channel_count == 3 else frames[..., 0]


def get_neighborhood(y, x, radius):
    return np.s_[..., max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]


def estimate_reference(frames, is_ghost):
    colors = frames[:, ::2, ::2].reshape(len(frames), *CELL_SHAPE, -1).astype(int)
    is_match = np.abs(colors[:, None] - colors).max(axis=-1) <= MODE_TOLERANCE
    is_ghost = is_ghost & (is_ghost.sum(axis=0) >= 2)
    background = np.empty_like(frames[0])
    for y, x in np.ndindex(CELL_SHAPE):
        choices = is_ghost[:, y, x], is_ghost[get_neighborhood(y, x, 2)].any(axis=(1, 2)), np.ones(len(frames), bool)
        is_candidate = next(choice for choice in choices if choice.any())
        is_patch_match = is_match[get_neighborhood(y, x, MODE_PATCH_RADIUS)].all(axis=(2, 3))
        support = 32 * (is_patch_match & is_candidate).sum(axis=1) + (is_match[..., y, x] & is_candidate).sum(axis=1)
        members = frames[is_match[np.argmax(support * is_candidate), :, y, x]]
        cell = np.s_[2 * y : 2 * y + 2, 2 * x : 2 * x + 2]
        background[cell] = np.floor(members.mean(axis=0)[cell] + 0.5)
    return background


@pytest.mark.parametrize(("frame_count", "channel_count"), [(11, 1), (32, 3)])
@pytest.mark.parametrize("has_ghosts", [False, True])
def test_the_background_equals_the_reference(frame_count, channel_count, has_ghosts):
    frames = create_frames(frame_count, channel_count)
    is_ghost = np.zeros((frame_count, *CELL_SHAPE), bool)
    is_ghost[-3:, 1:3, 2:5] = is_ghost[1:3, 3, 4] = is_ghost[4, 7, 9] = has_ghosts
    background = estimate_background(frames, lambda *_: is_ghost.copy())
    assert np.array_equal(background, estimate_reference(frames, is_ghost))
    assert np.array_equal(background, estimate_reference(frames, np.zeros_like(is_ghost))) != has_ghosts
