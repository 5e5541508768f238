"""The drop-in replacement, with OpenCV's class as the reference implementation."""

import copy
import os
import pickle
import platform
import subprocess
import sys

import cv2
import numpy as np
import pytest
from harness import read_video, write_video
from harness import run_bgmix as command
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import generate_walker_frames

import bgmix

FRAMES = generate_walker_frames(60, start=25, width=150, height=90)
RANGES = {
    "History": st.integers(1, 300),
    "BackgroundRatio": st.floats(0, 1.1),
    "VarThreshold": st.floats(1, 100),
    "VarThresholdGen": st.floats(1, 40),
    "VarInit": st.floats(1, 200),
    "VarMin": st.floats(0, 100),
    "VarMax": st.floats(1, 300),
    "ComplexityReductionThreshold": st.floats(0, 0.75),
    "DetectShadows": st.booleans(),
    "ShadowValue": st.integers(-5, 300),
    "ShadowThreshold": st.floats(0, 1),
}
SETTERS = st.one_of(st.tuples(st.just(name), values) for name, values in RANGES.items())
RATES = st.sampled_from([-1, -0.5, 0, 1, 2]) | st.floats(0.001, 0.9)


def create_pair(*arguments, **keywords):
    return [library.createBackgroundSubtractorMOG2(*arguments, **keywords) for library in (bgmix, cv2)]


def get_parameters(subtractor):
    return {name: getattr(subtractor, f"get{name}")() for name in [*RANGES, "NMixtures"]}


def compute_masks(subtractor, frames, **keywords):
    return np.array([subtractor.apply(frame, **keywords) for frame in frames])


def assert_agree(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert np.mean(ours != theirs) <= 1e-4


def assert_same_background(ours, theirs):
    ours, theirs = ours.getBackgroundImage(), theirs.getBackgroundImage()
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=0, atol=1)


def generate_multimodal_frame(rng, palette):
    """Each pixel shows one of its own few colours, at times dimmed, so that components come, climb and fade."""
    count, height, width = palette.shape[:3]
    shown = np.minimum(rng.geometric(0.5, (height, width)) - 1, count - 1)
    image = palette[shown, np.arange(height)[:, None], np.arange(width)]
    image = image * rng.choice([1, 0.7, 0], p=[0.89, 0.1, 0.01]) + rng.normal(0, 3, image.shape)
    return np.clip(image, 0, 255).astype(np.uint8)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(1, 6), st.integers(1, 100)),
    color=st.booleans(),
    components=st.integers(1, 8),
    calls=st.lists(st.tuples(st.lists(SETTERS, max_size=3), RATES, st.booleans()), min_size=1, max_size=5),
)
def test_random_settings_and_calls(seed, shape, color, components, calls):
    rng = np.random.default_rng(seed)
    palette = rng.integers(0, 256, (7, *shape, 3) if color else (7, *shape))
    pair = ours, theirs = create_pair()
    for subtractor in pair:
        subtractor.setNMixtures(components)
    for changes, rate, with_known in calls:
        for subtractor in pair:
            for name, value in changes:
                getattr(subtractor, f"set{name}")(value)
        assert get_parameters(ours) == get_parameters(theirs)
        frames = [generate_multimodal_frame(rng, palette) for _ in range(30)]
        known_foreground = (
            {"knownForegroundMask": (rng.random(shape) < 0.3).astype(np.uint8)} if with_known and color else {}
        )
        assert_agree(*(compute_masks(subtractor, frames, learningRate=rate, **known_foreground) for subtractor in pair))
        assert_same_background(ours, theirs)


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame,
        lambda frame: frame[..., :1],
        lambda frame: frame[5:80:2, ::-3, ::-1],
        lambda frame: frame[60, :, 2],
        lambda frame: cv2.cvtColor(frame, cv2.COLOR_BGR2BGRA),
        lambda frame: frame.astype(np.uint16) * 2,
        lambda frame: frame.astype(np.int64) - 100,
        lambda frame: frame.astype(np.float16),
        lambda frame: frame / 1.1,
        lambda frame: np.where(frame == 120, np.nan, frame).astype(np.float32),
        lambda frame: frame > 120,
    ],
    ids=["BGR", "grey", "view", "1-D", "BGRA", "uint16", "int64", "float16", "float64", "NaN", "bool"],
)
def test_it_takes_what_opencv_takes(form):
    frames = [form(frame) for frame in FRAMES]
    ours, theirs = create_pair(30, 0.01 if frames[0].dtype == bool else 16)
    actual = compute_masks(ours, frames)
    assert_agree(actual, compute_masks(theirs, frames))
    assert actual[-10:].any() and not actual[-1].all()
    assert ours.getBackgroundImage().dtype == frames[0].dtype


