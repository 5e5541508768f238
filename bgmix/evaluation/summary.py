"""The results of a comparison, as JSON values and as tables of text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bgmix.evaluation.scores import SCORE_TITLES, Counts, average_scores, divide_or_none
from bgmix.evaluation.statistics import SequenceStatistics
from bgmix.formatting import format_count

type Summary = dict[str, Any]

_SPEED_COLUMNS = {
    "fps": ("Frames/s", ",.0f"),
    "times_mog2": ("x mog2", ".1f"),
    "foreground_share": ("Foreground", ".2%"),
    "agreement": ("Same pixels", ".2%"),
    "overlap": ("Overlap", ".1%"),
}
_SCORE_FORMATS = dict.fromkeys(SCORE_TITLES, ".3f") | {
    "specificity": ".4f",
    "false_positive_rate": ".4f",
    "percentage_wrong": ".2f",
}


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]
    label_column_count: int = 1
    """The leading columns that hold text; the others hold numbers."""


def summarize_comparison(sequences: Sequence[SequenceStatistics]) -> Summary:
    """Return the overall results and, for labeled sequences, those of each category and sequence in the same form."""
    summary = _summarize_group(sequences)
    if not sequences[0].is_labeled:
        return summary
    categories: dict[str, list[SequenceStatistics]] = {}
    for sequence in sequences:
        categories.setdefault(sequence.category, []).append(sequence)
    summary["categories"] = {name: _summarize_group(members) for name, members in categories.items()}
    summary["sequences"] = {
        sequence.name: {"category": sequence.category, **_summarize_group([sequence])} for sequence in sequences
    }
    for name, metrics in summary["methods"].items():
        category_scores = (category["methods"][name] for category in summary["categories"].values())
        metrics["mean_of_categories"] = average_scores(category_scores)
    return summary


def _summarize_group(sequences: Sequence[SequenceStatistics]) -> Summary:
    summary: Summary = {
        "frames": sum(sequence.frame_count for sequence in sequences),
        "scored_frames": sum(sequence.scored_frame_count for sequence in sequences),
    }
    if len(sequences) == 1:
        summary["width"] = sequences[0].width
        summary["height"] = sequences[0].height
    summary["methods"] = {name: _summarize_method(sequences, name) for name in sequences[0].methods}
    return summary


def _summarize_method(sequences: Sequence[SequenceStatistics], name: str) -> Summary:
    """Scores are averaged over the sequences, so that a long one does not dominate. Other metrics are pooled."""
    statistics = [sequence.methods[name] for sequence in sequences]
    seconds = sum(entry.apply_seconds for entry in statistics)
    agreement = sum((entry.agreement_counts for entry in statistics), Counts())
    metrics: Summary = {
        "seconds": seconds,
        "fps": divide_or_none(sum(sequence.frame_count for sequence in sequences), seconds),
        "ns_per_pixel": divide_or_none(1e9 * seconds, agreement.total),
        "foreground_share": divide_or_none(agreement.predicted_positives, agreement.total),
        "agreement": divide_or_none(agreement.total - agreement.errors, agreement.total),
        "overlap": divide_or_none(agreement.true_positives, agreement.true_positives + agreement.errors),
    }
    if "mog2" in sequences[0].methods:
        mog2_seconds = sum(sequence.methods["mog2"].apply_seconds for sequence in sequences)
        metrics["times_mog2"] = divide_or_none(mog2_seconds, seconds)
    if sequences[0].is_labeled:
        metrics |= average_scores(entry.truth_counts.compute_scores() for entry in statistics)
        metrics["counts"] = sum((entry.truth_counts for entry in statistics), Counts()).as_json()
    return metrics


def describe_comparison(summary: Summary) -> str:
    description = format_count(summary["frames"], "frame")
    if "width" in summary:
        description += f" of {summary['width']}x{summary['height']}"
    if "sequences" in summary:
        description += f", {summary['scored_frames']:,} of them scored"
    description += f"; {format_count(summary['threads'], 'thread')} for each method"
    if summary["interrupted"]:
        description += "; stopped early"
    return description


def create_tables(summary: Summary) -> list[Table]:
    """Return the overall speed, the overall scores, and then any breakdowns."""
    methods = summary["methods"]
    tables = [_create_speed_table(methods)]
    if "sequences" not in summary:
        return tables
    sequences = summary["sequences"]
    title = f"Accuracy: the mean of {len(sequences)} sequences" if len(sequences) > 1 else "Accuracy"
    rows = [[name, *_format_scores(metrics)] for name, metrics in methods.items()]
    tables.append(Table(title, ["Method", *SCORE_TITLES.values()], rows))
    if len(summary["categories"]) > 1:
        means = {"methods": {name: metrics["mean_of_categories"] for name, metrics in methods.items()}}
        tables.append(_create_breakdown_table("Category", summary["categories"] | {"Mean of the categories": means}))
    if len(sequences) > 1:
        tables.append(_create_breakdown_table("Sequence", sequences))
    return tables


def _create_speed_table(methods: Summary) -> Table:
    first_name = next(iter(methods))
    columns = {key: column for key, column in _SPEED_COLUMNS.items() if key in methods[first_name]}
    rows = [
        [name, *(_format_value(metrics[key], format_spec) for key, (_, format_spec) in columns.items())]
        for name, metrics in methods.items()
    ]
    headings = ["Method", *(heading for heading, _ in columns.values())]
    return Table(f"Speed, and agreement with {first_name}", headings, rows)


def _create_breakdown_table(heading: str, groups: Summary) -> Table:
    rows = []
    for group_name, group in groups.items():
        for index, (name, metrics) in enumerate(group["methods"].items()):
            rows.append([group_name if index == 0 else "", name, *_format_scores(metrics)])
    return Table(f"By {heading.lower()}", [heading, "Method", *SCORE_TITLES.values()], rows, label_column_count=2)


def _format_value(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)


def _format_scores(metrics: Summary) -> list[str]:
    return [_format_value(metrics[key], format_spec) for key, format_spec in _SCORE_FORMATS.items()]
