"""Links between tracks and blobs: one-to-one matches first, then merged tracks and fragments."""

import math
from typing import Any

import lap  # type: ignore[import-untyped]
import numpy as np

from bgmix.motion.kernels import inline_kernel
from bgmix.motion.tracking.box_filter import get_center, get_scale, get_size, predict_axis
from bgmix.motion.tracking.records import HIGH, LOW, MAX_CANDIDATES_PER_TRACK, NONE, VELOCITY, X, Y

MAX_COST = 16.0
"""The cost of leaving a track unmatched. Costs are squared Mahalanobis distances, plus a log-variance term."""

# Standard deviations of a matching blob.
_CENTER_NOISE = 0.2  # in sizes of the box
_STEP_NOISE = 0.7  # in steps of one frame; it allows for a sudden stop or turn
_MAX_CENTER_NOISE = 2.0  # in scales
_LOG_SIZE_NOISE = 0.45
_HEAD_NOISE = 0.06  # of the top of a head, in heights of the blob
_MAX_HEAD_COST = 6.0
_UNCERTAINTY_WEIGHT = 0.25
_MAX_BIDS_PER_TRACK = 64

_MIN_HOST_COVERAGE = 0.35  # of a track's box, by the box of a blob that it merges into
_MIN_FRAGMENT_CONTAINMENT = 0.6
_FRAGMENT_MARGIN = 0.1  # in scales; also the fraction by which fragments may exceed the size of the whole
_MIN_PEER_AREA_FRACTION = 0.15
# Two blobs with heads are two people if the second is as tall, and as far to the side, as these fractions of both.
_MIN_PERSON_HEIGHT_FRACTION = 0.6
_MIN_PERSON_DISTANCE = 0.15


@inline_kernel
def _find_first_blob(links: np.ndarray, row: float) -> int:
    """Return the index of the first blob that reaches below `row`, by binary search."""
    low, high = 0, len(links)
    while low < high:
        middle = (low + high) // 2
        if links[middle].max_bottom <= row:
            low = middle + 1
        else:
            high = middle
    return low


@inline_kernel
def _compute_intersection(axes: np.ndarray, blob: Any, margin: float) -> float:
    """Return the area that the blob's box shares with the track's, which is first grown by `margin`."""
    width = min(axes[X].mean[HIGH] + margin, blob.right) - max(axes[X].mean[LOW] - margin, blob.left)
    height = min(axes[Y].mean[HIGH] + margin, blob.bottom) - max(axes[Y].mean[LOW] - margin, blob.top)
    return max(width, 0.0) * max(height, 0.0)


@inline_kernel
def _compute_gate_variance(axis: Any, scale: float, time_step: float) -> float:
    """Return the variance of a matching blob's center."""
    variance = (axis.covariance[LOW, LOW] + 2 * axis.covariance[LOW, HIGH] + axis.covariance[HIGH, HIGH]) / 4
    variance += (_CENTER_NOISE * get_size(axis)) ** 2 + (_STEP_NOISE * axis.mean[VELOCITY] * time_step) ** 2
    return min(variance, (_MAX_CENTER_NOISE * scale) ** 2) + 1


@inline_kernel
def _list_candidates(
    axes: np.ndarray, blobs: np.ndarray, links: np.ndarray, time_step: float, candidates: np.ndarray
) -> int:
    """Fill `candidates` with the blobs that best match one track, in ascending order of cost; return their number."""
    scale = get_scale(axes)
    x_variance = _compute_gate_variance(axes[X], scale, time_step)
    y_variance = _compute_gate_variance(axes[Y], scale, time_step)
    # The penalty for uncertainty lets an established track win a blob from a new or lost one.
    uncertainty = x_variance * y_variance / ((_CENTER_NOISE * scale) ** 2 + 1) ** 2
    base_cost = _UNCERTAINTY_WEIGHT * math.log(max(uncertainty, 1.0))
    x = get_center(axes[X])
    y = get_center(axes[Y])
    y_radius = math.sqrt(MAX_COST * y_variance)
    count = 0
    for index in range(_find_first_blob(links, y - y_radius), len(blobs)):
        blob = blobs[index]
        if blob.top > y + y_radius:
            break
        cost = base_cost + ((blob.left + blob.right) / 2 - x) ** 2 / x_variance
        cost += ((blob.top + blob.bottom) / 2 - y) ** 2 / y_variance
        if cost < MAX_COST:
            cost += (math.log((blob.right - blob.left + 2) / (get_size(axes[X]) + 2)) / _LOG_SIZE_NOISE) ** 2
            cost += (math.log((blob.bottom - blob.top + 2) / (get_size(axes[Y]) + 2)) / _LOG_SIZE_NOISE) ** 2
            if blob.has_head:  # in a crowd, the top is the edge that is least often hidden
                head_offset = (blob.top - axes[Y].mean[LOW]) / (blob.bottom - blob.top)
                cost += min((head_offset / _HEAD_NOISE) ** 2, _MAX_HEAD_COST)
        if count == MAX_CANDIDATES_PER_TRACK and cost < candidates[count - 1].cost:
            count -= 1
        if cost < MAX_COST and count < MAX_CANDIDATES_PER_TRACK:
            position = count
            while position > 0 and candidates[position - 1].cost > cost:
                candidates[position] = candidates[position - 1]
                position -= 1
            candidates[position].blob = index
            candidates[position].cost = cost
            count += 1
    return count


