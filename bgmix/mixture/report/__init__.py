"""The plots of a fit, as image files and as one HTML page."""

from bgmix.mixture.report.page import Report

__all__ = ["Report"]
