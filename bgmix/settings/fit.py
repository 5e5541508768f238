"""The settings of a mixture fitted to a table."""

import numbers
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from bgmix.errors import SettingsError
from bgmix.settings.declare import Settings, setting

MAX_COLUMNS = 200
MAX_COMPONENTS = 1000

MODELS = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
MODEL_ALIASES = {"FULL": "VVV", "TIED": "EEE", "DIAG": "VVI", "SPHERICAL": "VII"}
PLOTS = ("bic", "classification", "uncertainty", "likelihood", "paths", "iterations", "density", "kmeans")

type ModelName = str

_RANGE = re.compile(r"\s*(\d{1,9})\s*(?:(?:-|:|\.\.)\s*(\d{1,9})\s*)?")


@dataclass(frozen=True, kw_only=True)
class FitSettings(Settings):
    criterion: str = setting("bic", "Selects the model. ICL also penalizes overlap.", choices=("bic", "icl"))
    starts: int = setting(10, "Initializations for each model and component count.", low=1, high=10_000)
    seed: int = setting(0, "Random seed: the same seed gives the same result.", low=0)
    tolerance: float = setting(
        1e-6, "EM stops when two iterations together raise the log-likelihood by less than this per row.", low=0, high=1
    )
    max_iterations: int = setting(1000, "The maximum number of EM iterations for one fit.", low=1, high=1_000_000)
    accelerate: bool = setting(True, "Accelerate EM with SQUAREM.")
    variance_floor: float = setting(
        0.0, "The minimum variance in any direction. 0.083 suits values rounded to integers.", low=0, high=1e200
    )
    threads: int | None = setting(
        None, "Threads for the model search. Default: one for each core, up to 8.", low=1, high=256
    )


@dataclass(frozen=True, kw_only=True)
class CandidateSettings(Settings):
    """The options of `bgmix fit` that are arguments of their own in `fit_mixture`."""

    components: Sequence[int] | None = setting(None, "Such as 3, 2,4 or 1-15. Default: 1-9.", metavar="G")
    model: tuple[ModelName, ...] = setting(
        (), "mclust's names such as VVV, or full, tied, diag, spherical. Default: all.", metavar="A,B"
    )
    noise: bool = setting(False, "Add a component that takes outliers, as class 0.")

    def __post_init__(self) -> None:
        if self.components is not None:
            object.__setattr__(self, "components", parse_component_counts(self.components))
        if self.model != ():
            object.__setattr__(self, "model", tuple(parse_model_names(self.model)))
        super().__post_init__()


def parse_model_names(model: str | Iterable[str]) -> list[str]:
    """Return mclust's names for "VVV", "full,tied" or a list of such strings."""
    items = list(model) if isinstance(model, Iterable) and not isinstance(model, str) else [model]
    words = " ".join(map(str, items)).upper().replace(",", " ").split()
    names = [MODEL_ALIASES.get(word, word) for word in words]
    if not names or not set(names) <= {*MODELS, "E", "V"}:
        choices = ", ".join([*MODELS, *map(str.lower, MODEL_ALIASES)])
        raise SettingsError(f"model must be among {choices}, or E and V for one column; not {model!r}")
    return names


def parse_component_counts(components: int | str | Iterable[int]) -> list[int]:
    """Return the distinct counts in 3, "1-9", "2,4" or a range, in ascending order."""
    error = SettingsError(
        f"components must be integers from 1 to {MAX_COMPONENTS}, such as 3, 1-9 or 2,4; not {components!r}"
    )
    values: Iterable[object]
    if isinstance(components, str):
        values = chain.from_iterable(parse_ranges(components) or [])
    else:
        values = components if isinstance(components, Iterable) else [components]
    counts = set()
    for value in values:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 1 <= int(value) <= MAX_COMPONENTS:
            raise error
        counts.add(int(value))
    if not counts:
        raise error
    return sorted(counts)


def parse_ranges(text: str) -> list[range] | None:
    """Parse "2,5-7" as inclusive ranges. Return None if it is malformed."""
    ranges = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part)
        if not match:
            return None
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return ranges if all(ranges) else None
