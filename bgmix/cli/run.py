"""`bgmix run`: masks, events and clips from one source or timeline."""

import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bgmix.cli.console import escape_control_characters, print_result, print_warning, report_warnings, show_progress
from bgmix.cli.options import SOURCE_HELP, Json, with_settings
from bgmix.cli.signals import stop_on_signals
from bgmix.formatting import format_count, format_timecode
from bgmix.settings.run import RUN_GROUPS, RunSettings

if TYPE_CHECKING:
    from bgmix.outputs.summary import Summary

_Sources = Annotated[
    list[str], typer.Argument(metavar="SOURCE...", help=f"{SOURCE_HELP} Several files form one timeline.")
]

EXAMPLES = """\b
Examples:
  bgmix run hall.mp4
  bgmix run hall.mp4 --overlay overlay.mp4 --start 1:30 --end 2:00
  bgmix run hall.mp4 --events events.csv --clips clips/ --ignore 0,0,40%,8%
  bgmix run arena.mp4 --train all --tracks mouse.csv
  bgmix run road.mp4 --line 'gate=0,400 1280,400' --heatmap heat.png
  bgmix run night/*.mp4 --events events.csv --concat motion.mp4
  bgmix run rtsp://camera/live --events e.jsonl --clips clips/ --max-storage 50GB
"""


@with_settings(*RUN_GROUPS)
def run(sources: _Sources, settings: dict[str, Any], as_json: Json = False) -> None:
    """Find what moves in a video or a live camera.

    Name any outputs, and only those are made. With none, a recording gets NAME-masks.mkv in the current directory,
    and a live source prints its events.
    """
    run_settings = RunSettings.from_mapping(settings)
    with stop_on_signals() as signals:
        if run_settings.outputs.show:
            import bgmix.opencv  # noqa: F401 (OpenCV's window hangs if PyAV was loaded first)
        from bgmix.cli.event_printer import EventPrinter
        from bgmix.job import Job
        from bgmix.pipeline.concurrent_compilation import compile_concurrently

        with report_warnings(), compile_concurrently():
            job = Job(sources if len(sources) > 1 else sources[0], run_settings, print_warning)
            signals.stop = job.stop
            # With --json, standard output is one object, unless the user explicitly asked for the events there too.
            prints_events = (run_settings.outputs if as_json else job.outputs).events == "-"
            with show_progress("Subtracting", job.video.frame_count) as advance:
                summary = job.run(advance, [lambda video: EventPrinter(job, video, prints_events)])
        if as_json:
            print_result(json.dumps(summary.as_json()))
        else:
            text = "\n".join(map(escape_control_characters, _format_summary(summary)))
            print_result(text, sys.stderr if prints_events else sys.stdout)
    if summary.interrupted and signals.received and not job.video.live:
        raise typer.Exit(128 + signals.received)  # a script must not mistake partial outputs for complete ones


def _format_summary(summary: Summary) -> Iterator[str]:
    heading = (
        f"{summary.source}: {format_count(summary.frames, 'frame')} of {summary.width}x{summary.height} "
        f"({format_timecode(summary.duration)}) in {summary.seconds:.1f} s, "
        f"{summary.frames / summary.seconds:,.0f} frames/s"
    )
    if summary.dropped:
        heading += f", {summary.dropped:,} dropped"
    if summary.interrupted:
        heading += "; stopped early"
    yield heading
    for note in summary.notes:
        yield f"Note: {note}"

    yield f"{format_count(summary.event_count, 'event')}:" if summary.event_count else "No events"
    for event in summary.events:
        record = summary.to_record(event)
        times = f"{format_timecode(event.start)} to {format_timecode(event.end)}"
        position = f"{record['file']} at {format_timecode(record['file_start'])}" if "file" in record else None
        details = filter(None, (record["start_clock"], position, event.clip))
        description = "scene change" if event.kind == "scene_change" else f"peak {event.peak_size:6.2%}"
        yield "  ".join((f"{event.number:4}", times, description, *details))
    for line in summary.counts.lines:
        yield f"Line {line.name}: {line.forward:,} forward, {line.backward:,} backward"
    for zone in summary.counts.zones:
        entries = "1 entry" if zone.entries == 1 else f"{zone.entries:,} entries"
        yield f"Zone {zone.name}: {entries}, {zone.dwell_seconds:,.1f} s of dwell time"
    for option, path in summary.outputs.items():
        yield f"{option.capitalize()}: {path}"
