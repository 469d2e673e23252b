"""Why some figures of a fit are NaN: said as a warning, and again under its summary."""

import numpy as np

from esl_linear._checks import counted, listing, warn
from esl_linear._covariance.clustered import Clustered
from esl_linear._covariance.heteroscedastic import Heteroscedastic
from esl_linear._covariance.sandwich import Sandwich
from esl_linear._data.predictors import plain_column
from esl_linear._estimation.fit import Fit, PointFit
from esl_linear._types import Array
from esl_linear._wording.rank import aliased_warnings


def with_warnings(fit: Fit) -> Fit:
    """The fit, after one warning about anything that it could not estimate."""
    if warnings := fit_warnings(fit):
        warn(" ".join(warnings))
    return fit


def fit_warnings(fit: PointFit) -> list[str]:
    """Why some figures are NaN."""
    robust = isinstance(fit, Fit) and [*_full_leverage(fit), *_lost_variances(fit)]
    return [
        *(aliased_warnings(fit) if fit.estimate.null.size else ()),
        *_perfect(fit),
        *(robust or ()),
    ]


def _full_leverage(fit: Fit) -> list[str]:
    covariance = fit.covariance
    if not isinstance(covariance, Heteroscedastic) or (found := covariance.full_leverage) is None:
        return []
    return [
        f"The fit passes through {counted(found.rows, 'row')} of leverage 1, "
        f"whose variance no residual shows. So the {covariance.kind} standard "
        f"error of {found.coefficients} is {'too small' if covariance.undefined is None else 'NaN'}"
        ". Do not test what those rows determine; the other standard errors hold."
    ]


def _lost(fit: Fit) -> Array:
    """Whether each coefficient's robust variance is negative, or only rounding error."""
    covariance, estimate = fit.covariance, fit.estimate
    assert isinstance(covariance, Sandwich)
    lost = np.isnan(covariance.of_params(estimate)) & ~np.isnan(estimate.params)
    lost[0] &= 0 in fit.sample.design.columns
    return lost & ~covariance.unknown(estimate.directions)


def _lost_variances(fit: Fit) -> list[str]:
    covariance, design = fit.covariance, fit.sample.design
    if not covariance.robust or fit.estimate.perfect:
        return []
    lost = _lost(fit)
    if not lost[design.columns].all():  # the clusters' own dummies have a note instead
        for name in clustering_factors(fit):
            lost[_dummies(fit, name)] = False
    names = listing(design.labels[j] for j in np.flatnonzero(lost))
    cause = "the rows that determine it have no residual"
    if covariance.cluster_columns:
        cause = "single clusters determine it, as they do their own dummies"
        cause += ", or two-way clusters are few" if len(covariance.cluster_columns) == 2 else ""
    return (
        [
            f"The robust variance of {names} is negative or zero, so its standard error is NaN. "
            f"This happens when {cause}. These data cannot test such a coefficient with this covariance."
        ]
        if names
        else []
    )


def clustered_dummy_notes(fit: Fit) -> list[str]:
    """A cluster's own dummy leaves its residuals no sum, so they cannot show its variance."""
    design = fit.sample.design
    notes, variables = [], design.formula.variables
    for name in clustering_factors(fit):
        notes.append(
            f"The levels of {name} are the clusters, so the standard errors of its coefficients "
            "and of the intercept are far too small. Read only the other coefficients."
        )
        if type(fit.covariance) is Clustered and fit.covariance.corrected:
            notes[-1] += (
                " Their errors are somewhat too large, as the dummies count in N - k: to avoid "
                "that, absorb the factor after a bar, as in "
                f"y ~ x | {plain_column(design, variables[name])}."
            )
        lost = _lost(fit)
        if names := listing(fit.sample.design.labels[j] for j in _dummies(fit, name) if lost[j]):
            notes.append(f"The clusters leave no variance for {names}, so those are NaN.")
    return notes


def _dummies(fit: Fit, name: str) -> list[int]:
    """The columns of a factor, with the intercept."""
    design = fit.sample.design
    return [*design.intercept_columns, *design.terms.get((name,), [])]


def clustering_factors(fit: Fit) -> list[str]:
    """The factors whose levels are the clusters."""
    design, clusters = fit.sample.design, fit.covariance.cluster_columns
    return [
        name
        for name, variable in design.formula.variables.items()
        if clusters and design.encodings[name].kind == "factor"
        if plain_column(design, variable) in clusters
    ]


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
