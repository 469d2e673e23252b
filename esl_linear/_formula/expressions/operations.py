"""Operators and functions inside a formula: aligned by index, and without overflow."""

from __future__ import annotations

import ast
import datetime
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from numbers import Number
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.api.typing import SeriesGroupBy

from esl_linear._formula.expressions.values import Mask, mask_of, plain
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# Whatever a part of a user's expression evaluates to: a Series, an array, a number, a function, ...
Operand: TypeAlias = Any

# Match what an expression gives to the rows of the data, by index as pandas does.


class UnmatchedError(EslLinearError):
    """The labels of a result do not say which row each value belongs to."""

    def __init__(self) -> None:
        super().__init__(
            "its values cannot be matched to the rows by index. For a statistic of each row's "
            "group use groupby(...).transform(...), or else compute the term as a column"
        )


def has_rows(data: Operand, nrows: int) -> bool:
    """Whether this has one entry for each row."""
    kinds = (pd.Series, pd.DataFrame, pd.Index, pd.api.extensions.ExtensionArray, np.ndarray)
    return isinstance(data, kinds) and data.ndim > 0 and len(data) == nrows


def is_in_order(data: object, index: pd.Index) -> bool:
    """Whether the entries stand in the order of the rows. Those without labels do."""
    return not isinstance(data, pd.Series | pd.DataFrame) or data.index.equals(index)


def positions(data: Operand, index: pd.Index) -> Array | slice | None:
    """Where each row's entry stands in the data, or None if the labels do not tell."""
    if not has_rows(data, len(index)):
        return None
    if is_in_order(data, index):
        return slice(None)
    labels = data.index
    if (keys := labels.nlevels - index.nlevels) > 0:  # groupby puts its keys before the row's label
        labels = labels.droplevel(list(range(keys)))
    if keys < 0 or not (labels.is_unique and index.is_unique):
        return None
    found = labels.get_indexer(index)
    return None if (found < 0).any() else found


def in_row_order(data: Operand, index: pd.Index) -> Operand:
    """The data with each entry at the position of its row."""
    if is_in_order(data, index):
        return data
    if (found := positions(data, index)) is None:
        raise UnmatchedError
    return data.iloc[found].set_axis(index)


def with_gaps(data: Operand, missing: Mask, index: pd.Index) -> Operand:
    """The data with its missing rows marked, for a function that deals with them."""
    if missing is None or (found := positions(data, index)) is None or data.ndim > 1:
        return data
    if not isinstance(data, pd.Series):
        return with_gaps(pd.Series(data, index), missing, index).to_numpy(na_value=np.nan)
    flags = np.empty_like(missing)
    flags[found] = missing
    return (data.astype("boolean") if data.dtype.kind == "b" else data).mask(flags)


def gaps_of(data: Operand, found: Array | slice) -> Mask:
    """The rows whose entry is missing."""
    gaps = mask_of(pd.isna(data))
    return None if gaps is None else gaps[found]


def with_row_numbers(index: pd.Index) -> pd.Index:
    """The index with the rows' positions as a last level, which tells equal labels apart."""
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    return pd.MultiIndex.from_arrays([*levels, np.arange(len(index))])


def plain_with_index(index: pd.Index, column: pd.Series) -> pd.Series:
    """A column in a plain dtype, under this index. Integers with gaps stay integers."""
    if column.dtype.kind in "iu" and column.hasnans:
        # From Arrow, astype would go through floats and lose digits.
        values = column.fillna(0).to_numpy(np.int64 if column.dtype.kind == "i" else np.uint64)
        column = pd.Series(pd.arrays.IntegerArray(values, column.isna().to_numpy()))
    else:
        column = plain(column)
    column = column.copy(deep=False)
    column.index = index
    return column


# Integers stay exact, as in pandas, but give way to float64 where pandas would wrap round.

_EXACT_IN_FLOAT = 2.0**53
_LARGEST_INTEGER = 2.0**63
_OVERFLOW_TOLERANCE = 1e-9  # relative to the largest value; wrapping round is off by far more


def without_overflow(function: Callable[..., Operand], operands: Sequence[Operand]) -> Operand:
    """Return ``function(*operands)`` in 64 bits, and in floats if integers would overflow.

    NumPy wraps round silently. So the function is also run on floats, and the results compared.
    """
    operands = _map_nested(list(operands), _widen_to_64_bits)
    integers = _integer_vectors(operands)
    if not integers:
        return function(*operands)
    try:
        exact = function(*operands)
    except (TypeError, ValueError, OverflowError):  # k ** -1, or a fraction put among integers
        if max(map(_largest_magnitude, integers)) > _EXACT_IN_FLOAT:
            raise
        return function(*_map_nested(operands, _integers_as_floats))
    if not _is_numeric(exact):
        return exact
    try:
        rough = function(*_map_nested(operands, _integers_as_floats))
    except Exception:  # the function needs integers
        return exact
    if not _is_numeric(rough) or np.shape(rough) != np.shape(exact):
        return exact
    if max(map(_largest_magnitude, integers)) > _EXACT_IN_FLOAT:  # the floats have lost digits
        wrapped = exact.dtype.kind in "iu" and _largest_magnitude(
            rough
        ) >= _LARGEST_INTEGER > _largest_magnitude(exact)
    else:
        a = _as_float_array(exact)
        b = _as_float_array(rough)
        wrapped = (
            _largest_magnitude(a - b) > _OVERFLOW_TOLERANCE * _largest_magnitude(a)
            or (np.isfinite(a) != np.isfinite(b)).any()
        )
        wrapped = wrapped and not (
            np.isfinite(b).all() and _matches_python_integers(function, operands, a)
        )
    if wrapped and isinstance(exact, pd.Series):
        return pd.Series(_as_float_array(rough), exact.index)
    return rough if wrapped else exact


