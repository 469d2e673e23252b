"""Rolling and expanding regression: a fit for each row, over the rows up to it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from esl_linear._checks import check_count, quoted
from esl_linear._data.reduction import merged, moments_if_any
from esl_linear._data.sample import Sample
from esl_linear._data.table import Table
from esl_linear._formula.expressions.clock import Timeline, time_values
from esl_linear._formula.expressions.periods import DAYS, MONTHS, WEEKDAYS, spacing_of
from esl_linear._inference.fit import Fit
from esl_linear._linalg.moments import Moments
from esl_linear._methods.many.batch import Sums
from esl_linear._methods.many.ranges import (
    RangeBatch,
    Ranges,
    group_codes,
    group_keys,
    padded_rows,
    range_grams,
)
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

Duration = pd.Timedelta | pd.offsets.BaseOffset
WindowSize = int | Duration | None  # a number of rows, a length of time, or None if windows expand

# In a DateOffset, these singular words replace a part of the date, where their plurals add to it.
_DATE_PARTS = ("year", "month", "day", "hour", "minute", "second")


def read_window(window: object) -> WindowSize:
    """Return the size that the option ``window=`` gives, or raise if it gives none."""
    if isinstance(window, Real) and not isinstance(window, np.timedelta64):
        return check_count("window", window, 1)
    if isinstance(window, pd.offsets.BaseOffset):
        if type(window) is pd.DateOffset and (parts := window.kwds.keys() & _DATE_PARTS):
            part = min(parts)
            raise EslLinearError(
                f"In pd.DateOffset, {part}= sets the {part} of a date, and is not a length of "
                f"time. Write {part}s={window.kwds[part]}."
            )
        return window
    if isinstance(window, str) and window == "expanding":
        return None
    if isinstance(window, str) and (count := re.fullmatch(r"\s*(\d+)\s*m\s*", window)):
        raise EslLinearError(
            f"window={quoted(window)} could mean minutes or months. Write '{count[1]}min' or "
            f"pd.DateOffset(months={count[1]})."
        )
    # pandas would read text without a unit, such as "60", as nanoseconds.
    has_unit = isinstance(window, str) and any(letter.isalpha() for letter in window)
    if has_unit or isinstance(window, timedelta | np.timedelta64):
        with contextlib.suppress(ValueError, OverflowError):
            length = pd.Timedelta(window)  # type: ignore[call-overload]
            if length > pd.Timedelta(0):
                return length
    raise EslLinearError(
        f"window must be a number of rows, a length of time such as '365D', or 'expanding', not "
        f"{quoted(window)}. For calendar months or years, use pd.DateOffset(months=12)."
    )


class _Gram(NamedTuple):
    """The matrix ZᵀWZ of one range of rows."""

    start: int
    stop: int
    matrix: Array


@dataclass(frozen=True, kw_only=True)
class ByWindow(RangeBatch):
    """A fit for each row of the frame, numbered as the rows are.

    A window of time holds all the rows of its last period, so those rows have the same fit. Only
    the last of them is solved.
    """

    noun = "window"
    size: WindowSize
    min_nobs: int
    windows: Ranges  # the complete rows of each; none for a row before the first whole window
    row_counts: Array  # of each window, with its incomplete rows
    last_rows: Array  # for each row, the last one of its window, or itself if it has no window
    at_start: Array  # whether each window reaches back to the first row of its group
    sequence: Array  # the last row of each distinct window, in order of group and time
    groups: Array  # each row's position among the ``labels``
    labels: pd.Index | None  # of the groups, if there are any
    _carried: list[_Gram] = field(default_factory=list)  # the last window of the latest slab

    @classmethod
    def of(cls, pooled: Fit, by: Sequence[str], size: WindowSize, min_nobs: int) -> ByWindow:
        """Return the batch of the windows of this size, within any groups."""
        sample = pooled.sample
        table = sample.source.table("A fit for each window")
        count = table.frame.nrows
        labels = group_keys(sample.source, by) if by else None
        groups = np.zeros(count, int) if labels is None else group_codes(table.frame, by, labels)
        order, begins, ends = _window_bounds(sample, table, groups, size)
        group_begins = np.searchsorted(groups[order], groups[order])
        whole = begins >= group_begins
        if not whole.any():
            raise EslLinearError(
                f"window={size} is longer than {'any group' if by else 'the data'}. Shorten it."
            )
        at_start = np.ones(count, bool)
        at_start[order] = begins <= group_begins
        complete = np.zeros(count, bool)
        complete[table.at()] = True
        complete_before = np.append(0, np.cumsum(complete[order]))
        rows = order[whole]
        starts, stops, row_counts = np.zeros((3, count), int)
        starts[rows] = complete_before[begins[whole]]
        stops[rows] = complete_before[ends[whole]]
        row_counts[rows] = (ends - begins)[whole]
        if (most := (stops - starts).max()) < min_nobs:
            raise EslLinearError(
                f"No window has min_nobs={min_nobs} complete rows: the most is {most:,}. Lower "
                "min_nobs, or lengthen the window."
            )
        last_rows = np.arange(count)
        last_rows[rows] = order[ends[whole] - 1]
        return cls(
            pooled=pooled,
            keys=table.frame.index,
            extra_columns=by,
            size=size,
            min_nobs=min_nobs,
            windows=Ranges(order[complete[order]], starts, stops),
            row_counts=row_counts,
            last_rows=last_rows,
            at_start=at_start,
            sequence=rows[last_rows[rows] == rows],
            groups=groups,
            labels=labels,
        )

    @cached_property
    def wanted(self) -> Array:
        """The distinct windows that have ``min_nobs`` complete rows, by group and time."""
        return self.sequence[~self.below_min_nobs[self.sequence]]

    @property
    def below_min_nobs(self) -> Array:
        """For each row, whether it has a window with fewer than ``min_nobs`` complete rows."""
        return (self.windows.lengths < self.min_nobs) & (self.row_counts > 0)

    @property
    def originals(self) -> Array | None:
        """For each row, the row whose fit it shares. None if no two rows share one."""
        return self.last_rows if np.count_nonzero(self.row_counts) > len(self.sequence) else None

    @cached_property
    def may_be_blank(self) -> Array:
        """For each row, whether it is too early to have a fit, or is ruled out by ``min_nobs``."""
        enough = 0 if isinstance(self.size, int) else len(self.kept)
        early = self.row_counts <= enough
        if enough:
            # Lags make the first rows incomplete, which only delays the first fit. A group that
            # never has enough complete rows is another matter, and gets its warning.
            is_short = self.windows.lengths <= enough
            early |= is_short & np.isin(self.groups, self.groups[~is_short])
        return (self.at_start & early) | self.below_min_nobs

    def describe_windows(self) -> pd.DataFrame:
        """Return each row's group and time, as far as those were given, in columns."""
        frame = self.sample.source.table("Windows").frame
        columns = {name: frame.column(name).array for name in self.extra_columns}
        if clock := self.sample.clock:
            columns[clock.time] = time_values(frame.column(clock.time)).array
        return pd.DataFrame(columns, self.keys, copy=True)

    @property
    def times(self) -> pd.Series:
        """Where a plot draws each row: at its time, or else its label if those are in order."""
        frame = self.sample.source.table("plot").frame
        if clock := self.sample.clock:
            return frame.column(clock.time).rename(clock.time)
        if frame.index.dtype.kind in "iufM" and frame.index.is_monotonic_increasing:
            return pd.Series(frame.index, name=frame.index.name or "End of the window")
        return pd.Series(np.arange(frame.nrows), name="Row")

    def ranges(self, table: Table) -> Ranges:
        """Return the complete rows of every window."""
        return self.windows

    def row_count(self, table: Table, fit: int) -> int:
        """Return how many rows a window has, complete or not."""
        return int(self.row_counts[fit])

    def sums(self, fits: Array, transforms: Array | None = None) -> Sums:
        """Return the cross-products of some windows, after any change of their columns.

        The windows of a *run* of neighbours have some rows in common, its *core*. Each window adds
        some rows before the core and some after it, by cumulative sums. Nothing is ever subtracted,
        so a row that has left a window leaves no rounding error in it.
        """
        table = self.sample.source.table("Windows")
        windows = self.windows.of(fits)
        order, starts, stops = windows
        firsts = _first_of_each_run(windows)
        sizes = np.diff(firsts, append=len(fits))
        lasts = firsts + sizes - 1
        runs = np.repeat(np.arange(len(firsts)), sizes)
        core = Ranges(order, starts[lasts], stops[firsts])
        origin = self.first_rows(table, core)
        if transforms is not None:
            transforms = transforms[..., (firsts + lasts) // 2]
        grams = self._core_grams(table, core, origin, transforms)[..., runs]

        # Each edge has a row for each run, and goes outward from the core. It stays at its last
        # value in a run that is shorter than the longest.
        steps = np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
        later_edges = stops[firsts[:, None] + steps]
        earlier_edges = len(order) - starts[lasts[:, None] - steps]
        later = self._cumulative_grams(table, order, later_edges, origin, transforms)
        earlier = self._cumulative_grams(table, order[::-1], earlier_edges, origin, transforms)
        grams += later[:, :, runs, np.arange(len(fits)) - firsts[runs]]
        grams += earlier[:, :, runs, lasts[runs] - np.arange(len(fits))]
        if transforms is None:
            self._carried[:] = [_Gram(starts[-1], stops[-1], grams[..., -1].copy())]
        else:
            transforms = transforms[..., runs]
        return self.sums_from_grams(grams, origin[:, runs], windows, transforms)

    def _core_grams(
        self, table: Table, core: Ranges, origin: Array, transforms: Array | None
    ) -> Array:
        """Return the cross-products ZᵀWZ of the rows that all the windows of each run share.

        A run is a set of consecutive windows. Expanding windows reuse the sums of earlier ones.
        """
        design = self.sample.design
        for start, stop, matrix in self._carried:
            if transforms is None and start == core.starts[0] and stop <= core.stops[0]:
                rest = core._replace(starts=np.append(stop, core.starts[1:]))
                grams = range_grams(design, table, rest, origin)
                grams[..., 0] += matrix
                return grams
        return range_grams(design, table, core, origin, transforms)

    def _cumulative_grams(
        self, table: Table, order: Array, edges: Array, origin: Array, transforms: Array | None
    ) -> Array:
        """Return ZᵀWZ of the rows ``order[edges[run, 0]:edges[run, step]]``, by run and step."""
        design = self.sample.design
        run_count, step_count = edges.shape
        offsets = edges - edges[:, :1]
        grams = np.zeros((design.width, design.width, run_count, step_count))
        if (offsets == np.minimum(np.arange(step_count), offsets[:, -1:])).all():
            # Each step adds one row, as it usually does, and that needs no matrix product.
            added = Ranges(order, edges[:, 0], edges[:, -1])
            columns = padded_rows(design, table, added, origin, transforms)
            np.multiply(columns[:, None], columns, out=grams[..., 1 : columns.shape[-1] + 1])
        else:
            added = Ranges(order, edges[:, :-1].ravel(), edges[:, 1:].ravel())
            runs = np.repeat(np.arange(run_count), step_count - 1)
            matrices = None if transforms is None else transforms[..., runs]
            each = range_grams(design, table, added, origin[:, runs], matrices)
            grams[..., 1:] = each.reshape(grams[..., 1:].shape)
        return np.cumsum(grams, axis=-1, out=grams)

    def moments(self, table: Table, fits: Sequence[int]) -> list[Moments | None]:
        """Return each window's moments. One that extends the one before reads only its new rows."""
        found: list[Moments | None] = []
        order, starts, stops = self.windows.of(np.array(fits, int))
        for j, (start, stop) in enumerate(zip(starts, stops)):
            extends = j > 0 and starts[j - 1] == start and stops[j - 1] <= stop
            new_rows = replace(table, rows=order[stops[j - 1] if extends else start : stop])
            moments = moments_if_any(self.sample.design, new_rows)
            found.append(merged([found[-1], moments]) if extends else moments)
        return found


def _first_of_each_run(windows: Ranges) -> Array:
    """Return the positions at which runs of windows begin. Those of a run have a row in common."""
    count = len(windows.starts)
    positions = np.arange(count)
    first_disjoint = np.maximum(np.searchsorted(windows.starts, windows.stops), positions + 1)
    following = first_disjoint.tolist()
    firsts = [0]
    while (first := following[firsts[-1]]) < count:
        firsts.append(first)
    # All runs are padded to the longest, so any that is over twice the mean length is split.
    longest = 2 * -(-count // len(firsts))
    places_in_run = positions - np.repeat(firsts, np.diff(firsts, append=count))
    return np.flatnonzero(places_in_run % longest == 0)


def _window_bounds(sample: Sample, table: Table, groups: Array, size: WindowSize) -> Ranges:
    """Return the frame's rows by group and time, and the range of them in each one's window.

    The ranges hold incomplete rows too. One of a fixed number of rows may start before its group.
    """
    times = np.arange(table.frame.nrows)
    labels = None
    if clock := sample.clock:
        found = Timeline.of(clock, table.frame).times
        labels = found.labels
        times = found.codes if found.missing is None else np.where(found.missing, -1, found.codes)
        if (table.used(times) < 0).any():
            raise EslLinearError(
                f"Some rows have no {clock.time}, so they belong to no window. Leave them out "
                f"with subset=pd.notna(data[{clock.time!r}])."
            )
    group_offsets = groups.astype(np.int64) * (int(times.max()) + 1)
    cells = group_offsets + times
    order = np.argsort(cells, kind="stable")
    order = order[(groups[order] >= 0) & (times[order] >= 0)]
    if isinstance(size, int):
        if clock and pd.Index(table.used(cells)).has_duplicates:
            remedy = f"Give by={clock.unit!r}" if clock.unit else "Name the units in by="
            raise EslLinearError(
                f"Several rows share a value of {clock.time}, so a window of {size} rows has no "
                f"order. {remedy}, or give the window as a length of time, such as '365D'."
            )
        ends = np.arange(1, len(order) + 1)
        return Ranges(order, ends - min(size, len(order) + 1), ends)
    first_cells = group_offsets[order]
    if size is not None:
        first_cells = first_cells + _first_times_within(labels, size)[times[order]]
    cells = cells[order]
    return Ranges(order, cells.searchsorted(first_cells), cells.searchsorted(cells, "right"))


def _first_times_within(times: pd.Index | None, length: Duration) -> Array:
    """Return, for each of some sorted times, the position of the first that is in its window.

    As in pandas, the window that ends at t holds the times after t − length, up to t itself.
    Monthly and daily times go by the calendar, whatever the lengths of its months and days.
    """
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    durations = isinstance(times, pd.TimedeltaIndex) and isinstance(length, pd.Timedelta)
    if times is None or not (durations or isinstance(times, pd.DatetimeIndex)):
        raise EslLinearError(
            "A window that is a length of time needs a column of dates. Name one with time=, after "
            "converting it with pd.to_datetime (for years, pd.to_datetime(year.astype(str))). Or "
            "give the window as a number of rows."
        )
    if isinstance(times, pd.DatetimeIndex):
        times = _calendar_dates(times, length)
    try:
        cutoffs = times - length  # type: ignore[operator]
    except (OverflowError, ValueError) as error:
        raise EslLinearError(f"The start of some windows cannot be found: {error}") from None
    if not (cutoffs < times).all():
        raise EslLinearError(f"window must be a positive length of time, not {length}.")
    # At the end of a month or at a change of the clocks, a later time may get an earlier cutoff.
    return np.maximum.accumulate(times.searchsorted(cutoffs, "right"))


def _calendar_dates(dates: pd.DatetimeIndex, length: Duration) -> pd.DatetimeIndex:
    """Return the dates from which to count back a length of time, so that windows hold equally
    many periods.

    Six months before 30 June is 30 December, which would let in a seventh month's end. So monthly
    dates move to the start of their month. Daily ones lose their zone, as some days have 23 hours.
    """
    scale = spacing_of(dates).scale
    local = dates.tz_localize(None)
    in_months = type(length) is pd.DateOffset and {*length.kwds} & {"years", "months"}
    if scale == MONTHS and in_months:
        return local.to_period("M").to_timestamp()
    return local if scale in (DAYS, WEEKDAYS, MONTHS) else dates
