"""The cohorts of an event study, read from its ``treated`` or ``adopted`` column."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from esl_linear._checks import counted, listing, quoted
from esl_linear._data.frame import Frame
from esl_linear._data.panel_patterns import NEVER, switch_times
from esl_linear._formula.expressions.clock import Clock, Timeline, time_values
from esl_linear._formula.expressions.identifiers import identifiers
from esl_linear._formula.expressions.values import as_numbers, classify
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_FIRST_YEAR = 1000  # the least time that looks like a year


@dataclass(frozen=True)
class Adoption:
    """The cohorts of a panel. A cohort is the units that adopt in the same period."""

    times: pd.Index  # the distinct times, in order
    periods: Array  # the number of each time's period
    cohorts: pd.Index  # the time at which each treated cohort adopts, in order
    starts: Array  # the number of that period
    period_note: str  # the sentence that says how long a period is
    notes: tuple[str, ...]  # which units are the controls, and which rows were dropped


class AdoptedRows(NamedTuple):
    """The rows that an event study uses, with their cohorts."""

    adoption: Adoption
    rows: Array | None  # their positions in the whole frame; None if all are used
    cells: Array  # for each, cohort × the number of times + time. The controls are the last cohort


class _Dates(NamedTuple):
    """When each unit adopts, as one of the two kinds of column gives it."""

    starts: Array  # the number of each unit's first treated period: inf if never, −inf if always
    labels: dict[float, object]  # the user's own name for a period that may have no rows
    notes: list[str]


class _Panel:
    """All the rows of the data, and those that ``subset=`` picks and that are complete.

    Rows outside the subset are never fitted, but they still show when a unit adopted.
    """

    def __init__(self, frame: Frame, clock: Clock, refuse_missing: bool) -> None:
        self.frame, picked = frame.whole or (frame, None)
        self.clock = clock
        self.timeline = Timeline.of(clock, self.frame)
        assert self.timeline.units is not None
        self.units = self.timeline.units
        self.times = self.timeline.times
        self.periods = self.timeline.periods()
        self.refuse_missing = refuse_missing
        self.picked: Array | None = picked
        self.complete: Array | slice = slice(None)  # picked or not
        self.notes: list[str] = []
        self.drop_missing(str(clock.unit), self.units.missing)
        self.drop_missing(clock.time, self.times.missing)

    @property
    def rows(self) -> Array | slice:
        """An index that takes the picked rows."""
        return slice(None) if self.picked is None else self.picked

    def keep(self, wanted: Array) -> int:
        """Keep the picked rows that a mask over them marks. Return the number that this drops."""
        dropped = len(wanted) - int(np.count_nonzero(wanted))
        if dropped:
            self.picked = np.flatnonzero(wanted) if self.picked is None else self.picked[wanted]
        return dropped

    def drop_missing(self, name: str, missing: Array | None) -> None:
        """Drop and count the rows in which a column is missing."""
        if missing is None:
            return
        self.complete = ~missing if isinstance(self.complete, slice) else self.complete & ~missing
        if self.refuse_missing and missing[self.rows].any():
            first = np.arange(len(missing))[self.rows][missing[self.rows].argmax()]
            raise EslLinearError(
                f"There are missing values in {name}, first in {self.frame.row_name(first)}. "
                "Use missing='drop' to leave those rows out."
            )
        if dropped := self.keep(~missing[self.rows]):
            self.notes.append(f"Dropped {counted(dropped, 'row')} with missing values in {name}.")

    def units_with(self, rows: Array | slice) -> Array:
        """Return whether each unit has any of these rows."""
        found = np.zeros(len(self.units.labels), bool)
        found[self.units.codes[rows]] = True
        return found

    def name_units(self, marked: Array) -> str:
        """Return the count and the first labels of some units, for a message."""
        labels = self.units.labels[marked]
        return f"{counted(len(labels), 'unit')} ({self.clock.unit} {listing(labels, 10)})"


def read_adoption(
    frame: Frame, clock: Clock, column: str, has_dates: bool, refuse_missing: bool
) -> AdoptedRows:
    """Return each unit's cohort, and the rows that can be used.

    The ``column`` holds each unit's period of adoption if it ``has_dates``, and otherwise 0 and 1.
    """
    panel = _Panel(frame, clock, refuse_missing)
    dates = _read_dates(panel, column) if has_dates else _read_indicator(panel, column)
    times = panel.times.codes[panel.rows]
    present = panel.units_with(panel.rows)
    always = present & (dates.starts <= panel.periods[times.min(initial=len(panel.periods) - 1)])
    # A unit that adopts after the last period is a control in every row.
    starts = np.where(dates.starts > panel.periods[times.max(initial=0)], np.inf, dates.starts)
    cohorts = np.unique(starts[present & ~always])
    if len(cohorts) < 2:
        raise EslLinearError(
            "An event study needs units that adopt during the panel, and others that adopt "
            f"later or never. Check {column!r}, or add units that can serve as controls."
        )
    names = dates.labels | dict(zip(panel.periods.tolist(), panel.times.labels))
    notes = [*dates.notes, *panel.notes]
    if always.any():
        dropped = panel.keep(~always[panel.units.codes[panel.rows]])
        notes.append(
            f"Dropped {counted(int(always.sum()), 'unit')} treated throughout "
            f"({counted(dropped, 'row')})."
        )
    controls = "The controls are the units that are never treated."
    if np.isfinite(cohorts[-1]):
        dropped = panel.keep((panel.periods < cohorts[-1])[panel.times.codes[panel.rows]])
        controls = (
            f"Every unit adopts, so the controls are the last cohort, of {names[cohorts[-1]]}. "
            f"Dropped {counted(dropped, 'row')} from that time on."
        )
    first_cell = np.searchsorted(cohorts, starts) * len(panel.periods)
    cells = first_cell[panel.units.codes[panel.rows]] + panel.times.codes[panel.rows]
    cells = cells.astype(np.min_scalar_type(cells.max(initial=0)))  # the model keeps them
    adoption = Adoption(
        times=panel.times.labels,
        periods=panel.periods,
        cohorts=pd.Index([names[start] for start in cohorts[:-1]]),
        starts=cohorts[:-1].astype(np.int64),
        period_note=clock.period_note,
        notes=(controls, *notes),
    )
    return AdoptedRows(adoption, panel.picked, cells)


def _read_dates(panel: _Panel, name: str) -> _Dates:
    """Return when each unit adopts, from a column of times that is missing for never."""
    time = panel.clock.time
    times = panel.times.labels
    dates = identifiers(name, time_values(panel.frame.column(name)))
    units = panel.units.codes[panel.rows]
    codes = dates.codes[panel.rows]
    date_of_unit = np.full(len(panel.units.labels), -1, np.int32)
    date_of_unit[units] = codes
    varying = np.zeros(len(date_of_unit), bool)
    varying[units[date_of_unit[units] != codes]] = True
    if varying.any():
        raise EslLinearError(
            f"adopted={name!r} must be the same in all of a unit's rows, but it varies, or is "
            f"partly missing, in {panel.name_units(varying)}. To use each unit's earliest date, "
            f"replace it with data.groupby({panel.clock.unit!r})[{name!r}].transform('min'). For "
            "a column of 0s and 1s, use treated=."
        )
    used = np.unique(date_of_unit[date_of_unit >= 0])
    labels = dates.labels[used]
    if codes_for_never := _possible_codes_for_never(labels, times):
        code = f"{codes_for_never[0]:g}"
        raise EslLinearError(
            f"adopted={name!r} holds {code}, which is not a value of {time}. If it means never, "
            f"make it missing, with data[{name!r}].replace({code}, np.nan). If it means before "
            "the data begin, use the first time in the data."
        )
    if labels.dtype.kind == "M" and times.dtype.kind in "iu":
        raise EslLinearError(
            f"adopted={name!r} holds dates, but {time} holds numbers. If those are years, use "
            f"data[{name!r}].dt.year, or add 1 to count from the first whole year."
        )
    starts, between = _first_periods(panel, labels, name)
    start_of_date = np.full(len(dates.labels) + 1, np.inf)  # the last is for the code −1
    start_of_date[used] = starts
    notes = []
    if count := int(np.isin(date_of_unit, used[between]).sum()):
        notes.append(
            f"For {counted(count, 'unit')}, {name} lies between two periods, so the later one is "
            "taken as the period of adoption."
        )
    return _Dates(start_of_date[date_of_unit], dict(zip(starts.tolist(), labels)), notes)


def _possible_codes_for_never(dates: pd.Index, times: pd.Index) -> list[float]:
    """Return the dates that may stand for never, though as numbers they precede the data.

    Those are 0, a negative number among positive times, and one such as 99 among years.
    """
    if dates.dtype.kind not in "iuf":
        return []
    codes = (dates == 0) & (0 not in times.tolist())
    if times.dtype.kind in "iuf" and len(times) and times[0] > 0:
        least_date = _FIRST_YEAR if times[0] >= _FIRST_YEAR else 0
        codes |= np.isfinite(dates) & (dates < least_date)
    return dates[codes].tolist()


def _first_periods(panel: _Panel, dates: pd.Index, name: str) -> tuple[Array, Array]:
    """Return the first period at or after each date, and whether the date is between periods."""
    times = panel.times.labels
    places = dates.to_numpy(float, copy=True) if dates.dtype.kind == "f" else np.zeros(len(dates))
    finite = np.isfinite(places)  # R's users write Inf for never
    if finite.any():
        places[finite] = panel.timeline.periods_of(pd.Series(dates[finite]), name)
    if isinstance(times, pd.DatetimeIndex) and isinstance(dates, pd.DatetimeIndex):
        # A monthly calendar ignores the day, but the 15th is still after a row of the 1st.
        same = np.searchsorted(panel.periods, places).clip(max=len(times) - 1)
        later = dates.tz_localize(None) > times[same].tz_localize(None)
        places[(panel.periods[same] == places) & later] += 0.5
    starts = np.ceil(places)
    return starts, (starts > places) & (places > panel.periods[0]) & (places < panel.periods[-1])


def _read_indicator(panel: _Panel, name: str) -> _Dates:
    """Return when each unit adopts, from a column that is 0 until then and 1 afterwards."""
    on = _read_treatment(panel, name)
    units = panel.units.codes
    times = panel.times.codes
    count = len(panel.units.labels)
    first_on, last_off = switch_times(units[panel.rows], times[panel.rows], on[panel.rows], count)
    if len(switched_off := np.flatnonzero(last_off >= first_on)):
        raise _switch_error(panel, name, switched_off[0], first_on, last_off)
    has_treated_rows = first_on < NEVER
    if panel.picked is not None:  # the other rows may narrow the gap between the two
        units = units[panel.complete]
        times = times[panel.complete]
        on = on[panel.complete]
        inside = (times > last_off[units]) & (times < first_on[units])
        units = units[inside]
        times = times[inside]
        on = on[inside]
        np.minimum.at(first_on, units[on], times[on])
        before = ~on & (times < first_on[units])
        np.maximum.at(last_off, units[before], times[before])
    switches = (last_off >= 0) & (first_on < NEVER)
    starts = np.where(last_off < 0, -np.inf, np.inf)
    starts[switches] = panel.periods[first_on[switches]]
    unknown = switches & (starts > panel.periods[last_off] + 1)
    if (unknown & has_treated_rows).any():
        first = (unknown & has_treated_rows).argmax()
        gap = panel.times.labels[[last_off[first], first_on[first]]]
        raise EslLinearError(
            f"The period of adoption is unknown for {panel.name_units(unknown & has_treated_rows)}"
            f", which lack {name} just before their first treated row. The first of them is "
            f"untreated at {gap[0]} and next seen at {gap[1]}. {panel.clock.period_note} Give "
            f"each unit's period of adoption with adopted= in place of treated=, or drop those "
            "units."
        )
    starts[unknown] = np.inf  # none of their picked rows is treated, so they are controls
    return _Dates(starts, {}, [])


def _read_treatment(panel: _Panel, name: str) -> Array:
    """Return whether each row is treated. Rows in which that is missing leave the panel."""
    values = as_numbers(classify(panel.frame.column(name)))
    if values is not None and values.missing is not None:
        rows = np.arange(panel.frame.nrows)[panel.rows]
        known = rows[~values.missing[rows]]
        has_zero = panel.units_with(known[values.data[known] == 0])
        unknown = panel.units_with(rows[values.missing[rows]]) & ~has_zero
        if (unknown & ~panel.units_with(known)).any() or (unknown.any() and not has_zero.any()):
            raise EslLinearError(
                f"treated={name!r} is missing, and never 0, for {panel.name_units(unknown)}. If "
                "missing means untreated, as it does after comparing with a missing date in "
                "polars, fill it with 0: use fillna(0), or in polars fill_null(False). Or give "
                "the dates with adopted=. If their treatment is unknown, drop those units."
            )
        panel.drop_missing(name, values.missing)
    if values is not None:
        on = values.data == 1
        if (on | (values.data == 0))[panel.rows].all():
            return on
    raise _not_binary_error(panel, name)


def _not_binary_error(panel: _Panel, name: str) -> EslLinearError:
    """Return the error for a treatment that is not 0 and 1, with a remedy for what it holds."""
    column = identifiers(name, time_values(panel.frame.column(name)))
    rows = np.arange(panel.frame.nrows)[panel.rows]
    rows = rows[column.codes[rows] >= 0]
    codes = column.codes[rows]
    labels = column.labels[np.unique(codes)]
    units = panel.units.codes[rows]
    if not pd.Series(codes).groupby(units).nunique().gt(1).any():
        remedy = (
            "It never changes within a unit. Give each unit's period of adoption with adopted=, "
            f"as in adopted={name!r} if that is what it holds."
        )
    elif len(labels) == 2:
        mean_times = pd.Series(panel.times.codes[rows]).groupby(codes).mean()
        later = quoted(column.labels[mean_times.index[int(mean_times.argmax())]])
        remedy = f"If {later} means treated, replace it with data[{name!r}].eq({later})."
        if column.missing is not None:
            remedy += " That counts missing values as untreated, so drop them first."
    else:
        remedy = f"Replace it with data[{name!r}].isin([...]), listing those that mean treated."
    return EslLinearError(
        f"treated={name!r} must hold 0 before a unit adopts, and 1 from then on, but it holds "
        f"{listing(labels, 4)}. {remedy}"
    )


def _switch_error(
    panel: _Panel, name: str, unit: int, first_on: Array, last_off: Array
) -> EslLinearError:
    """Return the error for a unit that has an untreated row at or after its first treated one."""
    subject = f"{panel.clock.unit} {quoted(panel.units.labels[unit])}"
    time = panel.times.labels[last_off[unit]]
    if last_off[unit] == first_on[unit]:
        return EslLinearError(
            f"{subject} has rows with {name} = 0 and rows with {name} = 1 at {time}. All the rows "
            "of a unit must adopt together, so give unit= the column that adopts. If it adopted "
            "within that period, say which period counts as the first with adopted=."
        )
    return EslLinearError(
        f"The treatment switches off: {subject} has {name} = 0 at {time}, after it adopted. Drop "
        f"such units, or keep it on with groupby({panel.clock.unit!r})[{name!r}].cummax() on "
        "sorted rows."
    )
