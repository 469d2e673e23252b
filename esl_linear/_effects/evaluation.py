"""One variable of a fitted design, and its slope, at chosen values of the data's columns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from esl_linear._checks import quoted
from esl_linear._design.design import Design
from esl_linear._design.model_frame import ModelFrame
from esl_linear._design.predictors import Predictor
from esl_linear._effects.derivative import derivative, has_step
from esl_linear._expressions.compute import compute
from esl_linear._expressions.values import Labels, Numbers, as_numbers, classify
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_FIRST_STEP = 2**-10  # of a column's range
_RUN = 2**17  # rows whose differences stay in cache
_SEARCHED = 1000  # rows among which a step is sought


@dataclass
class Points:
    """Values of some columns. A message names one by those values, as it is no row of the data."""

    columns: dict[str, pd.Series]
    chunk: int | None = None
    whole: None = None

    def __post_init__(self) -> None:
        self.nrows = len(next(iter(self.columns.values())))
        self.index: pd.Index = pd.RangeIndex(self.nrows)

    def column(self, name: str) -> pd.Series:
        """Return one column."""
        return self.columns[name]

    def has(self, name: object) -> bool:
        """Return whether there is such a column."""
        return name in self.columns

    def take(self, positions: Array) -> Points:
        """Return the points at some positions."""
        return Points({name: column.iloc[positions] for name, column in self.columns.items()})

    def ordinary_numbers(self, names: object) -> dict[str, Array]:
        """Return no columns, since points are read one column at a time."""
        return {}

    def row_name(self, position: int) -> str:
        """Return the name of a point for a message, such as "age = 95"."""
        return ", ".join(f"{n} = {quoted(c.iloc[position])}" for n, c in self.columns.items())


def values_at(design: Design, name: str, points: Points) -> Array:
    """Return a variable's numbers or level codes at some points."""
    variable = design.formula.variables[name]
    if not design.encodings[name].portable:
        raise _other_rows_error(design, name)
    frame = ModelFrame(design.recipe, points, fitted=True, only=variable)
    if (run := frame.computed[name].run) and run.windowed:
        raise _other_rows_error(design, name)
    if frame.dropped is not None:
        where = points.row_name(int(frame.dropped.argmax()))
        message = f"{name} is undefined at {where}. Choose other values with at=."
        raise design.recipe.error(variable, message)
    return frame.encoded(design.encodings)[name]


def _other_rows_error(design: Design, name: str) -> EslLinearError:
    """Return the error for a variable, such as a rank, that has no value at a single point."""
    return design.recipe.error(
        design.formula.variables[name],
        f"{name} depends on other rows, so it has no value at one setting of its columns. "
        "Compute it as a column, fit again, and name that column.",
    )


def slopes_at(design: Design, name: str, points: Points, column: str, about: Predictor) -> Array:
    """Return the derivative of a variable's columns with respect to one column of the data."""
    values_at(design, name, Points({n: c.iloc[:1] for n, c in points.columns.items()}))
    if design.encodings[name].kind == "factor":
        raise _no_slope_error(design, name, column, "is a step in it")
    x = _as_floats(classify(points.column(column)))
    known = np.flatnonzero(~np.isnan(x))  # a gap that the term fills has no slope
    slopes = np.zeros((len(x), design.encodings[name].width))
    low = float(np.fmin.reduce(x, initial=about.low))
    high = float(np.fmax.reduce(x, initial=about.high))
    if low == high:
        low = low - max(abs(low), 1)
        high = high + max(abs(high), 1)

    def variable_at(rows: Array, values: Array, items: Array | slice = slice(None)) -> Array:
        """Return the variable at some of the points, with the column set to new values."""
        others = {n: c.iloc[rows[items]] for n, c in points.columns.items() if n != column}
        return _numbers_at(design, name, Points({**others, column: about.series(values)}))

    # A step has a slope of zero at almost every row, which would hide its effect.
    # Other columns may switch it off, so look in the row where the term changes most.
    some = np.arange(0, len(x), max(1, len(x) // _SEARCHED))
    first, last = (variable_at(some, np.full(len(some), end)) for end in (low, high))
    with np.errstate(invalid="ignore"):
        row = some[np.nan_to_num(np.abs(last - first)).max(axis=1).argmax()]
    if has_step(lambda values: variable_at(np.full(len(values), row), values), low, high):
        raise _no_slope_error(design, name, column, "is a step in it")
    for start in range(0, len(known), _RUN):
        rows = known[start : start + _RUN]
        step = (high - low) * _FIRST_STEP
        slopes[rows] = derivative(partial(variable_at, rows), x[rows], step, low, high)
    if (rough := np.isnan(slopes).any(axis=1)).any():
        where = points.row_name(int(rough.argmax()))
        raise _no_slope_error(design, name, column, f"jumps or is infinitely steep at {where}")
    return slopes


def _numbers_at(design: Design, name: str, points: Points) -> Array:
    """Return a numeric variable's columns at some points, with NaN where it is undefined."""
    found = compute(design.recipe, design.formula.variables[name], points, fitted=True)
    numbers = _as_floats(found.values).reshape(points.nrows, -1)
    return numbers if found.missing is None else np.where(found.missing[:, None], np.nan, numbers)


def _as_floats(values: Numbers | Labels | None) -> Array:
    """Return values that are known to be numbers as an array of floats."""
    numbers = as_numbers(values)
    assert numbers is not None
    return numbers.data.astype(float, copy=False)


def _no_slope_error(design: Design, name: str, column: str, why: str) -> EslLinearError:
    """Return the error for a variable that has no derivative in a column, saying ``why``."""
    return design.recipe.error(
        design.formula.variables[name],
        f"The fit has no slope in {column}, as {name} {why}. Compare two values: "
        f"marginal_means({column!r}, at={{{column!r}: [a, b]}}, weights='observed').compare().",
    )
