"""Starting worker processes. This module imports nothing slow, so that their start overlaps the parent's imports."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import forkserver, resource_tracker

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_HAS_SIGNAL_MASKS = hasattr(signal, "pthread_sigmask")


def preload_workers() -> None:
    """Where Python uses a fork server, start it now. It imports the model once, and workers share that memory."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or each worker would start an idle thread for every core
    if multiprocessing.get_start_method() == "forkserver":
        multiprocessing.set_forkserver_preload(["__main__", "bgmix.batch.processes"])
        with block_stop_signals():
            forkserver.ensure_running()


@contextmanager
def block_stop_signals() -> Iterator[None]:
    """A child started in the block inherits the signal mask, which protects it until `ignore_stop_signals`."""
    if not _HAS_SIGNAL_MASKS:
        yield
        return
    resource_tracker.ensure_running()  # starting it later would unblock the signals
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def ignore_stop_signals() -> None:
    """For a worker: a terminal sends these signals to the whole process group, but the parent handles them."""
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # hooks would inherit SIG_IGN
    if _HAS_SIGNAL_MASKS:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
