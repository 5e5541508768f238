"""Running tasks on an existing Dask cluster."""

import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from queue import Empty, SimpleQueue
from typing import Any

import distributed

from bgmix.batch.task import Outcome, Task, WorkerDiedError, run_task
from bgmix.errors import DeviceError, emit_warning

_CONNECT_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 0.1
_WORKER_CHECK_SECONDS = 2


def run_on_cluster(
    tasks: Sequence[Task], session_token: str, address: str, is_stop_requested: Callable[[], bool]
) -> Generator[tuple[Task, Outcome]]:
    """Yield each task's outcome as it finishes. Tasks start in order."""
    with ExitStack() as stack:
        logging.disable()  # Dask logs tracebacks of the errors that it also raises
        stack.callback(logging.disable, logging.NOTSET)
        try:
            client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise DeviceError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        runner = _TaskRunner(stack.enter_context(client), address, session_token, is_stop_requested)

        retries = []
        for task, outcome in runner.run_tasks(tasks):
            if isinstance(outcome, WorkerDiedError):
                retries.append(task)
            else:
                yield task, outcome
        # Dask blames every task that was queued on a worker when it died, so each is retried on its own.
        for retry in retries:
            for task, outcome in runner.run_tasks([retry]):
                if isinstance(outcome, WorkerDiedError):
                    task.remove_partial_outputs()
                yield task, outcome


class _TaskRunner:
    def __init__(self, client: Any, address: str, session_token: str, is_stop_requested: Callable[[], bool]) -> None:
        self._client = client
        self._address = address
        self._session_token = session_token
        self._is_stop_requested = is_stop_requested
        self._had_workers = True
        self._next_check_time = 0.0

    def run_tasks(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Outcome]]:
        finished: SimpleQueue[Any] = SimpleQueue()
        pending = {
            self._client.submit(run_task, task, self._session_token, pure=False, priority=-index): task
            for index, task in enumerate(tasks)
        }
        for future in pending:
            future.add_done_callback(finished.put)
        try:
            while pending and not self._is_stop_requested():
                try:
                    future = finished.get(timeout=_POLL_SECONDS)
                except Empty:
                    self._warn_if_no_workers()
                    continue
                yield pending.pop(future), self._get_outcome(future)
                future.release()
        finally:
            if pending and self._client.status == "running":
                self._client.cancel(list(pending))

    def _warn_if_no_workers(self) -> None:
        if time.monotonic() < self._next_check_time:
            return
        self._next_check_time = time.monotonic() + _WORKER_CHECK_SECONDS
        try:
            has_workers = bool(self._client.nthreads())
        except OSError, RuntimeError, AttributeError:  # the futures report a lost scheduler
            return
        if self._had_workers and not has_workers:
            emit_warning(f"the scheduler at {self._address} has no workers; waiting for one to connect")
        self._had_workers = has_workers

    def _get_outcome(self, future: Any) -> Outcome:
        try:
            return future.result()
        except CancelledError:
            raise DeviceError(f"lost the Dask scheduler at {self._address}; repeat the command to resume") from None
        except distributed.KilledWorker:
            return WorkerDiedError()
        except Exception as error:  # one recording's error must not stop the others
            return error
