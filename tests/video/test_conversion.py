import av
import numpy as np
import pytest
from av.video.reformatter import ColorRange, Colorspace

from bgmix.video.conversion import UPRIGHT, FrameConverter


@pytest.mark.parametrize("pixel_format", ["yuv444p", "yuv420p10le", "yuv422p10le", "yuv444p12le"])
@pytest.mark.parametrize("colorspace", [Colorspace.ITU601, Colorspace.ITU709])
@pytest.mark.parametrize("color_range", [ColorRange.MPEG, ColorRange.JPEG])
@pytest.mark.parametrize("scale", [1, 0.5])
def test_deep_and_444_yuv_convert_to_the_encoded_color(pixel_format, colorspace, color_range, scale):
    color = (30, 110, 220)
    frame = av.VideoFrame.from_ndarray(np.full((38, 50, 3), color, np.uint8), "bgr24").reformat(
        format=pixel_format, dst_colorspace=colorspace, dst_color_range=color_range
    )
    converter = FrameConverter("a.mkv", scale, frame, UPRIGHT)
    image = converter.convert_to_array(frame, UPRIGHT, converter.size)
    assert image.shape == (38 * scale, 50 * scale, 3)
    assert image.dtype == (np.uint8 if pixel_format == "yuv444p" else np.uint16)
    assert np.abs(image * (255 / np.iinfo(image.dtype).max) - color).max() < 2.5
