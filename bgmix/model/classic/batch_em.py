"""Batch EM for each pixel over a stack of frames, refining the classic method's components in place."""

from bgmix.compute.simd import (
    HALF,
    LANE_COUNT,
    ONE,
    ZERO,
    Buffer,
    FloatLanes,
    Pixel,
    broadcast,
    clamp,
    device_function,
    f32,
    load,
    load_pixel,
    maximum,
    sqrt,
    store,
    where,
)
from bgmix.model.classic.kernels import MAX_VARIANCE, MEANS, MIN_VARIANCE, get_rank_field, get_squared_distance
from bgmix.model.gaussians import (
    MEAN_SCALE,
    VARIANCE,
    VARIANCE_SCALE,
    WEIGHT,
    WEIGHT_SCALE,
    Layout,
    get_offset,
    get_trailing_scale,
    load_mean,
    load_variance,
    load_weight,
    sort_components,
)

ITERATION_COUNT = 6
COUNT, SCATTER, DEVIATIONS = WEIGHT, VARIANCE, MEANS
"""The fields of the sufficient statistics, which are laid out like the state, with one more field for the density."""


@device_function
def get_weighted_density(state: Buffer, offset: int, pixel: Pixel) -> FloatLanes:
    """Return ω·N(pixel | μ, σ²)."""
    precision = ONE / maximum(load_variance(state, offset + VARIANCE), MIN_VARIANCE)
    exponent = HALF * f32(len(pixel)) * precision * get_squared_distance(state, offset + MEANS, pixel)
    density = maximum(
        ONE - exponent * f32(1 / 256), f32(0.85)
    )  # (1 - x/256)^256 is exp(-x); the bound avoids denormals
    for _ in range(8):
        density *= density
    for _ in range(len(pixel)):
        density *= sqrt(precision * f32(0.15915494))
    return load_weight(state, offset) * density


@device_function
def run_e_step(
    state: Buffer, offset: int, layout: Layout, sums: Buffer, sums_offset: int, sums_layout: Layout, pixel: Pixel
) -> None:
    """Add one pixel value to each component's sums, weighted by its responsibility."""
    # A uniform component of small weight takes the outliers, so that they do not inflate a Gaussian's variance.
    total = broadcast(f32(0.01 / 256) if len(pixel) == 1 else f32(0.01 / 256**3))
    density_field = (len(sums_layout.fields) - 1) * LANE_COUNT
    for k in range(len(layout.components)):
        joint = get_weighted_density(state, offset + k * layout.stride, pixel)
        store(sums, sums_offset + k * sums_layout.stride + density_field, joint)
        total += joint
    for k in range(len(layout.components)):
        component_offset = offset + k * layout.stride
        component_sums = sums_offset + k * sums_layout.stride
        responsibility = load(sums, component_sums + density_field) / total
        store(sums, component_sums + COUNT, load(sums, component_sums + COUNT) + responsibility)
        store(
            sums,
            component_sums + SCATTER,
            load(sums, component_sums + SCATTER)
            + responsibility * get_squared_distance(state, component_offset + MEANS, pixel),
        )
        for channel in range(len(pixel)):
            field = DEVIATIONS + channel * LANE_COUNT
            difference = pixel[channel] - load_mean(state, component_offset + field)
            store(sums, component_sums + field, load(sums, component_sums + field) + responsibility * difference)


@device_function
def run_m_step(state: Buffer, offset: int, sums: Buffer, sums_offset: int, channels: int, total: FloatLanes) -> None:
    """Set one component from its sums, and clear them."""
    count = load(sums, sums_offset + COUNT)
    inverse_count = ONE / maximum(count, f32(1e-3))
    scatter = load(sums, sums_offset + SCATTER) * inverse_count
    for channel in range(channels):
        field = MEANS + channel * LANE_COUNT
        shift = load(sums, sums_offset + field) * inverse_count
        store(state, offset + field, maximum(load_mean(state, offset + field) + shift, ZERO) * MEAN_SCALE + HALF)
        scatter -= shift * shift / f32(channels)
    is_used = load(state, offset + VARIANCE) > ZERO
    store(
        state,
        offset + VARIANCE,
        where(is_used, clamp(scatter, MIN_VARIANCE, MAX_VARIANCE), ZERO) * VARIANCE_SCALE + HALF,
    )
    store(state, offset + WEIGHT, count / total * WEIGHT_SCALE + HALF)
    for field in range(2 + channels):
        store(sums, sums_offset + field * LANE_COUNT, ZERO)


@device_function
def fit_block(
    y: int, x: int, frames: Buffer, rows: int, state: Buffer, layout: Layout, sums: Buffer, sums_layout: Layout
) -> None:
    """Fit a block's mixtures to `frames`, the stack as one image whose frames have `rows` rows each."""
    offset = get_offset(layout, y, x)
    sums_offset = get_offset(sums_layout, y, x)
    channels = len(sums_layout.fields) - 3
    scale = get_trailing_scale(state, offset, layout) * WEIGHT_SCALE
    for k in range(1, len(layout.components)):
        store(state, offset + k * layout.stride, load(state, offset + k * layout.stride) * scale + HALF)
    for _ in range(ITERATION_COUNT):
        for row in range(y, frames.shape[0], rows):
            run_e_step(state, offset, layout, sums, sums_offset, sums_layout, load_pixel(frames, row, x))
        total = broadcast(f32(1e-20))
        for k in range(len(layout.components)):
            total += load(sums, sums_offset + k * sums_layout.stride + COUNT)
        for k in range(len(layout.components)):
            run_m_step(state, offset + k * layout.stride, sums, sums_offset + k * sums_layout.stride, channels, total)
    for k in range(len(layout.components)):
        store(
            state,
            offset + k * layout.stride + get_rank_field(layout, load_pixel(frames, y, x)),
            load(state, offset + k * layout.stride + WEIGHT),
        )
    for _ in range(1, len(layout.components)):
        sort_components(state, offset, layout, WEIGHT, MIN_VARIANCE, broadcast(ONE) > ZERO)
