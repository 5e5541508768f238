"""`--on-event` and `--on-status`: the user's program, run in the background with a JSON message on its input."""

import contextvars
import json
import os
import shlex
import shutil
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from bgmix.errors import SettingsError, emit_warning
from bgmix.formatting import format_count
from bgmix.motion import Event
from bgmix.outputs.event_log import EventRecord
from bgmix.outputs.sink import EventPhase, Sink

MAX_RUNNING_CALLS = 16
MAX_QUEUED_CALLS = 10_000
TIMEOUT_SECONDS = 600.0
_ORDERING_SECONDS = 1.0
"""How long a call may delay the next one, so that a fast program receives the messages in order."""
_SHELL_OPERATORS = (">", ">>", "<", "|", "&&", "||")
_FIELDS_UNKNOWN_AT_START = ("end", "duration", "end_clock", "end_file", "file_end")


@dataclass(frozen=True)
class Command:
    option: str
    """For messages, which otherwise name only the program: its arguments may hold access tokens."""
    arguments: list[str]


def split_command(command: str, *, windows: bool = os.name == "nt") -> list[str]:
    """Split as the platform's shell does. On Windows only double quotes group, and a backslash is literal."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    if windows:
        lexer.quotes = '"'
        lexer.escape = ""
    return list(lexer)


def parse_command(command: str, option: str) -> Command:
    """Split `command` and find its program. No shell is involved."""
    if shutil.which(command):  # a path that contains a space
        return Command(option, [command])
    try:
        name, *arguments = split_command(command) or [""]
    except ValueError as error:
        raise SettingsError(f"cannot parse the {option} command: {str(error).lower()}") from None
    program = shutil.which(os.path.expanduser(name))  # noqa: PTH111 (Path would drop a leading ./)
    if program is None:
        raise SettingsError(
            f"{option}: {name.partition('=')[0]!r} is no program on the PATH, or is not executable; a script is ./NAME"
        )
    if operator := next((argument for argument in arguments if argument in _SHELL_OPERATORS), None):
        emit_warning(f"{option} uses no shell, so {operator} is passed on as text; for a shell, write: sh -c 'COMMAND'")
    return Command(option, [program, *arguments])


class _Call(NamedTuple):
    process: subprocess.Popen[bytes]
    output: IO[bytes]
    start_time: float


class Hook:
    """Runs `command` once for each message, from a thread of its own."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self._label = f"{command.option}: {command.arguments[0]}"
        self._queue: deque[dict[str, Any]] = deque()
        self._running: list[_Call] = []
        self._wakeup = threading.Event()
        self._is_closed = False
        self._thread = threading.Thread(
            target=self._run_calls, name="bgmix-hook", daemon=True, context=contextvars.copy_context()
        )
        self._thread.start()

    def send(self, message: dict[str, Any]) -> None:
        if len(self._queue) < MAX_QUEUED_CALLS:
            self._queue.append(message)
            self._wakeup.set()
        else:
            emit_warning(f"{self._label} is {MAX_QUEUED_CALLS:,} calls behind, and missed a {message['type']} message")

    def close(self, is_stop_requested: Callable[[], bool]) -> None:
        """Start the queued calls, unless a stop is requested meanwhile. Slow programs continue in the background."""
        deadline = time.monotonic() + 1.5 * _ORDERING_SECONDS
        while self._queue or self._must_wait_for_order():
            if is_stop_requested() and time.monotonic() > deadline:
                break
            time.sleep(0.01)
        self._is_closed = True
        self._wakeup.set()
        self._thread.join()
        self._reap_calls()
        if self._queue:
            emit_warning(f"{self._label} was too slow, and missed the last {format_count(len(self._queue), 'call')}")
        for call in self._running:
            threading.Thread(target=call.process.wait, name="bgmix-reap", daemon=True).start()
            call.output.close()

    def _run_calls(self) -> None:
        while True:
            self._wakeup.clear()
            if self._is_closed:
                return
            self._reap_calls()
            if self._queue and len(self._running) < MAX_RUNNING_CALLS and not self._must_wait_for_order():
                self._start_call(self._queue[0])
                self._queue.popleft()
            elif self._running:
                self._wakeup.wait(0.01 if self._queue else 0.2)
            else:
                self._wakeup.wait()

    def _must_wait_for_order(self) -> bool:
        """Once a call exceeds `_ORDERING_SECONDS` the program is known to be slow, and calls run concurrently."""
        unfinished = [call for call in self._running if call.process.poll() is None]
        return bool(unfinished) and time.monotonic() - unfinished[0].start_time < _ORDERING_SECONDS

    def _start_call(self, message: dict[str, Any]) -> None:
        # Files, not pipes: nothing can block on them, and the program may outlive this process.
        try:
            with _create_temporary_file() as stdin:
                stdin.write(json.dumps(message).encode() + b"\n")
                stdin.seek(0)
                output = _create_temporary_file()
                process = subprocess.Popen(
                    self._command.arguments, stdin=stdin, stdout=output, stderr=output, start_new_session=True
                )
        except OSError as error:
            emit_warning(f"{self._label} cannot be run: {error.strerror}")
        else:
            self._running.append(_Call(process, output, time.monotonic()))

    def _reap_calls(self) -> None:
        for call in list(self._running):
            if call.process.poll() is None and time.monotonic() - call.start_time > TIMEOUT_SECONDS:
                call.process.kill()
                call.process.wait()
                emit_warning(f"{self._label} was stopped after {TIMEOUT_SECONDS:g} s")
            elif exit_status := call.process.returncode:
                call.output.seek(max(0, call.output.seek(0, os.SEEK_END) - 1000))
                last_line = call.output.read().decode(errors="replace").strip().rpartition("\n")[2]
                detail = f": {last_line}" if last_line else ""
                emit_warning(f"{self._label} failed with status {exit_status}{detail}")
            if call.process.returncode is not None:
                self._running = [other for other in self._running if other is not call]
                call.output.close()


def _create_temporary_file() -> IO[bytes]:
    """In memory where the system allows it, so that a hook can still report a full disk."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("bgmix-hook"), "w+b")
    return tempfile.TemporaryFile()


class EventHook(Sink):
    def __init__(
        self,
        command: Command,
        source_name: str,
        to_record: Callable[[Event], EventRecord] = Event.as_json,
        is_stop_requested: Callable[[], bool] = lambda: False,
    ) -> None:
        self._hook = Hook(command)
        self._source_name = source_name
        self._to_record = to_record
        self._is_stop_requested = is_stop_requested

    def write_event(self, phase: EventPhase, event: Event) -> None:
        message = {"type": phase, "source": self._source_name} | self._to_record(event)
        if phase == "start":
            message |= {name: None for name in _FIELDS_UNKNOWN_AT_START if name in message}
        self._hook.send(message)

    def close(self, completed: bool) -> None:
        self._hook.close(self._is_stop_requested)
