"""The results of methods that shrink: what they share, and those that offer no inference."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from esl_linear._report import numbers
from esl_linear._report.document import Cell, Fact, Grid
from esl_linear._types import Array
from esl_linear.results._base import Results
from esl_linear.results._path import Path
from esl_linear.results._regression import RegressionResults


@dataclass(frozen=True, eq=False, repr=False)
class Shrunken(Results):
    """A fit on centred and perhaps scaled columns, with the path that it lies on."""

    path: Path
    _scale: Array | None  # what each predictor was divided by, if they were standardised

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, without the intercept's."""
        return float(self.path._value("edf"))

    @property
    def params_standardized(self) -> pd.Series:
        """The coefficients of the centred and scaled columns. The intercept is then mean(y)."""
        moments, params = self._fit.sample.moments, self._fit.estimate.params
        slopes = params[1:] if self._scale is None else params[1:] * self._scale
        return self._by_name(np.append(moments.origin[-1] + moments.offsets[-1], slopes))

    def _tuning_note(self, name: str) -> str:
        scale = "in their own units" if self._scale is None else "scaled to unit variance"
        if self._scale is not None and not self._design.formula.intercept:
            scale = "scaled to a mean square of 1"
        return (
            f"{name} was {self.path._reason}. The method saw the columns {scale}; the "
            "coefficients are in the data's units."
        )


@dataclass(frozen=True, eq=False, repr=False)
class WithoutInference(Shrunken):
    """Results that have coefficients and predictions, but no valid standard errors."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            reason = ""
            if not name.startswith("_") and hasattr(RegressionResults, name):
                reason = (
                    ": least-squares inference does not hold for this method. Judge it by "
                    "evaluate(test) or path.table, or use ridge or ols"
                )
            raise AttributeError(f"{type(self).__name__} has no {name!r}{reason}.")

    @property
    def rsquared(self) -> float:
        """1 − RSS / TSS. TSS is about the mean if the design spans a constant, else about 0."""
        return float(self.path._value("rsquared"))

    @property
    def _printed(self) -> Array:
        """Whether the summary lists each coefficient."""
        return np.full(len(self._design.names), True)

    def _facts(self) -> list[list[Fact]]:
        rows, fit = super()._facts()
        return [rows, [*fit, ("RSS", numbers.number(self.rss))]]

    def _grids(self, alpha: float) -> list[Grid]:
        columns = {"coef": self.params}
        if self._scale is not None:
            columns["standardised"] = self.params_standardized
        lines = compress(zip(self._design.names, *columns.values()), self._printed)
        rows: list[list[Cell]] = [[name, *map(numbers.number, values)] for name, *values in lines]
        return [Grid(["", *columns], rows)]


_NO_INFERENCE = "The estimates are biased, and have no valid standard errors or p-values."
_MOST_ZEROS_PRINTED = 20


@dataclass(frozen=True, eq=False, repr=False)
class LassoResults(WithoutInference):
    """A lasso fit, which minimises ½·RSS + λ Σ |βⱼ|. ``edf`` counts the non-zero slopes.

    Examples
    --------
    >>> from esl_linear import datasets, lasso
    >>> fit = lasso("target ~ .", datasets.load("diabetes")).fit(fraction=0.2)
    >>> fit.params.index[fit.params != 0].tolist()
    ['Intercept', 'bmi', 'bp', 's5']
    """

    _method = "Lasso"

    @property
    def lam(self) -> float:
        """The penalty λ."""
        return float(self.path._value("lam"))

    @property
    def fraction(self) -> float:
        """Σ |βⱼ| over its value at the least-squares end, both on the penalised scale."""
        return float(self.path._value("fraction"))

    def _facts(self) -> list[list[Fact]]:
        tuning = [("Lambda", numbers.number(self.lam)), ("Fraction", numbers.number(self.fraction))]
        return [*super()._facts(), [*tuning, ("Non-zero slopes", numbers.count(self.edf))]]

    def _method_notes(self) -> list[str]:
        return [_NO_INFERENCE, self._tuning_note("The lasso's lambda")]

    @property
    def _printed(self) -> Array:
        zero = self.params.to_numpy() == 0
        return ~zero | (zero.sum() <= _MOST_ZEROS_PRINTED)

    def _notes(self) -> list[str]:
        hidden = np.count_nonzero(~self._printed)
        note = f"{hidden:,} coefficients are 0 and are not listed; .params has all."
        return [note] * bool(hidden) + super()._notes()


@dataclass(frozen=True, eq=False, repr=False)
class ComponentResults(WithoutInference):
    """A fit on derived directions, from ``pcr`` or ``pls``. For ``pls``, ``edf`` is NaN.

    Examples
    --------
    >>> from esl_linear import datasets, pcr
    >>> round(pcr("target ~ .", datasets.load("diabetes")).fit(n_components=4).rsquared, 2)
    0.5
    """

    _title: str
    _doubts: tuple[str, ...]

    @property
    def _method(self) -> str:  # type: ignore[override]
        return self._title

    @property
    def n_components(self) -> int:
        """The number of directions used."""
        return int(self.path._value("n_components"))

    def _facts(self) -> list[list[Fact]]:
        return [*super()._facts(), [("Components", numbers.count(self.n_components))]]

    def _method_notes(self) -> list[str]:
        return [_NO_INFERENCE, self._tuning_note("The number of components"), *self._doubts]
