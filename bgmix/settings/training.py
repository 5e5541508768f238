"""How the background model is initialized."""

import os
from dataclasses import dataclass
from typing import Literal

from bgmix.errors import SettingsError
from bgmix.settings.declare import Settings, setting
from bgmix.urls import is_url


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(Settings):
    train: int | Literal["all"] | None = setting(
        None,
        "Initialize the background from the first N frames, or from a sample of the whole recording; "
        "all frames still get masks.",
        low=0,
        high=5000,
        choices=("all",),
        metavar="N|all",
    )
    reference: str | None = setting(
        None, "Initialize the background from this image of the empty scene.", metavar="IMAGE"
    )

    def __post_init__(self) -> None:
        if isinstance(self.train, str) and self.train.strip().removeprefix("-").isdecimal():
            object.__setattr__(self, "train", int(self.train))
        if isinstance(self.reference, str | os.PathLike):
            object.__setattr__(self, "reference", os.path.expanduser(self.reference))  # noqa: PTH111 (stays a str)
        super().__post_init__()
        if self.reference is not None and (not self.reference or is_url(self.reference)):
            raise SettingsError(f"reference must be the path of an image, not {self.reference!r}")
        if self.reference and self.train:
            raise SettingsError(f"reference and train={self.train} both initialize the background; set only one")
