"""Ridge regression."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from esl_linear._checks import check_choice, check_number, check_textbook, warn
from esl_linear._covariance.base import Covariance, Reference
from esl_linear._covariance.kinds import Request
from esl_linear._covariance.ridge import Posterior, Prior, Sampling
from esl_linear._data.sample import Sample, read_sample
from esl_linear._estimation.fit import Fit, least_squares_fit, total_squares
from esl_linear._estimation.options import Options, one_of
from esl_linear._estimation.tuning import Tuning
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import EPS, quotient
from esl_linear._linalg.ridge import RidgeFamily, penalty_for
from esl_linear._linalg.standardized import Standardized
from esl_linear._types import Missing, Rule, Select
from esl_linear._wording.warnings import with_warnings
from esl_linear.errors import EslLinearError
from esl_linear.models._shrinkage import PenalisedModel, keeping, shrinkage_tuner
from esl_linear.models._tuned import repeatable
from esl_linear.results._chosen.ridge import RidgeResults

# GCV gives every row the mean leverage. Below this mean, few rows can be near 1, where that fails.
_HIGH_LEVERAGE = 0.25
_GCV_FAILURE_RATIO = (
    2  # times the least leave-one-out error; chance alone seldom costs GCV's choice as much
)


class Ridge(PenalisedModel[RidgeFamily]):
    """A ridge model. Get one from ``ridge(formula, data)``."""

    def __init__(self, sample: Sample, standardize: bool) -> None:
        super().__init__(shrinkage_tuner(sample, "ridge", _ridge_family, standardize))

    @repeatable
    def fit(
        self,
        *,
        lam: Any = None,
        edf: float | None = None,
        bound: float | None = None,
        select: Select | None = None,
        folds: Any = None,
        groups: Any = None,
        seed: int | None = None,
        rule: Rule | None = None,
        validation: Any = None,
        cov_type: Literal["sampling", "posterior"] = "sampling",
        inference: Literal["textbook"] | None = None,
    ) -> RidgeResults:
        """Fit the model with a penalty λ that you give, or that the data choose.

        Parameters
        ----------
        lam : float or list of float, optional
            The penalty λ, or a grid of them for ``select`` to choose from.
        edf : float, optional
            Take the λ that gives this many effective degrees of freedom, Σ d² / (d² + λ).
        bound : float, optional
            Take the λ of the constraint Σ βⱼ² ≤ bound, on the penalised scale.
        select : {"loocv", "gcv", "aic", "aicc", "bic", "cp", "cv", "validation"}, optional
            How to choose λ. The default, "loocv", is the exact leave-one-out error. With
            ``unit=``, the default is "cv" with whole units in each fold, and "loocv" leaves out
            one unit at a time.
        folds : int, str, vector or splitter, optional
            The folds of "cv": their number (10 by default), the name of a column of fold labels, a
            label for each row, or a scikit-learn splitter.
        groups : str or vector, optional
            A column's name or a label for each row. Each group stays in one fold.
        seed : int, optional
            The seed of random folds. It is 0 by default.
        rule : {"min", "1se"}, optional
            Take the model with the least cross-validated error (the default), or the simplest model
            within one standard error of it.
        validation : table, optional
            The rows on which ``select="validation"`` measures the error.
        cov_type : {"sampling", "posterior"}
            The covariance in repeated samples, σ̂² W XᵀX W, where W = (XᵀX + λI)⁻¹; or the Bayesian
            posterior's, σ̂² W, which gives credible intervals.
        inference : "textbook", optional
            Give confidence intervals from the sampling covariance, though they ignore the bias.

        Returns
        -------
        RidgeResults
            The coefficients at the chosen λ, their covariance, and the whole path.

        Examples
        --------
        >>> from esl_linear import datasets, ridge
        >>> model = ridge("target ~ .", datasets.load("diabetes"))
        >>> round(model.fit(select="cv", rule="1se").edf, 1)
        4.7
        """
        check_choice("cov_type", cov_type, ("sampling", "posterior"))
        name, value = one_of(lam=lam, edf=edf, bound=bound) or ("lam", None)
        options = Options(select, folds, seed, rule, validation, groups)
        if name == "lam":
            tuning = self._tuned(lam, options)
            if select == "gcv":
                self._warn_if_gcv_misleads(tuning)
        else:
            tuning = self._tuner.fixed(name, self._penalty_for(name, value), options)
        fit = self._fit_at(float(tuning.value("lam")), cov_type)
        if check_textbook(inference) and cov_type == "sampling" and not fit.request.by_units:
            fit = replace(
                fit, covariance=replace(fit.covariance, reference=Reference(fit.df_resid))
            )
        return RidgeResults(self, with_warnings(fit), tuning)

    def _warn_if_gcv_misleads(self, tuning: Tuning) -> None:
        """Warn if GCV's choice has far more leave-one-out error than another on the path."""
        if tuning.value("edf") < _HIGH_LEVERAGE * self._sample.moments.nobs:
            return
        assert tuning.chosen is not None
        errors = self._tuner.leave_one_out(tuning.table["lam"])
        simpler = errors[: tuning.chosen + 1]
        known = simpler[~np.isnan(simpler)]  # NaN where some leverage is 1
        if known.size and known[-1] > _GCV_FAILURE_RATIO * max(
            np.nanmin(errors), tuning.value("gcv")
        ):
            warn(
                f"GCV chose lambda={tuning.value('lam'):.3g}, whose leave-one-out error is "
                f"{known[-1]:.4g}, where another lambda has {np.nanmin(errors):.4g}. Rows of high "
                "leverage mislead GCV. Use select='loocv'."
            )

    def _penalty_for(self, name: str, value: float) -> float:
        """Return the λ at which the option ``name``, "edf" or "bound", has this value."""
        family = self._tuner.family
        value = check_number(name, value)
        if not value:
            raise EslLinearError(f"{name} must be above 0. For a mean alone, use ols with y ~ 1.")
        kept = len(family.columns.kept.columns)
        if name == "edf" and value <= kept:
            raise EslLinearError(f"The kept terms alone have edf={kept}. Use more than that.")
        if name == "edf" and value > (rank := kept + len(family.columns.spectrum.d)):
            raise EslLinearError(
                f"edf={value:g} is above the rank of the predictors, {rank}. Use at most that."
            )
        lam = penalty_for(family.edf if name == "edf" else family.bound, value)
        if name == "bound" and not lam and family.deficient:
            # Of the many least-squares solutions, only the shortest is sure to meet the bound.
            return EPS * min(family.columns.spectrum.d, default=1.0) ** 2
        return lam

    def _fit_at(self, lam: float, cov_type: str) -> Fit:
        """Return the fit at one λ, with its covariance. At 0 it is least squares."""
        if not lam:
            fit = least_squares_fit(self._sample)
            if self._sample.unit and cov_type == "sampling":  # it has tests, so the units matter
                return fit.with_covariance(Request.of(None, None, unit=self._sample.unit))
            return replace(fit, covariance=replace(fit.covariance, kind=cov_type))
        sample = self._sample
        family = self._tuner.family
        estimate = family.estimate(lam)
        if sample.has_constant == family.columns.intercept:
            ess = family.explained(lam)
            tss = ess + estimate.rss
        else:  # as in 0 + g, where λ = ∞ is not the mean
            tss = total_squares(sample)
            ess = tss - estimate.rss
        return Fit(sample, estimate, tss, ess, self._covariance(estimate, lam, cov_type))

    def _covariance(self, estimate: Estimate, lam: float, kind: str) -> Covariance:
        """Return the sampling or the posterior covariance of the estimate at a λ above 0."""
        family = self._tuner.family
        sigma2 = quotient(estimate.rss, estimate.df_resid)
        # The bread has T Tᵀ = (XᵀX + λI)⁻¹, so in its coordinates both meats are diagonal.
        shrinkage = np.append([1.0] * family.columns.unpenalised, family.shrinkage(lam))
        if kind == "sampling":
            return Sampling(kind=kind, meat=sigma2 * shrinkage, reference=Reference(np.nan))
        return Posterior(
            kind=kind,
            meat=np.full(len(shrinkage), sigma2),
            reference=Reference(estimate.df_resid),
            prior=self._prior(lam, sigma2) if family.deficient else None,
        )

    def _prior(self, lam: float, sigma2: float) -> Prior:
        """Return the prior β ~ N(0, σ²/λ), which holds in the directions that have no data."""
        columns = self._tuner.family.columns
        # A constant column has no standardised coefficient to put a prior on.
        units = ~columns.constant / columns.scale if self._tuner.standardize else columns.scale
        units = np.where(np.isin(np.arange(len(units)), columns.kept.columns), 0, units)
        seen = np.pad(columns.spectrum.v, ((1, 0), (0, 0)))
        deviations = np.append(0, units * np.sqrt(sigma2) / np.sqrt(lam))
        prior = Prior(columns.moments.offsets[:-1], deviations, seen)
        if not len(columns.kept.columns):
            return prior
        shares = np.pad(columns.kept.shares[:, :-1], ((0, 0), (1, 0)))
        return replace(prior, kept=columns.kept.columns + 1, shares=shares)


