"""The robust method's kernels in floats and loops, without fixed point, caches or skipped blocks.

A component is its weight, luma variance, luma, Cb, Cr and chroma variance, with the chroma centered on 0.
"""

from typing import NamedTuple

import cv2
import numpy as np


class Thresholds(NamedTuple):
    """One cell's thresholds, in levels and scores."""

    min_luma_sigma: float
    min_chroma_sigma: float
    black_level: float
    shadow_cap: float
    mean_score: float
    gradient_sigma: float  # of a central difference
    histogram_cost: float
    pairwise_contrast: float
    contrast_scale: float
    flicker_weight: float


def convert_to_ycbcr(bgr):
    blue, green, red = np.moveaxis(bgr.astype(float), -1, 0)
    luma = np.floor((15 * blue + 75 * green + 38 * red) / 128 + 0.5)
    return np.stack([luma, (blue - luma) * 72 / 128, (red - luma) * 90 / 128], axis=-1)


def average_cells(pixels):
    return (pixels[::2, ::2] + pixels[::2, 1::2] + pixels[1::2, ::2] + pixels[1::2, 1::2]) / 4


def estimate_contrast(luma, current, chroma_error, is_object, noise_variance):
    """For planes of 48x64 cells and a new model. Return each tile's scale, black level and score of uncast shadows."""

    def split_tiles(plane):
        return plane.reshape(6, 8, 8, 8).swapaxes(1, 2).reshape(6, 8, -1)

    def blur(plane):
        def convolve(tiles):
            return cv2.filter2D(tiles, -1, np.outer([1, 2, 1], [1, 2, 1]), borderType=cv2.BORDER_CONSTANT)

        return convolve(split_tiles(plane).mean(axis=-1)) / convolve(np.ones((6, 8)))

    error = current - luma
    is_opaque = is_object & ((-error > 0.7 * luma) | (error > 150) | (chroma_error > 20))
    object_scale = blur(is_object * (abs(error) + chroma_error)) / (blur(is_object) + 0.02) / 55
    caster_presence = np.minimum(blur(is_opaque) / 0.005, 1)
    darkest = min(np.sort(split_tiles(plane).min(axis=-1), axis=None)[2] for plane in (luma, current))
    brightest = max(np.sort(split_tiles(plane).max(axis=-1), axis=None)[-3] for plane in (luma, current))
    exposure = np.clip(luma.mean() / 110, 0.4, 1)
    min_scale = max(0.17, 0.24 * exposure, 0.15 * noise_variance**0.5)
    if brightest - darkest < 24 and noise_variance < 0.15:
        min_scale = 0.45
    scale = np.sort(split_tiles(luma).std(axis=-1), axis=None)[36] / 32
    scale = np.maximum(scale * np.minimum((blur(luma) + 8) / (luma.mean() + 8), 1), object_scale)
    scale = np.minimum(scale, np.maximum((brightest - darkest - 9) / 165, object_scale / 2)).clip(min_scale, exposure)
    black_level = (blur(luma) - 165 * scale / exposure).clip(0) * abs(1 - scale / exposure) ** 0.3
    haze = np.clip(2 - scale.mean() / exposure / 0.25, 0, 1)
    uncast_score = 3 * (1 - caster_presence) + 15 * max(1 - 4 * caster_presence.max(), 0)
    return scale, np.maximum(black_level, haze * (darkest - 15 * scale.mean())), uncast_score


def compute_thresholds(luma, statistics, scale, black_level, uncast_score, noise_variance, parameters):
    """For planes of cells. `statistics` holds the fields of `CellStatistics`."""
    mean_score, gradient_variance, difference, flicker = statistics
    kernel = np.zeros((7, 7))
    kernel[::3, ::3] = 1 / 9
    flicker = cv2.filter2D(flicker, -1, kernel, borderType=cv2.BORDER_CONSTANT)
    padded = np.pad(difference, 2)
    nearby = padded[:-4, 2:-2] + padded[4:, 2:-2] + padded[2:-2, :-4] + padded[2:-2, 4:]
    luma_floor = parameters.luma_floor * scale**2 + parameters.luma_floor_growth * (luma - black_level).clip(0) ** 2
    gradient_floor = parameters.gradient_floor * scale**2 + noise_variance / 4
    shadow_cap = parameters.shadow_cap + uncast_score + parameters.mean_score_cap_gain * (mean_score - 1).clip(0)
    return Thresholds(
        min_luma_sigma=np.sqrt(luma_floor + noise_variance),
        min_chroma_sigma=np.sqrt(parameters.chroma_floor * scale * np.clip(3 * scale - 0.5, scale, 1) + noise_variance),
        black_level=black_level,
        shadow_cap=np.minimum(shadow_cap, 25),
        mean_score=mean_score,
        gradient_sigma=2 * np.sqrt(np.maximum(gradient_variance, gradient_floor)),
        histogram_cost=parameters.histogram_cost * scale / (np.maximum(difference, 0.22 * nearby) + 0.004),
        pairwise_contrast=parameters.strong_pairwise_contrast * scale * np.sqrt(1 + 2 / 3 * mean_score),
        contrast_scale=scale,
        flicker_weight=np.clip((flicker - parameters.min_flicker_percent) / parameters.flicker_percent_range, 0, 1),
    )


