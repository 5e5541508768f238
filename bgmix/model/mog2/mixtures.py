"""The memory layout of MOG2's components, and how a group of pixels reads, writes and reorders them.

A *slot* is the offset in `weights` of one component of a group. The next rank is `rank_stride` further on.
"""

from typing import NamedTuple

from bgmix.compute.numba_internals import tuple_setitem
from bgmix.compute.simd import ZERO, BoolLanes, Buffer, FloatLanes, Pixel, device_function
from bgmix.compute.simd_narrow import (
    GROUP_SIZE,
    any_lane,
    load,
    logical_not,
    prefetch,
    repeat_per_channel,
    store,
    where,
)


class Mixtures(NamedTuple):
    """Every weight decays in every frame, so weights are stored apart from the Gaussians, of which few are read."""

    counts: Buffer  # n: [pixel]
    weights: Buffer  # [rank][pixel], heaviest first
    gaussians: Buffer  # [rank][group][variance, then each channel's mean][lane]
    channels: tuple[int, ...]  # a tuple, so that its length is a compile-time constant
    ranks: int  # K
    rank_stride: int  # pixels in the plane of one rank, with padding
    pitch: int  # pixels in a row, padded to whole blocks


class Gaussian(NamedTuple):
    variance: FloatLanes
    mean: Pixel


@device_function
def load_channels(array: Buffer, offset: int, stride: int, mixtures: Mixtures) -> Pixel:
    values = repeat_per_channel(mixtures.channels, ZERO)
    for channel in range(len(values)):
        values = tuple_setitem(values, channel, load(array, offset + channel * stride))
    return values


@device_function
def get_gaussian_offset(mixtures: Mixtures, slot: int) -> int:
    return slot * (1 + len(mixtures.channels))


@device_function
def load_gaussian(mixtures: Mixtures, slot: int) -> Gaussian:
    offset = get_gaussian_offset(mixtures, slot)
    mean = load_channels(mixtures.gaussians, offset + GROUP_SIZE, GROUP_SIZE, mixtures)
    return Gaussian(load(mixtures.gaussians, offset), mean)


@device_function
def store_gaussian_where(condition: BoolLanes, mixtures: Mixtures, slot: int, new: Gaussian, old: Gaussian) -> None:
    offset = get_gaussian_offset(mixtures, slot)
    store(mixtures.gaussians, offset, where(condition, new.variance, old.variance))
    for channel in range(len(new.mean)):
        mean = where(condition, new.mean[channel], old.mean[channel])
        store(mixtures.gaussians, offset + (1 + channel) * GROUP_SIZE, mean)


@device_function
def prefetch_gaussian(mixtures: Mixtures, slot: int) -> None:
    offset = get_gaussian_offset(mixtures, slot)
    for field in range(1 + len(mixtures.channels)):
        prefetch(mixtures.gaussians, offset + field * GROUP_SIZE)


@device_function
def move_up(mixtures: Mixtures, first_slot: int, slot: int, is_moving: BoolLanes, weight: FloatLanes) -> None:
    """Move the component in `slot` past each preceding one that is no heavier than `weight`."""
    while slot > first_slot:
        previous_slot = slot - mixtures.rank_stride
        is_moving = is_moving & logical_not(weight < load(mixtures.weights, previous_slot))
        if not any_lane(is_moving):
            break
        swap_where(is_moving, mixtures.weights, slot, previous_slot)
        offset, previous_offset = get_gaussian_offset(mixtures, slot), get_gaussian_offset(mixtures, previous_slot)
        for field in range(1 + len(mixtures.channels)):
            swap_where(is_moving, mixtures.gaussians, offset + field * GROUP_SIZE, previous_offset + field * GROUP_SIZE)
        slot = previous_slot


@device_function
def swap_where(condition: BoolLanes, array: Buffer, first_index: int, second_index: int) -> None:
    first, second = load(array, first_index), load(array, second_index)
    store(array, first_index, where(condition, second, first))
    store(array, second_index, where(condition, first, second))
