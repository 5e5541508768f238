"""`bgmix pixel` on generated videos."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scenes
from harness import run_bgmix
from PIL import Image

from bgmix import BgmixWarning, Subtractor, open_video
from bgmix.explain.summary import fit_pixel_values, summarize_trace
from bgmix.explain.trace import Tracer
from bgmix.opencv import cv2
from bgmix.pipeline import get_model_input

FLICKERING, CROSSED, STILL = (80, 100), (30, 60), (140, 10)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """150 frames at 25 a second. A walker from frame 100, and a patch that shows another color 3 frames in 10."""
    directory = tmp_path_factory.mktemp("pixel") / "yard"
    scene = scenes.create_texture()
    rng = np.random.default_rng(0)
    directory.mkdir()
    for t in range(150):
        image = scenes.paint_box(scene, (70, 95, 20, 10), (220, 200, 170)) if t % 10 > 6 else scene
        cv2.imwrite(
            str(directory / f"{t:03}.bmp"), scenes.add_noise(scenes.paint_box(image, scenes.get_walker_box(t)), rng)
        )
    return directory


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("method", ["robust", "classic", "mog2"])
def test_recorded_components_equal_those_of_the_subtractor(clip, method):
    trace = Tracer(clip, *CROSSED, {"method": method, "train": 0}).record_trace()
    subtractor = Subtractor(method)
    for frame in open_video(clip):
        assert trace.labels[frame.index] == subtractor.apply(get_model_input(frame, subtractor))[CROSSED[::-1]]
        assert np.array_equal(trace.values[frame.index], frame.image[CROSSED[::-1]])
        components = subtractor.components_at(*CROSSED)
        recorded = (trace.weights, trace.means, trace.sigmas, trace.is_background)
        for actual, expected in zip(recorded, zip(*components, strict=True), strict=True):
            np.testing.assert_allclose(actual[frame.index, : len(components)], expected, rtol=1e-6)
        assert not trace.weights[frame.index, len(components) :].any()


@pytest.mark.parametrize(("position", "components"), [(STILL, 1), (FLICKERING, 2)])
def test_the_batch_fit_counts_the_background_modes(clip, position, components):
    trace = Tracer(clip, *position, {}).record_trace()
    summary = summarize_trace(trace, fit_pixel_values(trace))
    assert summary["fit"]["components"] == summary["scene_colours"] == summary["suggested_k"] - 1 == components


def test_drift_and_rare_objects_need_no_extra_component(clip):
    drifting = np.repeat(np.arange(100, 112, 3), 250)[:, None] + np.array([0, 10, 20])
    drifting[:30] = scenes.RED
    trace = replace(Tracer(clip, *STILL, {}).record_trace(), values=drifting)
    fit = fit_pixel_values(trace)
    assert (fit.components > 1, summarize_trace(trace, fit)["suggested_k"]) == (True, 2)


def test_a_wide_component_does_not_merge_two_narrow_ones(clip):
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.normal(70, 8, 200), rng.normal(150, 45, 400), rng.normal(230, 8, 200)])
    trace = replace(Tracer(clip, *STILL, {}).record_trace(), values=values[:, None] + rng.normal(0, 3, (800, 3)))
    assert summarize_trace(trace, fit_pixel_values(trace))["scene_colours"] == 3


@pytest.mark.parametrize(
    ("index", "label", "reason"),
    [
        (120, 255, "matched no background"),
        (50, 0, "matched a background"),
        (50, 255, "its neighbors decided"),
        (120, 0, "its value is unusual"),
    ],
)
def test_the_reason_says_when_the_mask_overrules_the_pixel(clip, index, label, reason):
    trace = replace(
        Tracer(clip, *CROSSED, {"method": "robust"}).record_trace(), selected_index=index, labels=np.full(150, label)
    )
    assert reason in summarize_trace(trace, None)["moment"]["reason"]


def test_json_has_stable_keys_and_reports_the_foreground_interval(clip):
    result = run_bgmix("pixel", clip, *CROSSED, "--json").summary
    assert " ".join(result) == (
        "source x y method k channels frames foreground_frames foreground moment components fit scene_colours "
        "suggested_k picture warnings"
    )
    assert " ".join(result["moment"]) == "frame time value verdict reason components"
    assert " ".join(result["moment"]["components"][0]) == "weight mean sigma background distance"
    assert (result["warnings"], result["frames"], result["picture"]) == ([], 150, "yard-pixel-30-60.png")
    assert result["foreground"] == [pytest.approx({"start": 116 / 25, "end": 124 / 25}, abs=0.05)]
    moment = result["moment"]
    assert moment["verdict"] == "foreground"
    assert moment["value"] == pytest.approx(scenes.RED, abs=8)
    assert moment["components"][0]["background"]
    assert moment["components"][0]["mean"] == pytest.approx(scenes.create_texture()[CROSSED[::-1]], abs=3)
    assert moment["components"][0]["distance"] > 10
    assert result["fit"]["weights"][0] == pytest.approx(142 / 150, abs=0.01)
    with Image.open(result["picture"]) as figure:
        assert (np.asarray(figure.convert("RGB")) == (214, 39, 40)).all(axis=2).sum() > 500  # the foreground's bar


def test_text_explains_the_selected_frame_in_source_coordinates(clip):
    status, output, errors = run_bgmix(
        "pixel", clip, *CROSSED, "--at", "0:04.8", "--scale", 0.5, "--start", 1, "--out", "p.svg"
    )
    assert status == 0
    assert "At 0:00:04.80 (frame 120) it was foreground" in output
    assert "times assume 25 frames/s" in errors
    assert "<svg" in Path("p.svg").read_text(encoding="utf-8")


def test_a_saved_model_is_not_discarded_by_training(clip):
    subtractor = Subtractor("classic")
    subtractor.train([np.full((120, 160, 3), 250, np.uint8)] * 5)
    subtractor.save("bright.npz")
    with pytest.warns(BgmixWarning, match="--train is not used"):
        trace = Tracer(clip, *STILL, {"train": 20, "end": 0.1}, "bright.npz").record_trace()
    assert trace.means[0, 0].min() > 200


@pytest.mark.parametrize("settings", [{"train": "all"}, {"reference": "empty.png"}])
def test_training_makes_an_object_foreground_in_the_first_frame(clip, settings):
    cv2.imwrite("empty.png", cv2.imread(str(clip / "000.bmp")))
    assert Tracer(clip, *CROSSED, settings | {"start": 4.8}).record_trace().labels[0] == 255


def test_a_single_16_bit_gray_frame():
    Path("one").mkdir()
    cv2.imwrite("one/0.png", np.full((5, 7), 40_000, np.uint16))
    status, output, _ = run_bgmix("pixel", "one", 6, 4)
    assert status == 0
    assert "It had grey 40000\nToo few frames for a batch fit" in output


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("160 0", 2, "X from 0 to 159 and Y from 0 to 119"),
        ("1 1 --at 99", 2, "there is no frame at 0:01:39.00"),
        ("1 1 --out rtsp://admin:secret@cam/p.png", 2, "not a URL"),
        ("1 1 --out p.txt", 2, "must end in .png"),
        ("1 1 --out old.png", 1, "old.png exists"),
    ],
)
def test_errors_are_one_line_and_change_no_file(clip, arguments, status, message):
    Path("old.png").write_text("user data")
    assert run_bgmix("pixel", clip, "--fps", 25, *arguments.split()).is_one_line(status, message)
    assert [path.read_text() for path in Path().iterdir()] == ["user data"]
