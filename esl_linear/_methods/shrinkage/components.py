"""Principal components regression and partial least squares."""

from collections.abc import Mapping
from functools import partial
from typing import Literal

from esl_linear._checks import check_count, check_textbook, explains_options, warn
from esl_linear._data.folds import FoldsOption
from esl_linear._data.learning import ReadOptions
from esl_linear._data.sample import Sample, read_sample
from esl_linear._methods.shrinkage.component_path import PartialFamily, PrincipalFamily
from esl_linear._methods.shrinkage.model import point_fit, shrinkage_tuner
from esl_linear._methods.shrinkage.results import ComponentResults, tie_notes
from esl_linear._methods.shrinkage.standardized import Standardized
from esl_linear._methods.tuning.choice import Options
from esl_linear._methods.tuning.model import TunedModel, repeatable
from esl_linear._methods.tuning.tuner import warn_at_end
from esl_linear._types import Missing, RowValues, Rule, Select


class ComponentModel(TunedModel[PrincipalFamily]):
    """A regression on a few directions derived from the predictors.

    Get one from ``pcr(formula, data)`` or ``pls(formula, data)``, and then call ``fit``.
    """

    def __init__(
        self, sample: Sample, method: str, standardize: bool, max_components: int | None = None
    ) -> None:
        most = None if max_components is None else check_count("max_components", max_components, 1)
        family = partial(
            _component_family, PrincipalFamily if method == "pcr" else PartialFamily, most
        )
        super().__init__(shrinkage_tuner(sample, method, family, standardize))

    @repeatable
    def fit(
        self,
        *,
        n_components: int | None = None,
        select: Select | None = None,
        folds: FoldsOption | None = None,
        groups: RowValues | None = None,
        seed: int | None = None,
        rule: Rule | None = None,
        validation: object = None,
        inference: Literal["textbook"] | None = None,
    ) -> ComponentResults:
        """Fit the model with a number of components that you give, or that the data choose.

        Parameters
        ----------
        n_components : int, optional
            From 0 to the rank of the predictors, which gives least squares. By default, ``select``
            chooses it.
        select : {"cv", "validation", "aic", "aicc", "bic", "cp", "gcv"}, optional
            How to choose. The default, "cv", is cross-validation. ``pls`` has only the first two.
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
        ComponentResults
            The coefficients, the loadings and the path. There are no standard errors.
        """
        check_textbook(inference)
        options = Options(select, folds, seed, rule, validation, groups)
        family = self._tuner.family
        if n_components is None:
            tuning = self._tuner.choose_by_criterion(options)
            if (last := int(family.grid()[-1])) < family.rank:
                warn_at_end(tuning, {last: "Raise max_components"})
        else:
            count = check_count("n_components", n_components, 0, family.grid()[-1])
            tuning = self._tuner.fix_at("n_components", count, options)
        for note in tie_notes(family, int(tuning.value("n_components"))):
            warn(note)
        return ComponentResults(self, point_fit(self._sample, family, tuning), tuning)


def _component_family(
    kind: type[PrincipalFamily], most: int | None, columns: Standardized, share: float
) -> PrincipalFamily:
    """Return the models with up to ``most`` components. A fold's ``share`` changes nothing."""
    return kind(columns, most)


@explains_options
def pcr(
    formula: str,
    data: object,
    *,
    max_components: int | None = None,
    standardize: bool = True,
    weights: RowValues | None = None,
    missing: Missing = "drop",
    subset: object = None,
    namespace: Mapping[str, object] | None = None,
    time: str | None = None,
    unit: str | None = None,
) -> ComponentModel:
    """Set up a principal components regression (PCR).

    It regresses the response on the few directions in which the predictors vary most. With X =
    UDVᵀ, that is least squares on Xv₁, …, Xvₘ.

    Parameters
    ----------
    formula : str
        The model, such as ``"y ~ ."``.
    data : table, Dask DataFrame or function
        The rows, in any form that ``ols`` takes.
    max_components : int, optional
        End the path at this number of components. By default it ends at the rank.
    standardize : bool
        Scale each column to unit variance first, so that its units do not matter.
    weights, missing, subset, namespace, time, unit
        As for ``ols``.

    Returns
    -------
    ComponentModel
        The model. Call its ``fit`` method for the results.

    See Also
    --------
    pls : Directions that are chosen with the help of the response.
    ridge : Shrinks the small components instead of dropping them.

    Examples
    --------
    >>> from esl_linear import datasets, pcr
    >>> pcr("target ~ .", datasets.load("diabetes")).fit(select="bic").n_components
    4
    """
    return ComponentModel(
        read_sample(formula, data, ReadOptions(weights, missing, subset, namespace, time, unit)),
        "pcr",
        standardize,
        max_components,
    )


@explains_options
def pls(
    formula: str,
    data: object,
    *,
    max_components: int | None = None,
    standardize: bool = True,
    weights: RowValues | None = None,
    missing: Missing = "drop",
    subset: object = None,
    namespace: Mapping[str, object] | None = None,
    time: str | None = None,
    unit: str | None = None,
) -> ComponentModel:
    """Set up a partial least squares (PLS) regression.

    It regresses the response on a few directions that both vary much and are correlated with it.
    With m components, that is least squares with β in the span of Xᵀy, …, (XᵀX)ᵐ⁻¹Xᵀy.

    Parameters
    ----------
    formula : str
        The model, such as ``"y ~ ."``.
    data : table, Dask DataFrame or function
        The rows, in any form that ``ols`` takes.
    max_components : int, optional
        End the path at this number of components. By default it ends at the rank.
    standardize : bool
        Scale each column to unit variance first, so that its units do not matter.
    weights, missing, subset, namespace, time, unit
        As for ``ols``.

    Returns
    -------
    ComponentModel
        The model. Call its ``fit`` method for the results.

    See Also
    --------
    pcr : Directions that are chosen from the predictors alone.

    Examples
    --------
    >>> from esl_linear import datasets, pls
    >>> round(pls("target ~ .", datasets.load("diabetes")).fit(n_components=2).rsquared, 2)
    0.51
    """
    return ComponentModel(
        read_sample(formula, data, ReadOptions(weights, missing, subset, namespace, time, unit)),
        "pls",
        standardize,
        max_components,
    )
