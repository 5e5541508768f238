"""Compile policy: Numba's options, the disk cache, and notification of a slow first start."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numba

from bgmix.compute import numba_internals
from bgmix.compute.numba_internals import event
from bgmix.compute.source_digest import get_source_digest
from bgmix.errors import DeviceError

_OPTIONS = {"nogil": True, "error_model": "numpy"}


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`@kernel` or `@kernel(fastmath=...)`: compile on first use, release the GIL, and cache on disk.

    A cached kernel is recompiled when its module changes, or any module of bgmix that its module imports.
    """
    if function is None:
        return lambda function: kernel(function, **options)
    if numba.config.DISABLE_JIT:
        return lambda *_: require_compiler()
    return numba_internals.create_dispatcher(function, get_source_digest(function.__module__), _OPTIONS | options)


def inner_kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`kernel`, for a function that only other kernels call. It has no Python wrapper, so it compiles sooner."""
    return kernel(function, **numba_internals.NO_WRAPPER_OPTIONS, **options)


def leaf_kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`kernel`, for a function that allocates no memory. It compiles sooner and does no reference counting."""
    return kernel(function, **numba_internals.LEAF_OPTIONS, **options)


def get_kernel_name(device_function: Callable[..., Any]) -> str:
    """Return the name of the kernel that runs `device_function`, for cache files and profilers."""
    return f"{device_function.__module__.removeprefix('bgmix.')}.{device_function.__name__}"


def require_compiler() -> None:
    if numba.config.DISABLE_JIT:
        raise DeviceError("bgmix needs Numba's compiler, which NUMBA_DISABLE_JIT turns off; unset that variable")


def get_cached_build(
    loop: Callable[..., Any], device_function: Callable[..., Any], variant: Any, build: Callable[[], Any]
) -> Any:
    """Return `build()`, the code of `loop` over `device_function`, cached on disk by `variant`."""
    require_compiler()
    files = None
    digest = get_source_digest(loop.__module__) + get_source_digest(device_function.__module__)
    with suppress(RuntimeError):  # no writable directory
        files = numba_internals.KernelCache(loop, digest).files
    if files and (code := files.load(variant)):
        return code
    with event.trigger_event("numba:compile", {"dispatcher": loop}), numba_internals.disable_garbage_collection():
        code = build()
    if files:
        files.save(variant, code)
    return code


class _FirstCompilationListener(event.Listener):
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._was_called = False

    def on_start(self, _: Any) -> None:
        if not self._was_called:
            self._was_called = True
            self._callback()

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def notify_on_compilation(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` once if a kernel, in any thread, has to be compiled inside the block."""
    with event.install_listener("numba:compile", _FirstCompilationListener(callback)):
        yield


@dataclass
class CompilationTime:
    seconds: float = 0.0


@contextmanager
def measure_compilation() -> Iterator[CompilationTime]:
    """Yield an object whose `seconds`, after the block, is the time spent compiling or loading kernels in it."""
    result = CompilationTime()
    with event.install_listener("numba:compiler_lock", event.TimingListener()) as listener:
        yield result
    result.seconds = listener.duration if listener.done else 0.0
