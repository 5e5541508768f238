"""Min-sum message passing for the Potts MRF along columns and both diagonals.

Along one line, the exact min-marginals follow from one message in each direction: the accumulated unary term, clamped
to the pairwise weight. Each cell sums the messages of its three lines, as in semi-global matching (Hirschmüller,
CVPR 2005). This removes speckle and soft-edged shadows, and fills weak parts of objects.
"""

from bgmix.compute.simd import LANE_COUNT, Buffer, clamp, device_function, load_int16, load_shifted, store
from bgmix.model.robust.cell_grid import SCORE_SCALE, Grid, get_cell_index

UNARY_SCALE = 16
"""The stored unary term of a score of 1. Pairwise weights are stored in bytes, at SCORE_SCALE."""
_BAND_ROWS = 64  # rows that are solved together: they stay in the cache, and threads can share the bands
_OVERLAP_ROWS = 8  # beyond the band, in which a message accumulates
_SWEEP_STEPS = _BAND_ROWS + _OVERLAP_ROWS
STEP_COUNT = 2 * _SWEEP_STEPS
_LINE_COUNT = 3


def get_band_count(grid: Grid) -> int:
    return -(-grid.rows // _BAND_ROWS)


def get_sums_size(grid: Grid) -> int:
    """Each band keeps two rows of sums for each family of lines: the previous step's, and this step's."""
    return get_band_count(grid) * 2 * _LINE_COUNT * grid.pitch + LANE_COUNT


@device_function
def pass_messages(
    band: int, step: int, x: int, grid: Grid, unary: Buffer, weights: Buffer, sums: Buffer, belief: Buffer
) -> None:
    """Sweep down the band and then up. A *sum* is a cell's unary term plus the message that it received on one line."""
    top, bottom = band * _BAND_ROWS, min((band + 1) * _BAND_ROWS, grid.rows)
    is_upward = step >= _SWEEP_STEPS
    y = top + STEP_COUNT - 1 - step if is_upward else top - _OVERLAP_ROWS + step
    if not 0 <= y < grid.rows:
        return
    index = get_cell_index(grid, y, x)
    weight_scale = UNARY_SCALE // SCORE_SCALE if step % _SWEEP_STEPS else 0  # the first row receives nothing
    row_size = _LINE_COUNT * grid.pitch
    start = LANE_COUNT + 2 * band * row_size + x
    source, target = (start, start + row_size) if step & 1 else (start + row_size, start)
    term = load_int16(unary, index)
    total = load_int16(belief, index) if is_upward else term
    for dx in range(-1, 2):  # to the sender
        # The weight of a link is stored at its upper cell, by the direction to the lower one.
        weight_index = (1 + dx) * unary.size + index if is_upward else (1 - dx) * unary.size + index - grid.pitch + dx
        weight = load_int16(weights, weight_index) * weight_scale
        message = clamp(load_shifted(sums, source + (1 + dx) * grid.pitch, dx), 0 - weight, weight)
        store(sums, target + (1 + dx) * grid.pitch, message + term)
        total += message
    if top <= y < bottom:
        store(belief, index, total)
