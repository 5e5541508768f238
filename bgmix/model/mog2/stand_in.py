"""The module under which pickles of bgmix 0.1.0 name the MOG2 replacement's class."""

from bgmix.model.mog2.replacement import BackgroundSubtractorMOG2

__all__ = ["BackgroundSubtractorMOG2"]
