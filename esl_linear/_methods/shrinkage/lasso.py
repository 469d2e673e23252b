"""The lasso and the elastic net."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from esl_linear._checks import check_number, check_textbook, explains_options, listing
from esl_linear._data.folds import FoldsOption
from esl_linear._data.learning import ReadOptions
from esl_linear._data.sample import Sample, read_sample
from esl_linear._inference.fit import PointFit, least_squares_fit
from esl_linear._linalg.family import Candidates
from esl_linear._methods.least_squares.constrained import constrained_fit
from esl_linear._methods.shrinkage.elastic_net_path import ElasticNetFamily
from esl_linear._methods.shrinkage.lasso_path import LassoFamily
from esl_linear._methods.shrinkage.model import (
    PenalisedModel,
    mark_unpenalised,
    point_fit,
    shrinkage_tuner,
)
from esl_linear._methods.shrinkage.results import ElasticNetResults, LassoResults
from esl_linear._methods.shrinkage.standardized import Standardized
from esl_linear._methods.tuning.after_selection import (
    UNTESTED,
    Choice,
    InferenceOptions,
    Procedure,
)
from esl_linear._methods.tuning.choice import Options, Tuning, one_of
from esl_linear._methods.tuning.model import repeatable
from esl_linear._methods.tuning.results import LaterPath, SubsetResults
from esl_linear._types import Missing, RowValues, Rule, Select
from esl_linear.errors import EslLinearError

R = TypeVar("R", bound=LassoResults)


class SparseModel(PenalisedModel[Any], Generic[R]):
    """A method whose penalty sets slopes to 0: the lasso or the elastic net."""

    @repeatable
    def fit(
        self,
        *,
        lam: ArrayLike | None = None,
        fraction: float | None = None,
        select: Select | None = None,
        folds: FoldsOption | None = None,
        groups: RowValues | None = None,
        seed: int | None = None,
        rule: Rule | None = None,
        validation: object = None,
        inference: Literal["textbook"] | None = None,
    ) -> R:
        """Fit the model with a penalty λ that you give, or that the data choose.

        Parameters
        ----------
        lam : float or list of float, optional
            The penalty λ, or a grid of them for ``select`` to choose from.
        fraction : float, optional
            Take the λ at which Σ |βⱼ| is this share of its value without a penalty. 0 gives the
            mean alone, and 1 gives least squares.
        select : {"cv", "aic", "aicc", "bic", "cp", "gcv", "validation"}, optional
            How to choose λ. The default, "cv", is cross-validation.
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
        inference : "textbook", optional
            Accepted as by every ``fit``. It changes nothing, since this fit has no tests.

        Returns
        -------
        LassoResults or ElasticNetResults
            The coefficients at the chosen λ, and the whole path. For tests, call its ``refit``.

        Examples
        --------
        >>> from esl_linear import datasets, lasso
        >>> lasso("target ~ .", datasets.load("diabetes")).fit(fraction=0.2).terms
        ['bmi', 'bp', 's5']
        """
        check_textbook(inference)
        one_of(lam=lam, fraction=fraction)
        options = Options(select, folds, seed, rule, validation, groups)
        tuning, model = self._choose(lam, fraction, options)
        whole = partial(self._tuner.fix_at, "lam", tuning.value("lam"), options) if model else None
        return self._results(point_fit(self._sample, self._family, tuning, model), tuning, whole)

    def _choose(
        self, lam: ArrayLike | None, fraction: float | None, options: Options
    ) -> tuple[Tuning, Candidates | None]:
        """Return the path with its choice. For one λ, return only that row, and its model too."""
        if lam is not None and not np.ndim(lam):
            return self._tuner.fit_only("lam", check_number("lam", lam), options)
        if fraction is None:
            return self._tuned(lam, options), None
        lam = self._family.penalty_for(check_number("fraction", fraction, 0, 1))
        return self._tuner.fix_at("fraction", lam, options), None

    def _choose_again(
        self, lam: ArrayLike | None, fraction: float | None, sample: Sample, options: Options
    ) -> Tuning:
        """Return the choice that the same options make for another response on the same rows."""
        return self._on_moved_response(sample)._choose(lam, fraction, options)[0]

    def _refit(self, results: LassoResults, options: InferenceOptions) -> SubsetResults:
        """Return least squares on the columns that ``results`` chose, tested as the options say."""
        full = self._sample
        call = results._fit_call
        chosen = results._fit.estimate.params != 0
        terms = [term for term, columns in full.design.terms.items() if chosen[columns].any()]
        if not terms and not full.design.formula.intercept:
            raise EslLinearError("No column was chosen, so there is nothing to refit. Lower lam.")
        sample = replace(full.equation(terms), unpenalised=None)
        columns = full.design.equation(terms)[1][:-1]
        is_left_out = ~chosen[columns] & (columns > 0)
        if is_left_out.any():
            left_out = np.eye(len(columns))[is_left_out][:, sample.design.columns]
            names = listing(sample.design.labels[j] for j in np.flatnonzero(is_left_out))
            constraint = f"the penalty left out {names} (fixed at 0, with no test)"
            fit = replace(constrained_fit(sample, left_out), constraints=(constraint,))
        else:
            fit = least_squares_fit(sample)
        procedure = None
        if call:
            again = partial(
                self._choose_again, call.options.get("lam"), call.options.get("fraction")
            )
            procedure = Procedure(full, results._tuning.options or Options(), again)
        places = (np.arange(len(chosen))[:, None] == columns).astype(float)
        choice = Choice(fit, full, places, full.unpenalised or (), procedure)
        options = UNTESTED if self._is_resample else options
        refitted = SubsetResults._of(choice, options, results._tuning, results._whole)
        refitted._fit_call = call and call._replace(refitted=True)
        return refitted

    def _results(self, fit: PointFit, tuning: Tuning, whole: LaterPath) -> R:
        """Return the results of a fit. ``whole`` gives the path, if ``tuning`` lacks it."""
        raise NotImplementedError


class Lasso(SparseModel[LassoResults]):
    """A lasso model. Get one from ``lasso(formula, data)``."""

    def __init__(self, sample: Sample, standardize: bool) -> None:
        super().__init__(shrinkage_tuner(sample, "lasso", LassoFamily, standardize))

    def _results(self, fit: PointFit, tuning: Tuning, whole: LaterPath) -> LassoResults:
        """Return the results of a lasso fit."""
        return LassoResults(self, fit, tuning, whole)


@explains_options
def lasso(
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
) -> Lasso:
    """Set up a lasso regression, which shrinks the slopes and sets some of them to zero.

    It minimises ½·RSS + λ Σ |βⱼ|. The intercept is not penalised. Each column is penalised on its
    own, and so is each dummy variable of a factor. The fit's ``predict`` and ``evaluate`` read only
    the terms that it kept, so new rows may lack the others.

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
        Terms that are not penalised, such as controls.
    weights, missing, subset, namespace, time, unit
        As for ``ols``. Weights are not rescaled.

    Returns
    -------
    Lasso
        The model. Call its ``fit`` method for the results.

    See Also
    --------
    ridge : Shrinks the slopes without setting any to zero.
    elastic_net : A mixture of the two penalties.
    best_subset : Chooses whole terms, without shrinking them.

    Examples
    --------
    >>> from esl_linear import datasets, lasso
    >>> lasso("target ~ .", datasets.load("diabetes")).fit(select="bic").edf
    7.0
    """
    sample = read_sample(
        formula, data, ReadOptions(weights, missing, subset, namespace, time, unit)
    )
    return Lasso(mark_unpenalised(sample, keep), standardize)


class ElasticNet(SparseModel[ElasticNetResults]):
    """An elastic net model. Get one from ``elastic_net(formula, data)``."""

    def __init__(self, sample: Sample, standardize: bool, l1_ratio: float) -> None:
        self._l1_ratio = check_number("l1_ratio", l1_ratio, 0, 1)
        family = partial(_elastic_net_family, self._l1_ratio)
        super().__init__(shrinkage_tuner(sample, "elastic_net", family, standardize))

    def _results(self, fit: PointFit, tuning: Tuning, whole: LaterPath) -> ElasticNetResults:
        """Return the results of a fit, which record this model's ``l1_ratio``."""
        return ElasticNetResults(self, fit, replace(tuning, l1_ratio=self._l1_ratio), whole)


