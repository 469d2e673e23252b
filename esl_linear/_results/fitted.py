"""The coefficients and residuals of a fit, on which the rest of its results are built."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd

from esl_linear._data.table import Table
from esl_linear._formula.design.design import Design
from esl_linear._inference.fit import PointFit, predictions, residuals
from esl_linear._results.mistakes import ReadOnlyResults
from esl_linear._results.model import FitCall, Model
from esl_linear._types import Array


class Fitted(ReadOnlyResults):
    """The part of ``Results`` that its effects, plots and bootstrap read."""

    model: Model
    """The model that was fitted, with its ``formula``, ``exog_names`` and ``endog_names``."""
    _fit_call: FitCall | None = None  # how to repeat a tuned fit; None for a fit from a file

    def __init__(self, model: Model, fit: PointFit) -> None:
        super().__init__(model=model)
        self._fit = fit

    @property
    def params(self) -> pd.Series:
        """The estimated coefficients β̂, in the units of the data."""
        return self._by_name(self._fit.estimate.params)

    @property
    def _design(self) -> Design:
        """How the formula's variables are coded as columns."""
        return self._fit.sample.design

    @property
    def _why_no_percentiles(self) -> str | None:
        """The reason why bootstrap confidence intervals would be wrong, or None."""
        return None

    def _limits(self, alpha: float) -> Array:
        """Return each coefficient's confidence limits, which are NaN if the method has none."""
        return np.full((len(self._names), 2), np.nan)

    @cached_property
    def _names(self) -> pd.Index:
        """The names of the coefficients."""
        return self._design.index.copy(deep=True)

    @cached_property
    def _fitted(self) -> Array:
        """The fitted value of each row used."""
        return predictions(self._design, self._fit.estimate, self._table("fittedvalues"))

    @cached_property
    def _resid(self) -> Array:
        """The residual of each row used."""
        return residuals(self._design, self._fit.estimate, self._table("resid"))

    def _table(self, what: str) -> Table:
        """Return the encoded rows, or raise an error that ``what`` needs them in memory."""
        return self._fit.sample.source.table(what)

    def _by_name(self, values: Array) -> pd.Series:
        """Return values for the columns [1, X] as a Series labelled by coefficient."""
        return pd.Series(values[self._design.columns], self._names.copy(), copy=False)

    def _by_row(self, values: Array, what: str) -> pd.Series:
        """Return values for the rows used as a Series with the data's index."""
        return pd.Series(values, self._table(what).index.copy(), copy=True)
