"""The GPU as a `Device`. It also accepts frames that are in GPU memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bgmix.compute.cores import get_default_thread_count
from bgmix.compute.cpu import Cpu
from bgmix.compute.cpu_graph import Graph
from bgmix.compute.cuda import driver
from bgmix.compute.cuda.kernels import get_band_kernel, get_block_kernel, get_index_kernel
from bgmix.compute.quantize import quantize_frame
from bgmix.compute.simd import HALF, ZERO, Buffer, device_function, f32, pad_to_blocks, primitive, where

_THREADS_PER_BLOCK = 128
_THREADS_PER_BAND = 512
_MAX_GRID_HEIGHT = 65535


@primitive
def _get_value(frame: Buffer, y: int, x: int, channel: int) -> Any:
    if frame.ndim == 2:
        return frame[y, x]
    return frame[y, x, channel]


@device_function
def copy_rows(y: int, x: int, frame: Buffer, spacing: int, rows: Buffer) -> None:
    if x < rows.shape[1]:
        for channel in range(rows.shape[2]):
            rows[y, x, channel] = _get_value(frame, y * spacing, x, channel)


@device_function
def quantize_pixel(y: int, x: int, frame: Buffer, offset: float, scale: float, levels: Buffer) -> None:
    if x < levels.shape[1]:
        for channel in range(levels.shape[2]):
            level = f32((_get_value(frame, y, x, channel) - offset) * scale) + HALF
            levels[y, x, channel] = where(level > f32(255), f32(255), where(level > ZERO, level, ZERO))


class Cuda:
    """`Device` documents each method."""

    def __init__(self, thread_count: int | None) -> None:
        self._uploader = driver.Uploader(thread_count or get_default_thread_count())
        self.host = Cpu(1)

    def allocate(self, size: int, dtype: DTypeLike) -> Buffer:
        buffer = driver.allocate(size, dtype)
        driver.clear(buffer)
        return buffer

    def allocate_mask(self, rows: int, columns: int) -> Buffer:
        return driver.acquire_buffer((rows, columns), np.uint8)

    def upload(self, image: np.ndarray) -> Buffer:
        return self._uploader.upload(image)

    def download(self, buffer: Buffer) -> np.ndarray:
        return buffer.copy_to_host()

    def copy_into(self, buffer: Buffer, values: np.ndarray) -> None:
        buffer.copy_to_device(values)

    def clear(self, buffer: Buffer) -> None:
        driver.clear(buffer)

    def for_each_index(self, function: Callable[..., None], count: int, *arguments: Any, cost: int = 0) -> None:
        # The indices are few and their branches diverge, so each has a thread block of its own.
        driver.launch(get_index_kernel(function), function, (count, 1), 1, count, arguments)

    def for_each_block(
        self, function: Callable[..., None], rows: int, columns: int, *arguments: Any, cost: int = 1
    ) -> None:
        columns = pad_to_blocks(columns)  # the padding is processed as on the CPU, so that saved models are portable
        grid = -(-columns // _THREADS_PER_BLOCK), min(rows, _MAX_GRID_HEIGHT)
        if rows:
            driver.launch(get_block_kernel(function), function, grid, _THREADS_PER_BLOCK, rows, columns, arguments)

    def for_each_band(
        self, function: Callable[..., None], band_count: int, step_count: int, columns: int, *arguments: Any
    ) -> None:
        kernel, columns = get_band_kernel(function), pad_to_blocks(columns)
        driver.launch(kernel, function, (band_count, 1), _THREADS_PER_BAND, band_count, step_count, columns, arguments)

    def run_graph(self, graph: Graph, function: Callable[[], None], inputs: tuple[Any, ...], *options: Any) -> None:
        function()

    def import_frame(self, frame: Any) -> Any:
        interface = getattr(frame, "__cuda_array_interface__", None)
        return frame if interface is None else driver.import_array(frame, interface)

    def is_array(self, frame: Any) -> bool:
        return isinstance(frame, np.ndarray | driver.Array)

    def sample_rows(self, frame: Any, spacing: int) -> np.ndarray:
        if not isinstance(frame, driver.Array):
            return frame[::spacing]
        height, width = frame.shape[:2]
        rows = driver.acquire_buffer((-(-height // spacing), width, frame.size // (height * width)), frame.dtype)
        self.for_each_block(copy_rows, rows.shape[0], width, frame, spacing, rows)
        return self.download(rows)

    def quantize(self, frame: Any, offset: float, scale: float) -> Buffer:
        if not isinstance(frame, driver.Array):
            return self.upload(quantize_frame(frame, offset, scale))
        height, width = frame.shape[:2]
        is_color = frame.shape[2:] in ((3,), (4,))
        shape = (height, width, 3) if is_color else (height, width)
        if frame.dtype == np.uint8 and frame.shape == shape and frame.contiguous:
            return frame
        levels = driver.acquire_buffer((height, width, 3 if is_color else 1), np.uint8)
        float_type = np.float32 if np.can_cast(frame.dtype, np.float32) else np.float64
        self.for_each_block(quantize_pixel, height, width, frame, float_type(offset), float_type(scale), levels)
        return levels.reshape(*shape)

    def export_mask(self, mask: Buffer, frame: Any) -> Any:
        if not isinstance(frame, driver.Array):
            return self.download(mask)
        driver.release_array(frame)
        return mask
