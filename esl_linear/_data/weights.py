"""Precision weights, matched to rows and checked."""

from typing import Any

import numpy as np
import pandas as pd

from esl_linear._data.frame import Frame
from esl_linear._design.model_frame import Weights
from esl_linear._expressions.levels import text_hint
from esl_linear._expressions.values import LARGEST, as_numbers, classify
from esl_linear.errors import EslLinearError


def read_weights(given: Any, frame: Frame) -> Weights | None:
    """Weights from a column's name, a Series, an array or one number. NaN means missing."""
    if given is None:
        return None
    if isinstance(given, int | float | np.number):
        given = np.full(frame.nrows, given)
    column, absent = frame.per_row(given, "The weights")
    try:
        numbers = as_numbers(classify(column))
    except (ValueError, TypeError, OverflowError):  # complex numbers, or lists in the cells
        numbers = None
    if numbers is None or numbers.kind != "number":
        name = given if isinstance(given, str) else "weights"
        raise EslLinearError(f"The weights must be real numbers.{text_hint(name, column)}")
    values = numbers.data.astype(float, copy=False)
    bad = (values < 0) | (values > LARGEST)
    if bad.any():
        first = int(bad.argmax())
        raise EslLinearError(
            f"The weight in {frame.row_name(first)} is {values[first]:g}. Weights must be finite "
            "and not negative: correct it, or set it to 0 to leave the row out."
        )
    return Weights(values, absent)


def weights_column(given: Any, frame: Frame) -> str | None:
    """The column that the weights are, if any, so that ``.`` can leave it out."""
    if isinstance(given, pd.Series) and str(given.name) in frame.names:
        column = frame.column(str(given.name))
        return str(given.name) if column.equals(frame.per_row(given, "The weights")[0]) else None
    return given if isinstance(given, str) else None
