"""The kernel that takes the tracker through one frame."""

import numpy as np

from bgmix.motion.kernels import inline_kernel
from bgmix.motion.tracking.association import predict_and_gate
from bgmix.motion.tracking.lifecycle import update_tracks
from bgmix.motion.tracking.records import MAX_TRACK_COUNT
from bgmix.motion.tracking.splitting import split_blobs

DONE, NEEDS_PARTS, NEEDS_TRACKS, NEEDS_SOLVER = range(4)


@inline_kernel
def advance_tracks(
    _: int,
    is_matched: bool,
    time: float,
    time_step: float,
    components: np.ndarray,
    runs: np.ndarray,
    contexts: np.ndarray,
    clutter_map: np.ndarray,
    profiles: np.ndarray,
    track_arrays: tuple[np.ndarray, ...],
    part_arrays: tuple[np.ndarray, ...],
) -> None:
    """Process a frame, or stop where Python has to help; the context's `status` tells which.

    After NEEDS_PARTS or NEEDS_TRACKS, enlarge those arrays and call again. After NEEDS_SOLVER, set each track's
    `matched_blob` and call again with `is_matched`.
    """
    context = contexts[0]
    context.time = time
    context.time_step = time_step
    tracks, all_axes, candidates, indices, reports = track_arrays
    parts, links = part_arrays
    if not is_matched:
        context.blob_count = split_blobs(components, runs, profiles[0], profiles[1], parts)
        if context.blob_count < 0:
            context.status = NEEDS_PARTS
            return
        if len(tracks) < min(context.track_count + context.blob_count, MAX_TRACK_COUNT):
            context.status = NEEDS_TRACKS
            return
    parts = parts[: context.blob_count]
    links = links[: context.blob_count]
    if is_matched or predict_and_gate(context, tracks, all_axes, parts, links, candidates):
        update_tracks(context, tracks, all_axes, parts, links, runs, clutter_map, indices, reports)
        context.status = DONE
    else:
        context.status = NEEDS_SOLVER
