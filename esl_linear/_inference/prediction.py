"""Predictions for any rows, their variances, and their error on rows that have a response."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from esl_linear._checks import counted, warn
from esl_linear._data.new_rows import unseen_rows
from esl_linear._data.source import Source, total
from esl_linear._data.table import Table, blocks
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.statistics import RowCounts
from esl_linear._inference.contrasts import Contrasts
from esl_linear._inference.covariance.base import Reference
from esl_linear._inference.fit import Fit, PointFit, predictions, residuals
from esl_linear._inference.smearing import Retransformation
from esl_linear._linalg.estimate import Estimate
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_NO_SHARES = (
    "its level of {} does not occur in the fitted rows. That factor is only in interactions, so "
    "its average effect needs the fitted rows in memory."
)
_ALIASED = (
    "it depends on an aliased coefficient, as when no fitted row has this combination of levels. "
    "The fitted rows say nothing about such a row, unless a model with fewer terms is right."
)


def predict_rows(
    design: Design, estimate: Estimate, table: Table, back: Retransformation | None = None
) -> Array:
    """Return ŷ for every row of new data, with NaN where a value is missing or ŷ is not estimable.

    With ``back``, it is in the units of the untransformed response.
    """
    values = predictions(design, estimate, table)
    for cause, lost in not_estimable(design, estimate, table).items():
        values[lost] = np.nan
        warn(lost_message(len(lost), table.frame.row_name(table.position(lost[0])), cause))
    if design.unseen == "nan":
        values[unseen_rows(design, table)] = np.nan
    return table.on_all_rows(back.mean(values) if back else values)


def without_zero_terms(fit: PointFit) -> PointFit:
    """Return a fit with the same predictions, which reads only terms with non-zero coefficients.

    It serves for prediction alone: its sample keeps the moments of all the columns.
    """
    whole = fit.estimate
    design = fit.sample.design
    design, columns = design.equation(t for t, at in design.terms.items() if whole.coef[at].any())
    x = columns[:-1]
    estimate = replace(
        whole,
        origin=whole.origin[columns],
        coef=whole.coef[x],
        params=whole.params[x],
        constant=whole.constant[x],
        bread=whole.bread[x],
        null=whole.null[x],
    )
    return PointFit(replace(fit.sample, design=design), estimate, fit.tss, fit.ess)


def not_estimable(design: Design, estimate: Estimate, table: Table) -> dict[str, Array]:
    """Return the positions of the rows that have no prediction, each under its first cause."""
    causes: dict[str, Array] = {}
    if not table.n_used:
        return causes
    known = np.ones(table.n_used, bool)
    if design.unseen == "nan":  # as asked, so they need no cause
        known = ~unseen_rows(design, table)
    for cause, failed in _causes_of_failure(design, estimate, table):
        if len(lost := np.flatnonzero(known & failed)):
            causes[cause] = lost
        known &= ~failed
    return causes


def _causes_of_failure(
    design: Design, estimate: Estimate, table: Table
) -> Iterator[tuple[str, Array]]:
    """Yield each reason why a prediction may not be estimable, with a mask of its rows."""
    yield from design.within.unknown(table.values, table.at())
    averaged_factors = design.factors if design.unseen == "average" else ()
    for name in averaged_factors:
        if np.isnan(design.encodings[name].shares).any():  # type: ignore[arg-type]
            yield _NO_SHARES.format(name), table.used(table.values[name]) < 0
    if estimate.null.size:
        rows = blocks(design, table, estimate.origin)
        yield _ALIASED, ~np.hstack([estimate.estimable(b[:, :-1], data=True) for _, b in rows])


def lost_message(count: int, first: str, cause: str) -> str:
    """Return the warning that ``count`` predictions are NaN, naming the first row and the cause."""
    rows = counted(count, "row")
    return f"The prediction is not estimable for {rows}, first {first}, and is NaN: {cause}"


def mean_variances(fit: Fit, table: Table) -> tuple[Array, list[str]]:
    """Return Var(ŷ) for the rows used, and any cautions about their confidence intervals."""
    design = fit.sample.design
    out = np.empty(table.n_used)
    cautions = []
    for span, block in blocks(design, table, fit.estimate.origin):
        contrasts = Contrasts(fit, block[:, :-1])
        absorbed = design.within.leverage(table.values, table.at(span))
        out[span] = contrasts.variances + fit.sigma2 * absorbed
        cautions += contrasts.cautions
    return out, list(dict.fromkeys(cautions))


def mean_reference(fit: Fit, table: Table, rows: slice | Array) -> Reference:
    """Return the distribution of the t-scores of ŷ, for these among all the table's rows."""

    def directions() -> Iterator[Array]:
        """Yield the directions of the predictions, block by block."""
        for _, block in blocks(fit.sample.design, table, fit.estimate.origin):
            yield block[:, :-1] @ fit.estimate.bread

    return fit.reference_of_blocks(directions, lambda values: table.on_all_rows(values)[rows])


def reading_variance(fit: PointFit, what: str, has_weight: bool = False) -> float:
    """Return the variance of a new response of weight 1, or refuse ``what`` if there is none."""
    why = "they need a fit with standard errors. Use ols."
    if isinstance(fit, Fit) and not fit.estimate.shrunken:
        why = fit.covariance.why_no_new_responses or ""
        if (fit.sample.weighted and not has_weight) or fit.sample.design.absorbed:
            why = "they depend on a row's weight or absorbed levels. Use get_prediction."
        if not why:
            return fit.sigma2
    raise EslLinearError(f"{what} needs prediction intervals, but {why}")


