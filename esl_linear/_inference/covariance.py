"""The covariance of the coefficients, and the distribution that tests are referred to."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import column_norms
from esl_linear._types import Array


@dataclass(frozen=True)
class Prior:
    """What ridge's posterior adds along the directions that the data say nothing about."""

    offsets: Array  # the means of the working columns
    deviations: Array  # the prior standard deviation of each coefficient
    seen: Array  # an orthonormal basis, on the penalised scale, of the other directions

    def loadings(self, working: Array) -> Array:
        """Rows whose inner products are the covariances of these contrasts."""
        scaled = (working - np.outer(working[:, 0], self.offsets)) * self.deviations
        unseen = scaled - scaled @ self.seen @ self.seen.T
        unseen[column_norms(unseen.T) <= 1e-14 * column_norms(scaled.T)] = 0  # rounding error
        return unseen

    def of_params(self, estimate: Estimate) -> Array:
        """The variance of each coefficient, with no p × p array."""
        unseen = 1 - column_norms(self.seen.T) ** 2
        variances = self.deviations**2 * unseen
        redone = np.append(0, np.flatnonzero(unseen < 1e-3))  # the intercept, and what cancelled
        rows = np.equal.outer(redone, np.arange(len(unseen))).astype(float)
        variances[redone] = column_norms(self.loadings(estimate.working(rows)).T) ** 2
        return variances


@dataclass(frozen=True)
class Covariance:
    """Var(coef) = T M Tᵀ, for the estimate's root T. A contrast a has the *loadings* aᵀT.

    In least squares the columns ZT are orthonormal, so M is well scaled whatever the data.
    """

    kind: str
    middle: Array  # M, or its diagonal unless it is a sandwich
    df: float
    description: str
    use_t: bool = True
    floor: float = 0.0  # a sandwich cannot tell a variance below this from rounding error
    undefined: Array | None = None  # rows: directions whose variance has no estimate
    grouping: tuple[str, ...] = ()  # tells one clustering from another
    prior: Prior | None = None
    doubts: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()  # for the summary, but too common to warn of

    @property
    def robust(self) -> bool:
        """Whether this is a sandwich."""
        return self.middle.ndim == 2

    def between(self, loadings: Array) -> Array:
        """The covariance matrix of several contrasts."""
        return self._weighted(loadings) @ loadings.T

    def _weighted(self, loadings: Array) -> Array:
        return loadings @ self.middle if self.robust else loadings * self.middle

    def variances(self, loadings: Array) -> Array:
        """The variance of each contrast, or NaN where it has no estimate."""
        variances = np.einsum("ij,ij->i", self._weighted(loadings), loadings)
        if self.robust:
            lost = variances < self.floor * column_norms(loadings.T) ** 2
            variances[lost | self.unknown(loadings)] = np.nan
        return variances

    def unknown(self, loadings: Array) -> Array:
        """Whether each contrast depends on a row of leverage 1."""
        if self.undefined is None:
            return np.zeros(len(loadings), bool)
        return column_norms(self.undefined @ loadings.T) > 1e-7 * column_norms(loadings.T)

    def of_rows(self, estimate: Estimate, working: Array) -> Array:
        """The variances of contrasts given in working coordinates."""
        variances = self.variances(working @ estimate.root)
        if self.prior is not None:
            variances += column_norms(self.prior.loadings(working).T) ** 2
        return variances

    def of_params(self, estimate: Estimate) -> Array:
        """The variance of each coefficient."""
        variances = self.variances(estimate.in_data_units(estimate.root))
        if self.prior is not None:
            variances += self.prior.of_params(estimate)
        return np.where(np.isnan(estimate.params), np.nan, variances)

    def matrix(self, estimate: Estimate) -> Array:
        """Var(β̂), with NaN in the rows and columns that have no variance."""
        matrix = self.between(estimate.in_data_units(estimate.root))
        if self.prior is not None:
            unseen = self.prior.loadings(estimate.working(np.eye(len(matrix))))
            matrix += unseen @ unseen.T
        lost = np.isnan(self.of_params(estimate))
        matrix[lost] = matrix[:, lost] = np.nan
        return (matrix + matrix.T) / 2

    def pvalues(self, scores: Array) -> Array:
        """Two-sided tail probabilities."""
        tail = -np.abs(scores)
        return 2 * (special.stdtr(self.df, tail) if self.use_t else special.ndtr(tail))

    def critical(self, alpha: float) -> float:
        """The half-width of a 1 − α interval, in standard errors."""
        return _t_critical(self.df, alpha) if self.use_t else -float(special.ndtri(alpha / 2))


def _t_critical(df: float, alpha: float) -> float:
    if not df > 0:
        return math.nan
    t = float(special.stdtrit(df, alpha / 2))
    if t <= -1e100:  # SciPy's search gives up, as for a tiny fraction of a degree of freedom
        return math.inf
    # Older SciPy stops at about 9 digits. One Newton step gives the rest.
    log_density = -(df + 1) / 2 * math.log1p(t * t / df) - special.betaln(df / 2, 0.5)
    density = math.exp(log_density) / math.sqrt(df)
    return -t + (float(special.stdtr(df, t)) - alpha / 2) / density if density > 0 else -t


def quotient(top: Any, bottom: Any) -> Any:
    """top / bottom, or NaN unless the bottom is positive."""
    return (top / np.where(np.greater(bottom, 0), bottom, np.nan))[()]


def classical(estimate: Estimate, nobs: int) -> Covariance:
    """σ̂²(XᵀWX)⁻¹."""
    df = nobs - estimate.trace
    middle = np.full(estimate.root.shape[1], quotient(estimate.rss, df))
    return Covariance("nonrobust", middle, df, "classical")
