"""The models in data/ were saved by bgmix 0.1.0, in format 1, after 40 frames of `create_frame`."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import bgmix
from bgmix.settings.model import ModelSettings

DATA = Path(__file__).with_name("data")
OBJECT = np.s_[6:18, 10:22]
SAVED_SETTINGS = {
    "robust": {"history": 300, "sensitivity": 1.5},
    "robust-uint16": {},
    "classic": {"method": "classic", "history": 300, "slow_objects": True},
    "mog2": {"method": "mog2", "history": 300},
}


def create_frame(index, with_object=False):
    y, x = np.indices((24, 32))
    image = 70 + np.dstack([(7 * x * x + 13 * y * y + 5 * x * y + 31 * c * x) % 97 for c in range(3)]) + index % 3
    if with_object:
        image[OBJECT] = 250, 20, 240
    return image.astype(np.uint8)


def load_fixture(name):
    is_replacement = name == "mog2-replacement"
    model_class = type(bgmix.createBackgroundSubtractorMOG2()) if is_replacement else bgmix.Subtractor
    return model_class.load(DATA / f"format1-{name}.npz")


def assert_detects_at_once(subtractor, convert=np.asarray):
    assert not subtractor.apply(convert(create_frame(40))).any()
    mask = subtractor.apply(convert(create_frame(41, with_object=True)))
    assert np.mean(mask[OBJECT] == 255) >= 0.9
    assert np.count_nonzero(mask) <= 1.2 * mask[OBJECT].size


@pytest.mark.parametrize("name", SAVED_SETTINGS)
def test_a_format_1_model_keeps_its_settings_and_background(name):
    def convert(frame):
        return frame.astype(np.uint16) * 4 if name.endswith("uint16") else frame

    subtractor = load_fixture(name)
    assert subtractor.settings == ModelSettings(**SAVED_SETTINGS[name])
    assert (subtractor.frames_seen, subtractor.pixel_format) == (40, "bgr")
    assert subtractor.background() == pytest.approx(convert(create_frame(1)), abs=2 * subtractor.level_size)
    assert_detects_at_once(subtractor, convert)


def test_a_format_1_model_of_the_mog2_replacement_keeps_its_parameters_and_background():
    subtractor = load_fixture("mog2-replacement")
    assert (subtractor.getHistory(), subtractor.getVarThreshold(), subtractor.getDetectShadows()) == (300, 20, False)
    assert subtractor.getBackgroundImage() == pytest.approx(create_frame(1), abs=1)
    assert_detects_at_once(subtractor)


@pytest.mark.parametrize("name", [*SAVED_SETTINGS, "mog2-replacement"])
def test_format_2_keeps_the_header_and_gaussians_of_format_1(name, tmp_path):
    load_fixture(name).save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as actual, np.load(DATA / f"format1-{name}.npz") as expected:
        assert (actual["format_version"], expected["format_version"]) == (2, 1)
        header = json.loads(str(actual["header"]))
        if name in SAVED_SETTINGS:
            del header["pixel_format"], header["model"]["units"]["has_features"]
        assert header == json.loads(str(expected["header"]))
        if name.startswith("robust"):
            np.testing.assert_array_equal(actual["mixtures"], expected["state"], strict=True)
        else:
            assert set(actual) == set(expected)
            for key in set(expected) - {"header", "format_version"}:
                np.testing.assert_array_equal(actual[key], expected[key], key, strict=True)


def test_a_migrated_model_detects_at_once_after_it_is_saved_again(tmp_path):
    load_fixture("robust").save(tmp_path / "model.npz")
    assert_detects_at_once(bgmix.Subtractor.load(tmp_path / "model.npz"))


def test_every_setting_except_threads_and_device_is_saved(tmp_path):
    bgmix.Subtractor().save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as saved:
        saved_names = set(json.loads(str(saved["header"]))["settings"])
    assert saved_names == set(vars(ModelSettings())) - {"threads", "device"}


def test_a_pickle_of_the_mog2_replacement_resolves_its_released_class_name():
    model_class = pickle.loads(b"cbgmix.model.mog2.stand_in\nBackgroundSubtractorMOG2\n.")
    assert model_class is type(bgmix.createBackgroundSubtractorMOG2())
