"""A fit for each row, over the rows up to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._data.reduction import merged, moments_if_any
from esl_linear._data.sample import Sample
from esl_linear._data.table import Table
from esl_linear._formula.expressions.clock import Timeline
from esl_linear._inference.fit import Fit
from esl_linear._linalg.moments import Moments
from esl_linear._methods.many.batch import Sums
from esl_linear._methods.many.ranges import (
    RangeBatch,
    Ranges,
    group_codes,
    group_keys,
    padded,
    range_grams,
)
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


@dataclass(frozen=True, kw_only=True)
class ByWindow(RangeBatch):
    """Fits are numbered as the frame's rows are."""

    noun = "window"
    spans: Ranges
    sequence: Array  # the fits that have a whole window, by group and time
    groups: Array  # each row's
    labels: Any  # of the groups, if there are any
    size: int | None  # None if they expand
    _last: dict[str, Any] = field(default_factory=dict)  # the sums of the fit before

    @classmethod
    def of(cls, pooled: Fit, by: Sequence[str], size: int | None) -> ByWindow:
        """The windows of ``size`` rows, complete or not."""
        sample = pooled.sample
        table = sample.source.table("A fit for each window")
        frame, rows = table.frame, np.arange(table.frame.nrows)
        labels = group_keys(sample.source, by) if by else None
        groups = 0 * rows if labels is None else group_codes(frame, by, labels)
        times = _times(sample, table, groups) if sample.clock else rows
        order = np.lexsort((times, groups))
        order = order[(groups[order] >= 0) & (times[order] >= 0)]
        ends, firsts = np.arange(1, len(order) + 1), np.searchsorted(groups[order], groups[order])
        begins = firsts if size is None else ends - size
        whole, used = begins >= firsts, np.zeros(len(rows), bool)
        used[table.at()] = True
        before = np.append(0, np.cumsum(used[order]))
        if not whole.any():
            raise EslLinearError(
                f"window={size} is longer than {'any group' if by else 'the data'}."
            )
        spans = np.zeros((3, len(rows)), int)
        begins, ends = begins[whole], ends[whole]
        spans[:, order[whole]] = before[begins], before[ends], ends - begins
        return cls(
            pooled=pooled,
            keys=frame.index,
            reads=by,
            spans=Ranges(order[used[order]], *spans),
            sequence=order[whole],
            groups=groups,
            labels=labels,
            size=size,
        )

    @property
    def idle(self) -> Array:
        return self.spans.totals <= (0 if self.size else len(self.kept))

    @property
    def times(self) -> pd.Series:
        """What each row is drawn at: its time, or else its label if those are in order."""
        frame = self.sample.source.table("plot").frame
        if clock := self.sample.clock:
            return frame.column(clock.time).rename(clock.time)
        if frame.index.dtype.kind in "iufM" and frame.index.is_monotonic_increasing:
            return pd.Series(frame.index, name=frame.index.name or "End of the window")
        return pd.Series(np.arange(frame.nrows), name="Row")

    def together(self) -> list[Array]:
        return [self.sequence]

    def ranges(self, table: Table) -> Ranges:
        return self.spans

    def sums(self, fits: Array) -> Sums:
        """Neighbouring windows share a core. Each adds some rows before it and some after.

        Nothing is ever subtracted, so a row that has left a window leaves no trace in it.
        """
        design, table = self.sample.design, self.sample.source.table("Windows")
        order, starts, stops, _ = ranges = self.spans.of(fits)
        run = self._runs(fits)
        firsts = np.flatnonzero(np.diff(run, prepend=-1))
        lasts = np.append(firsts[1:], len(fits)) - 1
        core = Ranges(order, starts[lasts], stops[firsts], firsts)
        origin = self.origins(table, order, core.starts)
        grams = self._core_grams(table, core, origin)[..., run]
        backward = order[::-1], len(order) - core.starts, core.starts[run] - starts
        for rows, edge, extra in (backward, (order, core.stops, stops - core.stops[run])):
            columns = padded(design, table, rows, edge, np.maximum.reduceat(extra, firsts), origin)
            products = np.zeros((design.width, *columns.shape[:2], columns.shape[2] + 1))
            np.cumsum(columns[:, None] * columns, axis=-1, out=products[..., 1:])
            grams += products[:, :, run, extra]
        self._last.update(start=starts[-1], stop=stops[-1], gram=grams[..., -1])
        return self.from_grams(grams, origin[:, run], ranges)

    def _runs(self, fits: Array) -> Array:
        """A number for each set of neighbours, which are few enough to have a row in common."""
        groups = self.groups[fits]
        place = np.arange(len(fits)) - np.searchsorted(groups, groups)
        # Runs are padded to the longest, so the groups' mean length bounds it.
        longest = min(self.size or len(fits), -(-len(fits) // int(np.sum(place == 0))))
        return np.cumsum(place % longest == 0) - 1

    def _core_grams(self, table: Table, core: Ranges, origin: Array) -> Array:
        """An expanding window goes on from where the last slab stopped."""
        last, starts = self._last, core.starts.copy()
        if (
            goes_on := last.get("start") == starts[0]
            and last["stop"] <= core.stops[0]
            and not self.size
        ):
            starts[0] = last["stop"]
        grams = range_grams(self.sample.design, table, core._replace(starts=starts), origin)
        grams[..., 0] += last["gram"] if goes_on else 0
        return grams

    def moments(self, table: Table, fits: Sequence[int]) -> list[Moments | None]:
        """A window that holds the one before it reads only its further rows."""
        found: list[Moments | None] = []
        order, starts, stops, _ = self.spans.of(np.array(fits, int))
        for j, (start, stop) in enumerate(zip(starts, stops)):
            grown = j and starts[j - 1] == start and stops[j - 1] <= stop
            rows = replace(table, rows=order[stops[j - 1] if grown else start : stop])
            own = moments_if_any(self.sample.design, rows)
            found.append(merged([found[-1], own]) if grown else own)
        return found


def _times(sample: Sample, table: Table, groups: Array) -> Array:
    """Each row's place in time, or −1."""
    assert sample.clock is not None
    times = Timeline.of(sample.clock, table.frame).times
    codes = times.codes if times.missing is None else np.where(times.missing, -1, times.codes)
    if (table.used(codes) < 0).any():
        raise EslLinearError(f"Some rows have no {sample.clock.time}, so no window. Drop them.")
    if pd.Index(table.used(groups * (len(times.labels) + 1) + codes)).has_duplicates:
        raise EslLinearError(
            f"Several units share each {sample.clock.time}, so a window of rows has no order. "
            f"Give by={sample.clock.unit!r}."
        )
    return codes
