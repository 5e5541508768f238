"""Memory, streams and launches through the CUDA driver, all on the default stream.

Numba compiles the kernels and owns the memory, but its launches and arrays cost ten times as long as these kernels.
"""

import math
import threading
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda, from_dtype, types
from numpy.typing import DTypeLike

from bgmix.compute.arguments import ArgumentLayout, get_numba_type, try_pack_arguments
from bgmix.compute.cpu import Cpu
from bgmix.compute.jit import get_cached_build
from bgmix.compute.simd import Buffer, device_function
from bgmix.errors import DeviceError, InputError

_DEFAULT_STREAM_HANDLE = 1  # in both the driver and the array interface
_DEFAULT_STREAM = driver.CUstream(_DEFAULT_STREAM_HANDLE)
_MIN_STAGED_BYTES = 1 << 20
_STAGING_PAGE_BYTES = 1 << 14
_STAGING_CHUNK_BYTES = 1 << 21  # each is transferred while the next is copied
_thread_state = threading.local()


def _call(function: Any, *arguments: Any) -> Any:
    if not hasattr(_thread_state, "context"):
        _thread_state.context = cuda.current_context()  # which also binds it to this thread
    result = function(*arguments)
    if result[0]:
        raise DeviceError(f"the GPU failed: {result[0].name}")
    return result[-1]


class Array:
    """An array on the GPU. Libraries wrap it without a copy through `__cuda_array_interface__`."""

    def __init__(self, owner: Any, address: int, shape: tuple[int, ...], dtype: DTypeLike, strides: Any = None) -> None:
        self._owner = owner
        self.address = address
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.size = math.prod(shape)
        self.nbytes = self.size * self.dtype.itemsize
        dense_strides = _get_dense_strides(shape, self.dtype.itemsize)
        self.contiguous = strides is None or tuple(strides) == dense_strides
        self.producer_stream: int | None = None
        """The stream of an imported array, unless that is the default stream."""
        numba_type = _get_array_type(self.dtype, len(shape), self.contiguous)
        fields = 0, 0, self.size, self.dtype.itemsize, address, *shape, *(strides or dense_strides)
        self.kernel_argument = numba_type, *map(int, fields)
        """See `bgmix.compute.arguments`."""

    def __getitem__(self, index: slice) -> Array:
        """Return a range of a flat array."""
        start, stop, _ = index.indices(self.size)
        return Array(self._owner, self.address + start * self.dtype.itemsize, (stop - start,), self.dtype)

    def reshape(self, *shape: int) -> Array:
        return Array(self._owner, self.address, shape, self.dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address, False),
            "stream": _DEFAULT_STREAM_HANDLE,
            "version": 3,
        }

    def copy_to_host(self) -> np.ndarray:
        values = np.empty(self.shape, self.dtype)
        _call(driver.cuMemcpyDtoH, values.ctypes.data, self.address, self.nbytes)
        return values

    def copy_to_device(self, values: np.ndarray) -> None:
        values = np.ascontiguousarray(values)
        _call(driver.cuMemcpyHtoD, self.address, values.ctypes.data, self.nbytes)


@lru_cache
def _get_dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@lru_cache
def _get_array_type(dtype: np.dtype[Any], ndim: int, is_contiguous: bool) -> Any:
    if dtype.kind not in "buifV" or not dtype.isnative:
        raise InputError(f"a frame on the GPU must hold integers or floats in native byte order, not {dtype}")
    return types.Array(from_dtype(dtype), ndim, "C" if is_contiguous else "A")


@lru_cache(8)
def _get_free_blocks(byte_count: int) -> deque[Any]:
    return deque(maxlen=4)


def _allocate_block(byte_count: int) -> tuple[Any, int]:
    try:
        block = cuda.device_array(max(byte_count, 1), np.uint8)
    except cuda.cudadrv.driver.CudaAPIError as error:
        raise DeviceError(f"the GPU cannot allocate {byte_count:,} more bytes: {error}") from None
    return block, block.__cuda_array_interface__["data"][0]


class _PooledBlock:
    """Memory that is reused once nothing refers to it. The stream orders the two uses."""

    def __init__(self, free_blocks: deque[Any], block: Any) -> None:
        self._free_blocks = free_blocks
        self._block = block

    def __del__(self) -> None:
        self._free_blocks.append(self._block)


def allocate(size: int, dtype: DTypeLike) -> Array:
    """Return a long-lived flat array."""
    return Array(*_allocate_block(size * np.dtype(dtype).itemsize), (size,), dtype)