def get_expected_luma(mean, luma, gain):
    return np.clip(luma, *sorted([mean, gain * mean]))


def get_squared_errors(component, color, thresholds, gain, parameters):
    """Return those of luma and chroma. The expected chroma follows the luma, as far as a shadow could change it."""
    expected = get_expected_luma(component[2], color[0], gain)
    height = max(expected - thresholds.black_level, 0)
    shaded_height = height + np.clip(color[0] - expected, -parameters.max_shadow_depth * height, 0.1 * height)
    ratio = (shaded_height + 8) / (max(component[2] - thresholds.black_level, 0) + 8)
    return np.array([(color[0] - expected) ** 2, np.sum((color[1:] - ratio * component[3:5]) ** 2)])


def get_distances(component, color, thresholds, gain, parameters):
    variances = np.maximum(component[[1, 5]], [thresholds.min_luma_sigma**2, thresholds.min_chroma_sigma**2])
    return get_squared_errors(component, color, thresholds, gain, parameters) / variances


def score_component(component, color, thresholds, gain, parameters):
    """Return the truncated scores of luma and chroma."""
    expected = get_expected_luma(component[2], color[0], gain)
    error, height = color[0] - expected, max(expected - thresholds.black_level, 0)
    luma_cap = parameters.luma_cap
    if -parameters.max_shadow_depth * height < error < 0:
        luma_cap = thresholds.shadow_cap
    elif 0 <= error < parameters.max_highlight_gain * height:
        luma_cap = thresholds.shadow_cap + parameters.highlight_cap - parameters.shadow_cap
    distances = get_distances(component, color, thresholds, gain, parameters)
    return np.where(distances < 2, 0, np.minimum(distances, [luma_cap, parameters.chroma_cap]))


def score_pixel(components, color, cell_component, cell_color, thresholds, gain, parameters):
    score = score_component(components[0], color, thresholds, gain, parameters)[0]
    score += score_component(cell_component, cell_color, thresholds, gain, parameters)[1]
    cumulative_weight = 0
    if components[0, 0] <= parameters.background_fraction:
        for component in components:
            if cumulative_weight <= parameters.background_fraction and score > 3:
                score = min(score, score_component(component, color, thresholds, gain, parameters).sum())
            cumulative_weight += component[0]
    return score


def update_mixture(components, color, rate, thresholds, parameters):
    """Return the components after one step of online EM and one bubble-sort pass by weight/σ."""
    components = components.copy()
    squared_errors = (color - components[:, 2:5]) ** 2 @ [[1, 0], [0, 1], [0, 1]]
    variances = np.maximum(components[:, [1, 5]], [thresholds.min_luma_sigma**2, thresholds.min_chroma_sigma**2])
    matches = np.flatnonzero((squared_errors / variances).sum(axis=1) < parameters.match_threshold**2)
    components[:, 0] *= 1 - rate
    if matches.size:
        matched = components[matches[0]]
        matched[0] += rate
        luma_error, chroma_error = squared_errors[matches[0]]
        matched[1:] += rate / matched[0] * (np.array([luma_error, *color, chroma_error / 2]) - matched[1:])
    else:
        variance = 80 * thresholds.contrast_scale**2 + 1
        components[-1] = rate, variance, *color, variance / 4
    if not matches.size or matches[0]:
        min_variance = parameters.luma_floor * thresholds.contrast_scale**2
        for k in range(len(components) - 1, 0, -1):
            ranks = components[:, 0] / np.sqrt(np.maximum(components[:, 1], min_variance))
            if ranks[k] > ranks[k - 1]:
                components[[k - 1, k]] = components[[k, k - 1]]
    components[1:, 0] *= (1 - components[0, 0]) / components[1:, 0].sum()
    return components


