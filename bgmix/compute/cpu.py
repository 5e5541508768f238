"""The CPU as a `Device`: SIMD lanes along a row, and ranges of rows on threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bgmix.compute import thread_pool
from bgmix.compute.arguments import ArgumentLayout, get_numba_type
from bgmix.compute.cores import get_default_thread_count
from bgmix.compute.cpu_graph import Graph, Job, Recorder, Recording, Step
from bgmix.compute.cpu_kernels import create_band_loop, create_block_loop, create_index_loop, get_entry_point
from bgmix.compute.jit import require_compiler
from bgmix.compute.quantize import quantize_frame
from bgmix.compute.simd import CACHE_LINE_BYTES, Buffer

_MIN_PIXELS_PER_THREAD = 16_000  # for fewer, the transfer of cache lines costs more than a thread saves
_PIXELS_PER_TASK = 16_000
_MAX_VARIANTS = 16

# For each loop and device function: the layouts of the arguments that it was called with, and their entry points.
_variants: dict[tuple[Any, Any], list[tuple[ArgumentLayout, int]]] = {}


def _create_job(rows: int, columns: int, cost: int) -> Job:
    row_cost = columns * cost or 1
    return rows, columns, _PIXELS_PER_TASK // row_cost + 1, min(rows * row_cost // _MIN_PIXELS_PER_THREAD, rows) or 1


def _check_result(result: int, function: Callable[..., None]) -> None:
    if result == thread_pool.KERNEL_RAISED:
        raise RuntimeError(f"the kernel {function.__name__} raised an exception")


class Cpu:
    """`Device` documents the methods that every device has."""

    def __init__(self, thread_count: int | None) -> None:
        require_compiler()
        self._thread_count = thread_count and min(thread_count, thread_pool.MAX_THREADS)
        self._recorder: Recorder | None = None

    @property
    def host(self) -> Cpu:
        return self

    def allocate(self, size: int, dtype: DTypeLike) -> Buffer:
        byte_count = size * np.dtype(dtype).itemsize
        memory = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
        start = -memory.ctypes.data % CACHE_LINE_BYTES  # aligned, so that no block straddles two cache lines
        return memory[start : start + byte_count].view(dtype)

    def allocate_mask(self, rows: int, columns: int) -> Buffer:
        return np.empty((rows, columns), np.uint8)

    def upload(self, image: np.ndarray) -> Buffer:
        view = np.ascontiguousarray(image).view()
        view.flags.writeable = False  # one compiled variant then serves every caller
        return view

    def download(self, buffer: Buffer) -> np.ndarray:
        return buffer

    def copy_into(self, buffer: Buffer, values: np.ndarray) -> None:
        buffer[:] = values

    def clear(self, buffer: Buffer) -> None:
        buffer[:] = 0

    def for_each_index(self, function: Callable[..., None], count: int, *arguments: Any, cost: int = 0) -> None:
        job = _create_job(count, 1, cost) if cost else (count, 0, count + 1, 1)
        self._launch(create_index_loop, function, arguments, job)

    def for_each_block(
        self, function: Callable[..., None], rows: int, columns: int, *arguments: Any, cost: int = 1
    ) -> None:
        self._launch(create_block_loop, function, arguments, _create_job(rows, columns, cost))

    def for_each_band(
        self, function: Callable[..., None], band_count: int, step_count: int, columns: int, *arguments: Any
    ) -> None:
        job = _create_job(band_count, columns, step_count)
        self._launch(create_band_loop, function, (step_count, arguments), job)

    def run_graph(self, graph: Graph, function: Callable[[], None], inputs: tuple[Any, ...], *options: Any) -> None:
        key, pool = (function.__code__, options), thread_pool.pool.address
        for recording in graph.get(key, ()):
            arguments = pool, recording.table_address, self._start_threads(recording.max_threads), *inputs
            result = thread_pool.launch(pool, recording.layout.address, id(arguments), *recording.launch_arguments)
            if result == thread_pool.COMPLETED:
                return
            _check_result(result, function)
        self._recorder = recorder = Recorder()
        try:
            function()
        finally:
            self._recorder = None
        if recorder.is_complete:
            graph.setdefault(key, []).append(Recording(recorder, inputs))

    def read_fields[Fields: tuple[Any, ...]](self, tuple_type: Callable[..., Fields], fields: np.ndarray) -> Fields:
        """Return a kernel's result as an argument for later kernels. `fields` has one element in each 8 bytes."""
        value = tuple_type(*fields)
        if self._recorder:
            self._recorder.variables.append((value, fields))
        return value

    def read_exit_flag(self, flag: np.ndarray) -> bool:
        """Return whether an int64 is set. If so, the function of `run_graph` must return, as a replay does."""
        if self._recorder:
            self._recorder.steps.append(Step(flag))
            self._recorder.is_complete &= not flag[0]
        return bool(flag[0])

    def _start_threads(self, max_threads: int) -> int:
        """Return how many threads to use."""
        if max_threads == 1 or self._thread_count == 1:
            return 1
        thread_count = min(max_threads, self._thread_count or get_default_thread_count())
        thread_pool.pool.start_workers(thread_count - 1)
        return thread_count

    def _launch(self, create_loop: Any, function: Any, arguments: tuple[Any, ...], job: Job) -> None:
        key, pool, recorder = (create_loop, function), thread_pool.pool.address, self._recorder
        rows, columns, task_rows, max_threads = job
        thread_count = self._start_threads(max_threads)
        words = recorder.words_address if recorder else 0
        for layout, entry_point in (variants := _variants.get(key, [])):
            result = thread_pool.launch(
                pool, layout.address, id(arguments), words, entry_point, rows, columns, task_rows, thread_count
            )
            if result == thread_pool.COMPLETED:
                if recorder:
                    recorder.add_launch(arguments, layout, entry_point, job)
                return
            _check_result(result, function)
        variant = ArgumentLayout(arguments), get_entry_point(create_loop, function, get_numba_type(arguments))
        _variants[key] = [variant, *variants[:_MAX_VARIANTS]]
        self._launch(create_loop, function, arguments, job)

    def import_frame(self, frame: Any) -> Any:
        return frame

    def is_array(self, frame: Any) -> bool:
        return isinstance(frame, np.ndarray)

    def sample_rows(self, frame: np.ndarray, spacing: int) -> np.ndarray:
        return frame[::spacing]

    def quantize(self, frame: np.ndarray, offset: float, scale: float) -> Buffer:
        return self.upload(quantize_frame(frame, offset, scale))

    def export_mask(self, mask: Buffer, frame: np.ndarray) -> np.ndarray:
        return mask
