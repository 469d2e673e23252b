"""The types that the schema is made of. Each writes itself as JSON, and checks what it reads."""

from __future__ import annotations

import datetime
import math
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd

from esl_linear._saving import archive
from esl_linear._saving.archive import Archive, Arrays, Json
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# Three numbers could stand for gigabytes, so a longer range is written out as an array.
_MAX_RANGE = 100_000


def _decode_range(parts: Json) -> range:
    """Return the range of [start, stop, step], or raise if it is too long."""
    if (numbers := range(*parts))[_MAX_RANGE:]:
        raise ValueError("a range is too long")
    return numbers


def _decode_series(parts: Json) -> pd.Series:
    """Return the Series of [values, labels]."""
    values, labels = parts
    return pd.Series(values, labels)


def _decode_objects(items: list[object]) -> Array:
    """Return an array of objects. A tuple stays one item, where NumPy would make it a row."""
    if any(isinstance(item, tuple) for item in items):
        return np.fromiter(items, object, len(items))
    return np.array(items, object)


def zone_name(zone: str | datetime.tzinfo) -> str:
    """Return a name by which pandas finds a time zone again."""
    if isinstance(zone, str):
        return zone
    name: str | None = getattr(zone, "key", getattr(zone, "zone", None))  # zoneinfo's, or pytz's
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


def _sorted_items(items: Iterable[object]) -> list[object]:
    """Return a set's items in an order that is the same in every process."""
    return sorted(items, key=repr)


# A value that JSON lacks is {tag: parts}. Each entry has a type, its parts, and the way back.
TAGS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "scalar": (np.generic, np.asarray, lambda array: array[()]),
    "float": (float, repr, float),
    "tuple": (tuple, list, tuple),
    "dict": (dict, lambda d: [list(item) for item in d.items()], dict),
    "set": (set, _sorted_items, set),
    "frozenset": (frozenset, _sorted_items, frozenset),
    "range": (range, lambda r: [r.start, r.stop, r.step], _decode_range),
    "objects": (np.ndarray, np.ndarray.tolist, _decode_objects),
    "series": (pd.Series, lambda s: [s.to_numpy(), s.index.tolist()], _decode_series),
    "timestamp": (datetime.datetime, lambda time: time.isoformat(), pd.Timestamp),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "timedelta": (datetime.timedelta, lambda span: pd.Timedelta(span).value, pd.Timedelta),
}


def is_plain(value: object) -> bool:
    """Return whether a user's value can be stored in a file."""
    try:
        encode_value(value, {})
    except (EslLinearError, RecursionError):
        return False
    return True


def encode_value(value: Any, arrays: Arrays) -> Json:
    """Return a user's value as JSON. Its arrays are added to ``arrays``."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [encode_value(item, arrays) for item in value]
    if kind is range and value[_MAX_RANGE:]:
        return encode_value(np.arange(value.start, value.stop, value.step), arrays)
    if kind is np.ndarray and not value.dtype.hasobject:
        return {"array": archive.add(arrays, value)}
    # A defaultdict, a masked array or a named tuple would come back acting otherwise.
    if kind in (dict, OrderedDict, np.ndarray) or not (
        isinstance(value, dict | np.ndarray) or hasattr(kind, "_fields")
    ):
        for tag, (base, parts, _) in TAGS.items():
            if isinstance(value, base):
                return {tag: encode_value(parts(value), arrays)}
    raise EslLinearError(
        f"The formula depends on a {kind.__name__}, which cannot be saved. "
        "Compute that term as a column, and fit again."
    )


def decode_value(value: Json, array: Callable[[str], Array]) -> Any:
    """Return the value that some JSON stands for. ``array`` reads a member of the archive."""
    if isinstance(value, list):
        return [decode_value(item, array) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, parts),) = value.items()
    return array(parts) if tag == "array" else TAGS[tag][2](decode_value(parts, array))


def require(condition: object, what: str) -> None:
    """Refuse the file unless the condition holds. ``what`` names the damaged part."""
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
        """Return a member. Each may be used once, or a short index could multiply its size."""
        require(name not in self.used, f"a second use of {name}")
        self.used.add(name)
        return self.source.outline(name) if self.headers_only else self.source.array(name)

    def measure(self, dimension: str, size: int) -> None:
        """Require a dimension to have the same size wherever it appears."""
        require(self.sizes.setdefault(dimension, size) == size, f"the size of {dimension!r}")


class Field(Protocol):
    """A type in the schema."""

    def encode(self, value: Any, arrays: Arrays) -> Json:
        """Return the value as JSON, and add its arrays to ``arrays``."""

    def decode(self, data: Json, reading: Reading) -> Any:
        """Return the value that some JSON stands for, or raise if it is invalid."""


@dataclass(frozen=True)
class Scalar:
    """Text, a flag or a number. JSON has no NaN or infinity, so those are written as text."""

    types: tuple[type, ...]
    valid: Callable[[Any], bool] = lambda value: True

    def encode(self, value: Any, arrays: Arrays) -> Json:
        """Return the value as a plain Python scalar, or as text if it is not finite."""
        value = value.item() if isinstance(value, np.generic) else value
        return repr(value) if type(value) is float and not math.isfinite(value) else value

    def decode(self, data: Json, reading: Reading) -> Any:
        """Return the scalar, after checking its type and value."""
        value = float(data) if float in self.types and data in ("nan", "inf", "-inf") else data
        require(type(value) in self.types, f"the type of {value!r:.40}")
        exact = type(value) is not int or abs(value) <= 2**53  # as a float
        require(exact and self.valid(value), f"the value {value!r:.40}")
        return value


def one_of(*words: str) -> Scalar:
    """Return the type of a field that holds one of these words."""
    return Scalar((str,), words.__contains__)


class Value:
    """A user's own value, of any type that can be stored."""

    def encode(self, value: Any, arrays: Arrays) -> Json:
        """Return the value as JSON, with a tag if JSON lacks its type."""
        return encode_value(value, arrays)

    def decode(self, data: Json, reading: Reading) -> Any:
        """Return the value, or None on the pass that only checks shapes."""
        return None if reading.headers_only else decode_value(data, reading.array)


