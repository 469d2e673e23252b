"""What the shrinkage methods share: standardised columns and, for two of them, a penalty."""

from __future__ import annotations

from typing import Any

import numpy as np

from esl_linear._checks import check_flag, check_number
from esl_linear._data.sample import read_sample
from esl_linear._inference.covariance import Covariance
from esl_linear._inference.fit import Fit
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.family import descending
from esl_linear._linalg.moments import Moments
from esl_linear._linalg.standardized import Standardized
from esl_linear._types import Array
from esl_linear.errors import EslLinearError
from esl_linear.models._choice import Choice
from esl_linear.models._tuned import TunedModel
from esl_linear.results._path import Path

_NO_COVARIANCE = Covariance("none", np.empty(0), np.nan, "not available")


class ShrinkageModel(TunedModel):
    """A method that works on centred, and by default scaled, columns."""

    def __init__(
        self, formula: str, data: Any, standardize: bool, weights: Any, missing: str
    ) -> None:
        self._standardize = check_flag("standardize", standardize)
        super().__init__(read_sample(formula, data, weights, missing))
        if self._sample.design.width == 2:
            raise EslLinearError("The formula has no predictor to shrink. For a mean, use ols.")

    def _columns(self, moments: Moments) -> Standardized:
        return Standardized(moments, self._sample.design.formula.intercept, self._standardize)

    @property
    def _scale(self) -> Array | None:
        return self._whole.columns.scale if self._standardize else None

    def _fit(self, estimate: Estimate, covariance: Covariance = _NO_COVARIANCE) -> Fit:
        centred, tss = self._total
        ess = tss - estimate.rss
        return Fit(self._sample, estimate, covariance, centred, tss, ess, shrunken=True)

    def _chosen_fit(self, path: Path) -> Fit:
        model = self._whole.at(np.array([path._value(self._parameter)]))
        return self._fit(self._whole.columns.estimate(model))


class PenalisedModel(ShrinkageModel):
    """A method that is tuned by a penalty λ."""

    _parameter = "lam"

    def path(
        self, *, lam: Any = None, folds: Any = None, seed: int = 0, validation: Any = None
    ) -> Path:
        """The models from the largest λ to the smallest, with their fit and criteria.

        Parameters
        ----------
        lam : list of float, optional
            The values of λ. By default they cover the whole path.
        folds : int, str or vector, optional
            Add ``cv_mse`` and ``cv_se``, from a number of random folds, the name of a column
            of fold labels, or a label for each row.
        seed : int
            The seed of random folds.
        validation : table, optional
            Add ``val_mse``, the error on these rows.
        """
        return self._unchosen(_penalties(lam), Choice(None, folds, seed, None, validation))

    def _tuned(self, fixed: tuple[str, Any] | None, choice: Choice) -> Path:
        name, value = fixed or ("lam", None)
        if name == "lam" and (value is None or np.ndim(value)):
            return self._selected(_penalties(value), choice)
        lam = check_number("lam", value) if name == "lam" else self._penalty(name, value)
        return self._fixed(name, lam, choice)

    def _penalty(self, name: str, value: Any) -> float:
        """The λ that another way of fixing the model stands for."""
        raise NotImplementedError

    def _including(self, values: Array, value: float) -> Array:
        return descending(values, value)

    def _cut_short(self, values: Array, users: bool) -> dict[int, str]:
        ends = {}
        if users and values[0] < self._whole.grid[0]:
            ends[0] = "Add larger values to lam, or leave it out"
        if users and values[-1] > 0:
            ends[len(values) - 1] = "Add smaller values to lam, or leave it out"
        return ends


def _penalties(lam: Any) -> Array | None:
    if lam is None:
        return None
    values = [check_number("Each lam", value) for value in np.ravel(np.array(lam, object))]
    if not values:
        raise EslLinearError("lam is empty. Give at least one value, or leave it out.")
    return descending(np.array(values))
