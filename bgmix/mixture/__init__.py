"""Gaussian mixtures for tables, fitted by batch EM."""

from bgmix.mixture.fit import fit_mixture
from bgmix.mixture.result import Mixture

__all__ = ["Mixture", "fit_mixture"]
