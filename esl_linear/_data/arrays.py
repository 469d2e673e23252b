"""A response and a design matrix given as arrays, made into a sample like any other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, listing
from esl_linear._data.frame import Frame, package_of
from esl_linear._data.sample import Sample, sample_of
from esl_linear._design.compute import Recipe
from esl_linear._design.formula import Formula
from esl_linear._design.levels import text_hint
from esl_linear._design.scope import Scope
from esl_linear._design.values import as_numbers, classify
from esl_linear._design.variable import Variable
from esl_linear.errors import EslLinearError


def array_sample(y: Any, x: Any, weights: Any, missing: Any) -> Sample:
    """The sample of y on the columns of X, with no intercept added."""
    check_choice("missing", missing, ("drop", "raise"))
    if isinstance(y, str):
        raise EslLinearError("OLS takes the arrays y and X. For a formula, use ols(formula, data).")
    given = Frame(_with_names(x))
    columns = {name: _numbers(given, name) for name in given.names}
    if not columns:
        raise EslLinearError("X has no columns. For a mean alone, give it one column of ones.")
    index = given.index if isinstance(x, pd.DataFrame | pd.Series) else None
    if index is None and isinstance(y, pd.Series | pd.DataFrame) and len(y) == given.nrows:
        index = y.index
    frame = Frame(pd.DataFrame(columns, index=index, copy=False))
    response = _response_name(y, frame)
    frame.add_vector(response, y)
    formula = _formula(response, list(columns))
    sample = sample_of(Recipe(formula, Scope()), frame, weights, missing)
    factor = sample.factor
    ones = np.flatnonzero((factor.origin == 1)[:-1] & ~factor.r[:, :-1].any(axis=0))
    design = replace(sample.design, constant=sample.design.labels[ones[0]] if len(ones) else None)
    return replace(sample, design=design, from_arrays=True)


def _is_table(x: Any) -> bool:
    foreign = package_of(x) in ("polars", "pyarrow") and hasattr(x, "columns")
    return foreign or isinstance(x, pd.DataFrame | Mapping)


def as_matrix(x: Any) -> np.ndarray:
    """A matrix, or a vector as its one column."""
    try:
        matrix = np.ma.filled(x.astype(float), np.nan) if np.ma.isMA(x) else np.asarray(x)
    except ValueError:
        matrix = np.empty(())
    if matrix.ndim not in (1, 2):
        raise EslLinearError(
            "X must be a dense matrix or a table, with a row for each observation."
        )
    return matrix[:, None] if matrix.ndim == 1 else matrix


def _with_names(x: Any) -> Any:
    """X as a table. Columns without names get statsmodels': const, x1, x2, ..."""
    if _is_table(x) or (isinstance(x, pd.Series) and x.name is not None):
        return x.to_frame() if isinstance(x, pd.Series) else x
    matrix = np.array(as_matrix(x), order="F")
    names = [f"x{j + 1}" for j in range(matrix.shape[1])]
    candidates = np.flatnonzero(matrix[0] == 1) if len(matrix) else ()
    ones = next((j for j in candidates if (matrix[:, j] == 1).all()), None)
    if ones is not None:
        names = [*names[:ones], "const", *names[ones:-1]]
    return pd.DataFrame(
        matrix, getattr(x, "index", None) if isinstance(x, pd.Series) else None, names, copy=False
    )


def _numbers(frame: Frame, name: str) -> Any:
    column = frame.column(name)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufcMm":
        return column.array
    if (numbers := as_numbers(classify(column))) is None:
        raise EslLinearError(
            f"The column {name!r} of X is not numeric. For factors, use ols(formula, data)."
            + text_hint(name, column)
        )
    return numbers.data if numbers.kind == "number" else column.array


def _response_name(y: Any, frame: Frame) -> str:
    label = y.columns[0] if isinstance(y, pd.DataFrame) and y.shape[1] else getattr(y, "name", None)
    name = "y" if label is None else str(label)
    while name in frame.names:
        name += "_"
    return name


def _formula(response: str, names: list[str]) -> Formula:
    variables = {name: Variable(name, f"Q({name!r})", (0, 0), name) for name in names}
    left = Variable(response, f"Q({response!r})", (0, len(response)), response)
    return Formula("", left, variables, (), False).with_terms((name,) for name in names)


def by_position(x: Any, names: list[str]) -> Any:
    """New rows for a fit from arrays. Only those without column names are matched by position."""
    if _is_table(x) or (isinstance(x, pd.Series) and set(names) <= set(map(str, x.index))):
        return x
    matrix = as_matrix(x)
    one_row = np.ndim(x) == 1 and len(names) > 1
    if (matrix := matrix.T if one_row else matrix).shape[1] != len(names):
        raise EslLinearError(
            f"The new rows have {matrix.shape[1]} columns, but X had {len(names)}: "
            f"{listing(names)}. If X had a constant, use add_constant(X, has_constant='add')."
        )
    index = x.index if isinstance(x, pd.Series) and not one_row else None
    return pd.DataFrame(matrix, index=index, columns=names)
