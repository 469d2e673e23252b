"""Ridge regression."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from esl_linear._checks import check_choice, check_number, warn
from esl_linear._covariance.base import Covariance, Reference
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
_MISLED = 2  # times the least leave-one-out error; chance alone seldom costs GCV's choice as much


class Ridge(PenalisedModel[RidgeFamily]):
    """A ridge model. Get one from ``ridge(formula, data)``."""

    def __init__(self, sample: Sample, standardize: bool) -> None:
        super().__init__(shrinkage_tuner(sample, "ridge", _family, standardize))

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
        """Fit with one λ: the one given, or else the one that ``select`` chooses.

        Parameters
        ----------
        lam : float or list of float, optional
            λ, or a grid for ``select`` to choose from.
        edf : float, optional
            Take the λ with Σ d² / (d² + λ) = edf.
        bound : float, optional
            Take the λ of the constraint Σ βⱼ² ≤ bound, on the penalised scale.
        select : {"loocv", "gcv", "aic", "aicc", "bic", "cp", "cv", "validation"}, optional
            The criterion; by default "loocv", the exact leave-one-out error.
        folds, seed, rule : optional
            For "cv": a count (10), a column's name, a label for each row or a scikit-learn
            splitter; the seed of random folds (0); and "min", or "1se" for the simplest model
            within one standard error.
        groups : str or vector, optional
            A column's name or a label for each row. Each group stays in one fold.
        validation : table, optional
            The rows for "validation".
        cov_type : {"sampling", "posterior"}
            σ̂² W XᵀX W, or σ̂² W, where W = (XᵀX + λI)⁻¹.
        inference : "textbook", optional
            Give the sampling covariance intervals, though they ignore the bias.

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
                self._warn_if_misled(tuning)
        else:
            tuning = self._tuner.fixed(name, self._penalty(name, value), options)
        fit = self._fit_at(float(tuning.value("lam")), cov_type)
        if inference is not None:
            check_choice("inference", inference, ("textbook",))
            if cov_type == "posterior":
                raise EslLinearError("inference has no effect on the posterior. Leave it out.")
            fit = replace(
                fit, covariance=replace(fit.covariance, reference=Reference(fit.df_resid))
            )
        return RidgeResults(self, with_warnings(fit), tuning)

    def _warn_if_misled(self, tuning: Tuning) -> None:
        """Warn if GCV's choice has far more leave-one-out error than another on the path."""
        if tuning.value("edf") < _HIGH_LEVERAGE * self._sample.moments.nobs:
            return
        assert tuning.chosen is not None
        errors = self._tuner.leave_one_out(tuning.table["lam"])
        simpler = errors[: tuning.chosen + 1]
        known = simpler[~np.isnan(simpler)]  # NaN where some leverage is 1
        if known.size and known[-1] > _MISLED * max(np.nanmin(errors), tuning.value("gcv")):
            warn(
                f"GCV chose lambda={tuning.value('lam'):.3g}, whose leave-one-out error is "
                f"{known[-1]:.4g}, where another lambda has {np.nanmin(errors):.4g}. Rows of high "
                "leverage mislead GCV. Use select='loocv'."
            )

    def _penalty(self, name: str, value: Any) -> float:
        """The λ that ``edf`` or ``bound`` stands for."""
        family, value = self._tuner.family, check_number(name, value)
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
        if not lam:
            fit = least_squares_fit(self._sample)
            return replace(fit, covariance=replace(fit.covariance, kind=cov_type))
        sample, family = self._sample, self._tuner.family
        estimate = family.estimate(lam)
        if sample.has_constant == family.columns.intercept:
            ess = family.explained(lam)
            tss = ess + estimate.rss
        else:  # as in 0 + g, where λ = ∞ is not the mean
            tss = total_squares(sample)
            ess = tss - estimate.rss
        return Fit(sample, estimate, tss, ess, self._covariance(estimate, lam, cov_type))

    def _covariance(self, estimate: Estimate, lam: float, kind: str) -> Covariance:
        family, reference = self._tuner.family, Reference(estimate.df_resid)
        columns, sigma2 = family.columns, quotient(estimate.rss, estimate.df_resid)
        shrinkage = np.append([1.0] * columns.unpenalised, family.shrinkage(lam))
        if kind == "sampling":
            return Sampling(kind=kind, meat=sigma2 * shrinkage, reference=Reference(np.nan))
        prior = None
        if family.deficient:
            # A constant column has no standardised coefficient to put a prior on.
            units = ~columns.constant / columns.scale if self._tuner.standardize else columns.scale
            units = np.where(np.isin(np.arange(len(units)), columns.kept.columns), 0, units)
            seen = np.pad(columns.spectrum.v, ((1, 0), (0, 0)))
            deviations = np.append(0, units * np.sqrt(sigma2) / np.sqrt(lam))
            prior = Prior(columns.moments.offsets[:-1], deviations, seen)
            if len(columns.kept.columns):
                shares = np.pad(columns.kept.shares[:, :-1], ((0, 0), (1, 0)))
                prior = replace(prior, kept=columns.kept.columns + 1, shares=shares)
        return Posterior(
            kind=kind, meat=np.full(len(shrinkage), sigma2), reference=reference, prior=prior
        )


def _family(columns: Standardized, share: float) -> RidgeFamily:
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
    """A ridge model, which minimises RSS + λ Σ βⱼ². The intercept is not penalised.

    Parameters
    ----------
    formula, data, weights, missing, subset, namespace, time, unit
        As for ``ols``. Weights are not rescaled.
    standardize : bool
        Penalise the coefficients of the columns scaled to unit variance (divisor N).
    keep : str or list of str, optional
        Terms that are not penalised, such as controls. They count fully in ``edf``.

    Examples
    --------
    >>> from esl_linear import datasets, ridge
    >>> fit = ridge("target ~ .", datasets.load("diabetes")).fit()
    >>> round(fit.edf, 1)
    9.6
    """
    sample = read_sample(formula, data, weights, missing, subset, namespace, time=time, unit=unit)
    return Ridge(keeping(sample, keep), standardize)
