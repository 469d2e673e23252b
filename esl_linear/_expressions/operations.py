"""Operators and functions as they behave inside a formula."""

import ast
import datetime
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from esl_linear._expressions.values import Mask, plain
from esl_linear.errors import EslLinearError

# Methods and NumPy or pandas functions, by what they do with missing values and with other rows.
WINDOWS = frozenset({"shift", "diff", "pct_change", "rolling", "ffill", "bfill"})
CHOICES = frozenset({"where", "mask"})
_FILLERS = frozenset(
    {"fillna", "isna", "isnull", "notna", "notnull", "isnan", "isfinite", "nan_to_num"}
    | {"fmax", "fmin", "combine_first"}
)
MISSING_AWARE = _FILLERS | WINDOWS | {"interpolate", "replace"}
ELEMENT_WISE = (
    _FILLERS
    | CHOICES
    | {"abs", "between", "clip", "isin", "pow", "round", "eq", "ne", "lt", "le", "gt", "ge"}
)


def power(base: Any, exponent: Any) -> Any:
    """base ** exponent from the C library, since NumPy's AVX-512 code can miss the last bit.

    It does so even for whole numbers, and that costs a polynomial fit many digits.
    """
    if isinstance(exponent, Number) and exponent in (-1, 0.5, 2):
        return base**exponent  # NumPy divides, takes the root or multiplies: quick and well rounded
    return np.float_power(base, exponent)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: power,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class CaretError(EslLinearError):
    """``^`` was used between numbers, where a power was surely meant."""


def _operator(op: ast.AST) -> Callable[..., Any]:
    if type(op) not in _OPERATORS:
        raise EslLinearError(
            "this operator does not work on columns. Use &, |, ~, .isin([...]) or .isna()"
        )
    return _OPERATORS[type(op)]


def unary(op: ast.unaryop) -> Callable[[Any], Any]:
    """−x, +x or ~x."""
    if isinstance(op, ast.Invert):
        return lambda x: ~_logical(x)
    return lambda x: _operator(op)(x if isinstance(x, Number) else _arithmetic(x))


def binary(op: ast.operator) -> Callable[[Any, Any], Any]:
    """An operator that computes in float64, where True + True is 2 and nothing wraps round."""

    def apply(a: Any, b: Any) -> Any:
        if isinstance(a, pd.Series) and isinstance(b, pd.Series) and len(a) != len(b):
            # pandas would match labels, and here the rows are labelled by position.
            raise EslLinearError(f"it joins {len(a):,} values with {len(b):,}. Make both columns")
        if isinstance(op, ast.BitXor) and not (is_condition(a) and is_condition(b)):
            raise CaretError
        if isinstance(op, ast.BitAnd | ast.BitOr | ast.BitXor):
            return _operator(op)(_logical(a), _logical(b))
        if isinstance(op, ast.Add) and _is_text(a) and _is_text(b):
            return a + b
        if isinstance(a, Number) and isinstance(b, Number):
            return _of_constants(op, a, b)
        return _operator(op)(_arithmetic(a), _arithmetic(b))

    return apply


def _of_constants(op: ast.operator, a: Any, b: Any) -> Any:
    """Computed in float64, as 9**9**9 would never end. Whole numbers stay fit to be options."""
    result = _operator(op)(np.float64(0) + a, b)
    whole = isinstance(a, int) and isinstance(b, int) and not isinstance(op, ast.Div)
    return int(result) if whole and abs(result) < 2**53 and result % 1 == 0 else result


def comparison(ops: Sequence[ast.cmpop]) -> Callable[..., Any]:
    """A comparison, which may be a chain such as ``1 < x < 5``."""
    return lambda *sides: reduce(
        operator.and_, (_operator(op)(a, b) for op, a, b in zip(ops, sides, sides[1:]))
    )


def _logical(x: Any) -> Any:
    if not is_condition(x):
        raise EslLinearError(
            "&, | and ~ take conditions in parentheses, as in I((x > 1) & (z < 2)). "
            "For a grouping variable, write + C(group)"
        )
    return x


def _arithmetic(x: Any) -> Any:
    if _is_text(x) or isinstance(x, list | tuple | bytes):
        raise EslLinearError("arithmetic needs numbers")
    return x.astype(float) if is_condition(x) else widened(x)


