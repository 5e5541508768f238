"""Migration of the arrays of a robust model saved in format 1."""

from collections.abc import Mapping

import numpy as np

from bgmix.model.robust.cell_grid import MAX_GRADIENT_VARIANCE

_FORMAT_1_KEYS = {
    "mixtures": "state",
    "previous_luma": "before",
    "labels": "verdicts",
    "mean_score": "usual_evidence",
    "gradient_variance": "usual_edge_variance",
    "temporal_difference": "usual_unrest",
    "flicker_percent": "usual_flicker",
    "color_histogram": "palette",
    "global_estimates": "trends",
    "sample_lumas": "lumas",
}


def is_format_1(arrays: Mapping[str, np.ndarray]) -> bool:
    return "briefs" in arrays


def migrate_format_1(arrays: Mapping[str, np.ndarray], defaults: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The Gaussians and the statistics carry over. The rest starts from a new model's `defaults`."""
    migrated = dict(defaults) | {key: arrays[format_1_key] for key, format_1_key in _FORMAT_1_KEYS.items()}
    return migrated | {"gradient_variance": np.minimum(migrated["gradient_variance"], np.uint16(MAX_GRADIENT_VARIANCE))}
