"""The results of a linear smoother: its likelihood and its hat matrix."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import pandas as pd

from esl_linear._diagnostics.hat import hat_block, residual_covariance
from esl_linear._estimation import criteria
from esl_linear._report import numbers
from esl_linear._report.document import Fact
from esl_linear._types import Array
from esl_linear.results._inference import InferenceResults


class RegressionResults(InferenceResults):
    """A fit that is linear in the response, ŷ = Hy.

    It is what ``OLSResults`` and ``RidgeResults`` share.
    """

    @property
    def llf(self) -> float:
        """The Gaussian log-likelihood, −(N/2)(log(2π RSS / N) + 1) + ½ Σ log w."""
        return float(criteria.log_likelihood(self._fit.sample, self._fit.estimate))

    @property
    def aic(self) -> float:
        """−2·llf + 2·tr H."""
        return float(criteria.aic(self._fit.sample, self._fit.estimate))

    @property
    def aicc(self) -> float:
        """AIC + 2k(k + 1) / (N − k − 1) with k = tr H: its correction for small samples."""
        return float(criteria.aicc(self._fit.sample, self._fit.estimate))

    @property
    def bic(self) -> float:
        """−2·llf + log N · tr H."""
        return float(criteria.bic(self._fit.sample, self._fit.estimate))

    @property
    def leverage(self) -> pd.Series:
        """The diagonal of the hat matrix, for each row used."""
        return self._by_row(self._leverage, "leverage")

    def hat_matrix(self, rows: Any = None) -> pd.DataFrame:
        """H, with ŷ = Hy. In least squares H = X(XᵀWX)⁻¹XᵀW.

        Parameters
        ----------
        rows : list of index labels, optional
            Give only this block. The limit is 10,000 rows.
        """
        return hat_block(self._fit, rows)

    def resid_cov(self, rows: Any = None) -> pd.DataFrame:
        """Var(ε̂) = σ̂²(I − H)W⁻¹(I − H)ᵀ, which for plain least squares is σ̂²(I − H).

        Parameters
        ----------
        rows : list of index labels, optional
            Give only this block. The limit is 10,000 rows.
        """
        return residual_covariance(self._fit, rows)

    @cached_property
    def _leverage(self) -> Array:
        return self._fit.scores.leverages(self._table("leverage"))

    def _facts(self) -> list[list[Fact]]:
        if self._design.formula.strata:
            return super()._facts()
        scores = {"Log-likelihood": self.llf, "AIC": self.aic, "BIC": self.bic}
        return [*super()._facts(), [(n, numbers.criterion(value)) for n, value in scores.items()]]
