"""One recording's work, as a worker runs it."""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bgmix.batch.inputs import Recording
from bgmix.batch.manifest import Manifest, Record
from bgmix.errors import BgmixError, OutputError
from bgmix.job import Job
from bgmix.outputs.destinations import remove_stale_files
from bgmix.outputs.plan import get_source_stem, plan_outputs
from bgmix.outputs.staging import OutputFiles
from bgmix.outputs.summary import Summary
from bgmix.settings.outputs import OutputSettings
from bgmix.settings.run import RunSettings

_POLL_SECONDS = 0.2

type Outcome = dict[str, Any] | Exception
"""The run's summary, or the error that ended it."""


class TaskCancelledError(BgmixError):
    """The batch was stopped before the task finished."""


class WorkerDiedError(BgmixError):
    """Every worker process that attempted the task was killed or crashed."""


@dataclass(frozen=True, kw_only=True)
class Task:
    recording: Recording
    manifest: Manifest
    prefix: Path
    """Relative to the output directory: cam1/hall, for cam1/hall-masks.mkv."""
    outputs: dict[str, str]
    """By option, relative to the output directory."""
    settings: RunSettings
    record: Record
    """It has a result if the work is already done."""
    previous_record: Record | None

    def get_output_settings(self) -> OutputSettings:
        paths: dict[str, Any] = {
            option: f"{self.manifest.output_directory}/{name}" for option, name in self.outputs.items()
        }
        return OutputSettings(**paths, on_event=self.settings.outputs.on_event, overwrite=True)

    def remove_partial_outputs(self) -> None:
        """Remove what a killed worker left."""
        with suppress(BgmixError), ExitStack() as locks:
            plan = plan_outputs(self.get_output_settings(), get_source_stem(self.recording.path), [])
            files = OutputFiles(plan, live=False, overwrite=True, discard_partial=True)
            files.open(locks)
            files.discard()


def run_task(task: Task, session_token: str, is_parent_alive: Callable[[], bool] = lambda: True) -> dict[str, Any]:
    """Write the outputs and the record, and return the run's summary. After an error, nothing has changed."""

    manifest = task.manifest
    if not manifest.directory.is_dir():
        raise OutputError(
            f"the worker on {socket.gethostname()} cannot access {manifest.output_directory}; "
            "all machines need the same paths"
        )

    def is_cancelled() -> bool:
        return not (is_parent_alive() and manifest.is_session_active(session_token))

    if is_cancelled():
        raise TaskCancelledError
    # OpenCV reads this when an output first needs it, and would otherwise use every core in every worker.
    os.environ["OPENCV_FOR_THREADS_NUM"] = str(task.settings.model.threads or 1)
    settings = replace(task.settings, outputs=task.get_output_settings())
    # If this process is killed, the record must own the new outputs and must not describe the old ones as current.
    pending_record = replace(task.previous_record or task.record, outputs=task.record.outputs, result=None)
    manifest.write_record(task.prefix, pending_record)
    try:
        job = Job(task.recording.path, settings, discard_partial=True, relative_clip_paths=True)
        with _stop_when_cancelled(job, is_cancelled):
            summary = job.run()
        if summary.interrupted:
            raise TaskCancelledError
    except Exception:
        manifest.write_record(task.prefix, task.previous_record)
        raise
    result = _create_result(task, summary)
    # An old --concat video must not pass for the result of a run that found no event.
    remove_stale_files(
        manifest.output_directory / name for option, name in task.outputs.items() if option not in summary.outputs
    )
    manifest.write_record(task.prefix, replace(task.record, result=result))
    return result


def _create_result(task: Task, summary: Summary) -> dict[str, Any]:
    """An output for which there was nothing to write is None. In a batch that is normal, so it gets no warning."""
    outputs = {option: name if option in summary.outputs else None for option, name in task.outputs.items()}
    prefixes = tuple(f"--{option}:" for option, name in outputs.items() if name is None)
    warnings = [warning for warning in summary.warnings if not warning.startswith(prefixes)]
    result = summary.as_json() | {"source": task.recording.name, "outputs": outputs}
    for key, messages in (("warnings", warnings), ("notes", summary.notes)):
        result[key] = [message.replace(str(task.recording.path), task.recording.name) for message in messages]
    return result


@contextmanager
def _stop_when_cancelled(job: Job, is_cancelled: Callable[[], bool]) -> Iterator[None]:
    is_finished = threading.Event()

    def poll_cancellation() -> None:
        while not is_finished.wait(_POLL_SECONDS):
            if is_cancelled():
                job.stop()

    threading.Thread(target=poll_cancellation, name="bgmix-cancellation", daemon=True).start()
    try:
        yield
    finally:
        is_finished.set()
