"""The results of a model that was chosen from a path, and of least squares on the terms that it
chose.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from esl_linear._checks import warn
from esl_linear._methods.least_squares.results import OLSResults
from esl_linear._methods.tuning.choice import METHODS, Tuning
from esl_linear._methods.tuning.path import Path
from esl_linear._report import numbers
from esl_linear._report.document import Fact, Grid
from esl_linear._results.base import Results
from esl_linear._results.model import Model
from esl_linear._results.notes import fold_notes
from esl_linear.errors import EslLinearError

# The results of a model that was chosen from a path.

# For each way to choose by held-out error: its columns of the path, with their labels.
_HELD_OUT = {
    "cv": {"cv_mse": "CV score of choice", "cv_se": "Its standard error"},
    "validation": {"val_mse": "Validation score"},
    "loocv": {"loocv": "Leave-one-out score"},
}

_FLATTERS = (
    "The CV score is the mean squared error that chose the model, not a test error: it runs low. "
    "For a test error use evaluate(test) or cross_validate(model)."
)

LaterPath = Callable[[], Tuning] | None


class TunedResults(Results):
    """A fit, with the path that it lies on.

    If ``tuning`` has the chosen model alone, ``whole`` gives the path when it is first needed.
    """

    def __init__(self, model: Model, fit: Any, tuning: Tuning, whole: LaterPath = None) -> None:
        super().__init__(model, fit)
        self._tuning, self._whole = tuning, whole

    @cached_property
    def _whole_tuning(self) -> Tuning:
        if self._whole is None:
            return self._tuning
        whole = self._whole()
        return replace(self._tuning, table=whole.table, coefs=whole.coefs, chosen=whole.chosen)

    @property
    def path(self) -> Path:
        """The method's models from simple to complex, with this one marked."""
        return Path(self._whole_tuning, self._fit.sample.counts.dropped_notes())

    @property
    def cv_mse(self) -> float:
        """The cross-validated score that chose this model, or NaN. It flatters the test error."""
        return self._from_folds("cv_mse")

    @property
    def cv_se(self) -> float:
        """The standard error of ``cv_mse``: sd(folds' MSEs) / √K."""
        return self._from_folds("cv_se")

    def _from_folds(self, column: str) -> float:
        selection = self._tuning.selection
        if selection and selection.folds:
            return float(self._tuning.value(column))
        warn(f"{column} is NaN, because folds did not choose this model. Use fit(select='cv').")
        return float("nan")

    @property
    def _why_no_percentiles(self) -> str:
        return (
            "A shrunken or selected fit has no bootstrap intervals, as they would not cover the "
            "true coefficients. For tests use ols, or the refit() of a subset or a lasso."
        )

    def _facts(self) -> list[list[Fact]]:
        tuning, (rows, *others) = self._tuning, super()._facts()
        labels = _HELD_OUT.get(tuning.selection.by, {}) if tuning.selection else {}
        held_out = [(label, numbers.number(tuning.value(n))) for n, label in labels.items()]
        return [held_out + rows, *others]

    def _notes(self) -> list[str]:
        selection = self._tuning.selection
        return super()._notes() + ([_FLATTERS] if selection and selection.by == "cv" else [])

    def _residual_notes(self) -> list[str]:
        return super()._residual_notes() + fold_notes(self._fit, self._tuning.selection)


class SparseResults(TunedResults):
    """A fit that chose some of the terms."""

    @property
    def terms(self) -> list[str]:
        """The chosen terms, without the intercept."""
        raise NotImplementedError

    def refit(self, data: Any = None, *, weights: Any = None, inference: Any = None) -> Any:
        """Least squares on the chosen terms.

        Parameters
        ----------
        data : table, optional
            Rows that had no part in the choice, which give a plain ``OLSResults``. Without them,
            the tests allow for the choice, and a lasso's columns that are 0 stay 0.
        weights : str, Series or array, optional
            For ``data``. A weighted fit looks for its own weights column by default.
        inference : {"conditional", "simultaneous", "textbook"}, optional
            For the lasso and the elastic net without ``data``: as in ``best_subset``'s ``fit``.

        Examples
        --------
        >>> from esl_linear import datasets, lasso
        >>> df = datasets.load("diabetes")
        >>> lasso("target ~ .", df[:200]).fit(fraction=0.1).refit(df[200:]).model.formula
        'target ~ bmi + s5'
        """
        if data is None and weights is None:
            return self._refitted(inference)
        if data is None or inference is not None:
            raise EslLinearError(
                "weights= is for other rows, and inference= for the fit's own. Give data with the "
                "first, and no data with the second."
            )
        return self.model._refit_on(self.terms, data, weights)

    def _refitted(self, inference: Any) -> Any:
        return self.model._refit(self, inference)


# The results of least squares on chosen terms.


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
