"""What the data's own columns hold in the rows used: the levels, or the mean and the range."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._expressions.compute import Columns, Recipe
from esl_linear._expressions.levels import MAX_LEVELS
from esl_linear._expressions.values import Labelled, Labels, Numbers, classify, plain
from esl_linear._types import Array

_MICROSECONDS = 86_400e6  # in a day
_MOST_FEW = 10
_NANOSECOND_DAYS = 100_000  # nanoseconds count a little further than this from 1970


@dataclass(frozen=True)
class Predictor:
    """One column that the terms read. Dates and durations are in days."""

    kind: str  # "number", "date", "duration" or "label"
    levels: tuple[Any, ...] | None = None  # None for a number, and past the limit on levels
    categories: tuple[Any, ...] | None = None  # of a Categorical, with any that are unused
    count: int = 0  # of the values that are not missing
    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    binary: bool = False  # every value is 0 or 1
    zone: Any = None  # of dates: a tzinfo, or its name
    few: tuple[float, ...] | None = None  # a number's distinct values, if there are only a few
    explained: bool = False  # by the absorbed factors, though it has no term of its own

    def __add__(self, other: Predictor) -> Predictor:
        if not (self.count and other.count):  # a blank chunk does not show the column's type
            known, blank = (self, other) if self.count else (other, self)
            return replace(known, levels=_union(known.levels, blank.levels or ()))
        count = self.count + other.count
        return replace(
            self,
            levels=_union(self.levels, other.levels),
            categories=self.categories if self.categories == other.categories else None,
            count=count,
            mean=self.mean + (other.mean - self.mean) * other.count / count,
            low=min(self.low, other.low),
            high=max(self.high, other.high),
            binary=self.binary and other.binary,
            few=self.few and other.few and _few(np.array(self.few + other.few)),
        )

    @property
    def values(self) -> tuple[Any, ...] | None:
        """What a table of means goes through by default: the levels, or 0 and 1."""
        return (
            (0, 1) if self.levels is None and self.binary and self.low < self.high else self.levels
        )

    def series(self, values: Any) -> pd.Series:
        """Levels, times, or numbers that stand for times, as a column of the data's type."""
        if self.categories is not None:
            return pd.Series(pd.Categorical(list(values), list(self.categories), ordered=True))
        column = pd.Series(values if isinstance(values, np.ndarray) else list(values), copy=False)
        if self.kind in ("number", "label"):
            return column
        if column.dtype.kind in "iuf":
            column = _from_days(column.to_numpy(float), self.kind)
        if self.kind == "duration" or self.zone is None:
            return column
        return pd.to_datetime(column, utc=True).dt.tz_convert(self.zone)

    def as_floats(self, values: Any) -> Array:
        """Values of a numeric column as floats, with dates and durations in days."""
        numbers = classify(self.series(values))
        assert isinstance(numbers, Numbers)
        return numbers.data.astype(float)


def _from_days(days: Array, kind: str) -> pd.Series:
    """Durations, or dates in UTC. A date in days is too coarse to hold its nanoseconds."""
    fits = np.fmax.reduce(np.abs(days), initial=0) < _NANOSECOND_DAYS
    if kind == "duration" and fits:
        return pd.Series(np.round(days * _MICROSECONDS * 1000).astype("timedelta64[ns]"))
    ticks = np.round(days * _MICROSECONDS).astype("timedelta64[us]")
    column = pd.Series(ticks if kind == "duration" else np.datetime64(0, "us") + ticks)
    return column.dt.as_unit("ns") if fits else column


def _few(x: Array) -> tuple[float, ...] | None:
    """The distinct values in order, or None if there are many."""
    if len(np.unique(x[:1000])) > _MOST_FEW:  # most columns show it at once
        return None
    distinct = np.sort(pd.unique(x))
    return tuple(distinct.tolist()) if len(distinct) <= _MOST_FEW else None


def _union(a: tuple[Any, ...] | None, b: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    levels = None if a is None or b is None else tuple(dict.fromkeys(a + b))
    return None if levels is None or len(levels) > MAX_LEVELS else levels


def describe(
    recipe: Recipe,
    frame: Columns,
    rows: Array | None,
    factors: Iterable[str],
    repeats: Array | None = None,
) -> dict[str, Predictor]:
    """The columns in some rows. Those that the variables ``factors`` read have levels."""
    labelled = set(recipe.predictors_of(recipe.formula.variables[name] for name in factors))
    columns = recipe.predictors
    return {name: _described(frame.column(name), rows, name, labelled, repeats) for name in columns}


def _described(
    column: pd.Series,
    rows: Array | None,
    name: str,
    labelled: Collection[str],
    repeats: Array | None,
) -> Predictor:
    column = column if rows is None else column.iloc[rows]
    try:
        values = classify(column)
    except (ValueError, TypeError, OverflowError):  # lists or the like, which a function reads
        return Predictor("label")
    if isinstance(values, Labels):
        count = int(np.sum((values.codes >= 0) * (1 if repeats is None else repeats)))
        categories = None if values.order is None else tuple(values.order)
        return Predictor("label", _levels(values), categories, count)
    levels = _levels(classify(Labelled(column))) if name in labelled else None
    zone = getattr(plain(column).dtype, "tz", None) if values.kind == "date" else None
    return replace(_summarised(values, repeats), levels=levels, zone=zone)


def _levels(labels: Any) -> tuple[Any, ...] | None:
    """The labels that occur, and None for a gap, which a term may fill."""
    counts = np.bincount(labels.codes.astype(np.intp) + 1)
    if len(present := np.flatnonzero(counts[1:])) > MAX_LEVELS:
        return None
    return tuple(labels.labels[j] for j in present) + (None,) * bool(counts[0])


def _summarised(values: Numbers, repeats: Array | None) -> Predictor:
    x = values.data if values.missing is None else values.data[~values.missing]
    if not len(x):
        return Predictor(values.kind)
    low, high = float(x.min()), float(x.max())
    few = _few(x) if values.kind == "number" else None
    binary = few is not None and {*few} <= {0, 1}
    with np.errstate(all="ignore"):
        if repeats is None:
            count, mean = len(x), float(x.mean(dtype=float))
        else:
            repeats = repeats if values.missing is None else repeats[~values.missing]
            count, mean = int(repeats.sum()), float(np.average(x, weights=repeats))
    return Predictor(values.kind, None, None, count, mean, low, high, binary, few=few)
