"""The report's charts, as SVG files."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from bgmix.evaluation.scores import Counts
from bgmix.evaluation.statistics import SequenceStatistics
from bgmix.evaluation.summary import Summary
from bgmix.reporting.figures import encode_figure

_METHOD_COLORS = {
    "bgmix": "#0072b2",
    "classic": "#56b4e9",
    "mog2": "#d55e00",
    "mog2-cleaned": "#e69f00",
    "knn": "#009e73",
    "knn-cleaned": "#cc79a7",
}


def plot_accuracy_against_speed(methods: Summary) -> bytes:
    figure, axes = _create_chart(3.6, "Frames per second", "F-measure")
    for name, metrics in methods.items():
        f_measure = math.nan if metrics["f_measure"] is None else metrics["f_measure"]
        axes.plot(metrics["fps"], f_measure, "o", ms=10, color=_METHOD_COLORS[name], label=name, clip_on=False)
    speeds = [metrics["fps"] for metrics in methods.values()]
    axes.set(xscale="log", xlim=(min(speeds) / 2, max(speeds) * 2), ylim=(0, 1))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    return _encode_chart(figure, axes)


def plot_timeline(sequence: SequenceStatistics) -> bytes:
    """Plot the F-measure over time or, without labels, the foreground fraction."""
    figure, axes = _create_chart(2.4, "Frame", "F-measure" if sequence.is_labeled else "Foreground")
    compute_value = _compute_f_measure if sequence.is_labeled else _compute_foreground_fraction
    for name, statistics in sequence.methods.items():
        timeline = statistics.timeline
        values = [compute_value(counts) for counts in timeline.counts]
        marker = "o" if len(values) < 20 else ""
        axes.plot(timeline.first_frames, values, marker=marker, color=_METHOD_COLORS[name], label=name, clip_on=False)
    axes.locator_params("x", integer=True, min_n_ticks=1)
    if sequence.is_labeled:
        axes.set_ylim(0, 1)
    else:
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _encode_chart(figure, axes)


def _compute_f_measure(counts: Counts) -> float:
    if not counts.actual_positives:  # one false positive would change F from undefined to 0
        return math.nan
    return counts.compute_scores()["f_measure"] or 0.0


def _compute_foreground_fraction(counts: Counts) -> float:
    return counts.predicted_positives / counts.total


def _create_chart(height_inches: float, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((9, height_inches))
    # Fixed margins: an automatic layout would draw every chart twice.
    rectangle = (0.08, 0.5 / height_inches, 0.73, 1 - 0.62 / height_inches)
    axes = figure.add_axes(rectangle, xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8e8e8")
    axes.set_axisbelow(True)
    return figure, axes


def _encode_chart(figure: Figure, axes: Axes) -> bytes:
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return encode_figure(figure, "svg")
