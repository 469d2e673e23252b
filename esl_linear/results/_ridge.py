"""The results of ridge regression."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from esl_linear._checks import listing
from esl_linear._inference.covariance import quotient
from esl_linear._inference.validation import ridge_leave_one_out
from esl_linear._linalg.ridge import RidgeFamily
from esl_linear._linalg.standardized import Standardized
from esl_linear._report import numbers
from esl_linear._report.document import Fact
from esl_linear.results._regression import RegressionResults
from esl_linear.results._shrunken import Shrunken


@dataclass(frozen=True, eq=False, repr=False)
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

    _method = "Ridge"

    @property
    def lam(self) -> float:
        """The penalty λ."""
        return float(self.path._value("lam"))

    @property
    def bound(self) -> float:
        """The t for which the constraint Σ βⱼ² ≤ t, on the penalised scale, gives this fit."""
        slopes = self.params_standardized.iloc[int(self._design.formula.intercept) :]
        return float((slopes**2).sum())

    @property
    def df_model(self) -> float:
        """``edf``."""
        return self.edf if self._fit.shrunken else super().df_model

    @property
    def gcv(self) -> float:
        """N·RSS / (N − tr H)²."""
        return float(quotient(self.nobs * self.sigma2, self.df_resid))

    @property
    def loocv(self) -> float:
        """The mean of (ε̂ / (1 − h))²: leave-one-out error, with the scaling held fixed."""
        lam = np.array([self.lam])
        return float(ridge_leave_one_out(self._fit.sample, self._family(), lam)[0])

    def shrinkage(self) -> pd.DataFrame:
        """Each principal direction's singular value d, share of Σd², and factor d² / (d² + λ)."""
        family = self._family()
        d = family.columns.spectrum.d
        columns = {"variance_share": d**2 / (d @ d), "factor": family.shrinkage(self.lam)[:, 0]}
        index = pd.RangeIndex(1, len(d) + 1, name="direction")
        return pd.DataFrame({"singular_value": d, **columns}, index)

    def _family(self) -> RidgeFamily:
        options = self._design.formula.intercept, self._scale is not None
        return RidgeFamily(Standardized(self._fit.sample.moments, *options))

    def _facts(self) -> list[list[Fact]]:
        rows, fit, criteria = super()._facts()
        fit += [("Lambda", numbers.number(self.lam)), ("Effective df", numbers.number(self.edf))]
        return [rows, fit, [*criteria, ("GCV", numbers.number(self.gcv))]]

    def _method_notes(self) -> list[str]:
        tuning = self._tuning_note("Ridge's lambda")
        if not self._fit.shrunken:
            return [tuning, "Lambda is 0, so this is least squares."]
        caution = (
            "Sampling intervals are centred on the shrunken value, so they may miss the true one, "
            "and there are no p-values; cov_type='posterior' gives approximate ones."
        )
        if self._tested:
            caution = "Posterior p-values and intervals allow for that, and are approximate."
        return [f"The estimates are biased towards zero. {caution}", tuning, *self._doubts()]

    def _doubts(self) -> list[str]:
        design, notes = self._design, []
        if len(constant := np.flatnonzero(self._family().columns.unscale == 0)):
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
                "The fit almost interpolates, with under 1 residual degree of freedom. Distrust "
                "R-squared, the residual sd and all that rests on it. For a simpler model, try "
                "select='cv' with rule='1se'."
            )
        return notes
