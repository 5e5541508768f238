import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bgmix


def find_blobs_by_flood_fill(mask):
    """The reference implementation."""
    unvisited = {(x, y) for y, x in np.argwhere((mask != 0) & (mask != 127)).tolist()}
    while unvisited:
        pixels = [unvisited.pop()]
        for x, y in pixels:
            neighbors = unvisited & {(x + dx, y + dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)}
            unvisited -= neighbors
            pixels += neighbors
        xs, ys = zip(*pixels, strict=True)
        box = (min(xs), min(ys), max(xs) - min(xs) + 1, max(ys) - min(ys) + 1)
        yield box, len(pixels), (sum(xs) / len(xs), sum(ys) / len(ys))


@settings(max_examples=200)
@given(st.integers(0, 12), st.integers(0, 200), st.floats(0, 1), st.integers(1, 70), st.integers(1, 5), st.integers(0))
def test_blobs_equal_those_of_a_flood_fill(height, width, density, run_length, min_area, seed):
    probabilities = [0.9 * (1 - density), 0.1 * (1 - density), 0.1 * density, 0.9 * density]
    mask = np.random.default_rng(seed).choice(np.uint8([0, 127, 1, 255]), (height, width), p=probabilities)
    mask = mask.repeat(run_length, axis=1)[:, :width]
    blobs = bgmix.find_blobs(mask, min_area)
    assert sorted(blobs) == sorted(blob for blob in find_blobs_by_flood_fill(mask) if blob[1] >= min_area)
    assert [blob.area for blob in blobs] == sorted((blob.area for blob in blobs), reverse=True)


def test_ten_thousand_blobs_match_opencv():
    mask = (np.random.default_rng(0).random((480, 640)) < 0.3).astype(np.uint8)
    expected = cv2.connectedComponentsWithStats(mask)[2][1:].tolist()
    assert len(expected) > 10_000
    assert sorted([*blob.box, blob.area] for blob in bgmix.find_blobs(mask)) == sorted(expected)


def test_dtype_and_memory_layout_do_not_change_the_blob():
    mask = np.zeros((20, 30), np.uint8)
    mask[5:9, 10:20] = 255
    unaligned = np.frombuffer(b"x" + mask.tobytes(), np.uint8, offset=1).reshape(mask.shape)
    for variant in (mask, mask > 0, mask / 255, mask[..., None], np.asfortranarray(mask), unaligned, mask.tolist()):
        (blob,) = bgmix.find_blobs(variant)
        assert (blob.box, blob.area, blob.centroid) == ((10, 5, 10, 4), 40, (14.5, 6.5))
    assert mask.flags.writeable
    assert blob.box.crop(mask).all()


@pytest.mark.parametrize("mask", [None, np.zeros((4, 4, 3)), np.zeros(4), "mask.png"])
def test_an_invalid_mask_raises_input_error(mask):
    with pytest.raises(bgmix.InputError, match="mask must be an HxW array"):
        bgmix.find_blobs(mask)
