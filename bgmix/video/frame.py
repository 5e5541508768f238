"""One frame of a source. Its pixels are converted when they are first used."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bgmix.video.packets import NO_PACKETS, PacketBatch
from bgmix.yuv import YuvPlanes

if TYPE_CHECKING:
    from bgmix.video.conversion import FrameConverter
    from bgmix.video.reader import RawFrame


class Frame:
    """An image with its position in the source."""

    __slots__ = ("_image", "clock", "index", "packets", "time")

    index: int
    """Its number in the source, from 0."""
    time: float
    """Seconds since the source's first frame."""
    clock: float | None
    """When it was captured, as `time.time()`; None unless the source delivers in real time."""
    packets: PacketBatch
    """The compressed video and audio since the previous frame, which clips copy."""

    def __init__(
        self,
        image: np.ndarray,
        index: int,
        time: float,
        clock: float | None = None,
        packets: PacketBatch = NO_PACKETS,
    ) -> None:
        self._image: np.ndarray | None = image
        self.index = index
        self.time = time
        self.clock = clock
        self.packets = packets

    @property
    def image(self) -> np.ndarray:
        """HxWx3 in BGR order, or HxW for gray; upright; uint8, or uint16 or float32 if the source is deeper."""
        assert self._image is not None
        return self._image

    @property
    def source_image(self) -> np.ndarray:
        """Like `image`, at the size of the source before `scale`."""
        return self.image

    @property
    def planes(self) -> YuvPlanes | None:
        """Read-only YUV planes at the size of `image`; None unless the source is upright 8-bit 4:2:0 color."""
        return None

    def __replace__(self, **changes: Any) -> Frame:
        names = ("image", "index", "time", "clock", "packets")
        return Frame(**{name: getattr(self, name) for name in names if name not in changes}, **changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Frame, (self.image, self.index, self.time, self.clock)

    def __repr__(self) -> str:
        return f"Frame(index={self.index}, time={self.time}, clock={self.clock})"


class LazyFrame(Frame):
    """Holds the decoder's output, and converts it once for each representation that is requested."""

    __slots__ = ("_converter", "_decoded", "_orientation", "_planes", "_source_image")

    def __init__(self, raw: RawFrame, converter: FrameConverter) -> None:
        self.index = raw.index
        self.time = raw.time
        self.clock = raw.clock
        self.packets = raw.packets
        self._decoded = raw.image
        self._orientation = raw.orientation
        self._converter = converter
        self._image = None
        self._source_image: np.ndarray | None = None
        self._planes: YuvPlanes | None = None

    @property
    def image(self) -> np.ndarray:
        if self._image is None:
            self._image = self._converter.convert_to_array(self._decoded, self._orientation, self._converter.size)
        return self._image

    @property
    def source_image(self) -> np.ndarray:
        size = self._converter.source_size
        if size == self._converter.size:
            return self.image
        if self._source_image is None:
            self._source_image = self._converter.convert_to_array(self._decoded, self._orientation, size)
        return self._source_image

    @property
    def planes(self) -> YuvPlanes | None:
        if self._planes is None and self._converter.has_planes:
            self._planes = self._converter.convert_to_planes(self._decoded, self._orientation)
        return self._planes
