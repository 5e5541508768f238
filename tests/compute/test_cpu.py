"""Launches on the CPU: the packing of arguments, and the thread pool."""

import gc
import os
import pickle
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bgmix.compute.cores import get_core_count, read_cpu_quota
from bgmix.compute.cpu import Cpu
from bgmix.compute.simd import LANE_COUNT, device_function

HIGH_COST = 100_000  # makes any launch use all threads


class Bundle(NamedTuple):
    scalar: float
    array: np.ndarray
    rest: tuple


@device_function
def copy_arguments(_, bundle, output):
    output[0] = bundle.scalar
    output[1] = bundle.array[bundle.array.shape[0] - 1, 1]
    output[2] = bundle.array.size * bundle.array.itemsize
    output[3] = bundle.rest[0]
    output[4] = len(bundle.rest)


@device_function
def count_block(y, x, counts):
    counts[y, x // LANE_COUNT] += 1


@device_function
def count_step(band, step, x, counts):
    """Count a step only if the band's last block has completed the previous one."""
    counts[band, x // LANE_COUNT] += counts[band, -1] == step


@device_function
def wait_for_all_rows(y, _, arrivals, sink):
    """Return early only if every row runs at the same time, so on a thread of its own."""
    arrivals[y] = 1
    for iteration in range(2**33):
        sink[y] = iteration  # it may alias `arrivals`, which is therefore read again
        if arrivals[0] and arrivals[1]:
            return
    arrivals[2] = 1


@device_function
def raise_in_last_row(y, _, rows):
    if y == rows - 1:
        raise ValueError


def test_a_change_in_any_arguments_type_selects_another_variant():
    array = np.arange(12, dtype=np.uint8).reshape(3, 4)
    bundle = Bundle(np.float32(1.5), array, (True, None))
    bundles = [
        bundle,
        bundle._replace(scalar=-2.25),
        bundle._replace(scalar=-(2**40)),
        bundle._replace(scalar=np.int16(-3)),
        bundle._replace(array=array[::-1, ::2]),
        bundle._replace(array=np.asfortranarray(array)),
        bundle._replace(array=-array.view(np.int8)),
        bundle._replace(array=pickle.loads(pickle.dumps(array[:2]))),
        bundle._replace(rest=(False, None, 3)),
    ]
    output = np.zeros(5)
    for scalar, array, rest in bundles * 2:
        Cpu(1).for_each_index(copy_arguments, 1, Bundle(scalar, array, rest), output)
        assert output.tolist() == [scalar, array[-1, 1], array.nbytes, rest[0], len(rest)]


def test_a_launch_keeps_no_reference_to_its_arguments():
    counts = np.zeros((1, 1), np.int16)
    reference = weakref.ref(counts)
    Cpu(1).for_each_block(count_block, 1, 1, counts)
    del counts
    gc.collect()
    assert reference() is None


def test_an_unsupported_argument_is_named():
    with pytest.raises(TypeError, match="of type list"):
        Cpu(1).for_each_block(count_block, 1, 1, [0])


@given(
    rows=st.integers(0, 300),
    columns=st.integers(0, 200),
    thread_count=st.integers(1, 9),
    cost=st.sampled_from([1, 8, 300, HIGH_COST]),
)
def test_each_block_runs_exactly_once(rows, columns, thread_count, cost):
    counts = np.zeros((rows + 1, -(-columns // LANE_COUNT) + 1), np.int64)
    Cpu(thread_count).for_each_block(count_block, rows, columns, counts, cost=cost)
    assert (counts[:-1, :-1] == 1).all()
    assert counts.sum() == counts[:-1, :-1].size


@given(band_count=st.integers(0, 9), step_count=st.integers(0, 9), thread_count=st.integers(1, 4))
def test_a_bands_steps_run_in_order(band_count, step_count, thread_count):
    counts = np.zeros((band_count, 4000), np.int64)
    Cpu(thread_count).for_each_band(count_step, band_count, step_count, counts.shape[1] * LANE_COUNT, counts)
    assert (counts == step_count).all()


def test_workers_run_concurrently_with_the_caller_also_after_sleeping():
    for _ in range(3):
        arrivals = np.zeros(3, np.int64)
        Cpu(2).for_each_block(wait_for_all_rows, 2, 1, arrivals, np.zeros(2, np.int64), cost=HIGH_COST)
        assert arrivals.tolist() == [1, 1, 0]
        time.sleep(0.02)


def test_concurrent_callers_share_the_pool():
    def launch_repeatedly(thread_count):
        counts = np.zeros((200, 40), np.int64)
        for _ in range(500):
            Cpu(thread_count).for_each_block(count_block, 200, 40 * LANE_COUNT, counts, cost=4)
        return counts

    with ThreadPoolExecutor(15) as executor:
        assert (np.array(list(executor.map(launch_repeatedly, range(2, 17)))) == 500).all()


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="this system has no clock for other threads")
def test_idle_workers_use_no_cpu_time():
    Cpu(2).for_each_block(count_block, 2, 1, np.zeros((2, 1), np.int64), cost=HIGH_COST)
    workers = [thread for thread in threading.enumerate() if thread.name == "bgmix-worker"]
    clocks = [time.pthread_getcpuclockid(worker.ident) for worker in workers]
    assert clocks
    for _ in range(200):
        cpu_seconds = list(map(time.clock_gettime, clocks))
        time.sleep(0.1)
        if list(map(time.clock_gettime, clocks)) == cpu_seconds:
            return
    pytest.fail("the workers are still running")


def test_an_exception_in_a_kernel_is_reported():
    with pytest.raises(RuntimeError, match="raise_in_last_row"):
        Cpu(2).for_each_block(raise_in_last_row, 9, 1, 9, cost=HIGH_COST)


def test_threads_work_after_the_main_thread_has_ended():
    script = """
import atexit, threading, numpy, bgmix

def apply_frames():
    subtractor = bgmix.Subtractor("classic", threads=2 + len(threading.enumerate()))
    print([subtractor.apply(numpy.zeros((480, 640, 3), numpy.uint8)) for _ in range(3)][-1].shape)

def run_camera():
    threading.main_thread().join()
    apply_frames()

atexit.register(apply_frames)
threading.Thread(target=run_camera).start()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (result.stdout, result.stderr, result.returncode) == ("(480, 640)\n" * 2, "", 0)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "20000 100000"}, 1),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_cpu_quota_is_read_from_the_cgroup(tmp_path, membership, files, expected):
    files = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert read_cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(("quota", "expected"), [(None, 64), (2, 2), (100, 64)])
def test_the_core_count_is_limited_by_the_quota(monkeypatch, quota, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr("bgmix.compute.cores.read_cpu_quota", lambda: quota)
    assert get_core_count() == expected
