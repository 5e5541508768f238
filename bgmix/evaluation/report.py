"""A comparison as one self-contained HTML page."""

from collections.abc import Sequence

from bgmix.evaluation import charts
from bgmix.evaluation.images import COLORS
from bgmix.evaluation.statistics import SequenceStatistics
from bgmix.evaluation.summary import Summary, create_tables, describe_comparison
from bgmix.reporting.pages import render_page


def render_report(summary: Summary, sequences: Sequence[SequenceStatistics]) -> bytes:
    return render_page(
        "bgmix.evaluation",
        "report.html",
        summary=summary,
        description=describe_comparison(summary),
        tables=create_tables(summary),
        sequences=sequences,
        is_labeled=sequences[0].is_labeled,
        first_method=next(iter(summary["methods"])),
        charts=charts,
        colors={name: f"#{bytes(reversed(bgr)).hex()}" for name, bgr in COLORS.items()},
    )
