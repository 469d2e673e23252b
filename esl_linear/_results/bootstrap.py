"""The bootstrap: draws of rows or of whole groups, and the estimates that they give."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from esl_linear._checks import check_alpha, check_count, counted, listing, quietly, warn
from esl_linear._data.groups import Groups
from esl_linear._data.sample import Sample
from esl_linear._data.table import Table
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.fit import Fit, PointFit
from esl_linear._inference.residual_shape import residual_shape
from esl_linear._linalg.moments import column_norms
from esl_linear._progress import progress
from esl_linear._report import effect_plots, numbers
from esl_linear._report.document import Document, Grid
from esl_linear._report.summary import Displayed, Summary
from esl_linear._results.fitted import Fitted
from esl_linear._types import Array, ReadOnly, RowValues
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# Bootstrap draws. A draw is a count of repeats for each row, which the moments already take.

_BATCH_CELLS = 2**20
_NARROW = 20  # up to this rank, one product gives the cross-products of many draws
_SINGULAR = 1e-10  # of an eigenvalue that is 1 in the sample itself


class Draws:
    """Rows, copies of rows, or whole groups, drawn with replacement."""

    def __init__(self, table: Table, groups: RowValues | None, reps: int, seed: int) -> None:
        self.table = table
        self.reps = reps
        self.seed = seed
        self.codes = None  # each row's group, if whole groups are drawn
        self.units = table.nobs  # how many things are drawn from
        if groups is not None:
            found, self.codes = Groups.of(table, groups, "The groups")
            self.units = len(found.checked())

    def batches(self) -> Iterator[Array]:
        """Yield some draws at a time, each as a row that counts how often it drew each row used."""
        random = np.random.default_rng(self.seed)
        table = self.table
        units = self.units
        size = max(_BATCH_CELLS // table.n_used, 1)
        with progress("Bootstrap", self.reps, "draws") as bar:
            for start in range(0, self.reps, size):
                counts = np.empty((min(size, self.reps - start), table.n_used))
                for row in counts:
                    if self.codes is None and table.all_repeats is not None:
                        row[:] = random.multinomial(units, table.repeats / units)
                        continue
                    drawn = np.bincount(random.integers(units, size=units), minlength=units)
                    row[:] = drawn if self.codes is None else drawn[self.codes] * table.repeats
                yield counts
                bar.update(len(counts))

    def samples(self, sample: Sample) -> Iterator[Sample]:
        """Yield each draw's sample. The copies of a row stay one row, and so stay in one fold."""
        for counts in self.batches():
            yield from (sample.part(partial(_with_repeats, row)) for row in counts)


def _with_repeats(counts: Array, table: Table) -> Table:
    """Return the rows that were drawn, each with its count as its frequency weight."""
    weights = table.on_all_rows(table.precisions * counts)
    repeats = table.on_all_rows(counts)
    return replace(table.subset(np.flatnonzero(counts)), all_weights=weights, all_repeats=repeats)


def least_squares_draws(fit: Fit, draws: Draws) -> Array:
    """Return a row of coefficients for each draw, with NaN for those it does not determine.

    They are solved for in the columns U that are orthonormal in the sample, so that the normal
    equations lose no digits: a draw moves the coefficients of U by (UᵀCU)⁻¹UᵀCe.
    """
    estimate = fit.estimate
    found = []
    lengths = column_norms(estimate.directions.T)
    for grams in _cross_products(fit, draws):
        sizes, axes = np.linalg.eigh(grams[:, :-1, :-1])
        lost = sizes < _SINGULAR  # directions that the draw says nothing about
        turned = estimate.directions @ axes
        moves = np.einsum("dij,di->dj", axes, grams[:, :-1, -1]) / np.where(lost, np.inf, sizes)
        params = estimate.params + np.einsum("dij,dj->di", turned, moves)
        unknown = np.abs(turned * lost[:, None]).max(axis=2, initial=0) > _SINGULAR**0.5 * lengths
        found.append(np.where(unknown, np.nan, params))
    return np.vstack(found)


