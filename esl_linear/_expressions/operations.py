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

from esl_linear._expressions.alignment import UnmatchedError, has_rows, in_row_order, plain_under
from esl_linear._expressions.overflow import without_overflow
from esl_linear._expressions.values import Mask
from esl_linear.errors import EslLinearError

# Methods and NumPy or pandas functions, by what they do with missing values and with other rows.
WINDOWS = frozenset({"shift", "diff", "pct_change", "rolling", "ffill", "bfill"})
LOOKUPS = frozenset({"astype", "isin", "map", "apply"})  # no arithmetic on fixed-width integers
TICKS = " counted in "
SAME_UNIT = "Give the times one unit with .dt.as_unit(...) before they become numbers."
CASTS = frozenset(
    {"astype", "view", "to_numeric", "int64", "float64", "to_numpy", "array", "asarray"}
)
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
    if (
        isinstance(base, pd.Series)
        and base.dtype.kind == "i"
        and type(exponent) is int
        and exponent >= 0
    ):
        return base**exponent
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
    return lambda x: without_overflow(_operator(op), [_arithmetic(x)])


def binary(op: ast.operator) -> Callable[[Any, Any], Any]:
    """An operator for which True + True is 2 and nothing wraps round."""

    def apply(a: Any, b: Any) -> Any:
        if isinstance(a, pd.Series) and isinstance(b, pd.Series) and not a.index.equals(b.index):
            if len(a) != len(b):  # pandas would fill with gaps, and new rows have other labels
                raise EslLinearError(
                    f"it joins {len(a):,} values with {len(b):,}. Make both columns"
                )
            if not (a.index.is_unique and b.index.is_unique):  # pandas would form every pair
                raise UnmatchedError
        if isinstance(op, ast.BitXor) and not (is_condition(a) and is_condition(b)):
            raise CaretError
        if isinstance(op, ast.BitAnd | ast.BitOr | ast.BitXor):
            return _operator(op)(_logical(a), _logical(b))
        if isinstance(op, ast.Add) and _is_text(a) and _is_text(b):
            return operator.add(*(x.astype(object) if type(x) is np.ndarray else x for x in (a, b)))
        if isinstance(a, Number) and isinstance(b, Number):
            return _of_constants(op, a, b)
        return without_overflow(_operator(op), [_arithmetic(a), _arithmetic(b)])

    return apply


def _of_constants(op: ast.operator, a: Any, b: Any) -> Any:
    """In float64 first, as 9**9**9 would never end. Whole numbers of 64 bits are then exact."""
    result = _operator(op)(np.float64(0) + a, b)
    whole = isinstance(a, int) and isinstance(b, int) and not isinstance(op, ast.Div)
    if not (whole and abs(result) < 2**63 and result % 1 == 0):
        return result
    return int(a**b if isinstance(op, ast.Pow) else _operator(op)(a, b))


def comparison(ops: Sequence[ast.cmpop]) -> Callable[..., Any]:
    """A comparison, which may be a chain such as ``1 < x < 5``."""
    return lambda *sides: reduce(
        operator.and_, (_operator(op)(a, b) for op, a, b in zip(ops, sides, sides[1:]))
    )


def _logical(x: Any) -> Any:
    if not is_condition(x):
        raise EslLinearError(
            "&, | and ~ take conditions in parentheses, as in I((x > 1) & (z < 2)). "
            "For a grouping variable, write + C(group), or absorb it with a bar outside any "
            "parentheses: y ~ x | group. Random effects are not supported"
        )
    return x


def _arithmetic(x: Any) -> Any:
    if _is_text(x) or isinstance(x, list | tuple | bytes):
        raise EslLinearError("arithmetic needs numbers")
    return x.astype(float) if is_condition(x) else x


def _is_text(x: Any) -> bool:
    return isinstance(x, str) or (hasattr(x, "dtype") and types.is_string_dtype(x.dtype))


def is_condition(x: Any) -> bool:
    """Whether this is a vector of booleans."""
    return isinstance(x, pd.Series | np.ndarray) and x.dtype.kind == "b"


def decided(op: ast.operator, data: Any, missing: Mask, index: pd.Index) -> Mask:
    """The rows in which one side settles ``|`` or ``&``, whatever the other side is, as in R."""
    if not isinstance(op, ast.BitAnd | ast.BitOr) or not is_condition(data):
        return None
    wanted = isinstance(op, ast.BitOr)
    settles = pd.Series(in_row_order(data, index)).to_numpy(bool, na_value=not wanted) == wanted
    return settles if missing is None else settles & ~missing


def call(function: Any, node: ast.Call, values: Sequence[Any]) -> Any:
    """Call a function with the values of the node's arguments."""
    args: list[Any] = []
    keywords: dict[str, Any] = {}
    for arg, value in zip(node.args, values):
        args += list(value) if isinstance(arg, ast.Starred) else [value]
    for keyword, value in zip(node.keywords, values[len(node.args) :]):
        keywords.update(value if keyword.arg is None else {keyword.arg: value})
    if getattr(function, "__name__", "") == "pct_change" and len(args) < 2:
        keywords.setdefault("fill_method", None)  # pandas 2 would fill the gaps first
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


def private_copy(column: pd.Series, index: pd.Index) -> pd.Series:
    """A column that an expression may do anything to, under the data's index."""
    column = plain_under(index, column).copy()
    if _is_text(column) and getattr(column.dtype, "na_value", None) is pd.NA:
        return column.astype(object).where(column.notna(), np.nan)
    return column


def kind_of(column: pd.Series) -> str:
    """What a column holds, in the words of an error message."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    return {"O": "text", "U": "text", "M": "dates", "m": "durations"}.get(dtype.kind, "numbers")


def is_aggregate(data: Any, nrows: int) -> bool:
    """Whether this is a figure of whole columns, such as a mean or a few quantiles."""
    if isinstance(data, Number | np.generic | str | datetime.date | datetime.timedelta):
        return True
    return isinstance(data, pd.Series | np.ndarray) and not has_rows(data, nrows)


def tick(times: Any, result: Any) -> str | None:
    """The unit, if dates or durations were cast to numbers, whose size then depends on it."""
    before, after = (getattr(getattr(x, "dtype", None), "kind", "") for x in (times, result))
    if before in ("M", "m") and after in ("i", "u", "f"):
        return f"{TICKS}{pd.array(times).unit}"
    return None
