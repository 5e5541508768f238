"""The type in which a decoder's planes pass from `bgmix.video` to `bgmix.model` without a conversion to BGR."""

from typing import Literal, NamedTuple

import numpy as np


class YuvPlanes(NamedTuple):
    """An upright 8-bit 4:2:0 frame. Each plane is a 2-D uint8 array whose rows may be padded."""

    y: np.ndarray
    cb: np.ndarray
    """Half the height and width of `y`, rounded up; likewise `cr`."""
    cr: np.ndarray
    is_full_range: bool = False
    matrix: Literal["bt601", "bt709", "bt2020"] = "bt601"
