"""The null distribution of a test of the residuals, simulated for the fit's own design.

Under independent normal errors the residuals are M z, for M = I − H and a normal vector z. So a
statistic that ignores their scale has a distribution that depends on the design alone, and drawing
z gives an exact p-value (a Monte Carlo test). The χ² distribution is only its
limit for many rows and few columns.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from esl_linear._data.table import Table
from esl_linear._inference.covariance.scores import Scores
from esl_linear._types import Array

DRAWS = 1999
MANY_ROWS = 200  # with fewer, χ² is always checked against the simulation
_MOST_ROWS = 20_000
_MOST_WORK = 2_000_000  # rows × columns in one draw, which keeps the simulation near a second
_BATCH_CELLS = 2**18
# A 5% χ² test that rejects within this range is left as it is, so that it agrees with R's.
_FAIR_SIZES = (0.01, 0.0625)

SIMULATED = (
    f"With this design the chi-square distribution is inaccurate, so the p-value is from {DRAWS:,} "
    f"simulated sets of normal errors. It cannot be under {1 / (DRAWS + 1)}."
)


class AssumptionTest(NamedTuple):
    """A test of one of the model's assumptions, with notes on how its p-value was found."""

    statistic: float
    pvalue: float
    df: int
    notes: tuple[str, ...] = ()

    @classmethod
    def by_chi_square(cls, statistic: float, df: int) -> AssumptionTest:
        """Return the usual test, which refers the statistic to χ²."""
        return cls(statistic, float(special.chdtrc(df, statistic)), df)

    def with_pvalue(self, pvalue: float, note: str) -> AssumptionTest:
        """Return the same statistic with another p-value, and the note that explains it."""
        return self._replace(pvalue=float(pvalue), notes=(*self.notes, note))


class ResidualSpace(NamedTuple):
    """A fit's rows in memory, with a row for each copy that ``freq_weights`` stands for."""

    basis: Array  # orthonormal columns that span the weighted design, with any absorbed dummies
    resid: Array  # √w times the residuals
    root_weights: Array

    @classmethod
    def of(cls, scores: Scores, what: str) -> ResidualSpace:
        """Return the rows of a fit, from one pass. ``what`` names the job in messages."""
        rows = scores.reduce(what, _weighted_rows, np.vstack)
        columns = rows[:, 2:]
        return cls(linalg.orth(columns) if scores.design.absorbed else columns, *rows[:, :2].T)

    def simulate(self, statistics: Callable[[Array], Array]) -> Array:
        """Return the statistics of residuals drawn under the null hypothesis, a draw to a row.

        ``statistics`` takes a matrix with one draw of the residuals in each row. The seed is
        fixed, so the same data always give the same p-value.
        """
        random = np.random.default_rng(0)
        batch = max(_BATCH_CELLS // len(self.resid), 1)
        found = []
        for start in range(0, DRAWS, batch):
            errors = random.standard_normal((min(batch, DRAWS - start), len(self.resid)))
            found.append(statistics(errors - errors @ self.basis @ self.basis.T))
        return np.concatenate(found)


def _weighted_rows(scores: Scores, table: Table) -> Array:
    """Return one chunk's rows of [√w·residual, √w, U, √w·absorbed dummies], copy by copy."""
    design = scores.design
    sizes = [len(factor.levels) for factor in design.absorbed]
    rows = [np.empty((0, 2 + scores.width + sum(sizes)))]
    root_weights = np.sqrt(table.weights)[:, None]
    for span, basis, resid in scores.blocks(table):
        codes = design.codes(table.values, table.at(span))
        dummies = map(partial(_dummies, root_weights[span]), codes, sizes)
        rows.append(np.column_stack([resid, root_weights[span], basis.T, *dummies]))
    one_copy = table.per_copy(np.vstack(rows).T, power=0.5).T
    return np.repeat(one_copy, table.repeats.astype(int), axis=0)


def _dummies(root_weights: Array, codes: Array, levels: int) -> Array:
    """Return a column for each level, which is √w in that level's rows and 0 elsewhere."""
    return root_weights * (codes[:, None] == np.arange(levels))


def can_simulate(rows: int, columns: float) -> bool:
    """Return whether simulating a design of this size takes about a second at most."""
    return rows <= _MOST_ROWS and rows * columns <= _MOST_WORK


def chi_square_is_fair(simulated: Array, df: int) -> bool:
    """Return whether the 5% χ² test rejects a fair share of these draws of its statistic."""
    size = np.mean(simulated > special.chdtri(df, 0.05))
    return bool(_FAIR_SIZES[0] <= size <= _FAIR_SIZES[1])


def simulated_pvalue(simulated: Array, observed: float) -> float:
    """Return the share of the draws at or above the observed value, which counts as one more."""
    # Rounding must not break a tie, as when a tiny design allows the statistic only one value.
    return (1 + np.count_nonzero(simulated >= observed * (1 - 1e-9))) / (1 + len(simulated))
