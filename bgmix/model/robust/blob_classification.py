"""Classification of each blob as an object, a ghost or noise, by its contour contrast and its area.

An object's contour moves, or has more contrast than the background there; that of a ghost or a patch of light does
neither. Each contour element votes. Two refinements separate what is connected: the static parts of the foreground are
also tested on their own, which finds a ghost that touches its object; and inside a patch of light, cells among new
edges are an object, such as a car in the glare of its headlights.
"""

from typing import NamedTuple

from bgmix.compute.simd import (
    LANE_COUNT,
    ONE,
    Buffer,
    count_set_bits,
    count_trailing_zeros,
    device_function,
    f32,
    get_flag_bits,
    prefetch,
)
from bgmix.model.robust.cell_flags import HAS_NEW_EDGES, IS_CHANGED, IS_GHOST, WAS_CHANGED, WAS_OBJECT
from bgmix.model.robust.cell_grid import (
    CONTRAST_SCALE,
    GHOST,
    NOISE,
    OBJECT,
    STATISTIC_SCALE,
    Cells,
    ColorPlanes,
    Grid,
    get_cell_index,
    get_threshold_offset,
)
from bgmix.model.robust.connected_components import (
    AREA,
    CONTOUR_LENGTH,
    END,
    GHOST_VOTES,
    NEW_EDGE_AREA,
    OBJECT_VOTES,
    PREVIOUS_CHANGED_AREA,
    PREVIOUS_OBJECT_AREA,
    RUN_FIELD_COUNT,
    START,
    Runs,
    Selection,
    find_root,
    find_runs,
    get_low_bit_mask,
    get_record_range,
    is_selected,
)
from bgmix.model.robust.mixture import GlobalEstimate
from bgmix.model.robust.parameters import (
    CONTRAST_PER_TEMPORAL_DIFFERENCE,
    MIN_GHOST_CONTOUR,
    MIN_NEW_BLOB_CELLS,
    OBJECT_HYSTERESIS,
    Parameters,
)


class ContourContext(NamedTuple):
    cells: Cells
    selection: Selection
    temporal_differences: Buffer
    factor: float  # an object's contrast across its contour is this times the background's,
    levels: float  # and this much more
    codec_step: float


class Votes(NamedTuple):
    total: int
    for_object: int
    for_ghost: int


@device_function
def get_difference(plane: Buffer, a: int, b: int) -> float:
    return f32(plane[a]) - f32(plane[b])


@device_function
def get_contrast(planes: ColorPlanes, a: int, b: int) -> float:
    chroma = abs(get_difference(planes.cb, a, b)) + abs(get_difference(planes.cr, a, b))
    return abs(get_difference(planes.luma, a, b)) + chroma


@device_function
def add_vote(votes: Votes, index: int, outward: int, context: ContourContext) -> Votes:
    """Add the contour element between a blob's cell and the cell `outward` from it."""
    cells, selection = context.cells, context.selection
    near = index - outward * is_selected(selection, index - outward)  # real edges are soft, so look two cells inward
    inner = near - outward * is_selected(selection, near - outward)
    outer = index + outward
    motion = abs(get_difference(cells.current.luma, near, outer) - get_difference(cells.previous_luma, near, outer))
    current = get_contrast(cells.current, inner, outer)
    background = get_contrast(cells.background, inner, outer)
    margin = f32(context.temporal_differences[index]) * (CONTRAST_PER_TEMPORAL_DIFFERENCE / f32(STATISTIC_SCALE))
    is_object = current + f32(2) * motion > context.factor * background + context.levels + margin
    # A codec leaves steps between blocks that appear at once and then stay. So a faint contour must keep moving.
    is_moving = (motion > 0) & (selection.flags[inner] & WAS_CHANGED > 0)
    is_object &= is_moving | (current > context.codec_step)
    is_ghost = background > context.factor * current + context.levels
    return Votes(votes.total + 1, votes.for_object + int(is_object), votes.for_ghost + int(is_ghost))


@device_function
def add_side_votes(votes: Votes, start: int, end: int, outward: int, context: ContourContext) -> Votes:
    """Add the contour elements on one side of a range of cells."""
    flags = context.selection.flags
    for left in range(start, end, LANE_COUNT):
        # Static cells beside moving ones abstain; an object's cells beside a ghost do not.
        ghosts = get_flag_bits(flags, left + outward, context.selection.excluded)
        exposed = (~get_flag_bits(flags, left + outward, IS_CHANGED) | ghosts) & get_low_bit_mask(end - left)
        while exposed:
            votes = add_vote(votes, left + count_trailing_zeros(exposed), outward, context)
            exposed &= exposed - 1
    return votes


@device_function
def count_flags(flags: Buffer, start: int, end: int, flag: int) -> int:
    count = 0
    for left in range(start, end, LANE_COUNT):
        count += count_set_bits(get_flag_bits(flags, left, flag) & get_low_bit_mask(end - left))
    return count


