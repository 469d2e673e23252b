"""The results of many fits: a row for each, and plots of one coefficient across them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from datetime import date
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable
from scipy import special

from esl_linear._checks import check_alpha, check_choice, counted, listing, quietly, quoted, warn
from esl_linear._data.timing import lag_note
from esl_linear._formula.expressions.clock import time_values
from esl_linear._formula.hypotheses import independent, spelt_constraints, terms_named
from esl_linear._inference.contrasts import contrasts
from esl_linear._inference.covariance.base import Reference
from esl_linear._inference.fit import Fit
from esl_linear._inference.multiplicity import FROM_PVALUES
from esl_linear._linalg.moments import quotient
from esl_linear._methods.least_squares.model import ols_model
from esl_linear._methods.least_squares.results import OLSResults
from esl_linear._methods.many.figures import BatchHypothesis, Figures, HypothesisFigures
from esl_linear._methods.many.prediction import predict_many
from esl_linear._methods.many.responses import ByResponse
from esl_linear._methods.many.tests import Moderated, VariancePrior, pillai_tests
from esl_linear._methods.many.windows import ByWindow
from esl_linear._report import effect_plots, numbers
from esl_linear._report.canvas import accent, axes, faint, guide, ink, literal
from esl_linear._report.document import Document, Grid
from esl_linear._report.summary import Displayed, Summary
from esl_linear._results.anova_table import AnovaTable, anova_table
from esl_linear._results.mistakes import ReadOnlyResults
from esl_linear._results.warnings import with_warnings
from esl_linear._types import Array, Constraints
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_INTERVALS = 60  # more fits are drawn as a volcano plot
_MOST_COLUMNS = 50  # of summary_col
_MOST_NAMED = 5  # points of a volcano plot
_MOST_TICKS = 8
_DAY = np.timedelta64(1, "D")


class _Model(Protocol):
    """What results need of the ``OLSMany`` that made them."""

    @property
    def formula(self) -> str:
        """The formula."""


class _Estimates(NamedTuple):
    """One coefficient or contrast in every fit."""

    name: str
    values: Array
    sd: Array
    df: Array
    null: float = 0.0  # the value that it is tested against

    @property
    def pvalues(self) -> Array:
        """The two-sided p-values."""
        return Reference(self.df).pvalues(quotient(self.values - self.null, self.sd))

    def limits(self, alpha: float) -> Array:
        """Return columns of lower and upper limits of the 1 − alpha confidence intervals."""
        distinct_df, places = np.unique(self.df, return_inverse=True)  # quantiles are slow
        half_widths = Reference(distinct_df).critical(check_alpha(alpha))[places] * self.sd
        return self.values[:, None] + np.outer(half_widths, [-1, 1])


class _FTests(NamedTuple):
    """One F-test in every fit."""

    fvalues: Array
    df: Array
    df_denom: Array

    @property
    def pvalues(self) -> Array:
        """The p-values."""
        return special.fdtrc(self.df, self.df_denom, self.fvalues)


class ManyResults(ReadOnlyResults, Displayed):
    """The least-squares fits of many responses, groups or windows. Get them from ``ols_many``.

    ``fits[key]`` is one of them as an ordinary ``OLSResults``, with the same tests. The key is the
    name of a response, the label of a group, or the label of a window's last row. If ``time`` was
    given, a window can also be named by its date, or by a pair (group, date).

    A fit with too few rows has NaN for all its figures. A fit that lacks a level of a factor has
    NaN for that level's coefficient. If it lacks the reference level, then the last level is NaN,
    and the other coefficients are differences from that one.

    Examples
    --------
    >>> from esl_linear import datasets, ols_many
    >>> fits = ols_many("~ bmi", datasets.load("diabetes"), responses=["s1", "s2", "s3"]).fit()
    >>> fits.table("bmi")["estimate"].round(2).to_dict()
    {'s1': 1.96, 's2': 1.8, 's3': -1.07}
    """

    model: _Model

    def __init__(self, model: _Model, figures: Figures, moderated: bool) -> None:
        """Keep the figures, and moderate their variances if that is asked for."""
        super().__init__(model=model)
        self._figures = figures
        self._batch = figures.batch
        self._design = figures.batch.sample.design
        self._scale = figures.scale
        self._df = figures.df
        self._prior = VariancePrior.of(figures.sigma2, figures.df_resid) if moderated else None
        if self._prior:
            self._scale, df = self._prior.posterior(figures.sigma2, figures.df_resid)
            self._df = df[None]

    @property
    def params(self) -> pd.DataFrame:
        """The estimated coefficients, with a row for each fit and a column for each coefficient."""
        return self._by_coefficient(self._figures.params)

    @property
    def bse(self) -> pd.DataFrame:
        """The standard errors of the coefficients, laid out like ``params``."""
        return self._by_coefficient(self._sd)

    @property
    def tvalues(self) -> pd.DataFrame:
        """Each coefficient divided by its standard error, laid out like ``params``."""
        return self._by_coefficient(quotient(self._figures.params, self._sd))

    @property
    def pvalues(self) -> pd.DataFrame:
        """The two-sided p-values. They are not adjusted for the number of fits; see ``table``."""
        scores = quotient(self._figures.params, self._sd)
        return self._by_coefficient(Reference(self._df).pvalues(scores))

    @property
    def nobs(self) -> pd.Series:
        """The number of complete rows that each fit has."""
        return self._by_fit(self._figures.nobs)

    @property
    def df_resid(self) -> pd.Series:
        """The residual degrees of freedom of each fit."""
        return self._by_fit(self._figures.df_resid)

    @property
    def sigma2(self) -> pd.Series:
        """The residual variance of each fit, RSS / df_resid, before any moderation."""
        return self._by_fit(self._figures.sigma2)

    @property
    def rsquared(self) -> pd.Series:
        """The share of the response's variation that each fit explains."""
        return self._by_fit(self._figures.rsquared)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give confidence intervals for the coefficients of every fit.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals. They are not adjusted for the number of fits.

        Returns
        -------
        DataFrame
            A row for each fit, and the columns (name, "lower") and (name, "upper") for each
            coefficient.
        """
        columns = pd.MultiIndex.from_product([self._design.names, ["lower", "upper"]])
        limits = [self._coefficient(j).limits(alpha) for j in self._design.columns]
        return pd.DataFrame(np.hstack(limits), self._batch.keys.copy(), columns)

    def table(
        self,
        term: Constraints,
        *,
        adjust: Literal["fdr", "holm", "bonferroni", "sidak", "none"] = "fdr",
    ) -> pd.DataFrame:
        """Test one term or hypothesis in every fit, and adjust the p-values across the fits.

        Parameters
        ----------
        term : str, list of str, matrix or (matrix, values)
            The name of a coefficient or of a term, or any hypothesis that ``t_test`` or ``f_test``
            takes, such as ``"g[T.a] - g[T.b] = 0"``. A factor that is part of an interaction gets
            its type 3 test, with numeric variables at their means over all the rows.
        adjust : {"fdr", "holm", "bonferroni", "sidak", "none"}
            "fdr" controls the false discovery rate, by Benjamini and Hochberg's method. The next
            three control the chance of any false discovery. Fits with no p-value do not count.

        Returns
        -------
        DataFrame
            A row for each fit, with its ``p-value`` and the ``adjusted`` one. One coefficient or
            constraint also has its ``estimate`` and ``std err``. Several have ``F``, ``df`` and
            ``df_denom``. Windows have their group and time in the first columns. The tests are
            moderated if the fit is.

        Examples
        --------
        >>> from esl_linear import datasets, ols_many
        >>> penguins = datasets.load("penguins")
        >>> sizes = ["bill_length_mm", "bill_depth_mm"]
        >>> fits = ols_many("~ 0 + species", penguins, responses=sizes).fit()
        >>> fits.table("species[Gentoo] - species[Chinstrap] = 0")["estimate"].round(1).to_dict()
        {'bill_length_mm': -1.3, 'bill_depth_mm': -3.4}
        """
        check_choice("adjust", adjust, tuple(FROM_PVALUES))
        return self._tabulate(self._test(term), adjust)

    def _tabulate(self, tests: _Estimates | _FTests, adjust: str = "fdr") -> pd.DataFrame:
        """Return the table of some tests, with their p-values adjusted across the fits."""
        if isinstance(tests, _Estimates):
            columns = {"estimate": tests.values, "std err": tests.sd}
        else:
            columns = {"F": tests.fvalues, "df": tests.df, "df_denom": tests.df_denom}
        pvalues = tests.pvalues
        columns |= {"p-value": pvalues, "adjusted": self._adjust(pvalues, adjust)}
        table = pd.DataFrame(columns, self._batch.keys.copy(), copy=True)
        if isinstance(self._batch, ByWindow):
            for name, column in reversed([*self._batch.describe_windows().items()]):
                if name not in table.index.names:
                    table.insert(0, name, column.array, allow_duplicates=True)
        return table

    def _adjust(self, pvalues: Array, method: str) -> Array:
        """Return p-values adjusted across the distinct fits that have one."""
        originals = self._batch.originals
        if originals is not None:
            pvalues = np.where(originals == np.arange(len(pvalues)), pvalues, np.nan)
        adjusted = FROM_PVALUES[method](pvalues, int(np.isfinite(pvalues).sum()))
        adjusted = np.where(np.isnan(pvalues), np.nan, adjusted)
        return adjusted if originals is None else adjusted[originals]

    def _test(self, given: Constraints) -> _Estimates | _FTests:
        """Return every fit's test of a coefficient, a term or a hypothesis."""
        design = self._design
        if isinstance(given, str):
            if given in self._figures.tests:
                return self._f_tests(self._figures.tests[given])
            if given in design.names:
                return self._coefficient(design.columns[design.names.index(given)])
        pooled = self._batch.pooled
        hypothesis = independent(self._as_results(pooled)._hypothesis(given))
        is_term = bool(terms_named(design, given))
        if is_term and np.count_nonzero(hypothesis.matrix) == 1:
            return self._coefficient(int(np.flatnonzero(hypothesis.matrix)[0]))
        if not is_term:
            contrasts(pooled, hypothesis.matrix)  # raises if not even all the rows determine it
        # The covariance matrices are too large to keep, so the fits are solved again.
        constraints = BatchHypothesis(hypothesis.matrix, hypothesis.values, is_term)
        found = Figures(self._batch, self._figures.request, {"": constraints}).tests[""]
        if len(
            keys := self._batch.keys[np.isnan(found.estimate) & ~np.isnan(self._figures.df_resid)]
        ):
            warn(
                f"{self._name_some(keys)}, the test is NaN, because the fit cannot estimate a "
                "coefficient that it needs, as when a level has no rows."
            )
        tests = self._f_tests(found)
        if len(hypothesis.values) > 1:
            return tests
        name = spelt_constraints(design, hypothesis)[0].rpartition(" = ")[0]
        sd = np.sqrt(found.variance * self._scale)
        return _Estimates(name, found.estimate, sd, tests.df_denom, hypothesis.values[0])

    def _f_tests(self, found: HypothesisFigures) -> _FTests:
        """Return the F-tests that some figures give, moderated if the fit is."""
        df_denom = self._df[0] if self._prior else found.df_denom
        return _FTests(quotient(found.scaled_fvalue, self._scale), found.df, df_denom)

    def _coefficient(self, column: int) -> _Estimates:
        """Return every fit's estimate of the coefficient of one column."""
        df = self._df[column if len(self._df) > 1 else 0]
        name = self._design.labels[column]
        return _Estimates(name, self._figures.params[column], self._sd[column], df)

    def manova(self) -> AnovaTable:
        """Test, for each term, that it explains nothing in any of the responses (MANOVA).

        Returns
        -------
        AnovaTable
            A DataFrame with a row for each term: Pillai's trace, its approximate F and p-value.

        Notes
        -----
        The trace is V = tr H(H + E)⁻¹, where H holds the term's type 2 sums of squares and products
        and E those of the residuals. Only rows that have every response are used.
        """
        if not isinstance(self._batch, ByResponse) or self._figures.request.kind != "nonrobust":
            raise EslLinearError("manova is for responses=, fitted with the classical covariance.")
        tests, nobs = pillai_tests(self._batch)
        columns = ["df", "pillai", "F", "df_num", "df_denom", "PR(>F)"]
        table = pd.DataFrame(list(map(list, tests.values())), list(tests), columns, float)
        note = (
            f"Each term is tested after all those that do not contain it, on the "
            f"{counted(nobs, 'row')} with every response."
        )
        notes = [note, *self._dropped_notes()[:1]]
        return anova_table(table, f"Pillai's tests of {self._title}", notes)

    def predict(self, exog: object = None) -> pd.DataFrame | pd.Series:
        """Predict the response for new rows, or for the rows that were fitted.

        Parameters
        ----------
        exog : table, optional
            New rows. By default, the data's own.

        Returns
        -------
        DataFrame or Series
            For many responses, a column for each. Otherwise each row is predicted by the fit of its
            group, or by the window that ends with it. A new row takes its group's last window.
        """
        return predict_many(self._figures, exog)

    def plot(self, term: Constraints, alpha: float = 0.05, *, ax: Axes | None = None) -> Axes:
        """Draw one coefficient or contrast of every fit.

        Windows give a line with a confidence band. Up to 60 responses or groups give a point and a
        confidence interval for each. More give a volcano plot, which marks the discoveries.

        Parameters
        ----------
        term : str
            The name of a coefficient, or one constraint such as ``"g[T.a] - g[T.b] = 0"``.
        alpha : float
            0.05 gives 95% intervals, or in a volcano plot a false discovery rate of 5%.
        ax : matplotlib Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        matplotlib Axes
        """
        estimates = self._test(term)
        if not isinstance(estimates, _Estimates):
            raise EslLinearError(
                f"{quoted(term)} has no single estimate to draw. Name one of "
                f"{listing(self._design.names)}, or one contrast of them."
            )
        name = estimates.name
        quantity = f"Coefficient of {name}" if name in self._design.names else name
        batch = self._batch
        if len(self) > _MOST_INTERVALS and not isinstance(batch, ByWindow):
            return _plot_volcano(self._tabulate(estimates), quantity, check_alpha(alpha), ax)
        values = np.column_stack([estimates.values, estimates.limits(alpha)])
        label = effect_plots.caption(quantity, values, alpha)
        if isinstance(batch, ByWindow):
            return _plot_windows(batch, values, label, ax)
        return effect_plots.intervals(list(map(_as_text, self)), values, label, ax, zero=True)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise each coefficient over all the fits.

        Parameters
        ----------
        alpha : float
            The false discovery rate at which discoveries are counted.

        Returns
        -------
        Summary
            A printable table of each coefficient's quartiles and its number of discoveries.
        """
        return Summary(self._display(check_alpha(alpha)))

    def __getitem__(self, key: Hashable) -> OLSResults:
        """Return the fit of one response, group or window as ordinary results."""
        batch = self._batch
        position = self._position_of(key)
        if isinstance(batch, ByWindow) and batch.below_min_nobs[position]:
            raise MissingFitError(
                f"The window {quoted(key)} has fewer complete rows than min_nobs={batch.min_nobs}."
            )
        if batch.may_be_blank[position] and not self._figures.nobs[position]:
            raise MissingFitError(f"Row {quoted(key)} comes before the first whole window.")
        fit = self._figures.fit(position)
        if self._prior:
            meat = np.full_like(fit.covariance.meat, self._scale[position])
            reference = Reference(float(self._df[0, position]))
            fit = replace(
                fit, covariance=Moderated(kind="moderated", meat=meat, reference=reference)
            )
        return self._as_results(with_warnings(fit))

    @staticmethod
    def _as_results(fit: Fit) -> OLSResults:
        """Return one fit as the results of ``ols``."""
        return OLSResults(ols_model(fit.sample), fit)

    def _position_of(self, key: Hashable) -> int:
        """Return the position of the one fit that a key names, or raise."""
        batch = self._batch
        found = _positions_of(key, batch.keys)
        if not len(found) and isinstance(batch, ByWindow) and batch.sample.clock:
            windows = batch.describe_windows()
            if not pd.api.types.is_number(key):  # which would pass for the label of a row
                found = _positions_of(key, windows.set_index(list(windows)).index)
        if batch.originals is not None:
            found = np.unique(batch.originals[found])
        if len(found) != 1:
            raise MissingFitError(
                f"{quoted(key)} must be the label of just one {batch.noun}, such as "
                f"{quoted(batch.keys[-1])}."
            )
        return int(found[0])

    def __iter__(self) -> Iterator[Hashable]:
        """Return an iterator over the keys of the fits."""
        return iter(self._batch.keys)

    def __len__(self) -> int:
        """Return the number of fits."""
        return len(self._batch.keys)

    def _side_by_side(self) -> dict[str, OLSResults]:
        """Return the fits that exist, by name, as ``summary_col`` takes them."""
        if len(self) > _MOST_COLUMNS:
            raise EslLinearError(
                f"summary_col takes at most {_MOST_COLUMNS} fits. Use table(term), or pick some: "
                "summary_col([fits[key] for key in keys])."
            )
        keys = self._batch.keys[~np.isnan(self._figures.df_resid)]
        return {_as_text(key): self[key] for key in keys}

    @cached_property
    def _sd(self) -> Array:
        """The standard errors, with a row for each column of the design."""
        return np.sqrt(self._figures.variances * self._scale)

    def _by_coefficient(self, values: Array) -> pd.DataFrame:
        """Return an array with a row for each column of the design as a labelled frame."""
        names = self._design.index.copy()
        rows = values[self._design.columns].T
        return pd.DataFrame(rows, self._batch.keys.copy(), names, copy=False)

    def _by_fit(self, values: Array) -> pd.Series:
        """Return a value for each fit as a labelled Series."""
        return pd.Series(values, self._batch.keys.copy(), copy=True)

    @property
    def _title(self) -> str:
        """The number and kind of the fits, and their formula."""
        return f"{counted(len(self), self._batch.noun)}: {self.model.formula}"

    def _name_some(self, keys: pd.Index) -> str:
        """Return the start of a sentence about some fits, which counts them and names a few."""
        names = listing(keys[:3]) + (", ..." if len(keys) > 3 else "")
        return f"For {len(keys):,} of {counted(len(self), self._batch.noun)} ({names})"

    def _reasons_for_nan(self) -> list[str]:
        """Return a sentence for each unexpected cause of NaN, with the fits that it concerns."""
        figures = self._figures
        columns = self._design.columns
        aliased = np.isnan(figures.params[columns])
        impossible = np.isnan(figures.df_resid)
        why = next(iter(figures.failures.values()), "There are too few complete rows.")
        untested = (~(self._sd[columns] > 0) & ~aliased).any(axis=0)
        saturated = untested & (figures.df_resid <= 0)
        perfect = untested & ~saturated & ~(figures.sigma2 > 0)
        causes = {
            f"no fit is possible, so the row is NaN. {why}": impossible,
            "some columns are aliased (combinations of others), as when a level has no rows. Their "
            "coefficients are NaN, and the others are as if those columns were removed.": (
                ~impossible & aliased.any(axis=0)
            ),
            "there are as many coefficients as rows, so the standard errors are NaN.": saturated,
            "the fit is perfect or the response is constant, so the p-values are NaN.": perfect,
            "some robust standard errors are NaN, because one row or one cluster alone determines "
            "the coefficient, as the only row at a level does.": untested & ~saturated & ~perfect,
        }
        unexpected = ~self._batch.may_be_blank
        return [
            f"{self._name_some(keys)}, {text}"
            for text, concerned in causes.items()
            if len(keys := self._batch.keys[concerned & unexpected])
        ]

    def _display(self, alpha: float = 0.05) -> Document:
        """Return the summary, which counts discoveries at the false discovery rate ``alpha``."""
        params = self.params
        discoveries = [
            int((self._adjust(self._coefficient(j).pvalues, "fdr") < alpha).sum())
            for j in self._design.columns
        ]
        quartiles = params.quantile([0.25, 0.5, 0.75]).to_numpy()
        columns = [
            self._design.names,
            map(numbers.count, params.count()),
            *map(numbers.column, quartiles),
            map(numbers.count, discoveries),
        ]
        grid = Grid(["", "fits", "25%", "median", "75%", "found"], list(zip(*columns)))
        notes = [
            "The quartiles are those of the estimates. The last column counts the fits in which "
            f"the coefficient differs from 0, at a false discovery rate of {100 * alpha:g}%."
        ]
        request = self._figures.request
        if request.kind != "nonrobust":
            kind = {"cosine": "HAC"}.get(request.kind, request.kind)
            notes.append(f"The covariance is {'clustered' if request.groups else kind}.")
        if self._prior:
            variance, df = (numbers.number(value).text for value in self._prior)
            notes.append(
                f"The residual variances are moderated towards {variance}, with {df} prior degrees "
                "of freedom."
            )
        if isinstance(self._batch, ByWindow):
            notes.append("Windows overlap, so neighbouring estimates are not independent evidence.")
        if (periods := lag_note(self._design.recipe)) and periods not in " ".join(notes):
            notes.append(periods)
        notes += self._dropped_notes() + self._reasons_for_nan()
        return Document(f"Least squares for {self._title}", [grid], notes)

    def _dropped_notes(self) -> list[str]:
        """Return sentences on the rows that no fit uses, and on those that only some fits use."""
        batch = self._batch
        notes = batch.sample.counts.dropped_notes()
        gaps = batch.sample.moments.nobs - self._figures.nobs
        if isinstance(batch, ByResponse) and gaps.any():
            worst = int(gaps.argmax())
            notes.append(
                f"Each fit drops the rows in which its own response is missing. This affects "
                f"{counted(int((gaps > 0).sum()), 'response')}; {quoted(batch.keys[worst])} loses "
                f"the most, {counted(int(gaps[worst]), 'row')}. See nobs."
            )
        if not isinstance(batch, ByWindow):
            return notes
        early = batch.may_be_blank & ~batch.below_min_nobs & np.isnan(self._figures.df_resid)
        if count := int(early.sum()):
            notes.append(
                f"The figures are NaN for {counted(count, 'row')} at the start, where the window "
                "does not yet have enough rows."
            )
        exact = batch.may_be_blank & ~batch.below_min_nobs & (self._figures.df_resid <= 0)
        if count := int(exact.sum()):
            notes.append(
                f"The standard errors are NaN for {counted(count, 'window')} at the start with no "
                "more rows than coefficients. To leave out short windows, give min_nobs."
            )
        if count := int(batch.below_min_nobs.sum()):
            notes.append(
                f"The figures are NaN for {counted(count, 'window')} with fewer than "
                f"{batch.min_nobs} complete rows (min_nobs)."
            )
        return notes


class MissingFitError(EslLinearError, KeyError):
    """The error for a key that does not name just one fit."""

    __str__ = EslLinearError.__str__


def _positions_of(key: Hashable, labels: pd.Index) -> Array:
    """Return where a key is among some labels. A ``datetime.date`` matches its midnight."""
    parts = key if isinstance(key, tuple) else (key,)
    stamps = tuple(pd.Timestamp(part) if isinstance(part, date) else part for part in parts)
    for candidate in (key, stamps if isinstance(key, tuple) else stamps[0]):
        # pandas warns that it is slow to search a MultiIndex that is not sorted.
        with quietly():
            if is_hashable(candidate) and len(parts) == labels.nlevels and candidate in labels:
                return np.atleast_1d(np.arange(len(labels))[labels.get_loc(candidate)])
    return np.empty(0, int)


def _as_text(key: Hashable) -> str:
    """Return the key of a fit as it is written in a table or a plot."""
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def _plot_windows(batch: ByWindow, values: Array, ylabel: str, ax: Axes | None) -> Axes:
    """Draw a line in a band for each group, from a row of estimate and limits for each window."""
    groups = batch.groups[batch.sequence]
    lines = np.split(batch.sequence, np.flatnonzero(np.diff(groups)) + 1)
    remedy = "Plot some of the groups from params."
    effect_plots.refuse_crowding(len(lines), "groups", remedy, effect_plots.MOST_GROUPS)
    xlabel = str(batch.times.name)
    times = time_values(batch.times)
    if isinstance(times.dtype, pd.PeriodDtype):
        times = times.dt.to_timestamp()
    x = _axis_positions(times)
    no_points = np.empty(0)
    traces = []
    for rows in lines:
        name = "" if batch.labels is None else _as_text(batch.labels[batch.groups[rows[0]]])
        traces.append(effect_plots.Trace(name, x[rows], values[rows], no_points, no_points))
    ax = effect_plots.curves(traces, ax, np.dtype("M8[s]" if times.dtype.kind == "M" else float))
    if isinstance(times.dtype, pd.CategoricalDtype):
        shown = np.unique(x[batch.sequence]).astype(int)
        ticks = shown[:: -(-len(shown) // _MOST_TICKS)]
        ax.set_xticks(ticks, [literal(str(label)) for label in times.cat.categories[ticks]])
    elif times.dtype.kind == "m":
        xlabel += " (days)"
    return effect_plots.annotate(ax, traces, xlabel, ylabel, ", ".join(batch.extra_columns))


def _axis_positions(times: pd.Series) -> Array:
    """Return where times are drawn: dates and durations in days, and categories at their codes."""
    if isinstance(times.dtype, pd.CategoricalDtype):
        return times.cat.codes.to_numpy(float)
    if times.dtype.kind == "M":
        # In NumPy, since pandas would subtract in nanoseconds, which do not reach the year 1500.
        return (times.dt.tz_localize(None).to_numpy() - np.datetime64("1970-01-01")) / _DAY
    if times.dtype.kind == "m":
        return times.to_numpy() / _DAY
    return times.to_numpy(float, na_value=np.nan)


def _plot_volcano(table: pd.DataFrame, xlabel: str, alpha: float, ax: Axes | None) -> Axes:
    """Draw each estimate against −log p, mark the discoveries, and name the strongest."""
    ax = axes(ax)
    table = table.dropna()
    estimates = table["estimate"].to_numpy()
    evidence = -np.log10(table["p-value"].to_numpy().clip(np.finfo(float).tiny))
    found = table["adjusted"].to_numpy() < alpha
    scatter = partial(ax.scatter, s=9, linewidths=0, rasterized=len(table) > 5000)
    ax.axvline(0, color=guide(ax), linewidth=0.8)
    scatter(estimates[~found], evidence[~found], color=faint(ax))
    label = f"{found.sum():,} of {len(table):,} at a false discovery rate of {100 * alpha:g}%"
    scatter(estimates[found], evidence[found], color=accent(ax), label=label)
    ceiling = np.inf  # a name is written only below this, so that it covers no other
    for j in np.argsort(-evidence)[: min(_MOST_NAMED, found.sum())]:
        if evidence[j] <= ceiling:
            text = literal(_as_text(table.index[j]))
            place = (estimates[j], evidence[j])
            ax.annotate(
                text, place, (3, 2), textcoords="offset points", size="small", color=ink(ax)
            )
            ceiling = evidence[j] - evidence.max() / 25
    ax.margins(x=0.1)
    ax.set(xlabel=literal(xlabel), ylabel="−log₁₀ p-value")
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax
