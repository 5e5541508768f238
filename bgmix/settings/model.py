"""The subtractor's settings."""

from dataclasses import dataclass

from bgmix.settings.declare import Settings, setting

MAX_PIXELS = 2**26
"""The largest frame: twice 8K. Its model takes some gigabytes."""

_ROBUST = ("robust",)
_CLASSIC = ("classic",)


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    method: str = setting("robust", "The background subtraction method.", choices=("robust", "classic", "mog2"))
    sensitivity: float = setting(
        1.0,
        "At 2, objects of half the contrast are detected; at 0.5, they need twice the contrast.",
        low=0.1,
        high=10,
        methods=_ROBUST,
    )
    min_object: int = setting(
        6, "The area of the smallest object.", low=1, high=MAX_PIXELS, unit="pixels", methods=_ROBUST
    )
    hold: int = setting(
        3000, "How long an object that stops stays foreground.", low=10, high=100_000, unit="frames", methods=_ROBUST
    )
    shadows: bool = setting(False, "Mark cast shadows as 127, where they would be 0.", methods=("robust", "mog2"))
    history: int = setting(
        500, "The model's memory: the learning rate is 1/history.", low=2, high=100_000, unit="frames"
    )
    components: int = setting(
        3, "K: the number of Gaussians for each pixel.", low=2, high=8, methods=_ROBUST + _CLASSIC
    )
    background_share: float = setting(
        0.7,
        "T: the first Gaussians whose weights sum past it are the background.",
        low=0.05,
        high=1,
        methods=_ROBUST + _CLASSIC,
    )
    match_threshold: float = setting(
        3.5,
        "The distance, in standard deviations, within which a pixel matches a Gaussian.",
        low=1,
        high=10,
        methods=_ROBUST + _CLASSIC,
    )
    variance_pace: float = setting(
        0.25,
        "Classic method: the variances' learning rate, as a fraction of the means'.",
        low=0.01,
        high=1,
        methods=_CLASSIC,
    )
    slow_objects: bool = setting(
        False, "Classic method: keep large, slow objects from being learned as they pass.", methods=_CLASSIC
    )
    threads: int | None = setting(
        None,
        "Threads for the model. Default: one for each core, up to 8; one fewer for live or small video.",
        low=1,
        high=256,
    )
    device: str = setting("cpu", "Where the model runs.", choices=("cpu", "cuda"))
