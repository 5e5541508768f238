"""Decoding, the model and the caller's own work, overlapped in threads behind bounded queues."""

from bgmix.pipeline.model_input import get_model_input
from bgmix.pipeline.result import Result
from bgmix.pipeline.watcher import Watch, open_source, watch

__all__ = ["Result", "Watch", "get_model_input", "open_source", "watch"]
