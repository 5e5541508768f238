import subprocess
import sys

import numpy as np
import pytest

import bgmix
from bgmix.compute.numba_internals import event
from bgmix.pipeline import concurrent_compilation
from bgmix.pipeline.concurrent_compilation import compile_concurrently, wait_for_concurrent_compilation

LIST_COMPILED_KERNELS = """
import numpy as np
from numba.core import event
from bgmix.motion import MotionAnalyzer
from bgmix.settings.events import EventSettings

with event.install_recorder("numba:compile") as recorder:
    MotionAnalyzer(EventSettings(), (64, 48), (64, 48), 25).update(np.zeros((48, 64), np.uint8), 0.0)
print([item.data["dispatcher"] for _, item in recorder.buffer])
"""

LIST_COMPILED_BLOB_KERNELS = """
from numba.core import event
from bgmix.compute.cpu import Cpu
from bgmix.model.robust.cell_grid import Alignment
from bgmix.model.robust.method import Robust
from bgmix.model.robust.mixture import GlobalEstimate, Illumination
from bgmix.settings.model import ModelSettings

stages = Robust(ModelSettings(components=4), Cpu(1), (48, 64, 3))._stages
with event.install_recorder("numba:compile") as recorder:
    stages.classify_blobs(GlobalEstimate(Alignment.create(stages.grid, 1, 0), Illumination()))
print([item.data["dispatcher"] for _, item in recorder.buffer])
"""


@pytest.fixture(autouse=True)
def _use_two_cores(monkeypatch):
    monkeypatch.setattr(concurrent_compilation, "get_core_count", lambda: 2)


def simulate_compilation():
    with event.trigger_event("numba:compile"):
        pass


def test_the_second_process_caches_every_kernel_of_the_analyzer(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with compile_concurrently():
        simulate_compilation()
        wait_for_concurrent_compilation()
    assert subprocess.check_output([sys.executable, "-c", LIST_COMPILED_KERNELS], text=True) == "[]\n"


def test_the_second_process_caches_the_blob_kernels_of_the_robust_method(monkeypatch, tmp_path):
    bgmix.Subtractor().apply(np.zeros((8, 8), np.uint8))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(concurrent_compilation, "_PROGRAM", "{}")
    with compile_concurrently():
        simulate_compilation()
        wait_for_concurrent_compilation()
    assert subprocess.check_output([sys.executable, "-c", LIST_COMPILED_BLOB_KERNELS], text=True) == "[]\n"


def test_a_warm_cache_starts_no_process():
    bgmix.Tracker().update([[0]])
    with compile_concurrently():
        bgmix.Tracker().update([[0]])
        assert not concurrent_compilation._processes


def test_leaving_the_block_ends_the_process(monkeypatch):
    monkeypatch.setattr(concurrent_compilation, "_PROGRAM", "import time; time.sleep(60)")
    with compile_concurrently():
        simulate_compilation()
        (process,) = concurrent_compilation._processes
    assert process.returncode not in (None, 0)
