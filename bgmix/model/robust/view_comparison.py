"""Comparison of two views by the normalized cross-correlation of their gradients, on the host.

It runs only when much of the frame has changed, to tell objects from camera motion, illumination and occlusion.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_MAX_THUMBNAIL_SIDE = 200
_PATCH_ROWS, _PATCH_COLUMNS = 6, 8
_PATCH_SIDE = 16
_SEARCH_RADIUS = 8
_MIN_MATCH, _MIN_IMPROVEMENT = 0.7, 0.25  # the correlation of a displaced patch, and its gain over no displacement


def create_thumbnail(plane: np.ndarray) -> np.ndarray:
    step = -(-max(plane.shape) // _MAX_THUMBNAIL_SIDE)
    return plane[::step, ::step].astype(np.float32)


def compute_gradients(plane: np.ndarray) -> np.ndarray:
    """Return the forward differences of a plane's thumbnail, along x and y in the first axis."""
    image = create_thumbnail(plane)
    return np.stack([image[:-1, 1:] - image[:-1, :-1], image[1:, :-1] - image[:-1, :-1]])


def _sum_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("kyx,kyx->k", a, b)


def correlate(current: np.ndarray, reference: np.ndarray) -> float:
    """Return the smaller of the two axes' correlations, because a pan preserves the edges along its direction."""
    norms = np.sqrt(_sum_products(current, current) * _sum_products(reference, reference))
    return float((_sum_products(current, reference) / (norms + 1e-6)).min())


def measure_intact_texture(current: np.ndarray, reference: np.ndarray, is_changed: np.ndarray) -> float:
    """Return the fraction of the reference's gradient energy that the unchanged cells still show."""
    changed = create_thumbnail(is_changed)
    is_unchanged = changed[:-1, :-1] + changed[1:, :-1] + changed[:-1, 1:] == 0
    visible = reference * is_unchanged
    if correlate(current * is_unchanged, visible) < 0.5:
        return 0.0
    return float((_sum_products(current, visible) / (_sum_products(reference, reference) + 1e-6)).min())


def measure_displacement(current: np.ndarray, reference: np.ndarray) -> float:
    """Block matching: return the fraction of the textured patches that match much better at another position."""
    _, rows, columns = reference.shape
    if min(rows, columns) < _PATCH_SIDE:
        return 0.0
    ys = np.linspace(0, rows - _PATCH_SIDE, _PATCH_ROWS).astype(int)[:, None]
    xs = np.linspace(0, columns - _PATCH_SIDE, _PATCH_COLUMNS).astype(int)
    size = (_PATCH_SIDE + 2 * _SEARCH_RADIUS,) * 2
    patches = sliding_window_view(reference[0] + 1j * reference[1], (_PATCH_SIDE, _PATCH_SIDE))[ys, xs]
    windows = sliding_window_view(np.pad(current[0] + 1j * current[1], _SEARCH_RADIUS), size)[ys, xs]
    energies = (abs(patches) ** 2).sum(axis=(2, 3))
    is_textured = energies > np.median(energies) / 2
    if not is_textured.any():
        return 0.0
    patches, windows, energies = patches[is_textured], windows[is_textured], energies[is_textured]
    shift_count = 2 * _SEARCH_RADIUS + 1
    # Without a normalization, NumPy transforms in double precision, which takes six times as long.
    spectra = np.fft.fft2(windows, norm="ortho") * np.fft.fft2(patches, size, norm="ortho").conj()
    products = size[0] * np.fft.ifft2(spectra, norm="ortho").real
    offsets = np.arange(size[0]) - np.arange(shift_count)[:, None]
    box = ((offsets >= 0) & (offsets < _PATCH_SIDE)).astype(np.float32)
    norms = np.sqrt(box @ abs(windows) ** 2 @ box.T * energies[:, None, None])
    correlations = products[:, :shift_count, :shift_count] / (norms + 1)
    min_correlation = np.maximum(correlations[:, _SEARCH_RADIUS, _SEARCH_RADIUS] + _MIN_IMPROVEMENT, _MIN_MATCH)
    return float(np.mean(correlations.max(axis=(1, 2)) > min_correlation))
