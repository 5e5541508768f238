"""Each test runs a small package of kernels in new processes, which share only the disk cache."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from bgmix.compute import source_digest

SOURCES = {
    "constants.py": "INCREMENT = 1\n",
    "unrelated.py": "",
    "helpers/arithmetic.py": """
from bgmix.compute.simd import device_function
from demo.constants import INCREMENT

@device_function
def add_increment(value):
    return value + INCREMENT
""",
    "main.py": """
import numpy as np
from bgmix.compute.cpu import Cpu
from bgmix.compute.jit import kernel, notify_on_compilation
from bgmix.compute.simd import device_function
from demo.helpers import (
    arithmetic,
)

@device_function
def increment_element(index, values):
    values[index] = arithmetic.add_increment(values[index])

@kernel
def increment_scalar(value):
    return arithmetic.add_increment(value)

def run():
    values = np.zeros(1, np.int64)
    with notify_on_compilation(lambda: print("compiled", end=" ")):
        Cpu(1).for_each_index(increment_element, 1, values)
        print(values[0], increment_scalar(0), end="")
""",
}


@pytest.fixture
def package(tmp_path):
    for name, source in SOURCES.items():
        path = tmp_path / "demo" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
    return tmp_path / "demo"


def run_package(package, **variables):
    variables |= {"NUMBA_CACHE_DIR": str(package.parent / "cache"), "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-B", "-c", "import demo.main; demo.main.run()"]
    result = subprocess.run(command, cwd=package.parent, env=os.environ | variables, capture_output=True, text=True)
    return result.stdout + result.stderr


def test_kernels_are_recompiled_only_when_code_that_they_inline_changes(package):
    assert run_package(package) == "compiled 1 1"
    (package / "unrelated.py").write_text("INCREMENT = 3\n")
    assert run_package(package) == "1 1"
    (package / "constants.py").write_text("INCREMENT = 2\n")
    assert run_package(package) == "compiled 2 2"


def test_empty_and_corrupt_cache_files_are_replaced(package):
    run_package(package)
    empty_path, corrupt_path = (package.parent / "cache").rglob("*increment*.kernel")
    empty_path.write_bytes(b"")
    contents = bytearray(corrupt_path.read_bytes())
    contents[500:1500] = bytes(1000)
    corrupt_path.write_bytes(contents)
    assert run_package(package) == "compiled 1 1"
    assert run_package(package) == "1 1"


def test_numba_disable_jit_is_named_as_the_cause(package):
    last_line = run_package(package, NUMBA_DISABLE_JIT="1").splitlines()[-1]
    assert last_line.startswith("bgmix.errors.DeviceError")
    assert "NUMBA_DISABLE_JIT" in last_line


@pytest.mark.parametrize(
    ("module", "dependency"),
    [("bgmix.compute.cpu_kernels", "compute/simd_lowering.py"), ("bgmix.model.classic.batch_em", "compute/simd.py")],
)
def test_the_digest_covers_the_simd_primitives(module, dependency):
    __import__(module)
    paths = source_digest.read_sources(module)
    assert Path(source_digest.__file__).parents[1] / dependency in paths
