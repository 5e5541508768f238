"""The figure of `bgmix pixel`: the selected frame, and the pixel's values, components and labels over time."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bgmix.explain.summary import suggest_component_count
from bgmix.explain.trace import FOREGROUND, LABEL_NAMES, SHADOW, Trace
from bgmix.formatting import format_timecode
from bgmix.mixture import Mixture
from bgmix.mixture.report.drawing import compute_bin_edges, compute_marginal_densities
from bgmix.opencv import cv2
from bgmix.reporting.figures import encode_figure, remove_control_characters, use_figure_style
from bgmix.video.viewing import Viewer

_BACKGROUND_COLOR = "#2a7fc1"
_OTHER_COLOR = "#f0a030"
_FOREGROUND_COLOR = "#d62728"
_SHADOW_COLOR = "#9467bd"
_BATCH_FIT_COLOR = "#1b7837"
_MAX_TIME_BINS = 1000  # about one for each pixel of the plot
_MAX_IMAGE_SIDE = 1280  # about twice the width of the frame's plot
_CLOSE_UP_RADIUS = 20  # pixels, for each 640 of the source's width


class _TimeBins(NamedTuple):
    indices: np.ndarray  # the trace entry that each bin shows
    edges: np.ndarray  # in seconds


def render_figure(trace: Trace, fit: Mixture | None, image_format: str) -> bytes:
    """Return the figure as a "png", "svg" or "pdf" file."""
    channel_count = len(trace.channel_names)
    channel_height = 1.5 if channel_count > 1 else 3.5
    row_heights = [channel_height] * channel_count + [1.3, 0.3]
    with use_figure_style({"font.size": 9, "axes.titlesize": 10}):
        figure = Figure((13, sum(row_heights) + 4.4), dpi=110, layout="constrained")
        name = remove_control_characters(trace.source[-90:])
        figure.suptitle(f"Pixel {trace.position} of {name}, method {trace.settings.method}", fontsize=12)
        halves = figure.add_gridspec(2, height_ratios=[3.4, sum(row_heights) + 1])
        frame_axes, close_up_axes, bic_axes = figure.add_subfigure(halves[0]).subplots(1, 3, width_ratios=[1.8, 1, 1.1])
        _draw_frame(frame_axes, close_up_axes, trace)
        _draw_bic(bic_axes, trace, fit)
        _draw_time_series(figure.add_subfigure(halves[1]), row_heights, trace, fit)
        return encode_figure(figure, image_format)


def _draw_time_series(figure: SubFigure, row_heights: list[float], trace: Trace, fit: Mixture | None) -> None:
    grid = figure.subplots(len(row_heights), 2, height_ratios=row_heights, width_ratios=[4, 1], sharex="col")
    time_edges = trace.compute_time_edges()
    boundaries = np.unique(np.linspace(0, len(trace.times), _MAX_TIME_BINS + 1).astype(int))
    bins = _TimeBins(boundaries[:-1], time_edges[boundaries])
    channels = reversed(range(len(trace.channel_names)))  # red at the top
    for channel, (value_axes, histogram_axes) in zip(channels, grid[:-2], strict=True):
        histogram_axes.sharey(value_axes)
        _draw_values(value_axes, trace, channel, bins)
        _draw_histogram(histogram_axes, trace, channel, fit)
    weight_axes, label_axes = grid[-2:, 0]
    _draw_weights(weight_axes, trace, bins)
    for label, color in ((SHADOW, _SHADOW_COLOR), (FOREGROUND, _FOREGROUND_COLOR)):
        bars = [(time_edges[start], time_edges[stop] - time_edges[start]) for start, stop in trace.find_runs(label)]
        label_axes.broken_barh(bars, (0, 1), color=color, linewidth=0.6)
    label_axes.set(yticks=[], ylim=(0, 1), xlim=(time_edges[0], time_edges[-1]), xlabel="Seconds", ylabel="Mask")
    for axes in grid[:, 0]:
        axes.axvline(trace.selected_frame.time, color="black", lw=0.8, ls=":")
    grid[0, 0].set_title("Values, and each component's mean ± σ (opacity shows its weight)")
    grid[0, 1].set_title("Histogram and batch fit")
    for axes in grid[-2:, 1]:
        axes.set_axis_off()
    grid[-2, 1].legend(handles=_create_legend_handles(trace), loc="upper left").set_in_layout(False)


def _create_legend_handles(trace: Trace) -> list[Artist]:
    handles: list[Artist] = [
        Line2D([], [], ls="", marker=".", color="black", label="Value"),
        Line2D([], [], ls="", marker=".", color=_FOREGROUND_COLOR, label="Value marked foreground"),
        Patch(color=_BACKGROUND_COLOR, label="Background component"),
        Patch(color=_OTHER_COLOR, label="Other component"),
        Line2D([], [], color=_BATCH_FIT_COLOR, label="Batch component"),
        Line2D([], [], ls=":", color="black", label="The frame shown"),
    ]
    if (trace.labels == SHADOW).any():
        handles.append(Patch(color=_SHADOW_COLOR, label="Marked shadow"))
    return handles


def _draw_frame(frame_axes: Axes, close_up_axes: Axes, trace: Trace) -> None:
    x, y = trace.position
    width, height = trace.source_size
    frame = trace.selected_frame
    image = cv2.cvtColor(Viewer()(frame.image), cv2.COLOR_BGR2RGB)
    # Matplotlib converts a whole image to float before it resamples or clips it, which takes seconds at 4K.
    reduction = -(-max(image.shape) // _MAX_IMAGE_SIDE)
    reduced_size = [-(-length // reduction) for length in image.shape[1::-1]]
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    frame_axes.imshow(cv2.resize(image, reduced_size, interpolation=cv2.INTER_AREA), extent=extent)
    label_name = LABEL_NAMES[trace.labels[trace.selected_index]]
    frame_axes.set_title(f"Frame {frame.index} at {format_timecode(frame.time)}: {label_name}")

    radius = _CLOSE_UP_RADIUS * max(1, width // 640) + 0.5
    scale = [width / image.shape[1], height / image.shape[0]]
    segments = _find_boundary_segments(trace.selected_mask == FOREGROUND) * scale - 0.5
    segments = segments[(np.abs(segments[:, 0] - (x, y)) < 2 * radius).all(axis=1)]
    corners = (np.add(trace.position, [[-radius], [radius]]) + 0.5) / scale + [[0], [1]]
    (left, top), (right, bottom) = corners = corners.astype(int).clip(0, image.shape[1::-1])
    (x_min, y_min), (x_max, y_max) = corners * scale - 0.5
    close_up_axes.imshow(image[top:bottom, left:right], extent=(x_min, x_max, y_max, y_min), interpolation="nearest")
    for color, line_width in (("white", 3.2), (_FOREGROUND_COLOR, 1.6)):  # two colors are visible on any image
        close_up_axes.add_collection(LineCollection(list(segments), colors=color, lw=line_width, capstyle="projecting"))
    for axes in (frame_axes, close_up_axes):
        axes.plot(x, y, "o", ms=14, mfc="none", mec="black", mew=3.5, clip_on=False)
        axes.plot(x, y, "o", ms=14, mfc="none", mec="yellow", mew=1.8, clip_on=False)
    close_up_axes.set_title("Close-up, foreground outlined")
    close_up_axes.set(xlim=(x - radius, x + radius), ylim=(y + radius, y - radius))


def _find_boundary_segments(mask: np.ndarray) -> np.ndarray:
    """Return the pixel edges between set and unset pixels, with shape (segments, 2 ends, x and y)."""
    padded = np.pad(mask, 1)
    vertical = np.argwhere(np.diff(padded[1:-1], axis=1))
    horizontal = np.argwhere(np.diff(padded[:, 1:-1], axis=0))
    segments = np.vstack([vertical[:, None] + [[0, 0], [1, 0]], horizontal[:, None] + [[0, 0], [0, 1]]])
    return segments[..., ::-1]


def _draw_bic(axes: Axes, trace: Trace, fit: Mixture | None) -> None:
    if fit is None:
        axes.set_axis_off()
        axes.text(0.5, 0.5, "Too few frames for a batch fit", ha="center")
        return
    best_scores = {count: score for _, count, score in reversed(fit.ranking())}
    counts = sorted(best_scores)
    axes.plot(counts, [best_scores[count] for count in counts], "o-", color="0.3", ms=4)
    axes.plot(fit.components, fit.bic, "o", ms=13, mfc="none", mec="black")
    axes.set(xticks=counts, xlabel="Components", ylabel="BIC of the best model")
    suggested_count = suggest_component_count(fit, trace)
    axes.set_title(f"Best batch fit: {fit.model},{fit.components}. This pixel needs K = {suggested_count}")


def _get_component_colors(trace: Trace, bins: _TimeBins, k: int, opacity: Any) -> np.ndarray:
    colors = np.where(trace.is_background[bins.indices, k, None], to_rgba(_BACKGROUND_COLOR), to_rgba(_OTHER_COLOR))
    colors[:, 3] = opacity
    return colors


def _draw_bands(axes: Axes, bins: _TimeBins, low: np.ndarray, high: np.ndarray, colors: np.ndarray) -> None:
    """Draw a rectangle for each bin. Components change rank, so adjacent bins need not show the same one."""
    left = bins.edges[:-1]
    right = bins.edges[1:]
    corners = np.stack([left, low, right, low, right, high, left, high], axis=1).reshape(-1, 4, 2)
    bands = PolyCollection(list(corners), facecolors=colors, linewidths=0, antialiaseds=False, rasterized=True)
    axes.add_collection(bands)


def _draw_values(axes: Axes, trace: Trace, channel: int, bins: _TimeBins) -> None:
    for k in reversed(range(trace.weights.shape[1])):
        weights = trace.weights[bins.indices, k]
        means = trace.means[bins.indices, k, channel]
        sigmas = trace.sigmas[bins.indices, k]
        opacity = np.where(weights > 0, 0.15 + 0.45 * np.sqrt(weights.clip(0, 1)), 0)
        _draw_bands(axes, bins, means - sigmas, means + sigmas, _get_component_colors(trace, bins, k, opacity))
        segments = np.stack([bins.edges[:-1], means, bins.edges[1:], means], axis=1).reshape(-1, 2, 2)
        line_colors = _get_component_colors(trace, bins, k, 1.6 * opacity)
        axes.add_collection(LineCollection(list(segments), colors=line_colors, lw=1))

    values = trace.values[:, channel]
    marker_size = 2.5 if len(values) < 2000 else 1.2
    is_foreground = trace.labels == FOREGROUND
    for selection, color in ((~is_foreground, "black"), (is_foreground, _FOREGROUND_COLOR)):
        axes.plot(trace.times[selection], values[selection], ".", color=color, ms=marker_size, rasterized=True)

    background_means = trace.means[..., channel][trace.is_background & (trace.weights > 0)]
    visible_values = np.append(values[np.isfinite(values)], background_means)
    margin = 0.05 * np.ptp(visible_values) + 1.5 * np.median(trace.sigmas[:, 0])
    axes.set_ylim(visible_values.min() - margin, visible_values.max() + margin)
    axes.set_ylabel(trace.channel_names[channel].capitalize())


def _draw_weights(axes: Axes, trace: Trace, bins: _TimeBins) -> None:
    weights = trace.weights[bins.indices]
    for k, top in enumerate(weights.cumsum(axis=1).T):
        colors = _get_component_colors(trace, bins, k, opacity=0.5 if k % 2 else 0.8)
        _draw_bands(axes, bins, top - weights[:, k], top, colors)
        axes.stairs(top, bins.edges, baseline=None, color="white", lw=0.6)
    axes.set(ylim=(0, 1), ylabel="Weights, by rank")


def _draw_histogram(axes: Axes, trace: Trace, channel: int, fit: Mixture | None) -> None:
    values = trace.values[:, channel].astype(float)
    values = values[np.isfinite(values)]
    if len(values):
        densities, edges = np.histogram(values, compute_bin_edges(values), density=True)
        axes.stairs(densities, edges, orientation="horizontal", fill=True, color="0.75")
    if fit:
        intensities = np.linspace(*axes.get_ylim(), 600)
        component_densities = compute_marginal_densities(fit, [channel], intensities[:, None])
        axes.plot(component_densities.T, intensities, color=_BATCH_FIT_COLOR, lw=1.2)
    axes.tick_params(labelleft=False, bottom=False)
