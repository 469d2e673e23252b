"""The types that the schema is made of. Each writes itself as JSON, and checks what it reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from esl_linear._saving import archive, values
from esl_linear._saving.archive import Archive, Arrays
from esl_linear._types import Array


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
        return values.encoded(value, arrays)

    def decode(self, data: Any, reading: Reading) -> Any:
        return None if reading.headers_only else values.decoded(data, reading.array)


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
