"""The types that the schema is made of. Each writes itself as JSON, and checks what it reads."""

from __future__ import annotations

import datetime
import math
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd

from esl_linear._saving import archive
from esl_linear._saving.archive import Archive, Arrays
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# A user's values as JSON: a formula's constants, levels, and what transforms have learned.

# Three numbers could stand for gigabytes, so a longer range is written out as an array.
_MAX_RANGE = 100_000


def _range(parts: Any) -> range:
    if (numbers := range(*parts))[_MAX_RANGE:]:
        raise ValueError("a range is too long")
    return numbers


def _series(parts: Any) -> Any:
    values, labels = parts
    return pd.Series(values, labels)


def _objects(items: list[Any]) -> Array:
    """A tuple is one item, where NumPy would take it for a row."""
    if any(isinstance(item, tuple) for item in items):
        return np.fromiter(items, object, len(items))
    return np.array(items, object)


def zone_name(zone: Any) -> str:
    """A name by which pandas finds a time zone again."""
    name = zone if isinstance(zone, str) else getattr(zone, "key", getattr(zone, "zone", None))
    if name is None and (offset := zone.utcoffset(None)) is not None:
        name = str(datetime.timezone(offset))
    if name is None and (found := re.search(r"zoneinfo/(.+)'", repr(zone))):  # dateutil's
        name = found[1]
    if name is None:
        raise EslLinearError(
            f"The time zone {zone!r} has no name, so it cannot be saved. Convert the dates with "
            ".dt.tz_convert('Europe/Paris') or the like, and fit again."
        )
    return name


def _in_order(items: Any) -> list[Any]:
    """A set's own order changes from one process to the next."""
    return sorted(items, key=repr)


# A value that JSON lacks is {tag: parts}. Each entry has a type, its parts, and the way back.
TAGS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "scalar": (np.generic, np.asarray, lambda array: array[()]),
    "float": (float, repr, float),
    "tuple": (tuple, list, tuple),
    "dict": (dict, lambda d: [list(item) for item in d.items()], dict),
    "set": (set, _in_order, set),
    "frozenset": (frozenset, _in_order, frozenset),
    "range": (range, lambda r: [r.start, r.stop, r.step], _range),
    "objects": (np.ndarray, np.ndarray.tolist, _objects),
    "series": (pd.Series, lambda s: [s.to_numpy(), s.index.tolist()], _series),
    "timestamp": (datetime.datetime, lambda time: time.isoformat(), pd.Timestamp),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "timedelta": (datetime.timedelta, lambda span: pd.Timedelta(span).value, pd.Timedelta),
}


def is_plain(value: Any) -> bool:
    """Whether a user's value can be stored."""
    try:
        encoded(value, {})
    except (EslLinearError, RecursionError):
        return False
    return True


def encoded(value: Any, arrays: archive.Arrays) -> Any:
    """A value as JSON. Its arrays are added to ``arrays``."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [encoded(item, arrays) for item in value]
    if kind is range and value[_MAX_RANGE:]:
        return encoded(np.arange(value.start, value.stop, value.step), arrays)
    if kind is np.ndarray and not value.dtype.hasobject:
        return {"array": archive.add(arrays, value)}
    # A defaultdict, a masked array or a named tuple would come back acting otherwise.
    if kind in (dict, OrderedDict, np.ndarray) or not (
        isinstance(value, dict | np.ndarray) or hasattr(kind, "_fields")
    ):
        for tag, (base, parts, _) in TAGS.items():
            if isinstance(value, base):
                return {tag: encoded(parts(value), arrays)}
    raise EslLinearError(
        f"The formula depends on a {kind.__name__}, which cannot be saved. "
        "Compute that term as a column, and fit again."
    )


def decoded(value: Any, array: Callable[[str], Array]) -> Any:
    """The value that some JSON stands for. ``array`` reads a member of the archive."""
    if isinstance(value, list):
        return [decoded(item, array) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, parts),) = value.items()
    return array(parts) if tag == "array" else TAGS[tag][2](decoded(parts, array))


def require(condition: Any, what: str) -> None:
    """Refuse a file. The user is told that it is damaged, with this as the cause."""
    if not condition:
        raise ValueError(f"invalid: {what}")


@dataclass
class Reading:
    """One pass over a document, with the size that each named dimension was found to have."""

    source: Archive
    headers_only: bool = False
    sizes: dict[str, int] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)

    def array(self, name: str) -> Array:
        """A member. Each serves once, or a short index could multiply it."""
        require(name not in self.used, f"a second use of {name}")
        self.used.add(name)
        return self.source.outline(name) if self.headers_only else self.source.array(name)

    def measure(self, dimension: str, size: int) -> None:
        """Require a dimension to have the same size wherever it appears."""
        require(self.sizes.setdefault(dimension, size) == size, f"the size of {dimension!r}")


class Field(Protocol):
    """A type in the schema."""

    def encode(self, value: Any, arrays: Arrays) -> Any:
        """The value as JSON."""

    def decode(self, data: Any, reading: Reading) -> Any:
        """The value that some JSON stands for, if it is valid."""


@dataclass(frozen=True)
class Scalar:
    """Text, a flag or a number. JSON has no NaN or infinity, so those are written as text."""

    types: tuple[type, ...]
    valid: Callable[[Any], bool] = lambda value: True

    def encode(self, value: Any, arrays: Arrays) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        return repr(value) if type(value) is float and not math.isfinite(value) else value

    def decode(self, data: Any, reading: Reading) -> Any:
        value = float(data) if float in self.types and data in ("nan", "inf", "-inf") else data
        require(type(value) in self.types, f"the type of {value!r:.40}")
        exact = type(value) is not int or abs(value) <= 2**53  # as a float
        require(exact and self.valid(value), f"the value {value!r:.40}")
        return value


def one_of(*words: str) -> Scalar:
    """One of a few words."""
    return Scalar((str,), words.__contains__)


class Value:
    """A user's own value, of any type that can be stored."""

    def encode(self, value: Any, arrays: Arrays) -> Any:
        return encoded(value, arrays)

    def decode(self, data: Any, reading: Reading) -> Any:
        return None if reading.headers_only else decoded(data, reading.array)


