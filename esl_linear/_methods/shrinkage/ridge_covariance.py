"""Ridge's two covariances: in repeated samples, and the Bayesian posterior's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from esl_linear._inference.covariance.base import Covariance
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import column_norms
from esl_linear._types import Array

_PROJECTION_ERROR = 1e-14  # what rounding leaves of a vector that is projected away
_CANCELLED = 1e-3  # a difference from 1 below this has lost three digits

NO_INTERVALS = (
    "There are no p-values or confidence intervals, because they would ignore the bias. Use ols "
    "for those, or cov_type='posterior' for Bayesian credible intervals."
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
        undetermined = scaled - scaled @ self.seen @ self.seen.T
        undetermined[column_norms(undetermined.T) <= _PROJECTION_ERROR * column_norms(scaled.T)] = 0
        return undetermined

    def of_params(self, estimate: Estimate) -> Array:
        """Return the variance that the prior adds to each coefficient, with no p × p array."""
        undetermined = 1 - column_norms(self.seen.T) ** 2
        variances = self.deviations**2 * undetermined
        inexact = np.append(
            0, np.flatnonzero(undetermined < _CANCELLED)
        )  # and the intercept, which depends on all
        inexact = inexact if self.kept is None else np.append(inexact, self.kept)
        rows = np.equal.outer(inexact, np.arange(len(undetermined))).astype(float)
        variances[inexact] = column_norms(self.rows(estimate.working(rows)).T) ** 2
        return variances


@dataclass(frozen=True, kw_only=True)
class Sampling(Covariance):
    """The covariance in repeated samples: σ̂² W XᵀX W, where W = (XᵀX + λI)⁻¹."""

    @property
    def description(self) -> str:
        """The words that name this covariance in a summary."""
        return "that of the estimates in repeated samples"

    def cautions(self, directions: Array) -> list[str]:
        """Return the warning that there are no intervals, unless the user asked for them."""
        return [NO_INTERVALS] if np.isnan(self.reference.df) else []


@dataclass(frozen=True, kw_only=True)
class Posterior(Covariance):
    """The Bayesian posterior covariance, σ̂² (XᵀX + λI)⁻¹, under the prior that λ implies."""

    prior: Prior | None = None  # if some directions have no data

    @property
    def description(self) -> str:
        """The words that name this covariance in a summary."""
        return "the Bayesian posterior's"

    def contrast_variances(self, estimate: Estimate, working: Array) -> Array:
        """Return the posterior variance of each contrast."""
        return (
            super().contrast_variances(estimate, working)
            + column_norms(self._prior_rows(working).T) ** 2
        )

    def contrast_matrix(self, estimate: Estimate, working: Array) -> Array:
        """Return the posterior covariance matrix of the contrasts."""
        prior_rows = self._prior_rows(working)
        return super().contrast_matrix(estimate, working) + prior_rows @ prior_rows.T

    def of_params(self, estimate: Estimate) -> Array:
        """Return the posterior variance of each coefficient."""
        return super().of_params(estimate) + (self.prior.of_params(estimate) if self.prior else 0)

    def _prior_rows(self, working: Array) -> Array:
        """Return ``Prior.rows`` for the contrasts, or no columns if the data cover everything."""
        return self.prior.rows(working) if self.prior else working[:, :0]
