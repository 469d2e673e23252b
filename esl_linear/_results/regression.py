"""What some methods' results add: a likelihood and a hat matrix, or absorbed fixed effects."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property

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
    """The results of a method whose fitted values are linear in the response: ŷ = Hy.

    It is what ``OLSResults`` and ``RidgeResults`` share.
    """

    @property
    def llf(self) -> float:
        """The Gaussian log-likelihood, −(N/2)(log(2π RSS / N) + 1) + ½ Σ log w."""
        return float(criteria.log_likelihood(self._fit.sample, self._fit.estimate))

    @property
    def aic(self) -> float:
        """Akaike's information criterion. Lower is better, among models of the same rows.

        It is −2·llf + 2k, where k is the number of coefficients, or for ridge their effective
        number.
        """
        return float(criteria.aic(self._fit.sample, self._fit.estimate))

    @property
    def aicc(self) -> float:
        """AIC with its correction for small samples, AIC + 2k(k + 1) / (N − k − 1)."""
        return float(criteria.aicc(self._fit.sample, self._fit.estimate))

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, −2·llf + k·log N. Lower is better."""
        return float(criteria.bic(self._fit.sample, self._fit.estimate))

    @property
    def leverage(self) -> pd.Series:
        """The leverage of each row used: how strongly its response pulls its own fitted value.

        It is the diagonal of the hat matrix.
        """
        return self._by_row(self._leverage, "leverage")

    def hat_matrix(self, rows: Iterable[Hashable] | None = None) -> pd.DataFrame:
        """Give the hat matrix H, which turns the responses into the fitted values: ŷ = Hy.

        Parameters
        ----------
        rows : list of index labels, optional
            Give only this block. The limit is 10,000 rows.

        Returns
        -------
        DataFrame
            H, labelled by row. In least squares H = X(XᵀWX)⁻¹XᵀW.
        """
        return hat_block(self._fit, rows)

    def resid_cov(self, rows: Iterable[Hashable] | None = None) -> pd.DataFrame:
        """Give the covariance matrix of the residuals.

        Parameters
        ----------
        rows : list of index labels, optional
            Give only this block. The limit is 10,000 rows.

        Returns
        -------
        DataFrame
            σ̂²(I − H)W⁻¹(I − H)ᵀ, which for unweighted least squares is σ̂²(I − H).
        """
        return residual_covariance(self._fit, rows)

    @cached_property
    def _leverage(self) -> Array:
        """The leverage of each row used, as an array."""
        return self._fit.scores.leverages(self._table("leverage"))

    def _facts(self) -> list[list[Fact]]:
        """Return the figures at the top of the summary, with the likelihood, AIC and BIC added."""
        if self._design.formula.strata:
            return super()._facts()
        scores = {"Log-likelihood": self.llf, "AIC": self.aic, "BIC": self.bic}
        return [*super()._facts(), [(n, numbers.criterion(value)) for n, value in scores.items()]]


# What the results of a method that can absorb factors have.


class AbsorbingResults(InferenceResults):
    """The results of a method that can absorb fixed effects, as in ``y ~ x | firm``."""

    @property
    def rsquared_within(self) -> float:
        """The share that the predictors explain of the variation that fixed effects leave.

        It is 1 − RSS / RSS₀, where RSS₀ is from the fixed effects alone.
        """
        if not self._design.absorbed:
            raise AttributeError(
                "rsquared_within needs absorbed factors, as in 'y ~ x | firm'. Use rsquared."
            )
        return self._fit.rsquared_within

    def fixed_effects(self) -> dict[str, pd.Series]:
        """Give the estimated fixed effect of each level of each absorbed factor.

        Only sums and some differences are determined. So the first factor has the intercept, and
        each later one is 0 at its first level in each part of the data that it and the first
        factor connect. Compare levels only within one part.

        Returns
        -------
        dict of Series
            For each factor, its levels' effects. A fitted value is xᵀβ̂ plus the row's effects.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("body_mass_g ~ bill_depth_mm | species", datasets.load("penguins")).fit()
        >>> fit.fixed_effects()["species"].round().to_dict()
        {'Adelie': -1007.0, 'Chinstrap': -994.0, 'Gentoo': 1231.0}
        """
        design = self._design
        estimate = self._fit.estimate
        if (within := design.level_effects) is None:
            raise EslLinearError(
                "The fit absorbs no factor. Write fixed effects as in 'y ~ x | firm + year'. "
                "The coefficients of dummy variables are in params."
            )
        within.require_effects("fixed_effects()")
        effects = within.of(estimate.residual_coef)
        effects = within.normalised(effects, estimate.params[0])
        return {
            factor.name: pd.Series(values, factor.levels.copy(), name=factor.name)
            for factor, values in zip(design.absorbed, effects)
        }
