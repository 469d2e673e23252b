"""A response and a design matrix given as arrays, made into a sample like any other."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, get_args

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from esl_linear._checks import check_choice, listing
from esl_linear._data.frame import BY_POSITION, Frame, is_foreign_table, refuse_dask
from esl_linear._data.learning import FrameReader, ReadOptions
from esl_linear._data.reduction import source_moments
from esl_linear._data.sample import Sample, sample_of
from esl_linear._data.source import InMemory
from esl_linear._data.table import Table
from esl_linear._formula.design.block import BlockValues, NumberBlock
from esl_linear._formula.design.design import Design, make_design
from esl_linear._formula.design.statistics import PLAIN_NUMBERS, FrameStatistics, RowCounts
from esl_linear._formula.expressions.compute import Recipe
from esl_linear._formula.expressions.levels import text_hint
from esl_linear._formula.expressions.scope import Scope
from esl_linear._formula.expressions.values import are_ordinary, as_numbers, classify
from esl_linear._formula.formula import Formula
from esl_linear._formula.syntax import Variable
from esl_linear._types import Array, Missing, RowValues
from esl_linear.errors import EslLinearError

# Beyond this, the arithmetic outweighs the cost of reading the columns through a DataFrame.
_MOST_PLAIN_CELLS = 50_000


def array_sample(
    y: RowValues,
    x: Any,
    weights: RowValues | None,
    missing: Missing,
    freq_weights: RowValues | None = None,
) -> Sample:
    """Return the sample of y on the columns of X, with no intercept added."""
    check_choice("missing", missing, get_args(Missing))
    if isinstance(y, str):
        raise EslLinearError("OLS takes the arrays y and X. For a formula, use ols(formula, data).")
    if weights is None and freq_weights is None and (block := _plain_block(y, x)) is not None:
        return _plain_sample(block)
    refuse_dask(x, "X")
    given = Frame(_with_names(x))
    columns = {name: _numeric_column(given, name) for name in given.names}
    if not columns:
        raise EslLinearError("X has no columns. For a mean alone, give it one column of ones.")
    index = _row_labels(given, has_index(x), y, weights, freq_weights)
    frame = Frame(pd.DataFrame(columns, index=index, copy=False))
    response = _response_name(y, frame)
    frame.add_vector(response, y)
    formula = _additive_formula(response, list(columns))
    reader = FrameReader(frame, ReadOptions(weights, missing, freq_weights=freq_weights))
    sample = sample_of(Recipe(formula, Scope()), reader)
    ones = sample.moments.ones
    design = replace(
        sample.design, ones_column=sample.design.labels[ones[0]] if len(ones) else None
    )
    return replace(sample, design=design, from_arrays=True)


def _plain_block(y: Any, x: Any) -> Array | None:
    """Return a copy of [X, y]ᵀ if both are small arrays of finite floats, and otherwise None."""
    if not all(type(given) is np.ndarray and given.dtype == float for given in (y, x)):
        return None
    if x.ndim != 2 or y.shape != x.shape[:1] or not 0 < x.size <= _MOST_PLAIN_CELLS:
        return None
    block = np.empty((x.shape[1] + 1, len(y)))
    block[:-1] = x.T
    block[-1] = y
    return block if are_ordinary(block).all() else None


def _plain_sample(block: Array) -> Sample:
    """Return the sample of a block [X, y]ᵀ of finite floats, without going through a DataFrame."""
    width = len(block) - 1
    nrows = block.shape[1]
    design = _plain_design(nrows, width, _column_of_ones(block[:-1].T))
    names = [*design.names, "y"]
    places = dict(zip(names, range(len(names))))
    columns = NumberBlock(block, names, [block.dtype] * len(names), places)
    frame = Frame.of_block(columns, design.names)
    source = InMemory(Table(frame, BlockValues(columns, {}), None, None))
    moments = source_moments(design, source, "Fitting")
    counts = RowCounts(nrows, nrows)
    return Sample(design, moments, counts, False, None, (), source, from_arrays=True)


@lru_cache(maxsize=8)
def _plain_design(nrows: int, width: int, ones: int | None) -> Design:
    """Return the design of ``width`` unnamed columns, of which number ``ones`` is the constant.

    It is cached, so that a loop of small fits makes it once.
    """
    names = _default_names(width, ones)
    variables = dict.fromkeys(["y", *names], PLAIN_NUMBERS)
    statistics = FrameStatistics(RowCounts(nrows, nrows), variables=variables)
    bare = make_design(Recipe(_additive_formula("y", names), Scope()), statistics, nrows)
    return replace(bare, ones_column=None if ones is None else names[ones])


def _row_labels(
    x: Frame, indexed: bool, y: Any, weights: RowValues | None, freq_weights: RowValues | None
) -> pd.Index | None:
    """Return the pandas index of the first argument that has one, or None if all are arrays.

    It raises if the lengths or the indexes do not match. ``indexed`` says whether X came with one.
    """
    vectors: dict[str, Any] = {"y": y, "weights": weights, "freq_weights": freq_weights}
    for name, vector in vectors.items():
        shape = np.shape(vector)
        if (shape or name == "y") and shape not in ((x.nrows,), (x.nrows, 1)):
            raise EslLinearError(
                f"{name} must have one value for each of the {x.nrows:,} rows of X, but has the "
                f"shape {shape}. The arguments are OLS(y, X, weights=w)."
            )
    indexes = ([x.index] if indexed else []) + [
        given.index for given in vectors.values() if has_index(given)
    ]
    if has_index(y) and not (y.index.equals(indexes[0]) or indexes[0].isin(y.index).all()):
        raise EslLinearError(
            "y and X are matched by index, and y lacks some of X's labels, so their indexes "
            f"differ. Take both from one table. {BY_POSITION}"
        )
    return indexes[0] if indexes else None


def has_index(x: object) -> bool:
    """Return whether the rows have pandas labels."""
    parts = x.values() if isinstance(x, Mapping) else [x]
    return any(isinstance(part, pd.Series | pd.DataFrame) for part in parts)


def _is_table(x: object) -> bool:
    """Return whether X has named columns: a pandas, polars or Arrow table, or a dict."""
    return is_foreign_table(x) or isinstance(x, pd.DataFrame | Mapping)


def as_matrix(x: Any) -> np.ndarray:
    """Return X as a two-dimensional array. A vector becomes its one column."""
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
    """Return X as a table.

    Columns without names get statsmodels' names: const, x1, x2 and so on.
    """
    if _is_table(x) or (isinstance(x, pd.Series) and x.name is not None):
        return x.to_frame() if isinstance(x, pd.Series) else x
    matrix = np.array(as_matrix(x), order="F")
    names = _default_names(matrix.shape[1], _column_of_ones(matrix))
    return pd.DataFrame(
        matrix, getattr(x, "index", None) if isinstance(x, pd.Series) else None, names, copy=False
    )


def _column_of_ones(matrix: Array) -> int | None:
    """Return the position of the first column that is all 1, or None."""
    candidates = np.flatnonzero(matrix[0] == 1).tolist() if len(matrix) else []
    return next((j for j in candidates if (matrix[:, j] == 1).all()), None)


def _default_names(width: int, ones: int | None) -> list[str]:
    """Return the names x1, x2 and so on, with "const" at the position ``ones`` if that is given."""
    names = [f"x{j + 1}" for j in range(width)]
    return names if ones is None else [*names[:ones], "const", *names[ones:-1]]


def _numeric_column(frame: Frame, name: str) -> Array | ExtensionArray:
    """Return one column of X as numbers or dates, or raise if it holds labels."""
    column = frame.column(name)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufcMm":
        return column.array
    if (numbers := as_numbers(classify(column))) is None:
        raise EslLinearError(
            f"The column {name!r} of X is not numeric. For factors, use ols(formula, data)."
            + text_hint(name, column)
        )
    return numbers.data if numbers.kind == "number" else column.array


def _response_name(y: object, frame: Frame) -> str:
    """Return y's own name, or else "y", with underscores added until no column of X has it."""
    label = next(iter(Frame(y).names), None) if _is_table(y) else getattr(y, "name", None)
    name = "y" if label is None else str(label)
    while name in frame.names:
        name += "_"
    return name


