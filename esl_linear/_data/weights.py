"""Precision weights and frequency weights, matched to rows and checked."""

import numpy as np
import pandas as pd

from esl_linear._data.frame import Frame
from esl_linear._formula.design.model_frame import Weights
from esl_linear._formula.expressions.levels import text_hint
from esl_linear._formula.expressions.values import LARGEST, as_numbers, classify, either
from esl_linear._types import RowValues
from esl_linear.errors import EslLinearError

_MOST_REPEATS = 1e15  # float64 holds whole numbers exactly to a little beyond this


def read_weights(
    given: RowValues | None, frame: Frame, freq_weights: RowValues | None = None
) -> Weights | None:
    """Return each row's weight, or None if neither kind is given. NaN means missing.

    Each may be a column's name, a Series, an array or one number.
    """
    weights = None if given is None else _read_precision_weights(given, frame)
    if freq_weights is None:
        return weights
    counts = _read_frequency_weights(freq_weights, frame)
    if weights is None:
        return Weights(counts.values, counts.absent, counts.values)
    absent = either(weights.absent, counts.absent)
    return Weights(weights.values * counts.values, absent, counts.values)


def _read_precision_weights(given: RowValues, frame: Frame) -> Weights:
    """Return the values of ``weights=``, or raise if one is negative or infinite."""
    weights = _read_numbers(given, frame, "weights")
    if (bad := (weights.values < 0) | (weights.values > LARGEST)).any():
        first = int(bad.argmax())
        raise EslLinearError(
            f"The weight in {frame.row_name(first)} is {weights.values[first]:g}. Weights must be "
            "finite and not negative: correct it, or set it to 0 to leave the row out."
        )
    return weights


def _read_frequency_weights(given: RowValues, frame: Frame) -> Weights:
    """Return the values of ``freq_weights=``, or raise if one is not a count."""
    counts = _read_numbers(given, frame, "freq_weights")
    values = counts.values
    if (bad := (values < 0) | (values > _MOST_REPEATS) | (values > np.floor(values))).any():
        first = int(bad.argmax())
        raise EslLinearError(
            f"freq_weights is {float(values[first])!r} in {frame.row_name(first)}, but it counts "
            f"rows, so it must be a whole number from 0 to {_MOST_REPEATS:g}. Correct or round it "
            "if it is a count. For precisions or sampling weights, use weights=."
        )
    return counts


def _read_numbers(given: RowValues, frame: Frame, option: str) -> Weights:
    """Return an option's real number for each row, with the rows that a Series has no entry for."""
    if isinstance(given, bool | np.bool_):
        raise EslLinearError(f"{option}={given} names no weights. Give the name of their column.")
    if isinstance(given, int | float | np.number):
        given = np.full(frame.nrows, given)
    column, absent = frame.per_row(given, f"The {option}")
    try:
        numbers = as_numbers(classify(column))
    except (ValueError, TypeError, OverflowError):  # complex numbers, or lists in the cells
        numbers = None
    if numbers is None or numbers.kind != "number":
        name = given if isinstance(given, str) else option
        raise EslLinearError(f"The {option} must be real numbers.{text_hint(name, column)}")
    return Weights(numbers.data.astype(float, copy=False), absent)


def weights_column(given: object, frame: Frame) -> str | None:
    """Return the name of the column that holds the weights, if any, so that ``.`` leaves it out."""
    if isinstance(given, pd.Series) and str(given.name) in frame.names:
        column = frame.column(str(given.name))
        return str(given.name) if column.equals(frame.per_row(given, "The weights")[0]) else None
    return given if isinstance(given, str) else None
