"""The lasso."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from esl_linear._checks import check_number
from esl_linear._data.sample import Sample, read_sample
from esl_linear._estimation.fit import PointFit
from esl_linear._estimation.options import Options, one_of
from esl_linear._estimation.tuning import Tuning
from esl_linear._linalg.lasso import LassoFamily
from esl_linear._linalg.standardized import Standardized
from esl_linear._types import Missing, Rule, Select
from esl_linear.models._shrinkage import PenalisedModel, keeping, point_fit, shrinkage_tuner
from esl_linear.results._shrunken import LassoResults
from esl_linear.results._tuned import LaterPath

R = TypeVar("R", bound=LassoResults)


class SparseModel(PenalisedModel[Any], Generic[R]):
    """A method whose penalty sets slopes to 0: the lasso or the elastic net."""

    def fit(
        self,
        *,
        lam: Any = None,
        fraction: float | None = None,
        select: Select | None = None,
        folds: Any = None,
        groups: Any = None,
        seed: int | None = None,
        rule: Rule | None = None,
        validation: Any = None,
    ) -> R:
        """Fit with one λ: the one given, or else the one that ``select`` chooses.

        Parameters
        ----------
        lam : float or list of float, optional
            λ, or a grid for ``select`` to choose from.
        fraction : float, optional
            Take the λ at which Σ |βⱼ| is this share of its value at the least-squares end.
        select : {"cv", "aic", "aicc", "bic", "cp", "gcv", "validation"}, optional
            The criterion; "cv" by default.
        folds, seed, rule : optional
            For "cv": a count (10), a column's name, a label for each row or a scikit-learn
            splitter; the seed of random folds (0); and "min", or "1se" for the simplest model
            within one standard error.
        groups : str or vector, optional
            A column's name or a label for each row. Each group stays in one fold.
        validation : table, optional
            The rows for "validation".
        """
        one_of(lam=lam, fraction=fraction)
        options, family = Options(select, folds, seed, rule, validation, groups), self._tuner.family
        model, whole = None, None
        if lam is not None and not np.ndim(lam):
            choice = "lam", check_number("lam", lam), options
            tuning, model = self._tuner.alone(*choice)
            whole = partial(self._tuner.fixed, *choice)
        elif fraction is None:
            tuning = self._tuned(lam, options)
        else:
            lam = family.penalty_for(check_number("fraction", fraction, 0, 1))
            tuning = self._tuner.fixed("fraction", lam, options)
        return self._results(point_fit(self._sample, family, tuning, model), tuning, whole)

    def _results(self, fit: PointFit, tuning: Tuning, whole: LaterPath) -> R:
        raise NotImplementedError


class Lasso(SparseModel[LassoResults]):
    """A lasso model. Get one from ``lasso(formula, data)``."""

    def __init__(self, sample: Sample, standardize: bool) -> None:
        family = partial(_family, sample.moments.nobs)
        super().__init__(shrinkage_tuner(sample, "lasso", family, standardize))

    def _results(self, fit: PointFit, tuning: Tuning, whole: LaterPath) -> LassoResults:
        return LassoResults(self, fit, tuning, whole)


def _family(nobs: int, columns: Standardized) -> LassoFamily:
    return LassoFamily(columns, columns.moments.nobs / nobs)


def lasso(
    formula: str,
    data: Any,
    *,
    standardize: bool = True,
    keep: str | Iterable[str] | None = None,
    weights: Any = None,
    missing: Missing = "drop",
    subset: Any = None,
    namespace: Mapping[str, Any] | None = None,
) -> Lasso:
    """A lasso model, which minimises ½·RSS + λ Σ |βⱼ|. The intercept is not penalised.

    Parameters
    ----------
    formula, data, standardize, keep, weights, missing, subset, namespace
        As for ``ridge``. Each column is penalised on its own, also the dummies of a factor.

    Examples
    --------
    >>> from esl_linear import datasets, lasso
    >>> lasso("target ~ .", datasets.load("diabetes")).fit(select="bic").edf
    7.0
    """
    sample = read_sample(formula, data, weights, missing, subset, namespace)
    return Lasso(keeping(sample, keep), standardize)
