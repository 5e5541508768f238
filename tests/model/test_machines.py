"""Masks do not depend on threads or processes, and barely on the processor's instruction set."""

import multiprocessing
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scenes import generate_walker_frames

import bgmix


def compute_masks(seed, method="robust", threads=2, size=(160, 120), count=100):
    subtractor = bgmix.Subtractor(method, threads=threads)
    return np.array([subtractor.apply(frame) for frame in generate_walker_frames(count, count // 3, seed, *size)])


def compute_large_masks(seed, method="robust", threads=2):
    """Frames that are large enough to be shared among threads."""
    return compute_masks(seed, method, threads, (1021, 601), 15)


@pytest.mark.parametrize("method", ["robust", "classic"])
def test_the_thread_count_never_changes_a_mask(method):
    expected = compute_large_masks(0, method, 1)
    assert expected.any()
    for threads in (2, 3, 16):
        assert np.array_equal(compute_large_masks(0, method, threads), expected)


def test_subtractors_in_threads_do_not_disturb_each_other():
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(compute_masks, range(4))), [compute_masks(seed) for seed in range(4)])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("start", sorted({"spawn", "fork"} & set(multiprocessing.get_all_start_methods())))
def test_workers_started_after_the_parent_used_its_threads(start):
    expected = [compute_large_masks(seed) for seed in range(2)]
    with multiprocessing.get_context(start).Pool(2) as pool:
        assert np.array_equal(pool.map_async(compute_large_masks, range(2)).get(60), expected)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86 processors")
@pytest.mark.parametrize("processor", ["haswell", "x86-64"], ids=["AVX2", "SSE2"])
def test_narrower_vector_units_agree(processor, tmp_path):
    if processor == "haswell" and not np._core._multiarray_umath.__cpu_features__["AVX2"]:
        pytest.skip("this processor has no AVX2")
    script = """
import sys, numpy, test_machines
numpy.save(sys.argv[1], [test_machines.compute_masks(0, method) for method in ("robust", "classic")])
"""
    directories = os.pathsep.join(map(str, Path(__file__).parents[:3]))
    environment = os.environ | {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": "", "PYTHONPATH": directories}
    subprocess.run([sys.executable, "-c", script, tmp_path / "masks.npy"], env=environment, check=True)
    for masks, method in zip(np.load(tmp_path / "masks.npy"), ("robust", "classic"), strict=True):
        expected = compute_masks(0, method)
        assert np.count_nonzero(masks != expected) <= 0.002 * np.count_nonzero(expected)
