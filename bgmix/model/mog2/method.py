"""MOG2 as a `Method`: the model of one frame size, for `Subtractor` and for the replacement of OpenCV's class."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from bgmix.compute.device import Device
from bgmix.compute.quantize import pack_channels
from bgmix.compute.simd import LANE_COUNT, Buffer, f32, pad_to_blocks
from bgmix.compute.simd_narrow import GROUP_SIZE
from bgmix.errors import SettingsError
from bgmix.model.base import Component, Method
from bgmix.model.mog2.kernels import FrameParameters, blend_background, subtract_block
from bgmix.model.mog2.mixtures import Mixtures
from bgmix.model.mog2.parameters import Parameters
from bgmix.settings.model import ModelSettings

# Without it, the planes of common frame sizes would be a multiple of 4 KiB apart, and compete for one cache set.
_PLANE_PADDING = 5 * LANE_COUNT
_RANKED_KEYS = ("weights", "gaussians")


class Mog2(Method):
    """With `parameters`, frames may have any dtype and number of channels. Without, they are OpenCV's defaults."""

    def __init__(
        self, settings: ModelSettings, device: Device, shape: tuple[int, ...], parameters: Parameters | None = None
    ) -> None:
        super().__init__(settings, device, shape)
        self.parameters = parameters or _convert_settings(settings)
        self._allocate()

    def _allocate(self) -> None:
        pitch = pad_to_blocks(self.columns)
        pixel_count = self.rows * pitch
        rank_stride = pixel_count + _PLANE_PADDING
        ranks = self.parameters.nmixtures
        self._mixtures = Mixtures(
            counts=self.allocate_state("counts", pixel_count, np.uint8),
            weights=self.allocate_state("weights", ranks * rank_stride, np.float32),
            gaussians=self.allocate_state("gaussians", ranks * rank_stride * (1 + self.channels), np.float32),
            channels=tuple(range(self.channels)),
            ranks=ranks,
            rank_stride=rank_stride,
            pitch=pitch,
        )

    def set_parameters(self, parameters: Parameters) -> None:
        """Continue with other parameters. If they allow fewer components, each pixel keeps its heaviest."""
        needs_resize = parameters.nmixtures != self.parameters.nmixtures
        self.parameters = parameters
        if needs_resize:
            old_state = dict(self.device_state)
            self._allocate()
            for key, buffer in self.device_state.items():
                size = min(buffer.size, old_state[key].size)
                buffer[:size] = old_state[key][:size]
            np.minimum(self._mixtures.counts, parameters.nmixtures, out=self._mixtures.counts)

    def _view_by_block(self, array: np.ndarray) -> np.ndarray:
        """View `weights` or `gaussians` as [block][rank][field][group][lane], which is their order in a saved model."""
        mixtures = self._mixtures
        block_count = mixtures.rank_stride // LANE_COUNT
        planes = array.reshape(mixtures.ranks, block_count, LANE_COUNT // GROUP_SIZE, -1, GROUP_SIZE)
        return planes[:, : mixtures.counts.size // LANE_COUNT].transpose(1, 0, 3, 2, 4)

    def export_state(self) -> dict[str, np.ndarray]:
        arrays = {key: self._view_by_block(self.device_state[key]).flatten() for key in _RANKED_KEYS}
        return {"counts": self._mixtures.counts.copy(), **arrays}

    def restore_state(self, arrays: Mapping[str, np.ndarray]) -> None:
        converted = {"counts": arrays["counts"]}
        for key in _RANKED_KEYS:
            array = arrays[key]
            converted[key] = np.zeros(self.device_state[key].size, array.dtype)
            blocks = self._view_by_block(converted[key])
            if array.shape != (blocks.size,):
                raise ValueError(f"array {key!r} has the wrong size: {list(array.shape)}; expected [{blocks.size}]")
            blocks[:] = array.reshape(blocks.shape)
        super().restore_state(converted)

    def apply(self, frame: Buffer, learning_rate: float | None, known_foreground: np.ndarray | None = None) -> Buffer:
        self.update_count += 1  # OpenCV also counts the frames that it does not learn from
        if learning_rate is None or self.update_count == 1:
            learning_rate = 1 / min(2 * self.update_count, self.parameters.history)
        if known_foreground is not None:
            known_foreground = self.device.upload(known_foreground)
        mask = self.device.allocate_mask(self.rows, self.columns)
        frame_parameters = _get_frame_parameters(self.parameters, learning_rate)
        arguments = self._convert_frame(frame), known_foreground, mask, self._mixtures, frame_parameters
        self.device.for_each_block(subtract_block, self.rows, self.columns, *arguments, cost=4)
        return mask

    def validate_array(self, key: str, array: np.ndarray) -> None:
        if key != "gaussians":  # as in OpenCV, a NaN pixel or a learning rate of 0 can leave a NaN mean
            super().validate_array(key, array)

    def _convert_frame(self, frame: np.ndarray) -> Buffer:
        """Return the frame in one of the layouts that `kernels.copy_pixels` reads."""
        if self.channels in (1, 3):
            frame = pack_channels(frame)
            return self.device.upload(frame if frame.dtype == np.uint8 else frame.astype(f32, copy=False))
        if padding := self._mixtures.pitch - self.columns:
            frame = np.pad(frame, ((0, 0), (0, padding), (0, 0)))
        blocks = frame.reshape(self.rows, -1, LANE_COUNT, self.channels).swapaxes(2, 3)
        return self.device.upload(blocks.astype(f32, order="C"))

    def get_background_planes(self, as_uint8: bool = False) -> np.ndarray:
        """Return the background as [channel][row][column]. As in OpenCV, it can hold NaN."""
        planes = np.empty((self.channels * self.rows, self.columns), np.uint8 if as_uint8 else np.float32)
        arguments = planes, self._mixtures, f32(self.parameters.backgroundRatio)
        self.device.for_each_block(blend_background, self.rows, self.columns, *arguments, cost=2)
        return planes.reshape(-1, self.rows, self.columns)

    def get_background(self) -> np.ndarray:
        return np.stack(list(np.fmax(self.get_background_planes(), 0)), axis=-1).reshape(self.shape)

    def get_components(self, x: int, y: int) -> list[Component]:
        mixtures = self._mixtures
        index = y * mixtures.pitch + x
        block = index // LANE_COUNT
        group, lane = divmod(index % LANE_COUNT, GROUP_SIZE)
        count = mixtures.counts[index]
        weights = self._view_by_block(mixtures.weights)[block, :count, 0, group, lane]
        gaussians = self._view_by_block(mixtures.gaussians)[block, :count, :, group, lane]
        is_background = np.cumsum(weights) - weights < self.parameters.backgroundRatio
        # MOG2's variance is summed over the channels; a component's sigma is that of one channel.
        return [
            Component(float(weights[rank]), tuple(mean), (variance / self.channels) ** 0.5, bool(is_background[rank]))
            for rank, (variance, *mean) in enumerate(gaussians.tolist())
        ]


def _convert_settings(settings: ModelSettings) -> Parameters:
    if settings.device != "cpu":
        raise SettingsError(f"the mog2 method runs on the CPU only, but device is {settings.device!r}")
    return Parameters(history=settings.history, shadowValue=127 if settings.shadows else 0)


@lru_cache(maxsize=16)
def _get_frame_parameters(parameters: Parameters, rate: float) -> FrameParameters:
    min_variance, max_variance = sorted((parameters.varMin, parameters.varMax))
    return FrameParameters(
        rate=f32(rate),
        retention=f32(1) - f32(rate),
        prior_decay=f32(rate * parameters.complexityReductionThreshold),
        background_ratio=f32(parameters.backgroundRatio),
        background_threshold=f32(parameters.varThreshold),
        match_threshold=f32(parameters.varThresholdGen),
        initial_variance=f32(parameters.varInit),
        min_variance=f32(min_variance),
        max_variance=f32(max_variance),
        detect_shadows=parameters.detectShadows,
        shadow_value=f32(parameters.shadowValue),
        min_shadow_ratio=f32(parameters.shadowThreshold),
    )
