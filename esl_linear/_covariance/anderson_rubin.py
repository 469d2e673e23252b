"""Anderson and Rubin's test of one endogenous coefficient, at every value at once.

At the value β̂ + d, the instruments' effects on y − x(β̂ + d) are linear in d. Every covariance is
quadratic in the residuals, and so in d. A few small matrices thus give the test for any d.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import linalg, special

from esl_linear._covariance.base import f_pvalue
from esl_linear._types import Array

_REAL = 1e-7  # a root with less imaginary part than this, in proportion, may be real


@dataclass(frozen=True)
class AndersonRubin:
    """The test as a function of d, which is in standard errors of β̂."""

    effects: Array  # their terms in 1 and d
    variances: Array  # for each of the covariance's candidates, its terms in 1, d and d²
    shrinkage: float  # as in ``Wald``
    df_denom: float

    @property
    def df(self) -> int:
        """The number of instruments."""
        return self.effects.shape[1]

    def fvalue(self, shift: float) -> float:
        """F at d = ``shift``."""
        scale = max(abs(shift), 1)  # which cancels
        powers = np.array([1 / scale, shift / scale])
        effects, statistics = powers @ self.effects, []
        squares = np.array([powers[0] ** 2, powers.prod(), powers[1] ** 2])
        for matrix in np.einsum("p,cpij->cij", squares, self.variances):
            if np.isfinite(matrix).all() and np.linalg.eigvalsh(matrix)[0] > 0:
                statistics.append(effects @ np.linalg.solve(matrix, effects))
        return float(min(statistics, default=math.nan) / self.df * self.shrinkage)

    def pvalue(self, score: float) -> float:
        """Of the value that lies ``score`` standard errors below the estimate."""
        return float(f_pvalue(self.fvalue(-score), self.df, self.df_denom))

    def accepted(self, alpha: float) -> Array:
        """A row of lower and upper d for each stretch that the test accepts."""
        if np.isnan(self.pvalue(0)):
            return np.full((1, 2), np.nan)
        roots = np.unique(np.hstack([self._crossings(own, alpha) for own in self.variances]))
        stretches: list[list[float]] = []
        for low, high in pairwise([-math.inf, *roots.tolist(), math.inf]):
            if self.pvalue(-_within(low, high)) < alpha:
                continue
            if stretches and stretches[-1][1] == low:
                low = stretches.pop()[0]
            stretches.append([low, high])
        return np.reshape(stretches, (-1, 2))

    def limits(self, alpha: float) -> tuple[float, float]:
        """The least and the greatest d that it accepts; NaN if there is none."""
        ends = self.accepted(alpha)
        return (ends[0, 0], ends[-1, 1]) if len(ends) else (math.nan, math.nan)

    def mirrored(self) -> AndersonRubin:
        """The test of −β."""
        signs = np.array([1, -1, 1])
        effects, variances = self.effects * signs[:2, None], self.variances * signs[:, None, None]
        return replace(self, effects=effects, variances=variances)

    def _crossings(self, variances: Array, alpha: float) -> Array:
        """Where gᵀV⁻¹g has its critical value c. There cV − ggᵀ, a quadratic in d, is singular."""
        critical = special.fdtri(self.df, self.df_denom, 1 - alpha) * self.df / self.shrinkage
        (first, second), size = self.effects, np.abs(variances).max()
        crossed = np.outer(first, second)
        products = np.array([np.outer(first, first), crossed + crossed.T, np.outer(second, second)])
        constant, linear, square = (critical * variances - products) / size
        zero, one = np.zeros_like(square), np.eye(self.df)
        roots = linalg.eigvals(
            np.block([[zero, one], [-constant, -linear]]), linalg.block_diag(one, square)
        )
        roots = roots[np.isfinite(roots)]
        return roots[np.abs(roots.imag) <= _REAL * (1 + np.abs(roots))].real


def _within(low: float, high: float) -> float:
    """A point between two ends, which may be infinite."""
    if math.isinf(low):
        return 0.0 if math.isinf(high) else high - 1 - abs(high)
    return low + 1 + abs(low) if math.isinf(high) else (low + high) / 2
