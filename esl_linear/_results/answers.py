"""The small results of a fit's methods: tests, intervals and errors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from esl_linear._checks import check_flag, counted, warn
from esl_linear._inference.covariance.base import DF_ARE_BOUNDS, MixedReference
from esl_linear._inference.simultaneous import Tests
from esl_linear._report import numbers
from esl_linear._report.coefficients import (
    OTHER_CHI_SQUARE_TEST,
    OTHER_F_TEST,
    coefficient_grid,
    follows_chi_square,
    follows_f,
    mark_rows,
    marks_of,
)
from esl_linear._report.document import DAGGER, Document, Grid
from esl_linear._report.summary import Displayed, Summary, abridged
from esl_linear._results.notes import unseen_note
from esl_linear._types import Array, ReadOnly


@dataclass(frozen=True, repr=False)
class PredictionError(Displayed):
    """The error of predictions on ``nobs`` held-out rows.

    Attributes
    ----------
    mse, se : float
        The mean squared error, and its standard error.
    mae, rsquared : float
        From ``evaluate``: the mean absolute error, and 1 − mse over the rows' own variance.
    n_unseen : int
        From ``evaluate``: the rows with a level that the fit has not seen.
    unseen : str
        What became of those rows.
    notes : sequence of str
        How many rows were dropped and why, and the reason for any figure that is NaN.
    """

    mse: float
    se: float
    nobs: int
    mae: float = math.nan
    rsquared: float = math.nan
    n_unseen: int = 0
    unseen: str = "average"
    notes: Sequence[str] = field(default=(), compare=False)

    @property
    def rmse(self) -> float:
        """The root mean squared error, which is in the units of the response."""
        return math.sqrt(self.mse)

    def _display(self) -> Document:
        """Return the sentence that this result prints."""
        mse, se, rmse, mae = (
            numbers.number(x).text for x in (self.mse, self.se, self.rmse, self.mae)
        )
        text = f"Mean squared error {mse} on {counted(self.nobs, 'row')}, with standard error {se}"
        if not math.isnan(self.mae):
            text += f". RMSE {rmse}, MAE {mae}, R-squared {numbers.share(self.rsquared).text}"
        unseen = [unseen_note(self.n_unseen, self.unseen)] if self.n_unseen else []
        return Document(text, [], [*self.notes, *unseen])


def _test_sentence(name: str, statistic: float, degrees: str, pvalue: float) -> str:
    """Return a test in one line, such as "F = 2.1 on 1 and 9 degrees of freedom, p = 0.18"."""
    value = numbers.number(statistic).text
    p = numbers.probability(pvalue).text
    tail = f"< {p[1:]}" if p.startswith("<") else f"= {p}"
    return f"{name} = {value} on {degrees} of freedom, p {tail}"


class _SingleTest(Displayed):
    """A test that prints as one sentence, with any notes on what was tested."""

    _notes: Sequence[str] = ()

    def _with_notes(self, notes: Sequence[str]) -> Self:
        """Return this test, which now prints these notes. They are no field of its record."""
        object.__setattr__(self, "_notes", tuple(notes))
        return self


@dataclass(frozen=True, repr=False)
class FTest(_SingleTest):
    """The result of an F-test. It unpacks as (statistic, pvalue).

    Attributes
    ----------
    fvalue, pvalue : float
        The F statistic and its p-value.
    df_num, df_denom : int or float
        The degrees of freedom of the numerator, which count the constraints, and of the
        denominator.
    """

    fvalue: float
    pvalue: float
    df_num: int
    df_denom: float

    def _display(self) -> Document:
        """Return the sentence that this test prints, with its notes."""
        df = f"{numbers.count(self.df_num).text} and {numbers.count(self.df_denom).text} degrees"
        sentence = _test_sentence("F", self.fvalue, df, self.pvalue)
        if follows_f(self.fvalue, self.pvalue, self.df_num, self.df_denom):
            return Document(sentence, [], self._notes)
        return Document(sentence + DAGGER, [], [OTHER_F_TEST, *self._notes])

    @property
    def statistic(self) -> float:
        """The F statistic, which is also called ``fvalue``."""
        return self.fvalue

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.pvalue))


@dataclass(frozen=True, repr=False)
class ChiSquareTest(_SingleTest):
    """A chi-square test with ``df`` degrees of freedom. It unpacks as (statistic, pvalue)."""

    statistic: float
    pvalue: float
    df: int

    def _display(self) -> Document:
        """Return the sentence that this test prints, with its notes."""
        df = counted(self.df, "degree")
        sentence = _test_sentence("Chi-square", self.statistic, df, self.pvalue)
        if follows_chi_square(self.statistic, self.pvalue, self.df):
            return Document(sentence, [], self._notes)
        return Document(sentence + DAGGER, [], [OTHER_CHI_SQUARE_TEST, *self._notes])

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.pvalue))


def one_sided_note(tests: Tests) -> list[str]:
    """Return a note if one-sided tests keep the p-values and limits of the two-sided ones.

    That is so beside weak instruments and after a search, where one tail may hold all the errors.
    """
    if tests.alternative == "two-sided" or tests.adjustments is not None:
        return []
    return [
        "These tests may make all their errors on one side, so each p-value is the two-sided one "
        "and not half of it, and each limit is that of the two-sided interval. An estimate on the "
        "other side of the null value has a p-value of 1. Both are valid, but cautious."
    ]


def adjustment_note(tests: Tests, groups: str = "") -> list[str]:
    """Return a note on how the p-values allow for multiple tests, if they do.

    ``groups`` names the columns that divide the tests into families.
    """
    if isinstance(tests.reference, MixedReference) and tests.reference.size > 1:
        return [
            "P-values and confidence intervals are adjusted for the table's "
            f"{tests.reference.size} tests by Bonferroni's method, which takes the place of any "
            "other for these tests."
        ]
    families = [family for _, family in tests.adjustments or ()]
    if not families or (method := families[0].method) == "none":
        return []
    sizes = sorted({family.size for family in families})
    tested = " or ".join([*map(str, sizes[:-1]), counted(sizes[-1], "test")])
    scope = f"the table's family of {tested}"
    if len(families) > 1:
        scope = f"a family of {tested} within each {groups}, and not across the {len(families)},"
    if method == "scheffe":
        within = f" within each {groups}" if families[1:] else ""
        return [
            f"P-values and confidence intervals are valid for all contrasts{within}, by Scheffé's "
            "method."
        ]
    if sizes == [1]:
        if len(families) == 1:
            return ["Nothing is adjusted, because there is only one test."]
        return [
            f"Nothing is adjusted, because there is only one test within each {groups}. To allow "
            f"for all {len(families)} tests, use adjust='holm'."
        ]
    if method in ("holm", "fdr"):
        name = (
            "Holm's method" if method == "holm" else "Benjamini and Hochberg's false discovery rate"
        )
        return [
            f"P-values are adjusted for {scope} by {name}, and confidence intervals by "
            "Bonferroni's method."
        ]
    return [
        f"P-values and confidence intervals are adjusted for {scope} by {method.capitalize()}'s "
        "method."
    ]


def _warn_if_df_are_bounds(notes: Sequence[str]) -> None:
    """Warn if a loaded fit's figures are more cautious than the original's.

    An array or a frame has no notes to say so.
    """
    if DF_ARE_BOUNDS in notes:
        warn(DF_ARE_BOUNDS)


class TTest(ReadOnly, Displayed):
    """The result of ``fit.t_test()``. Every attribute has an entry for each constraint aᵀβ = d.

    Attributes
    ----------
    effect, sd : ndarray
        aᵀβ̂ and its standard error.
    """

    effect: Array
    sd: Array

    def __init__(self, tests: Tests, names: Sequence[str], notes: Sequence[str]) -> None:
        super().__init__(effect=tests.values, sd=tests.sd)
        self._tests = tests
        self._names = names
        self._notes = notes

    @property
    def tvalue(self) -> Array:
        """The t statistic of each constraint: (estimate − null value) / standard error."""
        return self._tests.scores

    statistic = tvalue

    @property
    def pvalue(self) -> Array:
        """The p-value. As in statsmodels, that of a single constraint has no axis."""
        _warn_if_df_are_bounds(self._notes)
        return np.squeeze(self._tests.pvalues.copy())

    @property
    def df_denom(self) -> float | Array:
        """The degrees of freedom of t.

        Under some robust covariances each constraint has its own.
        """
        df = self._tests.reference.df
        return np.squeeze(df.copy())[()] if np.ndim(df) else df

    @property
    def _df(self) -> Array | None:
        """Each constraint's degrees of freedom, or None if they all share one number."""
        reference = self._tests.reference
        if not (np.ndim(reference.df) and reference.use_t):
            return None
        return np.where(np.isnan(self._tests.sd), np.nan, reference.df)

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Give a confidence interval for each combination of coefficients.

        Parameters
        ----------
        alpha : float
            The significance level. The default, 0.05, gives 95% confidence intervals.

        Returns
        -------
        ndarray
            A row for each combination, with its lower and upper limit.
        """
        _warn_if_df_are_bounds(self._notes)
        return self._tests.interval(alpha)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give all the figures as a DataFrame, under statsmodels' labels.

        Parameters
        ----------
        alpha : float
            The significance level. The default, 0.05, gives 95% confidence intervals.

        Returns
        -------
        DataFrame
            A row for each constraint: estimate, standard error, t, p-value and confidence limits.
        """
        _warn_if_df_are_bounds(self._notes)
        score = "t" if self._tests.reference.use_t else "z"
        tail = {"two-sided": f"P>|{score}|", "greater": f"P>{score}", "less": f"P<{score}"}
        columns = ["coef", "std err", score, tail[self._tests.alternative]]
        index = [f"c{i}" for i in range(len(self.effect))]
        table = pd.DataFrame(
            self._tests.table(alpha), index, [*columns, "Conf. Int. Low", "Conf. Int. Upp."]
        )
        return table if self._df is None else table.assign(df=self._df)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Make a printable table, in which each constraint is written out.

        Parameters
        ----------
        alpha : float
            The significance level. The default, 0.05, gives 95% confidence intervals.

        Returns
        -------
        Summary
            A table that prints itself, and can be exported.
        """
        grid = coefficient_grid(self._names, self._tests.table(alpha), alpha, df=self._df)
        notes = [
            "coef estimates the left side of each constraint. The null hypothesis is that it "
            "equals the right side."
        ]
        if (side := self._tests.alternative) != "two-sided":
            ends = [f"[{alpha:.10g}", "1]"] if side == "greater" else ["[0", f"{1 - alpha:.10g}]"]
            grid = replace(grid, headers=[*grid.headers[:5], *ends, *grid.headers[7:]])
            notes.append(f"The tests are one-sided: the alternative is that it is {side}.")
        notes += [*one_sided_note(self._tests), *adjustment_note(self._tests), *self._notes]
        grid = mark_rows(grid, marks_of(self._tests, alpha), self._names)
        return Summary(Document("Tests of linear constraints", [grid], notes))

    def _display(self) -> Document:
        """Return the table that this result prints, cut short if it is long."""
        document = self.summary()._document
        (grid,) = document.grids
        shown = abridged(
            len(grid.rows), lambda rows: replace(grid, rows=[grid.rows[i] for i in rows])
        )
        return replace(document, grids=[shown])


class Prediction(ReadOnly, Displayed):
    """Predictions with their standard errors. Get them from ``fit.get_prediction()``.

    Attributes
    ----------
    predicted_mean, se_mean, se_obs : ndarray
        ŷ; its standard error s; and √(s² + σ̂²/w), that of a new response about ŷ.
    """

    predicted_mean: Array
    se_mean: Array
    se_obs: Array

    def __init__(
        self,
        means: Tests,
        responses: Tests,
        index: pd.Index,
        notes: Sequence[str],
        why_no_intervals: Sequence[str],
    ) -> None:
        self._why_no_intervals = why_no_intervals
        super().__init__(predicted_mean=means.values, se_mean=means.sd, se_obs=responses.sd)
        self._means = means
        self._responses = responses
        self._index = index
        self._notes = notes

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Give confidence intervals for the mean responses, or prediction intervals.

        Parameters
        ----------
        obs : bool
            If True, give prediction intervals, each of which is for one new response.
        alpha : float
            The significance level. The default, 0.05, gives 95% intervals.

        Returns
        -------
        ndarray
            A row for each prediction, with its lower and upper limit.
        """
        limits = (self._responses if check_flag("obs", obs) else self._means).interval(alpha)
        self._warn_if_needed(limits)
        return limits

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give the predictions with both kinds of interval.

        Parameters
        ----------
        alpha : float
            The significance level. The default, 0.05, gives 95% confidence intervals.

        Returns
        -------
        DataFrame
            The prediction ``mean``, its standard error ``mean_se``, its confidence interval in the
            ``mean_ci`` columns, and the prediction interval for one new response in the ``obs_ci``
            columns.
        """
        frame = self._frame(alpha)
        self._warn_if_needed(frame.to_numpy())
        return frame

    def _warn_if_needed(self, figures: Array) -> None:
        """Say why a figure is NaN or only a bound, as an array or a frame has no notes."""
        if self._why_no_intervals and np.isnan(figures[~np.isnan(self.predicted_mean)]).any():
            warn(" ".join(self._why_no_intervals))
        else:
            _warn_if_df_are_bounds(self._why_no_intervals)

    def _frame(self, alpha: float) -> pd.DataFrame:
        """Return the table of ``summary_frame``, with no warning."""
        limits = [tests.interval(alpha) for tests in (self._means, self._responses)]
        ends = [f"{kind}_ci_{end}" for kind in ("mean", "obs") for end in ("lower", "upper")]
        table = np.column_stack([self.predicted_mean, self.se_mean, *limits])
        return pd.DataFrame(table, self._index, ["mean", "mean_se", *ends])

    def _display(self) -> Document:
        """Return the table that this result prints, cut short if it is long."""
        title = f"{counted(len(self._index), 'prediction')}, with 95% intervals"
        notes = [*self._why_no_intervals, *self._notes]
        return Document(title, [abridged(len(self._index), self._grid)], notes)

    def _grid(self, rows: list[int]) -> Grid:
        """Return the printed table of the predictions in these positions."""
        frame = self._frame(0.05).iloc[rows]
        # An interval that prints as 1.000 to 1.000 would say nothing.
        resolve = 10 * frame["mean_se"]
        columns = [numbers.column(frame[name], resolve) for name in frame.columns]
        return Grid(["", *frame], list(zip(map(str, frame.index), *columns)))