@inline_kernel
def _submit_bid(candidates: np.ndarray, first: int, tracks: np.ndarray, links: np.ndarray) -> int:
    """Give the track with candidates from `first` its cheapest blob. Return the `first` of the outbid one, or NONE."""
    track_index = candidates[first].track
    best_blob = NONE
    best_cost = second_cost = MAX_COST
    for index in range(first, len(candidates)):
        candidate = candidates[index]
        if candidate.track != track_index:
            break
        cost = candidate.cost + links[candidate.blob].price
        second_cost = min(second_cost, max(cost, best_cost))
        if cost < best_cost:
            best_cost = cost
            best_blob = candidate.blob
    tracks[track_index].matched_blob = best_blob
    if best_blob == NONE:
        return NONE
    link = links[best_blob]
    link.price += second_cost - best_cost
    previous_bidder = link.bidder
    link.bidder = first
    return previous_bidder


@inline_kernel
def match_by_auction(candidates: np.ndarray, tracks: np.ndarray, links: np.ndarray) -> bool:
    """Try a short auction, which suffices in most frames; return whether it has ended, in which case it is optimal.

    Each bid raises a blob's price until the bidder's second choice is as good, so the prices are a dual solution.
    Tracks with nearly equal costs would outbid each other for too long. `candidates` are sorted by track.
    """
    for index in range(len(links)):
        links[index].bidder = NONE
        links[index].price = 0
    for index in range(len(tracks)):
        tracks[index].matched_blob = NONE
    for index in range(len(candidates)):
        if index == 0 or candidates[index - 1].track != candidates[index].track:
            bidder = index
            bid_count = 0
            while bidder != NONE:
                if bid_count == _MAX_BIDS_PER_TRACK:
                    return False
                bidder = _submit_bid(candidates, bidder, tracks, links)
                bid_count += 1
    return True


@inline_kernel
def predict_and_gate(
    context: Any,
    tracks: np.ndarray,
    all_axes: np.ndarray,
    blobs: np.ndarray,
    links: np.ndarray,
    candidates: np.ndarray,
) -> bool:
    """Predict each track, list its cheapest blobs in `candidates`, and try to set `matched_blob`.

    Return whether that matching is optimal; if not, `solve_assignment` is needed.
    """
    max_bottom = np.int64(0)
    for index in range(len(blobs)):
        max_bottom = max(max_bottom, blobs[index].bottom)
        links[index].max_bottom = max_bottom
    count = np.int64(0)
    for track_index in range(context.track_count):
        track = tracks[track_index]
        axes = all_axes[track_index]
        scale = get_scale(axes)
        for axis_index in range(2):
            predict_axis(axes[axis_index], track, scale, context.time_step)
        first = count
        count += _list_candidates(axes, blobs, links, context.time_step, candidates[first:])
        for index in range(first, count):
            candidates[index].track = track_index
    context.candidate_count = count
    return match_by_auction(candidates[:count], tracks[: context.track_count], links)


def solve_assignment(candidates: np.ndarray, track_count: int, blob_count: int) -> np.ndarray:
    """Return each track's blob, or NONE, in the matching of least total cost, by the Jonker-Volgenant algorithm."""
    # The sparse solver needs a perfect matching. Each track gets a dummy column that stands for no match and each blob
    # a dummy row; the dummies of a matched pair then match each other.
    size = track_count + blob_count
    track_range = np.arange(track_count)
    blob_range = np.arange(blob_count)
    tracks = candidates["track"]
    blobs = candidates["blob"]
    rows = np.concatenate([tracks, track_range, track_count + blob_range, track_count + blobs])
    columns = np.concatenate([blobs, blob_count + track_range, blob_range, blob_count + tracks])
    costs = np.zeros(len(rows))
    costs[: len(candidates)] = candidates["cost"]
    costs[len(candidates) : len(candidates) + track_count] = MAX_COST
    order = np.argsort(rows * size + columns)
    row_offsets = np.searchsorted(rows[order], np.arange(size + 1))
    matches = lap.lapmod(size, costs[order], row_offsets, columns[order], return_cost=False)[0][:track_count]
    return np.where(matches < blob_count, matches, NONE)


