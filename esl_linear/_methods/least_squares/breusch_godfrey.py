"""The Breusch–Godfrey test: do earlier residuals help to predict the next?

The statistic is always N·R². Smooth predictors, such as trends, make the residuals negatively
correlated even when the errors are independent. Its χ² p-value is then too small, and the statistic
is also blind to positive correlation, which first brings it nearer to 0. In such designs the
p-value is that of the residuals' autocovariances less their known bias.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from esl_linear._checks import check_count
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._inference.covariance.hac import LagWindow
from esl_linear._inference.covariance.scores import Scores
from esl_linear._inference.fit import Fit
from esl_linear._methods.least_squares.simulated_null import (
    MANY_ROWS,
    SIMULATED,
    AssumptionTest,
    ResidualSpace,
    can_simulate,
    chi_square_is_fair,
    simulated_pvalue,
)
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_MOST_LAGS = 1000
_NO_ROOM = 1e-10  # the share of a lagged residual's squares, outside the design, that is rounding
_HARMLESS_BIAS = 0.1  # a noncentrality, per √lag, that raises a 5% rate to about 6%
_HARMLESS_SHARE = 0.03  # of the rows, spent on coefficients

_CORRECTED = "It allows for the correlation that fitting these predictors gives to the residuals."


class _LagSums(NamedTuple):
    """Sums of products of the residuals e, their lags L and the orthonormal design U.

    Each array may have a first axis that goes through simulated draws.
    """

    with_self: Array  # [e, L]ᵀ[e, L]
    with_design: Array  # LᵀU

    def usual_statistic(self, nobs: int) -> Array:
        """Return N·R² from regressing e on U and L."""
        # The residuals are orthogonal to the design already, so only their lags need to be made so.
        gram = self.with_self[..., 1:, 1:] - self.with_design @ self.with_design.swapaxes(-1, -2)
        return nobs * self._explained_share(self.with_self[..., 0, 1:], gram)

    def corrected_statistic(self, nobs: int, bias: Array) -> Array:
        """Return N·R² from regressing e on L alone, with the autocorrelations' ``bias`` removed."""
        products = self.with_self[..., 0, 1:] - bias * self.with_self[..., 0, :1]
        return nobs * self._explained_share(products, self.with_self[..., 1:, 1:])

    def _explained_share(self, products: Array, gram: Array) -> Array:
        """Return cᵀG⁻c / eᵀe, for the products c of e with columns whose cross-products are G."""
        squares = self.with_self[..., 0, :1]
        values, axes = np.linalg.eigh(gram)
        effects = np.einsum("...i,...ij->...j", products, axes)
        values = np.where(values > _NO_ROOM * squares, values, np.inf)
        return (effects**2 / values / squares).sum(axis=-1)


def breusch_godfrey(fit: Fit, lags: int) -> AssumptionTest:
    """Return the test that the errors are uncorrelated with those of the last ``lags`` rows."""
    if fit.sample.design.absorbed or fit.sample.unit:
        raise EslLinearError(
            "breusch_godfrey is for one time series. With unit= or absorbed fixed effects the data "
            "are a panel, whose residuals are correlated by construction. Cluster by the unit "
            "instead, which allows for any serial correlation."
        )
    lags = check_count("lags", lags, 1, min(max(int(fit.df_resid) - 1, 1), _MOST_LAGS))
    scores = replace(fit.scores, sample=fit.sample.in_time_order("With time=, breusch_godfrey"))
    window = scores.reduce("breusch_godfrey", partial(_lag_window, lags, fit.sigma2**0.5), total)
    # Lags start from zeros, and each lacks the products that would lie past the last row.
    past = linalg.toeplitz(np.zeros(lags), np.append(0, window.tail[-1, ::-1]))
    sums = _LagSums(linalg.toeplitz(window.sums[-2]) - past.T @ past, window.sums[:-2, 1:].T)
    usual = AssumptionTest.by_chi_square(float(sums.usual_statistic(fit.nobs)), lags)
    # For the matrix Lⱼ that lags by j, E[eᵀLⱼe] = σ² tr(M Lⱼ) = −σ² tr(UᵀLⱼU).
    bias = -window.sums[-1, 1:] / fit.df_resid
    is_large = (
        fit.nobs >= MANY_ROWS
        and scores.width < _HARMLESS_SHARE * fit.nobs
        and fit.nobs * (bias @ bias) < _HARMLESS_BIAS * math.sqrt(lags)
    )
    if fit.request.textbook or is_large:
        return usual
    corrected = float(sums.corrected_statistic(fit.nobs, bias))
    if not can_simulate(fit.nobs, lags * (scores.width + lags + 10)):
        return usual.with_pvalue(special.chdtrc(lags, corrected), _CORRECTED)
    space = ResidualSpace.of(scores, "breusch_godfrey")
    simulated = space.simulate(partial(_both_statistics, space.basis, bias))
    if chi_square_is_fair(simulated[:, 0], lags):
        return usual
    pvalue = simulated_pvalue(simulated[:, 1], corrected)
    return usual.with_pvalue(pvalue, f"{SIMULATED} {_CORRECTED}")


def _both_statistics(basis: Array, bias: Array, resid: Array) -> Array:
    """Return the usual and the corrected statistic, as two columns, for each row of residuals."""
    nobs = len(basis)
    padded = np.pad(resid, ((0, 0), (len(bias), 0)))
    lagged = np.stack([padded[:, start : start + nobs] for start in range(len(bias), -1, -1)], 1)
    sums = _LagSums(lagged @ lagged.swapaxes(1, 2), lagged[:, 1:] @ basis)
    return np.column_stack([sums.usual_statistic(nobs), sums.corrected_statistic(nobs, bias)])


def _lag_window(lags: int, sd: float, scores: Scores, table: Table) -> LagWindow:
    """Return one chunk's ``_lag_products``, with the rows at its ends that reach into the next."""
    rows = (np.vstack([basis, resid / sd]) for _, basis, resid in scores.blocks(table))
    return LagWindow.over(rows, scores.width + 1, partial(_lag_products, lags=lags), lags)


def _lag_products(rows: Array, lags: int) -> Array:
    """Return a column for each lag j from 0 on: [U, e]ᵀLⱼe, and under it tr(UᵀLⱼU).

    ``rows`` holds [U, e] transposed, so time runs along its second axis.
    """
    columns = []
    for lag in range(lags + 1):
        later = rows[:, lag:]
        earlier = rows[:, : later.shape[1]]
        columns.append(
            np.append(later @ earlier[-1], np.einsum("ij,ij->", later[:-1], earlier[:-1]))
        )
    return np.column_stack(columns)
