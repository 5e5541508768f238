"""`fit_mixture` beside R's Mclust and scikit-learn, its growth with the rows, and what SQUAREM saves.

python -m benchmarks.mixture_speed [sweep] [single] [growth] [acceleration]
"""

import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from benchmarks.mclust import run_r_program
from bgmix import InputError, fit_mixture

COLUMN_COUNT = 6
CLUSTER_COUNT = 4
ITERATION_COUNT = 20
SEPARATIONS = {"apart": 3.0, "overlapping": 1.0}
SWEEP_PROGRAM = "t <- system.time(f <- Mclust(x, verbose=FALSE)); cat(t[['elapsed']], f$modelName, f$G, f$bic)"


def generate_points(rows: int, separation: float = 1.0, seed: int = 0) -> np.ndarray:
    """Gaussians of random shapes, whose means scatter by `separation` times their own spread."""
    rng = np.random.default_rng(seed)
    means = separation * rng.normal(size=(CLUSTER_COUNT, COLUMN_COUNT))
    factors = np.eye(COLUMN_COUNT) + 0.3 * rng.normal(size=(CLUSTER_COUNT, COLUMN_COUNT, COLUMN_COUNT))
    sizes = rng.multinomial(rows, rng.dirichlet([5] * CLUSTER_COUNT))
    groups = [mean + rng.normal(size=(n, COLUMN_COUNT)) @ f for mean, f, n in zip(means, factors, sizes, strict=True)]
    return rng.permutation(np.vstack(groups))


def measure_min_seconds(call: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """Return the minimum time of several calls, and the result."""
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start_time)
    return min(times), result


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def benchmark_sweep() -> None:
    print_heading("1,900 × 6", "Mclust", "bgmix", "bgmix, one thread", "Mclust's BIC", "bgmix's BIC")
    tables = {f"Groups {name}": generate_points(1900, separation) for name, separation in SEPARATIONS.items()}
    for name, points in {**tables, "Skewed groups": np.exp(generate_points(1900, seed=1) / 3)}.items():
        [[seconds, model, count, bic]] = run_r_program(SWEEP_PROGRAM, points)
        runs = [measure_min_seconds(partial(fit_mixture, points, threads=threads), 1) for threads in (None, 1)]
        speeds = [f"{bgmix_seconds:.2f} s ({float(seconds) / bgmix_seconds:.1f}x)" for bgmix_seconds, _ in runs]
        _, fit = runs[0]
        scores = f"{float(bic):.1f} ({model},{count})", f"{fit.bic:.1f} ({fit.model},{fit.components})"
        print_row(name, f"{float(seconds):.2f} s", *speeds, *scores)


def benchmark_single_fit() -> None:
    print_heading(
        f"{ITERATION_COUNT} iterations", "Rows", "scikit-learn", "bgmix", "Ratio", "Log-likelihoods differ by"
    )
    identities = np.array([np.eye(COLUMN_COUNT)] * CLUSTER_COUNT)
    weights = np.full(CLUSTER_COUNT, 1 / CLUSTER_COUNT)
    precisions = {
        "full": identities,
        "tied": identities[0],
        "diag": np.ones((CLUSTER_COUNT, COLUMN_COUNT)),
        "spherical": np.ones(CLUSTER_COUNT),
    }
    for size, repeats in ((2000, 10), (200_000, 1)):
        points = generate_points(size)
        start = {"weights": weights, "means": points[:CLUSTER_COUNT], "covariances": identities}
        plain = {"max_iterations": ITERATION_COUNT, "tolerance": 0, "accelerate": False}
        for covariance_type, precision in precisions.items():
            peer = GaussianMixture(
                CLUSTER_COUNT, covariance_type=covariance_type, max_iter=ITERATION_COUNT, tol=0, reg_covar=0
            )
            peer.set_params(weights_init=weights, means_init=start["means"], precisions_init=precision)
            peer.set_params(init_params="random_from_data")  # or it would run k-means, and discard the result
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                peer_seconds, _ = measure_min_seconds(partial(peer.fit, points), repeats)
            bgmix_seconds, fit = measure_min_seconds(
                partial(fit_mixture, points, model=covariance_type, **start, **plain), repeats
            )
            assert fit.iterations == peer.n_iter_ == ITERATION_COUNT
            difference = abs(fit.log_likelihood - size * peer.score(points))
            print_row(
                covariance_type,
                f"{size:,}",
                f"{peer_seconds * 1e3:.1f} ms",
                f"{bgmix_seconds * 1e3:.1f} ms",
                f"{peer_seconds / bgmix_seconds:.1f}x",
                f"{difference:.0e}",
            )


def benchmark_growth() -> None:
    print_heading("Rows", "One fit (VVV,4)", "A row", "Peak memory a row", "The default sweep", "A row")
    for size in (10_000, 100_000, 1_000_000):
        points = generate_points(size)
        one_fit = partial(fit_mixture, points, CLUSTER_COUNT, "VVV")
        seconds, _ = measure_min_seconds(one_fit, 1)
        tracemalloc.start()
        one_fit()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sweep_cells = ["", ""]
        if size <= 100_000:
            sweep_seconds, _ = measure_min_seconds(partial(fit_mixture, points), 1)
            sweep_cells = [f"{sweep_seconds:.2f} s", f"{sweep_seconds / size * 1e6:.0f} µs"]
        print_row(
            f"{size:,}", f"{seconds:.3f} s", f"{seconds / size * 1e6:.2f} µs", f"{peak / size:.0f} bytes", *sweep_cells
        )


def benchmark_acceleration() -> None:
    print_heading(
        "50 random starts, 1,900 × 6", "Components", "Plain EM", "SQUAREM", "Ratio", "Median gain in log-likelihood"
    )
    for name, count in (("apart", CLUSTER_COUNT), ("overlapping", CLUSTER_COUNT), ("overlapping", CLUSTER_COUNT + 2)):
        points = generate_points(1900, SEPARATIONS[name])
        rng = np.random.default_rng(0)
        pairs = []
        while len(pairs) < 50:
            fit_from = partial(fit_mixture, points, model="VVV", means=rng.choice(points, count, replace=False))
            with suppress(InputError):  # a degenerate start is drawn again
                runs = [
                    measure_min_seconds(partial(fit_from, accelerate=accelerate), 1) for accelerate in (False, True)
                ]
                pairs.append([(elapsed, fit.passes, fit.log_likelihood) for elapsed, fit in runs])
        seconds, passes, _ = np.sum(pairs, axis=0).T
        cells = [f"{total:,.0f} passes, {elapsed:.2f} s" for total, elapsed in zip(passes, seconds, strict=True)]
        gain = np.median([fast[2] - plain[2] for plain, fast in pairs])
        print_row(f"Groups {name}", count, *cells, f"{seconds[0] / seconds[1]:.1f}x", f"{gain:+.3f}")


if __name__ == "__main__":
    benchmarks = {
        "sweep": benchmark_sweep,
        "single": benchmark_single_fit,
        "growth": benchmark_growth,
        "acceleration": benchmark_acceleration,
    }
    if not set(sys.argv[1:]) <= set(benchmarks):
        sys.exit(__doc__)
    fit_mixture(generate_points(200))  # compile, or load from the cache
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
