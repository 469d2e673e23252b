"""Integers stay exact, as in pandas, but give way to float64 where pandas would wrap round."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import SeriesGroupBy

_EXACT_IN_FLOAT = 2.0**53
_LARGEST_INTEGER = 2.0**63
_ROUNDING = 1e-9  # relative to the largest value; wrapping round is off by far more


def without_overflow(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Apply a function to 64-bit numbers. Its result on floats shows if integers overflowed."""
    operands = _converted(list(operands), _widened)
    integers = _integers(operands)
    if not integers:
        return function(*operands)
    try:
        exact = function(*operands)
    except (TypeError, ValueError, OverflowError):  # k ** -1, or a fraction put among integers
        if max(map(_size, integers)) > _EXACT_IN_FLOAT:
            raise
        return function(*_converted(operands, _floats))
    if not _is_numeric(exact):
        return exact
    try:
        rough = function(*_converted(operands, _floats))
    except Exception:  # the function needs integers
        return exact
    if not _is_numeric(rough) or np.shape(rough) != np.shape(exact):
        return exact
    if max(map(_size, integers)) > _EXACT_IN_FLOAT:  # the floats have lost digits
        wrapped = exact.dtype.kind in "iu" and _size(rough) >= _LARGEST_INTEGER > _size(exact)
    else:
        a, b = _array(exact), _array(rough)
        wrapped = _size(a - b) > _ROUNDING * _size(a) or (np.isfinite(a) != np.isfinite(b)).any()
        wrapped = wrapped and not (np.isfinite(b).all() and _confirmed(function, operands, a))
    if wrapped and isinstance(exact, pd.Series):
        return pd.Series(_array(rough), exact.index)
    return rough if wrapped else exact


def _confirmed(function: Callable[..., Any], operands: Sequence[Any], result: Any) -> bool:
    """Whether Python's integers, which cannot wrap round, give this result, as len(str(k)) does."""
    try:
        unbounded = function(
            *_converted(operands, lambda x: x.astype(object) if _integers(x) else x)
        )
        return bool(np.allclose(_array(unbounded), result, _ROUNDING, 0, equal_nan=True))
    except Exception:  # NumPy's functions take no objects
        return False


def _is_numeric(x: Any) -> bool:
    return isinstance(x, pd.Series | np.ndarray | np.generic) and x.dtype.kind in "biuf"


def _array(x: Any) -> Any:
    return x.to_numpy(float, na_value=np.nan) if isinstance(x, pd.Series) else np.asarray(x, float)


def _size(x: Any) -> float:
    return float(np.fmax.reduce(np.abs(_array(x)), axis=None, initial=0))


def _kind(x: Any) -> str:
    return x.dtype.kind if isinstance(x, pd.Series | np.ndarray) else ""


def _integers(x: Any) -> list[Any]:
    if type(x) in (list, tuple):
        return [found for item in x for found in _integers(item)]
    x = x.obj if isinstance(x, SeriesGroupBy) else x
    return [x] if _kind(x) in ("i", "u") else []


def _converted(x: Any, convert: Callable[[Any], Any]) -> Any:
    if type(x) in (list, tuple):
        return type(x)(_converted(item, convert) for item in x)
    return convert(x)


def _widened(x: Any) -> Any:
    if _kind(x) == "f":
        return x if x.dtype == np.float64 else x.astype(float)
    narrow = _kind(x) in ("i", "u") and x.dtype not in (np.int64, "Int64")
    if narrow and _size(x) < _LARGEST_INTEGER:
        return x.astype(np.int64 if isinstance(x.dtype, np.dtype) else "Int64")
    return x


def _floats(x: Any) -> Any:
    if isinstance(x, SeriesGroupBy) and _integers(x):
        return _floats(x.obj).groupby(x.ngroup().to_numpy(), group_keys=x.group_keys)
    return x.astype(float) if _integers(x) else x
