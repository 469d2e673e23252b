"""Ridge's two covariances: in repeated samples, and the Bayesian posterior's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from esl_linear._covariance.base import Covariance
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import column_norms
from esl_linear._types import Array

_PROJECTION_ERROR = 1e-14  # what rounding leaves of a vector that is projected away
_CANCELLED = 1e-3  # a difference from 1 below this has lost three digits

NO_INTERVALS = (
    "There are no p-values or intervals, as they would ignore the bias. Use ols, or "
    "cov_type='posterior' for credible intervals."
)


@dataclass(frozen=True)
class Prior:
    """What ridge's posterior adds along the directions that the data say nothing about."""

    offsets: Array  # the means of the working columns
    deviations: Array  # the prior standard deviation of each coefficient
    seen: Array  # an orthonormal basis, on the penalised scale, of the other directions
    kept: Array | None = None  # columns with no penalty
    shares: Array | None = None  # the coefficients of every column on them

    def rows(self, working: Array) -> Array:
        """Rows whose inner products are the covariances of these contrasts."""
        centred = working - np.outer(working[:, 0], self.offsets)
        if self.kept is not None:
            centred -= centred[:, self.kept] @ self.shares
        scaled = centred * self.deviations
        unseen = scaled - scaled @ self.seen @ self.seen.T
        unseen[column_norms(unseen.T) <= _PROJECTION_ERROR * column_norms(scaled.T)] = 0
        return unseen

    def of_params(self, estimate: Estimate) -> Array:
        """The variance of each coefficient, with no p × p array."""
        unseen = 1 - column_norms(self.seen.T) ** 2
        variances = self.deviations**2 * unseen
        redone = np.append(0, np.flatnonzero(unseen < _CANCELLED))  # and the intercept
        redone = redone if self.kept is None else np.append(redone, self.kept)
        rows = np.equal.outer(redone, np.arange(len(unseen))).astype(float)
        variances[redone] = column_norms(self.rows(estimate.working(rows)).T) ** 2
        return variances


@dataclass(frozen=True, kw_only=True)
class Sampling(Covariance):
    """σ̂² W XᵀX W, where W = (XᵀX + λI)⁻¹."""

    @property
    def description(self) -> str:
        return "that of the estimates in repeated samples"

    def cautions(self, directions: Array) -> list[str]:
        return [NO_INTERVALS] if np.isnan(self.reference.df) else []


@dataclass(frozen=True, kw_only=True)
class Posterior(Covariance):
    """σ̂² W."""

    prior: Prior | None = None  # if some directions have no data

    @property
    def description(self) -> str:
        return "the Bayesian posterior's"

    def of_rows(self, estimate: Estimate, working: Array) -> Array:
        return super().of_rows(estimate, working) + column_norms(self._unseen(working).T) ** 2

    def among(self, estimate: Estimate, working: Array) -> Array:
        unseen = self._unseen(working)
        return super().among(estimate, working) + unseen @ unseen.T

    def of_params(self, estimate: Estimate) -> Array:
        return super().of_params(estimate) + (self.prior.of_params(estimate) if self.prior else 0)

    def _unseen(self, working: Array) -> Array:
        return self.prior.rows(working) if self.prior else working[:, :0]
