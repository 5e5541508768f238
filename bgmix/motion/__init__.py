"""Analysis of masks: blobs, tracks, events and counts."""

from bgmix.motion.analyzer import FrameAnalysis, MotionAnalyzer
from bgmix.motion.blobs import Blob, Box, find_blobs
from bgmix.motion.counting import Counts, Heatmap
from bgmix.motion.events import Event
from bgmix.motion.tracking import Track, Tracker

__all__ = [
    "Blob",
    "Box",
    "Counts",
    "Event",
    "FrameAnalysis",
    "Heatmap",
    "MotionAnalyzer",
    "Track",
    "Tracker",
    "find_blobs",
]
