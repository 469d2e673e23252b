"""Tests that use many fits together: moderated variances, and Pillai's multivariate test."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from esl_linear._checks import counted
from esl_linear._data.table import Table
from esl_linear._inference.covariance.base import f_pvalue
from esl_linear._inference.terms import term_columns
from esl_linear._linalg.least_squares import working_origin
from esl_linear._linalg.triangle import Triangle, noise_of
from esl_linear._methods.many.responses import ByResponse
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# Empirical Bayes variances: each is drawn towards a prior that is learned from them all.

_FLOOR = 1e-5  # of the median variance, so that one of 0 has a logarithm


class VariancePrior(NamedTuple):
    """A scaled inverse χ² distribution, as in Smyth (2004) and limma."""

    variance: float
    df: float

    @classmethod
    def of(cls, variances: Array, df: Array) -> VariancePrior:
        """Match the mean and the variance of the log variances."""
        variances, half = variances[df > 0], df[df > 0] / 2
        if len(variances) < 3 or not np.median(variances) > 0:
            raise EslLinearError(
                "moderated=True needs three or more responses with residual degrees of freedom, "
                "and most must vary. Leave out the constant ones."
            )
        variances = np.maximum(variances, _FLOOR * np.median(variances))
        logs = np.log(variances) - special.digamma(half) + np.log(half)
        excess = logs.var(ddof=1) - special.polygamma(1, half).mean()
        if excess <= 0:  # they differ by no more than chance
            return cls(float(variances.mean()), math.inf)
        from scipy.optimize import brentq  # slow to import, and seldom needed

        ends = 1 / excess, 1 + 1 / excess + excess**-0.5
        prior = brentq(lambda x: special.polygamma(1, x) - excess, *ends, xtol=1e-14)
        return cls(float(np.exp(logs.mean() + special.digamma(prior)) / prior), 2 * prior)

    def posterior(self, variances: Array, df: Array) -> tuple[Array, Array]:
        """The moderated variances, and their df, which never pass those of all the fits."""
        share = df / (df + self.df)
        moderated = share * np.nan_to_num(variances) + (1 - share) * self.variance
        return moderated, np.minimum(df + self.df, np.nansum(df))


# Pillai's test that a term explains nothing in any of several responses.


def pillai_tests(batch: ByResponse) -> tuple[Mapping[str, tuple[float, ...]], int]:
    """For each term: its df, V = tr H(H + E)⁻¹, F, both its df and the p-value. Also N.

    Each term is tested after those that do not contain it, on the rows that have every response.
    """
    count, design = len(batch.keys), batch.sample.design
    _require_rows(count, batch.pooled.df_resid - batch.survey[1].max())
    names = [f"response {j}" for j in range(count)]
    joint = replace(batch.sample, design=design.pooled.with_columns(names))
    moments = joint.part(partial(_with_responses, batch.detached, names), batch.reads).moments
    moments = moments.about(working_origin(moments, design.constant))
    responses = np.arange(count) + design.width - 1
    start = Triangle(moments.r, noise_of(moments))
    full, terms, tests = start.copy(), term_columns(design), {}
    df_resid = moments.nobs - full.extend(design.regressors) - moments.absorbed_df
    errors = full.residual[:, responses].copy()
    _require_rows(count, df_resid)
    if full.extend(responses) < count:
        raise EslLinearError(
            "One response is a combination of the others and the predictors, as a total is. Leave "
            "it out of manova."
        )
    for term, columns in terms.items():
        triangle = start.copy()
        others = (own for other, own in terms.items() if not set(term) <= set(other))
        triangle.extend([*design.intercept_columns, *(j for own in others for j in own)])
        if df := triangle.extend(columns):
            effects = triangle.explained[-df:, responses]
            trace = float(np.square(np.linalg.qr(np.vstack([effects, errors]))[0][:df]).sum())
            least = min(df, count)
            df_num, df_denom = df * count, least * (df_resid - count + least)
            fvalue = df_denom / df_num * trace / (least - trace)
            pvalue = float(f_pvalue(fvalue, df_num, df_denom))
            tests[":".join(term)] = df, trace, fvalue, df_num, df_denom, pvalue
    return tests, moments.nobs


def _require_rows(count: int, df_resid: float) -> None:
    if count > df_resid:
        raise EslLinearError(
            f"manova needs as many residual degrees of freedom as responses, and has {df_resid:g} "
            f"for {counted(count, 'response')}. Test fewer, or use table(term)."
        )


def _with_responses(batch: ByResponse, names: list[str], table: Table) -> Table:
    y = batch.values(replace(table, rows=None), np.arange(len(names)))
    table = replace(table, values={**table.values, **dict(zip(names, y))})
    return batch.without(table, table.used(np.isnan(y.sum(axis=0))))
