"""Why some figures of a fit are NaN: said as a warning, and again under its summary."""

import numpy as np

from esl_linear._checks import counted, listing, warn
from esl_linear._inference.fit import Fit, PointFit

_MOST_NAMED = 5
_CANCELLED = 1e-12  # what rounding leaves of the intercept's share when the origins cancel


def announced(fit: Fit) -> Fit:
    """The fit, after one warning about anything that it could not estimate."""
    if warnings := fit_warnings(fit):
        warn(" ".join(warnings))
    return fit


def fit_warnings(fit: PointFit) -> list[str]:
    """Why some figures are NaN."""
    robust = isinstance(fit, Fit) and [*_full_leverage(fit), *_lost_variances(fit)]
    return [*_aliased(fit), *_perfect(fit), *(robust or ())]


def _full_leverage(fit: Fit) -> list[str]:
    covariance = fit.covariance
    if (found := covariance.full_leverage) is None:
        return []
    return [
        f"The fit passes through {counted(found.rows, 'row')} of leverage 1, first "
        f"{found.first_row}, whose variance no residual shows. So the {covariance.kind} standard "
        f"error of {found.coefficients} is {'too small' if covariance.undefined is None else 'NaN'}"
        ". Merge rare levels, or drop those rows."
    ]


def _lost_variances(fit: Fit) -> list[str]:
    covariance, estimate = fit.covariance, fit.estimate
    if not covariance.robust or estimate.perfect:
        return []
    lost = np.isnan(covariance.of_params(estimate)) & ~np.isnan(estimate.params)
    lost &= ~covariance.unknown(estimate.in_data_units(estimate.root))
    names = listing(fit.sample.design.labels[j] for j in np.flatnonzero(lost))
    return [
        f"The robust variance of {names} is negative or zero, so its standard error is NaN. This "
        "comes of too few clusters, or of a coefficient that one cluster or row determines alone. "
        "Use more or finer clusters, or another cov_type."
    ] * bool(names)


def _aliased(fit: PointFit) -> list[str]:
    estimate, labels = fit.estimate, fit.sample.design.labels
    aliased = estimate.aliased
    if not len(aliased):
        return []
    reasons = []
    for j in aliased[:_MOST_NAMED]:
        null = estimate.null[:, [int(estimate.null[j].argmax())]]
        relation = estimate.in_data_units(null)[:, 0]
        rounding = _CANCELLED * (np.abs(estimate.origin[:-1]) @ np.abs(null)) * estimate.constant
        relation[np.abs(relation) <= rounding] = 0
        others = [labels[i] for i in np.flatnonzero(relation) if i != j]
        reason = f"is a combination of {listing(others)}" if others else "is 0 in every row used"
        reasons.append(f"{labels[j]!r} {'is constant' if others == ['Intercept'] else reason}")
    if len(aliased) > _MOST_NAMED:
        reasons.append(f"and {len(aliased) - _MOST_NAMED:,} more, listed in .aliased")
    return [
        f"Aliased: {'; '.join(reasons)}. An aliased coefficient cannot be estimated and is NaN, "
        "and the others are as if its column were removed. Remove it from the formula."
    ]


def _perfect(fit: PointFit) -> list[str]:
    if not fit.estimate.perfect:
        return []
    if fit.df_resid <= 0:
        return [
            f"The model has as many coefficients as rows ({fit.nobs:,}), so it fits exactly and "
            "has no standard errors or p-values. Use fewer terms, more rows, or ridge."
        ]
    cause = "The fit is perfect" if fit.tss else "The response is constant"
    return [
        f"{cause}: the residuals are no more than rounding error, so there are no p-values. "
        "Check that the response is the right column, and is not computed from the predictors."
    ]
