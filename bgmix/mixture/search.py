"""Model search: successive halving over the initializations of each candidate, then split-and-remove restarts."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bgmix.compute.cores import get_default_thread_count
from bgmix.mixture import initialization
from bgmix.mixture.degeneracy import estimate_quantization_variances
from bgmix.mixture.em import DEGENERATE, EmOptions, EmRun, EmState, create_initial_state
from bgmix.mixture.gaussians import Gaussians, TiledRows, tile_rows
from bgmix.mixture.models import count_parameters
from bgmix.settings.fit import FitSettings

_SAMPLE_ROW_COUNT = 4000  # initializations are compared on this many rows of a larger table
_FIRST_ROUND_BUDGET = 6000  # rows × iterations before initializations are first compared
_TOP_CANDIDATE_COUNT = 5
_MAX_REFINEMENT_ROUNDS = 6
_MIN_RESTART_GAIN = 0.01  # in log-likelihood


class Candidate(NamedTuple):
    """One entry of the BIC table."""

    model: str
    component_count: int


class _Sample(NamedTuple):
    rows: TiledRows
    subsets: list[tuple[np.ndarray, list[np.ndarray]]]  # points for k-means to partition, with their scaled copies
    noise_row_count: int


def compute_criteria(run: EmRun) -> dict[str, float]:
    """Return BIC and ICL with mclust's sign: higher is better."""
    component_count, column_count = run.state.gaussians.means.shape
    has_noise = run.rows.log_noise_density > -math.inf
    parameter_count = count_parameters(run.model, component_count, column_count, has_noise)
    bic = 2 * run.state.log_likelihood - parameter_count * math.log(run.rows.size)
    return {"bic": bic, "icl": bic + 2 * run.state.log_certainty}


