"""Console output: results on stdout; errors, warnings and progress on stderr."""

import errno
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from bgmix.errors import BgmixWarning, OutputError, redact_message


def escape_control_characters(text: str) -> str:
    """Return one line without terminal control sequences, which a file name may contain."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_message(message: str) -> None:
    line = escape_control_characters(redact_message(message))
    with suppress(OSError):  # a closed terminal must not abort the run
        print(f"bgmix: {line}", file=sys.stderr, flush=True)


def print_result(result: str, file: TextIO | None = None) -> bool:
    """Print and flush `result`. Return False if the reader has closed the pipe, as `head` does."""
    file = file or sys.stdout
    try:
        print(result, file=file, flush=True)
    except OSError as error:
        flush_or_discard(file)
        if not is_reader_gone(error):
            raise OutputError(f"cannot print the result: {error.strerror}") from None
        return False
    return True


def is_reader_gone(error: OSError) -> bool:
    return error.errno in (errno.EPIPE, errno.EIO)


def flush_or_discard(file: TextIO) -> None:
    """If `file` cannot be flushed, redirect it to the null device, since Python's flush at exit would fail too."""
    try:
        file.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())


def print_warning(message: str) -> None:
    print_message(f"warning: {message}")


def announce_compilation() -> None:
    print_message("compiling for this processor, which takes some seconds; later runs start at once")


@contextmanager
def report_warnings() -> Iterator[list[str]]:
    """Inside the block, print each `BgmixWarning` as one line and add it to the list, and explain a cold start."""
    from bgmix.compute.jit import notify_on_compilation

    messages: list[str] = []
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if issubclass(category, BgmixWarning):
            messages.append(str(message))
            print_warning(str(message))
        else:
            show_other_warning(message, category, *args, **kwargs)

    with warnings.catch_warnings(), notify_on_compilation(announce_compilation):
        warnings.simplefilter("always", BgmixWarning)
        warnings.filterwarnings("ignore", module="PIL")  # it only reads headers, and bgmix reports their errors itself
        warnings.showwarning = show_warning
        yield messages


@contextmanager
def show_progress(label: str, total: int | None = None, unit: str = "frames") -> Iterator[Callable[..., None]]:
    """Yield `advance(count=1, total=None)`. The bar is shown only if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda count=1, total=None: None
        return

    from rich import progress as bars
    from rich.console import Console

    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn("{task.fields[rate]}"),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True, highlight=False),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
    )
    task = bar.add_task(label, total=total, rate="")
    completed_count = 0
    last_update_time = 0.0

    def advance(count: int = 1, total: int | None = None) -> None:
        nonlocal completed_count, last_update_time
        completed_count += count
        if time.monotonic() - last_update_time > 0.1:  # an update costs more than a small frame
            last_update_time = time.monotonic()
            speed = bar.tasks[0].speed
            bar.update(task, completed=completed_count, total=total, rate=f"{speed:,.1f} {unit}/s" if speed else "")

    with bar:
        yield advance
