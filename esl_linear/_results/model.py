"""What every model has, whatever its method."""

from typing import Any, NamedTuple

import numpy as np

from esl_linear._data.sample import Sample
from esl_linear._data.table import matrix
from esl_linear._results.mistakes import Unfitted
from esl_linear._types import Array


class Model(Unfitted):
    """A model that is ready to fit: a formula together with its data."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample

    @property
    def formula(self) -> str:
        """The formula, as text."""
        return self._sample.design.formula.text

    @property
    def exog_names(self) -> list[str]:
        """The names of the columns of the design matrix, which are those of the coefficients."""
        return self._sample.design.names

    @property
    def endog_names(self) -> str:
        """The name of the response."""
        return self._sample.design.formula.response.name

    @property
    def exog(self) -> Array:
        """The design matrix X, for the rows used.

        It is built on each use, as a fit never holds it.
        """
        design = self._sample.design
        table = self._sample.source.table("exog")
        columns = matrix(design.pooled, table, np.zeros(design.width))  # [1, X, y]
        return columns[:, -1 - len(design.columns) : -1]

    @property
    def endog(self) -> Array:
        """The response y, for the rows used."""
        table = self._sample.source.table("endog")
        return table.used(table.values[self.endog_names]).astype(float)

    @property
    def _whole(self) -> Sample:
        """The sample with every column that a fit reads."""
        return self._sample

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.formula!r}, {self._sample.moments.nobs:,} rows>"


class FitCall(NamedTuple):
    """The call that made some results: its model, and the options of its ``fit``."""

    model: Any
    options: dict[str, Any]
    refitted: bool = False  # the results are least squares on what that fit chose

    @property
    def follows_units(self) -> bool:
        """Whether ``unit=`` holds, as no covariance of independent rows was named in its place."""
        return self.options.get("cov_type") in (None, "sampling", "posterior")

    def again(self, sample: Sample) -> Any:
        """The results of the same procedure on other rows."""
        results = self.model._on(sample).fit(**self.options)
        return results.refit(inference="textbook") if self.refitted else results
