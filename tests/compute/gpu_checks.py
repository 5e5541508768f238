"""Checks of the CUDA device against the CPU. They run on a GPU, or on Numba's simulator with NUMBA_ENABLE_CUDASIM=1."""

import numpy as np
from numba import cuda
from scenes import add_noise, create_texture, get_walker_box, paint_box

import bgmix
from bgmix.compute.cuda import driver
from bgmix.model.pixel_formats import encode_yuv


class SimulatedArray(np.ndarray):
    contiguous = True
    producer_stream = None
    __cuda_array_interface__ = {"version": 3}  # noqa: RUF012

    def copy_to_host(self):
        return np.array(self)

    def copy_to_device(self, values):
        self[...] = values


def simulate():
    """The simulator has no driver, so arrays stay on the host. It starts a Python thread for each of the GPU's."""
    driver.Array = SimulatedArray
    driver.allocate = driver.acquire_buffer = lambda shape, dtype: np.full(shape, 99, dtype).view(SimulatedArray)
    driver.import_array = lambda frame, interface: frame
    driver.clear = lambda array: array.fill(0)
    driver.launch = lambda kernel, _, blocks, threads, *arguments: kernel[(2, min(blocks[1], 2)), 1](*arguments)
    cuda.to_device = lambda frame: frame.view(SimulatedArray)


def generate_frames(width, height, count):
    """An object that crosses the scene; then the camera is jolted, and the light dims."""
    scene, rng = create_texture(0, width, height), np.random.default_rng(0)
    boxes = [get_walker_box(t, count // 3, width / count, (width // 4, height // 2), height // 4) for t in range(count)]
    images = [paint_box(scene, box) for box in boxes]
    images[-3] = np.roll(images[-3], 1, axis=1)
    return [add_noise(image * (0.85 if t >= count - 2 else 1), rng) for t, image in enumerate(images)]


def check_agreement(method, frames, trained=False, **settings):
    on_cpu, on_gpu = (bgmix.Subtractor(method, device=device, **settings) for device in ("cpu", "cuda"))
    for subtractor in (on_cpu, on_gpu) if trained else ():
        subtractor.train(frames[: len(frames) // 2])
    expected, actual = (np.array([subtractor.apply(frame) for frame in frames]) for subtractor in (on_cpu, on_gpu))
    assert 0.02 < np.mean(expected > 0) < 0.5
    assert np.mean(actual == expected) >= 0.999
    assert np.mean(np.abs(on_gpu.background().astype(int) - on_cpu.background()) <= 1) >= 0.99


def check_models_move(method, frames, path):
    """To the GPU for a few frames, which are on the GPU already, and back."""
    unmoved = bgmix.Subtractor(method)
    for frame in frames[:-8]:
        unmoved.apply(frame)
    unmoved.save(path)
    moved = bgmix.Subtractor.load(path, device="cuda")
    actual = [moved.apply(cuda.to_device(frame)).copy_to_host() for frame in frames[-8:-5]]
    moved.save(path)
    moved = bgmix.Subtractor.load(path)
    actual += [moved.apply(frame) for frame in frames[-5:]]
    expected = np.array([unmoved.apply(frame) for frame in frames[-8:]])
    assert expected.any()
    assert np.mean(actual == expected) >= 0.999


def check_formats_on_the_device(frames):
    for convert in (
        lambda frame: frame.astype(np.float32) / 255,
        lambda frame: frame.astype(np.float16),
        lambda frame: frame[..., 0].astype(np.uint16) * 4,
        lambda frame: np.dstack([frame, frame[..., :1]]),
    ):
        on_cpu, on_gpu = bgmix.Subtractor("classic"), bgmix.Subtractor("classic", device="cuda")
        for frame in map(convert, (frames[0], frames[-4])):
            expected, actual = on_cpu.apply(frame), on_gpu.apply(cuda.to_device(frame)).copy_to_host()
        assert expected.any()
        assert np.mean(actual == expected) >= 0.999


def check_all(width, height, count, directory):
    for method in ("robust", "classic"):
        check_agreement(method, generate_frames(width, height, count))
        check_models_move(method, generate_frames(width, height, 60), f"{directory}/{method}.npz")
    yuv_frames = [encode_yuv(frame, "nv12") for frame in generate_frames(width, height, count)]
    check_agreement("robust", yuv_frames, trained=True, pixel_format="nv12", shadows=True)
    check_formats_on_the_device(generate_frames(width, height, count))
