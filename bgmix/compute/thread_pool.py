"""A thread pool whose workers stay in compiled code, so that sharing a kernel among them takes about 1 µs.

The caller *offers* a job to idle workers and starts on it at once. When no rows are left, it withdraws the offers that
were not taken, so it never waits for a worker that has no core. An idle worker polls briefly, yielding its core to any
other thread, and then sleeps. One pool serves the whole process, and concurrent callers get fewer workers.

Each thread starts on its own range of rows and then helps with the others. So a thread gets mostly the same rows in
every kernel, and finds them in its cache.
"""

import ctypes
import os
import threading
from contextlib import suppress

from bgmix.compute.arguments import MAX_WORDS, pack_arguments
from bgmix.compute.cores import get_core_count
from bgmix.compute.jit import leaf_kernel
from bgmix.compute.native import (
    CACHE_LINE_WORDS,
    WORD_BYTES,
    allocate_on_stack,
    compare_exchange,
    declare_c_function,
    fetch_add,
    read_atomic,
    read_word,
    write_atomic,
    write_word,
    yield_core,
)
from bgmix.compute.numba_internals import call_entry_point
from bgmix.compute.simd import device_function

MAX_THREADS = 256
COMPLETED, LAYOUT_MISMATCH, KERNEL_RAISED = range(3)
"""The results of `launch`."""

_IDLE_POLL_COUNT = 500  # about 0.2 ms: longer than the gap between the kernels of a frame
_JOIN_POLL_COUNT = 300_000  # about 0.1 ms: longer than a task, unless its thread was preempted
_JOIN_SLEEP_MICROSECONDS = 30

# The pool and a job are arrays of words: a header, and then one cache line for each worker or range of rows.
_WORKER_COUNT, _CORE_COUNT, _SLEEP_LOCK, _CALLER_COUNT = range(4)
_STATE, _WAKE_LOCK = range(2)
_ENTRY_POINT, _ARGUMENTS, _ROWS, _COLUMNS, _TASK_ROWS, _RANGE_COUNT, _RESULT = range(7)
_TABLE_WORDS = (1 + MAX_THREADS) * CACHE_LINE_WORDS

# A worker's state is one of these, the address of the job on offer, or that address plus _RUNNING.
_IDLE, _ASLEEP = 0, 2
_RUNNING = 1

_release_gil = declare_c_function("PyEval_SaveThread", 0)
_acquire_gil = declare_c_function("PyEval_RestoreThread", 1)
_acquire_lock = declare_c_function("PyThread_acquire_lock_timed", 3)
_release_lock = declare_c_function("PyThread_release_lock", 1)


@device_function
def _get_line(table: int, index: int) -> int:
    return table + (1 + index) * CACHE_LINE_WORDS * WORD_BYTES


@device_function
def _run_tasks(job: int, first_range: int) -> None:
    rows, task_rows, range_count = read_word(job, _ROWS), read_word(job, _TASK_ROWS), read_word(job, _RANGE_COUNT)
    for step in range(range_count):
        index = (first_range + step) % range_count
        end = (index + 1) * rows // range_count
        while True:
            top = fetch_add(_get_line(job, index), 0, task_rows)
            if top >= end:
                break
            entry_point, arguments = read_word(job, _ENTRY_POINT), read_word(job, _ARGUMENTS)
            if call_entry_point(entry_point, arguments, top, min(top + task_rows, end), read_word(job, _COLUMNS)):
                write_atomic(job, _RESULT, KERNEL_RAISED)


@leaf_kernel
def _run_worker(pool: int, index: int) -> None:
    worker = _get_line(pool, index)
    poll_count = 0
    while poll_count >= 0:  # for ever
        job = read_atomic(worker, _STATE)
        if job != _IDLE and compare_exchange(worker, _STATE, job, job + _RUNNING):
            _run_tasks(job, index + 1)
            write_atomic(worker, _STATE, _IDLE)
            poll_count = 0
        elif poll_count < _IDLE_POLL_COUNT:
            yield_core()
            poll_count += 1
        elif compare_exchange(worker, _STATE, _IDLE, _ASLEEP):
            _acquire_lock(read_word(worker, _WAKE_LOCK), -1, 0)
            poll_count = 0


@device_function
def _offer_job(pool: int, job: int, offer_count: int) -> None:
    for index in range(read_atomic(pool, _WORKER_COUNT)):
        if offer_count <= 0:
            return
        worker = _get_line(pool, index)
        if compare_exchange(worker, _STATE, _IDLE, job):
            offer_count -= 1
        elif compare_exchange(worker, _STATE, _ASLEEP, job):
            _release_lock(read_word(worker, _WAKE_LOCK))
            offer_count -= 1


