"""When the model is updated, and at which rates.

Every frame is scored. But at a rate of 1/500, 64 updates have about the effect of one at 64 times the rate, so updates
are subsampled in time: every frame at first, and fewer as the model matures while the illumination holds.
"""

import math
from typing import NamedTuple

from bgmix.compute.simd import ZERO, f32
from bgmix.model.gaussians import get_dither
from bgmix.model.robust.parameters import (
    COMPENSATION_RATE,
    GHOST_RATE,
    GHOST_UPDATE_INTERVAL,
    HISTOGRAM_RATE,
    MAX_GHOST_STEP,
    MAX_HOLD_STEP,
    MAX_ILLUMINATION_STEP,
    MAX_MIXTURE_INTERVAL,
    MAX_STATISTICS_INTERVAL,
    MAX_STATISTICS_STEP,
    MAX_WEIGHT_STEP,
    MIN_ILLUMINATION_CHANGE,
    MIN_THRESHOLD_INTERVAL,
    STATISTICS_PRIOR_FRAMES,
    STATISTICS_RATE,
)
from bgmix.settings.model import ModelSettings

_GOLDEN_RATIO_FRACTION = (math.sqrt(5) - 1) / 2


class MixtureRates(NamedTuple):
    """The learning rates of one update of the mixtures."""

    background: float = ZERO  # α
    foreground: float = ZERO  # under objects
    ghost: float = ZERO
    compensation: float = ZERO  # 0 while the illumination is constant
    dither: float = ZERO


class StatisticsRates(NamedTuple):
    """The learning rates of one update of the cell statistics and the color histogram."""

    background: float
    foreground: float
    mean_score: float
    flicker: float
    temporal_difference: float
    histogram: float
    dither: float
    update_index: int
    interval: int  # frames


class UpdateSchedule:
    """The updates that are due on one frame. `learning_rate` is that of `Subtractor.apply`, and not 0."""

    def __init__(self, update_count: int, learning_rate: float | None, settings: ModelSettings) -> None:
        self._update_count = update_count
        self._learning_rate = learning_rate
        self._settings = settings
        if learning_rate is None or not update_count:
            self._rate = 1 / min(update_count + 1, settings.history)
        else:
            self._rate = learning_rate
        interval = _round_interval(min(MAX_STATISTICS_STEP / self._rate, MAX_STATISTICS_INTERVAL))
        self.statistics_rates = self._get_statistics_rates(interval) if self._is_due(interval) else None

    @property
    def _foreground_rate(self) -> float:
        """An object is background once the dominant weight has fallen to T, which should take `hold` frames."""
        hold_rate = -math.log(min(self._settings.background_share, 0.99)) / self._settings.hold
        return min(hold_rate, self._learning_rate or 1 / 20)

    @property
    def threshold_interval(self) -> int:
        """The number of frames since the thresholds were computed, if they are due; else 0."""
        rates = self.statistics_rates
        if rates is None:
            return 0
        step = max(min(self._update_count, MIN_THRESHOLD_INTERVAL) // rates.interval, 1)
        return 0 if rates.update_index % step else step * rates.interval

    def get_mixture_rates(self, illumination_change: float) -> MixtureRates | None:
        max_intervals = MAX_WEIGHT_STEP / self._rate, MAX_ILLUMINATION_STEP / (illumination_change + 1e-9)
        interval = _round_interval(min(*max_intervals, MAX_HOLD_STEP * self._settings.hold, MAX_MIXTURE_INTERVAL))
        is_due = self._is_due(interval)
        if not is_due and (interval <= GHOST_UPDATE_INTERVAL or self._update_count % GHOST_UPDATE_INTERVAL):
            return None
        ghost_interval = min(interval, GHOST_UPDATE_INTERVAL)
        ghost_rate = f32(max(ghost_interval * self._rate, min(ghost_interval * GHOST_RATE, MAX_GHOST_STEP)))
        if not is_due:
            return MixtureRates(ghost=ghost_rate, dither=get_dither(self._update_count // ghost_interval))
        return MixtureRates(
            background=f32(interval * self._rate),
            foreground=f32(min(interval * self._foreground_rate, 0.8)),
            ghost=ghost_rate,
            compensation=f32(COMPENSATION_RATE if illumination_change > MIN_ILLUMINATION_CHANGE else 0),
            dither=get_dither(self._update_count // interval),
        )

    def _get_statistics_rates(self, interval: int) -> StatisticsRates:
        # Without the prior, the first objects to pass would be learned as a dynamic background.
        frame_count = self._update_count + 1
        damped_rate = self._rate * frame_count / (frame_count + STATISTICS_PRIOR_FRAMES)
        update_index = self._update_count // interval
        return StatisticsRates(
            background=f32(interval * damped_rate),
            foreground=f32(interval * self._foreground_rate),
            mean_score=f32(interval * max(damped_rate, STATISTICS_RATE)),
            flicker=f32(min(interval * max(self._rate, STATISTICS_RATE), 0.1)),
            temporal_difference=f32(min(45 * interval * damped_rate, 0.7)),
            histogram=f32(interval * max(self._rate, HISTOGRAM_RATE)),
            dither=get_dither(update_index),
            update_index=update_index,
            interval=interval,
        )

    def _is_due(self, interval: int) -> bool:
        """The phase is a low-discrepancy sequence, so that periodic flicker cannot alias with the updates."""
        update_index, phase = divmod(self._update_count, interval)
        return phase == int(update_index * _GOLDEN_RATIO_FRACTION % 1 * interval)


def _round_interval(max_interval: float) -> int:
    """Round down to a power of two."""
    return 1 << (int(max_interval) >> 1).bit_length()
