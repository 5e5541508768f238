"""Device functions as CUDA kernels: one thread for each pixel, or for each index."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import cuda
from numba.cuda.extending import overload

from bgmix.compute import simd
from bgmix.compute.jit import get_kernel_name

_CUDA_IMPLEMENTATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    simd.atomic_add: lambda array, index, amount: cuda.atomic.add(array, index, amount),
    simd.atomic_min: lambda array, index, value: cuda.atomic.min(array, index, value),
    simd.count_set_bits: lambda bits: cuda.popc(bits),
    simd.count_trailing_zeros: lambda bits: cuda.ffs(bits) - 1,
}


@cache
def _register_overload(function: Callable[..., Any]) -> None:
    overload(function, strict=False)(lambda *arguments: _CUDA_IMPLEMENTATIONS.get(function, function))


def _create_kernel(loop: Callable[..., None], function: Callable[..., None]) -> Any:
    for callee in simd.DEVICE_FUNCTIONS:
        _register_overload(callee)
    loop.__qualname__ = get_kernel_name(function)
    return cuda.jit(loop)


@cache
def get_block_kernel(function: Callable[..., None]) -> Any:
    def run_pixels(rows: int, columns: int, arguments: tuple[Any, ...]) -> None:
        first_x, y = cuda.grid(2)
        x_stride, y_stride = cuda.gridsize(2)
        while y < rows:  # `range` would divide to count its iterations, which costs more than a light function
            x = first_x
            while x < columns:
                function(y, x, *arguments)
                x += x_stride
            y += y_stride

    return _create_kernel(run_pixels, function)


@cache
def get_band_kernel(function: Callable[..., None]) -> Any:
    def run_bands(band_count: int, step_count: int, columns: int, arguments: tuple[Any, ...]) -> None:
        band = cuda.blockIdx.x
        while band < band_count:
            for step in range(step_count):
                x = cuda.threadIdx.x
                while x < columns:
                    function(band, step, x, *arguments)
                    x += cuda.blockDim.x
                cuda.syncthreads()
            band += cuda.gridDim.x

    return _create_kernel(run_bands, function)


@cache
def get_index_kernel(function: Callable[..., None]) -> Any:
    def run_indices(count: int, arguments: tuple[Any, ...]) -> None:
        index = cuda.grid(1)
        while index < count:
            function(index, *arguments)
            index += cuda.gridsize(1)

    return _create_kernel(run_indices, function)
