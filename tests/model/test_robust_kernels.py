"""Each of the robust method's kernels against its reference implementation, on random state."""

import cv2
import numpy as np
import pytest
import reference_robust as reference
from hypothesis import given
from hypothesis import strategies as st
from scenes import add_noise, create_texture, get_walker_box, paint_box

from bgmix.compute.cpu import Cpu
from bgmix.compute.simd import LANE_COUNT, f32
from bgmix.model.robust import connected_components, contrast, sample_grid, sample_statistics, tile_statistics
from bgmix.model.robust.cell_grid import CONTRAST_SCALE, OBJECT, Alignment
from bgmix.model.robust.color_histogram import TILES_PER_SIDE
from bgmix.model.robust.method import Robust
from bgmix.model.robust.mixture import FrameState, GlobalEstimate, Illumination, convert_from_raster_order
from bgmix.model.robust.pixel_scores import ScoringContext
from bgmix.model.robust.sample_statistics import SCRATCH_SIZE, summarize_samples
from bgmix.model.robust.thresholds import update_thresholds
from bgmix.model.robust.update_schedule import MixtureRates, StatisticsRates
from bgmix.settings.model import ModelSettings

seeds = st.integers(0, 9999)
COMPONENT_SCALES, COMPONENT_OFFSETS = np.array([32768, 16, 128, 128, 128, 16]), np.array([0, 0, 0, 128, 128, 0])
THRESHOLD_SCALES = np.array([128, 128, 1, 4, 4, 128, 4, 1024, 128, 128])
MAP_SCALES = np.array([128, 1, 4])[:, None, None] * 64
IS_THRESHOLD_INVERTED = np.array([1, 1, 0, 0, 0, 1, 0, 1, 0, 0], bool)


def read_fields(layout, array):
    """Return a blocked array as [row, column, component, field]."""
    shape = len(layout.components), -1, layout.pitch, len(layout.fields)
    return layout.get_blocks(array).swapaxes(2, 3).reshape(shape).transpose(1, 2, 0, 3).astype(float)


def write_fields(layout, array, values):
    shape = len(layout.components), -1, LANE_COUNT, len(layout.fields)
    layout.get_blocks(array)[:] = np.rint(values).transpose(2, 0, 1, 3).reshape(shape).swapaxes(2, 3)


