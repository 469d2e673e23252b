"""Predictions for any rows, their variances, and their error."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from esl_linear._checks import counted, warn
from esl_linear._covariance.base import Reference
from esl_linear._data.source import Source, total
from esl_linear._data.table import Table, blocks
from esl_linear._design.design import Design
from esl_linear._estimation.fit import Fit, PointFit
from esl_linear._estimation.residuals import predictions, residuals
from esl_linear._inference.contrasts import Contrasts
from esl_linear._linalg.estimate import Estimate
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_ALIASED = (
    "it depends on an aliased coefficient, as an empty cell does. The fitted rows say nothing "
    "about such a row, unless a model with fewer terms is right."
)


def predicted(design: Design, estimate: Estimate, table: Table) -> Array:
    """ŷ for every row of new data: NaN where a value is missing or ŷ is not estimable."""
    values = predictions(design, estimate, table)
    for cause, lost in _not_estimable(design, estimate, table).items():
        values[lost] = np.nan
        warn(_lost_message(len(lost), table.frame.row_name(table.position(lost[0])), cause))
    return table.on_all_rows(values)


def without_zero_terms(fit: PointFit) -> PointFit:
    """The same function of new rows, which reads only the terms with a non-zero coefficient.

    It serves for prediction alone: its sample keeps the moments of all the columns.
    """
    whole = fit.estimate
    design = fit.sample.design
    design, columns = design.equation(t for t, own in design.terms.items() if whole.coef[own].any())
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


def _not_estimable(design: Design, estimate: Estimate, table: Table) -> dict[str, Array]:
    """The rows that have no prediction, each under its first cause."""
    causes, known = {}, np.ones(table.n_used, bool)
    for cause, failed in _failures(design, estimate, table) if table.n_used else ():
        if len(lost := np.flatnonzero(known & failed)):
            causes[cause] = lost
        known &= ~failed
    return causes


def _failures(design: Design, estimate: Estimate, table: Table) -> Iterator[tuple[str, Array]]:
    yield from design.within.unknown(table.values, table.at())
    if estimate.null.size:
        rows = blocks(design, table, estimate.origin)
        yield _ALIASED, ~np.hstack([estimate.estimable(b[:, :-1], data=True) for _, b in rows])


def _lost_message(count: int, first: str, cause: str) -> str:
    rows = counted(count, "row")
    return f"The prediction is not estimable for {rows}, first {first}, and is NaN: {cause}"


def mean_variances(fit: Fit, table: Table) -> tuple[Array, list[str]]:
    """Var(ŷ) for the rows used, and any cautions about their intervals."""
    design, out, cautions = fit.sample.design, np.empty(table.n_used), []
    for span, block in blocks(design, table, fit.estimate.origin):
        contrasts = Contrasts(fit, block[:, :-1])
        absorbed = design.within.leverage(table.values, table.at(span))
        out[span] = contrasts.variances + fit.sigma2 * absorbed
        cautions += contrasts.cautions
    return out, list(dict.fromkeys(cautions))


def mean_reference(fit: Fit, table: Table, rows: slice | Array) -> Reference:
    """The distribution of the z-scores of ŷ, for these among all the table's rows."""
    reference = fit.covariance.reference
    if not fit.covariance.df_varies:
        return reference
    df = np.empty(table.n_used)
    for span, block in blocks(fit.sample.design, table, fit.estimate.origin):
        df[span] = Contrasts(fit, block[:, :-1]).reference.df
    return replace(reference, df=table.on_all_rows(df)[rows])


@dataclass(frozen=True)
class SquaredErrors:
    """The moments of squared errors q with weights w. Those of chunks add up."""

    count: int = 0
    weight: float = 0.0
    weighted_sum: float = 0.0
    weight2: float = 0.0  # Σw²
    centre: float = 0.0  # Σw²q / Σw²
    spread: float = 0.0  # √Σw²(q − centre)²
    lost: int = 0  # rows whose prediction is not estimable
    first_lost: tuple[str, ...] = ()  # its name, and the cause

    def __add__(self, other: SquaredErrors) -> SquaredErrors:
        weight2, gap = self.weight2 + other.weight2, other.centre - self.centre
        share = other.weight2 / weight2 if weight2 else 0.0
        return SquaredErrors(
            self.count + other.count,
            self.weight + other.weight,
            self.weighted_sum + other.weighted_sum,
            weight2,
            self.centre + gap * share,
            math.hypot(self.spread, other.spread, gap * math.sqrt(self.weight2 * share)),
            self.lost + other.lost,
            self.first_lost or other.first_lost,
        )

    @property
    def mean(self) -> float:
        """Σwq / Σw."""
        return self.weighted_sum / self.weight

    @property
    def se(self) -> float:
        """The standard error of the mean, which with equal weights is sd(q) / √n."""
        if self.count < 2:
            return math.nan
        spread = math.hypot(self.spread, (self.centre - self.mean) * math.sqrt(self.weight2))
        return spread / self.weight * math.sqrt(self.count / (self.count - 1))


def held_out_error(fit: PointFit, rows: Source) -> SquaredErrors:
    """The squared prediction errors on rows that have a response."""
    errors = rows.reduce("evaluate", partial(_errors, fit.sample.design, fit.estimate), total)
    if errors.lost:
        warn(_lost_message(errors.lost, *errors.first_lost) + " The error leaves them out.")
    if not errors.count:
        raise EslLinearError(
            "No held-out row has a response and a prediction. Check for missing values."
        )
    return errors


def _errors(design: Design, estimate: Estimate, table: Table) -> SquaredErrors:
    causes = _not_estimable(design, estimate, table)
    lost, first = np.hstack([np.empty(0, int), *causes.values()]), tuple[str, ...]()
    if causes:
        first = table.frame.row_name(table.position(lost[0])), next(iter(causes))
    q, w = np.delete(residuals(design, estimate, table) ** 2, lost), np.delete(table.weights, lost)
    repeats = np.delete(table.repeats, lost)
    if not len(q):
        return SquaredErrors(lost=len(lost), first_lost=first)
    weight2 = float(w @ (w / repeats))
    centre = float(w * w / repeats / weight2 @ q)
    gaps = w / np.sqrt(repeats) * (q - centre)
    largest = float(np.abs(gaps).max()) or 1.0  # fourth powers of the data could overflow
    spread = largest * float(np.linalg.norm(gaps / largest))
    sums = float(w.sum()), float(w @ q)
    return SquaredErrors(int(repeats.sum()), *sums, weight2, centre, spread, len(lost), first)
