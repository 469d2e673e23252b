"""Columns of every dtype and backend, reduced to a few kinds of value."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api import types

from esl_linear._formula.expressions.levels import MAX_LEVELS, with_plain_contrasts
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# Checksums of columns, which depend on the order of the rows, to tell if they have changed.

BASE = 0x9E3779B97F4A7C15
MODULUS = 2**64
_CHECKSUM_RUN = 2**15
# Values in each of a column's partial sums. No BLAS shares so short an inner product among
# threads, so its rounding does not depend on their number. It is prime, to fit no usual period.
_RUN = 1021
_RUN_WEIGHTS = np.sqrt(np.linspace(1, 4, _RUN))
SHORT = 2048  # with up to this many rows, a call to NumPy for each column outweighs its work


def exact_checksum(column: Array) -> int:
    """Σ bitsᵢ · BASEⁱ, so that the checksums of consecutive parts can be joined."""
    bits = column.view(f"u{column.itemsize}")
    value = 0
    mixed = np.empty(_CHECKSUM_RUN, np.uint64)
    for start in range(0, len(bits), _CHECKSUM_RUN):
        run = bits[start : start + _CHECKSUM_RUN].astype(np.uint64, copy=False)
        # A float differs from its neighbours in its top bits, which a product would push out.
        out = np.right_shift(run, np.uint64(32), out=mixed[: len(run)])
        out ^= run
        value += int(out @ _powers_of_base()[: len(run)]) * pow(BASE, start, MODULUS)
    return value


@cache
def _powers_of_base() -> Array:
    """Return the checksum's multipliers BASE, BASE², … modulo 2⁶⁴, for one block of values."""
    return np.cumprod(np.full(_CHECKSUM_RUN, BASE, np.uint64))


def run_sums(column: Array) -> Array:
    """Return the sum of each run of floats, with weights from 1 to 2, and then those left over.

    This is as quick as reading them, and a change in their values or their order changes the sums.
    """
    if not (count := len(column) // _RUN):
        return column.astype(float, copy=False)
    runs = column[: count * _RUN].reshape(count, 1, _RUN)  # an inner product each
    with np.errstate(all="ignore"):
        sums = runs @ _RUN_WEIGHTS
    return np.concatenate([sums[:, 0], column[count * _RUN :]])


def checksum(data: Array, sums: Array | None = None) -> int:
    """A checksum that holds within one process. ``sums`` are the ``run_sums``, if at hand."""
    flat = data.ravel("K") if data.ndim > 1 else data
    if len(flat) <= SHORT:
        return hash(flat.tobytes())
    if flat.dtype == float:
        sums = run_sums(flat) if sums is None else sums
        if np.isfinite(sums).all():  # a NaN would hide the rest of its run
            return hash(sums.tobytes())
    return exact_checksum(flat)


Mask = Array | None  # None stands for "no row", which saves a pass over clean data

_FLOAT = np.dtype(float)
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
# sizes whose weighted squares stay well inside float64
SMALLEST = 1e-100
LARGEST = 1e100
_SAFE_SUMS = 1e-90, 1e90  # the largest run sum in this range puts the largest value in that one


@dataclass
class Labelled:
    """``C(data, contrast, levels)``: treat the values as labels. The options become plain data."""

    data: Any
    contrast: Any = None
    levels: Any = None

    def __post_init__(self) -> None:
        self.contrast = with_plain_contrasts(self.contrast)
        if np.iterable(self.levels) and not isinstance(self.levels, str):
            self.levels = _python_scalars(itertools.islice(self.levels, MAX_LEVELS + 1))
        if isinstance(inner := self.data, Labelled):
            self.data = inner.data
            self.contrast = inner.contrast if self.contrast is None else self.contrast
            self.levels = inner.levels if self.levels is None else self.levels


@dataclass(slots=True)
class Numbers:
    """A numeric variable: a vector, or a matrix with a row for each row of data."""

    data: Array
    kind: str = "number"  # or "date" or "duration", both in days
    missing: Mask = None
    infinite: Mask = None
    extreme: bool = False  # so large or small that squares leave the range of float64
    checksum: int | None = None  # of the data, if the search for missing values gave it


@dataclass
class Labels:
    """A categorical variable, as codes into the labels that occur."""

    codes: Array
    labels: list[Any]
    kind: str  # "text", "boolean", or "declared" for a Categorical or C(...)
    missing: Mask = None
    order: list[Any] | None = None  # a Categorical's own order of labels
    contrast: Any = None
    levels: Sequence[Any] | None = None


def either(a: Mask, b: Mask) -> Mask:
    """The rows in either mask."""
    return b if a is None else a if b is None else a | b


def mask_of(flags: ArrayLike) -> Mask:
    """Flags for rows, or for each cell of the rows, as a mask."""
    cells: Array = np.asarray(flags)
    if not cells.any():
        return None
    return cells if cells.ndim == 1 else np.asarray(cells.reshape(len(cells), -1).any(axis=1))


def plain(column: pd.Series) -> pd.Series:
    """A column in the NumPy-backed dtype that says what it holds. Text is left as it is."""
    column = native(column)
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype):
        column = _plain_from_arrow(column)
    elif types.is_object_dtype(dtype):
        column = _plain_from_objects(column)
    elif isinstance(dtype, pd.SparseDtype):
        column = column.sparse.to_dense()  # type: ignore[attr-defined]
    if isinstance(column.dtype, np.dtype | pd.CategoricalDtype):
        return column
    if types.is_bool_dtype(column.dtype):
        return column.astype("boolean" if column.hasnans else bool)
    if types.is_numeric_dtype(column.dtype) and not _needs_all_digits(column):
        return pd.Series(_as_numpy_numbers(column), copy=False)
    return column


