"""The `bgmix` command: one module for each subcommand, and the only place that prints."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from bgmix import __version__
from bgmix.cli import batch, compare, fit, pixel, run, serve
from bgmix.cli.console import print_message
from bgmix.cli.options import Command, SectionedCommand
from bgmix.errors import BgmixError, SettingsError, register_sensitive_strings
from bgmix.urls import is_url

_COMMANDS: dict[str, Command] = {
    "run": run.run,
    "compare": compare.compare,
    "batch": batch.batch,
    "pixel": pixel.pixel,
    "fit": fit.fit,
    "serve": serve.serve,
}
_EPILOGS = {"run": run.EXAMPLES, "serve": serve.EXAMPLES}

app = typer.Typer(
    help="Find what moves in video from a fixed camera.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"bgmix {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


for _name, _command in _COMMANDS.items():
    app.command(_name, cls=SectionedCommand, epilog=_EPILOGS.get(_name))(_command)


def _format_usage_error(error: typer.TyperException, first_argument: str) -> str:
    message = error.format_message().rstrip(".")
    if first_argument in _COMMANDS:
        return f"{message} (see `bgmix {first_argument} --help`)"
    if is_url(first_argument) or os.path.exists(first_argument):  # noqa: PTH110 (never raises)
        return f"name a command first, as in `bgmix run {first_argument}`"
    return f"{message} (see `bgmix --help`)"


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. It always raises `SystemExit`: 0 for success, 1 for failure, 2 for a usage error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file name may be in any encoding
    atexit.register(gc.freeze)  # the final garbage collection of Numba's objects would take 0.2 s
    # OpenBLAS starts a thread for each core, which by default spins for 2**28 cycles (0.1 s) before it sleeps.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    register_sensitive_strings(arguments)
    try:
        exit_status = app(arguments or ["--help"], prog_name="bgmix", standalone_mode=False) or 0
        sys.exit(exit_status if arguments else 2)
    except typer.TyperException as error:
        print_message(_format_usage_error(error, arguments[0]))
        sys.exit(2)
    except BgmixError as error:
        print_message(str(error))
        sys.exit(2 if isinstance(error, SettingsError) else 1)
    except MemoryError:
        print_message("out of memory")
        sys.exit(1)