def _cross_products(fit: Fit, draws: Draws) -> Iterator[Array]:
    """Yield [U, e]ᵀC[U, e] for some draws at a time, where C holds a draw's counts."""
    estimate = fit.estimate
    table = draws.table
    width = fit.scores.width + 1
    if fit.sample.design.absorbed or width > _NARROW:
        both = np.column_stack([np.pad(estimate.bread, ((0, 1), (0, 0))), estimate.residual_coef])
        for sample in draws.samples(fit.sample):
            columns = sample.moments.about(estimate.origin).r @ both
            yield (columns.T @ columns)[None]
        return
    left, right = np.triu_indices(width)

    def products() -> Iterator[tuple[slice, Array]]:
        """Yield blocks of rows, with the products of each pair of the columns [U, e]."""
        for span, basis, resid in fit.scores.blocks(table):
            rows = np.vstack([basis, resid])
            yield span, table.per_copy(rows[left] * rows[right], span).T

    held = list(products()) if table.n_used * len(left) < 8 * _BATCH_CELLS else None
    for counts in draws.batches():
        sums = sum(counts[:, span] @ block for span, block in held or products())
        grams = np.empty((len(counts), width, width))
        grams[:, left, right] = grams[:, right, left] = sums
        yield grams


# The result of resampling a fit's rows.

_MOST_CELLS = 10**8
_MOST_SHOWN = 40


