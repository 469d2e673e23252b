"""Predictions for any rows, their variances, and their error."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from esl_linear._checks import counted, warn
from esl_linear._covariance.base import Reference
from esl_linear._data.table import Table, blocks
from esl_linear._data.unseen import unseen_rows
from esl_linear._design.design import Design
from esl_linear._estimation.fit import Fit, PointFit
from esl_linear._estimation.residuals import predictions
from esl_linear._estimation.smearing import Undone
from esl_linear._inference.contrasts import Contrasts
from esl_linear._linalg.estimate import Estimate
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_NO_SHARES = (
    "its level of {} is in no fitted row, and the average effect of a factor that is only in "
    "interactions needs the fitted rows in memory."
)
_ALIASED = (
    "it depends on an aliased coefficient, as an empty cell does. The fitted rows say nothing "
    "about such a row, unless a model with fewer terms is right."
)


def predicted(
    design: Design, estimate: Estimate, table: Table, undone: Undone | None = None
) -> Array:
    """ŷ for every row of new data: NaN where a value is missing or ŷ is not estimable."""
    values = predictions(design, estimate, table)
    for cause, lost in not_estimable(design, estimate, table).items():
        values[lost] = np.nan
        warn(lost_message(len(lost), table.frame.row_name(table.position(lost[0])), cause))
    if design.unseen == "nan":
        values[unseen_rows(design, table)] = np.nan
    return table.on_all_rows(undone.mean(values) if undone else values)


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


def not_estimable(design: Design, estimate: Estimate, table: Table) -> dict[str, Array]:
    """The rows that have no prediction, each under its first cause."""
    causes, known = {}, np.ones(table.n_used, bool)
    if design.unseen == "nan":  # as asked, so they need no cause
        known = ~unseen_rows(design, table)
    for cause, failed in _failures(design, estimate, table) if table.n_used else ():
        if len(lost := np.flatnonzero(known & failed)):
            causes[cause] = lost
        known &= ~failed
    return causes


def _failures(design: Design, estimate: Estimate, table: Table) -> Iterator[tuple[str, Array]]:
    yield from design.within.unknown(table.values, table.at())
    for name in design.factors if design.unseen == "average" else ():
        if np.isnan(design.encodings[name].shares).any():  # type: ignore[arg-type]
            yield _NO_SHARES.format(name), table.used(table.values[name]) < 0
    if estimate.null.size:
        rows = blocks(design, table, estimate.origin)
        yield _ALIASED, ~np.hstack([estimate.estimable(b[:, :-1], data=True) for _, b in rows])


def lost_message(count: int, first: str, cause: str) -> str:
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
