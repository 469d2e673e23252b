"""statsmodels' names for what least squares has. Nothing else in the library needs them."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from esl_linear._checks import check_flag
from esl_linear._inference.contrasts import joint_test
from esl_linear._inference.covariance.base import classical
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.fit import Fit, least_squares_fit
from esl_linear._inference.nesting import compare
from esl_linear._linalg.moments import quotient
from esl_linear._results.answers import ChiSquareTest, FTest
from esl_linear._results.base import Results, check_results
from esl_linear._results.inference import InferenceResults
from esl_linear._results.model import Model
from esl_linear._results.warnings import with_warnings
from esl_linear._types import Array, Constraints, CovType
from esl_linear.errors import EslLinearError

_MODEL_INSTEAD = {
    "fit_regularized": "Use ridge(formula, data) or lasso(formula, data), which choose a penalty.",
    "data": "Use model.exog, model.endog, model.exog_names and model.formula, or make the model "
    "with esl_linear.api.",
}
_RESULTS_INSTEAD = {
    "summary2": "Use summary(), or coef_table() for the coefficients as a DataFrame.",
    "t_test_pairwise": "Use marginal_means(factor).compare().",
    "wald_test_terms": "Use anova(fit, typ=3), or typ=2.",
}


class StatsmodelsModel(Model):
    """What scripts written for statsmodels read from a least-squares model."""

    @property
    def weights(self) -> Array:
        """The weight of each row used; ones if there are no weights."""
        return np.array(self._sample.source.table("weights").precisions, float)

    @property
    def k_constant(self) -> int:
        """1 if some combination of the columns is constant, and otherwise 0."""
        return int(self._sample.has_constant)

    @property
    def df_model(self) -> float:
        """The number of independent coefficients, without the constant."""
        return self._sample.moments.nobs - self.df_resid - self.k_constant

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom: N less the rank of the design."""
        return least_squares_fit(self._sample).df_resid

    def _advice_about(self, name: str) -> str:
        """Return a sentence on what to use in place of a name from statsmodels, or a wrong one."""
        return _MODEL_INSTEAD.get(name) or super()._advice_about(name)


def _robust_se(kind: CovType) -> property:
    """Return the property that gives one kind of robust standard errors, such as ``HC3_se``."""

    def errors(self: StatsmodelsNames) -> pd.Series:
        """Return the standard errors of this kind."""
        return self._by_name(self.get_robustcov_results(kind)._sd)

    return property(errors, doc=f"The {kind} standard errors, whatever the fit's own covariance.")


