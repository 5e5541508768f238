"""A walk through a mixture of two Gaussians: make rows, fit them, use the fit, and draw each plot.

python samples/two_components.py [DIRECTORY]
"""

import sys
from pathlib import Path

import numpy as np

import bgmix
from bgmix.mixture.report import Report
from bgmix.settings.fit import PLOTS

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "two-components")
output_directory.mkdir(parents=True, exist_ok=True)

# 1. A long, tilted group and a compact one beside it. k-means will cut the long one in half.
rng = np.random.default_rng(0)
long_group = rng.multivariate_normal([10, 5], [[6, 2.7], [2.7, 1.6]], 390)
compact_group = rng.multivariate_normal([9.5, 7.2], [[0.6, -0.15], [-0.15, 0.4]], 210)
points = np.vstack([long_group, compact_group])
truth = np.repeat([1, 2], [390, 210])
names = ["length", "width"]
np.savetxt(output_directory / "points.csv", points, "%.3f", ",", header=",".join(names), comments="")

# 2. Plain EM from a poor guess. Each iteration raises the log-likelihood, until it converges.
initial_parameters = {"weights": [0.5, 0.5], "means": [[4, 7], [15, 3]], "covariances": [np.eye(2), np.eye(2)]}
plain = bgmix.fit_mixture(points, model="full", accelerate=False, **initial_parameters)
fast = bgmix.fit_mixture(points, model="full", **initial_parameters)
print(f"From a guess, the log-likelihood rises from {plain.log_likelihoods[0]:.1f} to {plain.log_likelihood:.1f}")
print(f"That takes {plain.iterations} iterations, or {fast.iterations} with SQUAREM")

# 3. With no guess at all: 14 covariance models and 1 to 9 components.
fit = bgmix.fit_mixture(points, names=names)
print(f"BIC chooses {fit.model} with {fit.components} components; {np.mean(fit.classification == truth):.1%} are right")
print("Weights:", fit.weights.round(3).tolist(), "means:", fit.means.round(2).tolist())

# 4. New rows: one in each group, one between them, and one far from both.
new_rows = [[13, 6.4], [9.5, 7.5], [10, 6.1], [3, 9]]
for row, z, density in zip(new_rows, fit.predict_proba(new_rows), fit.score_samples(new_rows), strict=True):
    print(f"{row}: class {z.argmax() + 1} with probability {z.max():.2f}, log density {density:.1f}")

# 5. The plots. `bgmix fit points.csv --plots DIR --report r.html` draws the same.
report = Report(fit)
for name in PLOTS:
    image, caption = report.plot(name)
    (output_directory / f"{name}.png").write_bytes(image)
    print(f"{output_directory / name}.png: {caption}")
