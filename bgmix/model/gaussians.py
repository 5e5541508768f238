"""A pixel's K Gaussians in 16-bit fixed point: the layout, and the parts of online EM that the methods share.

The state is laid out as [component][block][field][lane]. A block whose pixels all match their dominant (first)
component thus touches no other component's memory, and memory traffic limits the speed on large frames. The weights
of the trailing components are then left unchanged: they are relative, and sum to 1 minus the dominant weight.
"""

from typing import NamedTuple

import numpy as np

from bgmix.compute.simd import (
    LANE_COUNT,
    ONE,
    ZERO,
    BoolLanes,
    Buffer,
    FloatLanes,
    any_lane,
    broadcast,
    device_function,
    f32,
    load,
    load_int16,
    maximum,
    pad_to_blocks,
    prefetch,
    store,
    where,
    where_int16,
)
from bgmix.model.base import Component

WEIGHT, VARIANCE = 0, LANE_COUNT
"""The offsets of these fields in a component. Each method adds its own after them."""

WEIGHT_SCALE, VARIANCE_SCALE, MEAN_SCALE = f32(32768), f32(16), f32(128)
"""Fixed-point scales: the stored value of a weight of 1, of one squared level, and of one level."""

_PREFETCH_DISTANCE = 2048  # elements


class Layout(NamedTuple):
    """The two tuples put their lengths into the Numba type, so that the compiler unrolls loops over them."""

    components: tuple[int, ...]
    fields: tuple[int, ...]
    pitch: int  # pixels in a row, in whole blocks
    stride: int  # from one component to the next

    @classmethod
    def create(cls, components: int, fields: int, rows: int, columns: int) -> Layout:
        return cls((0,) * components, (0,) * fields, pad_to_blocks(columns), rows * pad_to_blocks(columns) * fields)

    @property
    def size(self) -> int:
        return len(self.components) * self.stride

    def get_blocks(self, state: np.ndarray) -> np.ndarray:
        return state.reshape(len(self.components), -1, len(self.fields), LANE_COUNT)

    def get_field(self, state: np.ndarray, offset: int) -> np.ndarray:
        """Return one field of the dominant component, as an image with padded rows."""
        return self.get_blocks(state)[0, :, offset // LANE_COUNT].reshape(-1, self.pitch)

    def get_pixel(self, state: np.ndarray, y: int, x: int) -> np.ndarray:
        """Return one pixel's stored values, as components by fields."""
        block, lane = divmod(y * self.pitch + x, LANE_COUNT)
        return self.get_blocks(state)[:, block, :, lane]


def get_dither(update_count: int) -> float:
    """Return the offset to add before rounding down, in place of 0.5.

    It covers 0 to 1 uniformly over time, so that updates smaller than one fixed-point step accumulate.
    """
    return f32((update_count * 79 % 128 + 0.5) / 128)


@device_function
def get_offset(layout: Layout, y: int, x: int) -> int:
    """Return the offset of the pixel's dominant component."""
    lane = x & (LANE_COUNT - 1)
    return (y * layout.pitch + x - lane) * len(layout.fields) + lane


@device_function
def prefetch_ahead(state: Buffer, offset: int, layout: Layout) -> None:
    """Prefetch the dominant components of a later block. On large frames, latency exceeds the arithmetic."""
    for field in range(len(layout.fields)):
        prefetch(state, offset + _PREFETCH_DISTANCE + field * LANE_COUNT)


@device_function
def load_weight(state: Buffer, offset: int) -> FloatLanes:
    return load(state, offset) * (ONE / WEIGHT_SCALE)


@device_function
def load_variance(state: Buffer, offset: int) -> FloatLanes:
    return load(state, offset) * (ONE / VARIANCE_SCALE)


@device_function
def load_mean(state: Buffer, offset: int) -> FloatLanes:
    return load(state, offset) * (ONE / MEAN_SCALE)


@device_function
def move_toward(state: Buffer, offset: int, target: FloatLanes, rate: FloatLanes, dither: float) -> None:
    """Move a stored value toward the fixed-point `target` at `rate`: the online form of EM's M-step."""
    previous = load(state, offset)
    store(state, offset, previous + rate * (target - previous) + dither)


@device_function
def get_trailing_scale(state: Buffer, offset: int, layout: Layout) -> FloatLanes:
    """Return the factor from the stored weights of the trailing components to their true weights."""
    total = broadcast(ZERO)
    for k in range(1, len(layout.components)):
        total += load(state, offset + k * layout.stride)
    return (ONE - load_weight(state, offset)) / maximum(total, ONE)


@device_function
def update_weights(
    state: Buffer,
    offset: int,
    layout: Layout,
    scale: FloatLanes,
    matched_index: FloatLanes,
    is_unmatched: BoolLanes,
    rate: FloatLanes,
    dither: float,
) -> None:
    """Move the matched component's weight toward 1 and the others toward 0. A new component starts at `rate`."""
    for k in range(len(layout.components)):
        component_offset = offset + k * layout.stride
        decayed = (ONE - rate) * load(state, component_offset) * (scale * WEIGHT_SCALE if k else broadcast(ONE))
        reinforced = maximum(where(is_unmatched, ZERO, decayed) + rate * WEIGHT_SCALE, ONE)
        store(state, component_offset, where((matched_index == f32(k)) & (rate > ZERO), reinforced, decayed) + dither)


@device_function
def sort_components(
    state: Buffer, offset: int, layout: Layout, rank_field: int, min_variance: float, movable: BoolLanes
) -> None:
    """Run one bubble-sort pass by weight/σ, from the last component to the first, in the `movable` lanes."""
    for k in range(len(layout.components) - 1, 0, -1):
        lower = offset + k * layout.stride
        upper = lower - layout.stride
        lower_weight, upper_weight = load(state, lower + rank_field), load(state, upper + rank_field)
        should_swap = movable & (
            lower_weight * lower_weight * maximum(load_variance(state, upper + VARIANCE), min_variance)
            > upper_weight * upper_weight * maximum(load_variance(state, lower + VARIANCE), min_variance)
        )
        if any_lane(should_swap):
            for field in range(len(layout.fields)):
                swap_where(state, lower + field * LANE_COUNT, upper + field * LANE_COUNT, should_swap)


@device_function
def swap_where(state: Buffer, first: int, second: int, condition: BoolLanes) -> None:
    a, b = load_int16(state, first), load_int16(state, second)
    store(state, first, where_int16(condition, b, a))
    store(state, second, where_int16(condition, a, b))


def _decode_weights(stored: np.ndarray) -> np.ndarray:
    """Return one pixel's true weights from their stored values."""
    dominant_weight = stored[0] / float(WEIGHT_SCALE)
    return np.array([dominant_weight, *(stored[1:] * (1 - dominant_weight) / max(stored[1:].sum(), 1))])


def decode_components(
    stored: np.ndarray, means: np.ndarray, background_fraction: float, rank_field: int = WEIGHT
) -> list[Component]:
    """Return one pixel's components that are in use, from its stored values and its means in levels."""
    ranking = _decode_weights(stored[:, rank_field // LANE_COUNT])
    is_background = np.cumsum(ranking) - ranking <= background_fraction
    sigmas = np.sqrt(stored[:, VARIANCE // LANE_COUNT] / VARIANCE_SCALE)
    columns = _decode_weights(stored[:, 0]).tolist(), means.tolist(), sigmas.tolist(), is_background.tolist()
    return [
        Component(weight, tuple(mean), sigma, flag) for weight, mean, sigma, flag in zip(*columns, strict=True) if sigma
    ]
