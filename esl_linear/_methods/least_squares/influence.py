"""What each row does to a least-squares fit, found without refitting."""

import math
from functools import cached_property

import numpy as np
import pandas as pd

from esl_linear._data.table import Table, combination
from esl_linear._inference.covariance.base import f_pvalue
from esl_linear._inference.fit import Fit
from esl_linear._linalg.moments import column_norms, quotient
from esl_linear._report import numbers
from esl_linear._report.document import Document, Grid
from esl_linear._report.summary import Displayed, SummaryTable
from esl_linear._types import Array, ReadOnly

_CANCELLED = 1e-4  # an RSS below this share of the whole has lost four digits
_PRINTED_ROWS = 5


class Influence(ReadOnly, Displayed):
    """Deletion diagnostics, in terms of the leverage h and the weighted residual e = √w·ε̂.

    As in statsmodels, each measure is an array with an entry for each row used.
    ``summary_frame()`` has them under the rows' labels. With ``freq_weights``, each is for
    deleting one copy of the row.

    Examples
    --------
    >>> from esl_linear import datasets, ols
    >>> influence = ols("target ~ bmi", datasets.load("diabetes")).fit().get_influence()
    >>> round(float(influence.hat_matrix_diag.sum()))
    2
    """

    def __init__(self, fit: Fit, table: Table, leverage: Array, resid: Array) -> None:
        self._fit, self._table, self._leverage, self._resid = fit, table, leverage, resid

    @property
    def hat_matrix_diag(self) -> Array:
        """The leverages h."""
        return self._leverage.copy()

    @property
    def resid_press(self) -> Array:
        """ε̂ / (1 − h): the error in predicting each row from the others."""
        return self._resid / self._slack

    @property
    def resid_studentized_internal(self) -> Array:
        """e / (σ̂ √(1 − h))."""
        return quotient(self._standard, math.sqrt(self._fit.sigma2))

    resid_studentized = resid_studentized_internal

    @property
    def resid_studentized_external(self) -> Array:
        """e / (σ̂₍ᵢ₎ √(1 − h)), with σ̂₍ᵢ₎ from the fit without that row."""
        with np.errstate(divide="ignore"):
            return self._standard / self._sigma_without

    @property
    def cooks_distance(self) -> tuple[Array, Array]:
        """Cook's D = r²h / (rank·(1 − h)) for the internal residual r, and its tail under F."""
        return self._cooks, f_pvalue(self._cooks, self._rank, self._fit.df_resid)

    @property
    def dffits(self) -> tuple[Array, float]:
        """The external residual times √(h / (1 − h)), and the usual threshold 2√(rank / N)."""
        threshold = 2 * math.sqrt(self._rank / self._fit.nobs)
        return self.resid_studentized_external * self._reach, threshold

    @property
    def dfbetas(self) -> Array:
        """(β̂ⱼ − β̂ⱼ₍ᵢ₎) / (σ̂₍ᵢ₎ √vⱼ): a row for each row, and a column for each coefficient."""
        out = np.empty((len(self._fit.sample.design.columns), self._table.n_used))
        return self._fill_dfbetas(out).T

    @property
    def cov_ratio(self) -> Array:
        """det Var(β̂₍ᵢ₎) / det Var(β̂) = (σ̂₍ᵢ₎² / σ̂²)^rank / (1 − h)."""
        return quotient(self._sigma_without**2, self._fit.sigma2) ** self._rank / self._slack

    def summary_frame(self) -> pd.DataFrame:
        """The dfbetas and six other measures, under statsmodels' column names."""
        internal, names = self.resid_studentized_internal, self._fit.sample.design.names
        measures = {
            "cooks_d": self._cooks,
            "standard_resid": internal,
            "hat_diag": self._leverage,
            "dffits_internal": internal * self._reach,
            "student_resid": self.resid_studentized_external,
            "dffits": self.dffits[0],
        }
        out = np.empty((len(names) + len(measures), self._table.n_used))
        self._fill_dfbetas(out[: len(names)])
        np.stack(list(measures.values()), out=out[len(names) :])
        columns = [*(f"dfb_{name}" for name in names), *measures]
        return pd.DataFrame(out.T, self._table.index, columns, copy=False)

    def summary_table(self) -> SummaryTable:
        """A printable table of each row's response, fit and measures, in statsmodels' order."""
        design, internal = self._fit.sample.design, self.resid_studentized_internal
        response = self._table.used(self._table.values[design.formula.response.name]).astype(float)
        measures = {
            "endog": response,
            "fitted value": response - self._resid,
            "Cook's d": self._cooks,
            "student. residual": internal,
            "hat diag": self._leverage,
            "dffits internal": internal * self._reach,
            "ext.stud. residual": self.resid_studentized_external,
            "dffits": self.dffits[0],
        }
        columns = map(numbers.column, measures.values())
        return SummaryTable(
            Grid(["obs", *measures], list(zip(map(str, self._table.index), *columns)))
        )

    def _fill_dfbetas(self, out: Array) -> Array:
        design, estimate = self._fit.sample.design, self._fit.estimate
        directions = estimate.directions[design.columns]
        directions = quotient(directions, column_norms(directions.T)[:, None])
        steps = self.resid_studentized_external / np.sqrt(self._slack)
        steps = self._table.per_copy(steps, power=0.5)
        with np.errstate(invalid="ignore"):
            for span, basis, _ in self._fit.scores.blocks(self._table):
                np.multiply(directions @ basis, steps[span], out=out[:, span])
        return out

    @property
    def _rank(self) -> float:
        return self._fit.estimate.trace

    @cached_property
    def _slack(self) -> Array:
        """1 − h; NaN for a row that the fit passes through."""
        return np.where(self._leverage < 1, 1 - self._leverage, np.nan)

    @property
    def _reach(self) -> Array:
        return np.sqrt(self._leverage / self._slack)

    @cached_property
    def _standard(self) -> Array:
        return self._resid * np.sqrt(self._table.precisions / self._slack)

    @property
    def _cooks(self) -> Array:
        return quotient((self.resid_studentized_internal * self._reach) ** 2, self._rank)

    @cached_property
    def _sigma_without(self) -> Array:
        rss, df = self._fit.estimate.rss or math.nan, self._fit.df_resid - 1
        left = rss - self._standard**2
        if df > 0:  # a gross outlier is nearly all of the RSS, and the difference has no digits
            for row in np.flatnonzero(left < _CANCELLED * rss):
                left[row] = self._rss_without(int(row))
        return np.sqrt(quotient(left, df))

    def _rss_without(self, row: int) -> float:
        """The RSS of the other rows about their own fit; 0 if that is only rounding error."""
        design, estimate, table = self._fit.sample.design, self._fit.estimate, self._table
        _, basis, resid = next(self._fit.scores.blocks(table.subset(np.array([row]))))
        copies = table.repeats[row]
        shift = np.append(estimate.bread @ basis @ resid / copies / self._slack[row], 0)
        coef = estimate.residual_coef + shift
        others = combination(design, table, estimate.origin, coef)
        deleted = (table.precisions * self._resid / self._slack)[row]
        others += design.within.hat_column(table.values, table.at(), row) * deleted
        others[row] *= math.sqrt(1 - 1 / copies)  # its other copies stay
        rss = float(table.weights @ others**2)
        rounding = self._fit.sample.moments.rounding @ np.abs(coef) / self._slack[row]
        return rss if rss > rounding**2 else 0.0

    def _display(self) -> Document:
        measures = {
            "cooks_d": self._cooks,
            "student_resid": self.resid_studentized_external,
            "hat_diag": self._leverage,
            "dffits": self.dffits[0],
        }
        # A row of leverage 1 has no distance, but it alone decides a coefficient.
        distances = np.where(self._leverage < 1, measures["cooks_d"], np.inf)
        top = np.argsort(-distances, kind="stable")[:_PRINTED_ROWS]
        columns = [numbers.column(values[top]) for values in measures.values()]
        grid = Grid(["", *measures], list(zip(map(str, self._table.index[top]), *columns)))
        title = f"The most influential of {self._table.n_used:,} rows, by Cook's distance"
        notes = ["summary_frame() has every row and every measure."]
        if (self._leverage[top] >= 1).any():
            notes.insert(0, "Rows of leverage 1 come first: the fit passes through them.")
        return Document(title, [grid], notes + self._fit.sample.counts.dropped_notes())