def _elastic_net_family(
    l1_ratio: float, columns: Standardized, share: float
) -> LassoFamily | ElasticNetFamily:
    """Return the elastic net's models for a ``share`` of the rows: the lasso's if α is 1."""
    if l1_ratio == 1:
        return LassoFamily(columns, share)
    return ElasticNetFamily(columns, l1_ratio, share)


@explains_options
def elastic_net(
    formula: str,
    data: object,
    *,
    l1_ratio: float = 0.5,
    standardize: bool = True,
    keep: str | Iterable[str] | None = None,
    weights: RowValues | None = None,
    missing: Missing = "drop",
    subset: object = None,
    namespace: Mapping[str, object] | None = None,
    time: str | None = None,
    unit: str | None = None,
) -> ElasticNet:
    """Set up an elastic net, whose penalty is a mixture of the lasso's and ridge's.

    Like the lasso it sets some slopes to 0. Like ridge it shares a slope among correlated columns.
    It minimises ½·RSS + λ(α Σ |βⱼ| + ½(1 − α) Σ βⱼ²).

    Parameters
    ----------
    formula : str
        The model, such as ``"y ~ ."``.
    data : table, Dask DataFrame or function
        The rows, in any form that ``ols`` takes.
    l1_ratio : float
        α, from 0 (ridge's coefficients) to 1 (the lasso). glmnet calls it ``alpha``.
    standardize : bool
        Penalise the coefficients of the columns scaled to unit variance (divisor N).
    keep : str or list of str, optional
        Terms that are not penalised, such as controls.
    weights, missing, subset, namespace, time, unit
        As for ``ols``. Weights are not rescaled.

    Returns
    -------
    ElasticNet
        The model. Call its ``fit`` method for the results.

    See Also
    --------
    lasso, ridge : The two ends of the mixture.

    Examples
    --------
    >>> from esl_linear import datasets, elastic_net
    >>> fit = elastic_net("target ~ .", datasets.load("diabetes")).fit(lam=20_000)
    >>> fit.params.index[fit.params == 0].tolist()
    ['age', 'sex', 's1', 's2']
    """
    sample = read_sample(
        formula, data, ReadOptions(weights, missing, subset, namespace, time, unit)
    )
    return ElasticNet(mark_unpenalised(sample, keep), standardize, l1_ratio)
