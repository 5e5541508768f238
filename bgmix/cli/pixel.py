"""`bgmix pixel`: why one pixel was foreground."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from bgmix.cli.console import escape_control_characters, print_message, print_result, report_warnings, show_progress
from bgmix.cli.options import Json, Overwrite, Source, with_settings
from bgmix.cli.signals import stop_on_signals
from bgmix.errors import SettingsError
from bgmix.files import write_atomically
from bgmix.formatting import format_count, format_timecode
from bgmix.outputs.destinations import Destination, check_destinations
from bgmix.settings.model import ModelSettings
from bgmix.settings.source import SourceSettings, parse_seconds
from bgmix.settings.training import TrainingSettings

_MAX_LISTED_INTERVALS = 6


@with_settings(SourceSettings, TrainingSettings, ModelSettings)
def pixel(
    source: Source,
    x: Annotated[int, typer.Argument(metavar="X", help="The column, from 0 at the left, before any --scale.")],
    y: Annotated[int, typer.Argument(metavar="Y", help="The row, from 0 at the top.")],
    settings: dict[str, Any],
    time_text: Annotated[
        str | None,
        typer.Option("--at", metavar="TIME", help="The frame to explain.  [default: where the pixel deviates most]"),
    ] = None,
    output_path: Annotated[
        Path | None,
        typer.Option("--out", metavar="FILE", help="The figure: PNG, SVG or PDF.  [default: NAME-pixel-X-Y.png]"),
    ] = None,
    model_path: Annotated[
        str | None, typer.Option("--model", metavar="FILE", help="Start from this saved model; it is only read.")
    ] = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Show why a pixel was foreground: its values, its Gaussians, and how many the scene needs."""
    reference_path = TrainingSettings.from_mapping(settings).reference
    selected_time = parse_seconds("--at", time_text)
    if output_path and output_path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise SettingsError(f"--out must end in .png, .svg or .pdf, not {output_path}")
    with stop_on_signals() as signals, report_warnings() as warnings:
        from bgmix.explain.figure import render_figure
        from bgmix.explain.summary import fit_pixel_values, summarize_trace
        from bgmix.explain.trace import Tracer
        from bgmix.outputs.plan import get_source_stem
        from bgmix.video import get_local_path

        output_path = output_path or Path(f"{get_source_stem(source)}-pixel-{x}-{y}.png")
        destination = Destination("out", output_path)
        input_paths = [Path(path) for path in (get_local_path(source), model_path, reference_path) if path]
        check_destinations([destination], input_paths, overwrite)
        tracer = Tracer(source, x, y, settings, model_path)
        with tracer.watch as watch, show_progress("Tracing", watch.video.frame_count) as advance:
            destination.prepare()
            signals.stop = watch.stop
            if watch.video.live:
                print_message(f"watching {watch.video.name}; Ctrl-C stops and draws the figure")
            elif watch.video.rate_is_assumed:
                print_message(f"note: times assume {watch.video.rate:g} frames/s; --fps sets the rate")
            trace = tracer.record_trace(selected_time, advance)
        fit = fit_pixel_values(trace)
        with write_atomically(output_path) as temporary_path:
            temporary_path.write_bytes(render_figure(trace, fit, output_path.suffix[1:].lower()))
    summary = summarize_trace(trace, fit) | {"picture": str(output_path), "warnings": warnings}
    if as_json:
        print_result(json.dumps(summary))
    else:
        print_result("\n".join(map(escape_control_characters, _format_summary(summary))))
    if signals.received and not watch.video.live:
        raise typer.Exit(128 + signals.received)


def _format_summary(summary: dict[str, Any]) -> Iterator[str]:
    yield (
        f"Pixel ({summary['x']}, {summary['y']}) of {summary['source']}: "
        f"foreground in {summary['foreground_frames']:,} of {format_count(summary['frames'], 'frame')}"
    )
    intervals = summary["foreground"]
    for interval in intervals[:_MAX_LISTED_INTERVALS]:
        yield f"  {format_timecode(interval['start'])} to {format_timecode(interval['end'])}"
    if len(intervals) > _MAX_LISTED_INTERVALS:
        yield f"  and {len(intervals) - _MAX_LISTED_INTERVALS:,} more; --json lists all"
    yield from _format_selected_frame(summary["moment"], summary["channels"])
    if fit := summary["fit"]:
        yield (
            f"Best batch fit by BIC: {format_count(fit['components'], 'component')} ({fit['model']}) and "
            f"{fit['noise_weight']:.0%} outliers"
        )
        yield (
            f"That is {format_count(summary['scene_colours'], 'distinct background color')}, "
            f"so this pixel needs K = {summary['suggested_k']}; it has {summary['k']}"
        )
    else:
        yield "Too few frames for a batch fit"
    yield f"Figure: {summary['picture']}"


def _format_selected_frame(frame: dict[str, Any], channel_names: list[str]) -> Iterator[str]:
    yield f"At {format_timecode(frame['time'])} (frame {frame['frame']}) it was {frame['verdict']}: {frame['reason']}"
    description = f"It had {', '.join(channel_names)} {_format_values(*frame['value'])}"
    yield f"{description}. Its Gaussians before that frame:" if frame["components"] else description
    for component in frame["components"]:
        role = "background" if component["background"] else "other"
        yield (
            f"  weight {component['weight']:.3f}  {role:10}  {_format_values(*component['mean'])} "
            f"± {_format_values(component['sigma'])}: {_format_values(component['distance'])} σ away"
        )


def _format_values(*values: float | None) -> str:
    """Print at least three significant digits, and every digit before the decimal point."""
    return " ".join("NaN" if value is None else f"{value:.{max(3, len(str(round(value))))}g}" for value in values)