@device_function
def _join_workers(pool: int, job: int) -> None:
    poll_count = 0
    for index in range(read_atomic(pool, _WORKER_COUNT)):
        worker = _get_line(pool, index)
        if read_atomic(worker, _STATE) == job:
            compare_exchange(worker, _STATE, job, _IDLE)
        while read_atomic(worker, _STATE) == job + _RUNNING:
            poll_count += 1
            if poll_count > _JOIN_POLL_COUNT:  # free this core for the preempted worker
                _acquire_lock(read_word(pool, _SLEEP_LOCK), _JOIN_SLEEP_MICROSECONDS, 0)


@device_function
def run_job(pool: int, words: int, entry_point: int, rows: int, columns: int, task_rows: int, thread_count: int) -> int:
    """Call `entry_point(words, top, bottom, columns)` for all rows, on up to `thread_count` threads."""
    job = allocate_on_stack(_TABLE_WORDS)
    write_word(job, _ENTRY_POINT, entry_point)
    write_word(job, _ARGUMENTS, words)
    write_word(job, _ROWS, rows)
    write_word(job, _COLUMNS, columns)
    write_word(job, _TASK_ROWS, task_rows if thread_count > 1 else rows + 1)
    write_word(job, _RANGE_COUNT, thread_count)
    write_word(job, _RESULT, COMPLETED)
    for index in range(thread_count):
        write_word(_get_line(job, index), 0, index * rows // thread_count)
    free_core_count = max(read_word(pool, _CORE_COUNT), thread_count) - read_atomic(pool, _CALLER_COUNT)
    offer_count = min(thread_count - 1, free_core_count)
    _offer_job(pool, job, offer_count)
    _run_tasks(job, 0)
    if offer_count > 0:
        _join_workers(pool, job)
    return read_atomic(job, _RESULT)


@leaf_kernel(nogil=False)
def launch(
    pool: int,
    layout: int,
    arguments: int,
    words: int,
    entry_point: int,
    rows: int,
    columns: int,
    task_rows: int,
    thread_count: int,
) -> int:
    """`run_job` without the GIL, on the tuple at the address `arguments`, if it has the `ArgumentLayout` at `layout`.

    The arguments are packed into `words`, or onto the stack if that is 0.
    """
    words = words or allocate_on_stack(MAX_WORDS)
    if not pack_arguments(layout, arguments, words, allocate_on_stack(MAX_WORDS)):
        return LAYOUT_MISMATCH
    thread_state = _release_gil()
    fetch_add(pool, _CALLER_COUNT, 1)
    result = run_job(pool, words, entry_point, rows, columns, task_rows, thread_count)
    fetch_add(pool, _CALLER_COUNT, -1)
    _acquire_gil(thread_state)
    return result


def _call_python_api(name: str, *arguments: int) -> int:
    return ctypes.PYFUNCTYPE(ctypes.c_size_t, *[ctypes.c_size_t] * len(arguments))((name, ctypes.pythonapi))(*arguments)


def _allocate_held_lock() -> int:
    lock = _call_python_api("PyThread_allocate_lock")
    _call_python_api("PyThread_acquire_lock", lock, 1)
    return lock


class ThreadPool:
    """Its memory is never freed, and its workers are daemon threads, so it works until the process exits."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start without workers."""
        alignment = CACHE_LINE_WORDS * WORD_BYTES
        memory = _call_python_api("PyMem_RawCalloc", _TABLE_WORDS + CACHE_LINE_WORDS, WORD_BYTES)
        self.address = memory + -memory % alignment
        self._words = (ctypes.c_int64 * _TABLE_WORDS).from_address(self.address)
        self._words[_SLEEP_LOCK] = _allocate_held_lock()
        self._lock = threading.Lock()

    def start_workers(self, count: int) -> None:
        """Make sure that the pool has at least `count` workers, if the system can start them."""
        if self._words[_WORKER_COUNT] >= count:
            return
        _run_worker.compile("int64, int64")  # on this thread, where the caller can be notified of it
        with self._lock, suppress(RuntimeError):  # a limit on threads, or the interpreter is finalizing
            self._words[_CORE_COUNT] = get_core_count()
            for index in range(self._words[_WORKER_COUNT], count):
                self._words[(1 + index) * CACHE_LINE_WORDS + _WAKE_LOCK] = _allocate_held_lock()
                self._words[_WORKER_COUNT] = index + 1  # first, so that an interrupt cannot give a line two workers
                threading.Thread(
                    target=_run_worker, args=(self.address, index), name="bgmix-worker", daemon=True
                ).start()


pool = ThreadPool()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.reset)  # a child inherits the pool's memory, but not its threads
