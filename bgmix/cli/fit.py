"""`bgmix fit`: Gaussian mixtures for a table."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from bgmix.cli.console import (
    escape_control_characters,
    print_message,
    print_result,
    report_warnings,
    show_progress,
)
from bgmix.cli.options import Json, Overwrite, with_settings
from bgmix.errors import InputError, SettingsError, emit_warning
from bgmix.files import write_atomically
from bgmix.formatting import format_count
from bgmix.outputs.destinations import Destination, check_destinations
from bgmix.settings.fit import PLOTS, CandidateSettings, FitSettings, parse_ranges

if TYPE_CHECKING:
    from bgmix.mixture import Mixture
    from bgmix.mixture.tables import Table

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_DECIMAL_MARKS = {"point": ".", "comma": ","}
_INITIAL_PARAMETERS = ("weights", "means", "covariances")
_UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".ods", ".json", ".parquet", ".gz")
_MAX_INIT_BYTES = 2**28


@with_settings(CandidateSettings, FitSettings)
def fit(
    table_path: Annotated[Path, typer.Argument(metavar="TABLE", help="CSV, TSV or aligned columns; - for a pipe.")],
    settings: dict[str, Any],
    init_path: Annotated[
        Path | None,
        typer.Option("--init", metavar="JSON", help="Start from this file's weights, means and covariances."),
    ] = None,
    columns: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Use these, by name or number.  [default: all with numbers]")
    ] = None,
    drop_missing: Annotated[bool, typer.Option("--drop-missing", help="Exclude rows with missing values.")] = False,
    skip_lines: Annotated[
        str | None, typer.Option(metavar="N,M-P", help="Ignore these lines of the file, such as a footer.")
    ] = None,
    delimiter: Annotated[
        str | None, typer.Option(metavar="C", help="A character, tab or space.  [default: detected]")
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, typer.Option(help="The decimal mark.  [default: detected]")
    ] = None,
    header: Annotated[
        bool | None, typer.Option(help="Whether the table has a header.  [default: detected]", show_default=False)
    ] = None,
    output_path: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="Write the rows back with their class.")
    ] = None,
    plot_directory: Annotated[
        Path | None, typer.Option("--plots", metavar="DIR", help="Write the eight plots as PNG files.")
    ] = None,
    report_path: Annotated[
        Path | None, typer.Option("--report", metavar="PAGE", help="Write one self-contained HTML page.")
    ] = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Fit Gaussian mixtures to a table, and choose the model and the number of components by BIC."""
    candidates = CandidateSettings.from_mapping(settings)
    fit_arguments: dict[str, Any] = {
        "components": candidates.components,
        "model": candidates.model or None,
        "noise": candidates.noise,
        **asdict(FitSettings.from_mapping(settings)),
    }
    if init_path:
        fit_arguments |= _read_initial_parameters(init_path)
    table_options: dict[str, Any] = {
        "delimiter": None if delimiter is None else _parse_delimiter(delimiter),
        "decimal": _DECIMAL_MARKS[decimal] if decimal else None,
        "header": header,
        "drop_missing": drop_missing,
        "skip_lines": _parse_line_numbers(skip_lines) if skip_lines else (),
    }
    destinations = _list_destinations(output_path, plot_directory, report_path)
    check_destinations(destinations, [table_path, init_path] if init_path else [table_path], overwrite)

    from bgmix.mixture import fit_mixture
    from bgmix.mixture.diagnostics import diagnose_fit
    from bgmix.mixture.tables import read_table

    table = read_table(table_path, columns or (), **table_options)
    for note in table.notes:
        print_message(f"note: {note}")
    for destination in destinations:
        destination.prepare()
    with report_warnings() as warnings:
        with show_progress("Fitting", unit="fits") as advance:
            try:
                mixture = fit_mixture(
                    table.points, names=table.names, on_progress=lambda _, total: advance(1, total), **fit_arguments
                )
            except InputError as error:
                raise InputError(f"{table_path}: {error}") from None
        for diagnostic in diagnose_fit(mixture):
            emit_warning(diagnostic)
        if output_path:
            _write_file(output_path, table.encode_with_classes(mixture, _select_delimiter(output_path, table)))
        if plot_directory or report_path:
            _write_plots(mixture, plot_directory, report_path, table_path.name, [*table.notes, *warnings])

    if as_json:
        print_result(json.dumps(mixture.as_dict() | {"notes": table.notes, "warnings": warnings}))
    else:
        outputs = {"Table": output_path, "Plots": plot_directory, "Report": report_path}
        lines = [*_format_summary(mixture), *(f"{label}: {path}" for label, path in outputs.items() if path)]
        print_result("\n".join(map(escape_control_characters, lines)))