def _matches_python_integers(
    function: Callable[..., Operand], operands: Sequence[Operand], result: Operand
) -> bool:
    """Return whether Python's unbounded integers give ``result`` too, so that it is right.

    A function such as ``len(str(k))`` differs on floats without any overflow.
    """
    try:
        unbounded = function(
            *_map_nested(operands, lambda x: x.astype(object) if _integer_vectors(x) else x)
        )
        return bool(
            np.allclose(_as_float_array(unbounded), result, _OVERFLOW_TOLERANCE, 0, equal_nan=True)
        )
    except Exception:  # NumPy's functions take no objects
        return False


def _is_numeric(x: object) -> bool:
    """Return whether this is a Series, an array or a NumPy scalar of numbers or booleans."""
    return isinstance(x, pd.Series | np.ndarray | np.generic) and x.dtype.kind in "biuf"


def _as_float_array(x: Operand) -> Array:
    """Return numbers as an array of float64, with NaN for a missing one."""
    return x.to_numpy(float, na_value=np.nan) if isinstance(x, pd.Series) else np.asarray(x, float)


def _largest_magnitude(x: Operand) -> float:
    """Return the largest absolute value, ignoring NaN."""
    return float(np.fmax.reduce(np.abs(_as_float_array(x)), axis=None, initial=0))


def _dtype_kind(x: object) -> str:
    """Return NumPy's letter for the dtype of a Series or an array, and "" for anything else."""
    return x.dtype.kind if isinstance(x, pd.Series | np.ndarray) else ""


def _integer_vectors(x: Operand) -> list[pd.Series | Array]:
    """Return the Series and arrays of integers in an operand or in nested lists of operands."""
    if type(x) in (list, tuple):
        return [found for item in x for found in _integer_vectors(item)]
    x = x.obj if isinstance(x, SeriesGroupBy) else x
    return [x] if _dtype_kind(x) in ("i", "u") else []


def _map_nested(x: Operand, convert: Callable[[Operand], Operand]) -> Operand:
    """Return an operand converted, or nested lists of operands with each one converted."""
    if type(x) in (list, tuple):
        return type(x)(_map_nested(item, convert) for item in x)
    return convert(x)


def _widen_to_64_bits(x: Operand) -> Operand:
    """Return a vector of narrow floats or integers in 64 bits, and anything else as it is."""
    if _dtype_kind(x) == "f":
        return x if x.dtype == np.float64 else x.astype(float)
    narrow = _dtype_kind(x) in ("i", "u") and x.dtype not in (np.int64, "Int64")
    if narrow and _largest_magnitude(x) < _LARGEST_INTEGER:
        return x.astype(np.int64 if isinstance(x.dtype, np.dtype) else "Int64")
    return x


def _integers_as_floats(x: Operand) -> Operand:
    """Return a vector of integers, grouped or not, as floats, and anything else as it is."""
    if isinstance(x, SeriesGroupBy) and _integer_vectors(x):
        return _integers_as_floats(x.obj).groupby(x.ngroup().to_numpy(), group_keys=x.group_keys)
    return x.astype(float) if _integer_vectors(x) else x


# Operators and functions as they behave inside a formula.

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


def power(base: Operand, exponent: Operand) -> Operand:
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


