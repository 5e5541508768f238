"""Locks that `fork` waits for, so that a child process inherits neither a held lock nor a half-updated model."""

import os
import threading
from weakref import WeakSet

import bgmix.compute.numba_internals  # noqa: F401  (registers its fork handlers first, so that they run after these)

_registry_lock = threading.RLock()
_locks: WeakSet[threading.RLock] = WeakSet()
_held_during_fork: list[threading.RLock] = []


def create_fork_safe_lock() -> threading.RLock:
    lock = threading.RLock()
    with _registry_lock:
        _locks.add(lock)
    return lock


def _acquire_all() -> None:
    _registry_lock.acquire()
    for lock in list(_locks):
        lock.acquire()
        _held_during_fork.append(lock)


def _release_all() -> None:
    while _held_during_fork:
        _held_during_fork.pop().release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)
