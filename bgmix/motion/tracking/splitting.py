"""Cuts blobs of upright objects that stand side by side, at the valleys of their column profiles.

A blob has two profiles: the number of its pixels in each column, and the height of its upper outline. A deep valley in
the first separates objects that barely touch. A shallow one in the second separates people who overlap, if there is a
head on each side of it.
"""

from typing import Any

import numpy as np

from bgmix.motion.kernels import inline_kernel
from bgmix.motion.tracking.records import NONE

_MAX_PARTS_PER_BLOB = 48  # measuring each part takes a pass over the runs of the whole blob
_MIN_HEIGHT = 24
_MAX_VALLEY_FRACTION = 0.45  # of the lower peak
_MIN_PEAK_FRACTION = 0.3  # of the height of the blob

# A head is a narrow peak of the outline above a body. The fractions are of the height of that peak.
_MIN_PERSON_HEIGHT = 40
_HEAD_DEPTH = 0.08  # below the peak, where its width is measured; the valley between two heads is at least as deep
_MIN_HEAD_WIDTH = 0.04
_MAX_HEAD_WIDTH = 0.3
_MIN_HEAD_DISTANCE = 0.16
_MIN_BODY_FILL = 0.6  # of the column below the head
_HALF_BODY_WIDTH = 0.16
_MAX_HEAD_TO_BLOB_WIDTH = 0.7
_MIN_BODY_TO_BLOB_HEIGHT = 0.5


@inline_kernel
def _compute_profiles(blob: Any, runs: np.ndarray, counts: np.ndarray, outline: np.ndarray) -> None:
    """For each column x, set `counts[x]` to the number of the blob's pixels and `outline[x]` to the top's height."""
    for x in range(blob.left, blob.right + 1):
        counts[x] = outline[x] = 0
    blob_height = blob.bottom - blob.top
    # No head is lower than this, so the outline is left at 0 there.
    min_height = _MIN_BODY_TO_BLOB_HEIGHT * (1 - _HEAD_DEPTH) * blob_height
    run_index = blob.first_run
    while run_index != NONE:  # from the bottom row up
        run = runs[run_index]
        run_index = run.next_run
        counts[run.start] += 1
        counts[run.stop] -= 1
        height = blob.bottom - run.y
        if height > min_height and blob_height >= _MIN_PERSON_HEIGHT:
            for column in range(np.uint64(run.start), np.uint64(run.stop)):  # unsigned indices vectorize
                outline[column] = height
    for x in range(blob.left + 1, blob.right):
        counts[x] += counts[x - 1]


@inline_kernel
def _find_deep_valley(counts: np.ndarray, left: int, right: int, height: int) -> int:
    """Return the first column in (`left`, `right`) that is a deep valley between two tall peaks, or else `right`."""
    peak = counts[left]
    valley_x = left
    area = valley_area = 0
    for x in range(left, right):
        count = counts[x]
        area += count
        lower_peak = min(peak, count)
        is_deep = counts[valley_x] < _MAX_VALLEY_FRACTION * lower_peak and lower_peak > _MIN_PEAK_FRACTION * height
        is_upright = float(peak) * peak > valley_area  # the part left of the valley is taller than its mean width
        if is_deep and is_upright:
            return valley_x
        if count > peak:
            peak = count
            valley_x = x
        if count <= counts[valley_x]:
            valley_x = x
            valley_area = area
    return right


@inline_kernel
def _find_head_center(counts: np.ndarray, outline: np.ndarray, peak_x: int, left: int, right: int, height: int) -> int:
    """Return the center column of the outline's peak at `peak_x` if it is a head, or else NONE."""
    peak = outline[peak_x]
    level = (1 - _HEAD_DEPTH) * peak
    low = high = peak_x
    while low > left and outline[low - 1] > level:
        low -= 1
    while high < right and outline[high] > level:
        high += 1
    center = (low + high) // 2
    max_width = min(_MAX_HEAD_WIDTH * peak, _MAX_HEAD_TO_BLOB_WIDTH * (right - left))
    has_body = counts[center] > max(_MIN_BODY_FILL * peak, _MIN_BODY_TO_BLOB_HEIGHT * height)
    return center if has_body and _MIN_HEAD_WIDTH * peak < high - low < max_width else NONE


