"""The results of ridge regression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import listing
from esl_linear._covariance.ridge import NO_INTERVALS
from esl_linear._estimation import criteria
from esl_linear._estimation.held_out import ridge_leave_one_out
from esl_linear._report import numbers
from esl_linear._report.coefficients import coefficient_grid
from esl_linear._report.document import Fact, Grid
from esl_linear._types import Adjust, Alternative
from esl_linear.errors import EslLinearError
from esl_linear.results._answers import TTest
from esl_linear.results._chosen.shrunken import Shrunken
from esl_linear.results._least_squares import OLSResults
from esl_linear.results._regression import RegressionResults

# Ridge has these methods of least squares at λ = 0. At any other λ they are an error.
_LEAST_SQUARES_ONLY = (
    *("f_test", "compare_f_test", "breusch_pagan", "reset", "outlier_test"),
    *("get_influence", "vif", "plot_diagnostics", "plot_partial", "wild_bootstrap"),
)


class RidgeResults(Shrunken, RegressionResults):
    """A ridge fit: β̂ = W Xᵀy on the penalised scale, with W = (XᵀX + λI)⁻¹.

    ``edf`` is Σ d² / (d² + λ) over the singular values d, and tr H = edf + 1 takes the place of
    the rank in ``df_resid``, ``sigma2``, ``aic`` and ``bic``. ``cov_params()`` is σ̂² W XᵀX W, or
    σ̂² W with ``cov_type="posterior"``. What holds only for least squares is NaN or an error.

    Examples
    --------
    >>> from esl_linear import datasets, ridge
    >>> fit = ridge("target ~ .", datasets.load("diabetes")).fit(edf=5)
    >>> round(fit.df_resid, 6)
    436.0
    """

    @property
    def lam(self) -> float:
        """The penalty λ."""
        return float(self._tuning.value("lam"))

    @property
    def bound(self) -> float:
        """The t for which the constraint Σ βⱼ² ≤ t, on the penalised scale, gives this fit."""
        penalised = ~np.isin(self._design.columns, [0, *(self._fit.sample.unpenalised or ())])
        slopes = self.params_standardized[penalised]
        return float((slopes**2).sum())

    @property
    def df_model(self) -> float:
        """The model's degrees of freedom: ``edf``, unless λ is 0."""
        return self.edf if self._biased else super().df_model

    @property
    def gcv(self) -> float:
        """The generalised cross-validation score, N·RSS / (N − tr H)²."""
        return float(criteria.gcv(self._fit.sample, self._fit.estimate))

    @property
    def loocv(self) -> float:
        """The leave-one-out error: the mean of (ε̂ / (1 − h))², with the scaling held fixed.

        If the model was given ``unit=``, each unit is left out in turn, and not each row.
        """
        lam = np.array([self.lam])
        if self._fit.sample.unit:
            return float(self.model._tuner.leave_one_unit_out(lam)[0])
        return float(ridge_leave_one_out(self._fit.sample, self._family)(lam)[0])

    def shrinkage(self) -> pd.DataFrame:
        """Show how much the penalty shrinks each principal direction of the predictors.

        Returns
        -------
        DataFrame
            A row for each direction, with its ``singular_value`` d, its ``variance_share`` of Σ d²,
            and the ``factor`` d² / (d² + λ) that multiplies its least-squares coefficient.
        """
        family = self._family
        d = family.columns.spectrum.d
        columns = {"variance_share": d**2 / (d @ d), "factor": family.shrinkage(self.lam)[:, 0]}
        index = pd.RangeIndex(1, len(d) + 1, name="direction")
        return pd.DataFrame({"singular_value": d, **columns}, index)

    def t_test(
        self, r_matrix: Any, *, adjust: Adjust | None = None, alternative: Alternative = "two-sided"
    ) -> TTest:
        """Test linear hypotheses about the coefficients, approximately.

        The fit must have ``cov_type="posterior"``, as the sampling covariance ignores the bias.

        Parameters
        ----------
        r_matrix : str, list of str or array
            The hypotheses aᵀβ = d, such as ``"bmi = bp"``, or a matrix with a row a for each.
        adjust : str, optional
            How to adjust the p-values for testing several hypotheses, such as "holm".
        alternative : {"two-sided", "greater", "less"}
            The alternative hypothesis.

        Returns
        -------
        TTest
            The estimate, standard error, t statistic and p-value of each hypothesis.
        """
        if not self._tested:
            raise EslLinearError(
                "A t-test with ridge's sampling covariance ignores the bias, and rejects far too "
                "often. Use fit(cov_type='posterior') for an approximate one, or ols."
            )
        return super().t_test(r_matrix, adjust=adjust, alternative=alternative)

    @property
    def _biased(self) -> bool:
        """Whether the slopes are shrunk, which they are unless λ is 0."""
        return self.lam > 0

    def _least_squares(self, what: str) -> OLSResults:
        """Return the fit as least squares if λ is 0. Otherwise raise an error about ``what``."""
        return super()._least_squares(what) if self._biased else OLSResults(self.model, self._fit)

    def _facts(self) -> list[list[Fact]]:
        """Return the groups of figures at the top of the summary, with λ, edf and GCV added."""
        rows, fit, scores = super()._facts()
        fit += [("Lambda", numbers.number(self.lam)), ("Effective df", numbers.number(self.edf))]
        return [rows, fit, [*scores, ("GCV", numbers.number(self.gcv))]]

    def _grids(self, alpha: float, names: Sequence[str]) -> list[Grid]:
        """Return the summary's table of coefficients, with only the largest if there are many."""
        if (printed := self._printed).all():
            return super()._grids(alpha, names)
        table = self._coefficients(alpha)[printed]
        return [
            coefficient_grid(
                list(compress(names, printed)),
                table,
                alpha,
                self._tested,
                interval=self._interval_name,
            )
        ]

    def _method_notes(self) -> list[str]:
        """Return the summary's notes on the bias, on how λ was chosen, and on any trouble."""
        tuning = self._tuning_note("Ridge's lambda")
        if not self._biased:
            return [tuning, "Lambda is 0, so this is least squares."]
        caution = "The confidence intervals ignore that bias, so they may miss the true values."
        if np.isnan(self._fit.covariance.reference.df):
            caution = NO_INTERVALS
        if self._tested:
            caution = "These are credible intervals, under the prior that the penalty implies."
        return [f"The estimates are biased towards zero. {caution}", tuning, *self._cautions()]

    def _cautions(self) -> list[str]:
        """Return notes on constant columns, and on having too few rows for some figures."""
        design = self._design
        notes = []
        if len(constant := np.flatnonzero(self._columns.constant)):
            notes.append(
                f"Constant in the rows used: {listing(design.labels[j + 1] for j in constant)}. "
                "A coefficient of 0 there says nothing about its effect."
            )
        if self.nobs <= len(design.columns):
            notes.append(
                "There are no more rows than coefficients, so AIC and BIC fall without limit as "
                "lambda does, and cannot choose it."
            )
        if self.df_resid < 1:
            notes.append(
                "The fit almost interpolates the data: it has under 1 residual degree of freedom. "
                "Do not trust R-squared, the residual sd or the standard errors. For a simpler "
                "model, try select='cv' with rule='1se'."
            )
        return notes


def _at_zero_only(name: str) -> Callable[..., Any]:
    """Return a method that does what ``OLSResults``' does if λ is 0, and raises otherwise."""

    @wraps(getattr(OLSResults, name))
    def method(self: RidgeResults, *args: Any, **options: Any) -> Any:
        """Call the method of the same fit as least squares."""
        return getattr(self._least_squares(name), name)(*args, **options)

    method.__doc__ = f"``OLSResults.{name}`` if λ is 0, and otherwise an error."
    return method


for _name in _LEAST_SQUARES_ONLY:
    setattr(RidgeResults, _name, _at_zero_only(_name))
