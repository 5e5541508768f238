"""Running tasks in worker processes on this machine, connected by pipes.

A worker has one task at a time, so a crash is attributed to its recording and affects no other.
"""

import multiprocessing
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from bgmix.batch.startup import block_stop_signals, ignore_stop_signals
from bgmix.batch.task import Outcome, Task, WorkerDiedError, run_task
from bgmix.compute.jit import notify_on_compilation
from bgmix.errors import BgmixError, DeviceError

_MAX_ATTEMPTS = 3
_POLL_SECONDS = 0.1
_STOP_TIMEOUT_SECONDS = 5
_COMPILING = "compiling"


def run_in_processes(
    tasks: Sequence[Task],
    session_token: str,
    worker_count: int,
    is_stop_requested: Callable[[], bool],
    on_compilation: Callable[[], None],
) -> Generator[tuple[Task, Outcome]]:
    """Yield each task's outcome as it finishes. Tasks start in order."""
    queue = deque(tasks)
    attempts: Counter[int] = Counter()
    workers: list[_Worker] = []
    stop_deadline = None
    try:
        while queue or any(worker.task for worker in workers):
            if is_stop_requested():  # running tasks end by themselves, through the session token
                queue.clear()
                stop_deadline = stop_deadline or time.monotonic() + _STOP_TIMEOUT_SECONDS
                if time.monotonic() > stop_deadline:
                    return
            idle_count = sum(1 for worker in workers if not worker.task)
            for _ in range(min(worker_count - len(workers), len(queue) - idle_count)):
                workers.append(_Worker(session_token))
            for worker in workers:
                if queue and not worker.task:
                    worker.submit(queue.popleft())

            ready = wait([worker.connection for worker in workers], _POLL_SECONDS)
            for worker in [worker for worker in workers if worker.connection in ready]:
                task = worker.task
                try:
                    message = worker.connection.recv()
                except EOFError, OSError:
                    workers.remove(worker)
                    worker.close()
                    if task:
                        attempts[id(task)] += 1
                        if attempts[id(task)] < _MAX_ATTEMPTS:
                            queue.appendleft(task)
                        else:
                            yield task, WorkerDiedError()
                    continue
                if message == _COMPILING:
                    on_compilation()
                elif task:
                    worker.task = None
                    yield task, message
    finally:
        for worker in workers:
            worker.close()


class _Worker:
    def __init__(self, session_token: str) -> None:
        self.task: Task | None = None
        try:
            self.connection, child_connection = multiprocessing.Pipe()
            self._process = multiprocessing.Process(
                target=_serve_tasks, args=(child_connection, session_token), daemon=True
            )
            with child_connection, block_stop_signals():
                self._process.start()
        except (OSError, EOFError) as error:
            raise DeviceError(f"cannot start a worker process: {error}; try fewer --workers") from None

    def submit(self, task: Task) -> None:
        self.task = task
        with suppress(OSError):  # the next read detects a dead worker
            self.connection.send(task)

    def close(self) -> None:
        # An idle worker has nothing to flush, and the interpreter's shutdown would only delay the batch.
        self._process.kill()
        self._process.join()
        self.connection.close()
        if self.task:
            self.task.remove_partial_outputs()


def _serve_tasks(connection: Connection, session_token: str) -> None:
    """The main function of a worker. It returns when the parent has exited."""
    ignore_stop_signals()
    parent = multiprocessing.parent_process()
    assert parent is not None
    with suppress(EOFError, OSError), notify_on_compilation(lambda: connection.send(_COMPILING)):
        while True:
            task = connection.recv()
            outcome: Outcome
            try:
                outcome = run_task(task, session_token, parent.is_alive)
            except BgmixError as error:
                outcome = error
            except Exception as error:  # other exceptions are not always picklable
                outcome = BgmixError(f"{task.recording.name}: {type(error).__name__}: {error}")
            connection.send(outcome)
