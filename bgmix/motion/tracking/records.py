"""The tracker's state, as NumPy records that its kernels share. Lengths are in pixels, and times in seconds."""

import numpy as np

from bgmix.motion.blobs import COMPONENT

X, Y = 0, 1
LOW, HIGH, VELOCITY = 0, 1, 2  # the low edge is the left or top one; the high edge is exclusive
NONE = -1

MAX_TRACK_COUNT = 8192
MAX_BLOB_COUNT = 2 * MAX_TRACK_COUNT
MAX_CANDIDATES_PER_TRACK = 8

# One axis of one track.
AXIS = np.dtype(
    [
        ("mean", np.float64, 3),  # of the Kalman filter, indexed by LOW, HIGH and VELOCITY
        ("covariance", np.float64, (3, 3)),
        ("stall_edges", np.float64, 2),  # where each measured edge last came to a halt
        ("stall_distances", np.float64, 2),  # how far the object has moved since
        ("rest_edges", np.float64, 2),  # the box since its last movement
        ("whole_size", np.float64),  # when it last consisted of one blob
        ("origin", np.float64),  # the center at the first detection
        ("centroid_offset", np.float64),  # from the center
        # The remaining fields describe the current frame.
        ("edges", np.float64, 2),  # the extent of the pixels that the track owns
        ("is_edge_visible", np.uint8, 2),  # 0 where that edge borders on another track
        ("is_occluded", np.bool_),  # one edge stands still at an occluder, and the other moves on
        ("bounds", np.float64, 2),  # the extent of the blobs that the track is linked to
        ("coordinate_sum", np.float64),  # over the pixels that the track owns
    ],
    align=True,
)

TRACK = np.dtype(
    [
        ("id", np.int64),  # 0 until it is first reported
        ("hit_count", np.int64),
        ("miss_count", np.int64),  # consecutive
        ("start_time", np.float64),
        ("detection_time", np.float64),  # of the latest detection
        ("distinct_time", np.float64),  # when it last had pixels that no other track explains
        ("movement_time", np.float64),
        ("irregular_time", np.float64),  # when it was last elongated or changed its area erratically
        ("isolated_seconds", np.float64),  # in total, with blobs of its own
        ("merged_seconds", np.float64),  # in total, in the blob of a track that has more evidence
        ("area", np.float64),  # smoothed
        ("previous_area", np.float64),
        ("thickness", np.float64),  # smoothed: the area over the diagonal of the box
        ("irregularity", np.float64),  # the mean relative change of its area between frames; a miss counts as 1
        ("path_length", np.float64),
        ("growth_rate", np.float64),  # of the logarithm of its size, per second
        ("is_entering", np.bool_),  # it has touched the frame's border since it began
        ("is_proven", np.bool_),  # it has traveled so steadily that clutter cannot explain it
        ("is_object", np.bool_),
        # The remaining fields describe the current frame.
        ("is_merged", np.bool_),  # it shares a blob with another track
        ("blob_count", np.int64),
        ("matched_blob", np.int64),  # its one-to-one match, or NONE
        ("host_blob", np.int64),  # a blob that it has merged into, or NONE
        ("next_guest", np.int64),  # the next track with the same `host_blob`, or NONE
        ("owned_area", np.float64),
        ("exclusive_area", np.float64),  # of its pixels that lie in no other track's box
    ],
    align=True,
)

# A blob, or a range of its columns; see `splitting`.
PART = np.dtype(
    [
        *COMPONENT.descr,
        ("outer_left", np.int64),  # the estimated extent, with what a neighbor hides
        ("outer_right", np.int64),
        ("has_head", np.bool_),
    ],
    align=True,
)

# A blob's relation to the tracks in the current frame.
LINK = np.dtype(
    [
        ("owner", np.int64),  # the track that it matches or is a fragment of, or NONE
        ("first_guest", np.int64),  # the head of the list of tracks that have merged into it, or NONE
        ("price", np.float64),  # in the auction
        ("bidder", np.int64),  # the first candidate of the track that has bid the most, or NONE
        ("containment", np.float64),  # of a fragment: the fraction of its box inside that of `owner`
        ("max_bottom", np.int64),  # over this blob and all earlier ones: an index for searching by row
        ("is_tracked", np.bool_),
    ],
    align=True,
)

# A possible one-to-one match.
CANDIDATE = np.dtype([("track", np.int64), ("blob", np.int64), ("cost", np.float64)])

_POINT = [("x", np.float64), ("y", np.float64)]

# A row of the result, with the fields of `Track`.
REPORT = np.dtype(
    [
        ("id", np.int64),
        ("box", [(name, np.int64) for name in ("x", "y", "width", "height")]),
        ("centroid", _POINT),
        ("area", np.int64),
        ("velocity", _POINT),
        ("visible", np.bool_),
        ("stationary_seconds", np.float64),
        ("start_time", np.float64),
        ("origin", _POINT),
    ],
    align=True,
)

# The scalars of the current frame, and the counters that the kernel advances.
CONTEXT = np.dtype(
    [
        # `Tracker` reads these four in each frame.
        ("status", np.int64),
        ("report_count", np.int64),
        ("ended_count", np.int64),
        ("last_id", np.int64),
        ("track_count", np.int64),
        ("blob_count", np.int64),
        ("candidate_count", np.int64),
        ("time", np.float64),
        ("time_step", np.float64),
        ("first_time", np.float64),
        ("frame_size", np.float64, 2),
        ("min_area", np.float64),
        ("typical_area", np.float64),  # of the moving tracks
    ],
    align=True,
)
