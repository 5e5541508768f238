import ctypes
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest

import bgmix
from bgmix.compute import simd
from bgmix.compute.arguments import ArgumentLayout, get_numba_type, try_pack_arguments

ATOMIC_KERNELS = {
    "merge_with_row_above",
    "add_runs_to_roots",
    "write_labels",
    "flag_ghosts",
    "accumulate_histogram",
}

needs_numba_cuda = pytest.mark.skipif(
    not (find_spec("numba_cuda") or os.environ.get("CI")), reason="the extra `cuda` is not installed"
)


def run_python(script, *arguments, **environment):
    """A new process, since Numba reads its settings once."""
    environment |= {"PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:3]))}
    command = [sys.executable, *script, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@needs_numba_cuda
def test_the_simulator_agrees_with_the_cpu(tmp_path):
    script = "import sys, gpu_checks; gpu_checks.simulate(); gpu_checks.check_all(34, 21, 10, sys.argv[1])"
    result = run_python(["-c", script], tmp_path, NUMBA_ENABLE_CUDASIM="1")
    assert result.returncode == 0, result.stderr


@pytest.fixture
def gpu_checks():
    pytest.importorskip("numba_cuda")
    import gpu_checks

    if not gpu_checks.cuda.is_available():
        pytest.skip("there is no GPU")
    return gpu_checks


def test_a_real_gpu_agrees_with_the_cpu(gpu_checks, tmp_path):
    gpu_checks.check_all(641, 359, 200, tmp_path)


@pytest.mark.parametrize("gray", [False, True], ids=["color", "gray"])
@pytest.mark.parametrize(
    ("method", "settings"),
    [("robust", {"shadows": True}), ("robust", {"components": 5}), ("classic", {"slow_objects": True})],
)
def test_a_real_gpu_agrees_at_other_settings(gpu_checks, method, settings, gray):
    frames = [frame[..., 1] if gray else frame for frame in gpu_checks.generate_frames(333, 201, 100)]
    gpu_checks.check_agreement(method, frames, **settings)
    gpu_checks.check_agreement(method, frames, trained=True, **settings)


def test_a_real_gpu_takes_frames_that_several_threads_upload(gpu_checks):
    gpu_checks.check_agreement("classic", gpu_checks.generate_frames(1921, 1081, 20), trained=True, threads=4)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_real_gpu_shares_arrays_with_other_libraries(gpu_checks, library):
    module = pytest.importorskip(library)
    wrap = partial(module.as_tensor, device="cuda") if library == "torch" else module.asarray
    frames = gpu_checks.generate_frames(320, 200, 60)
    for view in (lambda frame: frame, lambda frame: frame[::2, 5:, 1], lambda frame: frame / 255):
        on_cpu, on_gpu = bgmix.Subtractor(), bgmix.Subtractor(device="cuda")
        expected = np.array([on_cpu.apply(view(frame)) for frame in frames])
        with ThreadPoolExecutor(1) as other_thread:  # every mask is kept, so none may share memory with a later one
            masks = [wrap(other_thread.submit(on_gpu.apply, view(wrap(frame))).result()) for frame in frames]
        assert expected.any()
        assert np.mean(np.array([mask.tolist() for mask in masks]) == expected) >= 0.999


def test_a_real_gpu_reads_a_frame_before_its_stream_overwrites_it(gpu_checks):
    cupy = pytest.importorskip("cupy")
    frames = gpu_checks.generate_frames(640, 360, 60)
    on_cpu, on_gpu = bgmix.Subtractor("classic"), bgmix.Subtractor("classic", device="cuda")
    sources = [cupy.asarray(frame) for frame in frames]
    buffer = cupy.empty_like(sources[0])
    on_gpu.apply(sources[0])  # compiles
    on_cpu.apply(frames[0])
    delay = cupy.RawKernel('extern "C" __global__ void delay() { __nanosleep(1000000); }', "delay")
    stream = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    masks = []
    for source in sources:
        delay((1,), (1,), ())  # on the default stream, so that the subtractor's kernels start late
        with stream:
            buffer[...] = source
            masks.append(on_gpu.apply(buffer))
    expected = np.array([on_cpu.apply(frame) for frame in frames])
    assert np.mean(np.array([mask.copy_to_host() for mask in masks]) == expected) >= 0.999


@needs_numba_cuda
@pytest.mark.parametrize(("stream", "expected"), [(None, []), (1, []), (77, [77, 1, "launch", 1, 77])])
def test_a_frames_stream_and_the_default_stream_wait_for_each_other(stream, expected, monkeypatch):
    from bgmix.compute.cuda import device, driver

    calls = []

    def record_call(function, *arguments):
        if function.__name__ == "cuEventRecord":
            calls.append(arguments[1])
        elif function.__name__ == "cuStreamWaitEvent":
            calls.append(arguments[0])

    monkeypatch.setattr(driver, "_call", record_call)
    monkeypatch.setattr(driver, "_allocate_block", lambda byte_count: (None, 0))
    monkeypatch.setattr(driver, "_get_free_blocks", lambda byte_count: [])
    monkeypatch.setattr(driver, "launch", lambda *arguments: calls.append("launch"))
    monkeypatch.setattr("bgmix.model.subtractor.open_device", lambda name, thread_count: device.Cuda(1))
    interface = {"shape": (4, 4, 3), "typestr": "|u1", "data": (0, False), "stream": stream, "version": 3}
    bgmix.Subtractor("classic", device="cuda").apply(SimpleNamespace(__cuda_array_interface__=interface))
    assert calls == (expected or ["launch"])


@needs_numba_cuda
def test_a_staged_upload_transfers_every_byte(monkeypatch):
    from bgmix.compute.cuda import driver

    image = np.random.default_rng(0).integers(0, 256, (1081, 1921, 3), np.uint8)
    device_memory = np.zeros_like(image)

    def copy_on_host(function, *arguments):
        if function.__name__ == "cuMemcpyHtoDAsync":
            ctypes.memmove(*arguments[:3])

    monkeypatch.setattr(driver, "_call", copy_on_host)
    monkeypatch.setattr(driver, "_is_page_locked", lambda image: False)
    monkeypatch.setattr(driver.cuda, "pinned_array", np.empty)
    monkeypatch.setattr(driver, "acquire_buffer", partial(driver.Array, None, device_memory.ctypes.data))
    driver.Uploader(3).upload(image)
    assert np.array_equal(device_memory, image)


def encode_parameters(value):
    """The reference implementation of argument packing: the bytes of each kernel parameter."""
    if isinstance(value, tuple):
        return [parameter for item in value for parameter in encode_parameters(item)]
    if hasattr(value, "kernel_argument"):
        return encode_parameters(value.kernel_argument[1:])
    return [np.array(0 if value is None else value).tobytes()]


@needs_numba_cuda
@pytest.mark.parametrize("frame_format", ["bgr", "gray", "nv12"])
def test_every_kernel_compiles_to_ptx_without_float64(frame_format, monkeypatch):
    import gpu_checks
    from numba import cuda

    from bgmix.compute.cpu import Cpu
    from bgmix.compute.cuda import device, driver
    from bgmix.compute.cuda.kernels import get_band_kernel, get_block_kernel, get_index_kernel
    from bgmix.model.image import write_bgr
    from bgmix.model.pixel_formats import encode_yuv
    from bgmix.model.robust.blob_classification import flag_ghosts
    from bgmix.model.robust.contrast import estimate_contrast
    from bgmix.model.robust.global_estimation import update_estimates
    from bgmix.model.robust.sample_grid import count_changed_samples
    from bgmix.model.robust.sample_statistics import summarize_samples
    from bgmix.model.robust.scene_change import screen_frame
    from bgmix.model.robust.shift_search import evaluate_shifts, select_shift
    from bgmix.model.robust.upsampling import mark_shadows

    # Numba asks the driver which GPU to compile called functions for.
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))
    launches = {}

    def recording(call, kernel, counts):
        def record(self, function, *arguments, **keywords):
            launches[function] = kernel(function), (*arguments[:counts], arguments[counts:])
            call(self, function, *arguments, **keywords)

        return record

    def as_if_on_gpu(value):
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(as_if_on_gpu, value))
        return (
            driver.Array(None, value.ctypes.data, value.shape, value.dtype) if isinstance(value, np.ndarray) else value
        )

    monkeypatch.setattr(Cpu, "for_each_block", recording(Cpu.for_each_block, get_block_kernel, 2))
    monkeypatch.setattr(Cpu, "for_each_index", recording(Cpu.for_each_index, get_index_kernel, 1))
    monkeypatch.setattr(Cpu, "for_each_band", recording(Cpu.for_each_band, get_band_kernel, 3))
    frames = gpu_checks.generate_frames(64, 48, 24)
    if frame_format == "nv12":
        subtractor = bgmix.Subtractor(shadows=True, pixel_format="nv12")
        frames = [encode_yuv(frame, "nv12") for frame in frames]
    else:
        subtractor = bgmix.Subtractor(shadows=True)
        frames = [frame[..., 0] if frame_format == "gray" else frame for frame in frames]
    for frame in frames:
        subtractor.apply(frame)
    assert {evaluate_shifts, count_changed_samples, flag_ghosts, mark_shadows} <= launches.keys()
    for host_function in (summarize_samples, update_estimates, estimate_contrast, select_shift, screen_frame):
        del launches[host_function]
    if frame_format == "nv12":
        bgmix.Subtractor("classic", pixel_format="nv12").apply(frames[0])
        names = (
            "read_frame_sample",
            "evaluate_shifts",
            "score_cells",
            "update_mixtures",
            "mark_shadows",
            write_bgr.__name__,
        )
        launches = {function: launch for function, launch in launches.items() if function.__name__ in names}
        assert len(launches) == len(names)  # the other kernels do not read the frame
    else:
        image, levels = np.zeros((4, 4, *frames[0].shape[2:]), np.float32), np.zeros((4, 4, 3), np.uint8)
        launches[device.copy_rows] = get_block_kernel(device.copy_rows), (4, 4, (image, 1, np.atleast_3d(image)))
        launches[device.quantize_pixel] = (
            get_block_kernel(device.quantize_pixel),
            (4, 4, (image, np.float32(0), np.float32(1), levels)),
        )

    for function, (kernel, arguments) in launches.items():
        device_arguments = as_if_on_gpu(arguments)
        layout = ArgumentLayout(device_arguments)
        words = np.zeros(layout.word_count, np.int64)
        assert try_pack_arguments(layout.address, id(device_arguments), words.ctypes.data)
        ptx, _ = cuda.compile_ptx(kernel.py_func, tuple(get_numba_type(device_arguments)), cc=(9, 0))
        bits = re.findall(r"\.param \.[a-z](\d+)", re.search(r"\.entry [^(]*\(([^)]*)\)", ptx)[1])
        parameters = [word.tobytes()[: int(bit_count) // 8] for word, bit_count in zip(words, bits, strict=True)]
        assert parameters == encode_parameters(device_arguments), function.__name__
        assert not re.findall(r".*\.f64.*", ptx), function.__name__
        assert ("atom." in ptx or "red." in ptx) == (function.__name__ in ATOMIC_KERNELS), function.__name__


def test_int16_subtraction_is_signed_when_compiled():
    """The simulator runs the operations as Python, where every integer has one."""
    image = np.array([[[1, 2, 3]]], np.uint8)
    load_pixel_int16 = numba.njit(simd.load_pixel_int16)
    load_int16, gray, color = numba.njit(simd.load_int16), image[..., 0].copy(), image
    assert numba.njit(lambda flat: load_int16(flat, 0) - load_int16(flat, 1))(image.ravel()) == -1
    for frame in (gray, color):
        assert (
            numba.njit(lambda a, b: load_pixel_int16(a, 0, 0)[0] - load_pixel_int16(b, 0, 0)[0])(frame, frame + 1) == -1
        )


def test_asking_for_a_missing_gpu_gives_one_line(tmp_path):
    sample = Path(__file__).parents[2] / "samples" / "courtyard.mp4"
    arguments = "run", sample, "--device", "cuda", "--masks", tmp_path / "masks.mkv"
    result = run_python(["-m", "bgmix"], *arguments, CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "GPU" in result.stderr
    assert not list(tmp_path.iterdir())