def _ridge_family(columns: Standardized, share: float) -> RidgeFamily:
    """Return ridge's models. Unlike the lasso's, its λ is not scaled to a fold's ``share``."""
    return RidgeFamily(columns)


def ridge(
    formula: str,
    data: Any,
    *,
    standardize: bool = True,
    keep: str | Iterable[str] | None = None,
    weights: Any = None,
    missing: Missing = "drop",
    subset: Any = None,
    namespace: Mapping[str, Any] | None = None,
    time: str | None = None,
    unit: str | None = None,
) -> Ridge:
    """Set up a ridge regression, which shrinks every slope towards zero.

    It predicts better than least squares when the predictors are many or highly correlated. It
    minimises RSS + λ Σ βⱼ². The intercept is not penalised.

    Parameters
    ----------
    formula : str
        The model, such as ``"y ~ ."``.
    data : table, Dask DataFrame or function
        The rows, in any form that ``ols`` takes.
    standardize : bool
        Penalise the coefficients of the columns scaled to unit variance (divisor N). The results
        are in the data's units either way.
    keep : str or list of str, optional
        Terms that are not penalised, such as controls. They count fully in ``edf``.
    weights, missing, subset, namespace, time, unit
        As for ``ols``. Weights are not rescaled.

    Returns
    -------
    Ridge
        The model. Call its ``fit`` method for the results.

    See Also
    --------
    lasso : Also sets some slopes to exactly zero.
    elastic_net : A mixture of the two penalties.

    Examples
    --------
    >>> from esl_linear import datasets, ridge
    >>> fit = ridge("target ~ .", datasets.load("diabetes")).fit()
    >>> round(fit.edf, 1)
    9.6
    """
    sample = read_sample(formula, data, weights, missing, subset, namespace, time=time, unit=unit)
    return Ridge(keeping(sample, keep), standardize)
