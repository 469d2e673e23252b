"""The elastic net."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from esl_linear._checks import check_number
from esl_linear._data.sample import Sample, read_sample
from esl_linear._estimation.fit import PointFit
from esl_linear._estimation.tuning import Tuning
from esl_linear._linalg.elastic_net import ElasticNetFamily
from esl_linear._linalg.lasso import LassoFamily
from esl_linear._linalg.standardized import Standardized
from esl_linear._types import Missing
from esl_linear.models._lasso import SparseModel
from esl_linear.models._shrinkage import keeping, shrinkage_tuner
from esl_linear.results._chosen.elastic_net import ElasticNetResults
from esl_linear.results._chosen.tuned import LaterPath


class ElasticNet(SparseModel[ElasticNetResults]):
    """An elastic net model. Get one from ``elastic_net(formula, data)``."""

    def __init__(self, sample: Sample, standardize: bool, l1_ratio: float) -> None:
        self._l1_ratio = check_number("l1_ratio", l1_ratio, 0, 1)
        family = partial(_elastic_net_family, self._l1_ratio)
        super().__init__(shrinkage_tuner(sample, "elastic_net", family, standardize))

    def _steps(self, tuning: Tuning, size: int) -> float:
        return 12 if len(tuning.coefs) == 1 else 3 * len(tuning.coefs)  # each λ is solved afresh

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


def elastic_net(
    formula: str,
    data: Any,
    *,
    l1_ratio: float = 0.5,
    standardize: bool = True,
    keep: str | Iterable[str] | None = None,
    weights: Any = None,
    missing: Missing = "drop",
    subset: Any = None,
    namespace: Mapping[str, Any] | None = None,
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
    sample = read_sample(formula, data, weights, missing, subset, namespace, time=time, unit=unit)
    return ElasticNet(keeping(sample, keep), standardize, l1_ratio)