def _additive_formula(response: str, names: list[str]) -> Formula:
    """Return the formula of the response on these columns, with no intercept."""
    variables = {name: Variable(name, f"Q({name!r})", (0, 0), name) for name in names}
    left = Variable(response, f"Q({response!r})", (0, len(response)), response)
    return Formula("", left, variables, (), False).with_terms((name,) for name in names)


def with_constant(x: Any, prepend: bool, has_constant: str) -> Any:
    """Return X with a column of ones, and with no names or index that it did not have."""
    if _is_table(x) and not isinstance(x, pd.DataFrame):
        given = Frame(x)
        columns = pd.DataFrame({name: given.column(name) for name in given.names})
        frame = with_constant(columns, prepend, has_constant)
        return frame if has_index(x) else {name: frame[name].to_numpy() for name in frame}
    frame = pd.DataFrame(x if has_index(x) else as_matrix(x), copy=True).infer_objects()
    numbers = frame.select_dtypes(["number", "bool", "boolean"], exclude="timedelta").astype(float)
    constant = len(frame) > 1 and (numbers.eq(numbers.iloc[0]).all() & numbers.iloc[0].ne(0)).any()
    if constant and has_constant == "raise":
        raise EslLinearError("X already has a constant column. Use has_constant='skip' or 'add'.")
    if not constant or has_constant == "add":
        if "const" in frame.columns.get_level_values(0):
            raise EslLinearError("X already has a column named 'const'. Rename or drop it.")
        depth = frame.columns.nlevels
        label = "const" if depth == 1 else ("const", *[""] * (depth - 1))
        frame.insert(0 if prepend else frame.shape[1], label, np.ones(len(frame)))
    if has_index(x):
        return frame
    return frame.astype(dict.fromkeys(numbers.columns, float)).to_numpy(copy=True)


def _is_named_row(x: pd.Series, names: list[str]) -> bool:
    """Return whether a Series is one new row, indexed by column names, and not a column of X."""
    has_text = any(isinstance(label, str) for label in x.index[: len(names)])
    return set(names) <= set(map(str, x.index)) or (has_text and len(names) > 1)


def by_position(x: Any, names: list[str]) -> Any:
    """Return new rows for a fit from arrays as a table. Unnamed columns take X's names in order."""
    if _is_table(x) or (isinstance(x, pd.Series) and _is_named_row(x, names)):
        return x
    matrix = as_matrix(x)
    one_row = np.ndim(x) == 1 and len(names) > 1
    if one_row:
        matrix = matrix.T
    if matrix.shape[1] != len(names):
        raise EslLinearError(
            f"The new rows have {matrix.shape[1]} columns, but X had {len(names)}: "
            f"{listing(names)}. If X had a constant, use add_constant(X, has_constant='add')."
        )
    index = x.index if isinstance(x, pd.Series) and not one_row else None
    return pd.DataFrame(matrix, index=index, columns=names)
