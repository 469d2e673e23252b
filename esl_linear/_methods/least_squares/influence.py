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
    """How much each row affects a least-squares fit. Get one from ``fit.get_influence()``.

    The formulas use the leverage h and the weighted residual e = √w·ε̂. No model is fitted again.
    They use the classical σ̂ whatever the fit's ``cov_type``, and equal R's ``hatvalues``,
    ``rstandard``, ``rstudent``, ``cooks.distance``, ``dffits``, ``dfbetas`` and ``covratio``.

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
        self._fit = fit
        self._table = table
        self._leverage = leverage
        self._resid = resid

    @property
    def hat_matrix_diag(self) -> Array:
        """Each row's leverage h, from 0 to 1: how unusual its predictors are."""
        return self._leverage.copy()

    @property
    def resid_press(self) -> Array:
        """The error in predicting each row from all the others, ε̂ / (1 − h)."""
        return self._resid / self._one_minus_leverage

    @property
    def resid_studentized_internal(self) -> Array:
        """The standardised residuals, e / (σ̂ √(1 − h)), which all have about variance 1."""
        return quotient(self._adjusted_resid, math.sqrt(self._fit.sigma2))

    resid_studentized = resid_studentized_internal

    @property
    def resid_studentized_external(self) -> Array:
        """The studentised residuals, e / (σ̂₍ᵢ₎ √(1 − h)), with σ̂₍ᵢ₎ from the other rows."""
        with np.errstate(divide="ignore"):
            return self._adjusted_resid / self._deleted_sigma

    @property
    def cooks_distance(self) -> tuple[Array, Array]:
        """Cook's distances, which measure how far each row moves the whole fit, and their tails.

        This is a pair of arrays, as in statsmodels. The first is D = r²h / (rank·(1 − h)) for the
        standardised residual r. The second is its upper tail under the F distribution, which is a
        guide to its size and no p-value.
        """
        return self._cooks_distances, f_pvalue(
            self._cooks_distances, self._rank, self._fit.df_resid
        )

    @property
    def dffits(self) -> tuple[Array, float]:
        """How far each row moves its own fitted value, in standard errors, and a threshold.

        The array is the studentised residual times √(h / (1 − h)). The threshold is 2√(rank / N).
        """
        threshold = 2 * math.sqrt(self._rank / self._fit.nobs)
        return self.resid_studentized_external * self._root_leverage_odds, threshold

    @property
    def dfbetas(self) -> Array:
        """How far each row moves each coefficient, in standard errors.

        The array has a row for each row and a column for each coefficient: (β̂ⱼ − β̂ⱼ₍ᵢ₎) / (σ̂₍ᵢ₎
        √vⱼ), with vⱼ from the diagonal of (XᵀWX)⁻¹.
        """
        out = np.empty((len(self._fit.sample.design.columns), self._table.n_used))
        return self._fill_dfbetas(out).T

    @property
    def cov_ratio(self) -> Array:
        """How leaving out each row changes the precision: det Var(β̂₍ᵢ₎) / det Var(β̂)."""
        return (
            quotient(self._deleted_sigma**2, self._fit.sigma2) ** self._rank
            / self._one_minus_leverage
        )

    def summary_frame(self) -> pd.DataFrame:
        """Return every measure for every row, under statsmodels' column names.

        Returns
        -------
        DataFrame
            It has the data's index. The columns are ``dfb_`` and each coefficient's name,
            ``cooks_d``, ``standard_resid``, ``hat_diag``, ``dffits_internal``, ``student_resid``
            and ``dffits``.
        """
        internal = self.resid_studentized_internal
        names = self._fit.sample.design.names
        measures = {
            "cooks_d": self._cooks_distances,
            "standard_resid": internal,
            "hat_diag": self._leverage,
            "dffits_internal": internal * self._root_leverage_odds,
            "student_resid": self.resid_studentized_external,
            "dffits": self.dffits[0],
        }
        out = np.empty((len(names) + len(measures), self._table.n_used))
        self._fill_dfbetas(out[: len(names)])
        np.stack(list(measures.values()), out=out[len(names) :])
        columns = [*(f"dfb_{name}" for name in names), *measures]
        return pd.DataFrame(out.T, self._table.index, columns, copy=False)

    def summary_table(self) -> SummaryTable:
        """Return a printable table of the measures, in statsmodels' order.

        Returns
        -------
        SummaryTable
            A line for each row, with its response and its fitted value.
        """
        design = self._fit.sample.design
        internal = self.resid_studentized_internal
        response = self._table.used(self._table.values[design.formula.response.name]).astype(float)
        measures = {
            "endog": response,
            "fitted value": response - self._resid,
            "Cook's d": self._cooks_distances,
            "student. residual": internal,
            "hat diag": self._leverage,
            "dffits internal": internal * self._root_leverage_odds,
            "ext.stud. residual": self.resid_studentized_external,
            "dffits": self.dffits[0],
        }
        columns = map(numbers.column, measures.values())
        return SummaryTable(
            Grid(["obs", *measures], list(zip(map(str, self._table.index), *columns)))
        )

    def _fill_dfbetas(self, out: Array) -> Array:
        """Write the DFBETAS into ``out``, with a row for each coefficient, and return it."""
        design = self._fit.sample.design
        estimate = self._fit.estimate
        # Deleting row i moves β̂ by (XᵀWX)⁻¹xᵢwᵢε̂ᵢ / (1 − hᵢ), by the Sherman–Morrison formula.
        directions = estimate.directions[design.columns]
        directions = quotient(directions, column_norms(directions.T)[:, None])
        steps = self.resid_studentized_external / np.sqrt(self._one_minus_leverage)
        steps = self._table.per_copy(steps, power=0.5)
        with np.errstate(invalid="ignore"):
            for span, basis, _ in self._fit.scores.blocks(self._table):
                np.multiply(directions @ basis, steps[span], out=out[:, span])
        return out

    @property
    def _rank(self) -> float:
        """The number of independent coefficients, with any absorbed effects."""
        return self._fit.estimate.trace

    @cached_property
    def _one_minus_leverage(self) -> Array:
        """1 − h; NaN for a row that the fit passes through."""
        return np.where(self._leverage < 1, 1 - self._leverage, np.nan)

    @property
    def _root_leverage_odds(self) -> Array:
        """√(h / (1 − h)), which turns a studentised residual into DFFITS."""
        return np.sqrt(self._leverage / self._one_minus_leverage)

    @cached_property
    def _adjusted_resid(self) -> Array:
        """Each weighted residual over √(1 − leverage), which has the variance σ² in every row."""
        return self._resid * np.sqrt(self._table.precisions / self._one_minus_leverage)

    @property
    def _cooks_distances(self) -> Array:
        """Cook's distance for each row."""
        return quotient(
            (self.resid_studentized_internal * self._root_leverage_odds) ** 2, self._rank
        )

    @cached_property
    def _deleted_sigma(self) -> Array:
        """For each row, σ̂ of the fit without it."""
        rss = self._fit.estimate.rss or math.nan
        df = self._fit.df_resid - 1
        left = rss - self._adjusted_resid**2
        if df > 0:  # a gross outlier is nearly all of the RSS, and the difference has no digits
            for row in np.flatnonzero(left < _CANCELLED * rss):
                left[row] = self._rss_without(int(row))
        return np.sqrt(quotient(left, df))

    def _rss_without(self, row: int) -> float:
        """Return the RSS of the fit without one row, or 0 if that is only rounding error."""
        design = self._fit.sample.design
        estimate = self._fit.estimate
        table = self._table
        _, basis, resid = next(self._fit.scores.blocks(table.subset(np.array([row]))))
        copies = table.repeats[row]
        shift = np.append(
            estimate.bread @ basis @ resid / copies / self._one_minus_leverage[row], 0
        )
        coef = estimate.residual_coef + shift
        others = combination(design, table, estimate.origin, coef)
        deleted = (table.precisions * self._resid / self._one_minus_leverage)[row]
        others += design.within.hat_column(table.values, table.at(), row) * deleted
        others[row] *= math.sqrt(1 - 1 / copies)  # its other copies stay
        rss = float(table.weights @ others**2)
        rounding = self._fit.sample.moments.rounding @ np.abs(coef) / self._one_minus_leverage[row]
        return rss if rss > rounding**2 else 0.0

    def _display(self) -> Document:
        """Return the printed table of the rows with the largest Cook's distances."""
        measures = {
            "cooks_d": self._cooks_distances,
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
