"""MOG2's update rule (Zivkovic, ICPR 2004). Each block of pixels is processed in groups of GROUP_SIZE.

The arithmetic is float32 in OpenCV's order, so that the masks are the same. Each loop ends with the last component
that some pixel of the group needs, and means and variances are read only until all pixels have matched.

The hardware cannot predict which ranks a group reads, but its neighbors mostly read the same ones. So each group
prefetches its own ranks for the row below and for the next block, which halves the time.
"""

from typing import NamedTuple

from bgmix.compute import simd
from bgmix.compute.numba_internals import tuple_setitem
from bgmix.compute.simd import LANE_COUNT, ONE, ZERO, BoolLanes, Buffer, FloatLanes, Pixel, device_function, f32
from bgmix.compute.simd_narrow import (
    GROUP_SIZE,
    absolute,
    allocate_blocks,
    any_lane,
    broadcast,
    load,
    logical_not,
    maximum,
    minimum,
    prefetch,
    repeat_per_channel,
    store,
    where,
    zero_unless,
)
from bgmix.model.mog2.mixtures import (
    Gaussian,
    Mixtures,
    load_channels,
    load_gaussian,
    move_up,
    prefetch_gaussian,
    store_gaussian_where,
)

_FRAME_PREFETCH_DISTANCE = 256  # pixels
_EPSILON = f32(2**-23)
_FOREGROUND = f32(255)
_NO_RANK = f32(-1)
_ROUNDING_OFFSET = f32(2**23)  # a float32 this large has no fraction, so adding it rounds


class FrameParameters(NamedTuple):
    """The parameters for one frame, as float32."""

    rate: float  # α
    retention: float  # 1 - α
    prior_decay: float  # α·c: subtracted from each weight in each frame, and the minimum weight
    background_ratio: float  # B
    background_threshold: float  # Tb
    match_threshold: float  # Tg
    initial_variance: float
    min_variance: float
    max_variance: float
    detect_shadows: bool
    shadow_value: float
    min_shadow_ratio: float  # τ


class Group(NamedTuple):
    pixel: Pixel
    first_slot: int
    is_frozen: BoolLanes  # known foreground, whose model is not updated


@device_function
def get_squared_distance(mean: Pixel, pixel: Pixel) -> FloatLanes:
    total = broadcast(-ZERO)  # adding to -0 is the identity, so it is compiled away
    for channel in range(len(pixel)):
        total += (mean[channel] - pixel[channel]) * (mean[channel] - pixel[channel])
    return total


@device_function
def get_reciprocal(total: FloatLanes) -> FloatLanes:
    return zero_unless(absolute(total) > _EPSILON, ONE / total)


@device_function
def load_decayed_weight(mixtures: Mixtures, slot: int, parameters: FrameParameters) -> FloatLanes:
    prefetch(mixtures.weights, slot + mixtures.pitch)
    return parameters.retention * load(mixtures.weights, slot) - parameters.prior_decay


@device_function
def match_gaussian(
    pixel: Pixel, mixtures: Mixtures, slot: int, parameters: FrameParameters, is_active: BoolLanes, weight: FloatLanes
) -> tuple[BoolLanes, BoolLanes]:
    """Return which active pixels are within Tb of this Gaussian, and which match it. Update it from the matches."""
    prefetch_gaussian(mixtures, slot + mixtures.pitch)
    gaussian = load_gaussian(mixtures, slot)
    variance, mean = gaussian
    distance = get_squared_distance(mean, pixel)
    is_match = is_active & (distance < parameters.match_threshold * variance)
    rho = parameters.rate / (weight + parameters.rate)
    for channel in range(len(pixel)):
        mean = tuple_setitem(mean, channel, mean[channel] - rho * (mean[channel] - pixel[channel]))
    new_variance = variance + rho * (distance - variance)
    new_variance = minimum(parameters.max_variance, maximum(parameters.min_variance, new_variance))
    store_gaussian_where(is_match, mixtures, slot, Gaussian(new_variance, mean), gaussian)
    return is_active & (distance < parameters.background_threshold * variance), is_match


@device_function
def store_weight(
    group: Group,
    mixtures: Mixtures,
    slot: int,
    min_weight: float,
    weight: FloatLanes,
    is_used: BoolLanes,
    count: FloatLanes,
) -> tuple[FloatLanes, FloatLanes]:
    """Return the stored weight and the new count. As in OpenCV, a pruned weight is 0, and the last rank is dropped."""
    is_pruned = weight < min_weight
    weight = zero_unless(is_used & logical_not(is_pruned), weight)
    store(mixtures.weights, slot, where(group.is_frozen, load(mixtures.weights, slot), weight))
    return weight, count - zero_unless(is_used & is_pruned, ONE)


