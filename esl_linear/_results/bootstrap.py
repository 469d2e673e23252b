"""The bootstrap: draws of rows or of whole groups, and the estimates that they give."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from esl_linear._checks import check_alpha, check_count, counted, listing, quietly
from esl_linear._data.groups import Groups
from esl_linear._data.sample import Sample
from esl_linear._data.table import Table
from esl_linear._inference.fit import Fit
from esl_linear._linalg.moments import column_norms
from esl_linear._progress import progress
from esl_linear._report import effect_plots, numbers
from esl_linear._report.document import Document, Grid
from esl_linear._report.summary import Displayed, Summary
from esl_linear._results.fitted import Fitted
from esl_linear._types import Array, ReadOnly
from esl_linear.errors import EslLinearError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# Bootstrap draws. A draw is a count of repeats for each row, which the moments already take.

_BATCH_CELLS = 2**20
_NARROW = 20  # up to this rank, one product gives the cross-products of many draws
_SINGULAR = 1e-10  # of an eigenvalue that is 1 in the sample itself


class Draws:
    """Rows, copies of rows, or whole groups, drawn with replacement."""

    def __init__(self, table: Table, groups: Any, reps: int, seed: int) -> None:
        self.table, self.reps, self.seed = table, reps, seed
        self.codes, self.units = None, table.nobs
        if groups is not None:
            found, self.codes = Groups.of(table, groups, "The groups")
            self.units = len(found.checked())

    def batches(self) -> Iterator[Array]:
        """For some draws at a time, a row with the repeats of each row used."""
        random, table, units = np.random.default_rng(self.seed), self.table, self.units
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
        """Each draw's sample. The copies of a row stay one row, and so stay in one fold."""
        for counts in self.batches():
            yield from (sample.part(partial(_repeated, row)) for row in counts)


def _repeated(counts: Array, table: Table) -> Table:
    weights, repeats = table.on_all_rows(table.precisions * counts), table.on_all_rows(counts)
    return replace(table.subset(np.flatnonzero(counts)), all_weights=weights, all_repeats=repeats)


def least_squares_draws(fit: Fit, draws: Draws) -> Array:
    """A row of parameters for each draw, with NaN for those that it does not determine.

    They are solved for in the columns U that are orthonormal in the sample, so that the normal
    equations lose no digits: a draw moves the coefficients of U by (UᵀCU)⁻¹UᵀCe.
    """
    estimate, found = fit.estimate, []
    lengths = column_norms(estimate.directions.T)
    for grams in _cross_products(fit, draws):
        sizes, axes = np.linalg.eigh(grams[:, :-1, :-1])
        lost, turned = sizes < _SINGULAR, estimate.directions @ axes
        moves = np.einsum("dij,di->dj", axes, grams[:, :-1, -1]) / np.where(lost, np.inf, sizes)
        params = estimate.params + np.einsum("dij,dj->di", turned, moves)
        unknown = np.abs(turned * lost[:, None]).max(axis=2, initial=0) > _SINGULAR**0.5 * lengths
        found.append(np.where(unknown, np.nan, params))
    return np.vstack(found)


def _cross_products(fit: Fit, draws: Draws) -> Iterator[Array]:
    """[U, e]ᵀC[U, e], for some draws at a time."""
    estimate, table, width = fit.estimate, draws.table, fit.scores.width + 1
    if fit.sample.design.absorbed or width > _NARROW:
        both = np.column_stack([np.pad(estimate.bread, ((0, 1), (0, 0))), estimate.residual_coef])
        for sample in draws.samples(fit.sample):
            columns = sample.moments.about(estimate.origin).r @ both
            yield (columns.T @ columns)[None]
        return
    left, right = np.triu_indices(width)

    def products() -> Iterator[tuple[slice, Array]]:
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
_ENOUGH_UNITS = 50


