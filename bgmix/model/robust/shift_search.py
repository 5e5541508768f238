"""The camera's translation: every dx is tried, and dy is found by logarithmic search (Jain and Jain, 1981)."""

from typing import NamedTuple

import numpy as np

from bgmix.compute.cpu_graph import Graph
from bgmix.compute.device import Device
from bgmix.compute.simd import (
    LANE_COUNT,
    Buffer,
    absolute,
    broadcast_int16,
    device_function,
    minimum,
    pad_to_blocks,
    store,
    to_fixed,
)
from bgmix.model.image import Image, load_luma, prefetch_pixel
from bgmix.model.robust.parameters import MAX_SHIFTED_RESIDUAL_RATIO, MAX_STEADY_STEP, RESIDUAL_CAP
from bgmix.model.robust.sample_grid import EXPECTED, IS_BACKGROUND, PREFETCH_SAMPLES, SAMPLE_COUNT, SampleGrid

_SMALL_SHIFT = 2  # pixels; the search goes further only if a shift this small, or the previous one, is an improvement
_NEARBY_DYS = tuple(range(-_SMALL_SHIFT, _SMALL_SHIFT + 1))
_MAX_ROWS = len(_NEARBY_DYS) + 1
_RESIDUAL, _DX, _DY, _UNSHIFTED_RESIDUAL, _RESULT_COUNT = range(5)


class Query(NamedTuple):
    gain: float
    previous_dx: int
    max_dx: int


class Progress(NamedTuple):
    """Host arrays."""

    best: np.ndarray
    dys: np.ndarray  # of the next round
    is_unshifted: np.ndarray


@device_function
def evaluate_shifts(
    row: int, x: int, samples: SampleGrid, image: Image, query: Query, dys: tuple[int, ...], residuals: Buffer
) -> None:
    """Store the total truncated luma residuals of the translations by `x - query.max_dx` and `dys[row]`."""
    values, max_dx, dy = samples.values, query.max_dx, dys[row]
    total = broadcast_int16(0)
    for index in range(0, SAMPLE_COUNT, 2):  # half of the samples suffice
        later = min(index + PREFETCH_SAMPLES, SAMPLE_COUNT - 2)
        for offset in range(0, LANE_COUNT + 1, LANE_COUNT // 2):
            prefetch_pixel(image, samples.ys[later] + dy, samples.xs[later] - max_dx + x + offset)
        left = samples.xs[index] - max_dx
        if values[IS_BACKGROUND + index] and 0 <= left < image.pixels.shape[1] - 2 * max_dx:
            luma = load_luma(image, samples.ys[index] + dy, left + x)
            total += minimum(absolute(luma - to_fixed(query.gain * values[EXPECTED + index], 1)), RESIDUAL_CAP)
    store(residuals, row * (residuals.size // _MAX_ROWS) + x, total)


@device_function
def select_shift(
    _: int, residuals: np.ndarray, query: Query, dys: tuple[int, ...], row_count: int, stride: int, progress: Progress
) -> None:
    """Keep the best shift so far, and choose the next round's rows at `stride` from it."""
    best, max_dx, pitch = progress.best, query.max_dx, residuals.size // _MAX_ROWS
    is_first_round = row_count > 2
    if is_first_round:
        best[_RESIDUAL] = best[_UNSHIFTED_RESIDUAL] = residuals[_SMALL_SHIFT * pitch + max_dx]
        best[_DX] = best[_DY] = 0
        progress.is_unshifted[0] = 1
    for row in range(row_count):
        for dx in range(-max_dx, max_dx + 1):
            residual = residuals[row * pitch + max_dx + dx]
            if residual < best[_RESIDUAL]:
                best[_RESIDUAL], best[_DX], best[_DY] = residual, dx, dys[row]
            is_likely = dx == query.previous_dx if row == _MAX_ROWS - 1 else abs(dx) <= _SMALL_SHIFT
            if is_likely and residual < best[_UNSHIFTED_RESIDUAL]:
                progress.is_unshifted[0] = 0
    progress.dys[0], progress.dys[1] = max(best[_DY] - stride, -max_dx), min(best[_DY] + stride, max_dx)


class ShiftSearch:
    def __init__(self, device: Device, samples: SampleGrid, limit: int) -> None:
        self._device = device
        self._samples = samples
        self._limit = limit
        self._residuals = device.allocate(_MAX_ROWS * pad_to_blocks(2 * limit + 1), np.int16)
        self._progress = Progress(*(np.zeros(size, np.int64) for size in (_RESULT_COUNT, _MAX_ROWS, 1)))
        self._graph: Graph = {}

    def find_shift(self, image: Image, gain: float, previous_dx: int, previous_dy: int) -> tuple[int, int]:
        """Return the translation with the smallest residual, if that is clearly below the residual of (0, 0)."""
        limit, progress = self._limit, self._progress
        if limit < _SMALL_SHIFT or max(abs(previous_dx), abs(previous_dy)) > limit:  # a thin frame, or a corrupt model
            return 0, 0
        dys = *_NEARBY_DYS, previous_dy
        if not (previous_dx or previous_dy):  # then most searches end here, so only one block of shifts is evaluated
            self._run_round(image, Query(gain, 0, _SMALL_SHIFT), dys, len(_NEARBY_DYS), 0)
            if progress.is_unshifted[0]:
                return 0, 0
        query = Query(gain, previous_dx, limit)
        self._device.run_graph(self._graph, lambda: self._run_rounds(image, query, dys), (image, query, dys))
        residual, dx, dy, unshifted_residual = progress.best.tolist()
        if progress.is_unshifted[0] or residual >= MAX_SHIFTED_RESIDUAL_RATIO * unshifted_residual:
            return 0, 0
        # At the limit, the true minimum may lie beyond it. That still helps in a jolt, but would disguise a pan.
        is_steady = max(abs(dx - previous_dx), abs(dy - previous_dy)) <= MAX_STEADY_STEP
        return (0, 0) if is_steady and max(abs(dx), abs(dy)) == limit else (dx, dy)

    def _run_rounds(self, image: Image, query: Query, first_dys: tuple[int, ...]) -> None:
        host, stride = self._device.host, self._limit // 2
        self._run_round(image, query, first_dys, _MAX_ROWS, stride)
        if host.read_exit_flag(self._progress.is_unshifted):
            return
        while stride:
            stride = (stride + 1) // 2 if stride > 1 else 0
            dys = host.read_fields(lambda *fields: tuple(map(int, fields)), self._progress.dys)
            self._run_round(image, query, dys, 2, stride)

    def _run_round(self, image: Image, query: Query, dys: tuple[int, ...], row_count: int, next_stride: int) -> None:
        device, residuals = self._device, self._residuals
        device.for_each_block(
            evaluate_shifts, row_count, 2 * query.max_dx + 1, self._samples, image, query, dys, residuals
        )
        arguments = query, dys, row_count, next_stride, self._progress
        device.host.for_each_index(select_shift, 1, device.download(residuals), *arguments)
