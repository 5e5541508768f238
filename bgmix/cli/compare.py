"""`bgmix compare`: bgmix beside OpenCV's subtractors, with scores where there are labels."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bgmix.cli.console import escape_control_characters, print_result, report_warnings, show_progress
from bgmix.cli.options import Json, Overwrite, with_settings
from bgmix.cli.signals import stop_on_signals
from bgmix.errors import SettingsError
from bgmix.files import write_atomically
from bgmix.settings.model import ModelSettings
from bgmix.settings.source import SourceSettings
from bgmix.settings.training import TrainingSettings

if TYPE_CHECKING:
    from bgmix.evaluation.summary import Table

_METHOD_NAMES = ("bgmix", "mog2", "classic", "mog2-cleaned", "knn", "knn-cleaned")


@with_settings(SourceSettings, TrainingSettings, ModelSettings, without=("threads", "shadows"))
def compare(
    source: Annotated[
        str,
        typer.Argument(metavar="SOURCE", help="Any video, a labeled directory in CDnet's layout, or a tree of them."),
    ],
    settings: dict[str, Any],
    truth_path: Annotated[
        Path | None, typer.Option("--truth", metavar="MASKS", help="Score against these masks: a video or a directory.")
    ] = None,
    methods: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help=f"Some of {', '.join(_METHOD_NAMES)}; or all.  [default: bgmix,mog2]"),
    ] = None,
    report_path: Annotated[
        Path | None, typer.Option("--report", metavar="PAGE", help="Write one self-contained HTML page.")
    ] = None,
    video_path: Annotated[
        Path | None,
        typer.Option("--side-by-side", metavar="VIDEO", help="Write a video of the input beside each method's masks."),
    ] = None,
    threads: Annotated[int, typer.Option(metavar="N", help="Threads for each method, OpenCV's too.")] = 1,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Compare speed and masks with OpenCV's MOG2, and score both against labels."""
    method_names = _parse_method_names(methods or ["bgmix,mog2"])
    model_settings = ModelSettings.from_mapping(settings | {"threads": threads})
    source_settings = SourceSettings.from_mapping(settings)
    training_settings = TrainingSettings.from_mapping(settings)

    with stop_on_signals() as signals, report_warnings() as warnings:
        from bgmix.evaluation.comparison import Comparison, prepare_outputs
        from bgmix.evaluation.sequences import find_sequences
        from bgmix.evaluation.summary import summarize_comparison

        sequences = find_sequences(source, truth_path, source_settings)
        if video_path and len(sequences) > 1:
            raise SettingsError(f"--side-by-side takes one sequence, but {source} contains {len(sequences)}")
        prepare_outputs(report_path, video_path, [source, truth_path, training_settings.reference], overwrite)
        comparison = Comparison(
            sequences=sequences,
            method_names=method_names,
            settings=model_settings,
            training=training_settings,
            keep_thumbnails=report_path is not None,
            video_path=video_path,
        )
        with show_progress("Comparing") as advance:

            def on_progress(frame_count: int, total: int | None) -> None:
                signals.stop = comparison.stop  # once a source is open, there are results to print
                advance(frame_count, total)

            statistics = comparison.run(on_progress)
        summary = {
            "source": source if sequences[0].name else statistics[0].name,
            "threads": threads,
            "interrupted": comparison.interrupted,
            "warnings": warnings,
            **summarize_comparison(statistics),
        }
        print_result(json.dumps(summary) if as_json else _format_summary(summary))
        if report_path:
            from bgmix.evaluation.report import render_report

            with write_atomically(report_path) as temporary_path:
                temporary_path.write_bytes(render_report(summary, statistics))
    if comparison.interrupted and not (comparison.video and comparison.video.live):
        raise typer.Exit(128 + signals.received)


def _parse_method_names(arguments: list[str]) -> list[str]:
    names = " ".join(arguments).lower().replace("_", "-").replace(",", " ").split()
    for name in names or [""]:
        if name not in (*_METHOD_NAMES, "all"):
            raise SettingsError(f"--methods must be among {', '.join(_METHOD_NAMES)}, or all; not {name!r}")
    return list(_METHOD_NAMES if "all" in names else dict.fromkeys(names))


def _format_summary(summary: dict[str, Any]) -> str:
    from bgmix.evaluation.summary import create_tables, describe_comparison

    headline = escape_control_characters(f"{summary['source']}: {describe_comparison(summary)}")
    tables = create_tables(summary)
    tables = [*reversed(tables[2:]), *tables[:2]]  # the overall results come last, where a terminal shows them
    return "\n\n".join([headline, *map(_format_table, tables)])


def _format_table(table: Table) -> str:
    import rich.box
    import rich.console
    import rich.table

    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, heading in enumerate(table.headings):
        grid.add_column(heading, justify="left" if index < table.label_column_count else "right")
    for row in table.rows:
        grid.add_row(*map(escape_control_characters, row))
    # A narrow terminal may wrap a line, but must not truncate a number.
    console = rich.console.Console(width=1000, markup=False, emoji=False, highlight=False)
    with console.capture() as capture:
        console.print(table.title, grid)
    return capture.get().rstrip()