def acquire_buffer(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an array from a pool, for one frame."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    free_blocks = _get_free_blocks(byte_count)
    try:
        block = free_blocks.pop()
    except IndexError:
        block = _allocate_block(byte_count)
    return Array(_PooledBlock(free_blocks, block), block[1], shape, dtype)


def clear(array: Array) -> None:
    _call(driver.cuMemsetD8Async, array.address, 0, array.nbytes, _DEFAULT_STREAM)


def import_array(frame: Any, interface: dict[str, Any]) -> Array:
    """Return a view of another library's array. Later kernels wait for the work that is queued on its stream."""
    address = interface["data"][0]
    if address:
        attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        ordinal = _call(driver.cuPointerGetAttribute, attribute, address)
        if ordinal != (expected := _thread_state.context.device.id):
            raise InputError(f"the frame is on GPU {ordinal}, but the model is on GPU {expected}")
    array = Array(frame, address, tuple(interface["shape"]), interface["typestr"], interface.get("strides"))
    if interface.get("stream") not in (None, _DEFAULT_STREAM_HANDLE):
        array.producer_stream = interface["stream"]
        _wait_for_stream(_DEFAULT_STREAM_HANDLE, interface["stream"])
    return array


def release_array(array: Array) -> None:
    """Make an imported array's stream wait for the queued kernels, so that it cannot overwrite what they read."""
    if array.producer_stream is not None:
        _wait_for_stream(array.producer_stream, _DEFAULT_STREAM_HANDLE)


def _wait_for_stream(waiting_stream: int, stream: int) -> None:
    """Make later work on `waiting_stream` wait for the work now queued on `stream`. The host does not wait."""
    event = _call(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
    _call(driver.cuEventRecord, event, stream)
    _call(driver.cuStreamWaitEvent, waiting_stream, event, 0)
    _call(driver.cuEventDestroy, event)


@device_function
def copy_page(page: int, _: int, source: Buffer, target: Buffer) -> None:
    start = page * _STAGING_PAGE_BYTES
    source_page = source[start : start + _STAGING_PAGE_BYTES]
    target_page = target[start : start + _STAGING_PAGE_BYTES]
    for index in range(source_page.size):
        target_page[index] = source_page[index]


class Uploader:
    """Stages pageable arrays in page-locked memory on several threads. The driver does that on one, and slowly."""

    def __init__(self, thread_count: int) -> None:
        self._cpu = Cpu(thread_count) if thread_count > 1 else None
        self._staging = np.empty(0, np.uint8)

    def upload(self, image: np.ndarray) -> Array:
        image = np.ascontiguousarray(image)
        target = acquire_buffer(image.shape, image.dtype)
        if self._cpu is None or image.nbytes < _MIN_STAGED_BYTES or _is_page_locked(image):
            target.copy_to_device(image)
            return target
        _call(driver.cuStreamSynchronize, _DEFAULT_STREAM)  # the previous upload has left the staging buffer
        if self._staging.size < image.nbytes:
            self._staging = np.asarray(cuda.pinned_array(image.nbytes, np.uint8))
        source = self._cpu.upload(image.reshape(-1).view(np.uint8))
        for start in range(0, source.size, _STAGING_CHUNK_BYTES):
            chunk = source[start : start + _STAGING_CHUNK_BYTES]
            staged = self._staging[start : start + chunk.size]
            page_count = -(-chunk.size // _STAGING_PAGE_BYTES)
            self._cpu.for_each_block(copy_page, page_count, 1, chunk, staged, cost=_STAGING_PAGE_BYTES // 8)
            _call(driver.cuMemcpyHtoDAsync, target.address + start, staged.ctypes.data, chunk.size, _DEFAULT_STREAM)
        return target


def _is_page_locked(image: np.ndarray) -> bool:
    return not driver.cuMemHostGetFlags(image.ctypes.data)[0]


class _LoadedKernel:
    """A kernel compiled for one layout of arguments, and the memory for its parameters."""

    def __init__(self, kernel: Any, function: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        self._layout = ArgumentLayout(arguments)
        signature = get_numba_type(arguments)

        def build() -> tuple[bytes, str]:
            compiled = kernel.compile(tuple(signature))
            return compiled.library.get_cubin().code, compiled.entry_name

        variant = str(signature), tuple(cuda.get_current_device().compute_capability), version("numba-cuda")
        cubin, name = get_cached_build(kernel.py_func, function, variant, build)
        self._function = _call(driver.cuModuleGetFunction, _call(driver.cuModuleLoadData, cubin), name.encode())
        self._lock = threading.Lock()
        self._words = np.zeros(self._layout.word_count, np.int64)
        self._words_address = self._words.ctypes.data
        self._pointers = self._words_address + self._words.itemsize * np.arange(self._words.size, dtype=np.int64)
        self._pointers_address = self._pointers.ctypes.data

    def try_launch(self, grid: tuple[int, int], block_size: int, arguments: tuple[Any, ...]) -> bool:
        """Launch the kernel if `arguments` has its layout, and return whether it did."""
        with self._lock:
            if not try_pack_arguments(self._layout.address, id(arguments), self._words_address):
                return False
            dimensions = *grid, 1, block_size, 1, 1
            _call(driver.cuLaunchKernel, self._function, *dimensions, 0, _DEFAULT_STREAM, self._pointers_address, 0)
        return True


_variants: dict[Any, list[_LoadedKernel]] = {}


def launch(kernel: Any, function: Callable[..., None], grid: tuple[int, int], block_size: int, *arguments: Any) -> None:
    """Queue `kernel`, which is a loop over the device function `function`."""
    variants = _variants.setdefault(kernel, [])
    for variant in variants:
        if variant.try_launch(grid, block_size, arguments):
            return
    variant = _LoadedKernel(kernel, function, arguments)
    variants.append(variant)
    variant.try_launch(grid, block_size, arguments)
