"""Columns of labels with any number of levels, as integer codes into a sorted index."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd
from pandas.api import types

from esl_linear._formula.expressions.levels import mistyped_labels
from esl_linear._formula.expressions.values import Mask, either, mask_of, plain
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

EXACT_INTEGERS = 2**53  # float64 tells whole numbers apart up to here
ROUNDED = "floats that have lost digits"
KEEP_DIGITS = "Read it as text, or with dtype='Int64'."

_EXACT_SINGLES = 2**24  # and float32 up to here
_IF_MEANT = "If these labels are correct, make the column a Categorical."
_SPARSEST = 2  # integers are their own codes if their range is at most this many times the rows
_INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32")
_LOOKUP = threading.Lock()  # an Index builds its hash table on first use, which is not thread-safe
_KINDS = {
    "string": "text",
    "integer": "numbers",
    "floating": "numbers",
    "mixed-integer-float": "numbers",
    "boolean": "booleans",
    "datetime64": "dates",
    "timedelta64": "durations",
}


@dataclass(frozen=True)
class Identifiers:
    """A label for each row. Some of the labels may be no row's."""

    codes: Array  # int32, and -1 where the label is missing
    labels: pd.Index
    missing: Mask = None
    declared: bool = False  # by a Categorical: the labels are meant as they are, and in its order

    def only(self, wanted: Array) -> Identifiers:
        """Return the same rows with only the ``wanted`` labels. Any other becomes the code -1."""
        if wanted.all():
            return self
        places = np.where(wanted, np.cumsum(wanted) - 1, -1)
        return replace(self, codes=recode(self.codes, places), labels=self.labels[wanted])

    def occurring(self) -> Identifiers:
        """Return the same rows without the labels that no row has."""
        seen = np.zeros(len(self.labels) + 1, bool)
        seen[self.codes[:: len(self.codes) // (20 * len(seen)) + 1]] = True
        if seen[:-1].all():  # a sample of the rows often has them all
            return self
        seen[self.codes] = True
        return self.only(seen[:-1])


def recode(codes: Array, places: Array) -> Array:
    """Return ``places[codes]`` as int32, with the code -1 of a missing label left as it is."""
    return np.append(places, -1).astype(np.int32)[codes]


def identifiers(name: str, column: pd.Series) -> Identifiers:
    """The labels in a column. Whole numbers are integers, however they are stored."""
    if str(column.dtype) in ("Float32", "float[pyarrow]"):
        column = pd.Series(column.to_numpy(np.float32, na_value=np.nan))
    if not (column.dtype == object or "decimal" in str(column.dtype)):  # these may pass 64 bits
        column = plain(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy(np.int32, copy=True)
        labels = column.cat.categories
        return Identifiers(
            codes, _standardize_labels(name, labels), mask_of(codes < 0), declared=True
        )
    if str(column.dtype) in _INTEGERS:
        return _identifiers_of_integers(column.to_numpy())
    try:
        codes, found = pd.factorize(column)
        if column.dtype == np.float32 and _any_reaches(found, _EXACT_SINGLES):
            raise EslLinearError(f"{_rounded_labels_message(name, 7)} {_IF_MEANT}")
        places, labels = in_order(_standardize_labels(name, found))
    except TypeError:
        raise EslLinearError(
            f"The cells of {name!r} hold lists, or labels of several types. "
            "Give each cell one value, and all of them one type."
        ) from None
    return Identifiers(recode(codes, places), labels, mask_of(codes < 0))


def in_order(labels: pd.Index) -> tuple[Array, pd.Index]:
    """Return each label's position among the sorted distinct labels, and those labels."""
    return cast("tuple[Array, pd.Index]", labels.factorize(sort=True))


def multi_index(levels: list[pd.Index], codes: list[Array]) -> pd.MultiIndex:
    """Combinations, from each column's labels and codes that are known to fit them."""
    return pd.MultiIndex(levels, codes, verify_integrity=False)  # type: ignore[arg-type]


def _identifiers_of_integers(values: Array) -> Identifiers:
    """Return the codes and labels of integers, without hashing if their range is small."""
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, -1)
    if high - low >= min(_SPARSEST * len(values), np.iinfo(np.int32).max):
        codes, labels = pd.factorize(values.astype(np.int64, copy=False), sort=True)
        return Identifiers(codes.astype(np.int32), pd.Index(labels))
    codes = np.empty(len(values), np.int32)
    np.subtract(values, low, out=codes, dtype=np.int64, casting="unsafe")
    return Identifiers(codes, pd.Index(low + np.arange(high - low + 1)))


def _standardize_labels(name: str, labels: pd.Index) -> pd.Index:
    """Distinct labels in one type for each kind, so that they match however they were read."""
    if labels.dtype == object or "decimal" in str(labels.dtype):
        labels = _labels_from_objects(name, labels.astype(object))
    if labels.dtype.kind == "f":
        values = labels.to_numpy(float)
        whole = (np.abs(values) < EXACT_INTEGERS).all() and (values == np.trunc(values)).all()
        return pd.Index(values.astype(np.int64) if whole else values)
    if labels.dtype.kind in "iu":
        fits = not len(labels) or int(labels.max()) <= np.iinfo(np.int64).max
        return pd.Index(labels.to_numpy(np.int64) if fits else labels.astype(object))
    return pd.Index(labels.to_numpy(bool)) if labels.dtype.kind == "b" else labels.rename(None)


def _labels_from_objects(name: str, labels: pd.Index) -> pd.Index:
    """Return labels held as Python objects in a proper dtype. 7 beside "7" is an error."""
    held = types.infer_dtype(labels)
    if held == "string":
        return labels
    if held.startswith("mixed") and labels.map(str).has_duplicates:
        raise EslLinearError(
            f"{name!r} mixes text with other labels, so 7 and '7' would be two levels. "
            "Convert it with .map(str, na_action='ignore'), which keeps missing values missing."
        )
    if held in ("integer", "decimal", "mixed-integer-float") and all(map(_is_whole, labels)):
        whole = [int(label) for label in labels]
        return pd.Index(whole, dtype="int64" if max(map(abs, whole)) < 2**63 else "object")
    return pd.Index(plain(pd.Series(labels)).array, tupleize_cols=False)


def _is_whole(number: float) -> bool:
    """Return whether a number is finite and has no fractional part."""
    return abs(number) != np.inf and number == int(number)


def kind_of_labels(labels: pd.Index) -> str:
    """What the labels are, in the words of an error message."""
    if getattr(labels.dtype, "tz", None) is not None:
        return "dates with a time zone"
    return _KINDS.get(labels.inferred_type, f"labels of the type {labels.inferred_type}")


def refuse_misread(name: str, found: Identifiers) -> None:
    """Raise if some labels in use seem to be mistyped, or to have been rounded into one."""
    if found.declared:
        return
    labels = found.labels
    problem = None
    if labels.dtype.kind == "f" and _any_reaches(labels, EXACT_INTEGERS):
        problem = _rounded_labels_message(name, 15)
    elif labels.dtype.kind == "O":
        texts = (label for label in found.occurring().labels.tolist() if isinstance(label, str))
        problem = mistyped_labels(name, texts)
    if problem:
        raise EslLinearError(f"{problem} {_IF_MEANT}")


def _any_reaches(floats: pd.Index, limit: int) -> bool:
    """Return whether any finite value is at least ``limit`` in magnitude."""
    sizes = np.abs(floats.to_numpy())
    return bool(((sizes >= limit) & np.isfinite(sizes)).any())


def _rounded_labels_message(name: str, digits: int) -> str:
    """Return the message for identifiers stored as floats with too few digits to hold them."""
    return (
        f"{name!r} holds floats with over {digits} digits, so different identifiers may have been "
        f"rounded to one. {KEEP_DIGITS}"
    )


def has_long_integers(labels: pd.Index) -> bool:
    """Whether these are integers that floats could not tell apart."""
    if labels.inferred_type != "integer" or not len(labels):
        return False
    return max(int(labels.max()), -int(labels.min())) >= EXACT_INTEGERS


def clash(a: pd.Index, b: pd.Index) -> tuple[str, str] | None:
    """What two sets of labels hold, if one cannot be matched to the other."""
    if not (len(a) and len(b)):
        return None
    kinds = kind_of_labels(a), kind_of_labels(b)
    if a.dtype.kind == "f" and has_long_integers(b):
        kinds = ROUNDED, "long integers"
    elif b.dtype.kind == "f" and has_long_integers(a):
        kinds = "long integers", ROUNDED
    return None if kinds[0] == kinds[1] else kinds


def remedy_for(kinds: tuple[str, str]) -> str:
    """What to do about a ``clash``."""
    return KEEP_DIGITS if ROUNDED in kinds else "Give it one type, for instance with dtype=."


def positions(levels: pd.Index, labels: pd.Index) -> Array:
    """Where each label is among the levels, or -1."""
    if not len(labels):
        return np.empty(0, np.intp)
    with _LOOKUP:
        return levels.get_indexer(labels)


def combine_identifiers(parts: Sequence[Identifiers]) -> Identifiers:
    """The combinations that occur, in order, as a MultiIndex."""
    missing = None
    for part in parts:
        missing = either(missing, part.missing)
    rows = slice(None) if missing is None else ~missing
    codes = parts[0].codes[rows]
    members = [np.arange(len(parts[0].labels))]
    for part in parts[1:]:
        size = max(len(part.labels), 1)
        pairs = _identifiers_of_integers(
            codes.astype(np.int64) * size + part.codes[rows]
        ).occurring()
        earlier, last = np.divmod(pairs.labels.to_numpy(), size)
        codes = pairs.codes
        members = [*(member[earlier] for member in members), last]
    if missing is not None:
        complete = codes
        codes = np.full(len(missing), -1, np.int32)
        codes[rows] = complete
    labels = multi_index([part.labels for part in parts], members)
    return Identifiers(codes, labels, missing)


def concatenate_identifiers(name: str, parts: Sequence[Identifiers]) -> Identifiers:
    """One column of several chunks. Categoricals keep their order if they agree on it."""
    first = parts[0].labels
    strictest = max((part.labels for part in parts), key=has_long_integers)
    for part in parts:
        if kinds := clash(strictest, part.labels):
            raise EslLinearError(
                f"{name!r} holds {kinds[0]} in some chunks and {kinds[1]} in others. "
                + remedy_for(kinds)
            )
    if all(part.declared and part.labels.equals(first) for part in parts):
        return replace(parts[0], codes=np.concatenate([part.codes for part in parts]))
    others = [part.labels for part in parts[1:]]
    if isinstance(first, pd.DatetimeIndex) and first.tz is not None:
        others = [pd.DatetimeIndex(labels).tz_convert(first.tz) for labels in others]
    places, labels = in_order(first.append(others))
    places_by_part = np.split(places, np.cumsum([len(part.labels) for part in parts[:-1]]))
    codes = np.concatenate([recode(part.codes, at) for part, at in zip(parts, places_by_part)])
    return Identifiers(codes, labels, declared=all(part.declared for part in parts))
