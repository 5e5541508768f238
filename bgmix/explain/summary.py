"""Analysis of a trace: when the pixel was foreground, why in one frame, and the K that its values need."""

from typing import Any

import numpy as np

from bgmix.explain.trace import BACKGROUND, FOREGROUND, LABEL_NAMES, SHADOW, Trace
from bgmix.mixture import Mixture, fit_mixture
from bgmix.settings.model import ModelSettings

_MAX_COMPONENTS = 8  # the subtractor's limit
_MIN_VALUE_COUNT = 10
_MAX_VALUE_COUNT = 2000  # consecutive frames are correlated, so more would only make BIC overfit
_MIN_SIGMA_LEVELS = 2.5  # compression quantizes a static pixel to a few values, and BIC would give each a component
_MIN_MODE_WEIGHT = 0.05  # a rarer color belongs to passing objects, not to the background


def fit_pixel_values(trace: Trace) -> Mixture | None:
    """Return the best mixture by BIC, with a noise component for passing objects; None for too few values."""
    values = trace.values[np.isfinite(trace.values).all(axis=1)]
    if len(values) < _MIN_VALUE_COUNT:
        return None
    min_sigma = _MIN_SIGMA_LEVELS * trace.level_size
    if trace.selected_frame.image.dtype.kind == "u":
        min_sigma = max(min_sigma, 0.5)
    sample = np.random.default_rng(0).permutation(values)[:_MAX_VALUE_COUNT]  # a fixed stride could alias with flicker
    counts = range(1, _MAX_COMPONENTS + 1)
    return fit_mixture(sample, counts, noise=True, variance_floor=min_sigma**2, names=trace.channel_names)


def suggest_component_count(fit: Mixture, trace: Trace) -> int:
    """Return one more than the background's modes, so that a passing object does not evict one of them."""
    return min(_count_background_modes(fit, trace.settings.match_threshold) + 1, _MAX_COMPONENTS)


def _count_background_modes(fit: Mixture, match_threshold: float) -> int:
    """Merge components whose means match each other, and count the groups with at least `_MIN_MODE_WEIGHT`."""
    sigmas = np.sqrt(fit.covariances.diagonal(axis1=1, axis2=2).mean(axis=1))
    mode_weights: dict[int, float] = {}  # by the index of each mode's heaviest component
    for k, weight in enumerate(fit.weights):
        for mode in mode_weights:
            if _compute_distance(fit.means[k], fit.means[mode], min(sigmas[k], sigmas[mode])) < match_threshold:
                mode_weights[mode] += weight
                break
        else:
            mode_weights[k] = weight
    return max(1, sum(1 for weight in mode_weights.values() if weight >= _MIN_MODE_WEIGHT))


def _compute_distance(value: np.ndarray, mean: np.ndarray, sigma: float) -> float:
    """Return the root mean square difference over the channels, in standard deviations."""
    return float(np.sqrt(np.mean((value - mean) ** 2)) / sigma)


def _round_for_json(value: float) -> float | None:
    return float(f"{value:.6g}") if np.isfinite(value) else None


def _describe_components(trace: Trace, index: int) -> list[dict[str, Any]]:
    return [
        {
            "weight": round(float(trace.weights[index, k]), 6),
            "mean": list(map(_round_for_json, trace.means[index, k])),
            "sigma": _round_for_json(trace.sigmas[index, k]),
            "background": bool(trace.is_background[index, k]),
        }
        for k in np.flatnonzero(trace.weights[index] > 0)
    ]


def _describe_selected_frame(trace: Trace) -> dict[str, Any]:
    """A frame is classified with the components as they were after the previous frame."""
    index = trace.selected_index
    label = int(trace.labels[index])
    value = trace.values[index]
    components = _describe_components(trace, index - 1) if index else []
    for component in components:
        component["distance"] = _round_for_json(_compute_distance(value, component["mean"], component["sigma"]))
    distances = [component["distance"] or 0 for component in components if component["background"]]
    return {
        "frame": trace.selected_frame.index,
        "time": round(trace.selected_frame.time, 3),
        "value": list(map(_round_for_json, value)),
        "verdict": LABEL_NAMES[label],
        "reason": _explain_label(label, min(distances, default=None), trace.settings),
        "components": components,
    }


def _explain_label(label: int, min_distance: float | None, settings: ModelSettings) -> str:
    """`min_distance` is to the nearest background component. Only the robust method uses more than that distance."""
    if min_distance is None:
        return "no components are recorded before the first frame"
    if label == SHADOW:
        return "it matched a darker version of the background"
    is_match = min_distance < settings.match_threshold if settings.method == "robust" else label == BACKGROUND
    if label == FOREGROUND:
        if is_match:
            return "its value is near the background's, so its chroma or its neighbors decided"
        return "it matched no background Gaussian"
    if is_match:
        return "it matched a background Gaussian"
    return "its value is unusual, but was classified as noise, shadow, a change of light, a ghost or too small a blob"


def summarize_trace(trace: Trace, fit: Mixture | None) -> dict[str, Any]:
    edges = trace.compute_time_edges().round(3).tolist()
    summary = {
        "source": trace.source,
        "x": trace.position[0],
        "y": trace.position[1],
        "method": trace.settings.method,
        "k": trace.weights.shape[1],
        "channels": trace.channel_names,
        "frames": len(trace.times),
        "foreground_frames": int((trace.labels == FOREGROUND).sum()),
        "foreground": [{"start": edges[start], "end": edges[stop]} for start, stop in trace.find_runs(FOREGROUND)],
        "moment": _describe_selected_frame(trace),
        "components": _describe_components(trace, -1),
        "fit": None,
        "scene_colours": None,
        "suggested_k": None,
    }
    if fit:
        summary["fit"] = {
            key: value for key, value in fit.as_dict().items() if key not in ("icl_table", "log_likelihoods")
        }
        summary["scene_colours"] = _count_background_modes(fit, trace.settings.match_threshold)
        summary["suggested_k"] = suggest_component_count(fit, trace)
    return summary
