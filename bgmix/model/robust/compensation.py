"""Gain compensation: a change of illumination scales all of a pixel's means, faster than EM would move them."""

from bgmix.compute.simd import (
    MAX_INT16,
    ONE,
    BoolLanes,
    Buffer,
    IntLanes,
    add_saturated,
    clamp,
    device_function,
    f32,
    load_int16,
    maximum,
    minimum,
    multiply_rounded,
    pack,
    store,
    to_factor,
    unpack,
    where_int16,
)
from bgmix.model.gaussians import (
    MEAN_SCALE,
    prefetch_ahead,
)
from bgmix.model.image import CHROMA_CENTER
from bgmix.model.robust.mixture import (
    CB,
    CR,
    LUMA,
    Illumination,
    Mixture,
    has_color,
)

_MAX_STORED_MEAN = int(255 * MEAN_SCALE)
_STORED_CHROMA_CENTER = int(CHROMA_CENTER * MEAN_SCALE)


@device_function
def compensate_chroma(state: Buffer, offset: int, change: IntLanes, chroma_offset: IntLanes) -> None:
    chroma = load_int16(state, offset)
    step = add_saturated(multiply_rounded(chroma - _STORED_CHROMA_CENTER, change), chroma_offset)
    store(state, offset, clamp(add_saturated(chroma, step), 0, _MAX_STORED_MEAN))


@device_function
def compensate_illumination(
    mixture: Mixture, offset: int, luma: IntLanes, is_occluded: BoolLanes, illumination: Illumination, rate: float
) -> None:
    """Scale all of a pixel's means toward the new illumination: by its own gain, or if occluded by the global gain."""
    state, layout = mixture.state, mixture.layout
    mean = maximum(load_int16(state, offset + LUMA), 1)
    change = unpack((luma << 7) - mean) / unpack(mean)
    change = pack(clamp(change * (rate * f32(MAX_INT16)), f32(-MAX_INT16), f32(MAX_INT16)))
    max_change = to_factor(rate * (illumination.gain * illumination.gain - ONE))
    change = clamp(change, min(max_change, 0), max(max_change, 0))
    change = where_int16(is_occluded, to_factor(rate * (illumination.gain - ONE)), change)
    for k in range(len(layout.components)):
        component_offset = offset + k * layout.stride
        prefetch_ahead(state, component_offset, layout)
        mean = load_int16(state, component_offset + LUMA)
        mean = minimum(add_saturated(mean, multiply_rounded(mean, change)), _MAX_STORED_MEAN)
        store(state, component_offset + LUMA, mean)
        if has_color(mixture):
            cb_offset = multiply_rounded(mean, to_factor(rate * illumination.cb_offset))
            cr_offset = multiply_rounded(mean, to_factor(rate * illumination.cr_offset))
            compensate_chroma(state, component_offset + CB, change, cb_offset)
            compensate_chroma(state, component_offset + CR, change, cr_offset)