@inline_kernel
def _link_overlapping_blobs(
    track_index: int, track: Any, axes: np.ndarray, blobs: np.ndarray, links: np.ndarray
) -> None:
    """Claim the unmatched blobs within the track's box as fragments, and choose its `host_blob`."""
    margin = _FRAGMENT_MARGIN * get_scale(axes)
    no_margin = np.float64(0)
    host_intersection = _MIN_HOST_COVERAGE * get_size(axes[X]) * get_size(axes[Y])
    if track.matched_blob != NONE:
        own_intersection = _compute_intersection(axes, blobs[track.matched_blob], no_margin)
        host_intersection = max(host_intersection, 2 * own_intersection)
    track.host_blob = NONE
    for index in range(_find_first_blob(links, axes[Y].mean[LOW] - margin), len(blobs)):
        blob = blobs[index]
        if blob.top > axes[Y].mean[HIGH] + margin:
            break
        if blob.right < axes[X].mean[LOW] - margin or blob.left > axes[X].mean[HIGH] + margin:
            continue
        containment = _compute_intersection(axes, blob, margin) / ((blob.right - blob.left) * (blob.bottom - blob.top))
        if containment > links[index].containment:
            links[index].owner = track_index
            links[index].containment = containment
        intersection = _compute_intersection(axes, blob, no_margin)
        if intersection > host_intersection:
            host_intersection = intersection
            track.host_blob = index


@inline_kernel
def _release_if_separate(track: Any, axes: np.ndarray, blobs: np.ndarray, index: int) -> bool:
    """Return whether fragment `index` is another object: a second person, or a part that has drifted away."""
    main_index = track.host_blob if track.matched_blob == NONE else track.matched_blob
    if main_index in (NONE, index):
        return False
    blob = blobs[main_index]
    fragment = blobs[index]
    width = max(blob.right, fragment.right) - min(blob.left, fragment.left)
    height = max(blob.bottom, fragment.bottom) - min(blob.top, fragment.top)
    has_drifted = max((width - 2) / axes[X].whole_size, (height - 2) / axes[Y].whole_size) > 1 + _FRAGMENT_MARGIN
    is_person = blob.has_head & fragment.has_head
    is_person &= fragment.bottom - fragment.top > _MIN_PERSON_HEIGHT_FRACTION * height
    is_person &= abs(fragment.left + fragment.right - blob.left - blob.right) / 2 > _MIN_PERSON_DISTANCE * height
    if not (has_drifted or is_person):
        return False
    if track.host_blob == index:
        track.host_blob = NONE
    if fragment.area > _MIN_PEER_AREA_FRACTION * blob.area:  # the box was that of a group
        axes[X].mean[LOW] = blob.left
        axes[X].mean[HIGH] = blob.right
        axes[Y].mean[LOW] = blob.top
        axes[Y].mean[HIGH] = blob.bottom
        track.area = blob.area
    return True


@inline_kernel
def link_merges_and_fragments(
    context: Any, tracks: np.ndarray, all_axes: np.ndarray, blobs: np.ndarray, links: np.ndarray
) -> None:
    """Complete the one-to-one matching.

    A track that its own blob does not explain becomes a guest of the blob that covers most of its box. A blob without
    a track becomes a fragment of the track whose box contains most of it.
    """
    for index in range(len(blobs)):
        links[index].owner = links[index].first_guest = NONE
        links[index].containment = _MIN_FRAGMENT_CONTAINMENT
    for track_index in range(context.track_count):
        if tracks[track_index].matched_blob != NONE:
            links[tracks[track_index].matched_blob].owner = track_index
            links[tracks[track_index].matched_blob].containment = np.inf
    for track_index in range(context.track_count):
        _link_overlapping_blobs(track_index, tracks[track_index], all_axes[track_index], blobs, links)
    for index in range(len(blobs)):
        owner = links[index].owner
        if owner != NONE and _release_if_separate(tracks[owner], all_axes[owner], blobs, index):
            links[index].owner = NONE
    for track_index in range(context.track_count):
        track = tracks[track_index]
        if track.host_blob != NONE and links[track.host_blob].owner != track_index:
            track.next_guest = links[track.host_blob].first_guest
            links[track.host_blob].first_guest = track_index
