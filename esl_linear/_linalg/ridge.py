"""Ridge regression for every λ, from one singular value decomposition."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.family import Candidates
from esl_linear._linalg.standardized import Standardized
from esl_linear._types import Array

_GRID = 100


@dataclass(frozen=True)
class RidgeFamily:
    """The minimisers of RSS + λ Σ βⱼ²."""

    columns: Standardized

    @property
    def grid(self) -> Array:
        """From almost no degrees of freedom to almost all; then 0, unless that interpolates."""
        d, factor = self.columns.spectrum.d, self.columns.factor
        if not len(d):
            return np.zeros(1)
        zero = len(d) + self.columns.intercept < factor.nobs
        values = np.geomspace(1e3 * (d @ d), 1e-3 * d[-1] ** 2, _GRID - zero)
        return np.append(values, [0.0] * zero)

    def factors(self, lam: Array | float) -> Array:
        """d² / (d² + λ): a row for each principal direction, and a column for each λ."""
        squares = self.columns.spectrum.d[:, None] ** 2
        return squares / (squares + lam)

    def at(self, values: Array) -> Candidates:
        """The fits with these penalties."""
        d, v, effects, rss = self.columns.spectrum
        factors = self.factors(values)
        lost = effects[:, None] * (values / (d[:, None] ** 2 + values))
        slopes = v @ (factors * (effects / d)[:, None])
        return self.columns.candidates(slopes, rss + (lost**2).sum(axis=0), factors.sum(axis=0))

    def estimate(self, lam: float) -> Estimate:
        """One fit, with the root V / √(d² + λ) of its hat matrix after the intercept's."""
        columns = self.columns
        root = columns.working(columns.spectrum.v / np.sqrt(columns.spectrum.d**2 + lam))
        if columns.intercept:
            root = np.hstack([np.eye(len(root), 1) / math.sqrt(columns.factor.weight), root])
        return columns.estimate(self.at(np.array([lam])), root)

    def edf(self, lam: float) -> float:
        """Σ d² / (d² + λ)."""
        return float(self.factors(lam).sum())

    def bound(self, lam: float) -> float:
        """Σ βⱼ² on the penalised scale."""
        d, _, effects, _ = self.columns.spectrum
        return float(np.square(effects * (d / (d**2 + lam))).sum())


def penalty_for(falling: Callable[[float], float], target: float) -> float:
    """The λ at which a decreasing function of it comes down to ``target``; 0 if it starts there."""
    if falling(0.0) <= target:
        return 0.0
    low, high = 1e-300, 1e300
    while low < (middle := math.sqrt(low) * math.sqrt(high)) < high:
        low, high = (middle, high) if falling(middle) > target else (low, middle)
    return high
