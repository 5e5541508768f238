"""The interface through which a method uses the CPU or a GPU."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from bgmix.compute.cpu import Cpu
from bgmix.compute.cpu_graph import Graph
from bgmix.compute.simd import Buffer
from bgmix.errors import DeviceError


class Device(Protocol):
    """Holds arrays, and runs device functions (see `bgmix.compute.simd`) over them."""

    @property
    def host(self) -> Cpu:
        """The device for small serial kernels, whose results Python reads."""

    def allocate(self, size: int, dtype: DTypeLike) -> Buffer:
        """Return a flat array of zeros."""

    def allocate_mask(self, rows: int, columns: int) -> Buffer:
        """Return a new, uninitialized uint8 image."""

    def upload(self, image: np.ndarray) -> Buffer:
        """Return a contiguous, read-only image on the device. It may share memory with `image`."""

    def download(self, buffer: Buffer) -> np.ndarray:
        """Return the array on the host. It may share memory with `buffer`."""

    def copy_into(self, buffer: Buffer, values: np.ndarray) -> None: ...

    def clear(self, buffer: Buffer) -> None:
        """Set every element to zero."""

    def for_each_index(self, function: Callable[..., None], count: int, *arguments: Any, cost: int = 0) -> None:
        """Call the scalar `function(index, *arguments)` for each index below `count`, in any order.

        With a `cost`, as in `for_each_block`, several threads may run it. `atomic_add` is then not atomic on the CPU.
        """

    def for_each_block(
        self, function: Callable[..., None], rows: int, columns: int, *arguments: Any, cost: int = 1
    ) -> None:
        """Call `function(y, x, *arguments)` for each block. No block may read what another block writes.

        `cost` is the approximate work for each element, in pixels. It decides how many threads are used.
        """

    def for_each_band(
        self, function: Callable[..., None], band_count: int, step_count: int, columns: int, *arguments: Any
    ) -> None:
        """Call `function(band, step, x, *arguments)` for each block. It may read its band's earlier steps."""

    def run_graph(self, graph: Graph, function: Callable[[], None], inputs: tuple[Any, ...], *options: Any) -> None:
        """Call `function`, or replay the launches that it made in an earlier call with the same `options`.

        It may launch kernels here or on `host`, download arrays for the latter, and read their results through
        `host.read_fields` and `host.read_exit_flag`. `options` must determine everything else that it does. Each
        argument that can change otherwise must be one of `inputs` (arrays and tuples), or a tuple around one.
        """

    def import_frame(self, frame: Any) -> Any:
        """Return a view of `frame` if it is another library's array on this device, else `frame` itself."""

    def is_array(self, frame: Any) -> bool:
        """Return whether an imported frame is a NumPy array or an array on this device."""

    def sample_rows(self, frame: Any, spacing: int) -> np.ndarray:
        """Return `frame[::spacing]` of an imported frame, on the host."""

    def quantize(self, frame: Any, offset: float, scale: float) -> Buffer:
        """Return `round((frame - offset) * scale)` of an imported frame, on the device, as uint8 HxW or HxWx3.

        Values are clipped to 0-255, NaN gives 0, and alpha is dropped. A uint8 frame needs offset 0 and scale 1.
        """

    def export_mask(self, mask: Buffer, frame: Any) -> Any:
        """Return `mask` on the host if the imported `frame` is on the host, else on the device."""


def open_device(name: str, thread_count: int | None) -> Device:
    if name == "cpu":
        return Cpu(thread_count)
    if find_spec("numba_cuda") is None or np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        requirements = "numba-cuda, which needs Python 3.14 and NumPy below 2.5"
        raise DeviceError(f"the GPU needs {requirements}: in bgmix's directory, run pip install '.[cuda]'")
    from numba import cuda  # optional, and slow to import

    from bgmix.compute.cuda.device import Cuda

    if not cuda.is_available():
        raise DeviceError("no NVIDIA GPU with a working driver was found; use the device cpu")
    return Cuda(thread_count)
