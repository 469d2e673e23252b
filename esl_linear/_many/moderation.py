"""Empirical Bayes variances: each is drawn towards a prior that is learned from them all."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from esl_linear._types import Array
from esl_linear.errors import EslLinearError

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