class KernelHarness:
    """A model with random thresholds, whose kernels can be run one at a time."""

    def __init__(self, seed, rows, columns):
        self.rng, self.cpu, self.size = np.random.default_rng(seed), Cpu(1), (rows, columns)
        self.model = Robust(ModelSettings(), self.cpu, (rows, columns, 3))
        self.stages = self.model._stages
        self.grid, self.cells, self.parameters = self.stages.grid, self.stages.cells, self.stages.parameters
        self.crop = self.grid.crop
        self.raster_layout = self.stages.mixture.layout._replace(pitch=self.grid.pixel_pitch // 2)
        self.estimate = GlobalEstimate(Alignment.create(self.grid, 0, 0), Illumination())
        shape = read_fields(self.cells.threshold_layout, self.cells.thresholds).shape
        low, high = [16, 16, 0, 20, 0, 8, 10, 30, 64, 0], [32, 24, 30, 40, 12, 20, 100, 90, 128, 0]
        self.write_thresholds(self.rng.integers(low, high, shape, endpoint=True))

    def write_thresholds(self, stored):
        write_fields(self.cells.threshold_layout, self.cells.thresholds, stored)
        self._stored_thresholds = stored[:, :, 0]

    def get_thresholds(self, y, x):
        ratios = self._stored_thresholds[y, x] / THRESHOLD_SCALES
        return reference.Thresholds(*ratios ** np.where(IS_THRESHOLD_INVERTED, -1, 1))

    def randomize(self, plane, low, high):
        self.crop(plane)[:] = self.rng.integers(low, high, (self.grid.rows, self.grid.columns))
        return self.crop(plane).astype(float)

    def randomize_mixtures(self):
        """Return a frame whose cells each show one component, some of them shaded or lit.

        The means and the inverse sigmas are values that the kernels' 8-bit forms hold exactly.
        """
        mixture, rng = self.stages.mixture, self.rng
        rows, pitch, count, _ = self.read_stored_components().shape
        cell_shape = rows // 2, pitch // 2, count

        def upsample(cells):
            return cells.repeat(2, axis=0).repeat(2, axis=1)

        modes = upsample(rng.integers(40, 200, (*cell_shape, 3)))
        components = np.empty((rows, pitch, count, 6))
        components[..., 0] = -np.sort(-rng.dirichlet([1] * count, (rows, pitch)))
        components[..., 1] = (128 / rng.integers(12, 40, (rows, pitch, count))) ** 2
        components[..., 2:5] = np.rint(reference.convert_to_ycbcr(modes))
        components[..., 5] = (128 / upsample(rng.integers(12, 40, cell_shape))) ** 2
        write_fields(self.raster_layout, mixture.state, (components + COMPONENT_OFFSETS) * COMPONENT_SCALES)
        mixture.state[:] = convert_from_raster_order(mixture.state, mixture.layout)
        self.stages.cache_dominant_components()
        indices = upsample(rng.choice(3, (*cell_shape[:2], 1, 1), p=[0.6, 0.3, 0.1]))
        light = upsample(rng.choice([0.2, 0.6, 1, 1, 1, 1.3], (*cell_shape[:2], 1)))
        frame = np.take_along_axis(modes, indices, axis=2)[:, :, 0] * light + rng.normal(0, 5, (rows, pitch, 3))
        return frame[: self.size[0], : self.size[1]].clip(0, 255).astype(np.uint8)

    def read_stored_components(self):
        return read_fields(self.raster_layout, self.model.export_state()["mixtures"])

    def read_components(self):
        components = self.read_stored_components() / COMPONENT_SCALES - COMPONENT_OFFSETS
        weights = components[..., 0]
        weights[..., 1:] *= (1 - weights[..., :1]) / weights[..., 1:].sum(axis=-1, keepdims=True)
        return components[:, : self.size[1]]

    def create_context(self, frame):
        image = self.model.create_image(self.cpu.upload(frame))
        return ScoringContext(image, self.estimate, self.stages.mixture, self.parameters)

    def get_pixel_scores(self):
        return self.grid.arrange_pixels(self.stages.scores.pixels)[:, : 2 * self.grid.columns]


@pytest.mark.parametrize(("gain", "dx", "dy"), [(1, 0, 0), (0.7, 0, 0), (1.25, 3, -2), (1, -5, 1)])
def test_pixel_scores(gain, dx, dy):
    harness = KernelHarness(0, 16, 70)
    frame = np.roll(harness.randomize_mixtures(), (dy, dx), axis=(0, 1))
    harness.estimate = GlobalEstimate(Alignment.create(harness.grid, dx, dy), Illumination(gain=f32(gain)))
    harness.stages.score_pixels(harness.create_context(frame), FrameState(1))

    aligned = frame[(np.arange(16) + dy).clip(0, 15)][:, (np.arange(70) + dx).clip(0, 69)]
    colors, components = reference.convert_to_ycbcr(aligned), harness.read_components()
    cell_colors, cell_components = reference.average_cells(colors), reference.average_cells(components[:, :, 0])
    expected = np.empty((16, 70))
    for y, x in np.ndindex(expected.shape):
        cell = y // 2, x // 2
        cell_arguments = cell_components[cell], cell_colors[cell], harness.get_thresholds(*cell)
        expected[y, x] = reference.score_pixel(
            components[y, x], colors[y, x], *cell_arguments, gain, harness.parameters
        )
    actual = harness.get_pixel_scores() / 4
    assert 0.2 < np.mean(expected > 3) < 0.8
    # Errors are rounded to levels and scores to quarters, which moves a few pixels across the dead zone or a cap.
    assert np.mean(np.isclose(actual, expected, rtol=0.1, atol=0.75)) >= 0.95
    assert np.abs(harness.crop(harness.stages.scores.cells) / 4 - reference.average_cells(actual)).max() <= 1 / 8
    actual_colors = np.dstack([harness.crop(plane) for plane in harness.cells.current])
    assert np.abs(actual_colors - (cell_colors + COMPONENT_OFFSETS[2:5])).max() <= 0.5


@pytest.mark.parametrize("rate", [0.02, 0.3])
def test_online_em(rate):
    harness = KernelHarness(1, 10, 70)
    frame = harness.randomize_mixtures()
    cell_rates = np.where(harness.rng.random((5, 35)) < 0.3, rate / 4, rate)
    harness.crop(harness.cells.labels)[cell_rates < rate] = OBJECT
    colors, expected = np.floor(reference.convert_to_ycbcr(frame) + 0.5), harness.read_components()
    for y, x in np.ndindex(10, 70):
        cell_arguments = cell_rates[y // 2, x // 2], harness.get_thresholds(y // 2, x // 2)
        expected[y, x] = reference.update_mixture(expected[y, x], colors[y, x], *cell_arguments, harness.parameters)
    rates = MixtureRates(background=f32(rate), foreground=f32(rate / 4), dither=f32(0.5))
    harness.stages.update_mixtures(harness.create_context(frame), rates)

    # A variance's target is a whole number of squared levels. A few pixels round across the match threshold.
    is_close = np.isclose(
        harness.read_components(), expected, rtol=[0, 0, 0, 0, 0, 0.1], atol=[1e-3, 1, *[0.02] * 3, 1]
    )
    assert is_close.all(axis=(2, 3)).mean() >= 0.97
    dominant_lumas = reference.average_cells(harness.read_components()[:, :, 0, 2])
    assert np.abs(harness.crop(harness.cells.background.luma) - dominant_lumas).max() <= 1


@given(seed=seeds, noise_variance=st.sampled_from([0, 9, 100]))
def test_thresholds(seed, noise_variance):
    harness = KernelHarness(seed, 24, 70)
    grid, cells, statistics, maps = harness.grid, harness.cells, harness.stages.statistics, harness.stages.contrast.maps
    luma = harness.randomize(cells.background.luma, 0, 256)
    values = [
        harness.randomize(plane, 0, 3000) / scale for plane, scale in zip(statistics, (256, 16, 256), strict=False)
    ]
    values.append(harness.randomize(statistics.flicker_percent, 0, 400) / 16)
    statistics.flicker_percent[:] *= 16
    tile_rows = maps.rows.reshape(contrast.MAP_COUNT, tile_statistics.TILE_ROWS, -1)
    tile_rows[:] = harness.rng.uniform([0.3, 0, 0], [1, 100, 3], tile_rows.T.shape).T * MAP_SCALES
    arguments = cells, statistics, maps, f32(noise_variance), harness.parameters
    harness.cpu.for_each_block(update_thresholds, grid.rows, grid.columns, *arguments)

    planes = [cv2.resize(rows, (maps.pitch, grid.rows))[:, : grid.columns] for rows in tile_rows / MAP_SCALES]
    planes[1] = np.floor(planes[1] + 0.5)  # the black level
    thresholds = np.dstack(reference.compute_thresholds(luma, values, *planes, noise_variance, harness.parameters))
    expected = THRESHOLD_SCALES * thresholds ** np.where(IS_THRESHOLD_INVERTED, -1, 1)
    actual = read_fields(cells.threshold_layout, cells.thresholds)[:, : grid.columns, 0]
    assert actual == pytest.approx(expected.clip(max=255), rel=0.025, abs=1)  # variances are in 16ths


@given(
    seed=seeds,
    low=st.integers(0, 140),
    span=st.sampled_from([5, 40, 110]),
    object_fraction=st.sampled_from([0, 0.002, 0.3]),
    noise_variance=st.sampled_from([0, 9]),
)
def test_contrast_maps(seed, low, span, object_fraction, noise_variance):
    harness = KernelHarness(seed, 96, 128)  # in which every cell is sampled
    cells, estimator = harness.cells, harness.stages.contrast
    thresholds = np.zeros(read_fields(cells.threshold_layout, cells.thresholds).shape)
    thresholds[..., CONTRAST_SCALE // LANE_COUNT] = 128
    harness.write_thresholds(thresholds)
    luma, current = (harness.randomize(planes.luma, low, low + span) for planes in (cells.background, cells.current))
    chroma_error = harness.randomize(cells.current.cb, 0, 23)
    is_object = harness.rng.random(luma.shape) < object_fraction
    harness.crop(cells.labels)[is_object] = OBJECT
    estimator.update(cells, f32(noise_variance), 1, harness.parameters)

    tile_maps = reference.estimate_contrast(luma, current, chroma_error, is_object, noise_variance)
    expected = np.array([cv2.resize(tiles, (64, 6)) for tiles in tile_maps]) * MAP_SCALES
    assert estimator.maps.rows.reshape(expected.shape) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("light", [0.7, 1])
def test_potentials(light):
    harness = KernelHarness(2, 24, 140)
    stages, cells, parameters, crop = harness.stages, harness.cells, harness.parameters, harness.crop
    background = harness.randomize(cells.background.luma, 90, 130)
    crop(cells.current.luma)[:] = background * light + harness.rng.integers(-6, 7, background.shape)
    chroma = [harness.randomize(plane, 120, 130) for plane in cells.current[1:]]
    current = np.dstack([crop(cells.current.luma), *chroma])
    was_object = harness.randomize(cells.labels, 0, 4) == OBJECT
    harness.randomize(stages.scores.cells, 0, 60)
    crop(stages.scores.cells)[6:, 20:] = 0  # whole blocks, and parts of blocks, are static
    scores = crop(stages.scores.cells) / 4
    stages.frequencies[:] = 0.05
    stages.solve_mrf(harness.estimate, FrameState(1))

    weights = np.array([crop(plane) for plane in stages.mrf.pairwise_weights.reshape(3, -1)]) / 4
    for y, x in np.ndindex(10, 68):
        window, y, x = np.s_[y : y + 3, x : x + 3], y + 1, x + 1
        thresholds = harness.get_thresholds(y, x)
        expected_score, expected_weights = 0, [parameters.strong_pairwise_weight + parameters.weak_pairwise_weight] * 3
        if not reference.is_static(scores, y, x):
            lumas = current[window][..., 0], background[window]
            expected_score = reference.combine_scores(scores[y, x], *lumas, 0.05, thresholds, parameters)
            steps = current[y, x] - current[window][2], background[y, x] - background[window][2]
            expected_weights = [
                reference.compute_pairwise_weight(*step, thresholds, parameters) for step in zip(*steps, strict=True)
            ]
        # Expected gradients are rounded to levels, and each term of a score or a weight to quarters.
        score = crop(stages.mrf.combined_scores)[y, x] / 4
        assert score == pytest.approx(expected_score, abs=1.25)
        assert weights[:, y, x] == pytest.approx(expected_weights, abs=0.7)
        expected_unary = reference.compute_unary(score, was_object[y, x], thresholds, parameters)
        assert crop(stages.mrf.unary)[y, x] / 16 == pytest.approx(expected_unary, rel=0.03, abs=0.2)
    assert not np.concatenate([weights[:, -1].ravel(), weights[0, :, 0], weights[2, :, -1]]).any()  # frame borders


@pytest.mark.parametrize(
    ("rows", "columns", "cut_row"), [(1, 1, None), (20, 70, None), (140, 33, 0), (140, 32, 3), (70, 5, 6)]
)
def test_message_passing(rows, columns, cut_row):
    harness = KernelHarness(3, 2 * rows, 2 * columns)
    mrf = harness.stages.mrf
    unary = harness.randomize(mrf.unary, -200, 200)
    planes = mrf.pairwise_weights.reshape(3, -1)
    for column_offset, plane in enumerate(planes, -1):
        harness.randomize(plane, 0, 256)
        weights = harness.crop(plane)
        weights[-1] = 0
        weights[:, ~np.isin(np.arange(columns) + column_offset, np.arange(columns))] = 0
        if cut_row is not None:  # bands overlap by 8 rows, so chains of 8 cells are exact across them
            weights[cut_row::8] = 0
    harness.stages.pass_messages()
    expected = reference.pass_messages(unary, [4.0 * harness.crop(plane) for plane in planes])
    assert np.array_equal(harness.crop(mrf.belief), expected)


@given(seed=seeds, rows=st.integers(1, 12), columns=st.integers(1, 70), density=st.integers(1, 9))
def test_connected_components_and_contour_votes(seed, rows, columns, density):
    harness = KernelHarness(seed, 2 * rows, 2 * columns)
    stages, cells = harness.stages, harness.cells
    cells.thresholds[:] = 128  # a contrast scale of 1
    parameters = stages.parameters = harness.parameters._replace(contour_factor=f32(0.75))  # exact in float32
    is_changed = harness.randomize(stages.mrf.belief, density - 9, density + 1) > 0
    current, background = (
        np.dstack([harness.randomize(plane, 100, 130) for plane in planes])
        for planes in (cells.current, cells.background)
    )
    previous = harness.randomize(cells.previous_luma, 100, 130)
    stages.classify_blobs(harness.estimate)

    count, labels = cv2.connectedComponents(is_changed.astype(np.uint8))
    blobs = [labels == label for label in range(1, count)]
    expected = [
        (blob.sum(), *reference.count_contour_votes(blob, current, previous, background, parameters)) for blob in blobs
    ]
    fields = connected_components
    records = stages.runs.records.reshape(rows, -1, fields.RUN_FIELD_COUNT)
    offsets = np.arange(0, records.size, fields.RUN_FIELD_COUNT).reshape(rows, -1)
    is_run = np.arange(offsets.shape[1]) < stages.runs.counts[:, None]
    roots = records[is_run & (records[..., fields.PARENT] == offsets)]
    actual = roots[:, [fields.AREA, fields.CONTOUR_LENGTH, fields.OBJECT_VOTES, fields.GHOST_VOTES]]
    assert sorted(map(tuple, actual)) == sorted(expected)
    assert np.array_equal(harness.crop(cells.labels) > 0, is_changed)


@given(seed=seeds, rows=st.integers(1, 30), columns=st.integers(1, 140))
def test_upsampling(seed, rows, columns):
    harness = KernelHarness(seed, rows, columns)
    objects = harness.randomize(harness.cells.labels, 0, 4) == OBJECT
    harness.stages.scores.pixels[:] = harness.rng.integers(0, 60, harness.stages.scores.pixels.size)
    scores = harness.get_pixel_scores()
    mask = np.full((rows, columns), 99, np.uint8)
    harness.stages.write_mask(harness.create_context(np.zeros((rows, columns, 3), np.uint8)), mask)
    assert np.array_equal(mask, 255 * reference.upsample_labels(objects, scores / 4)[:rows, :columns])


def test_cell_statistics_and_histogram_converge():
    harness = KernelHarness(0, 64, 128)
    stages, cells, differences = harness.stages, harness.cells, []
    stages.contrast.summary[:] = 1, 128, 1
    for update_index in range(400):
        current, previous = (harness.randomize(plane, 98, 146) for plane in (cells.current.luma, cells.previous_luma))
        harness.randomize(stages.mrf.combined_scores, 0, 41)
        rates = StatisticsRates(*np.float32([0.001, 0, 0.05, 0, 0.05, 0.05, 0.5]), update_index, 1)
        stages.update_statistics(harness.estimate, rates, has_scores=True)
        differences.append(np.abs(current - previous))
    assert harness.crop(stages.statistics.mean_score).mean() / 256 == pytest.approx(5, abs=0.1)
    quartile = harness.crop(stages.statistics.temporal_difference).mean() / 256
    assert quartile == pytest.approx(np.quantile(differences, 0.25), abs=1)
    fractions = stages.frequencies.reshape(TILES_PER_SIDE**2, -1).mean(axis=0)
    assert np.sort(fractions)[-3:] == pytest.approx([0, 0.5, 0.5], abs=0.02)  # the lumas fill two bins


@pytest.mark.parametrize(("dx", "dy"), [(0, 0), (1, 0), (-2, 2), (7, -5), (-9, 0)])
def test_shift_search_finds_the_translation(dx, dy):
    scene = create_texture(width=320, height=240, blur=4).astype(np.uint8)
    model = Robust(ModelSettings(), Cpu(1), scene.shape)
    for _ in range(20):
        model.apply(scene, None)
    model.apply(np.roll(scene, (dy, dx), axis=(0, 1)), None)
    assert model._estimator.alignment[:2] == (dx, dy)


def test_potentials_that_are_kept_equal_those_that_are_recomputed():
    scene, rng = create_texture(), np.random.default_rng(0)
    keeping, recomputing = (Robust(ModelSettings(), Cpu(1), scene.shape) for _ in range(2))
    for t in range(170):
        frame = add_noise(paint_box(scene, get_walker_box(t, 70)), rng, 1)
        recomputing._stages.potentials_alignment = None
        for model in (keeping, recomputing):
            model.apply(frame, None)
        assert all(map(np.array_equal, keeping._stages.mrf, recomputing._stages.mrf, strict=True))


class ImmediateCpu(Cpu):
    """Replays nothing, and hands out masks that are not blank."""

    def run_graph(self, graph, function, inputs, *options):
        function()

    def allocate_mask(self, rows, columns):
        return np.full((rows, columns), 99, np.uint8)


@pytest.mark.parametrize("shadows", [False, True])
def test_replayed_frames_equal_those_that_python_launches(shadows):
    scene, rng = create_texture(), np.random.default_rng(0)
    settings = ModelSettings(shadows=shadows)
    replaying, launching = (Robust(settings, device, scene.shape) for device in (Cpu(1), ImmediateCpu(1)))
    object_pixel_count = 0
    for t in range(260):
        frame = paint_box(scene, get_walker_box(t % 130, 20)) * np.interp(t, [60, 90], [1, 0.8])
        frame = np.roll(frame, rng.integers(-3, 4, 2) * (100 < t < 140), axis=(0, 1)) * (not 200 < t < 215)
        frame, learning_rate = add_noise(frame, rng, 1), 0 if 170 < t < 180 else None
        mask = replaying.apply(frame, learning_rate)
        assert np.array_equal(mask, launching.apply(frame, learning_rate)), t
        object_pixel_count += np.count_nonzero(mask == 255)
    assert object_pixel_count > 10_000
    assert len(replaying._analyzer._graph) >= 4
    expected = launching.export_state()
    assert all(np.array_equal(array, expected[key]) for key, array in replaying.export_state().items())


@pytest.mark.parametrize("occluded_fraction", [0, 0.55])
@pytest.mark.parametrize("gain", [0.4, 0.8, 1, 1.5])
def test_sample_statistics_recover_the_gain_beside_an_unlabeled_object(gain, occluded_fraction):
    rng, count = np.random.default_rng(4), sample_grid.SAMPLE_COUNT
    background, previous = rng.uniform(20, 150, (2, count)).astype(np.float32)
    observed = np.where(np.arange(count) < occluded_fraction * count, 200, gain * background) + rng.normal(0, 1, count)
    samples = np.zeros(sample_grid.SAMPLES_SIZE, np.float32)
    samples[sample_grid.OBSERVED :][:count] = observed
    samples[sample_grid.EXPECTED :][:count] = samples[sample_grid.GRADIENT :][:count] = background
    samples[sample_grid.IS_BACKGROUND :][:count] = 1
    scratch, output = np.zeros(SCRATCH_SIZE, np.float32), np.zeros(sample_statistics.STATISTIC_COUNT)
    Cpu(1).for_each_index(
        summarize_samples, 1, samples, previous.copy(), True, np.ones(1, np.float32), np.ones(1), scratch, output
    )

    errors = np.abs(observed - output[sample_statistics.GAIN] * background)
    assert output[sample_statistics.GAIN] == pytest.approx(
        gain, abs=0 if gain == 1 else 0.005
    )  # noise alone gives no consensus
    assert output[sample_statistics.TEMPORAL_DIFFERENCE] == pytest.approx(
        np.median(np.abs(observed - previous)), rel=0.03
    )
    assert output[sample_statistics.BLUR] == pytest.approx(np.median(errors / background), rel=0.05)
    assert output[sample_statistics.RESIDUAL] == pytest.approx(errors.clip(max=30).mean(), rel=1e-3)
