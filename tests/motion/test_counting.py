import numpy as np
import pytest
from mask_scenes import SIZE, analyze_masks, draw_mask, draw_masks, generate_path

import bgmix
from bgmix.motion import Heatmap, MotionAnalyzer
from bgmix.settings.events import EventSettings

# From bottom to top, so that forward is to the right.
GATE = "gate=160,200 160,40"


def count_crossings(*paths, line=GATE, fps=25, occluders=()):
    (count,) = analyze_masks(draw_masks(*paths, occluders=occluders), fps, line=line).get_counts().lines
    return count.forward, count.backward


def count_visits(*paths, zone="bay=100,50,100,100", occluders=()):
    (count,) = analyze_masks(draw_masks(*paths, occluders=occluders), zone=zone).get_counts().zones
    return count.entries, count.dwell_seconds


@pytest.mark.parametrize(
    ("keyframes", "expected"),
    [
        ([(0, -20, 100), (5, 340, 100)], (1, 0)),
        ([(0, 340, 100), (5, -20, 100)], (0, 1)),
        ([(0, 20, 100), (3, 250, 100), (6, 20, 100), (9, 250, 100)], (2, 1)),
        ([(0, -20, 220), (5, 340, 220)], (0, 0)),
        ([(0, 20, 100), (3, 164, 100), (6, 20, 100)], (0, 0)),
        ([(0, 20, 100), (3, 164, 100), (4, 164, 100)], (1, 0)),
        ([(0, 20, 220), (3, 250, 220), (5, 250, 100), (8, 20, 100)], (0, 1)),
    ],
    ids=["forward", "backward", "repeated", "beside it", "touching it", "ending just past it", "around its end"],
)
def test_line_counts(keyframes, expected):
    assert count_crossings(generate_path(keyframes)) == expected


def test_an_object_that_lingers_on_the_line_counts_once():
    swaying = [(3 + index / 3, 160 + 7 * (-1) ** index, 100) for index in range(20)]
    assert count_crossings(generate_path([(0, 20, 100), *swaying, (13, 300, 100)])) == (1, 0)


def test_objects_that_merge_on_the_line_count_in_both_directions():
    paths = generate_path([(0, -20, 100), (6, 340, 100)]), generate_path([(0, 340, 108), (6, -20, 108)])
    assert count_crossings(*paths) == (1, 1)


def test_a_crossing_behind_an_occluder_counts():
    assert count_crossings(generate_path([(0, -20, 100), (5, 340, 100)]), occluders=[(135, 0, 50, 240)]) == (1, 0)


def test_a_line_near_the_border_counts():
    assert count_crossings(generate_path([(0, -20, 100), (5, 340, 100)]), line="312,240 312,0") == (1, 0)


@pytest.mark.parametrize("fps", [1, 5, 60])
def test_a_diagonal_line_counts_at_any_frame_rate(fps):
    path = generate_path([(0, -20, 100), (8, 340, 100)], fps=fps)
    assert count_crossings(path, line="0%,100% 100%,0%", fps=fps) == (1, 0)


def test_a_stream_of_vehicles_is_counted_exactly():
    rng = np.random.default_rng(0)
    vehicles = [
        (direction, y, 1.5 * index + rng.uniform(0, 0.5), rng.uniform(40, 80))
        for direction, y, count in ((1, 90, 12), (-1, 112, 9))
        for index in range(count)
    ]
    masks = (
        draw_mask(
            [(160 + sign * 120 * (time - start - 2) - width / 2, y, width, 26) for sign, y, start, width in vehicles]
        )
        for time in np.arange(22 * 25) / 25
    )
    assert analyze_masks(masks, line=GATE).get_counts().as_json()["lines"] == {"gate": {"forward": 12, "backward": 9}}