def native(column: pd.Series) -> pd.Series:
    """A column that pandas can take rows of: not in another byte order, nor an Arrow view."""
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype) and is_view(dtype.pyarrow_dtype):
        values = from_arrow(column.array.__arrow_array__()).array
        return pd.Series(values, column.index, name=column.name)
    swapped = isinstance(dtype, np.dtype) and not dtype.isnative
    return column.astype(dtype.newbyteorder("=")) if swapped else column  # type: ignore[union-attr]


def is_view(kind: object) -> bool:
    """Whether an Arrow type is one of the views, which Arrow itself can do little with."""
    return str(kind) in ("string_view", "binary_view")


def from_arrow(column: Any) -> pd.Series:
    """An Arrow array as a Series."""
    if hasattr(column.type, "index_type"):
        return _categorical_from_dictionary(column)
    if str(column.type) in ("int64", "uint64") and column.null_count:
        return pd.Series(pd.arrays.ArrowExtensionArray(column))
    return column.to_pandas()


def _categorical_from_dictionary(column: Any) -> pd.Series:
    """Return an Arrow dictionary array as a Categorical.

    pandas' own conversion refuses a dictionary with a null or a repeated entry.
    """
    kind = column.type
    parts = []
    for chunk in getattr(column, "chunks", [column]) or [column.combine_chunks()]:
        places, labels = pd.factorize(from_arrow(chunk.dictionary))
        codes = np.append(places, -1)[chunk.indices.cast("int64").fill_null(-1).to_numpy()]
        parts.append(pd.Categorical.from_codes(codes, labels))
    labels = parts[0].categories.append([part.categories for part in parts[1:]]).unique()
    codes = np.concatenate([part.set_categories(labels).codes for part in parts])
    return pd.Series(pd.Categorical.from_codes(codes, labels, ordered=kind.ordered))


def _needs_all_digits(column: pd.Series) -> bool:
    """Whether these are integers with gaps, such as long IDs, that floats would run together."""
    dtype: Any = column.dtype
    if dtype.kind not in "iu" or dtype.itemsize < 8 or not column.hasnans:
        return False
    return column.count() > 0 and max(int(column.max()), -int(column.min())) > 2**53


def _as_numpy_numbers(column: pd.Series) -> Array:
    """Return a nullable numeric column as floats with NaN, or as integers if it has no gap."""
    if column.hasnans:
        return column.to_numpy(dtype=float, na_value=np.nan)
    dtype: Any = column.dtype
    return column.to_numpy(dtype=dtype.numpy_dtype if dtype.kind in "iu" else float)


def _plain_from_arrow(column: pd.Series) -> pd.Series:
    """Return a column with an Arrow dtype in a NumPy one. Text and integers stay as they are."""
    name = str(column.dtype)
    if name.startswith(("string[", "large_string[")):
        return column
    if name.startswith(("double", "float")):  # Arrow turns nulls to NaN faster than pandas does
        return pd.Series(column.array.__arrow_array__().to_numpy(), copy=False)
    if column.dtype.kind in "iub":
        return column
    return plain(from_arrow(column.array.__arrow_array__()))


def _plain_from_objects(column: pd.Series) -> pd.Series:
    """Return a column of Python objects in the dtype that they share. Text stays as it is."""
    held = types.infer_dtype(column, skipna=True)
    if held.startswith("mixed") or held == "unknown-array":  # NaT among numbers, for one
        present = column.dropna()
        held = types.infer_dtype(present)
        if held.startswith("mixed") and all(isinstance(v, Real | Decimal) for v in present):
            held = "floating"
    if held == "integer":
        with contextlib.suppress(OverflowError, TypeError):  # past 64 bits they become floats
            return column.where(column.notna(), None).astype("Int64")
    if held in _NUMBERS:
        return column.where(column.notna(), np.nan).astype(float)
    if held == "boolean":
        return column.astype("boolean")
    if held in ("date", "datetime", "datetime64"):
        return _dates_from_objects(column)
    if held in ("timedelta", "timedelta64"):
        return pd.to_timedelta(column)
    return column.astype(complex) if held == "complex" else column