class StatsmodelsNames(InferenceResults):
    """What scripts written for statsmodels read from a least-squares fit."""

    HC0_se = _robust_se("HC0")
    HC1_se = _robust_se("HC1")
    HC2_se = _robust_se("HC2")
    HC3_se = _robust_se("HC3")

    @property
    def k_constant(self) -> int:
        """1 if some combination of the columns is constant, and otherwise 0."""
        return int(self._fit.sample.has_constant)

    @property
    def centered_tss(self) -> float:
        """The total sum of squares about the weighted mean, Σ w (y − ȳ)²."""
        moments = self._fit.sample.moments
        return self._fit.tss if self.k_constant else float(moments.spreads[-1] ** 2)

    @property
    def uncentered_tss(self) -> float:
        """The total sum of squares about zero, Σ w y²."""
        return float(self._fit.sample.moments.sizes[-1] ** 2)

    @property
    def mse_total(self) -> float:
        """The response's variance: TSS / (N − 1), or Σ w y² / N if the model has no constant."""
        return float(quotient(self._fit.tss, self.nobs - self.k_constant))

    @property
    def wresid(self) -> pd.Series:
        """The weighted residuals, √w·(y − ŷ), for each row used."""
        weights = self._table("wresid").precisions
        return self._by_row(np.sqrt(weights) * self._resid, "wresid")

    @property
    def resid_pearson(self) -> Array:
        """The weighted residuals over σ̂. As in statsmodels, it is an array."""
        return quotient(np.asarray(self.wresid), self.sigma2**0.5)

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        """The classical covariance without its factor σ̂², (XᵀWX)⁻¹, whatever ``cov_type`` is."""
        estimate = self._fit.estimate
        reported = np.ix_(self._design.columns, self._design.columns)
        matrix = replace(classical(estimate), meat=np.ones(estimate.bread.shape[1])).matrix(
            estimate
        )
        return pd.DataFrame(matrix[reported], self._names.copy(), self._names.copy())

    @property
    def condition_number(self) -> float:
        """The largest singular value of √W·X over the least; infinite with aliased columns.

        It depends on the columns' units and offsets, which the accuracy of the fit does not.
        ``vif()`` measures collinearity.
        """
        if self.aliased:
            return np.inf
        moments = self._fit.sample.moments
        root = moments.r[1:] if moments.absorbed else moments.about(np.zeros(moments.width)).r
        return float(np.linalg.cond(root[:, self._design.columns]))

    def get_robustcov_results(
        self, cov_type: CovType = "HC1", use_t: bool | None = None, **cov_kwds: object
    ) -> Self:
        """Return the same fit with other standard errors, without fitting again.

        Parameters
        ----------
        cov_type : str
            As for ``fit``.
        use_t : bool, optional
            By default, as in this fit.
        **cov_kwds
            ``groups``, ``maxlags`` or ``use_correction``.

        Returns
        -------
        OLSResults

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi", datasets.load("diabetes")).fit()
        >>> fit.get_robustcov_results("HAC", maxlags=2).cov_type
        'HAC'
        """
        request = Request.of(cov_type, cov_kwds, self.use_t if use_t is None else use_t)
        return self._holding(with_warnings(self._fit.with_covariance(request)))

    def wald_test(
        self, r_matrix: Constraints, *, use_f: bool | None = None, scalar: bool = True
    ) -> FTest | ChiSquareTest:
        """Test several constraints at once, by F or by χ².

        The first is ``f_test``. The second refers q·F to χ² with q degrees of freedom, for q
        constraints.

        Parameters
        ----------
        r_matrix : str, matrix or (matrix, values)
            As for ``f_test``.
        use_f : bool, optional
            Whether to use F. By default, the fit's ``use_t``.
        scalar : True
            The statistic is always one number.

        Returns
        -------
        FTest or ChiSquareTest
            Each has ``statistic`` and ``pvalue``.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi + bp + age", datasets.load("diabetes")).fit()
        >>> fit.wald_test("bp = 0, age = 0", use_f=False).df
        2
        """
        if not check_flag("scalar", scalar):
            raise EslLinearError("The statistic is always one number. Leave out scalar=False.")
        if check_flag("use_f", self.use_t if use_f is None else use_f):
            return self.f_test(r_matrix)
        test = joint_test(self._fit, self._hypothesis(r_matrix)).warn_if_needed()
        statistic = test.fvalue * test.df / test.shrinkage
        pvalue = self._fit.covariance.chi_square_pvalue(statistic, test)
        notes = self._type_3_notes(r_matrix) + self._fit.sample.counts.dropped_notes()
        return ChiSquareTest(statistic, pvalue, test.df)._with_notes(notes)

    def compare_lr_test(self, restricted: Results) -> tuple[float, float, int]:
        """Test this fit against a smaller one by the likelihood ratio.

        The likelihood ratio rises with F, so its exact p-value is that of ``compare_f_test``. With
        ``inference="textbook"``, and in ``esl_linear.api``, the p-value is from χ², which is too
        small unless the sample is large.

        Parameters
        ----------
        restricted : OLSResults
            A fit of the same response on the same rows, with fewer terms.

        Returns
        -------
        tuple
            N·log(RSS₀ / RSS₁), its p-value, and its degrees of freedom.
        """
        smaller = check_results(restricted, "compare_lr_test")._least_squares_fit("compare_lr_test")
        if smaller.covariance.robust or self._fit.covariance.robust:
            raise EslLinearError(
                "The likelihood ratio test assumes independent errors of constant variance, so it "
                "cannot use a robust covariance. Use compare_f_test, which does."
            )
        test = compare(smaller, self._fit).warn_if_needed()
        statistic = float(self.nobs * np.log1p(quotient(test.squares, self.rss)))
        if self._fit.request.usual_diagnostics:
            return statistic, self._fit.covariance.chi_square_pvalue(statistic, test), test.df
        return statistic, test.pvalue, test.df

    def _holding(self, fit: Fit) -> Self:
        """Return a copy of these results that holds another fit, with nothing cached."""
        results = copy.copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                del vars(results)[name]
        results._fit = fit
        return results

    def _advice_about(self, name: str) -> str:
        """Return a sentence on what to use in place of a name from statsmodels, or a wrong one."""
        return _RESULTS_INSTEAD.get(name) or super()._advice_about(name)
