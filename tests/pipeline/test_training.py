import os
import threading

import cv2
import numpy as np
import pytest
from harness import write_video
from scenes import add_noise, box_to_slices, create_texture, generate_walker_frames, paint_box

import bgmix

SCENE = create_texture().astype(np.uint8)
WALKER_FRAMES = generate_walker_frames(80, start=0)[20:]  # in view from the first frame
RESTING_BOX = (60, 44, 24, 32)


@pytest.fixture(scope="module")
def walker_video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("training") / "walker.mkv", WALKER_FRAMES, "ffv1", "bgr0")


@pytest.fixture(scope="module")
def resting_video(tmp_path_factory):
    """The subject rests for the first quarter of the video, and is absent afterwards."""
    rng = np.random.default_rng(0)
    frames = [add_noise(paint_box(SCENE, RESTING_BOX) if index < 120 else SCENE, rng) for index in range(480)]
    return write_video(tmp_path_factory.mktemp("training") / "resting.mp4", frames)


def create_pipe(directory, path):
    os.mkfifo(pipe := directory / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(path.read_bytes(),), daemon=True).start()
    return pipe


def get_masks(source, **settings):
    return [result.mask for result in bgmix.watch(source, **settings)]


def compute_expected_masks(training_frame_count, **settings):
    subtractor = bgmix.Subtractor(**settings)
    if training_frame_count:
        subtractor.train(WALKER_FRAMES[:training_frame_count])
    return [subtractor.apply(frame) for frame in WALKER_FRAMES]


def assert_resting_subject_is_found(masks, scale=1):
    expected = np.zeros(masks[0].shape, bool)
    expected[box_to_slices([round(scale * length) for length in RESTING_BOX])] = True
    assert np.mean(masks[2][expected] == 255) > 0.8
    assert np.mean(masks[2][~expected] == 255) < 0.02


@pytest.mark.parametrize("is_piped", [False, True])
def test_training_frames_get_their_masks_too(walker_video, tmp_path, is_piped):
    source = create_pipe(tmp_path, walker_video) if is_piped else walker_video
    assert np.array_equal(get_masks(source, train=40), compute_expected_masks(40))


@pytest.mark.parametrize(
    ("image", "scale"),
    [(SCENE, 1), (SCENE, 0.5), (cv2.resize(SCENE, (320, 240), interpolation=0), 1), (SCENE.astype(np.uint16) * 257, 1)],
    ids=["same format", "scaled video", "larger image", "16 bits"],
)
def test_reference_image_reveals_a_subject_that_is_present_from_the_start(resting_video, tmp_path, image, scale):
    cv2.imwrite(tmp_path / "empty.png", image)
    assert_resting_subject_is_found(
        get_masks(resting_video, reference=tmp_path / "empty.png", scale=scale, end=1), scale
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no such file"), (b"text", "empty.png"), (cv2.imencode(".png", SCENE[:60])[1].tobytes(), "160x60")],
    ids=["missing", "not an image", "other aspect ratio"],
)
def test_unusable_reference_image_is_rejected_before_iteration(walker_video, tmp_path, content, message):
    if content:
        (tmp_path / "empty.png").write_bytes(content)
    with pytest.raises(bgmix.InputError, match=message):
        bgmix.watch(walker_video, reference=tmp_path / "empty.png")


def test_train_all_reveals_a_subject_that_rests_at_the_start(resting_video):
    assert not get_masks(resting_video, train=100, end=1)[2].any()
    masks = get_masks(resting_video, train="all")
    assert len(masks) == 480
    assert_resting_subject_is_found(masks)


def test_train_all_rejects_a_source_that_can_be_read_only_once():
    with pytest.raises(bgmix.SettingsError, match="needs a recording"):
        bgmix.watch(iter(WALKER_FRAMES), train="all")
