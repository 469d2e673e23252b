"""Why some figures of a fit are NaN: said as a warning, and again under its summary."""

from collections.abc import Collection
from typing import TypeVar

import numpy as np

from esl_linear._checks import listing, warn
from esl_linear._covariance.sandwich import Sandwich
from esl_linear._data.predictors import plain_column
from esl_linear._estimation.fit import Fit, PointFit
from esl_linear._wording.rank import aliased_warnings

F = TypeVar("F", bound=Fit)


def with_warnings(fit: F) -> F:
    """The fit, after one warning about anything that it could not estimate.

    That the clusters' own dummies have no tests is no surprise, so only the summary says it.
    """
    design, surprising = fit.sample.design, None
    if clusters := fit.covariance.cluster_columns:
        own = {
            n for n, v in design.formula.variables.items() if plain_column(design, v) in clusters
        }
        terms = (columns for term, columns in design.terms.items() if own.isdisjoint(term))
        surprising = {design.labels[j] for columns in terms for j in columns} if own else None
    if warnings := fit_warnings(fit, None if fit.estimate.null.size else surprising):
        warn(" ".join(warnings))
    return fit


def fit_warnings(fit: PointFit, shown: Collection[str] | None = None) -> list[str]:
    """Why some figures are NaN: of all the coefficients, or of those ``shown``."""
    involved = (fit.sample.design.labels[j] for j in np.flatnonzero(fit.estimate.null.any(axis=1)))
    aliased = (
        aliased_warnings(fit) if any(shown is None or name in shown for name in involved) else []
    )
    return [*aliased, *_perfect(fit), *(_lost_errors(fit, shown) if isinstance(fit, Fit) else ())]


def _lost_errors(fit: Fit, shown: Collection[str] | None) -> list[str]:
    covariance, estimate, design = fit.covariance, fit.estimate, fit.sample.design
    if not isinstance(covariance, Sandwich) or estimate.perfect:
        return []
    lost = np.isnan(covariance.of_params(estimate)) & ~np.isnan(estimate.params)
    unseen = covariance.unknown(estimate.directions)
    cause = "its robust variance is zero, as when the rows that determine it have no residual."
    if len(covariance.cluster_columns) == 2:
        cause = "its two-way variance is negative or zero. Leave out cov_type, and none is."
    warnings = []
    for own, why in ((unseen, covariance.why_unseen), (~unseen, cause)):
        names = (design.labels[j] for j in design.columns if lost[j] and own[j])
        if named := listing((name for name in names if shown is None or name in shown), 5):
            warnings.append(f"The standard error of {named} is NaN: {why}")
    return warnings


def constant_response(fit: PointFit) -> list[str]:
    """The one warning that a method without inference shares with the others."""
    return [] if fit.tss else [_no_residuals("The response is constant")]


def _perfect(fit: PointFit) -> list[str]:
    if not fit.estimate.perfect:
        return []
    if fit.df_resid <= 0:
        return [
            f"The model has as many coefficients as rows ({fit.nobs:,}), so it fits exactly and "
            "has no standard errors or p-values. Use fewer terms, more rows, or ridge."
        ]
    return constant_response(fit) or [_no_residuals("The fit is perfect")]


def _no_residuals(cause: str) -> str:
    return (
        f"{cause}: the residuals are no more than rounding error, so there are no p-values. "
        "Check that the response is the right column, and is not computed from the predictors."
    )
