"""The results of many fits: a row for each, and plots of one coefficient across them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable

from esl_linear._checks import check_alpha, check_choice, counted, listing, quoted, suggestion
from esl_linear._formula.expressions.clock import time_values
from esl_linear._inference.covariance.base import Reference, f_pvalue
from esl_linear._inference.multiplicity import FROM_PVALUES
from esl_linear._linalg.moments import quotient
from esl_linear._methods.least_squares.results import OLSResults
from esl_linear._methods.many.figures import Figures
from esl_linear._methods.many.prediction import many_predictions
from esl_linear._methods.many.responses import ByResponse
from esl_linear._methods.many.tests import VariancePrior, pillai_tests
from esl_linear._methods.many.windows import ByWindow
from esl_linear._report import effect_plots, numbers
from esl_linear._report.canvas import accent, axes, faint, guide, ink, literal
from esl_linear._report.document import Document, Grid
from esl_linear._report.summary import Displayed, Summary
from esl_linear._results.anova_table import AnovaTable, anova_table
from esl_linear._results.warnings import with_warnings
from esl_linear._types import Array, ReadOnly
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# Plots of one coefficient across many fits.

_MOST_NAMED = 5
_MOST_TICKS = 8
_DAY = np.timedelta64(1, "D")


def bands(
    lines: Sequence[tuple[str, pd.Series, Array]], xlabel: str, ylabel: str, by: str, ax: Any
) -> Any:
    """For each group's name, times and estimates with limits: a line in its band."""
    effect_plots.refuse_crowding(len(lines), "groups", "Plot params.", effect_plots.MOST_GROUPS)
    traces, none = [], np.empty(0)
    for name, times, values in lines:
        times = time_values(times)
        if isinstance(times.dtype, pd.PeriodDtype):
            times = times.dt.to_timestamp()
        traces.append(effect_plots.Trace(name, _coordinates(times), values, none, none))
    ax = effect_plots.curves(traces, ax, np.dtype("M8[s]" if times.dtype.kind == "M" else float))
    if isinstance(times.dtype, pd.CategoricalDtype):
        shown = np.unique(np.concatenate([trace.x for trace in traces])).astype(int)
        ticks = shown[:: -(-len(shown) // _MOST_TICKS)]
        ax.set_xticks(ticks, [literal(str(label)) for label in times.cat.categories[ticks]])
    elif times.dtype.kind == "m":
        xlabel += " (days)"
    return effect_plots.annotate(ax, traces, xlabel, ylabel, by)


def _coordinates(times: pd.Series) -> Array:
    """Where times are drawn: dates and durations in days, and categories at their places."""
    if isinstance(times.dtype, pd.CategoricalDtype):
        return times.cat.codes.to_numpy(float)
    if times.dtype.kind == "M":
        # In NumPy, since pandas would subtract in nanoseconds, which do not reach the year 1500.
        return (times.dt.tz_localize(None).to_numpy() - np.datetime64("1970-01-01")) / _DAY
    return times.to_numpy() / _DAY if times.dtype.kind == "m" else times.to_numpy(float)


def volcano(table: pd.DataFrame, name: str, alpha: float, ax: Any) -> Any:
    """Each estimate against its evidence, with the discoveries marked and the strongest named."""
    ax, table = axes(ax), table.dropna()
    evidence = -np.log10(table["p-value"].clip(np.finfo(float).tiny))
    found, dots = (
        table["adjusted"] < alpha,
        {"s": 9, "linewidths": 0, "rasterized": len(table) > 5000},
    )
    ax.axvline(0, color=guide(ax), linewidth=0.8)
    ax.scatter(table["estimate"][~found], evidence[~found], color=faint(ax), **dots)
    label = f"{found.sum():,} of {len(table):,} at a false discovery rate of {100 * alpha:g}%"
    ax.scatter(table["estimate"][found], evidence[found], color=accent(ax), label=label, **dots)
    ceiling = np.inf  # so that no name covers another
    for j in np.argsort(-evidence.to_numpy())[: min(_MOST_NAMED, found.sum())]:
        if evidence.iloc[j] > ceiling:
            continue
        place, ceiling = (
            (table["estimate"].iloc[j], evidence.iloc[j]),
            evidence.iloc[j] - evidence.max() / 25,
        )
        text = literal(str(table.index[j]))
        ax.annotate(text, place, (3, 2), textcoords="offset points", size="small", color=ink(ax))
    ax.margins(x=0.1)
    ax.set(xlabel=literal(f"Coefficient of {name}"), ylabel="−log₁₀ p-value")
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


# The results of many fits: a row for each.

_MOST_INTERVALS = 60  # more fits are drawn as a volcano
_MOST_COLUMNS = 50


class ManyResults(ReadOnly, Displayed):
    """A least-squares fit for each response, group or window. Get one from ``ols_many``.

    ``fits[key]`` is one of them as an ordinary ``OLSResults``, which is never moderated.

    Examples
    --------
    >>> from esl_linear import datasets, ols_many
    >>> fits = ols_many("~ bmi", datasets.load("diabetes"), responses=["s1", "s2", "s3"]).fit()
    >>> fits.table("bmi")["estimate"].round(2).to_dict()
    {'s1': 1.96, 's2': 1.8, 's3': -1.07}
    """

    model: Any

    def __init__(self, model: Any, figures: Figures, moderated: bool) -> None:
        super().__init__(model=model)
        self._figures, self._batch, self._design = (
            figures,
            figures.batch,
            figures.batch.sample.design,
        )
        self._scale, self._df = figures.scale, figures.df
        self._prior = VariancePrior.of(figures.sigma2, figures.df_resid) if moderated else None
        if self._prior:
            self._scale, df = self._prior.posterior(figures.sigma2, figures.df_resid)
            self._df = df[None]

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients β̂."""
        return self._frame(self._figures.params)

    @property
    def bse(self) -> pd.DataFrame:
        """Their standard errors."""
        return self._frame(self._sd)

    @property
    def tvalues(self) -> pd.DataFrame:
        """β̂ / bse."""
        return self._frame(quotient(self._figures.params, self._sd))

    @property
    def pvalues(self) -> pd.DataFrame:
        """The two-sided p-values, with no adjustment for the number of fits."""
        return self._frame(Reference(self._df).pvalues(quotient(self._figures.params, self._sd)))

    @property
    def nobs(self) -> pd.Series:
        """The number of rows that each fit uses."""
        return self._series(self._figures.nobs)

    @property
    def df_resid(self) -> pd.Series:
        """N less the rank."""
        return self._series(self._figures.df_resid)

    @property
    def sigma2(self) -> pd.Series:
        """σ̂² = RSS / df_resid, before any moderation."""
        return self._series(self._figures.sigma2)

    @property
    def rsquared(self) -> pd.Series:
        """1 − RSS / TSS."""
        return self._series(self._figures.rsquared)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each coefficient's 1 − alpha interval, in the columns (name, "lower") and (name,
        "upper").
        """
        columns = pd.MultiIndex.from_product([self._design.names, ["lower", "upper"]])
        limits = [self._limits(j, alpha) for j in self._design.columns]
        return pd.DataFrame(np.hstack(limits), self._batch.keys.copy(), columns)

    def table(
        self, term: str, *, adjust: Literal["fdr", "holm", "bonferroni", "sidak", "none"] = "fdr"
    ) -> pd.DataFrame:
        """Each fit's test of one term, with p-values adjusted across the fits.

        Parameters
        ----------
        term : str
            A coefficient or a term. A term of several columns has ``F``, ``df`` and ``df_denom``
            in place of ``estimate`` and ``std err``. So has a factor in an interaction, whose test
            is of type 3, with numbers at their means over all the rows.
        adjust : {"fdr", "holm", "bonferroni", "sidak", "none"}
            "fdr" is Benjamini and Hochberg's. Fits with no p-value do not count.
        """
        check_choice("adjust", adjust, tuple(FROM_PVALUES))
        if isinstance(term, str) and term in self._figures.tests:
            squares, df, df_denom = self._figures.tests[term]
            fvalues, df_denom = (
                quotient(squares, self._scale),
                self._df[0] if self._prior else df_denom,
            )
            columns = {"F": fvalues, "df": df, "df_denom": df_denom}
            pvalues = f_pvalue(fvalues, df, df_denom)
        else:
            j = self._column(term)
            columns = {"estimate": self._figures.params[j], "std err": self._sd[j]}
            pvalues = self._reference(j).pvalues(quotient(*columns.values()))
        adjusted = FROM_PVALUES[adjust](pvalues, int(np.isfinite(pvalues).sum()))
        columns |= {"p-value": pvalues, "adjusted": np.where(np.isnan(pvalues), np.nan, adjusted)}
        return pd.DataFrame(columns, self._batch.keys.copy(), copy=True)

    def manova(self) -> AnovaTable:
        """For each term, Pillai's test that it explains nothing in any response.

        The trace is V = tr H(H + E)⁻¹, with type 2 sums of squares and products H.
        """
        if not isinstance(self._batch, ByResponse) or self._figures.request.kind != "nonrobust":
            raise EslLinearError("manova is for responses=, fitted with the classical covariance.")
        tests, nobs = pillai_tests(self._batch)
        columns = ["df", "pillai", "F", "df_num", "df_denom", "PR(>F)"]
        table = pd.DataFrame(list(tests.values()), list(tests), columns, float)
        note = (
            f"Each term is tested after all those that do not contain it, on the "
            f"{counted(nobs, 'row')} with every response."
        )
        return anova_table(
            table, f"Pillai's tests of {self._title}", [note, *self._dropped_notes()[:1]]
        )

    def predict(self, exog: Any = None) -> pd.DataFrame | pd.Series:
        """ŷ for new rows, or by default for the data's own.

        Responses give a column each. Otherwise a row is predicted by the fit of its group, or by
        the window that ends with it; a new row by the last window of its group.
        """
        return many_predictions(self._figures, exog)

    def plot(self, term: str, alpha: float = 0.05, *, ax: Axes | None = None) -> Axes:
        """Draw one coefficient of every fit, with its own 1 − alpha interval. Returns the Axes.

        Windows give a line with a band. Over 60 responses or groups give a volcano plot, which
        marks those that are found at the false discovery rate alpha.
        """
        j, batch = self._column(term), self._batch
        name = self._design.labels[j]
        values = np.column_stack([self._figures.params[j], self._limits(j, check_alpha(alpha))])
        label = effect_plots.caption(f"Coefficient of {name}", values, alpha)
        if isinstance(batch, ByWindow):
            times, groups = batch.times, batch.groups[batch.sequence]
            parts = np.split(batch.sequence, np.flatnonzero(np.diff(groups)) + 1)
            names = [
                _key(batch.labels[batch.groups[own[0]]]) if batch.reads else "" for own in parts
            ]
            lines = [(name, times.iloc[own], values[own]) for name, own in zip(names, parts)]
            return bands(lines, str(times.name), label, ", ".join(batch.reads), ax)
        if len(self) <= _MOST_INTERVALS:
            return effect_plots.intervals(list(map(_key, self)), values, label, ax, zero=True)
        return volcano(self.table(name), name, alpha, ax)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Each coefficient's quartiles over the fits, and its discoveries at the rate alpha."""
        return Summary(self._display(check_alpha(alpha)))

    def __getitem__(self, key: Any) -> OLSResults:
        keys = self._batch.keys
        place = keys.get_loc(key) if is_hashable(key) and key in keys else None
        if not isinstance(place, int | np.integer):
            raise MissingFitError(
                f"{quoted(key)} must be the label of just one {self._batch.noun}, such as "
                f"{quoted(keys[-1])}."
            )
        if self._batch.idle[place] and not self._figures.nobs[place]:
            raise MissingFitError(f"Row {quoted(key)} comes before the first whole window.")
        fit = with_warnings(self._figures.fit(int(place)))
        return OLSResults(self.model._single(fit.sample), fit)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._batch.keys)

    def __len__(self) -> int:
        return len(self._batch.keys)

    def _side_by_side(self) -> dict[str, OLSResults]:
        """The fits that exist, as ``summary_col`` takes them."""
        if len(self) > _MOST_COLUMNS or self._prior:
            raise EslLinearError(
                f"summary_col takes at most {_MOST_COLUMNS} fits, and no moderated ones. Use "
                "table(term), or pick some: summary_col([fits[key] for key in keys])."
            )
        return {_key(key): self[key] for key in self._batch.keys[~np.isnan(self._figures.df_resid)]}

    @cached_property
    def _sd(self) -> Array:
        return np.sqrt(self._figures.variances * self._scale)

    def _reference(self, column: int) -> Reference:
        return Reference(self._df[min(column, len(self._df) - 1)])

    def _limits(self, column: int, alpha: float) -> Array:
        df, places = np.unique(self._reference(column).df, return_inverse=True)
        half = Reference(df).critical(check_alpha(alpha))[places] * self._sd[column]
        return self._figures.params[column, :, None] + np.outer(half, [-1, 1])

    def _column(self, term: Any) -> int:
        """The one column of a term or of a coefficient."""
        design = self._design
        known = {":".join(names): columns for names, columns in design.terms.items()}
        known |= {name: [j] for name, j in zip(design.names, design.columns.tolist())}
        if not isinstance(term, str) or term not in known:
            raise EslLinearError(
                f"There is no term {term!r}.{suggestion(str(term), known)} Use {listing(known)}."
            )
        if len(known[term]) != 1:
            names = listing(design.labels[j] for j in known[term])
            raise EslLinearError(f"{term} has no single figure here. Name one of {names}.")
        return known[term][0]

    def _frame(self, values: Array) -> pd.DataFrame:
        names = self._design.index.copy()
        return pd.DataFrame(
            values[self._design.columns].T, self._batch.keys.copy(), names, copy=False
        )

    def _series(self, values: Array) -> pd.Series:
        return pd.Series(values, self._batch.keys.copy(), copy=True)

    @property
    def _title(self) -> str:
        return f"{counted(len(self), self._batch.noun)}: {self.model.formula}"

    def _problems(self) -> list[str]:
        """Why some figures are NaN, with the fits that each cause concerns."""
        figures, batch, columns = self._figures, self._batch, self._design.columns
        lost, impossible = np.isnan(figures.params[columns]), np.isnan(figures.df_resid)
        why = next(iter(figures.failures.values()), "There are too few complete rows.")
        untested = (~(self._sd[columns] > 0) & ~lost).any(axis=0)
        saturated = untested & (figures.df_resid <= 0)
        perfect = untested & ~saturated & ~(figures.sigma2 > 0)
        causes = {
            f"no fit is possible, so the row is NaN. {why}": impossible,
            "some columns are aliased, as when a level has no rows. Their coefficients are NaN, "
            "and "
            "the others are as if they were removed.": ~impossible & lost.any(axis=0),
            "there are as many coefficients as rows, so the standard errors are NaN.": saturated,
            "the fit is perfect or the response is constant, so the p-values are NaN.": perfect,
            "some robust standard errors are NaN, because one row or one cluster alone determines "
            "the coefficient, as the only row at a level does.": untested & ~saturated & ~perfect,
        }
        notes = []
        for text, concerned in causes.items():
            if len(keys := batch.keys[concerned & ~batch.idle]):
                some = listing(keys[:3]) + ", ..." * (len(keys) > 3)
                notes.append(
                    f"For {len(keys):,} of {counted(len(self), batch.noun)} ({some}), {text}"
                )
        return notes

    def _display(self, alpha: float = 0.05) -> Document:
        names, params = self._design.names, self.params
        found = [(self.table(name)["adjusted"] < alpha).sum() for name in names]
        quartiles = params.quantile([0.25, 0.5, 0.75]).to_numpy()
        columns = [list(map(numbers.count, params.count())), *map(numbers.column, quartiles)]
        headers = ["", "fits", "25%", "median", "75%", "found"]
        grid = Grid(headers, list(zip(names, *columns, map(numbers.count, found))))
        notes = [
            f"The quartiles are of the estimates. Found counts the fits in which a coefficient "
            f"differs from 0, at a false discovery rate of {100 * alpha:g}%."
        ]
        if (kind := self._figures.request.kind) != "nonrobust":
            notes.append(
                f"The covariance is {'clustered' if self._figures.request.groups else kind}."
            )
        if self._prior:
            variance, df = (numbers.number(value).text for value in self._prior)
            notes.append(
                f"Variances are moderated towards {variance}, with {df} degrees of freedom."
            )
        if isinstance(self._batch, ByWindow):
            notes.append("Windows overlap, so neighbouring estimates are no separate evidence.")
        notes += self._dropped_notes()
        return Document(f"Least squares for {self._title}", [grid], notes + self._problems())

    def _dropped_notes(self) -> list[str]:
        """Return sentences on the rows that no fit uses, and on those that only some fits use."""
        batch, nobs = self._batch, self._figures.nobs
        notes = batch.sample.counts.dropped_notes()
        gaps = batch.sample.moments.nobs - nobs
        if isinstance(batch, ByResponse) and gaps.any():
            worst = int(gaps.argmax())
            notes.append(
                f"Each fit drops the rows in which its own response is missing. That concerns "
                f"{counted(np.count_nonzero(gaps), 'response')}; {quoted(batch.keys[worst])} loses "
                f"the most, {counted(int(gaps[worst]), 'row')}. See nobs."
            )
        if unfitted := np.count_nonzero(batch.idle & np.isnan(self._figures.df_resid)):
            notes.append(
                f"The figures are NaN for {counted(unfitted, 'row')} at the start, where the "
                "window does not yet have enough rows."
            )
        return notes


class MissingFitError(EslLinearError, KeyError):
    """A key that names no one fit."""

    __str__ = EslLinearError.__str__


def _key(key: Any) -> str:
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)
