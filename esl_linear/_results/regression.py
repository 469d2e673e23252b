"""What some methods' results add: a likelihood and a hat matrix, or absorbed fixed effects."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import pandas as pd

from esl_linear._inference import criteria
from esl_linear._inference.hat import hat_block, residual_covariance
from esl_linear._report import numbers
from esl_linear._report.document import Fact
from esl_linear._results.inference import InferenceResults
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# The results of a linear smoother: its likelihood and its hat matrix.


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


# What the results of a method that can absorb factors have.


class AbsorbingResults(InferenceResults):
    """A fit whose formula may have factors after a bar."""

    @property
    def rsquared_within(self) -> float:
        """1 − RSS / RSS₀, with RSS₀ from the absorbed factors alone; only if there are some."""
        if not self._design.absorbed:
            raise AttributeError(
                "rsquared_within needs absorbed factors, as in 'y ~ x | firm'. Use rsquared."
            )
        return self._fit.rsquared_within

    def fixed_effects(self) -> dict[str, pd.Series]:
        """The effect of each level of each absorbed factor, so that ŷ = xᵀβ̂ + their sum.

        Only sums and some differences are determined. So the first factor has the intercept, and
        each later one is 0 at its first level in each part of the data that it and the first
        factor connect. Compare levels only within one part.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("body_mass_g ~ bill_depth_mm | species", datasets.load("penguins")).fit()
        >>> fit.fixed_effects()["species"].round().to_dict()
        {'Adelie': -1007.0, 'Chinstrap': -994.0, 'Gentoo': 1231.0}
        """
        design, estimate = self._design, self._fit.estimate
        if (within := design.level_effects) is None:
            raise EslLinearError(
                "The fit absorbs no factor. Name some after a bar, as in 'y ~ x | firm + year'; "
                "the coefficients of dummies are in params."
            )
        within.require_effects("fixed_effects()")
        effects = within.of(estimate.residual_coef)
        effects = within.normalised(effects, estimate.params[0])
        return {
            factor.name: pd.Series(own, factor.levels.copy(), name=factor.name)
            for factor, own in zip(design.absorbed, effects)
        }
