"""Ridge regression: the model and its results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial, wraps
from inspect import cleandoc
from itertools import compress
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from esl_linear._checks import (
    check_choice,
    check_number,
    check_textbook,
    explains_options,
    listing,
    warn,
)
from esl_linear._data.folds import FoldsOption
from esl_linear._data.learning import ReadOptions
from esl_linear._data.sample import Sample, read_sample
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._inference import criteria
from esl_linear._inference.covariance.base import Covariance, Reference
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.covariance.scores import FULL_LEVERAGE, Scores
from esl_linear._inference.fit import Fit, least_squares_fit, total_squares
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import EPS, quotient
from esl_linear._methods.least_squares.results import OLSResults
from esl_linear._methods.shrinkage.model import PenalisedModel, mark_unpenalised, shrinkage_tuner
from esl_linear._methods.shrinkage.results import Shrunken
from esl_linear._methods.shrinkage.ridge_covariance import (
    NO_INTERVALS,
    Jackknife,
    Posterior,
    Prior,
    Sampling,
)
from esl_linear._methods.shrinkage.ridge_path import RidgeFamily, penalty_for
from esl_linear._methods.shrinkage.standardized import Standardized
from esl_linear._methods.tuning.choice import Options, Tuning, one_of
from esl_linear._methods.tuning.model import repeatable
from esl_linear._report import numbers
from esl_linear._report.coefficients import coefficient_grid
from esl_linear._report.document import Fact, Grid
from esl_linear._results.answers import TTest
from esl_linear._results.regression import RegressionResults
from esl_linear._results.warnings import with_warnings
from esl_linear._types import (
    Adjust,
    Alternative,
    Array,
    Constraints,
    Missing,
    RowValues,
    Rule,
    Select,
)
from esl_linear.errors import EslLinearError

# The results of ridge regression.

# Ridge has these methods of least squares at λ = 0. At any other λ they are an error.
_LEAST_SQUARES_ONLY = (
    *("f_test", "compare_f_test", "breusch_pagan", "reset", "outlier_test"),
    *("get_influence", "vif", "plot_diagnostics", "plot_partial", "wild_bootstrap"),
)


class RidgeResults(Shrunken, RegressionResults):
    """The results of a ridge regression. Get them from ``ridge(formula, data).fit()``.

    The estimate is β̂ = W Xᵀy on the penalised scale, with W = (XᵀX + λI)⁻¹.
    ``edf`` is Σ d² / (d² + λ) over the singular values d, and tr H = edf + 1 takes the place of
    the rank in ``df_resid``, ``sigma2``, ``aic`` and ``bic``. ``cov_params()`` is σ̂² W XᵀX W, or
    σ̂² W with ``cov_type="posterior"``. With ``unit=`` it is clustered by unit. What holds only for
    least squares is NaN or an error.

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
            return float(cast(Ridge, self.model)._tuner.leave_one_unit_out(lam)[0])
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
        self,
        r_matrix: Constraints,
        *,
        adjust: Adjust | None = None,
        alternative: Alternative = "two-sided",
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

    def _least_squares_fit(self, what: str) -> Fit:
        """Return the fit as least squares if λ is 0. Otherwise raise an error about ``what``."""
        return super()._least_squares_fit(what) if self._biased else self._fit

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
        least_squares = OLSResults(self.model, self._least_squares_fit(name))
        return getattr(least_squares, name)(*args, **options)

    summary, _, details = cleandoc(method.__doc__ or "").partition("\n\n")
    limit = "A ridge fit has this method only if λ is 0. Otherwise it raises an error."
    method.__doc__ = f"{summary}\n\n{limit}\n\n{details}"
    return method


for _name in _LEAST_SQUARES_ONLY:
    setattr(RidgeResults, _name, _at_zero_only(_name))


# Ridge regression.

# GCV gives every row the mean leverage. Below this mean, few rows can be near 1, where that fails.
_HIGH_LEVERAGE = 0.25
_GCV_FAILURE_RATIO = (
    2  # times the least leave-one-out error; chance alone seldom costs GCV's choice as much
)