class Numbers:
    """An array with named dimensions, or with None for one that is checked elsewhere."""

    def __init__(self, *shape: str | None, kinds: str = "f", finite: bool = True) -> None:
        self.shape = shape
        self.kinds = kinds
        self.finite = finite

    def encode(self, value: Any, arrays: Arrays) -> Json:
        """Add the array to the archive, and return the name of its member."""
        return archive.add(arrays, np.asarray(value))

    def decode(self, data: Json, reading: Reading) -> Any:
        """Return the named array, after checking its type, shape and values."""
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

    def encode(self, value: Any, arrays: Arrays) -> Json:
        """Return a list of the encoded items."""
        return [self.item.encode(item, arrays) for item in value]

    def decode(self, data: Json, reading: Reading) -> Any:
        """Return a tuple of the decoded items."""
        require(type(data) is list, "a list")
        if self.dimension:
            reading.measure(self.dimension, len(data))
        return tuple(self.item.decode(item, reading) for item in data)


@dataclass(frozen=True)
class ByName:
    """An object whose keys are the user's names."""

    item: Field

    def encode(self, value: Any, arrays: Arrays) -> Json:
        """Return a dict of the encoded items."""
        return {name: self.item.encode(item, arrays) for name, item in value.items()}

    def decode(self, data: Json, reading: Reading) -> Any:
        """Return a dict of the decoded items."""
        require(type(data) is dict, "an object")
        return {name: self.item.decode(item, reading) for name, item in data.items()}


@dataclass(frozen=True)
class Maybe:
    """A value or null. In a record, null is left out, so a new field spoils no other file."""

    item: Field

    def encode(self, value: Any, arrays: Arrays) -> Json:
        """Return the encoded item, or None."""
        return None if value is None else self.item.encode(value, arrays)

    def decode(self, data: Json, reading: Reading) -> Any:
        """Return the decoded item, or None."""
        return None if data is None else self.item.decode(data, reading)


class Record:
    """An object with fixed fields, written from a dict or from attributes, and read as a dict.

    An unknown field is refused, since to ignore it might give a wrong figure.
    """

    def __init__(self, **fields: Field) -> None:
        self.fields = fields

    def encode(self, value: Any, arrays: Arrays) -> Json:
        """Return a dict of the encoded fields, without optional ones that are None."""
        data = {}
        for name, kind in self.fields.items():
            item = value.get(name) if isinstance(value, Mapping) else getattr(value, name)
            if item is not None or not isinstance(kind, Maybe):
                data[name] = kind.encode(item, arrays)
        return data

    def decode(self, data: Json, reading: Reading) -> Any:
        """Return a dict of every decoded field."""
        require(type(data) is dict and data.keys() <= self.fields.keys(), "a record's fields")
        return {name: kind.decode(data.get(name), reading) for name, kind in self.fields.items()}