def test_the_background_of_float_frames_is_not_rounded():
    pair = create_pair()
    for subtractor in pair:
        compute_masks(subtractor, np.float32(FRAMES) / 2)
    np.testing.assert_allclose(*(subtractor.getBackgroundImage() for subtractor in pair), atol=1e-3)


@pytest.mark.parametrize("arguments", [(), (0, -1, False), (None, None, None), (np.int32(7), 16.1, 0)])
def test_the_arguments_mean_the_same(arguments):
    ours, theirs = create_pair(*arguments)
    if None not in arguments:
        assert get_parameters(ours) == get_parameters(theirs)
    assert set(dir(theirs)) <= set(dir(ours))
    assert (ours.empty(), ours.clear(), ours.getDefaultName()) == (theirs.empty(), None, theirs.getDefaultName())
    assert ours.getBackgroundImage().shape == theirs.getBackgroundImage().shape
    assert_agree(compute_masks(ours, FRAMES), compute_masks(theirs, FRAMES))


@pytest.mark.parametrize(
    "call",
    [
        lambda s, frame, m: s.apply(frame, None, 0.1),
        lambda s, frame, m: s.apply(image=frame, fgmask=m, learningRate=0.1),
        lambda s, frame, m: s.apply(frame, m),
        lambda s, frame, m: s.apply(frame, m, None),
        lambda s, frame, m: s.apply(frame, m, 0.1),
        lambda s, frame, m: s.apply(frame, m[:5]),
        lambda s, frame, m: s.apply(frame, m, m.copy()),
        lambda s, frame, m: s.apply(frame, m, None, 0.1),
        lambda s, frame, m: s.apply(frame, m, fgmask=None),
        lambda s, frame, m: s.apply(frame, knownForegroundMask=None),
        lambda s, frame, m: s.apply(cv2.UMat(frame), learningRate=0.1).get(),
        lambda s, frame, m: s.apply(frame, cv2.UMat(m)).get(),
    ],
)
def test_each_form_of_apply(call):
    results = []
    for subtractor in create_pair():
        for frame in FRAMES[15:45]:
            output = np.eye(90, 150, dtype=np.uint8)
            returned = call(subtractor, frame, output)
        results.append((returned, output, np.array(returned is output)))
    for ours, theirs in zip(*results, strict=True):
        assert_agree(ours, theirs)


def test_a_change_of_size_or_type_restarts_both():
    frames = [*FRAMES[:9], *(frame[:50] for frame in FRAMES[:9]), *(frame[:50, :, 0] for frame in FRAMES[:9])]
    ours, theirs = create_pair()
    for frame in frames:
        assert_agree(ours.apply(frame), theirs.apply(frame))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s: s.apply(FRAMES[0], 0.01), "learningRate=0.01"),
        (lambda s: s.apply(None), "did reading it fail"),
        (lambda s: s.apply(np.zeros((0, 0, 3), np.uint8)), "empty"),
        (lambda s: s.apply(FRAMES[0].astype(complex)), "complex"),
        (lambda s: s.apply(np.moveaxis(FRAMES[0], 2, 0)), "come last"),
        (lambda s: s.apply(FRAMES[0], learningRate=float("nan")), "learningRate"),
        (lambda s: s.apply(FRAMES[0], knownForegroundMask=np.zeros((3, 3), np.uint8)), "150x90"),
        (lambda s: s.setHistory(0), "history"),
        (lambda s: s.setNMixtures(256), "nmixtures"),
        (lambda s: s.setVarInit("15"), "varInit"),
    ],
)
def test_a_usage_error_names_its_cause_and_leaves_the_model_intact(call, words):
    ours, theirs = create_pair()
    assert_agree(compute_masks(ours, FRAMES[:30]), compute_masks(theirs, FRAMES[:30]))
    with pytest.raises(bgmix.BgmixError, match=words):
        call(ours)
    assert_agree(compute_masks(ours, FRAMES[30:]), compute_masks(theirs, FRAMES[30:]))


def test_the_number_of_components_can_change_midway():
    rng = np.random.default_rng(0)
    palette = rng.integers(0, 256, (7, 4, 40, 3))
    frames = [generate_multimodal_frame(rng, palette) for _ in range(80)]
    changed, plain = (bgmix.createBackgroundSubtractorMOG2() for _ in range(2))
    for subtractor in (changed, plain):
        compute_masks(subtractor, frames[:40])
    changed.setNMixtures(9)
    changed.setNMixtures(5)
    assert np.array_equal(compute_masks(changed, frames[40:]), compute_masks(plain, frames[40:]))
    changed.setNMixtures(1)
    plain.setBackgroundRatio(0)  # the heaviest component alone
    assert np.array_equal(changed.getBackgroundImage(), plain.getBackgroundImage())


def copy_through_file(subtractor, directory):
    subtractor.save(directory / "m.npz")
    return type(subtractor).load(directory / "m.npz")


