"""Time and units: which row lies some periods away from which."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import counted, quoted
from esl_linear._formula.expressions.identifiers import (
    Identifiers,
    clash,
    concatenate_identifiers,
    identifiers,
    positions,
    recode,
    refuse_misread,
    remedy_for,
)
from esl_linear._formula.expressions.periods import (
    INSTANTS,
    MONTHS,
    NUMBERS,
    Spacing,
    as_text,
    packs_dates,
    refuse_alphabetical,
    spacing_of,
    spacing_of_categories,
    spacing_within_units,
)
from esl_linear._formula.expressions.values import mask_of, plain
from esl_linear._formula.syntax import spelling
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_DENSE = 8  # up to this many cells for each row, units × periods is a table and not a hash


@dataclass(frozen=True)
class Clock:
    """The columns of ``time=`` and ``unit=``, and the length of a period."""

    time: str
    unit: str | None = None
    spacing: Spacing | None = None  # unknown for chunks, and in a file of format 3
    step: int = 0  # all that such a file says of a period: a number, or months

    @property
    def columns(self) -> list[str]:
        """Those of the two that are given."""
        return [self.time] if self.unit is None else [self.unit, self.time]

    @property
    def period_note(self) -> str:
        """The sentence that tells the user how long a period was taken to be; or "" if unknown."""
        return f"One period of {self.time} is {self.spacing.length}." if self.spacing else ""

    def sort(self, times: pd.Index) -> Array:
        """What puts some distinct times in order."""
        if self.spacing and self.spacing.categories:
            return np.argsort(self.spacing.measure(self.time, times))
        return times.argsort()

    def describe_sequence(self, times: pd.Index) -> str:
        """In brackets, how far apart some sorted times are, for a method that goes by order."""
        spacing = self.spacing if self.spacing and self.spacing.categories else spacing_of(times)
        if packs_dates(times, spacing.step):
            return " (each time in the data is one period)"
        gaps = np.diff(spacing.measure(self.time, times)) > (spacing.step or np.inf)
        closed = f"; {counted(int(gaps.sum()), 'gap')} closed up" if gaps.any() else ""
        return f" (a period is {spacing.length}{closed})"


def time_values(column: pd.Series) -> pd.Series:
    """Times in pandas' own types. Only a Categorical that is ordered stays one."""
    column = plain(column)
    if column.dtype == object and pd.api.types.infer_dtype(column) == "time":
        return pd.to_timedelta(column.map(str, na_action="ignore"))  # since midnight
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.cat.ordered:
        values = pd.Series(column.cat.categories).array.take(
            column.cat.codes.to_numpy(), allow_fill=True
        )
        return plain(pd.Series(values, column.index, name=column.name))
    return column


def read_times(name: str, column: pd.Series) -> Identifiers:
    """A column of times as codes into its values, which are in order of time.

    The labels of an ordered Categorical are all its categories, and are marked as declared.
    """
    times = identifiers(name, time_values(column))
    labels = times.labels
    if times.declared:
        refuse_alphabetical(name, labels)
    if times.declared or not len(labels):
        return times
    if isinstance(labels, pd.IntervalIndex) or all(map(_is_tuple_of_numbers, labels)):
        return replace(times, declared=True)  # they have an order, but no spacing
    if labels.dtype.kind not in "iufMm" and not isinstance(labels, pd.PeriodIndex):
        held = "text" if labels.inferred_type == "string" else "labels"
        raise EslLinearError(
            f"time={name!r} holds {held}, such as {quoted(labels[0])}, with no order in time. "
            "Convert it with pd.to_datetime, or give the order with "
            "pd.Categorical(column, periods, ordered=True), or in polars with an Enum."
        )
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise EslLinearError(f"time={name!r} has an infinite value. Correct or drop those rows.")
    if isinstance(labels, pd.DatetimeIndex) and _were_numbers(labels):
        raise EslLinearError(
            f"time={name!r} lies within the first seconds of 1970, because pd.to_datetime reads "
            f"a number such as {labels.asi8[0]} as nanoseconds. Give it the column.astype(str) "
            "and a format=, such as '%Y' or '%Y%m%d'. For Unix times, give unit='s'."
        )
    return times


