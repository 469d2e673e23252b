"""Time and units: which row lies some periods away from which."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from esl_linear._checks import quoted
from esl_linear._expressions.identifiers import Identifiers, identifiers, refuse_misread
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_DENSE = 8  # up to this many cells for each row, units × periods is a table and not a hash


class Clock(NamedTuple):
    """The columns of ``time=`` and ``unit=``."""

    time: str
    unit: str | None = None
    step: int = 0  # of a period: a number, or months; 0 if each distinct time is the next period

    @property
    def columns(self) -> list[str]:
        """Those of the two that are given."""
        return [self.time] if self.unit is None else [self.unit, self.time]


@dataclass
class Timeline:
    """The unit and the time of each row of a frame. A row that lacks one has no neighbours."""

    clock: Clock
    times: Identifiers
    units: Identifiers | None

    @classmethod
    def of(cls, clock: Clock, frame: Any) -> Timeline:
        """The frame's timeline, which it keeps."""
        if frame.timeline is None:
            times = identifiers(clock.time, frame.column(clock.time)).occurring()
            if times.labels.inferred_type in ("string", "boolean") and not times.declared:
                raise EslLinearError(
                    f"time={clock.time!r} holds text, such as {quoted(times.labels[0])}, which has "
                    "no order. Convert it with pd.to_datetime, or make it an ordered Categorical."
                )
            units = identifiers(clock.unit, frame.column(clock.unit)) if clock.unit else None
            if clock.unit and units:
                refuse_misread(clock.unit, units)
            frame.timeline = cls(clock, times, units)
            frame.timeline.refuse_repeats(frame)
        frame.timeline.clock = clock  # whose step may have been learned since
        return frame.timeline

    @cached_property
    def cells(self) -> Array:
        """Each row's place in a table of units by distinct times, with a last column for none."""
        width = len(self.times.labels) + 1
        cells = self.times.codes.astype(np.intp)
        if self.units is not None:
            cells += np.multiply(self.units.codes, width, dtype=np.intp)
        for own in (self.times, self.units):
            if own is not None and own.missing is not None:
                cells[own.missing] = -1
        return cells

    @cached_property
    def _rows(self) -> Any:
        """What gives the row of each cell, or −1."""
        cells, units = self.cells, 1 if self.units is None else len(self.units.labels)
        if (size := units * (len(self.times.labels) + 1)) > _DENSE * len(cells):
            return pd.Index(np.where(cells < 0, -2 - np.arange(len(cells)), cells))
        table = np.full(size, -1, np.int32)
        table[cells] = np.arange(len(cells), dtype=np.int32)
        table[-1] = -1
        return table

    def refuse_repeats(self, frame: Any) -> None:
        """Raise if two rows have the same unit and time."""
        rows, known = self._rows, self.cells >= 0
        dense = isinstance(rows, np.ndarray)
        if np.count_nonzero(rows >= 0) == np.count_nonzero(known) if dense else rows.is_unique:
            return
        row = int(np.argmax(pd.Series(self.cells).duplicated().to_numpy() & known))
        pair = " and ".join(
            f"{c} = {quoted(frame.column(c).iloc[row])}" for c in self.clock.columns
        )
        remedy = "Drop or average the repeats" if self.units else "In a panel, name the unit= too"
        raise EslLinearError(f"Several rows have {pair}, as {frame.row_name(row)} does. {remedy}.")

    def periods(self) -> Array:
        """The number of each distinct time's period."""
        if not self.clock.step or (counts := _counts(self.times.labels)) is None:
            return np.arange(len(self.times.labels))
        if _packs_dates(self.times.labels):
            raise EslLinearError(
                f"time={self.clock.time!r} holds numbers such as {self.times.labels[0]}, which "
                "seem to be dates, so a new year would be a gap. Convert it with pd.to_datetime."
            )
        return (counts - counts[0]) / self.clock.step

    def rows_before(self, count: int) -> Array:
        """For each row, the row of its unit that is ``count`` periods earlier, or −1."""
        periods = self.periods()
        earlier = pd.Index(periods).get_indexer(pd.Index(periods - count))
        moves = np.where(earlier < 0, len(periods), earlier) - np.arange(len(periods))
        cells = self.cells + np.append(moves, 0).take(self.times.codes)
        if self.units is not None and self.units.missing is not None:
            cells[self.units.missing] = -1
        rows = self._rows
        return rows.take(cells) if isinstance(rows, np.ndarray) else rows.get_indexer(cells)

    def order(self, rows: Array | slice) -> Array:
        """What sorts these rows by unit, and then by time."""
        return np.argsort(self.cells[rows], kind="stable")


def step_of(times: pd.Index) -> int:
    """The length of a period among these distinct times, as ``Clock`` has it."""
    counts = _counts(times)
    if counts is None or (
        times.dtype.kind == "M" and not _on_the_calendar(pd.DatetimeIndex(times))
    ):
        return 0
    if isinstance(times, pd.PeriodIndex):
        return int(getattr(times.freq, "n", 1))
    step = int(np.gcd.reduce(np.diff(counts), initial=0)) or 1
    return math.gcd(step, 12) if times.dtype.kind == "M" else step


def _counts(times: pd.Index) -> Array | None:
    """Whole numbers as they are, periods by their ordinals, and dates by their months."""
    if isinstance(times, pd.PeriodIndex):
        return times.asi8
    if isinstance(times, pd.DatetimeIndex):
        return (times.year * 12 + times.month).to_numpy(np.int64)
    return times.to_numpy(np.int64) if times.dtype.kind in "iu" and len(times) else None


def _on_the_calendar(dates: pd.DatetimeIndex) -> bool:
    one_a_month = dates.strftime("%Y%m").is_unique if len(dates) < 12 * 600 else False
    return bool(one_a_month and (dates.is_month_start.all() or dates.is_month_end.all()))


def _packs_dates(times: pd.Index) -> bool:
    """Whether whole numbers look like 202012 and 202101, or like 20201231 and 20210104."""
    if times.dtype.kind not in "iu" or not 180_000 < times[0] <= times[-1] < 22_000_000:
        return False
    months = times.to_numpy() // (100 if times[0] > 18_000_000 else 1)
    named = ((months % 100 >= 1) & (months % 100 <= 12) & (months < 220_000)).all()
    return bool(named and np.ptp(months // 100) > 0)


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
