"""The Breusch–Godfrey test: do earlier residuals help to predict the next?"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, special

from esl_linear._checks import check_count
from esl_linear._covariance.lag_window import LagWindow
from esl_linear._covariance.scores import Scores
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._estimation.fit import Fit
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_MOST_LAGS = 1000
_NO_ROOM = 1e-10  # the share of a lagged residual's squares, outside the design, that is rounding


def breusch_godfrey(fit: Fit, lags: int) -> tuple[float, float, int]:
    """N·R² from regressing the residuals on the design and their own lags; its p-value and df."""
    if fit.sample.design.absorbed or (fit.sample.clock and fit.sample.clock.unit):
        raise EslLinearError(
            "breusch_godfrey is for one time series, and unit= or a bar makes a panel, whose "
            "residuals are correlated by construction. Cluster by the unit instead."
        )
    lags = check_count("lags", lags, 1, min(max(int(fit.df_resid) - 1, 1), _MOST_LAGS))
    scores = replace(fit.scores, sample=fit.sample.in_time_order("With time=, breusch_godfrey"))
    window = scores.reduce("breusch_godfrey", partial(_window, lags, fit.sigma2**0.5), total)
    # Lags start from zeros, and each lacks the products that would lie past the last row.
    past = linalg.toeplitz(np.zeros(lags), np.append(0, window.tail[-1, ::-1]))
    own = linalg.toeplitz(window.sums[-1]) - past.T @ past
    # The residuals are orthogonal to the design already, so only their lags need to be made so.
    design = window.sums[:-1, 1:]
    values, axes = np.linalg.eigh(own[1:, 1:] - design.T @ design)
    kept = values > _NO_ROOM * own[0, 0]
    statistic = float(
        fit.nobs * ((own[0, 1:] @ axes[:, kept]) ** 2 / values[kept]).sum() / own[0, 0]
    )
    return statistic, float(special.chdtrc(lags, statistic)), lags


def _window(lags: int, sd: float, scores: Scores, table: Table) -> LagWindow:
    rows = (np.vstack([basis, resid / sd]) for _, basis, resid in scores.blocks(table))
    return LagWindow.over(rows, scores.width + 1, partial(_lag_products, lags=lags), lags)


def _lag_products(rows: Array, lags: int) -> Array:
    """Each of the rows [U, e] times e at each lag, from 0 on."""
    count = rows.shape[1]
    return np.array([rows[:, lag:] @ rows[-1, : max(count - lag, 0)] for lag in range(lags + 1)]).T