def _parse_delimiter(text: str) -> str:
    delimiter = _DELIMITER_NAMES.get(text, text)
    if not re.fullmatch(r'[^\w"\r\n]', delimiter):
        raise SettingsError(f"--delimiter must be one punctuation character, tab or space, not {text!r}")
    return delimiter


def _parse_line_numbers(text: str) -> list[range]:
    ranges = parse_ranges(text)
    if not ranges or any(0 in line_numbers for line_numbers in ranges):
        raise SettingsError(f"--skip-lines must be line numbers from 1, such as 2 or 2,150-153; not {text!r}")
    return ranges


def _read_initial_parameters(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = json.loads(file.read(_MAX_INIT_BYTES))
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict) or not any(map(content.get, _INITIAL_PARAMETERS)):
        raise SettingsError(f"{path} has no weights, means or covariances; --json shows their format")
    return {name: content.get(name) for name in _INITIAL_PARAMETERS}


def _list_destinations(
    output_path: Path | None, plot_directory: Path | None, report_path: Path | None
) -> list[Destination]:
    destinations = []
    if output_path:
        if output_path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
            raise SettingsError(f"--out writes a text table; name it {output_path.with_suffix('.csv').name}")
        destinations.append(Destination("out", output_path))
    if report_path:
        destinations.append(Destination("report", report_path))
    if plot_directory:
        destinations += [Destination("plots", plot_directory / f"{name}.png") for name in PLOTS]
    return destinations


def _select_delimiter(output_path: Path, table: Table) -> str:
    """Keep the input's delimiter, unless the output's suffix implies another."""
    suffix = output_path.suffix.lower()
    if suffix == ".tsv":
        return "\t"
    if suffix == ".csv" and table.delimiter in ("\t", "|") and table.decimal == ".":
        return ","
    return table.delimiter


def _write_file(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def _write_plots(
    mixture: Mixture, plot_directory: Path | None, report_path: Path | None, title: str, notes: list[str]
) -> None:
    from bgmix.mixture.report import Report

    report = Report(mixture)
    plot_count = 2 * len(PLOTS) if plot_directory and report_path else len(PLOTS)
    with show_progress("Drawing", plot_count, "plots") as advance:
        if plot_directory:
            for name in PLOTS:
                image, _ = report.plot(name)
                _write_file(plot_directory / f"{name}.png", image)
                advance()
        if report_path:
            _write_file(report_path, report.html(title, notes))


def _format_summary(mixture: Mixture) -> Iterator[str]:
    ranking = mixture.ranking()
    row_count, column_count = mixture.points.shape
    headline = f"Model {mixture.model} with {format_count(mixture.components, 'component')}"
    if mixture.noise_box:
        headline += " and noise"
    headline += f", for {format_count(row_count, 'row')} of {format_count(column_count, 'column')}"
    if len(ranking) > 1:
        headline += f": the best of {len(ranking)} fits by {mixture.settings.criterion.upper()}"
    yield headline
    outcome = "converged in" if mixture.converged else "stopped after"
    yield (
        f"Log-likelihood {mixture.log_likelihood:.3f}, {mixture.parameters} parameters, BIC {mixture.bic:.3f}, "
        f"ICL {mixture.icl:.3f}; {outcome} {format_count(mixture.iterations, 'iteration')}"
    )
    if len(ranking) > 1:
        yield "Next best: " + "; ".join(f"{model},{count} ({score:.3f})" for model, count, score in ranking[1:4])

    rows = [["Class", "Weight", "Rows", *map(escape_control_characters, mixture.names)], *mixture.format_components()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield ""
    for row in rows:
        yield "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