# The error of predictions on rows that have a response.


@dataclass(frozen=True)
class Spread:
    """The weighted mean of some values, and their length about it. Those of chunks add up."""

    weight: float = 0.0
    mean: float = 0.0
    length: float = 0.0  # √Σw(x − mean)²

    @classmethod
    def of(cls, values: Array, weights: Array) -> Spread:
        """Return the weighted mean and spread of one chunk's values."""
        weight = float(weights.sum())
        if not weight:
            return cls()
        # About the first value, so that equal values have a spread of exactly 0.
        mean = float(values[0] + weights / weight @ (values - values[0]))
        gaps = np.sqrt(weights) * (values - mean)
        largest = float(np.abs(gaps).max()) or 1.0  # fourth powers of the data could overflow
        return cls(weight, mean, largest * float(np.linalg.norm(gaps / largest)))

    def __add__(self, other: Spread) -> Spread:
        weight = self.weight + other.weight
        gap = other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        length = math.hypot(self.length, other.length, gap * math.sqrt(self.weight * share))
        return Spread(weight, self.mean + gap * share, length)


@dataclass(frozen=True)
class Errors:
    """What ``evaluate`` needs to know of some rows. Those of chunks add up."""

    count: int = 0
    unseen: int = 0  # rows with a level that the fit has not seen
    lost: int = 0  # rows whose prediction is not estimable
    squares: Spread = field(default_factory=Spread)
    sizes: Spread = field(default_factory=Spread)  # of the absolute errors
    responses: Spread = field(default_factory=Spread)
    scatter: Spread = field(default_factory=Spread)  # of the squares, under squared weights
    first_lost: tuple[tuple[str, str], ...] = ()  # for each chunk, a row's name and the cause
    rows: RowCounts = field(default_factory=RowCounts)  # why some could not be read

    def __add__(self, other: Errors) -> Errors:
        return Errors(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values()))
        )

    @property
    def notes(self) -> list[str]:
        """Return sentences on the rows that were left out, and on any figure that is NaN."""
        notes = self.rows.dropped_notes("test row")
        if self.lost:
            rows = counted(self.lost, "test row")
            cause = self.first_lost[0][1]
            notes.append(f"Dropped {rows} whose prediction cannot be estimated: {cause}")
        if self.count < 2:
            notes.append("The standard error and R-squared are NaN, as there is only one test row.")
        elif math.isnan(self.rsquared):
            notes.append("R-squared is NaN, because every test row has the same response.")
        return notes

    @property
    def se(self) -> float:
        """The standard error of the mean square, which with equal weights is sd(errors²) / √n."""
        if self.count < 2:
            return math.nan
        gap = (self.scatter.mean - self.squares.mean) * math.sqrt(self.scatter.weight)
        length = math.hypot(self.scatter.length, gap)
        return length / self.squares.weight * math.sqrt(self.count / (self.count - 1))

    @property
    def rsquared(self) -> float:
        """1 − Σw(y − ŷ)² / Σw(y − ȳ)², with these rows' own mean."""
        variance = self.responses.length**2 / self.responses.weight
        return 1 - self.squares.mean / variance if variance else math.nan


def held_out_error(fit: PointFit, rows: Source, back: Retransformation | None = None) -> Errors:
    """Return the errors of the rows with a prediction; with ``back``, in the response's units."""
    work = partial(_chunk_errors, fit.sample.design, fit.estimate, back)
    errors = rows.reduce("evaluate", work, total)
    if errors.lost:
        warn(lost_message(errors.lost, *errors.first_lost[0]) + " The error leaves them out.")
    if not errors.count:
        problem = "No held-out row has both a response and a prediction."
        raise EslLinearError(" ".join([problem, *errors.rows.dropped_notes("test row")]))
    return errors


def _chunk_errors(
    design: Design, estimate: Estimate, back: Retransformation | None, table: Table
) -> Errors:
    """Return the summary of the prediction errors on one chunk of test rows."""
    if not table.n_used:
        return Errors(rows=table.counts)
    causes = not_estimable(design, estimate, table)
    unseen = unseen_rows(design, table)
    lost = np.hstack([np.empty(0, int), *causes.values()])
    first = [(table.frame.row_name(table.position(rows[0])), why) for why, rows in causes.items()]
    unseen[lost] = False
    kept = ~unseen if design.unseen == "nan" else np.ones(table.n_used, bool)
    kept[lost] = False
    errors, weights, repeats = (
        x[kept] for x in (residuals(design, estimate, table), table.weights, table.repeats)
    )
    responses = table.used(table.values[design.formula.response.name])[kept]
    if back:
        predicted = back.mean(responses - errors)
        responses = back.transform.undo(responses)
        errors = responses - predicted
    responses = responses - (0 if back else estimate.origin[-1])
    squares, sizes, spread = (Spread.of(x, weights) for x in (errors**2, np.abs(errors), responses))
    scatter = Spread.of(errors**2, weights**2 / repeats)
    counts = int(repeats.sum()), int(unseen.sum()), len(lost)
    return Errors(*counts, squares, sizes, spread, scatter, tuple(first), table.counts)
