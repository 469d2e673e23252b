"""The sentences under a summary, some of which are also warnings."""

from __future__ import annotations

import numpy as np

from esl_linear._checks import counted, listing, warn
from esl_linear._inference.fit import Fit
from esl_linear._linalg.moments import column_norms
from esl_linear._report import numbers

_MOST_NAMED = 5


def announced(fit: Fit) -> Fit:
    """The fit, after one warning about anything that it could not estimate."""
    if doubts := fit_doubts(fit):
        warn(" ".join(doubts))
    return fit


def fit_doubts(fit: Fit) -> list[str]:
    """Why some figures are NaN."""
    return [*_aliased(fit), *_perfect(fit), *fit.covariance.doubts]


def _aliased(fit: Fit) -> list[str]:
    estimate, labels = fit.estimate, fit.sample.design.labels
    aliased = np.flatnonzero(np.isnan(estimate.params))
    if not len(aliased):
        return []
    reasons = []
    for j in aliased[:_MOST_NAMED]:
        null = estimate.null[:, [int(estimate.null[j].argmax())]]
        relation = estimate.in_data_units(null)[:, 0]
        rounding = 1e-12 * (np.abs(estimate.origin[:-1]) @ np.abs(null)) * estimate.constant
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


def _perfect(fit: Fit) -> list[str]:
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


def data_notes(fit: Fit) -> list[str]:
    """Which rows were left out, and how columns were read."""
    sample, notes = fit.sample, []
    counts = sample.counts
    if incomplete := counts.total - counts.used - counts.zero_weight:
        worst = sorted(counts.missing.items(), key=lambda item: -item[1])
        where = ", ".join(f"{name}: {count:,}" for name, count in worst[:_MOST_NAMED])
        where += ", ..." * (len(worst) > _MOST_NAMED)
        notes.append(f"Dropped {counted(incomplete, 'row')} with missing values ({where}).")
    if counts.zero_weight:
        notes.append(f"Dropped {counted(counts.zero_weight, 'row')} of weight zero.")
    for kind, unit in (("date", "days since 1970-01-01"), ("duration", "days")):
        if names := [name for name, e in sample.design.encodings.items() if e.kind == kind]:
            notes.append(f"Measured in {unit}: {listing(names)}.")
    if not fit.centred:
        notes.append(
            "The model has no constant, so R-squared is about zero, not the mean, and cannot be "
            "compared with that of a model with one."
        )
    return [*notes, *sample.warnings]


def reference_note(fit: Fit, tested: bool = True) -> str:
    """The reference distribution and the covariance."""
    covariance = fit.covariance
    if fit.df_resid <= 0:
        return "No degrees of freedom are left for estimating the variance."
    df = f"{numbers.count(covariance.df).text} degree{'s' * (covariance.df != 1)}"
    distribution = f"t with {df} of freedom" if covariance.use_t else "the normal curve"
    subject = "P-values and intervals" if tested else "Intervals"
    return f"{subject} use {distribution}. The covariance is {covariance.description}."


def assumption_notes(fit: Fit) -> list[str]:
    """Strong signs that the model's assumptions fail. Mild ones would be noise."""
    shape, notes = fit.shape, []
    if shape.normality_pvalue < 0.001 and (abs(shape.skew) > 0.3 or shape.kurtosis > 3.6):
        notes.append(
            "The residuals are skewed or heavy-tailed, so distrust prediction intervals, and "
            "p-values in a small sample. Look for outliers"
            + (" in resid." if fit.shrunken else " with plot_diagnostics().")
        )
    drift = abs(shape.durbin_watson - 2)
    if drift > max(0.2, 8 / fit.nobs**0.5) and fit.covariance.kind not in ("HAC", "cluster"):
        notes.append(
            "Neighbouring residuals are correlated. If the rows are in order of time or group, "
            "distrust the standard errors"
            + ("." if fit.shrunken else ", and consider cov_type='HAC' or 'cluster'.")
        )
    return notes + _collinear(fit)


def _collinear(fit: Fit) -> list[str]:
    if fit.shrunken or not fit.sample.design.constant:
        return []
    inflation = column_norms(fit.estimate.root.T * fit.sample.moments.spreads[:-1]) ** 2
    inflation[list(fit.sample.design.constant)] = 0
    if not (high := np.flatnonzero(inflation > 100)).size:
        return []
    names = listing((fit.sample.design.labels[j] for j in high), _MOST_NAMED)
    return [
        f"Nearly collinear columns: {names} (variance inflation up to {inflation.max():,.0f}). "
        "Their separate coefficients are poorly determined; see vif()."
    ]