class Ridge(PenalisedModel[RidgeFamily]):
    """A ridge model. Get one from ``ridge(formula, data)``."""

    def __init__(self, sample: Sample, standardize: bool) -> None:
        tuner = shrinkage_tuner(sample, "ridge", _ridge_family, standardize)
        super().__init__(replace(tuner, make_leave_one_out=ridge_leave_one_out))

    @repeatable
    def fit(
        self,
        *,
        lam: ArrayLike | None = None,
        edf: float | None = None,
        bound: float | None = None,
        select: Select | None = None,
        folds: FoldsOption | None = None,
        groups: RowValues | None = None,
        seed: int | None = None,
        rule: Rule | None = None,
        validation: object = None,
        cov_type: Literal["sampling", "posterior"] | None = None,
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
        cov_type : {"sampling", "posterior"}, optional
            The covariance in repeated samples, σ̂² W XᵀX W, where W = (XᵀX + λI)⁻¹; or the Bayesian
            posterior's, σ̂² W, which gives credible intervals. Both take the rows as independent.
            The default is "sampling", but with ``unit=`` it is clustered by unit: the jackknife,
            which leaves out one unit at a time.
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
        if cov_type is not None:
            check_choice("cov_type", cov_type, ("sampling", "posterior"))
        name, value = one_of(lam=lam, edf=edf, bound=bound) or ("lam", None)
        options = Options(select, folds, seed, rule, validation, groups)
        if name == "lam":
            tuning = self._tuned(lam, options)
            if select == "gcv":
                self._warn_if_gcv_misleads(tuning)
        else:
            tuning = self._tuner.fix_at(name, self._penalty_for(name, value), options)
        fit = self._fit_at(float(tuning.value("lam")), cov_type)
        if check_textbook(inference) and tuning.value("lam"):
            covariance = fit.covariance
            df = fit.df_resid
            if isinstance(covariance, Jackknife):
                df = covariance.clusters.counts[0] - 1
            fit = replace(fit, covariance=replace(covariance, reference=Reference(df)))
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

    def _penalty_for(self, name: str, given: object) -> float:
        """Return the λ at which the option ``name``, "edf" or "bound", has this value."""
        family = self._tuner.family
        value = check_number(name, given)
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

    def _fit_at(self, lam: float, cov_type: str | None) -> Fit:
        """Return the fit at one λ, with its covariance. At 0 it is least squares."""
        sample = self._sample
        kind = cov_type or "sampling"
        unit = None if cov_type or self._is_resample else sample.unit
        request = Request.of(None, None, unit=unit)
        if not lam:
            fit = least_squares_fit(sample)
            if request.by_units:
                return fit.with_covariance(request)
            return replace(fit, covariance=replace(fit.covariance, kind=kind))
        if sample.unit and cov_type:
            note = (
                f"The standard errors treat the rows of each {sample.unit!r} as independent, so "
                "they may be much too small. Leave out cov_type to cluster them by unit."
            )
            sample = replace(sample, warnings=(*sample.warnings, note))  # which a file keeps
        family = self._tuner.family
        estimate = family.estimate(lam)
        if sample.has_constant == family.columns.intercept:
            ess = family.explained(lam)
            tss = ess + estimate.rss
        else:  # as in 0 + g, where λ = ∞ is not the mean
            tss = total_squares(sample)
            ess = tss - estimate.rss
        fit = Fit(sample, estimate, tss, ess, self._covariance(estimate, lam, kind))
        return fit.with_covariance(replace(request, kind="jackknife")) if request.by_units else fit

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
        seen = np.pad(columns.directions, ((1, 0), (0, 0)))
        deviations = np.append(0, units * np.sqrt(sigma2) / np.sqrt(lam))
        prior = Prior(columns.moments.offsets[:-1], deviations, seen)
        if not len(columns.kept.columns):
            return prior
        shares = np.pad(columns.kept.shares[:, :-1], ((0, 0), (1, 0)))
        return replace(prior, kept=columns.kept.columns + 1, shares=shares)


def _ridge_family(columns: Standardized, share: float) -> RidgeFamily:
    """Return ridge's models. Unlike the lasso's, its λ is not scaled to a fold's ``share``."""
    return RidgeFamily(columns)


@explains_options
def ridge(
    formula: str,
    data: object,
    *,
    standardize: bool = True,
    keep: str | Iterable[str] | None = None,
    weights: RowValues | None = None,
    missing: Missing = "drop",
    subset: object = None,
    namespace: Mapping[str, object] | None = None,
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
    sample = read_sample(
        formula, data, ReadOptions(weights, missing, subset, namespace, time, unit)
    )
    return Ridge(mark_unpenalised(sample, keep), standardize)


def ridge_leave_one_out(sample: Sample, family: RidgeFamily) -> Callable[[Array], Array]:
    """Return a function from values of λ to ridge's leave-one-out errors.

    Each is the mean of (ε̂ / (1 − h))², and is NaN where some leverage h is 1.
    """
    if (basis := family.columns.left_vectors()) is not None:  # least squares fits every row
        return partial(_leave_one_out_errors, family, [(basis, np.zeros(basis.shape[1]))])
    scores = Scores.of(sample, family.estimate(0.0))
    if sample.counts.used < sample.design.width and (table := sample.source.table_if_held()):
        blocks = [block[1:] for block in scores.blocks(table)]  # cheaper to keep than to read
        return partial(_leave_one_out_errors, family, blocks)
    return partial(_leave_one_out_errors, family, scores)


def _leave_one_out_errors(
    family: RidgeFamily, rows: Scores | Sequence[tuple[Array, Array]], lam: Array
) -> Array:
    """Return the leave-one-out error at each λ, from least squares' scores of the rows."""
    # Ridge is least squares, less the part λ / (d² + λ) of each principal direction.
    unpenalised = (family.columns.unpenalised, 0)
    losses = np.pad(family.losses(lam).T, ((0, 0), unpenalised))
    shifts = losses * np.pad(family.columns.spectrum.effects, unpenalised)
    press = partial(_press, shifts, losses, not family.spare)
    weight = family.columns.moments.weight
    if isinstance(rows, Scores):
        return rows.reduce("Leave-one-out", partial(_press_of_chunk, press), total) / weight
    return press((basis.copy(), resid) for basis, resid in rows) / weight


def _press_of_chunk(press: Callable[..., Array], scores: Scores, table: Table) -> Array:
    """Return one chunk's sum of squared leave-one-out errors at each λ, by calling ``press``."""
    return press(block[1:] for block in scores.blocks(table))


def _press(
    shifts: Array, losses: Array, exact: bool, blocks: Iterable[tuple[Array, Array]]
) -> Array:
    """Return PRESS, the sum of (ε̂ / (1 − h))² over some blocks of rows, for each λ.

    A row of ``losses`` has what one λ takes from each direction's leverage, and of ``shifts`` what
    it takes from the fit. If least squares is ``exact``, its own residuals and 1 − h are 0.
    """
    press = np.zeros(len(losses))
    for basis, resid in blocks:
        errors = shifts @ basis
        slack = losses @ np.square(basis, out=basis)
        if not exact:
            errors += resid
            slack += 1 - basis.sum(axis=0)
        slack[slack.min(axis=1) <= (0 if exact else 1 - FULL_LEVERAGE)] = np.nan
        errors /= slack
        press += np.einsum("ij,ij->i", errors, errors)
    return press
