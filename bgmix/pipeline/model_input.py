"""Which representation of a frame the model receives."""

import numpy as np

from bgmix.errors import SettingsError
from bgmix.model.subtractor import Subtractor
from bgmix.video import Frame
from bgmix.yuv import YuvPlanes


def validate_subtractor(subtractor: Subtractor) -> None:
    """Require the pixel format of `Frame.image`."""
    if subtractor.pixel_format != "bgr":
        raise SettingsError(
            f"the subtractor has pixel_format={subtractor.pixel_format!r}, but a source's frames reach it as BGR; "
            "create or load it with pixel_format='bgr'"
        )


def get_model_input(frame: Frame, subtractor: Subtractor) -> np.ndarray | YuvPlanes:
    """Every command passes this to `subtractor.apply`, so that all of them compute the same masks."""
    if subtractor.settings.method == "robust":  # the other methods model BGR
        return frame.planes or frame.image
    return frame.image
