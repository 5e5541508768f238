"""Atomic writes and exclusive locks for output files."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bgmix.errors import OutputError


@contextmanager
def translate_os_errors(path: Path | str) -> Iterator[None]:
    """Raise an `OSError` from the block as an `OutputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from None


def sync_file(path: Path) -> None:
    """Flush a closed file to disk, so that a power cut cannot leave it empty after a rename."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def replace_file(new_path: Path, path: Path) -> None:
    """Rename `new_path` over `path`, which keeps its permissions and, if it is a symbolic link, stays one."""
    target = path.resolve()
    if target.exists():
        new_path.chmod(target.stat().st_mode)
    new_path.replace(target)


@contextmanager
def write_atomically(path: Path, *, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` when the block succeeds.

    With `sync=False` the result survives a killed process, but not a power cut.
    """
    temporary_path = path.resolve().with_name(f".bgmix-{secrets.token_hex(6)}{path.suffix}")
    try:
        with translate_os_errors(path):
            yield temporary_path
            if sync:
                sync_file(temporary_path)
            replace_file(temporary_path, path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def get_sidecar_path(path: Path, suffix: str) -> Path:
    """Return a hidden file beside `path` that belongs to it. Its name is short however long that of `path` is."""
    target = path.resolve()
    digest = hashlib.sha256(os.fsencode(os.path.normcase(target.name))).hexdigest()[:12]
    return target.with_name(f".bgmix-{digest}{suffix}")


@contextmanager
def lock_path(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on the name `path`, or raise `OutputError` at once if a process or thread holds it.

    `path` need not exist, and may be replaced meanwhile. The operating system releases the lock of a killed process.
    """
    import filelock  # 20 ms that `bgmix --help` does not need

    lock_file = get_sidecar_path(path, ".lock")
    lock = filelock.FileLock(lock_file, blocking=False, thread_local=False)
    with translate_os_errors(path):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise OutputError(f"cannot write {path}: another bgmix run is writing to it") from None
    try:
        yield
    finally:
        with suppress(OSError):
            lock_file.unlink()  # before the release: filelock rejects a lock on an unlinked inode
        lock.release()