class Bootstrap(ReadOnly, Displayed):
    """A fit repeated on rows or groups drawn with replacement. Get one from ``fit.bootstrap()``."""

    def __init__(self, results: Fitted, reps: int, seed: int, groups: RowValues | None) -> None:
        fit = results._fit
        call = results._fit_call
        table = fit.sample.source.table("bootstrap")
        sample = call.model._whole if call else fit.sample
        names = (call.model._sample if call else sample).design.names
        reps = check_count("reps", reps, 2, _MOST_CELLS // max(len(names), 1))
        groups = _default_groups(results) if groups is None else groups
        draws = Draws(table, groups, reps, check_count("seed", seed))
        self._title = f"Bootstrap of {sample.design.formula.text}"
        self._units = draws.units, "row" if groups is None else "group"
        self._dropped_notes = fit.sample.counts.dropped_notes()
        self._cautions = _dependence_notes(fit) if groups is None else []
        self._why_no_intervals = results._why_no_percentiles
        self._inclusion = None
        self._df = np.full(len(names), np.inf)  # which leaves the percentiles as they are
        if isinstance(fit, Fit) and not (self._why_no_intervals or fit.request.textbook):
            self._df = _degrees_of_freedom(fit, groups)
        if call is None:
            assert isinstance(fit, Fit)
            self._estimates = results.params
            values = least_squares_draws(fit, draws)[:, sample.design.columns]
        else:
            self._estimates = pd.Series(_all_params(results), names)
            values = np.full((reps, len(names)), np.nan)
            chosen: list[str] = []
            with quietly():
                for row, drawn in zip(values, draws.samples(sample)):
                    with suppress(EslLinearError):  # as when a draw has no instrument left
                        row[:] = _all_params(again := call.again(drawn))
                        chosen += getattr(again, "terms", [])
            if hasattr(results, "terms"):
                terms = [":".join(term) for term in sample.design.terms]
                counts = pd.Series(chosen, dtype=object).value_counts()
                self._inclusion = counts.reindex(terms, fill_value=0).rename("inclusion") / reps
        self._params = pd.DataFrame(values, columns=names).rename_axis("draw")

    @property
    def params(self) -> pd.DataFrame:
        """A row of coefficients for each draw: 0 if not chosen, and NaN if not determined."""
        return self._params.copy()

    @property
    def bse(self) -> pd.Series:
        """The bootstrap standard errors: each coefficient's standard deviation over the draws.

        One is NaN where a single row or group determines the coefficient, since the draws then
        vary far too little.
        """
        for note in self._nan_notes():
            warn(note)
        return self._sd

    @property
    def inclusion(self) -> pd.Series:
        """The share of the draws that chose each term. It is not the chance of a true effect."""
        if self._inclusion is None:
            raise AttributeError("inclusion is for subsets, the lasso and the elastic net.")
        return self._inclusion.copy()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return bootstrap confidence intervals for the coefficients of an unbiased fit.

        They are the percentiles of the draws, moved away from the estimate as Student's t widens a
        normal interval. That matters when few rows or groups inform a coefficient. A fit with
        ``inference="textbook"`` gives the plain percentiles.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The lower limits in column 0, and the upper limits in column 1.
        """
        if self._why_no_intervals:
            raise EslLinearError(self._why_no_intervals)
        for note in self._nan_notes():
            warn(note)
        return self._limits(alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return a printable table of the coefficients' spread, and how often terms were chosen.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% confidence intervals, where there are any.

        Returns
        -------
        Summary
        """
        sd = self._sd
        columns = {"coef": self._estimates, "std err": sd}
        if not self._why_no_intervals:
            lower, upper = self._limits(alpha).to_numpy().T
            columns |= {f"[{alpha / 2:.10g}": lower, f"{1 - alpha / 2:.10g}]": upper}
        table = pd.DataFrame(columns)
        notes = [f"From {counted(len(self._params), 'draw')} of {counted(*self._units)}."]
        if self._why_no_intervals:
            notes[0] += f" Each repeats the whole fit. {self._why_no_intervals}"
            if len(table) > _MOST_SHOWN:
                table = table[
                    table.index.isin((table["coef"] / sd).abs().nlargest(_MOST_SHOWN).index)
                ]
                notes.append(f"Only the {_MOST_SHOWN} most stable are listed; see params and bse.")
        elif not np.isinf(self._df).all():
            notes.append(
                "The confidence intervals are percentiles of the draws, widened for each "
                "coefficient's degrees of freedom."
            )
            notes += self._nan_notes()
        if (lost := self._params.isna().any() & self._estimates.notna()).any():
            incomplete = int(self._params.isna().loc[:, lost].any(axis=1).sum())
            notes.append(
                f"Some draws do not determine {listing(lost.index[lost])}, as when they lack a "
                f"level ({incomplete:,} of the {len(self._params):,}). Those figures are from the "
                "other draws."
            )
        if (aliased := self._estimates.isna()).any():
            notes.append(
                f"The figures of {listing(aliased.index[aliased])} are NaN, because an aliased "
                "column has no coefficient. The fit's summary says what it depends on."
            )
        figures = [numbers.column(table[name], 10 * table["std err"]) for name in table]
        grids = [Grid(["", *table], list(zip(table.index, *figures)))]
        if self._inclusion is not None:
            shares = self._largest_inclusions
            grids.insert(
                0, Grid(["term", "inclusion"], list(zip(shares.index, map(numbers.share, shares))))
            )
        return Summary(Document(self._title, grids, notes + self._cautions + self._dropped_notes))

    def plot(self, alpha: float = 0.05, *, ax: Axes | None = None) -> Axes:
        """Draw each term's ``inclusion``, or else the middle of each slope's draws.

        Parameters
        ----------
        alpha : float
            0.05 shows the middle 95% of the draws.
        ax : Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.axes.Axes
        """
        if self._inclusion is not None:
            shares = self._largest_inclusions
            values = np.column_stack([shares, np.zeros(len(shares)), shares])
            label = "Share of draws that chose the term"
            axes = effect_plots.intervals(list(shares.index), values, label, ax, zero=False)
            axes.set_xlim(0, 1.03)
            return axes
        table = pd.concat([self._estimates, self._quantiles(alpha)], axis=1)
        table = table.drop("Intercept", errors="ignore") if len(table) > 1 else table
        effect_plots.refuse_crowding(len(table), "coefficients", "Plot some columns of params.")
        label = f"Coefficient, with the middle {100 * (1 - alpha):g}% of its draws"
        return effect_plots.intervals(list(table.index), table.to_numpy(), label, ax, zero=True)

    @property
    def _sd(self) -> pd.Series:
        """The standard errors, with no warning about those that are NaN."""
        return self._params.std().where(~np.isnan(self._df))

    @property
    def _largest_inclusions(self) -> pd.Series:
        """The shares of the terms that were chosen most often, largest first."""
        return self.inclusion.sort_values(ascending=False, kind="stable")[:_MOST_SHOWN]

    def _quantiles(self, alpha: float) -> pd.DataFrame:
        """Return the α/2 and 1 − α/2 quantiles of the draws, in the columns 0 and 1."""
        tail = check_alpha(alpha) / 2
        return self._params.quantile([tail, 1 - tail]).reset_index(drop=True).T

    def _limits(self, alpha: float) -> pd.DataFrame:
        """Return the percentile intervals, stretched about the estimates.

        Percentiles of n draws' mean behave like a z interval with the variance over n, where a t
        interval with the variance over n − 1 is needed. Stretching by the ratio of the two has
        the aim of Hesterberg's expanded percentiles. Here each coefficient's df stands for n − 1.
        """
        quantiles = self._quantiles(alpha)
        t_over_z = special.stdtrit(self._df, alpha / 2) / special.ndtri(alpha / 2)
        stretch = np.where(np.isinf(self._df), 1, t_over_z * np.sqrt(1 + 1 / self._df))
        return quantiles + quantiles.sub(self._estimates, axis=0).mul(stretch - 1, axis=0)

    def _nan_notes(self) -> list[str]:
        """Return the reason why some estimated coefficients have no standard error, if any."""
        names = self._estimates.index[np.isnan(self._df) & self._estimates.notna()]
        if names.empty:
            return []
        unit = self._units[1]
        return [
            f"The standard error of {listing(names)} is NaN, because a single {unit} has much of "
            f"the information about it, and drawing {unit}s cannot show how that one might have "
            "differed. So there is no confidence interval either."
        ]

    def _display(self) -> Document:
        """Return the table that is printed."""
        return self.summary()._document


def _degrees_of_freedom(fit: Fit, groups: RowValues | None) -> Array:
    """Return each coefficient's Satterthwaite degrees of freedom, among the rows or the groups.

    They are NaN where one row or group determines the coefficient.
    """
    request = Request.of("robust", None) if groups is None else Request.of(None, None, True, groups)
    columns = fit.sample.design.columns
    try:
        covariance = request.estimate(fit.scores)
    except EslLinearError:  # too many absorbed levels for leverages, and so very many rows
        return np.full(len(columns), fit.df_resid)
    df = covariance.reference_of(fit.estimate.directions).df
    return np.where(np.isnan(covariance.of_params(fit.estimate)), np.nan, df)[columns]


def _all_params(results: Any) -> Array:
    """Return a fit's coefficients, with 0 for those of any terms that it did not choose."""
    if (tuning := getattr(results, "_tuning", None)) is None:
        return results.params.to_numpy()
    if results._fit_call and results._fit_call.refitted:
        return results.params.reindex(tuning.names, fill_value=0.0).to_numpy()
    return tuning.coefs[tuning.chosen]


def _dependence_notes(fit: PointFit) -> list[str]:
    """Return a caution against drawing single rows, if residuals are correlated over ``time=``."""
    clock = fit.sample.clock
    if clock is None or not residual_shape(fit).correlated:
        return []
    remedy = f"Give groups={clock.unit!r}."
    if clock.unit is None:
        remedy = "Give groups= labels of long blocks of time, or use fit(cov_type='HAC') instead."
    return [
        f"The residuals are correlated over {clock.time}, but the bootstrap draws single rows, so "
        f"distrust its standard errors and confidence intervals. {remedy}"
    ]


def _default_groups(results: Fitted) -> RowValues | None:
    """Return the fit's clusters or units, which are drawn whole; None if it has neither."""
    fit = results._fit
    # A penalised or chosen fit has no covariance of its own that could override unit=.
    unit = fit.sample.unit if results._fit_call and results._fit_call.follows_units else None
    if not isinstance(fit, Fit):
        return unit
    if len(fit.request.groups) > 1 or fit.covariance.cov_type == "HAC":
        raise EslLinearError(
            "This fit's covariance says that its rows are not independent, so drawing single rows "
            "would make the standard errors too small. Give groups= labels of blocks that are "
            "independent."
        )
    return next(iter(fit.request.groups), unit)