_OPERATORS: dict[type, Callable[..., Operand]] = {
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


def _operator_function(op: ast.AST) -> Callable[..., Operand]:
    """Return the function for an operator, or raise an error if columns do not support it."""
    if type(op) not in _OPERATORS:
        raise EslLinearError(
            "this operator does not work on columns. Use &, |, ~, .isin([...]) or .isna()"
        )
    return _OPERATORS[type(op)]


def unary(op: ast.unaryop) -> Callable[[Operand], Operand]:
    """Return the function that computes −x, +x or ~x."""
    if isinstance(op, ast.Invert):
        return lambda x: ~_require_boolean(x)
    return lambda x: without_overflow(_operator_function(op), [_require_numeric(x)])


def binary(op: ast.operator) -> Callable[[Operand, Operand], Operand]:
    """Return the function for a binary operator. True + True is 2, and nothing overflows."""

    def apply(a: Operand, b: Operand) -> Operand:
        """Return the operator's result on the two sides."""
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
            return _operator_function(op)(_require_boolean(a), _require_boolean(b))
        if isinstance(op, ast.Add) and _is_text(a) and _is_text(b):
            return operator.add(*(x.astype(object) if type(x) is np.ndarray else x for x in (a, b)))
        if isinstance(a, Number) and isinstance(b, Number):
            return _combine_constants(op, a, b)
        return without_overflow(_operator_function(op), [_require_numeric(a), _require_numeric(b)])

    return apply


def _combine_constants(op: ast.operator, a: Operand, b: Operand) -> Operand:
    """Return an operator's result on two plain numbers: an exact int if it fits 64 bits.

    It is found in float64 first, since 9**9**9 in integers would never end.
    """
    result = _operator_function(op)(np.float64(0) + a, b)
    whole = isinstance(a, int) and isinstance(b, int) and not isinstance(op, ast.Div)
    if not (whole and abs(result) < 2**63 and result % 1 == 0):
        return result
    return int(a**b if isinstance(op, ast.Pow) else _operator_function(op)(a, b))


def comparison(ops: Sequence[ast.cmpop]) -> Callable[..., Operand]:
    """Return the function for a comparison, which may be a chain such as ``1 < x < 5``."""
    return lambda *sides: reduce(
        operator.and_, (_operator_function(op)(a, b) for op, a, b in zip(ops, sides, sides[1:]))
    )


def _require_boolean(x: Operand) -> Operand:
    """Return an operand of &, | or ~, or raise an error if it is not a vector of booleans."""
    if not is_condition(x):
        raise EslLinearError(
            "&, | and ~ take conditions in parentheses, as in I((x > 1) & (z < 2)). "
            "For a grouping variable, write + C(group), or make it a fixed effect outside any "
            "parentheses: y ~ x | group. For random subjects or blocks in a balanced design, "
            "write + Error(group). Random slopes are not supported"
        )
    return x


def _require_numeric(x: Operand) -> Operand:
    """Return an operand of arithmetic, with booleans as 0 and 1. Text is an error."""
    if _is_text(x) or isinstance(x, list | tuple | bytes):
        raise EslLinearError("arithmetic needs numbers")
    return x.astype(float) if is_condition(x) else x


def _is_text(x: Operand) -> bool:
    """Return whether this is a string or a vector of them."""
    return isinstance(x, str) or (hasattr(x, "dtype") and types.is_string_dtype(x.dtype))


def is_condition(x: object) -> bool:
    """Whether this is a vector of booleans."""
    return isinstance(x, pd.Series | np.ndarray) and x.dtype.kind == "b"


def settled_rows(op: ast.operator, data: Operand, missing: Mask, index: pd.Index) -> Mask:
    """The rows in which one side settles ``|`` or ``&``, whatever the other side is, as in R."""
    if not isinstance(op, ast.BitAnd | ast.BitOr) or not is_condition(data):
        return None
    wanted = isinstance(op, ast.BitOr)
    settles = pd.Series(in_row_order(data, index)).to_numpy(bool, na_value=not wanted) == wanted
    return settles if missing is None else settles & ~missing


def call(function: Operand, node: ast.Call, values: Sequence[Operand]) -> Operand:
    """Call a function with the values of the node's arguments."""
    args: list[Operand] = []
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


def is_library_function(function: object) -> bool:
    """Whether the function is NumPy's or pandas' own, so that its name tells what it does."""
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return isinstance(function, np.ufunc) or package in ("numpy", "pandas")


def is_element_wise(name: str) -> bool:
    """Whether a library function of this name computes each row from that row alone."""
    ufunc = vars(np).get(name)
    return name in ELEMENT_WISE or (isinstance(ufunc, np.ufunc) and ufunc.signature is None)


def private_copy(column: pd.Series, index: pd.Index) -> pd.Series:
    """A column that an expression may do anything to, under the data's index."""
    column = plain_with_index(index, column).copy()
    if _is_text(column) and getattr(column.dtype, "na_value", None) is pd.NA:
        return column.astype(object).where(column.notna(), np.nan)
    return column


def kind_of(column: pd.Series) -> str:
    """What a column holds, in the words of an error message."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    return {"O": "text", "U": "text", "M": "dates", "m": "durations"}.get(dtype.kind, "numbers")


def is_aggregate(data: object, nrows: int) -> bool:
    """Whether this is a figure of whole columns, such as a mean or a few quantiles."""
    if isinstance(data, Number | np.generic | str | datetime.date | datetime.timedelta):
        return True
    return isinstance(data, pd.Series | np.ndarray) and not has_rows(data, nrows)


def time_unit_of_cast(times: Operand, result: object) -> str | None:
    """Return words such as " counted in ns" if ``times`` were cast to numbers, or else None."""
    before, after = (getattr(getattr(x, "dtype", None), "kind", "") for x in (times, result))
    if before in ("M", "m") and after in ("i", "u", "f"):
        return f"{TICKS}{pd.array(times).unit}"
    return None
