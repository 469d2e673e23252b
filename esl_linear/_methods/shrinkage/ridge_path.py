"""Ridge regression for every λ, from one singular value decomposition."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.family import Candidates, Family
from esl_linear._methods.shrinkage.standardized import Standardized
from esl_linear._types import Array

_RIDGE_GRID_SIZE = 100
_GRID_MARGIN = 1e3  # this far past the squared singular values, the fit has stopped moving
_CHEBYSHEV_NODES = (1 + np.polynomial.chebyshev.chebpts2(15)) / 2
_CONVERGED = 1e-11  # an interpolant whose last terms are this small has the score's own digits


@dataclass(frozen=True)
class RidgeFamily(Family):
    """The minimisers of RSS + λ Σ βⱼ²."""

    columns: Standardized

    def grid(self, held_out: bool = False) -> Array:
        """Return falling penalties, from almost no degrees of freedom to almost all.

        The last is 0 if least squares has a unique solution and a residual degree of freedom.
        """
        d = self.columns.spectrum.d
        if not len(d):
            return np.ones(1)
        zero = self.spare > 0 and not self.deficient
        high = _GRID_MARGIN * (d @ d)
        low = 1 / _GRID_MARGIN * d[-1] ** 2
        count = max(_RIDGE_GRID_SIZE - zero, math.ceil(math.log2(high) - math.log2(low)))
        return np.append(np.geomspace(high, low, count), ([0.0] if zero else []))

    @property
    def spare(self) -> int:
        """The residual degrees of freedom of least squares."""
        return self.columns.moments.df_resid(
            self.columns.unpenalised + len(self.columns.spectrum.d)
        )

    @property
    def deficient(self) -> bool:
        """Whether least squares would alias a column."""
        penalised = len(self.columns.scale) - len(self.columns.kept.columns)
        return len(self.columns.spectrum.d) < penalised

    def shrinkage(self, lam: Array | float) -> Array:
        """d² / (d² + λ): a row for each principal direction, and a column for each λ."""
        squares = self.columns.spectrum.d[:, None] ** 2
        return squares / (squares + lam)

    def losses(self, lam: Array | float) -> Array:
        """Return λ / (d² + λ), which is 1 − ``shrinkage`` without the cancellation."""
        return lam / (self.columns.spectrum.d[:, None] ** 2 + lam)

    def df_resid(self, lam: Array | float) -> Array:
        """N − tr H, with all its digits however nearly the fit interpolates."""
        return self.spare + self.losses(lam).sum(axis=0)

    def explained(self, lam: float) -> float:
        """The fall in RSS from the mean, with all its digits however small it is."""
        shrinkage = self.shrinkage(lam)[:, 0]
        kept = np.square(self.columns.kept.effects[:, -1]).sum()
        return float(kept + self.columns.spectrum.effects**2 @ (shrinkage * (2 - shrinkage)))

    def at(self, values: Array) -> Candidates:
        """The fits with these penalties."""
        d, effects, rss, *_ = self.columns.spectrum
        shrinkage = self.shrinkage(values)
        rss = rss + effects**2 @ self.losses(values) ** 2
        coordinates = shrinkage * (effects / d)[:, None]
        models = self.columns.candidates(coordinates, rss, shrinkage.sum(axis=0))
        return replace(models, df_resid=self.df_resid(values))

    def refined(
        self, grid: Array, best: int, scores_at: Callable[[Array], Array]
    ) -> tuple[float, float] | None:
        """The λ between the neighbours of ``grid[best]`` with the least score, and that score."""
        around = grid[max(best - 1, 0) : best + 2]
        return minimum_between(scores_at, around[-1], around[0]) if len(around) > 1 else None

    def estimate(self, lam: float) -> Estimate:
        """Return the estimate at one λ. Its bread T, V / √(d² + λ), gives H = (XT)(XT)ᵀ."""
        columns = self.columns
        root = partial(columns.root, np.sqrt(columns.spectrum.d**2 + lam))
        return columns.estimate(self.at(np.array([lam])), root)

    def edf(self, lam: float) -> float:
        """Return the effective degrees of freedom: Σ d² / (d² + λ), and 1 for each kept column."""
        return float(self.shrinkage(lam).sum()) + len(self.columns.kept.columns)

    def bound(self, lam: float) -> float:
        """Return Σ βⱼ² of the fit at this λ, on the penalised scale."""
        d, effects, *_ = self.columns.spectrum
        return float(np.square(effects * (d / (d**2 + lam))).sum())


def penalty_for(falling: Callable[[float], float], target: float) -> float:
    """Return the λ at which a decreasing function reaches ``target``, or 0 if it starts below.

    It bisects log λ, so λ may have any size.
    """
    if falling(0.0) <= target:
        return 0.0
    # nearly all of float64
    low = 1e-300
    high = 1e300
    while low < (middle := math.sqrt(low) * math.sqrt(high)) < high:
        low, high = (middle, high) if falling(middle) > target else (low, middle)
    return high


def minimum_between(
    scores_at: Callable[[Array], Array], low: float, high: float
) -> tuple[float, float]:
    """Return where a smooth function is least on a short interval, and its value there.

    Each call of ``scores_at`` may be a pass over the rows. So the function is interpolated at
    Chebyshev points, and the interval is narrowed only while the interpolant is inexact.
    """
    for _ in range(12):
        points = low + (high - low) * _CHEBYSHEV_NODES
        scores = scores_at(points)
        best = int(np.argmin(np.nan_to_num(scores, nan=np.inf)))
        if np.isfinite(scores).all():
            curve = np.polynomial.Chebyshev.fit(points, scores - scores[best], len(points) - 1)
            if np.abs(curve.coef[-2:]).max() <= _CONVERGED * abs(scores[best]):
                turns = np.clip(np.real(curve.deriv().roots()), low, high)
                place = min([points[best], *turns], key=curve)
                return float(place), float(scores[best] + curve(place))
        low, high = points[max(best - 1, 0) : best + 2][[0, -1]]
    return float(points[best]), float(scores[best])
