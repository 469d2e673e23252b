"""Ridge regression."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from esl_linear._checks import check_choice, check_number
from esl_linear._inference.covariance import Covariance, Prior, quotient
from esl_linear._inference.fit import Fit, least_squares_fit
from esl_linear._inference.validation import ridge_leave_one_out
from esl_linear._linalg.moments import EPS, Moments
from esl_linear._linalg.ridge import RidgeFamily, penalty_for
from esl_linear._types import Array
from esl_linear.errors import EslLinearError
from esl_linear.models._choice import HELD_OUT, INFORMATION, Choice, minimum_between, one_of
from esl_linear.models._shrinkage import PenalisedModel
from esl_linear.results._notes import announced
from esl_linear.results._path import Path
from esl_linear.results._ridge import RidgeResults


class Ridge(PenalisedModel):
    """A ridge model, as ``ridge`` makes it."""

    _title = "Ridge path"
    _axis = "edf"
    _default = "gcv"
    _criteria = (*INFORMATION, "loocv", *HELD_OUT)

    def fit(
        self,
        *,
        lam: Any = None,
        edf: float | None = None,
        bound: float | None = None,
        select: str | None = None,
        folds: Any = None,
        seed: int | None = None,
        rule: str | None = None,
        validation: Any = None,
        cov_type: str = "sampling",
    ) -> RidgeResults:
        """Fit with one λ: the one given, or else the one that ``select`` chooses.

        Parameters
        ----------
        lam : float or list of float, optional
            λ, or a grid for ``select`` to choose from.
        edf : float, optional
            Take the λ with Σ d² / (d² + λ) = edf.
        bound : float, optional
            Take the λ of the constraint Σ βⱼ² ≤ bound, on the penalised scale.
        select : {"gcv", "aic", "bic", "cp", "loocv", "cv", "validation"}, optional
            The criterion; "gcv" by default.
        folds, seed, rule : optional
            For "cv": a count (10), a column's name or a label for each row; the seed of random
            folds (0); and "min", or "1se" for the simplest model within one standard error.
        validation : table, optional
            The rows for "validation".
        cov_type : {"sampling", "posterior"}
            σ̂² W XᵀX W, or σ̂² W, where W = (XᵀX + λI)⁻¹.

        Examples
        --------
        >>> from esl_linear import datasets, ridge
        >>> model = ridge("target ~ .", datasets.load("diabetes"))
        >>> round(model.fit(select="cv", rule="1se").edf, 1)
        4.7
        """
        check_choice("cov_type", cov_type, ("sampling", "posterior"))
        fixed = one_of(lam=lam, edf=edf, bound=bound)
        path = self._tuned(fixed, Choice(select, folds, seed, rule, validation))
        fit = self._fit_at(float(path._value("lam")), cov_type)
        return RidgeResults(self, announced(fit), path, self._scale)

    def _family(self, moments: Moments) -> RidgeFamily:
        return RidgeFamily(self._columns(moments))

    def _penalty(self, name: str, value: Any) -> float:
        family, value = self._whole, check_number(name, value)
        if not value:
            raise EslLinearError(f"{name} must be above 0. For a mean alone, use ols with y ~ 1.")
        if name == "edf" and value > (rank := len(family.columns.spectrum.d)):
            raise EslLinearError(
                f"edf={value:g} is above the rank of the predictors, {rank}. Use at most that."
            )
        lam = penalty_for(family.edf if name == "edf" else family.bound, value)
        if name == "bound" and not lam and family.deficient:
            # Of the many least-squares solutions, only the shortest is sure to meet the bound.
            return EPS * min(family.columns.spectrum.d, default=1.0) ** 2
        return lam

    def _fit_at(self, lam: float, cov_type: str) -> Fit:
        if not lam:
            fit = least_squares_fit(self._sample)
            return replace(fit, covariance=replace(fit.covariance, kind=cov_type))
        estimate = self._whole.estimate(lam)
        fit = self._fit(estimate, self._covariance(estimate.rss, lam, cov_type))
        if fit.centred != self._whole.columns.intercept:  # as in 0 + g, where λ = ∞ is not the mean
            return fit
        ess = self._whole.explained(lam)
        return replace(fit, ess=ess, tss=ess + estimate.rss)

    def _covariance(self, rss: float, lam: float, kind: str) -> Covariance:
        family, columns = self._whole, self._whole.columns
        df = float(family.df_resid(lam)[0])
        sigma2 = quotient(rss, df)
        shrinkage = np.append([1.0] * columns.intercept, family.shrinkage(lam))
        if kind == "sampling":
            description = "that of the estimates in repeated samples"
            return Covariance(kind, sigma2 * shrinkage, df, description)
        prior = None
        if family.deficient:
            # A constant column has no standardised coefficient to put a prior on.
            units = columns.unscale if self._standardize else np.ones(len(columns.scale))
            seen = np.pad(columns.spectrum.v, ((1, 0), (0, 0)))
            deviations = np.append(0, units * np.sqrt(sigma2) / np.sqrt(lam))
            prior = Prior(columns.moments.offsets[:-1], deviations, seen)
        middle = np.full(len(shrinkage), sigma2)
        return Covariance(kind, middle, df, "the Bayesian posterior's", prior=prior)

    def _path(self, values: Array, options: Choice, folds: list[Moments] | None) -> Path:
        path = super()._path(values, options, folds)
        if options.select != "loocv":
            return path
        return replace(path, _columns={**path._columns, "loocv": self._smooth("loocv", values)})

    def _smooth(self, criterion: str, values: Array) -> Array:
        if criterion == "loocv":
            return ridge_leave_one_out(self._sample, self._whole, values)
        return self._scores(self._whole.at(values))[criterion]

    def _check_spare_rows(self, edf: float) -> None:
        """Ridge picks no columns, so GCV holds for it however many there are."""

    def _refined(self, path: Path, choice: Choice) -> Path:
        values, scores = path._columns["lam"], path._columns[choice.column]
        best = choice.rows(path._columns)[0]
        around = values[max(best - 1, 0) : best + 2]
        if choice.select in HELD_OUT or len(around) < 2 or not np.isfinite(scores[best]):
            return path
        lam, score = minimum_between(
            lambda lam: self._smooth(choice.column, lam), around[-1], around[0]
        )
        if not score < scores[best] or lam in values:
            return path
        finer = super()._path(self._including(values, lam), choice, None)
        if choice.select == "loocv":
            finer._columns["loocv"] = np.insert(scores, np.count_nonzero(values > lam), score)
        return finer


def ridge(
    formula: str,
    data: Any,
    *,
    standardize: bool = True,
    weights: Any = None,
    missing: str = "drop",
) -> Ridge:
    """A ridge model, which minimises RSS + λ Σ βⱼ². The intercept is not penalised.

    Parameters
    ----------
    formula, data, weights, missing
        As for ``ols``. Weights are not rescaled.
    standardize : bool
        Penalise the coefficients of the columns scaled to unit variance (divisor N).

    Examples
    --------
    >>> from esl_linear import datasets, ridge
    >>> fit = ridge("target ~ .", datasets.load("diabetes")).fit()
    >>> round(fit.edf, 1)
    9.4
    """
    return Ridge(formula, data, standardize, weights, missing)
