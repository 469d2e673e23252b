"""Ridge regression for every λ, from one singular value decomposition."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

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
        """From almost no degrees of freedom to almost all; then 0, if least squares is sound."""
        d = self.columns.spectrum.d
        if not len(d):
            return np.ones(1)
        zero = self.spare > 0 and not self.deficient
        high, low = 1e3 * (d @ d), 1e-3 * d[-1] ** 2
        count = max(_GRID - zero, math.ceil(math.log2(high) - math.log2(low)))
        return np.append(np.geomspace(high, low, count), [0.0] * zero)

    @property
    def spare(self) -> int:
        """The residual degrees of freedom of least squares."""
        return self.columns.moments.nobs - self.columns.intercept - len(self.columns.spectrum.d)

    @property
    def deficient(self) -> bool:
        """Whether least squares would alias a column."""
        return len(self.columns.spectrum.d) < len(self.columns.scale)

    def shrinkage(self, lam: Array | float) -> Array:
        """d² / (d² + λ): a row for each principal direction, and a column for each λ."""
        squares = self.columns.spectrum.d[:, None] ** 2
        return squares / (squares + lam)

    def losses(self, lam: Array | float) -> Array:
        """1 − ``shrinkage``, with all its digits."""
        return lam / (self.columns.spectrum.d[:, None] ** 2 + lam)

    def df_resid(self, lam: Array | float) -> Array:
        """N − tr H, with all its digits however nearly the fit interpolates."""
        return self.spare + self.losses(lam).sum(axis=0)

    def explained(self, lam: float) -> float:
        """The fall in RSS from λ = ∞, with all its digits however small it is."""
        shrinkage = self.shrinkage(lam)[:, 0]
        return float(self.columns.spectrum.effects**2 @ (shrinkage * (2 - shrinkage)))

    def at(self, values: Array) -> Candidates:
        """The fits with these penalties."""
        d, v, effects, rss = self.columns.spectrum
        shrinkage = self.shrinkage(values)
        rss = rss + effects**2 @ self.losses(values) ** 2
        slopes = v @ (shrinkage * (effects / d)[:, None])
        models = self.columns.candidates(slopes, rss, shrinkage.sum(axis=0))
        return replace(models, df_resid=self.df_resid(values))

    def estimate(self, lam: float) -> Estimate:
        """One fit, with the root V / √(d² + λ) of its hat matrix after the intercept's."""
        columns = self.columns
        root = columns.working(columns.spectrum.v / np.sqrt(columns.spectrum.d**2 + lam))
        if columns.intercept:
            root = np.hstack([np.eye(len(root), 1) / math.sqrt(columns.moments.weight), root])
        return columns.estimate(self.at(np.array([lam])), root)

    def edf(self, lam: float) -> float:
        """Σ d² / (d² + λ)."""
        return float(self.shrinkage(lam).sum())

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
