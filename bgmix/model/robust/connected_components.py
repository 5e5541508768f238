"""Run-based connected-component labeling of the foreground cells by union-find (He, Chao and Suzuki, 2008).

Each kernel takes one row of cells.
"""

from typing import NamedTuple

from bgmix.compute.simd import (
    LANE_COUNT,
    Buffer,
    atomic_add,
    atomic_min,
    count_trailing_zeros,
    device_function,
    get_flag_bits,
)
from bgmix.model.robust.cell_grid import Grid, get_cell_index

RUN_FIELD_COUNT = 10
START, END, PARENT, AREA, PREVIOUS_OBJECT_AREA, PREVIOUS_CHANGED_AREA, NEW_EDGE_AREA = range(7)
CONTOUR_LENGTH, OBJECT_VOTES, GHOST_VOTES = range(7, RUN_FIELD_COUNT)
"""The fields of a run's record. In a blob's root run, those from AREA on become the blob's totals."""


class Selection(NamedTuple):
    """The cells to label: those that have the flag `required` and not the flag `excluded`."""

    flags: Buffer
    required: int
    excluded: int


class Runs(NamedTuple):
    records: Buffer
    counts: Buffer  # for each row
    row_stride: int


@device_function
def get_low_bit_mask(count: int) -> int:
    """Return an integer whose lowest `count` bits are set, up to LANE_COUNT."""
    return (1 << min(count, LANE_COUNT)) - 1


@device_function
def is_selected(selection: Selection, index: int) -> int:
    return int(selection.flags[index] & (selection.required | selection.excluded) == selection.required)


@device_function
def get_record_range(runs: Runs, y: int) -> tuple[int, int]:
    return y * runs.row_stride, y * runs.row_stride + int(runs.counts[y]) * RUN_FIELD_COUNT


@device_function
def find_runs(y: int, grid: Grid, selection: Selection, runs: Runs) -> None:
    records = runs.records
    run = y * runs.row_stride
    is_inside = 0
    for left in range(0, grid.columns + 1, LANE_COUNT):
        index = get_cell_index(grid, y, left)
        bits = get_flag_bits(selection.flags, index, selection.required) & get_low_bit_mask(grid.columns - left)
        bits &= ~get_flag_bits(selection.flags, index, selection.excluded)
        transitions = (bits ^ (bits << 1 | is_inside)) & get_low_bit_mask(LANE_COUNT)
        while transitions:
            records[run + START + is_inside] = left + count_trailing_zeros(transitions)
            if is_inside:
                records[run + PARENT] = run
                run += RUN_FIELD_COUNT
            is_inside = 1 - is_inside
            transitions &= transitions - 1
    runs.counts[y] = (run - y * runs.row_stride) // RUN_FIELD_COUNT


@device_function
def find_root(records: Buffer, run: int) -> int:
    parent = int(records[run + PARENT])
    while parent != run:
        grandparent = int(records[parent + PARENT])
        atomic_min(records, run + PARENT, grandparent)  # path splitting; if CPU threads race, either ancestor is valid
        run, parent = parent, grandparent
    return run


@device_function
def merge_runs(records: Buffer, first: int, second: int) -> None:
    while first != second:  # repeats only if another GPU thread merged one of them concurrently
        a, b = find_root(records, first), find_root(records, second)
        first = min(a, b)
        second = int(atomic_min(records, max(a, b) + PARENT, first))
        if second == max(a, b):
            return


@device_function
def merge_with_row_above(y: int, runs: Runs) -> None:
    if y == 0:
        return
    records = runs.records
    upper, upper_end = get_record_range(runs, y - 1)
    lower, lower_end = get_record_range(runs, y)
    while upper < upper_end and lower < lower_end:
        if records[upper + START] <= records[lower + END] and records[lower + START] <= records[upper + END]:
            merge_runs(records, upper, lower)
        if records[upper + END] < records[lower + END]:
            upper += RUN_FIELD_COUNT
        else:
            lower += RUN_FIELD_COUNT


@device_function
def add_runs_to_roots(y: int, runs: Runs) -> None:
    records = runs.records
    first, last = get_record_range(runs, y)
    for run in range(first, last, RUN_FIELD_COUNT):
        root = find_root(records, run)
        if root != run:
            for field in range(AREA, RUN_FIELD_COUNT):
                atomic_add(records, root + field, records[run + field])
