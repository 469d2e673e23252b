"""The results of least squares: estimates, their uncertainty, and tests."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._data.new_rows import new_table, new_weights
from esl_linear._inference.contrasts import contrasts, describe, joint_test, read_hypothesis
from esl_linear._inference.covariance import quotient
from esl_linear._inference.fit import information, log_likelihood
from esl_linear._inference.nesting import compare
from esl_linear._inference.prediction import mean_variances, predicted
from esl_linear._inference.terms import constant_columns
from esl_linear._inference.wald import Wald, overall_test
from esl_linear._report import numbers, plots
from esl_linear._report.document import Fact, Grid
from esl_linear._types import Array
from esl_linear.errors import EslLinearError
from esl_linear.results._answers import FTest, Prediction, TTest, coefficient_grid, interval
from esl_linear.results._base import Results, fit_of
from esl_linear.results._diagnostics import Diagnostics
from esl_linear.results._notes import assumption_notes, fit_doubts, reference_note


@dataclass(frozen=True, eq=False, repr=False)
class RegressionResults(Diagnostics):
    """A least-squares fit: β̂ = (XᵀWX)⁻¹XᵀWy, with Var(β̂) = σ̂²(XᵀWX)⁻¹ unless it is robust.

    Get one from ``ols(formula, data).fit()``.

    Examples
    --------
    >>> from esl_linear import datasets, ols
    >>> fit = ols("target ~ bmi + bp", datasets.load("diabetes")).fit()
    >>> fit.zscores.round(1).to_dict()
    {'Intercept': -9.2, 'bmi': 12.1, 'bp': 6.2}
    """

    _method = "Least squares"

    @property
    def sigma2(self) -> float:
        """σ̂² = RSS / df_resid."""
        return self._fit.sigma2

    scale = mse_resid = sigma2

    @property
    def ess(self) -> float:
        """The explained sum of squares, TSS − RSS."""
        return float(self._fit.ess)

    @property
    def mse_model(self) -> float:
        """ess / df_model."""
        return float(quotient(self.ess, self.df_model))

    @property
    def rank(self) -> int:
        """The number of independent coefficients."""
        return self._fit.estimate.root.shape[1]

    @property
    def df_model(self) -> float:
        """The degrees of freedom spent, without the constant's."""
        return max(self._fit.estimate.trace - self._fit.centred, 0)

    @property
    def df_resid(self) -> float:
        """N − tr H, which in least squares is N − rank."""
        return self._fit.df_resid

    @property
    def aliased(self) -> list[str]:
        """The columns that depend on earlier ones, and so have no coefficient."""
        return [self._design.labels[j] for j in np.flatnonzero(np.isnan(self._fit.estimate.params))]

    @property
    def cov_type(self) -> str:
        """The kind of covariance that every test and interval uses."""
        return self._fit.covariance.kind

    @property
    def use_t(self) -> bool:
        """Whether z-scores are referred to t, rather than to the normal distribution."""
        return self._fit.covariance.use_t

    @property
    def rsquared_adj(self) -> float:
        """1 − σ̂² / (TSS / (N − 1)), with N for N − 1 if the design spans no constant."""
        return float(1 - quotient(self.sigma2 * (self.nobs - self._fit.centred), self._fit.tss))

    @property
    def fvalue(self) -> float:
        """F for the hypothesis that the predictors explain nothing."""
        return self._overall.announced().fvalue

    @property
    def f_pvalue(self) -> float:
        """The p-value of ``fvalue``."""
        return self._overall.announced().pvalue

    @property
    def llf(self) -> float:
        """The Gaussian log-likelihood, −(N/2)(log(2π RSS / N) + 1) + ½ Σ log w."""
        return float(log_likelihood(self._fit.sample, self.rss))

    @property
    def aic(self) -> float:
        """−2·llf + 2·tr H."""
        return self._information("aic")

    @property
    def bic(self) -> float:
        """−2·llf + log N · tr H."""
        return self._information("bic")

    def cov_params(self) -> pd.DataFrame:
        """Var(β̂): σ̂²(XᵀWX)⁻¹, or the covariance that ``cov_type`` names."""
        own = np.ix_(self._design.columns, self._design.columns)
        matrix = self._fit.covariance.matrix(self._fit.estimate)[own]
        return pd.DataFrame(matrix, self._names.copy(), self._names.copy())

    @property
    def bse(self) -> pd.Series:
        """The standard errors: the roots of the diagonal of Var(β̂)."""
        return self._by_name(self._sd)

    @property
    def zscores(self) -> pd.Series:
        """β̂ⱼ / bseⱼ."""
        return self._by_name(self._scores)

    tvalues = zscores

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-value of each z-score."""
        return self._by_name(self._pvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """β̂ⱼ ± t*·bseⱼ with coverage 1 − alpha, in the columns 0 and 1."""
        return pd.DataFrame(self._coefficients(alpha)[:, 4:], self._names.copy())

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """The summary's table at full precision, with intervals of coverage 1 − alpha."""
        columns = ["coef", "std err", "z-score", "p-value", "lower", "upper"]
        return pd.DataFrame(self._coefficients(alpha), self._names.copy(), columns)

    def t_test(self, r_matrix: Any) -> TTest:
        """Estimate each aᵀβ by aᵀβ̂, and test aᵀβ = d by (aᵀβ̂ − d) / √(aᵀVar(β̂)a).

        Parameters
        ----------
        r_matrix : str, matrix or (matrix, values)
            Constraints such as ``"x1 - x2 = 0"``, or a row a for each.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi + bp", datasets.load("diabetes")).fit()
        >>> fit.t_test("bmi - bp = 0").effect.round(2).tolist()
        [7.13]
        """
        fit, hypothesis = self._fit, read_hypothesis(self._design, r_matrix)
        if not self._tested:
            raise EslLinearError(
                "A t-test with ridge's sampling covariance ignores the bias, and rejects far too "
                "often. Use fit(cov_type='posterior') for an approximate one, or ols."
            )
        effects, working = contrasts(fit, hypothesis.matrix)
        sd = np.sqrt(fit.covariance.of_rows(fit.estimate, working))
        if fit.constraints:  # a contrast that the constraints fix keeps only rounding error
            sd[sd < 1e-12 * (np.abs(hypothesis.matrix) @ np.nan_to_num(self._sd))] = 0
        names = describe(self._design, hypothesis)
        return TTest(effects, sd, hypothesis.values, names, fit.covariance)

    def f_test(self, r_matrix: Any) -> FTest:
        """Test q constraints Cβ = d at once: F = (Cβ̂ − d)ᵀ(C Var(β̂) Cᵀ)⁻¹(Cβ̂ − d) / q.

        Parameters
        ----------
        r_matrix : str, matrix or (matrix, values)
            Constraints such as ``"x1 = 0, x2 = 0"``, or C, or (C, d).

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi + bp + age", datasets.load("diabetes")).fit()
        >>> fit.f_test("bp = 0, age = 0").df_num
        2
        """
        self._fit.require_least_squares("f_test")
        test = joint_test(self._fit, read_hypothesis(self._design, r_matrix)).announced()
        return FTest(test.fvalue, test.pvalue, test.df, self._fit.covariance.df)

    def compare_f_test(self, restricted: Results) -> tuple[float, float, int]:
        """F, its p-value and the difference in df, against a smaller fit. See ``anova``."""
        smaller = fit_of(restricted, "compare_f_test")
        for fit in (smaller, self._fit):
            fit.require_least_squares("compare_f_test")
        test = compare(smaller, self._fit).announced()
        return test.fvalue, test.pvalue, test.df

    def get_prediction(self, exog: Any = None, *, weights: Any = None) -> Prediction:
        """Predictions, with the standard errors s = √(xᵀVar(β̂)x) and √(s² + σ̂²/w).

        Parameters
        ----------
        exog : table, mapping or Series, optional
            New rows. By default, the rows used in the fit.
        weights : str, Series, array or float, optional
            The rows' weights w. A weighted fit looks for its own weights column by default.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ bmi", datasets.load("diabetes")).fit()
        >>> fit.get_prediction({"bmi": 25}).conf_int(obs=True).round().tolist()
        [[15.0, 261.0]]
        """
        fit = self._fit
        table = self._table("get_prediction()") if exog is None else new_table(fit.sample, exog)
        mean = predicted(self._design, fit.estimate, table)
        variance = np.where(np.isnan(mean), np.nan, table.on_all_rows(mean_variances(fit, table)))
        if exog is None and weights is None:
            precision = table.on_all_rows(table.weights)
        else:
            precision = new_weights(fit.sample, table.frame, weights)
        sd, new_sd = np.sqrt([variance, variance + quotient(fit.sigma2, precision)])
        rows = table.at(slice(None)) if exog is None else slice(None)
        index = table.frame.index[rows]
        return Prediction(mean[rows], sd[rows], new_sd[rows], index, fit.covariance)

    def plot_coefficients(self, alpha: float = 0.05, *, ax: Any = None) -> Any:
        """Draw each coefficient but the intercept with its 1 − alpha interval. Returns the Axes."""
        table = self.coef_table(alpha)
        shown = table[~np.isin(self._design.columns, constant_columns(self._design))]
        return plots.coefficients(shown if len(shown) else table, alpha, ax)

    @property
    def _tested(self) -> bool:
        """Whether a z-score has a known distribution."""
        return not self._fit.shrunken or self.cov_type == "posterior"

    @cached_property
    def _sd(self) -> Array:
        return np.sqrt(self._fit.covariance.of_params(self._fit.estimate))

    @property
    def _scores(self) -> Array:
        return quotient(self._fit.estimate.params, self._sd)

    @property
    def _pvalues(self) -> Array:
        return self._fit.covariance.pvalues(self._scores) * (1 if self._tested else np.nan)

    @cached_property
    def _overall(self) -> Wald:
        return overall_test(self._fit)

    def _information(self, criterion: str) -> float:
        return float(information(criterion, self._fit.sample, self.rss, self._fit.estimate.trace))

    def _coefficients(self, alpha: float) -> Array:
        params = self._fit.estimate.params
        limits = interval(params, self._sd, self._fit.covariance, alpha)
        table = np.column_stack([params, self._sd, self._scores, self._pvalues, limits])
        return table[self._design.columns]

    def _facts(self) -> list[list[Fact]]:
        rows, fit = super()._facts()
        rows.append(("Residual df", numbers.count(self.df_resid)))
        rows.append(("Residual sd", numbers.number(self.sigma2**0.5)))
        fit.append(("Adj. R-squared", numbers.share(self.rsquared_adj)))
        if (test := self._overall).df:
            df = f"{test.df}, {self._fit.covariance.df:.0f}"
            fit.append(
                (f"{'Wald ' * self._fit.covariance.robust}F({df})", numbers.number(test.fvalue))
            )
            fit.append(("p-value of F", numbers.probability(test.pvalue)))
        criteria = {"Log-likelihood": self.llf, "AIC": self.aic, "BIC": self.bic}
        return [rows, fit, [(name, numbers.criterion(value)) for name, value in criteria.items()]]

    def _grids(self, alpha: float) -> list[Grid]:
        shape = self._fit.shape
        residuals = Grid.of_facts(
            [
                ("Residual skew", numbers.number(shape.skew)),
                ("Residual kurtosis", numbers.number(shape.kurtosis)),
            ],
            [
                ("Jarque-Bera", numbers.number(shape.jarque_bera)),
                ("p-value of JB", numbers.probability(shape.normality_pvalue)),
            ],
            [("Durbin-Watson", numbers.number(shape.durbin_watson))],
        )
        table = self._coefficients(alpha)
        return [coefficient_grid(self._design.names, table, alpha, self._tested), residuals]

    def _notes(self) -> list[str]:
        fit, problem = self._fit, self._overall.problem
        notes = [reference_note(fit, self._tested), *fit.covariance.cautions, *super()._notes()]
        if fit.constraints:
            notes.insert(1, f"The fit is constrained: {'; '.join(fit.constraints)}.")
        return [*notes, *fit_doubts(fit), *([problem] if problem else []), *assumption_notes(fit)]
