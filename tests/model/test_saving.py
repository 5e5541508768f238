import copy
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scenes import generate_walker_frames

import bgmix

both_methods = pytest.mark.parametrize("method", ["robust", "classic"])


def generate_dynamic_frames():
    """A walker, a camera that starts to shake, and fading light: all that a model carries from frame to frame."""
    offsets = np.random.default_rng(0).integers(-2, 3, (170, 2)) * (np.arange(170) >= 115)[:, None]
    return [
        np.roll(frame * min(1, 2.2 - t / 100), offsets[t], (0, 1)).astype(np.uint8)
        for t, frame in enumerate(generate_walker_frames(170))
    ]


FRAMES = generate_dynamic_frames()


def create_subtractor(frames, method="robust", **settings):
    subtractor = bgmix.Subtractor(method, **settings)
    for frame in frames:
        subtractor.apply(frame)
    return subtractor


@both_methods
@pytest.mark.parametrize(("split", "scale"), [(0, 1), (1, 1), (100, 1), (131, 1), (131, np.uint16(4))])
def test_every_kind_of_copy_goes_on_with_identical_masks(method, split, scale, tmp_path):
    frames = [frame * scale for frame in FRAMES]
    original = create_subtractor(frames[:split], method, history=200)
    original.save(tmp_path / "model")
    copies = [bgmix.Subtractor.load(tmp_path / "model"), pickle.loads(pickle.dumps(original)), copy.deepcopy(original)]
    expected = [original.apply(frame) for frame in frames[split:]]
    assert expected[-1].any()
    for other in copies:
        assert np.array_equal([other.apply(frame) for frame in frames[split:]], expected)


def test_a_new_process_goes_on_with_identical_masks(tmp_path):
    original = create_subtractor(FRAMES[:120])
    original.save(tmp_path / "model.npz")
    np.save(tmp_path / "frames.npy", FRAMES[120:])
    script = """
import bgmix, numpy
subtractor = bgmix.Subtractor.load("model.npz")
numpy.save("masks.npy", [subtractor.apply(frame) for frame in numpy.load("frames.npy")])
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert np.array_equal(np.load(tmp_path / "masks.npy"), [original.apply(frame) for frame in FRAMES[120:]])


@pytest.fixture
def saved(tmp_path):
    create_subtractor(FRAMES[:5]).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite_entries(path, **changes):
    with np.load(path, allow_pickle=False) as file:
        entries = dict(file) | changes
    np.savez(path, **entries)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000] + b"xx" + path.read_bytes()[9002:]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(pickle.dumps([1])), "not a bgmix model"),
        (lambda path: np.savez(path, other=1), "not a bgmix model"),
        (lambda path: rewrite_entries(path, mixtures=np.zeros(7, np.uint16)), "wrong size"),
        (lambda path: rewrite_entries(path, mixtures=np.array([print], object)), "damaged"),
        (lambda path: rewrite_entries(path, format_version=99), "newer bgmix"),
        (lambda path: path.unlink(), "cannot read"),
    ],
)
def test_an_unusable_file_is_named(saved, corrupt, cause):
    corrupt(saved)
    with pytest.raises(bgmix.InputError, match=cause) as raised:
        bgmix.Subtractor.load(saved)
    assert saved.name in str(raised.value)


def test_settings_can_change_on_loading_unless_they_shape_the_model(saved):
    assert bgmix.Subtractor.load(saved, sensitivity=2).settings.sensitivity == 2
    with pytest.raises(bgmix.SettingsError, match="components = 3"):
        bgmix.Subtractor.load(saved, components=4)


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    previous = saved.read_bytes()
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(bgmix.OutputError, match="No space"):
        create_subtractor(FRAMES[:2]).save(saved)
    assert saved.read_bytes() == previous
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["frames_seen"], float("inf")),
        (["frames_seen"], "many"),
        (["settings"], [1]),
        (["settings", "history"], float("nan")),
        (["model"], 0),
        (["model", "age"], float("nan")),
        (["model", "age"], 10**400),
        (["model", "shape"], [120.5, 160, 3]),
        (["model", "dtype"], {"names": 1}),
        (["model", "units", "span"], 0),
        (["model", "units", "span"], 10**400),
        (["model", "units", "black"], float("nan")),
        (["model", "units", "strays"], None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_corrupt_header_raises_input_error(saved, keys, value):
    with np.load(saved) as file:
        header = json.loads(str(file["header"]))
    parent = header
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    rewrite_entries(saved, header=json.dumps(header))
    with pytest.raises(bgmix.InputError, match="damaged"):
        bgmix.Subtractor.load(saved)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_corrupt_float_array_raises_input_error(saved, value):
    with np.load(saved) as file:
        arrays = {key: array for key, array in file.items() if array.dtype.kind == "f"}
    assert arrays
    for key, array in arrays.items():
        rewrite_entries(saved, **arrays | {key: np.full_like(array, value)})
        with pytest.raises(bgmix.InputError, match=key):
            bgmix.Subtractor.load(saved)