def _were_numbers(dates: pd.DatetimeIndex) -> bool:
    """Return whether dates are what pandas makes of years, packed dates or Unix seconds."""
    if dates.unit != "ns" or not dates.nanosecond.any():
        return False
    return bool(np.abs(dates.asi8).max() < 10**10)


def _is_tuple_of_numbers(label: object) -> bool:
    """Return whether a label is a tuple such as (year, quarter)."""
    return isinstance(label, tuple) and all(map(pd.api.types.is_number, label))


@dataclass
class Timeline:
    """The unit and the time of each row of a frame. A row that lacks one has no neighbours."""

    clock: Clock
    times: Identifiers  # its labels are those that occur, in order of time
    units: Identifiers | None
    categories: pd.Index | None  # all those of an ordered Categorical
    measured: bool = False  # the times' labels are places on the spacing's scale already

    @classmethod
    def of(cls, clock: Clock, frame: Any) -> Timeline:
        """The frame's timeline, which it keeps."""
        if frame.timeline is None:
            column = frame.column(clock.time)
            if clock.spacing and clock.spacing.categories:
                column = _in_fitted_order(clock.time, clock.spacing, column)
            times = read_times(clock.time, column)
            units = identifiers(clock.unit, frame.column(clock.unit)) if clock.unit else None
            if clock.unit and units:
                refuse_misread(clock.unit, units)
            categories = times.labels if times.declared else None
            frame.timeline = cls(clock, times.occurring(), units, categories)
        frame.timeline.clock = clock  # whose spacing may have been learned since
        return frame.timeline

    @cached_property
    def cells(self) -> Array:
        """Each row's place in a table of units by distinct times, with a last column for none."""
        width = len(self.times.labels) + 1
        cells = self.times.codes.astype(np.intp)
        if self.units is not None:
            cells += np.multiply(self.units.codes, width, dtype=np.intp)
        for column in (self.times, self.units):
            if column is not None and column.missing is not None:
                cells[column.missing] = -1
        return cells

    @cached_property
    def _rows(self) -> Any:
        """A lookup from each (unit, time) cell to its row.

        It is an array with −1 for an empty cell, or a pandas Index if most cells are empty.
        """
        cells = self.cells
        units = 1 if self.units is None else len(self.units.labels)
        if (size := units * (len(self.times.labels) + 1)) > _DENSE * len(cells):
            return pd.Index(np.where(cells < 0, -2 - np.arange(len(cells)), cells))
        table = np.full(size, -1, np.int32)
        table[cells] = np.arange(len(cells), dtype=np.int32)
        table[-1] = -1
        return table

    @cached_property
    def _has_repeats(self) -> bool:
        """Whether two rows have the same unit and time."""
        if isinstance(self._rows, pd.Index):
            return not self._rows.is_unique
        return bool(np.count_nonzero(self._rows >= 0) < np.count_nonzero(self.cells >= 0))

    def refuse_repeats(self) -> None:
        """Raise if two rows have the same unit and time."""
        if not self._has_repeats:
            return
        known = self.cells >= 0
        row = int(np.argmax(pd.Series(self.cells).duplicated().to_numpy() & known))
        columns = [self.times] if self.units is None else [self.units, self.times]
        pair = " and ".join(
            f"{name} = {quoted(column.labels[column.codes[row]])}"
            for name, column in zip(self.clock.columns, columns)
        )
        remedy = (
            "If the data follow several people, firms or countries, name the unit= too, as in "
            "unit='country'"
        )
        if self.units:
            remedy = "Drop or average the repeats, or give a finer time=, such as the month"
        raise EslLinearError(f"Several rows have {pair}. {remedy}.")

    def learn_spacing(self) -> Spacing:
        """The length of a period in these rows."""
        if self.categories is not None:
            return spacing_of_categories(as_text(self.categories))
        spacing = spacing_of(self.times.labels)
        if spacing.scale != MONTHS or self.units is None:
            return spacing
        cells = np.unique(self.cells[self.cells >= 0])
        units, times = np.divmod(cells, len(self.times.labels) + 1)
        months = spacing.measure(self.clock.time, self.times.labels)[times]
        return spacing_within_units(spacing, np.diff(months)[np.diff(units) == 0])

    @property
    def spacing(self) -> Spacing:
        """The model's length of a period. If it has none on record, these rows give it."""
        if self.clock.spacing is not None:
            return self.clock.spacing
        spacing = self.learn_spacing()
        if self.clock.step and spacing.scale in (NUMBERS, MONTHS):
            return replace(spacing, step=self.clock.step)
        return spacing

    def _positions(self) -> tuple[Array, int]:
        """A position for each distinct time, and how many positions make a period."""
        spacing = self.spacing
        return spacing.positions(self._places(spacing)), spacing.step or 1

    def _places(self, spacing: Spacing) -> Array:
        """Where each distinct time lies on a spacing's scale."""
        if self.measured:
            return self.times.labels.to_numpy()
        return spacing.places(self.clock.time, self.times.labels, self.categories)

    def _refuse_unknown_zone(self, others: pd.Index, subject: str) -> None:
        """Raise if times of day must be matched with ours, and only one side has a time zone."""
        ours = self.times.labels
        if not (isinstance(ours, pd.DatetimeIndex) and isinstance(others, pd.DatetimeIndex)):
            return
        if self.spacing.scale != INSTANTS or others.empty:
            return
        if ours.tz and not others.tz:
            raise EslLinearError(
                f"{subject} has no time zone, but the model's times are in {ours.tz}. Give it "
                f"its zone, as with .dt.tz_localize({str(ours.tz)!r})."
            )
        if others.tz and not ours.tz:
            raise EslLinearError(
                f"{subject} is in the time zone {others.tz}, but the model's times have none. If "
                "they are on the same clock, remove the zone with .dt.tz_localize(None)."
            )

    def followed_by(self, new: Timeline) -> tuple[Timeline, Array]:
        """The timeline of these rows and then some new ones; and the row that each replaces, or −1.

        A row is replaced by a new one of the same unit and time, and then has no neighbours.
        """
        new.refuse_repeats()
        self._refuse_unknown_zone(new.times.labels, f"The new {self.clock.time!r}")
        if (zone := _zone_of(self.times.labels)) and _zone_of(new.times.labels):
            # Days and months are those of the fitted rows' calendar.
            labels = pd.DatetimeIndex(new.times.labels).tz_convert(zone)
            new = replace(new, times=replace(new.times, labels=labels))
        spacing = self.spacing
        nrows = len(self.cells)
        parts = [
            Identifiers(line.times.codes, pd.Index(line._places(spacing))) for line in (self, new)
        ]
        times = concatenate_identifiers(self.clock.time, parts)
        units = None
        if self.units is not None and new.units is not None:
            units = _units_of_both(str(self.clock.unit), self.units, new.units)
        times = replace(times, missing=mask_of(times.codes < 0))
        both = Timeline(replace(self.clock, spacing=spacing), times, units, None, measured=True)
        cells = both.cells
        known = np.flatnonzero(cells[:nrows] >= 0)
        replaced = np.append(known, -1)[pd.Index(cells[known]).get_indexer(pd.Index(cells[nrows:]))]
        cells[replaced[replaced >= 0]] = -1
        return both, replaced

    def periods(self) -> Array:
        """The number of each distinct time's period, from 0. A gap skips numbers."""
        places, step = self._positions()
        return (places - places[:1]) // step

    def periods_of(self, column: pd.Series, name: str) -> Array:
        """Another column of times as numbers of periods, with NaN where it is missing.

        A time between two periods gets a fraction, and one outside the data lies beyond the ends.
        """
        spacing = self.spacing
        other = identifiers(name, time_values(column)).occurring()
        self._refuse_unknown_zone(other.labels, repr(name))
        ours = spacing.measure(self.clock.time, self.times.labels, self.categories)
        theirs = spacing.measure(name, other.labels)
        periods = self.periods()
        before = np.minimum(theirs - ours[0], 0)
        after = np.maximum(theirs - ours[-1], 0)
        step = spacing.step or (spacing.gaps[0] if spacing.gaps else 1)
        found = np.interp(theirs - ours[0], ours - ours[0], periods) + (before + after) / step
        return np.append(found, np.nan)[other.codes]

    def rows_before(self, count: int) -> Array:
        """For each row, the row of its unit that is ``count`` periods earlier, or −1."""
        self.refuse_repeats()
        if not len(self.times.labels):
            return np.full(len(self.cells), -1)
        periods, step = self._positions()
        earlier = pd.Index(periods).get_indexer(pd.Index(periods - count * step))
        moves = np.where(earlier < 0, len(periods), earlier) - np.arange(len(periods))
        cells = self.cells + np.append(moves, 0).take(self.times.codes)
        cells[self.cells < 0] = -1
        rows = self._rows
        return rows.take(cells) if isinstance(rows, np.ndarray) else rows.get_indexer(cells)

    def order(self, rows: Array | slice) -> Array:
        """What sorts these rows by unit, and then by time."""
        return np.argsort(self.cells[rows], kind="stable")


