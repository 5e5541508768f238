import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mask_scenes import compute_iou, draw_mask, draw_masks, generate_path, get_person_boxes

import bgmix


def track_masks(masks, fps=25):
    tracker = bgmix.Tracker(fps=fps)
    return [tracker.update(mask) for mask in masks]


def get_ids(frames):
    return {track.id for tracks in frames for track in tracks}


def is_in_frame(box):
    return box[0] >= 0 and box[0] + box[2] <= 320


def assert_paths_are_tracked(paths, occluders=(), fps=25, min_iou=0.6, min_coverage=0.95):
    """Each path has one id, whose box overlaps it by `min_iou` in `min_coverage` of the frames that contain it."""
    frames = track_masks(draw_masks(*paths, occluders=occluders), fps)
    assert len(get_ids(frames)) == len(paths)
    for path in paths:
        pairs = [(box, tracks) for box, tracks in zip(path, frames, strict=True) if is_in_frame(box)]
        ids = Counter(track.id for box, tracks in pairs for track in tracks if compute_iou(track.box, box) >= min_iou)
        assert max(ids.values()) >= min_coverage * len(pairs), (ids, len(pairs))


def test_an_isolated_object_has_the_measurements_of_its_blob():
    path = generate_path([(0, -20, 100), (6, 340, 130)])
    frames = track_masks(draw_masks(path))
    for box, (track,) in zip(path[30:130], frames[30:130], strict=True):
        assert (track.id, track.box, track.area, track.visible) == (1, box, 800, True)
        assert track.centroid == pytest.approx((box[0] + 9.5, box[1] + 19.5))
        assert track.velocity == pytest.approx((60, 5), abs=4)
    assert frames[0] == frames[-1] == []


@pytest.mark.parametrize("fps", [5, 25, 60])
@pytest.mark.parametrize(("y", "size"), [(100, (20, 40)), (108, (20, 40)), (95, (30, 60)), (110, (70, 30))])
def test_crossing_objects_keep_their_ids_and_boxes(fps, y, size):
    paths = generate_path([(0, 20, 100), (7, 300, 100)], fps=fps), generate_path([(0, 280, y), (7, 40, y)], size, fps)
    assert_paths_are_tracked(paths, fps=fps)


def test_an_overtaken_object_keeps_its_id():
    assert_paths_are_tracked(
        [generate_path([(0, 20, 100), (7, 300, 100)]), generate_path([(0, 90, 105), (7, 230, 105)])]
    )


def test_objects_that_meet_and_turn_back_keep_their_ids():
    left = generate_path([(0, 20, 100), (3, 151, 100), (5, 151, 100), (8, 20, 100)])
    right = generate_path([(0, 300, 104), (3, 169, 104), (5, 169, 104), (8, 300, 104)])
    assert_paths_are_tracked([left, right])


def test_an_object_passes_one_that_has_stopped():
    stopped = generate_path([(0, 100, 100), (2, 160, 100), (10, 160, 100), (12, 220, 100)], (60, 40))
    assert_paths_are_tracked([stopped, generate_path([(0, 300, 110), (3, 300, 110), (9, 20, 110), (12, 20, 110)])])


@pytest.mark.parametrize(("size", "post_width"), [((20, 40), 4), ((20, 40), 12), ((30, 40), 6), ((90, 40), 20)])
def test_an_object_that_a_post_divides_stays_whole(size, post_width):
    path = generate_path([(0, 50, 100), (5, 270, 100)], size)
    assert_paths_are_tracked([path], [(150, 0, post_width, 240)])


@pytest.mark.parametrize("wall_width", [30, 60, 90])
def test_a_hidden_object_keeps_its_id(wall_width):
    path = generate_path([(0, 20, 100), (5, 300, 100)])
    assert_paths_are_tracked([path], [(120, 0, wall_width, 240)], min_coverage=0.7)


def test_objects_that_enter_as_one_blob_get_an_id_each_when_they_part():
    paths = (
        generate_path([(0, 30, 100), (2, 110, 100), (6, 290, 30)]),
        generate_path([(0, 45, 110), (2, 125, 110), (6, 290, 200)]),
    )
    frames = track_masks(draw_masks(*paths))
    assert len(get_ids(frames)) == 2
    assert sorted(track.box for track in frames[-1]) == sorted(path[-1] for path in paths)


def test_parts_that_enter_the_frame_separately_become_one_track():
    """The prongs of a fork enter before the bar that joins them."""
    offsets_and_sizes = [(10, 90, (30, 8)), (10, 130, (30, 8)), (-20, 110, (30, 48))]
    paths = [generate_path([(0, x - 30, y), (3, x + 150, y)], size) for x, y, size in offsets_and_sizes]
    frames = track_masks(draw_masks(*paths))
    assert [len(tracks) for tracks in frames[20:]] == [1] * len(frames[20:])


def test_upright_objects_that_touch_are_cut_apart():
    hands = generate_path([(0, 45, 100), (4, 245, 100)], (14, 6))
    bodies = [generate_path([(0, x, 100), (4, x + 200, 100)], (18, 60)) for x in (30, 60)]
    frames = track_masks(draw_masks(hands, *bodies))
    assert len(get_ids(frames)) == 2
    assert all(max(compute_iou(track.box, body[-1]) for track in frames[-1]) > 0.55 for body in bodies)


