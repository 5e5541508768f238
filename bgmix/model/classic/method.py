"""The classic method's state and learning rates."""

import numpy as np

from bgmix.compute.device import Device
from bgmix.compute.simd import LANE_COUNT, Buffer, f32
from bgmix.model.base import Component, Method
from bgmix.model.classic import batch_em, kernels
from bgmix.model.classic.kernels import MEANS, Parameters
from bgmix.model.gaussians import MEAN_SCALE, WEIGHT, Layout, decode_components, get_dither
from bgmix.settings.model import ModelSettings

_LONG_TERM_HISTORIES = 10  # the long-run weight is averaged over this many times `history`


class Classic(Method):
    def __init__(self, settings: ModelSettings, device: Device, shape: tuple[int, ...]) -> None:
        super().__init__(settings, device, shape)
        slow_objects = settings.slow_objects
        self._rank_field = MEANS + self.channels * LANE_COUNT if slow_objects else WEIGHT
        self._layout = Layout.create(settings.components, 2 + self.channels + slow_objects, self.rows, self.columns)
        self._live_layout = Layout.create(1, self.channels, self.rows, self.columns)
        self._state = self.allocate_state("state", self._layout.size, np.uint16)
        self._live = self.allocate_state("live", self._live_layout.stride if slow_objects else LANE_COUNT, np.uint16)

    def _get_parameters(self, learning_rate: float | None) -> Parameters:
        settings = self.settings
        if learning_rate is None or not self.update_count:
            warmup_rate = 1 / (self.update_count + 1)
            rate = max(warmup_rate, 1 / settings.history)
            variance_rate_ratio = max(warmup_rate / rate, settings.variance_pace)
            long_term_rate = max(warmup_rate, rate / _LONG_TERM_HISTORIES)
        else:
            rate = learning_rate
            variance_rate_ratio = settings.variance_pace
            long_term_rate = rate / _LONG_TERM_HISTORIES
        return Parameters(
            squared_threshold=f32(settings.match_threshold**2),
            background_fraction=f32(settings.background_share),
            rate=f32(rate),
            variance_rate_ratio=f32(variance_rate_ratio),
            long_term_rate=f32(long_term_rate),
            dither=get_dither(self.update_count),
        )

    def apply(self, frame: Buffer, learning_rate: float | None) -> Buffer:
        mask = self.device.allocate_mask(self.rows, self.columns)
        parameters = self._get_parameters(learning_rate)
        arguments = frame, mask, self._state, self._layout, self._live, parameters
        self.device.for_each_block(kernels.subtract_block, self.rows, self.columns, *arguments)
        if parameters.rate:
            self.update_count += 1
        return mask

    def train(self, frames: np.ndarray) -> None:
        super().train(frames)  # the online pass finds the modes that batch EM starts from
        sums_layout = Layout.create(self.settings.components, 3 + self.channels, self.rows, self.columns)
        sums = self.device.allocate(sums_layout.size, np.float32)
        stack = self.device.upload(frames.reshape(-1, *self.shape[1:]))
        arguments = stack, self.rows, self._state, self._layout, sums, sums_layout
        self.device.for_each_block(batch_em.fit_block, self.rows, self.columns, *arguments)
        if self.settings.slow_objects:
            dominant_components = self._layout.get_blocks(self.device.download(self._state))[0]
            self.device.copy_into(self._live, dominant_components[:, 2 : 2 + self.channels].ravel())

    def get_background(self) -> np.ndarray:
        if self.settings.slow_objects:
            layout, buffer, first_field = self._live_layout, self._live, 0
        else:
            layout, buffer, first_field = self._layout, self._state, MEANS
        stored = self.device.download(buffer)
        planes = [layout.get_field(stored, first_field + channel * LANE_COUNT) for channel in range(self.channels)]
        return (np.stack(planes, axis=-1)[:, : self.columns] / MEAN_SCALE).reshape(self.shape)

    def get_components(self, x: int, y: int) -> list[Component]:
        stored = self._layout.get_pixel(self.device.download(self._state), y, x)
        means = stored[:, 2 : 2 + self.channels] / MEAN_SCALE
        return decode_components(stored, means, self.settings.background_share, self._rank_field)