def _is_text(x: Any) -> bool:
    return isinstance(x, str) or (isinstance(x, pd.Series) and types.is_string_dtype(x.dtype))


def is_condition(x: Any) -> bool:
    """Whether this is a vector of booleans."""
    return isinstance(x, pd.Series | np.ndarray) and x.dtype.kind == "b"


def widened(x: Any) -> Any:
    """Columns of integers or short floats in float64, alone or in a list or matrix."""
    if type(x) in (list, tuple):
        return type(x)(map(widened, x))
    columns = isinstance(x, pd.Series) or (isinstance(x, np.ndarray) and x.ndim == 2)
    return x.astype(float) if columns and x.dtype.kind in "iuf" and x.dtype != np.float64 else x


def decided(op: ast.operator, data: Any, missing: Mask) -> Mask:
    """The rows in which one side settles ``|`` or ``&``, whatever the other side is, as in R."""
    if not isinstance(op, ast.BitAnd | ast.BitOr) or not is_condition(data):
        return None
    wanted = isinstance(op, ast.BitOr)
    settles = pd.Series(data).to_numpy(bool, na_value=not wanted) == wanted
    return settles if missing is None else settles & ~missing


def call(function: Any, node: ast.Call, values: Sequence[Any]) -> Any:
    """Call a function with the values of the node's arguments."""
    args: list[Any] = []
    keywords: dict[str, Any] = {}
    for arg, value in zip(node.args, values):
        args += list(value) if isinstance(arg, ast.Starred) else [value]
    for keyword, value in zip(node.keywords, values[len(node.args) :]):
        keywords.update(value if keyword.arg is None else {keyword.arg: value})
    # NumPy would take a spare argument as the place for its output.
    if isinstance(function, np.ufunc):
        if len(args) > function.nin or keywords:
            raise EslLinearError(
                f"{function.__name__} takes {function.nin} argument(s) and no options. "
                "For logarithms to another base use log2 or log10"
            )
        if not function.__name__.startswith(("logical", "bitwise", "invert")):
            args = [arg.astype(float) if is_condition(arg) else arg for arg in args]
    return function(*args, **keywords)


def is_library_function(function: Any) -> bool:
    """Whether the function is NumPy's or pandas' own, so that its name tells what it does."""
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return isinstance(function, np.ufunc) or package in ("numpy", "pandas")


def is_element_wise(name: str) -> bool:
    """Whether a library function of this name computes each row from that row alone."""
    ufunc = vars(np).get(name)
    return name in ELEMENT_WISE or (isinstance(ufunc, np.ufunc) and ufunc.signature is None)


def private_copy(column: pd.Series) -> pd.Series:
    """A column that an expression may do anything to, indexed by position."""
    column = plain(column).reset_index(drop=True).copy()
    if _is_text(column) and getattr(column.dtype, "na_value", None) is pd.NA:
        return column.astype(object).where(column.notna(), np.nan)
    return column


def kind_of(column: pd.Series) -> str:
    """What a column holds, in the words of an error message."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    return {"O": "text", "U": "text", "M": "dates", "m": "durations"}.get(dtype.kind, "numbers")


def with_gaps(data: Any, missing: Mask) -> Any:
    """The data with its missing rows marked, for a function that deals with them."""
    if missing is None or not isinstance(data, pd.Series):
        return data
    return (data.astype("boolean") if is_condition(data) else data).mask(missing)


def has_rows(data: Any, nrows: int) -> bool:
    """Whether this has one entry for each row."""
    kinds = (pd.Series, pd.DataFrame, pd.Index, pd.api.extensions.ExtensionArray, np.ndarray)
    return isinstance(data, kinds) and data.ndim > 0 and len(data) == nrows


def is_aggregate(data: Any, nrows: int) -> bool:
    """Whether this is a figure of whole columns, such as a mean or a few quantiles."""
    if isinstance(data, Number | np.generic | str | datetime.date | datetime.timedelta):
        return True
    return isinstance(data, pd.Series | np.ndarray) and not has_rows(data, nrows)


def in_row_order(data: Any) -> pd.Series:
    """A vector as a Series. One that was sorted on the way goes back to the rows' order."""
    if not isinstance(data, pd.Series):
        return pd.Series(data)
    rows = pd.RangeIndex(len(data))
    if not data.index.equals(rows) and data.index.sort_values().equals(rows):
        return data.sort_index()
    return data