@device_function
def measure_runs(
    y: int,
    estimate: GlobalEstimate,
    cells: Cells,
    selection: Selection,
    temporal_differences: Buffer,
    runs: Runs,
    parameters: Parameters,
) -> None:
    """Find the row's runs, and store their areas and votes. The frame's border is not a contour."""
    find_runs(y, cells.grid, selection, runs)
    alignment, records, pitch = estimate.alignment, runs.records, cells.grid.pitch
    factor = (ONE + parameters.contour_factor) * max(estimate.illumination.gain, ONE)
    row = get_cell_index(cells.grid, y, 0)
    first, last = get_record_range(runs, y)
    for run in range(first, last, RUN_FIELD_COUNT):
        start, end = row + int(records[run + START]), row + int(records[run + END])
        scale = f32(cells.thresholds[get_threshold_offset(cells, y, (start + end) // 2 - row) + CONTRAST_SCALE])
        prefetch(temporal_differences, start + pitch)
        prefetch(temporal_differences, end + pitch)
        levels = parameters.contour_contrast * scale * f32(1 / 128)
        context = ContourContext(cells, selection, temporal_differences, factor, levels, parameters.codec_step)
        votes = Votes(0, 0, 0)
        if start > row + alignment.left:
            votes = add_side_votes(votes, start, start + 1, -1, context)
        if end < row + alignment.right:
            votes = add_side_votes(votes, end - 1, end, 1, context)
        if y > alignment.top:
            votes = add_side_votes(votes, start, end, -pitch, context)
        if y + 1 < alignment.bottom:
            votes = add_side_votes(votes, start, end, pitch, context)
        records[run + AREA] = end - start
        records[run + PREVIOUS_OBJECT_AREA] = count_flags(selection.flags, start, end, WAS_OBJECT)
        records[run + PREVIOUS_CHANGED_AREA] = count_flags(selection.flags, start, end, WAS_CHANGED)
        records[run + NEW_EDGE_AREA] = count_flags(selection.flags, start, end, HAS_NEW_EDGES)
        records[run + CONTOUR_LENGTH], records[run + OBJECT_VOTES], records[run + GHOST_VOTES] = votes


@device_function
def was_object(records: Buffer, blob: int) -> bool:
    return 2 * int(records[blob + PREVIOUS_OBJECT_AREA]) > int(records[blob + AREA])


@device_function
def classify_blob(records: Buffer, blob: int, parameters: Parameters) -> int:
    area = f32(records[blob + AREA])
    if area < parameters.min_cell_count:
        return NOISE
    if area < f32(MIN_NEW_BLOB_CELLS) and records[blob + PREVIOUS_CHANGED_AREA] == 0:
        return NOISE
    min_fraction = parameters.min_contour_fraction * (OBJECT_HYSTERESIS if was_object(records, blob) else ONE)
    return OBJECT if f32(records[blob + OBJECT_VOTES]) >= min_fraction * f32(records[blob + CONTOUR_LENGTH]) else GHOST


@device_function
def write_labels(y: int, cells: Cells, flags: Buffer, runs: Runs, parameters: Parameters) -> None:
    records = runs.records
    row = get_cell_index(cells.grid, y, 0)
    first, last = get_record_range(runs, y)
    for run in range(first, last, RUN_FIELD_COUNT):
        blob = find_root(records, run)
        label = classify_blob(records, blob, parameters)
        start, end = row + int(records[run + START]), row + int(records[run + END])
        min_area = max(parameters.min_cell_count, f32(MIN_NEW_BLOB_CELLS))
        may_hold_object = f32(records[blob + AREA]) >= parameters.min_light_area or was_object(records, blob)
        is_light = label == GHOST and may_hold_object
        object_flag = HAS_NEW_EDGES if is_light and f32(records[blob + NEW_EDGE_AREA]) >= min_area else 0
        run_labels, run_flags = cells.labels[start:end], flags[start:end]
        for index in range(end - start):
            run_labels[index] = OBJECT if run_flags[index] & object_flag else label


@device_function
def flag_ghosts(
    y: int, grid: Grid, flags: Buffer, runs: Runs, max_fragment_area: float, parameters: Parameters
) -> None:
    """Set or clear IS_GHOST on the row's runs. An isolated blob within `max_fragment_area` needs no votes."""
    records = runs.records
    row = get_cell_index(grid, y, 0)
    first, last = get_record_range(runs, y)
    for run in range(first, last, RUN_FIELD_COUNT):
        blob = find_root(records, run)
        length, votes = f32(records[blob + CONTOUR_LENGTH]), f32(records[blob + GHOST_VOTES])
        min_votes = max(
            parameters.min_ghost_fraction * length, parameters.min_ghost_ratio * f32(records[blob + OBJECT_VOTES])
        )
        area = f32(records[blob + AREA])
        is_fragment = area <= max_fragment_area and length * length >= f32(16) * area  # a square's whole perimeter
        flag = IS_GHOST if is_fragment or (length >= f32(MIN_GHOST_CONTOUR) and votes > min_votes) else 0
        run_flags = flags[row + int(records[run + START]) : row + int(records[run + END])]
        for index in range(run_flags.size):
            run_flags[index] = run_flags[index] & (255 - IS_GHOST) | flag
