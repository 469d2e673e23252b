"""What one pass over the rows learns about the variables. The statistics of chunks merge into
those of the whole.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from esl_linear._absorption.within import AbsorbedFactor
from esl_linear._checks import counted
from esl_linear._formula.design.absorbed import Tally
from esl_linear._formula.expressions.compute import Columns, Computed, Recipe
from esl_linear._formula.expressions.levels import MAX_LEVELS, Label, describe_labels, describe_text
from esl_linear._formula.expressions.operations import SAME_UNIT, TICKS
from esl_linear._formula.expressions.transforms import State, Transform
from esl_linear._formula.expressions.values import Labelled, Labels, Numbers, classify, plain
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# What the data's own columns hold in the rows used: the levels, or the mean and the range.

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
            return replace(known, levels=_union_of_levels(known.levels, blank.levels or ()))
        count = self.count + other.count
        return replace(
            self,
            levels=_union_of_levels(self.levels, other.levels),
            categories=self.categories if self.categories == other.categories else None,
            count=count,
            mean=self.mean + (other.mean - self.mean) * other.count / count,
            low=min(self.low, other.low),
            high=max(self.high, other.high),
            binary=self.binary and other.binary,
            few=self.few and other.few and _few_distinct_values(np.array(self.few + other.few)),
        )

    @property
    def possible_levels(self) -> tuple[Any, ...] | None:
        """The levels, with both of a boolean's even if only one occurs."""
        is_constant_boolean = self.levels in [(False,), (True,)]
        return (False, True) if is_constant_boolean and self.categories is None else self.levels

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
            column = _times_from_days(column.to_numpy(float), self.kind)
        if self.kind == "duration" or self.zone is None:
            return column
        return pd.to_datetime(column, utc=True).dt.tz_convert(self.zone)

    def as_floats(self, values: Any) -> Array:
        """Values of a numeric column as floats, with dates and durations in days."""
        numbers = classify(self.series(values))
        assert isinstance(numbers, Numbers)
        return numbers.data.astype(float)


def _times_from_days(days: Array, kind: str) -> pd.Series:
    """Durations, or dates in UTC. A date in days is too coarse to hold its nanoseconds."""
    fits = np.fmax.reduce(np.abs(days), initial=0) < _NANOSECOND_DAYS
    if kind == "duration" and fits:
        return pd.Series(np.round(days * _MICROSECONDS * 1000).astype("timedelta64[ns]"))
    ticks = np.round(days * _MICROSECONDS).astype("timedelta64[us]")
    column = pd.Series(ticks if kind == "duration" else np.datetime64(0, "us") + ticks)
    return column.dt.as_unit("ns") if fits else column


def _few_distinct_values(x: Array) -> tuple[float, ...] | None:
    """The distinct values in order, or None if there are many."""
    if len(np.unique(x[:1000])) > _MOST_FEW:  # most columns show it at once
        return None
    distinct = np.sort(pd.unique(x))
    return tuple(distinct.tolist()) if len(distinct) <= _MOST_FEW else None


def _union_of_levels(
    a: tuple[Any, ...] | None, b: tuple[Any, ...] | None
) -> tuple[Any, ...] | None:
    """Return the levels of two chunks together, or None if they are unknown or too many."""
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
    return {
        name: _describe_column(frame.column(name), rows, name, labelled, repeats)
        for name in columns
    }


def _describe_column(
    column: pd.Series,
    rows: Array | None,
    name: str,
    labelled: Collection[str],
    repeats: Array | None,
) -> Predictor:
    """Return what a column holds in some rows. If its name is in ``labelled``, it has levels."""
    column = column if rows is None else column.iloc[rows]
    try:
        values = classify(column)
    except (ValueError, TypeError, OverflowError):  # lists or the like, which a function reads
        return Predictor("label")
    if isinstance(values, Labels):
        count = int(np.sum((values.codes >= 0) * (1 if repeats is None else repeats)))
        categories = None if values.order is None else tuple(values.order)
        return Predictor("label", _levels_present(values), categories, count)
    levels = _levels_present(cast(Labels, classify(Labelled(column)))) if name in labelled else None
    zone = getattr(plain(column).dtype, "tz", None) if values.kind == "date" else None
    return replace(_describe_numbers(values, repeats), levels=levels, zone=zone)


def _levels_present(labels: Labels) -> tuple[Any, ...] | None:
    """The labels that occur, and None for a gap, which a term may fill."""
    counts = np.bincount(labels.codes.astype(np.intp) + 1)
    if len(present := np.flatnonzero(counts[1:])) > MAX_LEVELS:
        return None
    return tuple(labels.labels[j] for j in present) + (None,) * bool(counts[0])


