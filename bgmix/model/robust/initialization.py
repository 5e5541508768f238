"""Estimation of the background from a stack of frames that may all show objects.

A set of sampled frames is a uint32 with a bit for each. Loops take one plane at a time, which stays in the cache.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations_with_replacement

import numpy as np

from bgmix.model.robust.parameters import CONTINUITY_ROUNDS, MAX_MODE_SAMPLES, MODE_PATCH_RADIUS, MODE_TOLERANCE

type GhostFinder = Callable[[np.ndarray, Sequence[np.ndarray]], Iterable[np.ndarray]]
"""From a background and frames to a boolean plane of cells for each frame: where it reveals a ghost."""

_SET_DTYPE = np.dtype("<u4")


def estimate_background(frames: np.ndarray, find_ghosts: GhostFinder) -> np.ndarray:
    """Start from each cell's most frequent color. Then replace the regions whose contour only that estimate has.

    Such a region is a subject that rests for most of the frames: the frames without it are continuous with its
    surroundings.
    """
    if len(frames) < 3:
        return frames[0]
    indices = np.linspace(0, len(frames) - 1, min(len(frames), MAX_MODE_SAMPLES)).round().astype(int)
    sample = [frames[index] for index in indices]
    matches = _match_frames(sample)
    patch_matches = [~_dilate(~plane, MODE_PATCH_RADIUS) for plane in matches]
    members = _select_mode(matches, patch_matches, np.full_like(matches[0], 2 ** len(sample) - 1))
    background = _average_frames(sample, members)
    for _ in range(CONTINUITY_ROUNDS):
        ghosts = np.zeros_like(members)
        for index, is_ghost in enumerate(find_ghosts(background, sample)):
            ghosts |= is_ghost * np.uint32(1 << index)
        ghosts[np.bitwise_count(ghosts) < 2] = 0
        if not ghosts.any():
            break
        candidates = np.where(ghosts, ghosts, _dilate(ghosts, 2))  # a ghost's soft edge is below the threshold
        cells = np.flatnonzero(candidates)
        cell_matches, cell_patch_matches = ([plane.take(cells) for plane in item] for item in (matches, patch_matches))
        members.put(cells, _select_mode(cell_matches, cell_patch_matches, candidates.take(cells)))
        background = _average_frames(sample, members)
    return background


def _match_frames(frames: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return, for each frame and cell, the set of frames whose color agrees with it."""
    channels = np.array([np.moveaxis(np.atleast_3d(frame[::2, ::2]), -1, 0) for frame in frames])
    low, high = np.percentile(channels[:, :, ::8, ::8], [1, 99])
    tolerance = max(int(MODE_TOLERANCE * min((high - low) / 150, 1)), 2)
    byte_planes = np.zeros((len(frames), _SET_DTYPE.itemsize, *channels.shape[2:]), np.uint8)
    for first, second in combinations_with_replacement(range(len(frames)), 2):
        difference = np.maximum(channels[first], channels[second])
        difference -= np.minimum(channels[first], channels[second])
        is_match = (difference.max(axis=0) <= tolerance).view(np.uint8)
        byte_planes[first, second // 8] |= is_match * (1 << second % 8)
        byte_planes[second, first // 8] |= is_match * (1 << first % 8)
    return [np.dstack(planes).view(_SET_DTYPE)[..., 0] for planes in byte_planes]


def _select_mode(matches: list[np.ndarray], patch_matches: list[np.ndarray], candidates: np.ndarray) -> np.ndarray:
    """Return, for each cell, the frames that agree with the candidate that most candidates agree with."""
    members = np.zeros_like(candidates)
    max_support = np.zeros(candidates.shape, np.uint16)
    for index, (cell_set, patch_set) in enumerate(zip(matches, patch_matches, strict=True)):
        # Different objects can share a color, but seldom a whole patch. Single cells only break ties.
        support = np.bitwise_count(patch_set & candidates) * np.uint16(MAX_MODE_SAMPLES)
        support += np.bitwise_count(cell_set & candidates)
        support *= candidates & (1 << index) > 0
        np.copyto(members, cell_set, where=support > max_support)
        np.maximum(max_support, support, out=max_support)
    return members


def _average_frames(frames: Sequence[np.ndarray], members: np.ndarray) -> np.ndarray:
    """Return each pixel's mean over the set of frames that `members` holds for its cell."""
    total = np.zeros(frames[0].shape, np.uint16)
    for index, frame in enumerate(frames):
        if index % 8 == 0:
            bits = _upsample((members >> index).astype(np.uint8), frame)
        total += frame * (bits & (1 << index % 8) > 0).view(np.uint8)
    count = _upsample(np.bitwise_count(members), total)
    return ((total + count // 2) // count).astype(np.uint8)


def _upsample(cells: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return a plane of cells in the shape of `image`."""
    rows, columns = image.shape[:2]
    channel_count = image.size // (rows * columns)
    pixels = cells.repeat(2 * channel_count, axis=1).repeat(2, axis=0)
    return pixels[:rows, : columns * channel_count].reshape(image.shape)


def _dilate(sets: np.ndarray, radius: int) -> np.ndarray:
    """Return the union over each cell's square neighborhood."""
    dilated = sets.copy()
    for _ in range(radius):
        dilated[1:] |= dilated[:-1]
        dilated[:-1] |= dilated[1:]
        dilated[:, 1:] |= dilated[:, :-1]
        dilated[:, :-1] |= dilated[:, 1:]
    return dilated