@pytest.mark.parametrize("frame_count", [0, 35])
@pytest.mark.parametrize(
    "duplicate",
    [
        lambda s, _: pickle.loads(pickle.dumps(s)),
        lambda s, _: copy.copy(s),
        lambda s, _: copy.deepcopy(s),
        copy_through_file,
    ],
    ids=["pickle", "copy", "deepcopy", "file"],
)
def test_a_copy_is_independent_and_gives_the_same_masks(duplicate, frame_count, tmp_path):
    original = bgmix.createBackgroundSubtractorMOG2(90, 20)
    original.setNMixtures(3)
    compute_masks(original, FRAMES[:frame_count])
    duplicate_model = duplicate(original, tmp_path)
    assert get_parameters(duplicate_model) == get_parameters(original)
    assert np.array_equal(
        compute_masks(duplicate_model, FRAMES[frame_count:]), compute_masks(original, FRAMES[frame_count:])
    )


def test_a_corrupt_model_is_rejected_or_stays_in_bounds(tmp_path):
    original, path = bgmix.createBackgroundSubtractorMOG2(), tmp_path / "m.npz"
    original.apply(FRAMES[0])
    original.save(path)
    with np.load(path) as saved:
        arrays = dict(saved)
    np.savez(path, **arrays | {"counts": np.full_like(arrays["counts"], 255)})
    assert not type(original).load(path).apply(FRAMES[0]).any()
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(bgmix.InputError, match="damaged"):
        type(original).load(path)


@pytest.mark.parametrize("suffix", [".xml", ".yml", ".json"])
def test_parameter_files_pass_both_ways(suffix, tmp_path):
    for writer, reader in [create_pair(77, 20.5, False), create_pair(77, 20.5, False)[::-1]]:
        writer.setVarMin(3.3)
        reader.setHistory(5)
        writer.save(str(tmp_path / f"p{suffix}"))
        file = cv2.FileStorage(str(tmp_path / f"p{suffix}"), cv2.FILE_STORAGE_READ)
        reader.read(file.getFirstTopLevelNode())
        assert get_parameters(reader) == get_parameters(writer)


def test_threads_never_change_a_mask():
    frames = [np.tile(frame, (12, 13, 1)) for frame in FRAMES[30:36]]
    one, three = (compute_masks(bgmix.createBackgroundSubtractorMOG2(threads=threads), frames) for threads in (1, 3))
    assert np.array_equal(one, three) and one[-1].any()


@pytest.mark.parametrize("shadows", [False, True])
def test_run_with_the_method_mog2(shadows, tmp_path):
    video = write_video(tmp_path / "v.mkv", FRAMES, "ffv1", "bgr0")
    outputs = ["--masks", tmp_path / "m.mkv", "--background", tmp_path / "b.png"]
    assert command("run", video, "--method", "mog2", "--json", *outputs, *["--shadows"] * shadows).summary["events"]
    theirs = cv2.createBackgroundSubtractorMOG2()
    theirs.setShadowValue(127 * shadows)
    assert_agree(np.array(read_video(tmp_path / "m.mkv")[0]), compute_masks(theirs, FRAMES))
    assert np.abs(cv2.imread(tmp_path / "b.png").astype(int) - theirs.getBackgroundImage()).max() <= 1


def test_the_method_shows_its_components_and_names_settings_that_it_ignores():
    with pytest.warns(bgmix.BgmixWarning, match="sensitivity has no effect"):
        subtractor = bgmix.Subtractor("mog2", sensitivity=2)
    compute_masks(subtractor, FRAMES)
    scene, walker = subtractor.components_at(66, 60)[:2]
    assert scene.background and scene.mean == pytest.approx(FRAMES[0][60, 66], abs=7)
    assert not walker.background and walker.mean == pytest.approx((30, 30, 220), abs=7)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="the test selects x86 instruction sets")
def test_the_wider_groups_of_avx512_give_the_same_masks(tmp_path):
    """The code is generated for SSE2, so that it runs on any x86 processor."""
    script = """
import sys, numpy, bgmix
from bgmix.compute import numba_internals
numba_internals.get_cpu_description = lambda: ("x86", "groups of 32", "+avx512f")
from bgmix.compute.simd_narrow import GROUP_SIZE
assert GROUP_SIZE == 32
subtractor = bgmix.createBackgroundSubtractorMOG2()
numpy.save(sys.argv[1], [subtractor.apply(frame) for frame in numpy.load(sys.argv[1])])
"""
    np.save(tmp_path / "frames.npy", FRAMES)
    environment = os.environ | {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", script, tmp_path / "frames.npy"], env=environment, check=True)
    assert_agree(np.load(tmp_path / "frames.npy"), compute_masks(cv2.createBackgroundSubtractorMOG2(), FRAMES))
