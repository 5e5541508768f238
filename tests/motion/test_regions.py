import cv2
import numpy as np
import pytest

import bgmix
from bgmix.motion.regions import create_region_mask
from bgmix.settings.events import EventSettings

SIZE = (160, 120)
RECTANGLE = np.zeros((120, 160), np.uint8)
RECTANGLE[30:90, 16:96] = 255


def create_mask(size=SIZE, **regions):
    return create_region_mask(EventSettings(**regions), size, SIZE)


@pytest.mark.parametrize(
    "region",
    [
        "16,30,80,60",
        "(16, 30, 80, 60)",
        "10% 25% 50% 50%",
        (16, 30, 80, 60),
        [[16, 30, 80, 30], "16,60,80,30"],
        "16,30 95,30 95,89 16,89",
        [(16, 30), (95, 30), (95, 89), (16, 89)],
        [np.array([(16, 30), (95, 30), (95, 89), (16, 89)])],
        np.array([16, 30, 80, 60]),
    ],
)
def test_every_notation_gives_the_same_mask(region):
    assert np.array_equal(create_mask(region=region), RECTANGLE)
    assert np.array_equal(create_mask(ignore=region), ~RECTANGLE)


def test_regions_are_scaled_with_the_frame():
    assert np.array_equal(create_mask((80, 60), region="16,30,80,60"), RECTANGLE[::2, ::2])


def test_ignore_overrides_region():
    assert np.array_equal(create_mask(region="-5,30,101,60", ignore="0,0,16,500"), RECTANGLE)


@pytest.mark.parametrize(
    "image",
    [
        RECTANGLE,
        RECTANGLE // 255,
        RECTANGLE.repeat(2, 0).repeat(2, 1).astype(np.uint16) * 257,
        np.dstack([0 * RECTANGLE, 0 * RECTANGLE, RECTANGLE]),
        np.dstack([0 * RECTANGLE] * 3 + [RECTANGLE]),
        np.dstack([RECTANGLE | 255] * 3 + [RECTANGLE]),
    ],
)
def test_mask_images_of_any_depth_and_channel_count(tmp_path, image):
    cv2.imwrite(tmp_path / "lawn 1.png", image)
    assert np.array_equal(create_mask(region=str(tmp_path / "lawn 1.png")), RECTANGLE)


@pytest.mark.parametrize(
    ("region", "cause"),
    [
        ("1,2,3", "X,Y,WIDTH,HEIGHT"),
        ("missing.png", "neither numbers nor a file"),
        ("10,10,0,5", "is empty"),
        ("0.1,0.1,0.5,0.5", "percentages"),
        ("500,500,9,9", "covers no part of the 160x120"),
        ("0,0,100%,100%", "nothing to watch"),
        ("0,0 9,99999999999 9,0", "beyond"),
        (7, "X,Y,WIDTH,HEIGHT"),
    ],
)
def test_an_invalid_region_raises_settings_error(region, cause):
    with pytest.raises(bgmix.SettingsError, match=cause):
        create_mask(ignore=region)


def test_a_mask_image_of_another_aspect_ratio_raises_input_error(tmp_path):
    cv2.imwrite(tmp_path / "m.png", RECTANGLE.T)
    with pytest.raises(bgmix.InputError, match="is 120x160"):
        create_mask(region=tmp_path / "m.png")