def _describe_numbers(values: Numbers, repeats: Array | None) -> Predictor:
    """Return the count, the mean and the range of the numbers that are not missing."""
    x = values.data if values.missing is None else values.data[~values.missing]
    if not len(x):
        return Predictor(values.kind)
    low = float(x.min())
    high = float(x.max())
    few = _few_distinct_values(x) if values.kind == "number" else None
    binary = few is not None and {*few} <= {0, 1}
    with np.errstate(all="ignore"):
        if repeats is None:
            count = len(x)
            mean = float(x.mean(dtype=float))
        else:
            repeats = repeats if values.missing is None else repeats[~values.missing]
            count = int(repeats.sum())
            mean = float(np.average(x, weights=repeats))
    return Predictor(values.kind, None, None, count, mean, low, high, binary, few=few)


# What one pass over the rows learns. The statistics of chunks merge into those of the whole.

_MOST_NAMED = 5


@dataclass(frozen=True)
class RowCounts:
    """How many rows were used, and why the others were not."""

    total: int = 0
    used: int = 0
    zero_weight: int = 0
    log_weights: float = 0.0  # Σ log w, for the likelihood
    missing: dict[str, int] = field(default_factory=dict)  # by variable
    undefined: dict[str, int] = field(default_factory=dict)  # made missing by the expression
    singletons: int = 0  # dropped for being alone in a level of an absorbed factor
    copies: int = 0  # the sum of the frequency weights of the rows used; 0 if there are none

    def __add__(self, other: RowCounts) -> RowCounts:
        return RowCounts(
            self.total + other.total,
            self.used + other.used,
            self.zero_weight + other.zero_weight,
            self.log_weights + other.log_weights,
            dict(Counter(self.missing) + Counter(other.missing)),
            dict(Counter(self.undefined) + Counter(other.undefined)),
            self.singletons + other.singletons,
            self.copies + other.copies,
        )

    def dropped_notes(self, noun: str = "row", verb: str = "Dropped") -> list[str]:
        """Return a sentence for each reason why rows were dropped, with their number.

        Every printed result takes its account of dropped rows from here. ``noun`` says which rows
        they are, such as "test row", and ``verb`` what became of them.
        """
        notes = []
        if incomplete := self.total - self.used - self.zero_weight - self.singletons:
            worst = sorted(self.missing.items(), key=lambda item: -item[1])
            where = ", ".join(f"{name}: {count:,}" for name, count in worst[:_MOST_NAMED])
            where += ", ..." if len(worst) > _MOST_NAMED else ""
            notes.append(f"{verb} {counted(incomplete, noun)} with missing values ({where}).")
        if self.zero_weight:
            what = "weight or count" if self.copies else "weight"
            notes.append(f"{verb} {counted(self.zero_weight, noun)} of {what} zero.")
        if self.singletons:
            notes.append(
                f"Dropped {counted(self.singletons, 'singleton')}: a row alone in a level of an "
                "absorbed factor says nothing about the coefficients."
            )
        return notes