def test_people_who_walk_shoulder_to_shoulder_get_an_id_each():
    paths = [generate_path([(0, x, 120), (4, x + 180, 120)], (32, 100)) for x in (30, 56, 82)]
    masks = [draw_mask([part for box in boxes for part in get_person_boxes(box)]) for boxes in zip(*paths, strict=True)]
    frames = track_masks(masks)
    assert len(get_ids(frames)) == len(frames[-1]) == 3
    assert all(max(compute_iou(track.box, path[-1]) for track in frames[-1]) > 0.8 for path in paths)


def test_a_speck_beside_a_large_object_is_reported_only_if_it_travels():
    paths = [generate_path([(0, 50, 150), (3, 270, 150)], (60, 120))]
    paths += [generate_path([(0, 100, 20), (3, 100, 20)], (12, 12))]
    paths += [generate_path([(0, 20, 50), (3, 200, 50)], (12, 12))]
    frames = track_masks(draw_masks(*paths))
    assert len(get_ids(frames)) == 2
    assert sorted(track.box for track in frames[-1]) == sorted([paths[0][-1], paths[2][-1]])


def test_sudden_starts_stops_and_turns_keep_the_id():
    keyframes = [(0, 30, 30), (1, 30, 30), (2, 280, 30), (3, 30, 60), (5, 30, 60), (5.6, 60, 210), (7, 290, 200)]
    assert_paths_are_tracked([generate_path(keyframes, (24, 24))], min_iou=0.8)


def test_explicit_times_give_velocities_in_pixels_per_second():
    tracker = bgmix.Tracker(fps=25)
    for time in np.cumsum(np.tile([0.04, 0.2, 0.1], 12)):
        tracks = tracker.update(draw_mask([(50 * time, 100, 20, 40)]), time)
    assert tracks[0].velocity == pytest.approx((50, 0), abs=3)


def test_tied_matches_give_each_track_a_blob():
    """Each blob is equally far from both tracks, so the auction cannot end and the solver decides."""
    first = draw_mask([(100, 100, 20, 20), (130, 130, 20, 20)])
    second = draw_mask([(100, 130, 20, 20), (130, 100, 20, 20)])
    _, tracks = track_masks([first, second], fps=1)
    assert [track.id for track in tracks] == [1, 2]
    assert sorted(track.box[:2] for track in tracks) == [(100, 130), (130, 100)]


def test_a_new_frame_size_ends_all_tracks():
    tracker = bgmix.Tracker()
    (first,) = tracker.update(draw_mask([(10, 10, 20, 40)]))
    (second,) = tracker.update(draw_mask([(10, 10, 20, 40)], size=(100, 100)))
    assert (first.id, second.id, tracker.ended_ids) == (1, 2, [1])


def test_thousands_of_objects_keep_their_ids():
    rng = np.random.default_rng(0)
    tile = np.pad(np.full((4, 4), 255, np.uint8), (6, 6))
    masks = (np.roll(np.tile(tile, (50, 60)), rng.integers(-1, 2, 2), (0, 1)) for _ in range(20))
    frames = track_masks(masks)
    assert len(get_ids(frames)) == len(frames[-1]) == 3000


def test_more_blobs_than_the_limit_leave_the_largest_tracked():
    rng = np.random.default_rng(0)
    tracker = bgmix.Tracker(min_area=1)
    for index in range(6):
        mask = rng.random((600, 800)) < 0.1
        mask[500:580, 100 + 4 * index : 160 + 4 * index] = True
        tracks = tracker.update(mask)
    assert len(bgmix.find_blobs(mask)) > 20_000
    assert max(compute_iou(track.box, (120, 500, 60, 80)) for track in tracks) > 0.5


def test_memory_does_not_grow_with_the_number_of_objects():
    masks = list(draw_masks(generate_path([(0, -20, 100), (1.5, 340, 100)])))
    tracker = bgmix.Tracker()
    tracker.update(masks[0])
    tracemalloc.start()
    last_id = max(track.id for _ in range(100) for mask in masks for track in tracker.update(mask))
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert last_id == 100
    assert retained_bytes < 50_000


@settings(max_examples=40, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 90), st.integers(1, 90), st.sampled_from([0.01, 1, 25, 1000]))
def test_random_masks_give_valid_tracks(seed, width, height, fps):
    rng = np.random.default_rng(seed)
    boxes = rng.uniform(1, 50, (8, 4))
    tracker = bgmix.Tracker(fps)
    ended_ids = set()
    for _ in range(80):
        boxes += rng.normal(0, 2, boxes.shape)
        tracks = tracker.update(draw_mask(boxes[rng.random(8) < 0.9], size=(width, height)))
        ended_ids.update(tracker.ended_ids)
        ids = [track.id for track in tracks]
        assert ids == sorted(set(ids) - ended_ids)
        for track in tracks:
            x, y, box_width, box_height = track.box
            assert 0 <= x <= track.centroid[0] < x + box_width <= width
            assert 0 <= y <= track.centroid[1] < y + box_height <= height
            assert track.area > 0
            assert np.isfinite(track.velocity).all()


@pytest.mark.parametrize("arguments", [{"fps": 0}, {"fps": "25"}, {"fps": float("nan")}, {"min_area": -1}])
def test_an_invalid_argument_raises_settings_error(arguments):
    with pytest.raises(bgmix.SettingsError, match=next(iter(arguments))):
        bgmix.Tracker(**arguments)


def test_an_invalid_mask_or_time_raises_input_error():
    with pytest.raises(bgmix.InputError, match="mask must be"):
        bgmix.Tracker().update(np.zeros((4, 4, 3)))
    with pytest.raises(bgmix.InputError, match="time must be"):
        bgmix.Tracker().update(np.zeros((4, 4)), float("inf"))
