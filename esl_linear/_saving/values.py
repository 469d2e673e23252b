"""A user's values as JSON: a formula's constants, levels, and what transforms have learned."""

from __future__ import annotations

import datetime
import math
import re
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._saving import archive
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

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
