"""Principal components regression and partial least squares."""

from __future__ import annotations

from typing import Any, ClassVar

from esl_linear._checks import check_count, warn
from esl_linear._linalg.components import PartialFamily, PrincipalFamily
from esl_linear._linalg.moments import Moments
from esl_linear.models._choice import HELD_OUT, Choice
from esl_linear.models._shrinkage import ShrinkageModel
from esl_linear.results._shrunken import ComponentResults


class PCR(ShrinkageModel):
    """A model on derived directions, as ``pcr`` makes it."""

    _title = "Principal components regression"
    _parameter = _axis = "n_components"
    _directions: ClassVar[type[PrincipalFamily]] = PrincipalFamily

    def fit(
        self,
        *,
        n_components: int | None = None,
        select: str | None = None,
        folds: Any = None,
        seed: int | None = None,
        rule: str | None = None,
        validation: Any = None,
    ) -> ComponentResults:
        """Fit with the number of directions given, or else the one that ``select`` chooses.

        Parameters
        ----------
        n_components : int, optional
            From 0 to the rank of the predictors, which gives least squares.
        select : {"cv", "validation", "aic", "bic", "cp", "gcv"}, optional
            The criterion; "cv" by default. ``pls`` has only the first two.
        folds, seed, rule : optional
            For "cv": a count (10), a column's name or a label for each row; the seed of random
            folds (0); and "min", or "1se" for the simplest model within one standard error.
        validation : table, optional
            The rows for "validation".
        """
        choice = Choice(select, folds, seed, rule, validation)
        if n_components is None:
            path = self._selected(None, choice)
        else:
            count = check_count("n_components", n_components, 0, self._whole.grid[-1])
            path = self._fixed("n_components", count, choice)
        doubts = self._doubts(int(path._value("n_components")))
        for doubt in doubts:
            warn(doubt)
        fit = self._chosen_fit(path)
        return ComponentResults(self, fit, path, self._scale, self._title, doubts)

    def _doubts(self, count: int) -> tuple[str, ...]:
        if (tie := self._whole.tie(count)) is None:
            return ()
        return (
            f"Principal components {tie[0] + 1} to {tie[1]} have equal variance, as in a balanced "
            f"design, so the fit on the first {count} is one of many, picked by rounding error. "
            f"Use n_components={tie[0]} or {tie[1]}, or use pls or ridge.",
        )

    def _family(self, moments: Moments) -> PrincipalFamily:
        return self._directions(self._columns(moments))


class PLS(PCR):
    """A model on derived directions, as ``pls`` makes it."""

    _title = "Partial least squares"
    _criteria = HELD_OUT
    _directions = PartialFamily


def pcr(
    formula: str,
    data: Any,
    *,
    standardize: bool = True,
    weights: Any = None,
    missing: str = "drop",
) -> PCR:
    """Principal components regression: least squares on Xv₁, …, Xvₘ, where X = UDVᵀ.

    Parameters
    ----------
    formula, data, standardize, weights, missing
        As for ``ridge``.

    Examples
    --------
    >>> from esl_linear import datasets, pcr
    >>> pcr("target ~ .", datasets.load("diabetes")).fit(select="bic").n_components
    4
    """
    return PCR(formula, data, standardize, weights, missing)


def pls(
    formula: str,
    data: Any,
    *,
    standardize: bool = True,
    weights: Any = None,
    missing: str = "drop",
) -> PLS:
    """Partial least squares: least squares with β in the span of Xᵀy, …, (XᵀX)ᵐ⁻¹Xᵀy.

    Parameters
    ----------
    formula, data, standardize, weights, missing
        As for ``ridge``.

    Examples
    --------
    >>> from esl_linear import datasets, pls
    >>> round(pls("target ~ .", datasets.load("diabetes")).fit(n_components=2).rsquared, 2)
    0.51
    """
    return PLS(formula, data, standardize, weights, missing)
