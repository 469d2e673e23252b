"""Principal components regression and partial least squares."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from esl_linear._checks import check_count, warn
from esl_linear._data.sample import Sample, read_sample
from esl_linear._estimation.options import Options
from esl_linear._estimation.tuner import warn_at_end
from esl_linear._linalg.components import PartialFamily, PrincipalFamily
from esl_linear._linalg.standardized import Standardized
from esl_linear._types import Missing, Rule, Select
from esl_linear.models._shrinkage import point_fit, shrinkage_tuner
from esl_linear.models._tuned import TunedModel, repeatable
from esl_linear.results._chosen.shrunken import ComponentResults, tie_notes


class ComponentModel(TunedModel[PrincipalFamily]):
    """A model on derived directions. Get one from ``pcr`` or ``pls``."""

    def __init__(
        self, sample: Sample, method: str, standardize: bool, max_components: int | None = None
    ) -> None:
        most = None if max_components is None else check_count("max_components", max_components, 1)
        family = partial(_family, PrincipalFamily if method == "pcr" else PartialFamily, most)
        super().__init__(shrinkage_tuner(sample, method, family, standardize))

    @repeatable
    def fit(
        self,
        *,
        n_components: int | None = None,
        select: Select | None = None,
        folds: Any = None,
        groups: Any = None,
        seed: int | None = None,
        rule: Rule | None = None,
        validation: Any = None,
    ) -> ComponentResults:
        """Fit with the number of directions given, or else the one that ``select`` chooses.

        Parameters
        ----------
        n_components : int, optional
            From 0 to the rank of the predictors, which gives least squares.
        select : {"cv", "validation", "aic", "aicc", "bic", "cp", "gcv"}, optional
            The criterion; "cv" by default. ``pls`` has only the first two.
        folds, seed, rule : optional
            For "cv": a count (10), a column's name, a label for each row or a scikit-learn
            splitter; the seed of random folds (0); and "min", or "1se" for the simplest model
            within one standard error.
        groups : str or vector, optional
            A column's name or a label for each row. Each group stays in one fold.
        validation : table, optional
            The rows for "validation".
        """
        options, family = Options(select, folds, seed, rule, validation, groups), self._tuner.family
        if n_components is None:
            tuning = self._tuner.selected(options)
            if (last := int(family.grid()[-1])) < family.rank:
                warn_at_end(tuning, {last: "Raise max_components"})
        else:
            count = check_count("n_components", n_components, 0, family.grid()[-1])
            tuning = self._tuner.fixed("n_components", count, options)
        for note in tie_notes(family, int(tuning.value("n_components"))):
            warn(note)
        return ComponentResults(self, point_fit(self._sample, family, tuning), tuning)


def _family(
    kind: type[PrincipalFamily], most: int | None, columns: Standardized, share: float
) -> PrincipalFamily:
    return kind(columns, most)


def pcr(
    formula: str,
    data: Any,
    *,
    max_components: int | None = None,
    standardize: bool = True,
    weights: Any = None,
    missing: Missing = "drop",
    subset: Any = None,
    namespace: Mapping[str, Any] | None = None,
    time: str | None = None,
    unit: str | None = None,
) -> ComponentModel:
    """Principal components regression: least squares on Xv₁, …, Xvₘ, where X = UDVᵀ.

    Parameters
    ----------
    formula, data, standardize, weights, missing, subset, namespace, time, unit
        As for ``ridge``.
    max_components : int, optional
        End the path at this number of components. By default it ends at the rank.

    Examples
    --------
    >>> from esl_linear import datasets, pcr
    >>> pcr("target ~ .", datasets.load("diabetes")).fit(select="bic").n_components
    4
    """
    return ComponentModel(
        read_sample(formula, data, weights, missing, subset, namespace, time=time, unit=unit),
        "pcr",
        standardize,
        max_components,
    )


def pls(
    formula: str,
    data: Any,
    *,
    max_components: int | None = None,
    standardize: bool = True,
    weights: Any = None,
    missing: Missing = "drop",
    subset: Any = None,
    namespace: Mapping[str, Any] | None = None,
    time: str | None = None,
    unit: str | None = None,
) -> ComponentModel:
    """Partial least squares: least squares with β in the span of Xᵀy, …, (XᵀX)ᵐ⁻¹Xᵀy.

    Parameters
    ----------
    formula, data, standardize, weights, missing, subset, namespace, time, unit
        As for ``ridge``.
    max_components : int, optional
        End the path at this number of components. By default it ends at the rank.

    Examples
    --------
    >>> from esl_linear import datasets, pls
    >>> round(pls("target ~ .", datasets.load("diabetes")).fit(n_components=2).rsquared, 2)
    0.51
    """
    return ComponentModel(
        read_sample(formula, data, weights, missing, subset, namespace, time=time, unit=unit),
        "pls",
        standardize,
        max_components,
    )