@device_function
def update_components(
    group: Group, mixtures: Mixtures, parameters: FrameParameters, count: FloatLanes, max_count: int
) -> tuple[FloatLanes, BoolLanes, BoolLanes]:
    """Return the counts after pruning, which pixels need a new component, and which are background."""
    pixel, first_slot, is_frozen = group
    end_slot = first_slot + max_count * mixtures.rank_stride
    is_used = count > ZERO
    weight = load_decayed_weight(mixtures, first_slot, parameters)
    is_near, is_match = match_gaussian(pixel, mixtures, first_slot, parameters, is_used, weight)
    is_background = is_near & (broadcast(parameters.background_ratio) > ZERO)
    is_unmatched = logical_not(is_match | is_frozen)
    weight += zero_unless(is_match, parameters.rate)
    total, count = store_weight(group, mixtures, first_slot, parameters.prior_decay, weight, is_used, count)
    slot = first_slot + mixtures.rank_stride
    rank = broadcast(ONE)
    while (slot < end_slot) & any_lane(is_unmatched):
        prefetch_gaussian(mixtures, slot + LANE_COUNT)
        is_used = rank < count
        weight = load_decayed_weight(mixtures, slot, parameters)
        is_near, is_match = match_gaussian(pixel, mixtures, slot, parameters, is_used & is_unmatched, weight)
        is_background = is_background | (is_near & (total < parameters.background_ratio))
        is_unmatched = is_unmatched & logical_not(is_match)
        weight += zero_unless(is_match, parameters.rate)
        stored_weight, count = store_weight(group, mixtures, slot, parameters.prior_decay, weight, is_used, count)
        move_up(mixtures, first_slot, slot, is_match, weight)
        total += stored_weight
        slot += mixtures.rank_stride
        rank += ONE
    while slot < end_slot:
        weight = load_decayed_weight(mixtures, slot, parameters)
        stored_weight, count = store_weight(group, mixtures, slot, parameters.prior_decay, weight, rank < count, count)
        total += stored_weight
        slot += mixtures.rank_stride
        rank += ONE
    needs_component = is_unmatched & (broadcast(parameters.rate) > ZERO)
    scale = where(is_frozen, ONE, get_reciprocal(total))
    retention = where(needs_component, parameters.retention, ONE)
    while slot > first_slot:
        slot -= mixtures.rank_stride
        store(mixtures.weights, slot, load(mixtures.weights, slot) * scale * retention)
    return count, needs_component, is_background


@device_function
def add_component(
    group: Group, mixtures: Mixtures, parameters: FrameParameters, count: FloatLanes, needs_component: BoolLanes
) -> FloatLanes:
    """Add a Gaussian at the pixel's value, after its others or in place of the Kth. Return the new counts."""
    new_rank = where(needs_component, minimum(count, f32(mixtures.ranks - 1)), _NO_RANK)
    gaussian = Gaussian(broadcast(parameters.initial_variance), group.pixel)
    weight = broadcast(ONE)
    slot = group.first_slot
    rank = broadcast(ZERO)
    while any_lane(rank <= new_rank):
        is_selected = rank == new_rank
        if any_lane(is_selected):
            store_gaussian_where(is_selected, mixtures, slot, gaussian, load_gaussian(mixtures, slot))
            store(mixtures.weights, slot, where(is_selected, weight, load(mixtures.weights, slot)))
            move_up(mixtures, group.first_slot, slot, is_selected, weight)
        weight = broadcast(parameters.rate)
        slot += mixtures.rank_stride
        rank += ONE
    return where(needs_component, new_rank + ONE, count)


@device_function
def detect_shadows(
    group: Group, mixtures: Mixtures, parameters: FrameParameters, count: FloatLanes, label: FloatLanes
) -> FloatLanes:
    """A shadow is a background component's color, attenuated (Prati and others, 2003). Return the new labels."""
    pixel = group.pixel
    slot = group.first_slot
    total = rank = broadcast(ZERO)
    end_rank = zero_unless(label > ZERO, count)
    while any_lane(rank < end_rank):
        variance, mean = load_gaussian(mixtures, slot)
        dot_product = squared_norm = broadcast(-ZERO)
        for channel in range(len(pixel)):
            dot_product += pixel[channel] * mean[channel]
            squared_norm += mean[channel] * mean[channel]
        end_rank = zero_unless(logical_not(squared_norm == ZERO), end_rank)
        is_darker = (rank < end_rank) & (dot_product <= squared_norm)
        is_darker = is_darker & (dot_product >= parameters.min_shadow_ratio * squared_norm)
        ratio = dot_product / squared_norm
        for channel in range(len(pixel)):
            mean = tuple_setitem(mean, channel, ratio * mean[channel])
        is_near = get_squared_distance(mean, pixel) < parameters.background_threshold * variance * ratio * ratio
        label = where(is_darker & is_near, parameters.shadow_value, label)
        total += load(mixtures.weights, slot)
        end_rank = zero_unless(logical_not(total > parameters.background_ratio), end_rank)
        slot += mixtures.rank_stride
        rank += ONE
    return label