@inline_kernel
def _find_first_person(counts: np.ndarray, outline: np.ndarray, left: int, right: int, height: int) -> tuple[int, int]:
    """Return the column of the first head in [`left`, `right`), or NONE; and the valley before the next, or `right`."""
    first_head_x = NONE
    peak_x = valley_x = left
    is_rising = True
    for x in range(left, right):
        if not is_rising:
            if outline[x] < outline[valley_x]:
                valley_x = x
            is_rising = (1 - _HEAD_DEPTH) * outline[x] > outline[valley_x]
            peak_x = x
        elif outline[x] > outline[peak_x]:
            peak_x = x
        elif outline[x] < (1 - _HEAD_DEPTH) * outline[peak_x] or x == right - 1:
            head_x = _find_head_center(counts, outline, peak_x, left, right, height)
            if first_head_x == NONE:
                first_head_x = head_x
            elif head_x - first_head_x > _MIN_HEAD_DISTANCE * outline[peak_x]:
                return first_head_x, valley_x
            is_rising = False
            valley_x = x
    return first_head_x, right


@inline_kernel
def _accumulate_runs(runs: np.ndarray, part: Any) -> None:
    part.area = part.bottom = part.x_sum = part.y_sum = 0
    run_index = part.first_run
    while run_index != NONE:
        run = runs[run_index]
        run_index = run.next_run
        start = max(np.int64(run.start), part.left)
        stop = min(np.int64(run.stop), part.right)
        if start < stop:
            part.area += stop - start
            part.x_sum += (stop - start) * (start + stop - 1)
            part.y_sum += (stop - start) * run.y
            part.top = run.y
            part.bottom = max(part.bottom, run.y + 1)


@inline_kernel
def _measure_part(blob: Any, runs: np.ndarray, left: int, right: int, head_x: int, part: Any) -> None:
    """Fill `part` from the blob's pixels in columns `left` to `right`. It keeps the runs of the whole blob."""
    part.left = part.outer_left = left
    part.right = part.outer_right = right
    part.first_run = blob.first_run
    if right - left == blob.right - blob.left:
        part.top, part.bottom = blob.top, blob.bottom
        part.area, part.x_sum, part.y_sum = blob.area, blob.x_sum, blob.y_sum
    else:
        _accumulate_runs(runs, part)
    part.has_head = head_x != NONE
    if part.has_head:  # a body is about symmetric, so it continues behind its neighbor
        half_width = int(_HALF_BODY_WIDTH * (part.bottom - part.top))
        part.outer_left = max(min(left, head_x - half_width), blob.left)
        part.outer_right = min(max(right, head_x + half_width), blob.right)


@inline_kernel
def split_blobs(blobs: np.ndarray, runs: np.ndarray, counts: np.ndarray, outline: np.ndarray, parts: np.ndarray) -> int:
    """Fill `parts` from `blobs`, cutting those that hold several objects; return their number, or -1 if too many.

    The parts are in ascending order of `top`, as the blobs are. `counts` and `outline` are scratch space.
    """
    count = 0
    for index in range(len(blobs)):
        blob = blobs[index]
        height = blob.bottom - blob.top
        if height >= _MIN_HEIGHT:
            _compute_profiles(blob, runs, counts, outline)
        left = blob.left
        last_count = count + _MAX_PARTS_PER_BLOB - 1
        while left < blob.right:
            if count == len(parts) - 1:
                return -1
            right = blob.right
            head_x = NONE
            if height >= _MIN_HEIGHT and count < last_count:
                right = _find_deep_valley(counts, left, right, height)
            if height >= _MIN_PERSON_HEIGHT and count < last_count:
                head_x, right = _find_first_person(counts, outline, left, right, height)
            part = parts[-1]  # scratch space, until the insertion below
            _measure_part(blob, runs, left, right, head_x, part)
            position = count
            while position > 0 and parts[position - 1].top > part.top:
                parts[position] = parts[position - 1]
                position -= 1
            parts[position] = part
            count += 1
            left = right
    return count
