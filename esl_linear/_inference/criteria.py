"""Measures of fit that allow for complexity, of one model or of each on a path."""

import math

import numpy as np

from esl_linear._data.sample import Sample
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.family import Candidates
from esl_linear._linalg.moments import quotient
from esl_linear._types import Array

Models = Estimate | Candidates


def log_likelihood(sample: Sample, models: Models) -> Array:
    """Return the normal log-likelihood, −(N/2)(log(2π RSS / N) + 1) + ½ Σ log w."""
    n = math.nan if sample.design.formula.strata else sample.moments.nobs  # it has one variance
    with np.errstate(divide="ignore"):
        return (sample.counts.log_weights - n * (np.log(2 * math.pi * models.rss / n) + 1)) / 2


def aic(sample: Sample, models: Models) -> Array:
    """Return Akaike's information criterion, −2·llf + 2·tr H."""
    return -2 * log_likelihood(sample, models) + models.trace * 2


def aicc(sample: Sample, models: Models) -> Array:
    """Return AIC with its small-sample correction, 2k(k + 1) / (N − k − 1) for k = tr H."""
    return aic(sample, models) + quotient(
        2 * models.trace * (models.trace + 1), models.df_resid - 1
    )


def bic(sample: Sample, models: Models) -> Array:
    """Return Schwarz's Bayesian information criterion, −2·llf + log N · tr H."""
    return -2 * log_likelihood(sample, models) + models.trace * math.log(sample.moments.nobs)


def gcv(sample: Sample, models: Models) -> Array:
    """Return the generalised cross-validation error, N·RSS / (N − tr H)²."""
    return sample.moments.nobs * quotient(quotient(models.rss, models.df_resid), models.df_resid)


def mallows_cp(sample: Sample, models: Models, variance: float) -> Array | float:
    """Return Mallows's Cp, RSS / σ̂² − N + 2·tr H, for the full model's ``variance`` σ̂²."""
    return models.rss / variance - sample.moments.nobs + 2 * models.trace


def rsquared_adj(sample: Sample, models: Models, tss: float) -> Array:
    """Return adjusted R², 1 − σ̂² / (TSS / (N − 1)), with N for N − 1 if there is no constant."""
    df_total = sample.moments.nobs - sample.has_constant
    return 1 - quotient(quotient(models.rss, models.df_resid) * df_total, tss)


def price_of(select: str | None, nobs: int) -> float:
    """Return what AIC, or else BIC, charges for one coefficient, in units of log RSS."""
    return (2 if select == "aic" else math.log(nobs)) / nobs