class Bootstrap(ReadOnly, Displayed):
    """A fit repeated on rows drawn with replacement, from ``fit.bootstrap()``."""

    def __init__(self, results: Fitted, reps: int, seed: int, groups: Any) -> None:
        fit, made = results._fit, results._made
        table = fit.sample.source.table("bootstrap")
        sample = made.model._whole if made else fit.sample
        names = (made.model._sample if made else sample).design.names
        reps = check_count("reps", reps, 2, _MOST_CELLS // max(len(names), 1))
        groups = _own_groups(results) if groups is None else groups
        draws = Draws(table, groups, reps, check_count("seed", seed))
        self._title = f"Bootstrap of {sample.design.formula.text}"
        self._units = draws.units, "row" if groups is None else "group"
        self._dropped_notes = fit.sample.counts.dropped_notes()
        self._no_intervals, self._chosen = results._why_no_percentiles, None
        if made is None:
            assert isinstance(fit, Fit)
            self._estimates = results.params
            values = least_squares_draws(fit, draws)[:, sample.design.columns]
        else:
            self._estimates = pd.Series(_all_params(results), names)
            values, chosen = np.full((reps, len(names)), np.nan), list[str]()
            with quietly():
                for row, drawn in zip(values, draws.samples(sample)):
                    with suppress(EslLinearError):  # as when a draw has no instrument left
                        row[:] = _all_params(again := made.again(drawn))
                        chosen += getattr(again, "terms", [])
            if hasattr(results, "terms"):
                terms = [":".join(term) for term in sample.design.terms]
                counts = pd.Series(chosen, dtype=object).value_counts()
                self._chosen = counts.reindex(terms, fill_value=0).rename("inclusion") / reps
        self._params = pd.DataFrame(values, columns=names).rename_axis("draw")

    @property
    def params(self) -> pd.DataFrame:
        """A row of coefficients for each draw: 0 if not chosen, and NaN if not determined."""
        return self._params.copy()

    @property
    def bse(self) -> pd.Series:
        """The standard deviation of each coefficient over the draws."""
        return self._params.std()

    @property
    def inclusion(self) -> pd.Series:
        """The share of the draws that chose each term. It is not the chance of a true effect."""
        if self._chosen is None:
            raise AttributeError("inclusion is for subsets, the lasso and the elastic net.")
        return self._chosen.copy()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """For least squares, the α/2 and 1 − α/2 quantiles of the draws, in the columns 0 and 1."""
        if self._no_intervals:
            raise EslLinearError(self._no_intervals)
        return self._quantiles(alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """A printable table: the coefficients' spread, and how often each term was chosen."""
        sd = self.bse
        columns = {"coef": self._estimates, "std err": sd}
        if not self._no_intervals:
            lower, upper = self._quantiles(alpha).to_numpy().T
            columns |= {f"[{alpha / 2:.10g}": lower, f"{1 - alpha / 2:.10g}]": upper}
        table = pd.DataFrame(columns)
        notes = [f"From {counted(len(self._params), 'draw')} of {counted(*self._units)}."]
        if self._no_intervals:
            notes[0] += f" Each repeats the whole fit. {self._no_intervals}"
            if len(table) > _MOST_SHOWN:
                table = table[
                    table.index.isin((table["coef"] / sd).abs().nlargest(_MOST_SHOWN).index)
                ]
                notes.append(f"The {_MOST_SHOWN} steadiest are listed; params and bse have all.")
        elif self._units[0] < _ENOUGH_UNITS:
            notes.append(
                f"With so few {self._units[1]}s, percentile intervals are too short. Use those of "
                "the fit's summary."
            )
        if (lost := self._params.isna().any() & self._estimates.notna()).any():
            notes.append(
                f"Some draws do not determine {listing(lost.index[lost])}, as when they lack a "
                "level. Those figures are from the other draws."
            )
        figures = [numbers.column(table[name], 10 * table["std err"]) for name in table]
        grids = [Grid(["", *table], list(zip(table.index, *figures)))]
        if self._chosen is not None:
            shares = self._most_chosen
            grids.insert(
                0, Grid(["term", "inclusion"], list(zip(shares.index, map(numbers.share, shares))))
            )
        return Summary(Document(self._title, grids, notes + self._dropped_notes))

    def plot(self, alpha: float = 0.05, *, ax: Axes | None = None) -> Axes:
        """Draw each term's ``inclusion``, or else the middle 1 − alpha of each slope's draws."""
        if self._chosen is not None:
            shares = self._most_chosen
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
    def _most_chosen(self) -> pd.Series:
        return self.inclusion.sort_values(ascending=False, kind="stable")[:_MOST_SHOWN]

    def _quantiles(self, alpha: float) -> pd.DataFrame:
        tail = check_alpha(alpha) / 2
        return self._params.quantile([tail, 1 - tail]).reset_index(drop=True).T

    def _display(self) -> Document:
        return self.summary()._document


def _all_params(results: Any) -> Any:
    """A fit's coefficients, with 0 for those of any terms that it did not choose."""
    if (tuning := getattr(results, "_tuning", None)) is None:
        return results.params.to_numpy()
    if results._made and results._made.refitted:
        return results.params.reindex(tuning.names, fill_value=0.0).to_numpy()
    return tuning.coefs[tuning.chosen]


def _own_groups(results: Fitted) -> Any:
    """The clusters or units of a fit that has some. Single rows would understate the errors."""
    fit = results._fit
    # A penalised or chosen fit has no covariance of its own that could override unit=.
    unit = fit.sample.unit if results._made and results._made.follows_units else None
    if not isinstance(fit, Fit):
        return unit
    if len(fit.request.groups) > 1 or fit.covariance.cov_type == "HAC":
        raise EslLinearError(
            "This fit's covariance says that its rows are not independent, so drawing single rows "
            "would understate the errors. Give groups= labels of blocks that are independent."
        )
    return next(iter(fit.request.groups), unit)