def _dates_from_objects(column: pd.Series) -> pd.Series:
    """Dates in the time zone that they share, or else in UTC."""
    zones = {str(zone): zone for zone in {getattr(v, "tzinfo", None) for v in column.dropna()}}
    try:
        utc = pd.to_datetime(column, utc=True)
    except pd.errors.OutOfBoundsDatetime:  # pandas 2 tries nanoseconds, which end in 2262
        utc = column.astype("datetime64[us, UTC]")
    return utc.dt.tz_convert(*zones.values()) if len(zones) == 1 else utc


def classify(value: Any) -> Numbers | Labels:
    """Return a column or an expression's result as numbers or as labels, whichever it holds."""
    if isinstance(value, pd.Series) and value.dtype is _FLOAT:
        return _inspect_numbers(np.asarray(value.values))
    if isinstance(value, Labelled):
        labels = _factorize_labels(as_series(value.data), "declared")
        labels.contrast = value.contrast
        labels.levels = value.levels
        return labels
    if np.ndim(value) == 2 and np.shape(value)[1] != 1:
        return _inspect_numbers(np.asarray(value, dtype=float))
    column = plain(as_series(value))
    kind = column.dtype.kind
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _factorize_labels(column, "declared")
    if kind == "c":
        raise EslLinearError("it holds complex numbers. Use np.real(...) or np.abs(...) of them")
    if kind in "iuf":
        return _inspect_numbers(
            column.to_numpy() if isinstance(column.dtype, np.dtype) else _as_numpy_numbers(column)
        )
    if kind in "Mm":
        return _inspect_numbers(days(column), "date" if kind == "M" else "duration")
    return _factorize_labels(column, "boolean" if kind == "b" else "text")


def as_series(value: Any) -> pd.Series:
    """A vector, or a matrix of one column, as a Series."""
    if isinstance(value, pd.Series):
        return value
    return pd.Series(np.asarray(value)[:, 0] if np.ndim(value) == 2 else value)


def days(column: pd.Series) -> Array:
    """Durations in days, and dates in days since 1970-01-01 (UTC)."""
    if column.dtype.kind == "m":
        return column.to_numpy() / np.timedelta64(1, "D")
    naive = column.dt.tz_convert(None) if column.dt.tz is not None else column
    return (naive.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")


def _inspect_numbers(data: Array, kind: str = "number") -> Numbers:
    """Return numbers with their missing and infinite rows, and whether their size is extreme."""
    if data.dtype.kind != "f":
        return Numbers(data, kind)
    if data.itemsize not in (4, 8):
        data = data.astype(float)
    flat = data.ravel("K") if data.ndim > 1 else data
    sums = run_sums(flat)
    if _SAFE_SUMS[0] < np.abs(sums).max(initial=0) < _SAFE_SUMS[1]:  # one pass, for most columns
        return Numbers(data, kind, checksum=checksum(data, sums))
    size = _largest_size(flat)
    infinite = None
    if size == np.inf:
        size = _largest_size(flat[np.isfinite(flat)])
        infinite = mask_of(np.isinf(data))
    extreme = size > LARGEST or 0 < size < SMALLEST
    return Numbers(data, kind, mask_of(np.isnan(data)), infinite, extreme)


def are_ordinary(block: Array) -> Array:
    """For each row of a block of variables, whether it has no gap, infinity or extreme size."""
    if block.dtype.kind != "f":
        return np.ones(len(block), bool)
    sizes = np.maximum(block.max(axis=1), -block.min(axis=1)).astype(float)
    return (sizes == 0) | ((sizes >= SMALLEST) & (sizes <= LARGEST))


def _largest_size(flat: Array) -> float:
    """Return the largest absolute value of a vector, ignoring NaN."""
    return max(float(np.fmax.reduce(flat, initial=0)), -float(np.fmin.reduce(flat, initial=0)))


def _factorize_labels(column: pd.Series, kind: str) -> Labels:
    """Return a column as codes into its distinct labels."""
    if kind == "declared" and not str(column.dtype).lower().startswith(("int", "uint")):
        # Nullable integers keep their labels, and other kinds are plain already.
        column = plain(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        labels = _index_as_list(column.cat.categories)
        return Labels(codes, labels, kind, mask_of(codes < 0), order=labels)
    try:
        codes, found = pd.factorize(column)
    except TypeError:
        message = "its cells hold lists or other containers. Give each cell one value"
        raise EslLinearError(message) from None
    return Labels(codes, _index_as_list(found), kind, mask_of(codes < 0))


def _index_as_list(labels: pd.Index) -> list[Any]:
    """Return the labels of an index as Python's own objects."""
    return _python_scalars(labels.tolist()) if labels.dtype == object else labels.tolist()


def _python_scalars(labels: Iterable[Any]) -> list[Any]:
    """Return the labels as a list, with NumPy's scalars turned into Python's."""
    return [label.item() if isinstance(label, np.generic) else label for label in labels]


def as_numbers(value: Numbers | Labels) -> Numbers | None:
    """The value as numbers, with booleans as 0 and 1. None for other labels."""
    if isinstance(value, Numbers):
        return value
    if value.kind != "boolean" and (value.codes >= 0).any():
        return None
    lookup = [float(label is True) for label in value.labels]
    return Numbers(np.array([*lookup, np.nan])[value.codes], missing=value.missing)