@device_function
def load_counts(mixtures: Mixtures, index: int) -> FloatLanes:
    """Return a block's counts, at most K whatever a saved file held: nothing else keeps a kernel in bounds."""
    return simd.minimum(simd.load(mixtures.counts, index), f32(mixtures.ranks))


@device_function
def copy_pixels(frame: Buffer, y: int, x: int, index: int, mixtures: Mixtures, pixels: Buffer) -> None:
    """A frame is HxW, HxWx3, or for other channel counts [row][block][channel][lane]."""
    channel_count = len(mixtures.channels)
    if frame.ndim == 4:
        for channel in range(channel_count):
            simd.store(pixels, channel * LANE_COUNT, simd.load(frame, index * channel_count + channel * LANE_COUNT))
    else:
        pixel = simd.load_pixel(frame, y, x)
        for channel in range(len(pixel)):
            simd.store(pixels, channel * LANE_COUNT, pixel[channel])


@device_function
def subtract_block(
    y: int,
    x: int,
    frame: Buffer,
    known_foreground: Buffer,
    mask: Buffer,
    mixtures: Mixtures,
    parameters: FrameParameters,
) -> None:
    """`known_foreground`, unless it is None, marks pixels that are foreground and do not update the model."""
    index = y * mixtures.pitch + x
    simd.prefetch(mixtures.counts, index + mixtures.pitch)
    later_index = y * mask.shape[1] + x + _FRAME_PREFETCH_DISTANCE
    simd.prefetch(mask, later_index)
    for channel in range(len(mixtures.channels)):
        simd.prefetch(frame, later_index * len(mixtures.channels) + channel * LANE_COUNT)

    pixels, counts, labels = allocate_blocks(mixtures.channels), allocate_blocks((0,)), allocate_blocks((0,))
    copy_pixels(frame, y, x, index, mixtures, pixels)
    simd.store(counts, 0, load_counts(mixtures, index))
    if known_foreground is not None:
        simd.store(labels, 0, simd.load_pixel(known_foreground, y, x)[0])
    max_count = min(simd.load_maximum(mixtures.counts, index), mixtures.ranks)
    for lane in range(0, LANE_COUNT, GROUP_SIZE):
        is_frozen = (broadcast(ZERO) if known_foreground is None else load(labels, lane)) > ZERO
        group = Group(load_channels(pixels, lane, LANE_COUNT, mixtures), index + lane, is_frozen)
        old_count = load(counts, lane)
        count = zero_unless(logical_not(is_frozen), old_count)
        count, needs_component, is_background = update_components(group, mixtures, parameters, count, max_count)
        if any_lane(needs_component):
            count = add_component(group, mixtures, parameters, count, needs_component)
        label = zero_unless(logical_not(is_background), _FOREGROUND)
        if parameters.detect_shadows:
            label = detect_shadows(group, mixtures, parameters, count, label)
        store(counts, lane, where(is_frozen, old_count, count))
        store(labels, lane, label)
    simd.store(mixtures.counts, index, simd.load(counts, 0))
    simd.store_pixel(mask, y, x, simd.load(labels, 0))


@device_function
def blend_background(y: int, x: int, planes: Buffer, mixtures: Mixtures, ratio: float) -> None:
    """Store the weighted mean of the background's Gaussians. `planes` holds the channels one below the other."""
    index = y * mixtures.pitch + x
    counts, means = allocate_blocks((0,)), allocate_blocks(mixtures.channels)
    simd.store(counts, 0, load_counts(mixtures, index))
    for lane in range(0, LANE_COUNT, GROUP_SIZE):
        slot = index + lane
        end_rank = load(counts, lane)
        sums = repeat_per_channel(mixtures.channels, ZERO)
        total = rank = broadcast(ZERO)
        while any_lane(rank < end_rank):
            is_active = rank < end_rank
            prefetch(mixtures.weights, slot + mixtures.pitch)
            prefetch_gaussian(mixtures, slot + mixtures.pitch)
            weight = load(mixtures.weights, slot)
            mean = load_gaussian(mixtures, slot).mean
            for channel in range(len(sums)):
                sums = tuple_setitem(sums, channel, sums[channel] + zero_unless(is_active, weight * mean[channel]))
            total += zero_unless(is_active, weight)
            end_rank = where(total > ratio, ZERO, end_rank)
            slot += mixtures.rank_stride
            rank += ONE
        for channel in range(len(sums)):
            store(means, channel * LANE_COUNT + lane, sums[channel] * get_reciprocal(total))
    channel_count = len(mixtures.channels)
    for channel in range(channel_count):
        level = simd.load(means, channel * LANE_COUNT)
        if planes.itemsize == 1:
            level = simd.clamp(level, ZERO, f32(255)) + _ROUNDING_OFFSET - _ROUNDING_OFFSET
        simd.store_pixel(planes, channel * (planes.shape[0] // channel_count) + y, x, level)
