"""A complete batch: find the recordings, skip the finished ones, run the rest, and write the summary."""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path

from bgmix.batch.inputs import find_recordings
from bgmix.batch.manifest import Manifest
from bgmix.batch.plan import Planner, SettingsConflictError, get_output_suffixes
from bgmix.batch.processes import run_in_processes
from bgmix.batch.table import SUMMARY_FILE_NAME, Entry, write_table
from bgmix.batch.task import Outcome, Task, TaskCancelledError, WorkerDiedError
from bgmix.compute.cores import get_core_count
from bgmix.errors import BgmixError, DeviceError, InputError, OutputError, redirect_warnings
from bgmix.outputs.hook import parse_command
from bgmix.settings.run import RunSettings

type EntryCallback = Callable[[Entry, int], None]
"""Called with a recording's final entry, and the number of recordings."""


class Batch:
    """The constructor validates the settings and finds the recordings; nothing is written before `run`.

    The outputs in `settings` are suffixes. `scheduler` is the address of a Dask cluster. Without it, `worker_count`
    local processes are started; by default, enough to use every core.
    """

    def __init__(
        self,
        patterns: Sequence[str],
        output_directory: Path,
        settings: RunSettings,
        worker_count: int | None = None,
        scheduler: str | None = None,
    ) -> None:
        self._manifest = Manifest(output_directory.expanduser().absolute())
        self._table_path = self._manifest.output_directory / SUMMARY_FILE_NAME
        self._settings = settings
        self._scheduler = scheduler
        self._worker_count = worker_count or max(1, get_core_count() // (settings.model.threads or 1))
        self._suffixes = get_output_suffixes(settings.outputs)
        if settings.outputs.on_event and not scheduler:
            with redirect_warnings(lambda _: None):  # fail once instead of for every file; the workers warn
                parse_command(settings.outputs.on_event, "--on-event")
        self._recordings, self._pattern_errors = find_recordings(patterns)
        if not self._recordings:
            raise InputError(next(iter(self._pattern_errors.values())))
        self._entries: dict[str, Entry] = {}
        self._names_by_prefix: dict[Path, str] = {}
        self._has_session = False
        self._is_stop_requested = False

    def stop(self) -> None:
        """Make `run` cancel the recordings in progress, write the summary and return. Safe in a signal handler."""
        self._is_stop_requested = True
        if self._has_session:
            self._manifest.end_session()

    def run(self, on_entry: EntryCallback, on_compilation: Callable[[], None] = lambda: None) -> list[Entry]:
        """Return an entry for each recording of this call."""
        is_foreign_table = os.path.lexists(self._table_path) and not os.path.lexists(self._manifest.directory)
        if is_foreign_table and not self._settings.outputs.overwrite:
            raise OutputError(f"{self._table_path} exists, and no batch wrote it; pass --overwrite to replace it")
        with self._manifest.acquire_lock():
            tasks = self._plan_tasks()
            for entry in self._entries.values():
                if entry.status != "stopped":
                    on_entry(entry, len(self._entries))
            try:
                if tasks:
                    self._run_tasks(tasks, on_entry, on_compilation)
            finally:
                write_table(self._table_path, self._list_table_entries())
        return list(self._entries.values())

    def _plan_tasks(self) -> list[Task]:
        """Create an entry for every recording; those with a task are "stopped" until it finishes."""
        planner = Planner(self._manifest, self._settings, self._suffixes)
        self._entries = {name: Entry(name, "failed", error) for name, error in self._pattern_errors.items()}
        tasks = []
        for recording in planner.exclude_outputs(item for item in self._recordings if item.path != self._table_path):
            name = recording.name
            try:
                task = planner.create_task(recording)
            except SettingsConflictError:
                raise
            except BgmixError as error:
                self._entries[name] = Entry(name, "failed", str(error))
                continue
            self._names_by_prefix[task.prefix] = name
            if task.record.result:
                self._entries[name] = Entry(name, "skipped", result=task.record.result)
            else:
                self._entries[name] = Entry(name, "stopped")
                tasks.append(task)
        # The largest files start first, so that the workers finish together.
        return sorted(tasks, key=lambda task: task.record.fingerprint[1], reverse=True)

    def _run_tasks(self, tasks: list[Task], on_entry: EntryCallback, on_compilation: Callable[[], None]) -> None:
        token = self._manifest.start_session()
        self._has_session = True
        outcomes: Generator[tuple[Task, Outcome]]
        if self._scheduler:
            from bgmix.batch.cluster import run_on_cluster  # Dask is optional

            outcomes = run_on_cluster(tasks, token, self._scheduler, lambda: self._is_stop_requested)
        else:
            outcomes = run_in_processes(
                tasks, token, self._worker_count, lambda: self._is_stop_requested, on_compilation
            )
        try:
            with closing(outcomes):
                for task, outcome in outcomes:
                    if isinstance(outcome, DeviceError) and not self._scheduler:
                        raise outcome  # every other recording would fail in the same way
                    if not isinstance(outcome, TaskCancelledError):
                        entry = self._entries[task.recording.name] = _create_entry(task, outcome)
                        on_entry(entry, len(self._entries))
        finally:
            self._has_session = False
            self._manifest.end_session()

    def _list_table_entries(self) -> list[Entry]:
        """Return every result in the output directory, also of earlier calls, and this call's unfinished entries."""
        entries = [entry for entry in self._entries.values() if not entry.result]
        for prefix, record in self._manifest.read_records().items():
            if record.result and self._manifest.has_outputs(record):
                name = self._names_by_prefix.get(prefix, record.result["source"])
                entries.append(Entry(name, "done", result=record.result))
        return sorted(entries, key=lambda entry: Path(entry.name))


def _create_entry(task: Task, outcome: Outcome) -> Entry:
    name = task.recording.name
    if isinstance(outcome, dict):
        return Entry(name, "done", result=outcome)
    if isinstance(outcome, WorkerDiedError):
        error = f"every worker that attempted {name} died; it may need more memory than is available"
    elif isinstance(outcome, BgmixError):
        error = str(outcome).replace(str(task.recording.path), name)
    else:
        error = f"the cluster failed on {name}: {type(outcome).__name__}: {outcome}"
    return Entry(name, "failed", error)
