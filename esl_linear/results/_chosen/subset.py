"""The results of least squares on chosen terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import numpy as np

from esl_linear._estimation.tuning import METHODS
from esl_linear._report.document import Grid
from esl_linear.errors import EslLinearError
from esl_linear.results._chosen.tuned import SparseResults
from esl_linear.results._least_squares import OLSResults


class SubsetResults(SparseResults, OLSResults):
    """The least-squares fit of the chosen terms, on the rows that all candidates were compared on.

    ``params``, ``bse`` and ``tvalues`` are least squares'. P-values and intervals allow for the
    choice, and are for the coefficients of the regression of E y on the chosen columns.

    Examples
    --------
    >>> from esl_linear import best_subset, datasets
    >>> best_subset("target ~ .", datasets.load("diabetes")).fit(size=2).model.formula
    'target ~ bmi + s5'
    """

    @property
    def terms(self) -> list[str]:
        """The chosen terms, without the intercept."""
        if "terms" in self._tuning.table:
            return list(self._tuning.value("terms"))
        return [":".join(term) for term in self._design.terms]

    @property
    def size(self) -> int:
        """The number of independent coefficients besides the intercept."""
        return self.rank - self._design.formula.intercept

    def _refitted(self, inference: Any) -> Self:
        if inference is not None:
            raise EslLinearError("This fit is least squares already. Give inference= to fit().")
        return self

    def _grids(self, alpha: float, names: Sequence[str]) -> list[Grid]:
        free = self._fit.estimate.directions.any(axis=1) | np.isnan(self._fit.estimate.params)
        listed = free[self._design.columns]
        grids = super()._grids(alpha, names)
        return [replace(grid, rows=list(compress(grid.rows, listed))) for grid in grids]

    def _method_notes(self) -> list[str]:
        notes = [
            f"{METHODS[self._tuning.method].name} selection, with the model {self._tuning.reason}."
        ]
        if not self._fit.covariance.reminder:
            notes[0] += (
                " The p-values and intervals are the textbook's: they do not account for the "
                "selection, so they overstate the evidence."
            )
        if "optimal" in self._tuning.table and not self._tuning.table["optimal"].all():
            notes.append("The time limit ended the search, so a better subset may exist.")
        return notes