@pytest.mark.parametrize(
    ("keyframes", "expected"),
    [
        ([(0, 0, 100), (6, 300, 100)], (1, 2)),
        ([(0, 0, 100), (3, 150, 100), (43, 150, 100), (46, 300, 100)], (1, 42)),
        ([(0, 0, 100), (6, 300, 100), (12, 0, 100)], (2, 4)),
        ([(0, 150, 100), (3, 300, 100)], (1, 1)),
        ([(0, 0, 200), (6, 300, 200)], (0, 0)),
    ],
    ids=["passing", "waiting", "returning", "starting inside", "outside"],
)
def test_zone_entries_and_dwell_time(keyframes, expected):
    assert count_visits(generate_path(keyframes)) == pytest.approx(expected, abs=0.1)


def test_an_object_that_lingers_on_the_border_of_a_zone_enters_once():
    swaying = [(2 + index / 3, 100 + 6 * (-1) ** index, 100) for index in range(20)]
    assert count_visits(generate_path([(0, 20, 100), *swaying]))[0] == 1


def test_dwell_time_sums_over_objects_and_includes_occlusion():
    paths = [generate_path([(0, 0, y), (6, 300, y)]) for y in (70, 130)]
    assert count_visits(*paths, occluders=[(130, 0, 45, 240)]) == pytest.approx((2, 4), abs=0.2)


def test_a_polygonal_zone_counts_only_its_inside():
    path = generate_path([(0, 0, 100), (6, 300, 100)])
    assert count_visits(path, zone="50,50 250,50 150,150") == pytest.approx((1, 2), abs=0.1)


def test_lines_and_zones_are_scaled_with_the_frame():
    settings = EventSettings(line="a=320,400 320,80", zone="b=200,100,200,200")
    counts = MotionAnalyzer(settings, SIZE, (640, 480), 25).get_counts()
    assert (counts.lines[0].start, counts.lines[0].end) == ((160, 200), (160, 40))
    assert counts.zones[0].box == (100, 50, 100, 100)


def test_the_heatmap_equals_a_sum_of_boxes():
    heatmap = Heatmap(*SIZE)
    expected = np.zeros(SIZE[::-1])
    tracker = bgmix.Tracker()
    for mask in draw_masks(generate_path([(0, -20, 0), (2, 160, 100), (3, 160, 100), (5, 340, 240)])):
        tracks = tracker.update(mask)
        heatmap.update(tracks, 0.04)
        for track in tracks:
            track.box.crop(expected)[:] += 0.04
    assert expected.max() > 1
    assert heatmap.compute_seconds() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "line",
    [
        "gate=0,40 100,50%",
        " gate = (0, 40), (100, 50%)",
        ["gate=0,40,100,50%"],
        {"gate": [(0, 40), (100, "50%")]},
        {"gate": "0,40 100,50%"},
    ],
)
def test_every_notation_gives_the_same_line(line):
    settings = EventSettings(line=line)
    assert [str(line) for line in settings.line] == ["gate=0,40 100,50%"]
    assert EventSettings(line=settings.line) == settings


def test_unnamed_lines_and_zones_are_numbered():
    settings = EventSettings(line=["0,0 9,9", "0,9 9,0"], zone=(1, 2, 3, 4))
    assert [item.name for item in settings.line + settings.zone] == ["line1", "line2", "zone1"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"line": "gate=1,2,3"}, "two points"),
        ({"line": "gate"}, "two points"),
        ({"line": "=1,2 3,4"}, "name must be"),
        ({"line": ["a=1,2 3,4", "a=5,6 7,8"]}, "'a' twice"),
        ({"line": "a=5,5 5,5"}, "no length"),
        ({"line": "a=0,400 1280,400"}, "does not pass through the 320x240 frame"),
        ({"line": "a=0,0.5 1,0.5"}, "percentages"),
        ({"line": ["1,2 3,4"] * 101}, "at most 100"),
        ({"zone": "bay=1,2,3"}, "zone bay must be"),
        ({"zone": "bay=400,0,10,10"}, "covers no part of the 320x240 frame"),
    ],
)
def test_an_invalid_line_or_zone_raises_settings_error(settings, message):
    with pytest.raises(bgmix.SettingsError, match=message):
        analyze_masks([], **settings)