class Numbers:
    """An array with named dimensions, or with None for one that is checked elsewhere."""

    def __init__(self, *shape: str | None, kinds: str = "f", finite: bool = True) -> None:
        self.shape, self.kinds, self.finite = shape, kinds, finite

    def encode(self, value: Any, arrays: Arrays) -> Any:
        return archive.add(arrays, np.asarray(value))

    def decode(self, data: Any, reading: Reading) -> Any:
        array = reading.array(data)
        kind = array.dtype.kind
        require(kind in self.kinds and (kind != "f" or array.itemsize == 8), f"the type of {data}")
        require(array.ndim == len(self.shape), f"the shape of {data}")
        for dimension, size in zip(self.shape, array.shape):
            if dimension:
                reading.measure(dimension, size)
        if self.finite and not reading.headers_only:
            require(np.isfinite(array).all(), f"the numbers in {data}")
        return array


@dataclass(frozen=True)
class ListOf:
    """A list, read as a tuple. Its length may be a named dimension."""

    item: Field
    dimension: str | None = None

    def encode(self, value: Any, arrays: Arrays) -> Any:
        return [self.item.encode(item, arrays) for item in value]

    def decode(self, data: Any, reading: Reading) -> Any:
        require(type(data) is list, "a list")
        if self.dimension:
            reading.measure(self.dimension, len(data))
        return tuple(self.item.decode(item, reading) for item in data)


@dataclass(frozen=True)
class ByName:
    """An object whose keys are the user's names."""

    item: Field

    def encode(self, value: Any, arrays: Arrays) -> Any:
        return {name: self.item.encode(item, arrays) for name, item in value.items()}

    def decode(self, data: Any, reading: Reading) -> Any:
        require(type(data) is dict, "an object")
        return {name: self.item.decode(item, reading) for name, item in data.items()}


@dataclass(frozen=True)
class Maybe:
    """A value or null. In a record, null is left out, so a new field spoils no other file."""

    item: Field

    def encode(self, value: Any, arrays: Arrays) -> Any:
        return None if value is None else self.item.encode(value, arrays)

    def decode(self, data: Any, reading: Reading) -> Any:
        return None if data is None else self.item.decode(data, reading)


class Record:
    """An object with fixed fields, written from a dict or from attributes, and read as a dict.

    An unknown field is refused, since to ignore it might give a wrong figure.
    """

    def __init__(self, **fields: Field) -> None:
        self.fields = fields

    def encode(self, value: Any, arrays: Arrays) -> Any:
        data = {}
        for name, kind in self.fields.items():
            item = value.get(name) if isinstance(value, Mapping) else getattr(value, name)
            if item is not None or not isinstance(kind, Maybe):
                data[name] = kind.encode(item, arrays)
        return data

    def decode(self, data: Any, reading: Reading) -> Any:
        require(type(data) is dict and data.keys() <= self.fields.keys(), "a record's fields")
        return {name: kind.decode(data.get(name), reading) for name, kind in self.fields.items()}