@dataclass(frozen=True)
class VariableStatistics:
    """What a variable holds on the kept rows."""

    kind: str
    width: int = 1
    counts: Counter[Label] | None = None  # of each label; None for numbers
    order: list[Any] | None = None
    contrast: Any = None
    levels: Any = None
    reads: dict[str, str] = field(default_factory=dict)
    portable: bool = True  # new rows can be computed as the fitted ones were
    dropped: tuple[Any, ...] = ()  # a few labels that only dropped rows have

    @property
    def seen(self) -> Counter[Label]:
        """The counts, with the dropped labels too: one "?" there makes a whole column text."""
        return Counter({**dict.fromkeys(self.dropped, 0), **(self.counts or {})})

    @classmethod
    def of(cls, computed: Computed, rows: Array | None, portable: bool) -> VariableStatistics:
        """The statistics of the kept rows."""
        values = computed.values
        reads = computed.run.reads if computed.run else {}
        if isinstance(values, Numbers):
            width = 1 if values.data.ndim == 1 else values.data.shape[1]
            return cls(values.kind, width, reads=reads, portable=portable)
        assert isinstance(values, Labels)
        codes = values.codes if rows is None else values.codes[rows]
        found = np.bincount(codes, minlength=len(values.labels))
        present = np.flatnonzero(found)[: MAX_LEVELS + 1]  # any more are refused anyway
        counts = Counter(
            dict(zip((values.labels[i] for i in present.tolist()), found[present].tolist()))
        )
        options = (values.order, values.contrast, values.levels)
        dropped = tuple(values.labels[i] for i in np.flatnonzero(found == 0)[:1000].tolist())
        return cls(values.kind, 1, counts, *options, reads, portable, dropped)

    def merge(self, other: VariableStatistics, name: str) -> VariableStatistics:
        """The statistics of two chunks."""
        if other is self is PLAIN_NUMBERS:
            return self
        clash = [c for c, kind in self.reads.items() if other.reads.get(c, kind) != kind]
        if clash and TICKS in self.reads[clash[0]]:
            raise EslLinearError(
                f"In {name}, the chunks count time in different units. {SAME_UNIT}"
            )
        if clash or (self.counts is None, self.width) != (other.counts is None, other.width):
            raise _changing_type_error(clash[0] if clash else name, self.counts or other.counts)
        if self.kind != other.kind and {self.kind, other.kind} != {"text", "declared"}:
            raise _changing_type_error(name, None)
        merged = replace(
            self, reads=self.reads | other.reads, portable=self.portable and other.portable
        )
        if self.counts is None or other.counts is None:
            return merged
        counts = self.counts + other.counts
        kinds = set(map(type, self.counts)) | set(map(type, other.counts))
        if kinds == {int, float}:  # as if the chunks had been concatenated
            counts = Counter({float(cast(float, label)): count for label, count in counts.items()})
        if len(counts) > MAX_LEVELS:
            raise too_many_levels(name, counts)
        order = self.order if self.order == other.order else None
        dropped = tuple(dict.fromkeys(self.dropped + other.dropped))[:1000]
        return replace(merged, counts=counts, order=order, dropped=dropped)


PLAIN_NUMBERS = VariableStatistics("number")  # shared, as there may be very many such columns


def too_many_levels(name: str, counts: Counter[Label]) -> EslLinearError:
    """The error for a factor past the limit on levels."""
    hint = " " + describe_labels(name, counts) if isinstance(next(iter(counts)), str) else ""
    return EslLinearError(
        f"{name} has over {MAX_LEVELS:,} levels, the limit for a factor. "
        f"Make it a fixed effect, as in ols('y ~ x | firm', data), or remove the term.{hint}"
    )


def _changing_type_error(name: str, counts: Counter[Label] | None) -> EslLinearError:
    """Return the error for a column whose type differs between chunks."""
    hint = f" {describe_text(name, counts)}" if counts else ""
    return EslLinearError(
        f"{name!r} has one type in some chunks and another in others. "
        f"Give it one type when reading, for instance with dtype=.{hint}"
    )


Variables = dict[str, VariableStatistics]


@dataclass(frozen=True)
class FrameStatistics:
    """The counts of rows, the variables that are ready, and what transforms learned."""

    rows: RowCounts = field(default_factory=RowCounts)
    variables: Variables = field(default_factory=dict)
    learned: dict[tuple[str, str], tuple[Transform, State]] = field(default_factory=dict)
    frozen: dict[str, dict[str, State]] = field(default_factory=dict)  # x.mean(); never in chunks
    predictors: dict[str, Predictor] = field(default_factory=dict)  # only in chunks
    absorbed: tuple[AbsorbedFactor, ...] = ()
    tally: Tally = field(default_factory=Tally)  # only in chunks, until the levels are known

    def __add__(self, other: FrameStatistics) -> FrameStatistics:
        variables = dict(self.variables)
        learned = dict(self.learned)
        for name, more in other.variables.items():
            variables[name] = variables[name].merge(more, name) if name in variables else more
        for key, (transform, state) in other.learned.items():
            earlier = learned.get(key)
            learned[key] = transform, transform.merge(earlier[1], state) if earlier else state
        both = {
            c: self.predictors[c] + p for c, p in other.predictors.items() if c in self.predictors
        }
        predictors = self.predictors | other.predictors | both
        rows = self.rows + other.rows
        tally = self.tally + other.tally
        return FrameStatistics(rows, variables, learned, {}, predictors, tally=tally)

    def added_to(self, recipe: Recipe) -> Recipe:
        """The recipe with the states that were learned or frozen."""
        states = {name: dict(known) for name, known in recipe.states.items()}
        for name, known in self.frozen.items():
            states.setdefault(name, {}).update(known)
        for (name, key), (_, state) in self.learned.items():
            states.setdefault(name, {})[key] = state
        return replace(recipe, states=states)
