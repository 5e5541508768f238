"""Device functions as CPU kernels: machine code that `thread_pool.launch` calls for a range of rows or indices."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types

import bgmix.compute.simd_image_lowering  # noqa: F401  (registers the vector operations with Numba)
from bgmix.compute import numba_internals
from bgmix.compute.jit import get_cached_build, get_kernel_name
from bgmix.compute.numba_internals import unpack_arguments
from bgmix.compute.simd import LANE_COUNT


def create_block_loop(function: Callable[..., None]) -> Callable[..., int]:
    def run_rows(words: Any, top: int, bottom: int, columns: int) -> int:
        arguments = unpack_arguments(words)
        for y in range(top, bottom):
            for block in range((columns + LANE_COUNT - 1) // LANE_COUNT):
                function(y, block * LANE_COUNT, *arguments)
        return 0

    return run_rows


def create_band_loop(function: Callable[..., None]) -> Callable[..., int]:
    def run_bands(words: Any, start: int, end: int, columns: int) -> int:
        step_count, arguments = unpack_arguments(words)
        for band in range(start, end):
            for step in range(step_count):
                for block in range((columns + LANE_COUNT - 1) // LANE_COUNT):
                    function(band, step, block * LANE_COUNT, *arguments)
        return 0

    return run_bands


def create_index_loop(function: Callable[..., None]) -> Callable[..., int]:
    def run_indices(words: Any, start: int, end: int, _: int) -> int:
        arguments = unpack_arguments(words)
        for index in range(start, end):
            function(index, *arguments)
        return 0

    return run_indices


def load_entry_point(loop: Callable[..., int], function: Callable[..., Any], words_type: Any, variant: str) -> int:
    """Return the address of the machine code of `loop`, which is compiled or loaded from the disk cache."""
    loop.__qualname__ = get_kernel_name(function)
    parameter_types = words_type, types.int64, types.int64, types.int64
    key = variant, str(words_type), numba_internals.get_cpu_description()
    code = get_cached_build(loop, function, key, lambda: numba_internals.compile_entry_point(loop, parameter_types))
    return numba_internals.load_entry_point(code)


@cache
def get_entry_point(create_loop: Callable[..., Any], function: Callable[..., None], arguments_type: Any) -> int:
    return load_entry_point(create_loop(function), function, types.CPointer(arguments_type), create_loop.__name__)
