"""The vector form of the arithmetic primitives, against the definitions for one lane that a GPU runs."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bgmix.compute import simd
from bgmix.compute.cpu import Cpu
from bgmix.compute.simd import LANE_COUNT, device_function, f32, load_int16, store, where_int16

RESULT_COUNT = 8


@device_function
def apply_primitives(_, x, operands, results):
    a, b = load_int16(operands, LANE_COUNT + x), load_int16(operands, 2 * LANE_COUNT + x)
    c, d = load_int16(operands, 3 * LANE_COUNT + x) >> 1, load_int16(operands, 4 * LANE_COUNT + x)
    store(results, x, simd.multiply_high(a, b))
    store(results, LANE_COUNT + x, simd.multiply_rounded(a, c))
    store(results, 2 * LANE_COUNT + x, simd.add_saturated(a, b))
    store(results, 3 * LANE_COUNT + x, where_int16(simd.is_product_less(a, b, c, d), 1, 0))
    store(results, 4 * LANE_COUNT + x, simd.weigh_bytes(a & 0x7FFF, 53, 75))
    store(results, 5 * LANE_COUNT + x, simd.divide_int16(c, simd.maximum(d, 4), f32(4)))
    store(results, 6 * LANE_COUNT + x, simd.load_shifted(operands, LANE_COUNT + x, -1))
    store(results, 7 * LANE_COUNT + x, simd.load_shifted(operands, LANE_COUNT + x, 1))


def run_vectorized(operands):
    results = np.zeros(RESULT_COUNT * LANE_COUNT, np.int16)
    Cpu(1).for_each_block(apply_primitives, 1, LANE_COUNT, operands, results)
    return results


@given(seed=st.integers(0, 9999), limit=st.sampled_from([3, 300, 32767]))
def test_each_lane_follows_the_scalar_definition(seed, limit):
    rng = np.random.default_rng(seed)
    operands = np.clip(rng.integers(-2 * limit, 2 * limit, 5 * LANE_COUNT), -limit - 1, limit).astype(np.int16)
    expected = np.zeros(RESULT_COUNT * LANE_COUNT, np.int16)
    for x in range(LANE_COUNT):
        apply_primitives(0, x, operands, expected)
    assert run_vectorized(operands).tolist() == expected.tolist()


def test_the_inverse_square_root_is_within_its_tolerance():
    values = np.geomspace(1e-7, 1e7, 999, dtype=np.float32)
    results = [simd.inverse_sqrt(value, f32(3)) for value in values]
    assert results == pytest.approx(3 / np.sqrt(values), rel=1e-3)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86 instructions")
def test_the_primitives_compile_for_avx512():
    """The code is not run, because this processor may lack the instructions."""
    script = """
import numba, test_simd
from bgmix.compute import cpu_kernels, numba_internals
arguments = numba.types.CPointer(numba.types.UniTuple(numba.int16[::1], 2)), *[numba.int64] * 3
code, _ = numba_internals.compile_entry_point(cpu_kernels.create_block_loop(test_simd.apply_primitives), arguments)
assert b"llvm.x86" not in code, "an unknown intrinsic became a call"
"""
    environment = {"NUMBA_CPU_NAME": "skylake-avx512", "NUMBA_CPU_FEATURES": "+avx,+avx2,+avx512f,+avx512bw"}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, Path(__file__).parents[:3]))
    subprocess.run([sys.executable, "-c", script], env=os.environ | environment, check=True)