def _zone_of(times: pd.Index) -> tzinfo | None:
    """Return the time zone of some times, or None if they have none."""
    return times.tz if isinstance(times, pd.DatetimeIndex) else None


def _units_of_both(name: str, fitted: Identifiers, new: Identifiers) -> Identifiers:
    """The units of the fitted rows and then of some new rows, with one code for each unit."""
    new = new.occurring()
    if kinds := clash(fitted.labels, new.labels):
        raise EslLinearError(
            f"unit={name!r} held {kinds[0]} in the fitted rows, but holds {kinds[1]} in the new "
            f"ones. {remedy_for(kinds)}"
        )
    places = positions(fitted.labels, new.labels)
    unseen = places < 0
    places[unseen] = len(fitted.labels) + np.arange(np.count_nonzero(unseen))
    codes = np.concatenate([fitted.codes, recode(new.codes, places)])
    return Identifiers(codes, fitted.labels.append(new.labels[unseen]), mask_of(codes < 0))


def _in_fitted_order(name: str, spacing: Spacing, column: pd.Series) -> pd.Series:
    """New times as an ordered Categorical, in the order that the fitted ones declared."""
    column = time_values(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        if set(as_text(categories)) - set(spacing.categories or ()):
            return column  # it continues the fitted periods
    times = identifiers(name, column).occurring()
    places = np.append(spacing.measure(name, times.labels), -1)
    if isinstance(column.dtype, pd.CategoricalDtype) and (np.diff(places[:-1]) > 0).all():
        return column
    dtype = pd.CategoricalDtype(list(spacing.categories or ()), ordered=True)
    return pd.Series(pd.Categorical.from_codes(places[times.codes], dtype=dtype))


def lag(x: Any, k: int = 1) -> int:
    """x, k periods earlier in the same unit. The evaluator moves it by the count given here."""
    if not isinstance(k, int | np.integer):
        raise EslLinearError("k must be a whole number, or at the top of a term a range of them")
    return int(k)


def lead(x: Any, k: int = 1) -> int:
    """x, k periods later."""
    return -lag(x, k)


def diff(x: Any, k: int = 1) -> int:
    """x less its lag."""
    return lag(x, k)


MOVES = {"lag": lag, "lead": lead, "diff": diff}


def lagged_name(column: str, count: int) -> str:
    """What a column is called ``count`` periods earlier, such as ``lag(x)`` or ``lead(x, 2)``."""
    if not count:
        return column
    periods = "" if abs(count) == 1 else f", {abs(count)}"
    return f"{'lag' if count > 0 else 'lead'}({spelling(column)}{periods})"


def with_explicit_lags(code: str) -> str:
    """An expression in which ``lag(x)`` and ``lag(x, k=1)`` are spelt ``lag(x, 1)``."""
    if not any(f"{name}(" in code for name in MOVES):
        return code
    try:
        tree = ast.parse(code, mode="eval")
    except SyntaxError:  # a name, with a column in backticks
        return code
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id=name), args=[_], keywords=[]) if name in MOVES:
                node.args.append(ast.Constant(1))
            case ast.Call(func=ast.Name(id=name), args=[_], keywords=[ast.keyword(arg="k")]) if (
                name in MOVES
            ):
                node.args.append(node.keywords.pop().value)
    return ast.unparse(tree)
