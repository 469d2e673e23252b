"""The lasso."""

from __future__ import annotations

from typing import Any

import numpy as np

from esl_linear._checks import check_number
from esl_linear._linalg.family import descending
from esl_linear._linalg.lasso import LassoFamily
from esl_linear._linalg.moments import Moments
from esl_linear._types import Array
from esl_linear.models._choice import Choice, one_of
from esl_linear.models._shrinkage import PenalisedModel
from esl_linear.results._shrunken import LassoResults

_BETWEEN_KNOTS = 100


class Lasso(PenalisedModel):
    """A lasso model, as ``lasso`` makes it."""

    _title = "Lasso path"
    _axis = "fraction"

    def fit(
        self,
        *,
        lam: Any = None,
        fraction: float | None = None,
        select: str | None = None,
        folds: Any = None,
        seed: int | None = None,
        rule: str | None = None,
        validation: Any = None,
    ) -> LassoResults:
        """Fit with one λ: the one given, or else the one that ``select`` chooses.

        Parameters
        ----------
        lam : float or list of float, optional
            λ, or a grid for ``select`` to choose from.
        fraction : float, optional
            Take the λ at which Σ |βⱼ| is this share of its value at the least-squares end.
        select : {"cv", "aic", "bic", "cp", "gcv", "validation"}, optional
            The criterion; "cv" by default.
        folds, seed, rule : optional
            For "cv": a count (10), a column's name or a label for each row; the seed of random
            folds (0); and "min", or "1se" for the simplest model within one standard error.
        validation : table, optional
            The rows for "validation".
        """
        fixed = one_of(lam=lam, fraction=fraction)
        path = self._tuned(fixed, Choice(select, folds, seed, rule, validation))
        return LassoResults(self, self._chosen_fit(path), path, self._scale)

    def _family(self, moments: Moments) -> LassoFamily:
        return LassoFamily(self._columns(moments), moments.nobs / self._sample.moments.nobs)

    def _penalty(self, name: str, value: Any) -> float:
        return self._whole.penalty_for(check_number(name, value, 0, 1))

    def _grid(self, options: Choice) -> Array:
        # A criterion of RSS and edf is least at a knot. Held-out error need not be.
        knots = self._whole.grid
        if len(knots) == 1 or (options.folds is None and options.validation is None):
            return knots
        low = max(min(knots[-2] / 10, knots[0] / 1000), knots[0] * 1e-8)
        return descending(knots, np.geomspace(knots[0], low, _BETWEEN_KNOTS)[1:])


def lasso(
    formula: str,
    data: Any,
    *,
    standardize: bool = True,
    weights: Any = None,
    missing: str = "drop",
) -> Lasso:
    """A lasso model, which minimises ½·RSS + λ Σ |βⱼ|. The intercept is not penalised.

    Parameters
    ----------
    formula, data, standardize, weights, missing
        As for ``ridge``. Each column is penalised on its own, also the dummies of a factor.

    Examples
    --------
    >>> from esl_linear import datasets, lasso
    >>> lasso("target ~ .", datasets.load("diabetes")).fit(select="bic").edf
    7.0
    """
    return Lasso(formula, data, standardize, weights, missing)
