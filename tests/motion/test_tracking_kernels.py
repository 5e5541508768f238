"""The tracker's steps, each against a reference implementation."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mask_scenes import draw_mask, get_person_boxes

import bgmix
from bgmix.compute.jit import leaf_kernel
from bgmix.motion.blobs import Labeler
from bgmix.motion.tracking.association import MAX_COST, match_by_auction, solve_assignment
from bgmix.motion.tracking.records import CANDIDATE, LINK, PART, TRACK
from bgmix.motion.tracking.splitting import split_blobs


@leaf_kernel
def count_parts(components, runs, profiles, parts):
    return split_blobs(components, runs, profiles[0], profiles[1], parts)


def split_mask(mask):
    labeling = Labeler().label_mask(mask)
    parts = np.zeros(64, PART)
    return parts[: count_parts(labeling.components, labeling.runs, np.zeros((2, 321), np.int32), parts)]


@settings(max_examples=300, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 3))
def test_the_assignment_equals_an_exhaustive_search(seed, track_count, blob_count):
    rng = np.random.default_rng(seed)
    costs = np.full((track_count, blob_count + track_count), MAX_COST)  # the extra columns stand for no match
    pairs = np.argwhere(rng.random((track_count, blob_count)) < 0.7)
    candidates = np.array([(track, blob, rng.integers(16)) for track, blob in pairs], CANDIDATE)
    costs[candidates["track"], candidates["blob"]] = candidates["cost"]
    expected = min(
        costs[range(track_count), columns].sum() for columns in permutations(range(len(costs.T)), track_count)
    )
    matchings = [solve_assignment(candidates, track_count, blob_count)]
    tracks = np.recarray(track_count, TRACK)
    if match_by_auction(
        np.rec.array(np.sort(candidates, order=["track", "cost"])), tracks, np.recarray(blob_count, LINK)
    ):
        matchings.append(tracks["matched_blob"])
    for matches in matchings:
        assert costs[range(track_count), matches].sum() == expected
        assert len(set(matches[matches >= 0])) == np.count_nonzero(matches >= 0)


@settings(max_examples=100, deadline=None)
@given(st.integers(0, 2**32))
def test_the_parts_of_split_blobs_partition_the_foreground(seed):
    rng = np.random.default_rng(seed)
    bodies = [(x, rng.integers(20, 50), rng.integers(8, 20), rng.integers(40, 90)) for x in range(10, 290, 30)]
    mask = draw_mask([*bodies, (15, 52, 270, 4)])  # a thin bar joins them all
    parts = split_mask(mask)
    assert (len(bgmix.find_blobs(mask)), len(parts)) == (1, len(bodies))
    assert parts["area"].sum() == np.count_nonzero(mask)
    assert parts["top"].tolist() == sorted(parts["top"])
    for part in parts:
        ys, xs = np.nonzero(mask[:, part["left"] : part["right"]])
        expected = [len(xs), ys.min(), ys.max() + 1, 2 * (xs + part["left"]).sum(), ys.sum()]
        assert [part[name] for name in ("area", "top", "bottom", "x_sum", "y_sum")] == expected


def test_a_comb_is_cut_into_a_bounded_number_of_parts():
    mask = draw_mask([(0, 200, 320, 3), *((x, 0, 2, 200) for x in range(0, 320, 4))])
    parts = split_mask(mask)
    assert (len(parts), parts["area"].sum()) == (48, np.count_nonzero(mask))


@pytest.mark.parametrize("person_count", [1, 2, 5])
def test_overlapping_people_are_cut_between_their_heads(person_count):
    centers = 40 + 26 * np.arange(person_count)
    parts = split_mask(draw_mask([box for x in centers for box in get_person_boxes((x - 16, 50, 32, 100))]))
    assert parts["has_head"].tolist() == [True] * person_count
    assert parts["outer_left"] == pytest.approx(centers - 16, abs=4)
    assert parts["outer_right"] == pytest.approx(centers + 16, abs=4)


@pytest.mark.parametrize(
    "boxes",
    [
        [(20, 100, 160, 40), (60, 70, 80, 30)],
        [(20, 80, 160, 60), (50, 60, 2, 20), (150, 60, 2, 20)],
        [(20, 60, 50, 80), (70, 80, 10, 60), (80, 60, 150, 80)],
        [(60, 50, 12, 16), (50, 66, 32, 84), (82, 70, 20, 6), (96, 48, 6, 22)],
    ],
    ids=["car", "van with antennas", "truck with a trailer", "person with a raised hand"],
)
def test_one_object_with_several_peaks_is_not_cut(boxes):
    assert len(split_mask(draw_mask(boxes))) == 1


def test_the_velocity_equals_that_of_a_kalman_filter_in_matrix_form():
    """A rigid square accelerates, so that neither edge is an outlier."""
    time_step, scale = 0.04, 30
    lefts = np.rint(20 + 0.05 * np.arange(60) ** 2)
    mean = np.array([lefts[0], lefts[0] + scale, 0])
    covariance = np.diag([0.1 * scale, 0.1 * scale, 5 * scale]) ** 2
    transition = np.array([[1, 0, time_step], [0, 1, time_step], [0, 0, 1]])
    observation = np.eye(2, 3)
    acceleration = 0.35 * scale * time_step**0.5 * np.array([time_step / 2, time_step / 2, 1])
    process_noise = np.outer(acceleration, acceleration) + np.diag([1, 1, 0]) * (0.07 * scale) ** 2 * time_step

    tracker = bgmix.Tracker(1 / time_step)
    tracker.update(draw_mask([(lefts[0], 100, scale, scale)]))
    for left in lefts[1:]:
        mean = transition @ mean
        covariance = transition @ covariance @ transition.T + process_noise
        innovation = np.array([left, left + scale]) - observation @ mean
        maneuver = 0.5 * abs(innovation[0]) * np.array([1, 1, 10])
        covariance += np.outer(maneuver, maneuver)
        total_covariance = observation @ covariance @ observation.T + np.eye(2) * (0.1 * scale) ** 2
        gain = covariance @ observation.T @ np.linalg.inv(total_covariance)
        mean += gain @ innovation
        covariance -= gain @ observation @ covariance
        (track,) = tracker.update(draw_mask([(left, 100, scale, scale)]))
        assert track.velocity == pytest.approx((mean[2], 0), abs=2)
    assert mean[2] > 100