class ModelSearch:
    def __init__(self, points: np.ndarray, rows: TiledRows, noise_mask: np.ndarray, settings: FitSettings) -> None:
        """`noise_mask` marks the rows that are initially assigned to the noise component."""
        self._points = points
        self._rows = rows
        self._noise_mask = noise_mask
        self._settings = settings
        self._options = EmOptions(
            settings.variance_floor,
            settings.tolerance,
            settings.accelerate,
            settings.max_iterations,
            estimate_quantization_variances(points),
        )
        self._is_cancelled = False

    def fit_candidates(
        self, candidates: list[Candidate], initial: Gaussians | None, on_progress: Callable[[int, int], None]
    ) -> dict[Candidate, EmRun]:
        """Return the best run of each candidate that has a non-degenerate one. `initial` replaces all other starts."""
        counts = sorted({candidate.component_count for candidate in candidates})
        pool = ThreadPoolExecutor(self._settings.threads or get_default_thread_count())
        parallel_map = pool.map if len(candidates) > 1 else map
        try:
            if initial is None:
                rows = self._sample.rows
                initial_states = dict(zip(counts, parallel_map(self._create_initial_states, counts), strict=True))
            else:
                rows = self._rows
                initial_states = {counts[0]: [create_initial_state(rows, initial)]}

            def fit_candidate(candidate: Candidate) -> EmRun | None:
                return self._fit_model(rows, candidate.model, initial_states[candidate.component_count])

            best_runs = {}
            for index, run in enumerate(parallel_map(fit_candidate, candidates)):
                if run:
                    best_runs[candidates[index]] = run
                on_progress(index + 1, len(candidates))
            if initial is None and self._settings.starts > 1 and counts != [1] and best_runs:
                self._refine_top_candidates(best_runs, set(candidates), parallel_map)
            return {candidate: best_runs[candidate] for candidate in candidates if candidate in best_runs}
        finally:
            self._is_cancelled = True
            pool.shutdown(cancel_futures=True)

    @cached_property
    def _sample(self) -> _Sample:
        points = self._points
        noise_mask = self._noise_mask
        rows = self._rows
        if len(points) > _SAMPLE_ROW_COUNT:
            indices = np.random.default_rng(self._settings.seed).choice(len(points), _SAMPLE_ROW_COUNT, replace=False)
            points = points[indices]
            noise_mask = noise_mask[indices]
            rows = tile_rows(points, rows.column_scales, rows.log_noise_density)
        noise_row_count = max(int(noise_mask.sum()), 1) if self._noise_mask.any() else 0
        subsets = [points[~noise_mask]]
        if noise_row_count and self._settings.starts > 1:
            # A small, distant cluster is in the noise mask, and gets a Gaussian only if some start includes it.
            subsets.append(points)
        return _Sample(
            rows, [(subset, initialization.create_scaled_copies(subset)) for subset in subsets], noise_row_count
        )

    def _create_initial_states(self, component_count: int) -> list[EmState]:
        settings = self._settings
        return [
            initialization.initialize_from_partition(points, labels, component_count, self._sample.noise_row_count)
            for points, scaled_copies in self._sample.subsets
            for labels in initialization.find_partitions(scaled_copies, component_count, settings.starts, settings.seed)
        ]

    def _fit_model(self, rows: TiledRows, model: str, initial_states: list[EmState]) -> EmRun | None:
        best_run = self._run_successive_halving(rows, model, initial_states)
        if rows is self._rows:
            return best_run
        # A component can be degenerate in the sample and valid in the full table, so every start is a fallback.
        states = [best_run.state, *initial_states] if best_run else initial_states
        for state in states:
            full_state = create_initial_state(self._rows, state.gaussians)
            if full_run := self._run_successive_halving(self._rows, model, [full_state]):
                return full_run
        return None

    def _run_successive_halving(self, rows: TiledRows, model: str, initial_states: list[EmState]) -> EmRun | None:
        """Run EM from every state, then the best third for twice as many iterations, until the best has finished."""
        runs = [EmRun(rows, model, state, self._options) for state in initial_states]
        active_count = len(runs)
        iteration_count = max(3, _FIRST_ROUND_BUDGET // rows.size)
        while runs and (active_count > 1 or not runs[0].is_finished):
            for run in runs[:active_count]:
                if self._is_cancelled:
                    raise CancelledError
                if not run.is_finished:
                    run.run_iterations(iteration_count if active_count > 1 else self._options.max_iterations)
            runs = [run for run in runs if run.status != DEGENERATE]
            runs.sort(key=lambda run: -run.state.log_likelihood)
            active_count = math.ceil(active_count / 3)
            iteration_count *= 2
        return runs[0] if runs else None

    def _refine_top_candidates(
        self,
        best_runs: dict[Candidate, EmRun],
        requested: set[Candidate],
        parallel_map: Callable[..., Iterable[EmRun | None]],
    ) -> None:
        """Restart the top candidates from the fits of their neighbors in the BIC table, and update `best_runs`.

        The best model is also fitted with one component more and one fewer, even if those counts were not requested:
        restarting from them relocates a misplaced component.
        """
        attempted: set[tuple[Candidate, EmRun]] = set()
        for _ in range(_MAX_REFINEMENT_ROUNDS):
            ranking = sorted(
                (candidate for candidate in best_runs if candidate in requested),
                key=lambda candidate: -compute_criteria(best_runs[candidate])[self._settings.criterion],
            )
            restarts = {}
            for candidate in dict.fromkeys([*ranking[:_TOP_CANDIDATE_COUNT], *_vary_count(ranking[0])]):
                same_count = [other for other in ranking if other.component_count == candidate.component_count]
                neighbors = dict.fromkeys([*same_count[:_TOP_CANDIDATE_COUNT], *_vary_count(candidate)])
                sources = [best_runs[neighbor] for neighbor in neighbors if neighbor in best_runs]
                sources = [source for source in sources if (candidate, source) not in attempted]
                if sources and 1 <= candidate.component_count <= self._rows.size // 2:
                    restarts[candidate] = sources
                    attempted.update((candidate, source) for source in sources)
            runs = parallel_map(self._restart_candidate, restarts, restarts.values())
            for candidate, run in zip(restarts, runs, strict=True):
                previous = best_runs[candidate].state.log_likelihood if candidate in best_runs else -math.inf
                if run and run.state.log_likelihood > previous + _MIN_RESTART_GAIN:
                    best_runs[candidate] = run

    def _restart_candidate(self, candidate: Candidate, sources: list[EmRun]) -> EmRun | None:
        rows = self._rows
        states = []
        for source in sources:
            gaussians = source.state.gaussians
            if len(gaussians.means) < candidate.component_count:
                splits = initialization.split_each_component(gaussians, rows.column_scales)
                states += [create_initial_state(rows, split) for split in splits]
            elif len(gaussians.means) > candidate.component_count:
                reductions = initialization.remove_each_component(gaussians)
                states += [create_initial_state(rows, reduction) for reduction in reductions]
            elif source.model != candidate.model:
                states.append(create_initial_state(rows, gaussians))
            else:
                states += initialization.trim_outliers(gaussians, self._points, rows)
        return self._run_successive_halving(rows, candidate.model, states)


def _vary_count(candidate: Candidate) -> list[Candidate]:
    """Return the same model with one component fewer, the same count, and one more."""
    return [Candidate(candidate.model, candidate.component_count + step) for step in (-1, 0, 1)]
