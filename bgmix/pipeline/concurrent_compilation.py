"""On a cold kernel cache, a second process compiles the kernels that are needed last: those of blobs and tracks.

Numba compiles on one thread at a time, so only a process can use a second core. The result arrives through the disk
cache. If that process fails, this one compiles them itself, and reports any error.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, Popen

from bgmix.compute.cores import get_core_count
from bgmix.compute.jit import notify_on_compilation

# Collecting the compiler's objects, meanwhile and at exit, would take a tenth of the time.
_PROGRAM = "import gc, os; gc.disable(); import bgmix; {}; bgmix.Tracker().update([[0]]); os._exit(0)"
_ROBUST_MODULE = "bgmix.model.robust.method"

_processes: list[Popen[bytes]] = []


@contextmanager
def compile_concurrently() -> Iterator[None]:
    """For commands only: in an application that embeds Python, `sys.executable` may not be an interpreter."""
    try:
        with notify_on_compilation(_start_process):
            yield
    finally:
        while _processes:
            with _processes.pop() as process:
                process.kill()


def wait_for_concurrent_compilation() -> None:
    for process in _processes.copy():
        process.wait()


def _start_process() -> None:
    if get_core_count() > 1:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        is_robust = _ROBUST_MODULE in sys.modules  # a method is imported before its first kernel is compiled
        statement = f"import {_ROBUST_MODULE}; {_ROBUST_MODULE}.compile_blob_kernels()" if is_robust else "pass"
        command = [sys.executable, "-P", "-c", _PROGRAM.format(statement)]
        with suppress(OSError):
            _processes.append(Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, env=environment))
