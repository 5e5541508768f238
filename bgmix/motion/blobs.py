"""Connected components of a mask, by run-based union-find. Runs are found 64 pixels at a time."""

from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bgmix.errors import InputError
from bgmix.motion.kernels import BLOCK_LENGTH, compare_block, count_trailing_zeros, inline_kernel, run_kernel

SHADOW = 127

# `right` and `bottom` are exclusive. `x_sum` is twice the sum of x, which keeps it an integer. The component's runs
# are a linked list that begins at `first_run`.
COMPONENT = np.dtype(
    [(name, np.int64) for name in ("area", "left", "top", "right", "bottom", "x_sum", "y_sum", "first_run")]
)
# `stop` is exclusive. `parent` is the union-find link; `next_run` is -1 at the end of a component's list.
RUN = np.dtype([(name, np.int32) for name in ("y", "start", "stop", "parent", "component", "next_run")])

_INITIAL_CAPACITY = 4096

create_tuple = tuple.__new__
"""`create_tuple(Box, values)` is `Box(*values)` in half the time, for code that runs for each object in each frame."""


class Box(NamedTuple):
    """An axis-aligned rectangle, in pixels; (x, y) is its top left corner."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def from_union(cls, boxes: Iterable[Self]) -> Self:
        """Return the smallest box that contains all of `boxes`."""
        corners = ((x, y, x + width, y + height) for x, y, width, height in boxes)
        lefts, tops, rights, bottoms = zip(*corners, strict=True)
        return cls(min(lefts), min(tops), max(rights) - min(lefts), max(bottoms) - min(tops))

    @property
    def center(self) -> tuple[float, float]:
        return self.x + self.width / 2, self.y + self.height / 2

    def crop(self, image: np.ndarray) -> np.ndarray:
        """Return a view of the part of `image` inside the box."""
        return image[self.y : self.y + self.height, self.x : self.x + self.width]


class Blob(NamedTuple):
    """An 8-connected component of the foreground."""

    box: Box
    area: int
    """The number of its pixels."""
    centroid: tuple[float, float]
    """The mean x and y of its pixels."""


class Labeling(NamedTuple):
    """The connected components of one mask, as arrays."""

    components: np.ndarray
    """`COMPONENT` records, in ascending order of `top`."""
    runs: np.ndarray
    """`RUN` records, in raster order."""
    width: int
    height: int

    def get_blobs(self, min_area: float) -> list[Blob]:
        """Return the components of at least `min_area` pixels, largest first."""
        blobs = [
            create_tuple(
                Blob, (create_tuple(Box, (x, y, right - x, bottom - y)), area, (x_sum / (2 * area), y_sum / area))
            )
            for area, x, y, right, bottom, x_sum, y_sum, _ in self.components.tolist()
            if area >= min_area
        ]
        return sorted(blobs, key=attrgetter("area"), reverse=True)


class Labeler:
    """Labels one mask after another. It reuses its buffers, so a `Labeling` is valid only until the next call."""

    def __init__(self) -> None:
        self._result = np.zeros(1, np.int64)
        self._allocate_buffers(_INITIAL_CAPACITY)

    def _allocate_buffers(self, capacity: int) -> None:
        self._runs = np.empty(capacity, RUN)
        self._components = np.empty(capacity, COMPONENT)

    def label_mask(self, mask: ArrayLike) -> Labeling:
        mask = _convert_mask(mask)
        height, width = mask.shape
        pixels = mask.ravel()
        if pixels.size < BLOCK_LENGTH:
            pixels = np.pad(pixels, (0, BLOCK_LENGTH))
        pixels.flags.writeable = False  # of this view only, so that one compiled kernel serves read-only masks too
        while True:
            run_kernel(_label_runs, pixels, height, width, self._runs, self._components, self._result)
            if (count := self._result.item()) >= 0:
                break
            self._allocate_buffers(4 * len(self._runs))
        return Labeling(self._components[:count], self._runs, width, height)


def find_blobs(mask: ArrayLike, min_area: float = 1) -> list[Blob]:
    """Return the connected components of at least `min_area` pixels in an HxW `mask`, largest first.

    Pixels that touch at a corner are connected. Any value but 0 and 127 (shadow) is foreground.
    """
    return Labeler().label_mask(mask).get_blobs(min_area)


def _convert_mask(values: ArrayLike) -> np.ndarray:
    mask = np.asarray(values)
    if mask.ndim == 3 and mask.shape[2] == 1:
        mask = mask[..., 0]
    if mask.ndim != 2 or mask.dtype.kind not in "buif":
        raise InputError(f"mask must be an HxW array of numbers; got dtype {mask.dtype} and shape {mask.shape}")
    if mask.dtype == np.uint8:
        return mask
    return ((mask != 0) & (mask != SHADOW)).view(np.uint8)


@inline_kernel
def _load_foreground_bits(pixels: np.ndarray, offset: int, length: int) -> np.uint64:
    """Return a bit for each of the `length` pixels from `offset`, up to `BLOCK_LENGTH`; it is set for foreground."""
    start = min(offset, len(pixels) - BLOCK_LENGTH)
    bits = compare_block(pixels, start, 0)
    if not bits:
        return bits
    bits &= compare_block(pixels, start, SHADOW)
    excess_count = np.uint64(max(BLOCK_LENGTH - length, 0))
    return bits >> np.uint64(offset - start) << excess_count >> excess_count


@inline_kernel
def _find_runs(pixels: np.ndarray, y: int, width: int, runs: np.ndarray, run_count: int) -> int:
    """Append the runs of row `y` to the first `run_count` of `runs`, and return their new number."""
    is_in_run = False
    for x in range(0, width, BLOCK_LENGTH):
        bits = _load_foreground_bits(pixels, y * width + x, width - x)
        transitions = bits ^ (bits << np.uint64(1) | np.uint64(is_in_run))
        while transitions:
            column = x + count_trailing_zeros(transitions)
            transitions &= transitions - np.uint64(1)
            if is_in_run:
                runs[run_count - 1].stop = column
            else:
                run = runs[run_count]
                run.y = y
                run.start = column
                run.stop = width
                run.parent = run_count
                run_count += 1
            is_in_run = not is_in_run
    return run_count


@inline_kernel
def _find_root(runs: np.ndarray, index: int) -> int:
    while runs[index].parent != index:
        runs[index].parent = runs[runs[index].parent].parent
        index = runs[index].parent
    return index


@inline_kernel
def _accumulate_components(runs: np.ndarray, run_count: int, components: np.ndarray) -> int:
    """Fill `components` from the linked runs, and return their number. A parent precedes its children."""
    count = 0
    for index in range(run_count):
        run = runs[index]
        if run.parent == index:
            run.component = count
            component = components[count]
            component.area = component.x_sum = component.y_sum = component.right = 0
            component.left = run.start
            component.top = run.y
            component.first_run = -1
            count += 1
        run.component = runs[run.parent].component
        component = components[run.component]
        length = np.int64(run.stop - run.start)
        component.area += length
        component.x_sum += length * (run.start + run.stop - 1)
        component.y_sum += length * run.y
        component.left = min(component.left, run.start)
        component.right = max(component.right, run.stop)
        component.bottom = run.y + 1
        run.next_run = component.first_run
        component.first_run = index
    return count


@inline_kernel
def _label_runs(
    _: int, pixels: np.ndarray, height: int, width: int, runs: np.ndarray, components: np.ndarray, result: np.ndarray
) -> None:
    """Fill `runs` and `components`. Set `result[0]` to the number of components, or to -1 if `runs` is too short."""
    result[0] = -1
    run_count = first_in_row = np.int64(0)
    for y in range(height):
        if run_count + width > len(runs):
            return
        neighbor = first_in_row  # iterates over the runs of the previous row
        first_in_row = run_count
        run_count = _find_runs(pixels, y, width, runs, run_count)
        for run_index in range(first_in_row, run_count):
            run = runs[run_index]
            while neighbor < first_in_row and runs[neighbor].stop < run.start:
                neighbor += 1
            for index in range(neighbor, first_in_row):
                if runs[index].start > run.stop:
                    break
                root = _find_root(runs, run_index)
                other_root = _find_root(runs, index)
                runs[max(root, other_root)].parent = min(root, other_root)
    result[0] = _accumulate_components(runs, run_count, components)
