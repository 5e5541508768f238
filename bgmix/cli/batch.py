"""`bgmix batch`: many recordings at once, on this machine's cores or on a cluster."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bgmix.cli.console import (
    announce_compilation,
    escape_control_characters,
    print_message,
    print_result,
    print_warning,
    report_warnings,
    show_progress,
)
from bgmix.cli.options import Json, with_settings
from bgmix.cli.signals import stop_on_signals
from bgmix.errors import DeviceError, SettingsError
from bgmix.formatting import format_count
from bgmix.settings.batch import SINGLE_RUN_OPTIONS, BatchOutputs
from bgmix.settings.run import WATCH_GROUPS, RunSettings

if TYPE_CHECKING:
    from bgmix.batch.table import Entry

_STATUS_DESCRIPTIONS = {
    "done": "done",
    "skipped": "finished before",
    "failed": "failed",
    "stopped": "left for the next call",
}


@with_settings(BatchOutputs, *WATCH_GROUPS, without=SINGLE_RUN_OPTIONS)
def batch(
    patterns: Annotated[
        list[str],
        typer.Argument(metavar="PATTERN...", help="Videos, directories, or patterns such as 'videos/**/*.mp4'."),
    ],
    settings: dict[str, Any],
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The output directory. It mirrors the inputs' directories.")
    ],
    worker_count: Annotated[
        int | None,
        typer.Option("--workers", metavar="N", min=1, max=1024, help="Local processes.  [default: one for each core]"),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask cluster, whose workers see the same paths.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run many recordings in parallel, and summarize them in DIR/summary.csv.

    Name any outputs, and only those are written. With none, each recording gets NAME-masks.mkv and NAME-events.csv. A
    second call skips what is finished. Here --threads is for each worker, and is 1 by default.
    """
    start_time = time.perf_counter()
    run_settings = RunSettings.from_mapping({"threads": 1, **settings})
    if worker_count and scheduler:
        raise SettingsError("--workers starts local processes, and --scheduler uses a cluster; give one of them")
    if scheduler and not find_spec("distributed"):
        raise DeviceError('--scheduler needs Dask: run `pip install ".[cluster]"` in the directory of bgmix')
    if not scheduler:
        from bgmix.batch.startup import preload_workers

        preload_workers()
    with stop_on_signals() as signals, report_warnings() as warnings:
        from bgmix.batch.batch import Batch
        from bgmix.batch.table import SUMMARY_FILE_NAME

        runner = Batch(patterns, output_directory, run_settings, worker_count, scheduler or None)
        signals.stop = runner.stop
        print_warning_once = cache(print_warning)  # a warning about a setting comes from every recording
        with show_progress("Subtracting", unit="files") as advance:

            def on_entry(entry: Entry, total: int) -> None:
                if entry.error:
                    print_message(entry.error if entry.name in entry.error else f"{entry.name}: {entry.error}")
                if entry.status == "done":
                    for warning in entry.result["warnings"]:
                        print_warning_once(warning)
                    for note in entry.result["notes"]:
                        print_message(f"note: {note}")
                advance(total=total)

            entries = runner.run(on_entry, cache(announce_compilation))
        counts = Counter(entry.status for entry in entries)
        summary = {
            "done": counts["done"],
            "skipped": counts["skipped"],
            "failed": counts["failed"],
            "stopped": counts["stopped"],
            "frames": sum(entry.result["frames"] for entry in entries if entry.status == "done"),
            "seconds": round(time.perf_counter() - start_time, 3),
            "summary": str(output_directory / SUMMARY_FILE_NAME),
            "files": [entry.as_json() for entry in entries],
            "warnings": warnings,
        }
        if as_json:
            print_result(json.dumps(summary))
        else:
            print_result("\n".join(map(escape_control_characters, _format_summary(summary))))
    if counts["stopped"] and signals.received:
        raise typer.Exit(128 + signals.received)
    if counts["failed"] or counts["stopped"]:
        raise typer.Exit(1)


def _format_summary(summary: dict[str, Any]) -> Iterator[str]:
    files = summary["files"]
    statuses = [f"{summary[status]:,} {text}" for status, text in _STATUS_DESCRIPTIONS.items() if summary[status]]
    headline = f"{format_count(len(files), 'file')} in {summary['seconds']:.1f} s: "
    headline += ", ".join(statuses) or "nothing to do"
    if summary["frames"]:
        headline += f"; {summary['frames'] / summary['seconds']:,.0f} frames/s"
    yield headline
    for name, totals in _sum_counts(files, "lines").items():
        yield f"Line {name}: {totals['forward']:,} forward, {totals['backward']:,} backward"
    for name, totals in _sum_counts(files, "zones").items():
        yield f"Zone {name}: {totals['entries']:,} entered, {totals['dwell_seconds']:,.1f} s of dwell time"
    event_count = sum(len(file.get("events", [])) for file in files)
    yield f"{format_count(event_count, 'event')}: {summary['summary']}"


def _sum_counts(files: list[dict[str, Any]], key: str) -> dict[str, Counter[str]]:
    totals: dict[str, Counter[str]] = {}
    for file in files:
        for name, counts in file.get(key, {}).items():
            totals.setdefault(name, Counter()).update(counts)
    return totals
