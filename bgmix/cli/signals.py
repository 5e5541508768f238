"""Ctrl-C and SIGTERM as a request to finish every output."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import typer

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@dataclass
class SignalState:
    stop: Callable[[], None] | None = None
    received: int = 0
    """The number of the last signal, or 0."""


@contextmanager
def stop_on_signals() -> Iterator[SignalState]:
    """Once `stop` is set, a signal calls it. Before that there is nothing to finish, and a signal exits at once."""
    state = SignalState()

    def handle_signal(number: int, _: object) -> None:
        state.received = number
        if state.stop is None:
            raise KeyboardInterrupt
        state.stop()

    previous_handlers = {
        number: signal.signal(number, handle_signal)
        for number in _STOP_SIGNALS
        if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN  # nohup ignores SIGHUP
    }
    try:
        yield state
    except KeyboardInterrupt:
        raise typer.Exit(128 + state.received) from None
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
