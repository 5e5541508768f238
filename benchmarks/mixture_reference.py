"""bgmix's fits beside mclust's, on Old Faithful and iris. Exits 1 if one is worse.

python -m benchmarks.mixture_reference DATA_DIRECTORY [REFERENCE.csv]

DATA_DIRECTORY holds tables/faithful.csv and tables/iris.csv. The reference has the columns table, model, components,
loglik and df; without one, R fits all 14 models with 1 to 4 components.
"""

import argparse
import csv
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.mclust import run_r_program
from bgmix import fit_mixture
from bgmix.mixture.tables import read_table

TOLERANCE = 0.01
FIT_ALL_PROGRAM = (
    "for (m in mclust.options('emModelNames')) for (g in 1:4) "
    "{f <- Mclust(x, g, m, verbose=FALSE); if (!is.null(f)) cat(m, g, f$loglik, f$df, '\\n')}"
)
# mclust 6.0.0 on Old Faithful, model VVV with two components
FAITHFUL = {
    "weights": [0.644072, 0.355928],
    "means": [[4.289781, 79.969549], [2.036523, 54.479886]],
    "covariances": [[[0.169818, 0.938698], [0.938698, 36.024796]], [[0.069275, 0.436300], [0.436300, 33.705153]]],
}
BEST_BIC = {"faithful": -2314.316, "iris": -561.7285, "faithful, waiting": -2090.427}


def get_reference_fits(name: str, points: np.ndarray, reference: Path | None) -> list[list[str]]:
    if reference is None:
        return run_r_program(FIT_ALL_PROGRAM, points)
    with reference.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["table"] == name]
    return [[row[key] for key in ("model", "components", "loglik", "df")] for row in rows]


def run_checks(data: Path, reference: Path | None) -> Iterator[tuple[str, str, bool]]:
    tables = {name: read_table(data / "tables" / f"{name}.csv").points for name in ("faithful", "iris")}
    for name, points in tables.items():
        gains = {}
        matching_count = 0
        for model, count, likelihood, parameters in get_reference_fits(name, points, reference):
            fit = fit_mixture(points, int(count), model)
            gains[f"{model},{count}"] = fit.log_likelihood - float(likelihood)
            matching_count += fit.parameters == int(parameters)
        failures = [candidate for candidate, gain in gains.items() if gain < -TOLERANCE]
        yield f"{name}: the same count of parameters", f"{matching_count} of {len(gains)}", matching_count == len(gains)
        yield (
            f"{name}: log-likelihood at least mclust's less {TOLERANCE}",
            f"{len(gains) - len(failures)} of {len(gains)}; the worst by {min(gains.values()):+.4f}; "
            f"{sum(gain > 0.1 for gain in gains.values())} higher by over 0.1"
            + "".join(f"; not {candidate}" for candidate in failures),
            not failures,
        )
    fit = fit_mixture(tables["faithful"], 2, "full")
    error = max(np.abs(getattr(fit, parameter) / np.array(values) - 1).max() for parameter, values in FAITHFUL.items())
    yield "faithful, VVV,2: weights, means and covariances within 0.5%", f"within {error:.2%}", error <= 0.005
    for name, points in {**tables, "faithful, waiting": tables["faithful"][:, 1]}.items():
        fit = fit_mixture(points)
        result = f"{fit.model},{fit.components} with {fit.bic:.3f}"
        yield f"{name}: the sweep's BIC at least {BEST_BIC[name]:.3f}", result, fit.bic >= BEST_BIC[name] - TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("reference", type=Path, nargs="?")
    results = list(run_checks(**vars(parser.parse_args())))
    print("| Check | Result | Passed |\n|---|---|---|")
    for check, result, passed in results:
        print(f"| {check} | {result} | {'yes' if passed else 'NO'} |")
    sys.exit(not all(passed for _, _, passed in results))


if __name__ == "__main__":
    main()
