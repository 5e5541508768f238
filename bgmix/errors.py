"""Exceptions and warnings. Each message is one line that names the cause and, where there is one, the remedy."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bgmix.urls import redact_text, redact_url

_sensitive_strings: list[str] = []


def register_sensitive_strings(strings: Iterable[str]) -> None:
    """Name user input that may hold credentials, so that it is redacted even where it is not a well-formed URL."""
    _sensitive_strings.extend(text for text in strings if redact_url(text) != text and text not in _sensitive_strings)


def redact_message(message: str) -> str:
    """Remove passwords. Every error, warning and console message passes through here."""
    return redact_text(message, _sensitive_strings)


class BgmixError(Exception):
    """The base class of every exception that bgmix raises on purpose."""

    def __init__(self, message: str = "") -> None:
        super().__init__(redact_message(message))


class SettingsError(BgmixError, ValueError):
    """A usage error: an unknown setting, or a value outside its range."""


class InputError(BgmixError, ValueError):
    """A frame, video, table or saved model that cannot be used."""


class OutputError(BgmixError):
    """A result that cannot be written."""


class DeviceError(BgmixError):
    """A GPU, display or system library that this machine lacks."""


class BgmixWarning(UserWarning):
    """A problem that does not stop processing."""


class RestartWarning(BgmixWarning):
    """The frame size or format changed, so the model was reset."""


Warn = Callable[[str], None]
"""A handler for warning messages."""

_warning_handler: ContextVar[Warn | None] = ContextVar("warning_handler", default=None)


def emit_warning(message: str, category: type[BgmixWarning] = BgmixWarning) -> None:
    """Pass `message` to the handler that `redirect_warnings` installed, or else to Python's `warnings` module."""
    message = redact_message(message)
    if handler := _warning_handler.get():
        with redirect_warnings(None):  # the handler may itself call emit_warning
            handler(message)
    else:
        warnings.warn(message, category, stacklevel=3)


@contextmanager
def redirect_warnings(handler: Warn | None) -> Iterator[None]:
    """Send `emit_warning` messages of the current context to `handler`.

    Other threads are unaffected unless they are started with `context=contextvars.copy_context()`, so concurrent jobs
    each collect their own warnings.
    """
    token = _warning_handler.set(handler)
    try:
        yield
    finally:
        _warning_handler.reset(token)
