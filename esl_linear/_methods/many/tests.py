"""Tests that use many responses together: moderated variances, and Pillai's multivariate test."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from esl_linear._checks import counted
from esl_linear._data.table import Table
from esl_linear._inference.covariance.base import Covariance, f_pvalue
from esl_linear._inference.terms import term_columns
from esl_linear._linalg.least_squares import working_origin
from esl_linear._linalg.triangle import Triangle, noise_of
from esl_linear._methods.many.responses import ByResponse
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_VARIANCE_FLOOR = 1e-5  # of the median variance, so that a variance of 0 has a logarithm


class VariancePrior(NamedTuple):
    """The scaled inverse χ² distribution of the responses' variances (Smyth 2004, as in limma)."""

    variance: float
    df: float

    @classmethod
    def of(cls, variances: Array, df: Array) -> VariancePrior:
        """Return the prior that matches the mean and the variance of the log variances."""
        variances = variances[df > 0]
        half_df = df[df > 0] / 2
        if len(variances) < 3 or not np.median(variances) > 0:
            raise EslLinearError(
                "moderated=True needs three or more responses with residual degrees of freedom, "
                "and most of them must vary. Leave out the constant ones."
            )
        variances = np.maximum(variances, _VARIANCE_FLOOR * np.median(variances))
        # The log of a χ² over its df has the mean ψ(df/2) − log(df/2) and the variance ψ′(df/2).
        logs = np.log(variances) - special.digamma(half_df) + np.log(half_df)
        excess = logs.var(ddof=1) - special.polygamma(1, half_df).mean()
        if excess <= 0:  # the variances differ by no more than chance
            return cls(float(variances.mean()), math.inf)
        from scipy.optimize import brentq  # slow to import, and seldom needed

        bracket = (1 / excess, 1 + 1 / excess + excess**-0.5)  # since 1/x < ψ′(x) < 1/x + 1/x²
        half = brentq(lambda x: special.polygamma(1, x) - excess, *bracket, xtol=1e-14)
        return cls(float(np.exp(logs.mean() + special.digamma(half)) / half), 2 * half)

    def posterior(self, variances: Array, df: Array) -> tuple[Array, Array]:
        """Return the moderated variances, and their df, which are at most those of all the fits."""
        share = df / (df + self.df)
        moderated = share * np.nan_to_num(variances) + (1 - share) * self.variance
        return moderated, np.minimum(df + self.df, np.nansum(df))


@dataclass(frozen=True, kw_only=True)
class Moderated(Covariance):
    """The classical covariance of one response, with its moderated variance in place of σ̂²."""

    @property
    def description(self) -> str:
        """The covariance in words, to follow "The covariance is"."""
        return "classical, with a moderated variance"

    @property
    def reminder(self) -> str:
        """What every table of tests must say of how they were made."""
        return (
            "The standard errors and tests are moderated: the residual variance is drawn towards "
            "those of the other responses (empirical Bayes)."
        )


class PillaiTest(NamedTuple):
    """The test that one term explains nothing in any response."""

    df: int
    trace: float  # V = tr H(H + E)⁻¹, for the term's sums of products H and the residuals' E
    fvalue: float
    df_num: int
    df_denom: float
    pvalue: float


def pillai_tests(batch: ByResponse) -> tuple[dict[str, PillaiTest], int]:
    """Return Pillai's test of each term, and the number of rows that have every response.

    Each term is tested after those that do not contain it, on those rows.
    """
    count = len(batch.keys)
    design = batch.sample.design
    _require_enough_rows(count, batch.pooled.df_resid - batch.survey.missing_counts.max())
    names = [f"response {j}" for j in range(count)]
    joint = replace(batch.sample, design=design.pooled.with_columns(names))
    add_responses = partial(_with_responses, batch.detached, names)
    moments = joint.part(add_responses, batch.extra_columns).moments
    moments = moments.about(working_origin(moments, design.constant))
    responses = np.arange(count) + design.width - 1
    empty = Triangle(moments.r, noise_of(moments))
    full = empty.copy()
    df_resid = moments.nobs - full.extend(design.regressors) - moments.absorbed_df
    errors = full.residual[:, responses].copy()
    _require_enough_rows(count, df_resid)
    if full.extend(responses) < count:
        raise EslLinearError(
            "One response is a combination of the others and the predictors, as a total is. Leave "
            "it out of manova."
        )
    terms = term_columns(design)
    tests = {}
    for term, columns in terms.items():
        earlier = [j for other in terms if not set(term) <= set(other) for j in terms[other]]
        triangle = empty.copy()
        triangle.extend([*design.intercept_columns, *earlier])
        if df := triangle.extend(columns):
            effects = triangle.explained[-df:, responses]
            tests[":".join(term)] = _pillai_test(effects, errors, df_resid)
    return tests, moments.nobs


def _pillai_test(effects: Array, errors: Array, df_resid: float) -> PillaiTest:
    """Return the test for H = effectsᵀeffects and E = errorsᵀerrors, with its usual F."""
    df, count = effects.shape
    # The trace is the sum of the effects' leverages when they are stacked above the errors.
    trace = float(np.square(np.linalg.qr(np.vstack([effects, errors]))[0][:df]).sum())
    rank = min(df, count)
    df_num = df * count
    df_denom = rank * (df_resid - count + rank)
    fvalue = df_denom / df_num * trace / (rank - trace)
    pvalue = float(f_pvalue(fvalue, df_num, df_denom))
    return PillaiTest(df, trace, fvalue, df_num, df_denom, pvalue)


def _require_enough_rows(count: int, df_resid: float) -> None:
    """Raise unless the residuals can estimate the covariance matrix of so many responses."""
    if count > df_resid:
        raise EslLinearError(
            f"manova needs as many residual degrees of freedom as responses, and has {df_resid:g} "
            f"for {counted(count, 'response')}. Test fewer, or use table(term)."
        )


def _with_responses(batch: ByResponse, names: list[str], table: Table) -> Table:
    """Return a chunk's rows that have every response, with the responses under these names."""
    y = batch.values(replace(table, rows=None), np.arange(len(names)))
    table = table.with_values(dict(zip(names, y)))
    return batch.drop_rows(table, table.used(np.isnan(y.sum(axis=0))))
