"""The Breusch–Godfrey test: do earlier residuals help to predict the next?"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from esl_linear._checks import check_count
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._design.design import Design
from esl_linear._inference.fit import Fit
from esl_linear._inference.residuals import orthonormal_blocks
from esl_linear._linalg.estimate import Estimate
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_MOST_LAGS = 1000
_NO_ROOM = 1e-10  # the share of a lagged residual's squares, outside the design, that is rounding


def breusch_godfrey(fit: Fit, lags: int) -> tuple[float, float, int]:
    """N·R² from regressing the residuals on the design and their own lags; its p-value and df."""
    if fit.sample.design.absorbed:
        raise EslLinearError(
            "breusch_godfrey is for one time series, and absorbed factors make a panel, whose "
            "residuals are correlated by construction. Cluster by the unit instead."
        )
    lags = check_count("lags", lags, 1, min(max(int(fit.df_resid) - 1, 1), _MOST_LAGS))
    work = partial(_run, fit.sample.design, fit.estimate, lags, fit.sigma2**0.5)
    run = fit.sample.source.reduce("breusch_godfrey", work, total)
    sums = (_Run.of(np.zeros((len(run.head), lags)), lags) + run).sums  # lags start from zeros
    # The residuals are orthogonal to the design already, so only their lags need to be made so.
    design, own = sums[: -lags - 1, 1:], sums[-lags - 1 :]
    values, axes = np.linalg.eigh(own[1:, 1:] - design.T @ design)
    kept = values > _NO_ROOM * own[0, 0]
    statistic = float(
        fit.nobs * ((own[0, 1:] @ axes[:, kept]) ** 2 / values[kept]).sum() / own[0, 0]
    )
    return statistic, float(special.chdtrc(lags, statistic)), lags


@dataclass(frozen=True)
class _Run:
    """Consecutive columns [u, e], with the sums of [u, e, lags of e] times [e, lags of e].

    The sums are over the rows whose lags all lie in the run. Its ends complete its neighbours'.
    """

    lags: int
    sums: Array
    head: Array
    tail: Array

    @classmethod
    def of(cls, rows: Array, lags: int) -> _Run:
        count = max(rows.shape[1] - lags, 0)
        lagged = np.array([rows[-1, lags - lag :][:count] for lag in range(lags + 1)])
        sums = np.vstack([rows[:-1, lags:] @ lagged.T, lagged @ lagged.T])
        return cls(lags, sums, rows[:, :lags].copy(), rows[:, count:].copy())

    def __add__(self, other: _Run) -> _Run:
        seam = _Run.of(np.hstack([self.tail, other.head]), self.lags)
        head, tail = np.hstack([self.head, other.head]), np.hstack([self.tail, other.tail])
        sums = self.sums + other.sums + seam.sums
        return replace(self, sums=sums, head=head[:, : self.lags], tail=tail[:, -self.lags :])


def _run(design: Design, estimate: Estimate, lags: int, sd: float, table: Table) -> _Run:
    run = _Run.of(np.empty((estimate.root.shape[1] + 1, 0)), lags)
    for _, basis, resid in orthonormal_blocks(design, estimate, table):
        run += _Run.of(np.vstack([basis, resid / sd]), lags)
    return run