def is_static(scores, y, x):
    return max(scores[y - 1, x], scores[y : y + 2, x - 1 : x + 2].max()) < 2.25


def combine_scores(score, current, background, color_frequency, thresholds, parameters):
    """`current` and `background` are the lumas of the 3x3 cells around one cell."""
    cross = [1, 1, 0, 2], [0, 2, 1, 1]
    current, background = current - thresholds.black_level, background - thresholds.black_level
    ratio = (current[cross].mean() + 8) / max(background[cross].mean() + 8, 10)
    expected = np.clip(ratio, 1 - parameters.max_shadow_depth, 1.1) * np.diff(background[cross])[::2]
    error, texture = np.sum((np.diff(current[cross])[::2] - expected) ** 2), np.sum(expected**2)
    may_be_shadow = current[1, 1] < 0.9 * background[1, 1] and score < parameters.shadow_cap + 1.5
    cap = parameters.shadow_gradient_cap if may_be_shadow else parameters.gradient_cap
    score += min(error / thresholds.gradient_sigma**2, cap)
    preserved_fraction = texture / (texture + 16 * thresholds.contrast_scale**2 + 6 * error)
    score -= min(score, parameters.texture_discount) * preserved_fraction
    return min(score, thresholds.histogram_cost + parameters.rarity_cost / color_frequency**0.25)


def compute_unary(combined_score, was_object, thresholds, parameters):
    threshold = parameters.threshold + parameters.mean_score_threshold_gain * thresholds.mean_score
    threshold -= parameters.hysteresis * was_object
    return (combined_score - threshold) / (1 + parameters.mean_score_attenuation * thresholds.mean_score)


def compute_pairwise_weight(color_step, background_step, thresholds, parameters):
    """The steps are the differences between two cells: in the frame's YCbCr, and in the background's luma."""
    luma = min(abs(color_step[0]), abs(color_step[0] - background_step))
    smaller, larger = sorted([luma, np.abs(color_step[1:]).max()])
    distance = (larger + smaller // 2) / thresholds.pairwise_contrast
    return (
        parameters.strong_pairwise_weight * max(1 - distance, 0) ** 3
        + parameters.weak_pairwise_weight * max(1 - distance / 4, 0)
        + parameters.dynamic_pairwise_weight * thresholds.mean_score
    )


def pass_messages(unary, pairwise_weights):
    """`pairwise_weights[column_offset + 1, y, x]` joins a cell to the one at (y + 1, x + column_offset)."""
    rows, columns = unary.shape
    belief = unary.copy()
    for column_offset in (-1, 0, 1):
        for row_offset in (1, -1):
            messages = np.zeros(unary.shape)
            for y in range(rows)[::row_offset]:
                for x in range(columns):
                    other = y - row_offset, x - row_offset * column_offset
                    if 0 <= other[0] < rows and 0 <= other[1] < columns:
                        weight = pairwise_weights[column_offset + 1][min(other, (y, x))]
                        messages[y, x] = min(max(messages[other] + unary[other], -weight), weight)
            belief += messages
    return belief


def count_contour_votes(blob, current, previous, background, parameters):
    """Return the contour's length, object votes and ghost votes. `current` and `background` have three channels."""

    def is_inside(y, x):
        return 0 <= y < blob.shape[0] and 0 <= x < blob.shape[1]

    factor, levels = 1 + parameters.contour_factor, parameters.contour_contrast
    votes = np.zeros(3, int)
    for cell in np.argwhere(blob):
        for outward in np.array([(0, 1), (0, -1), (1, 0), (-1, 0)]):
            if is_inside(*(outer := tuple(cell + outward))) and not blob[outer]:
                path = [tuple(cell)]
                for _ in range(2):
                    deeper = tuple(path[-1] - outward)
                    path.append(deeper if is_inside(*deeper) and blob[deeper] else path[-1])
                _, near, inner = path
                motion = abs(current[near][0] - current[outer][0] - previous[near] + previous[outer])
                new, old = (np.abs(image[inner] - image[outer]).sum() for image in (current, background))
                is_object = new + 2 * motion > factor * old + levels and new > parameters.codec_step
                votes += 1, is_object, old > factor * new + levels
    return tuple(votes)


def upsample_labels(objects, score):
    coverage = cv2.resize(np.pad(objects, 1).astype(np.float32), None, fx=2, fy=2)[2:-2, 2:-2]
    return (coverage > 0.1) & (score + 10 * (coverage - 0.5) > 2.5)
