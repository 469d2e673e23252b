"""When each unit of a panel adopts a treatment."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd

from esl_linear._checks import quoted
from esl_linear._data.frame import Frame
from esl_linear._data.sample import Sample
from esl_linear._expressions.clock import Clock, Timeline
from esl_linear._expressions.values import as_numbers, classify
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_NEVER = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Adoption:
    """A panel's cohorts, each by the place of its first treated time among the distinct times."""

    times: pd.Index
    periods: Array  # the number of each time's period
    cohorts: Array  # in order; the last is the controls'
    cells: Array  # for each row, its cohort × the number of times + its time; −1 if it is not used
    always: int  # units that are treated throughout
    has_never: bool  # the controls are never treated

    @classmethod
    def of(cls, frame: Frame, clock: Clock, treated: str) -> Adoption:
        """Read the treatment in all the rows, also in those that a fit will lack."""
        line, values = Timeline.of(clock, frame), as_numbers(classify(frame.column(treated)))
        assert line.units is not None
        known = (line.cells >= 0) & (
            True if values is None or values.missing is None else ~values.missing
        )
        if values is None or not np.isin(values.data[known], (0, 1)).all():
            raise EslLinearError(
                f"treated={treated!r} must hold 0 before a unit adopts, and 1 from then on. From a "
                f"column of dates of adoption, make one as {clock.time} >= date."
            )
        units, times, on = line.units.codes, line.times.codes, known & (values.data == 1)
        first, last_off = _switches(units[known], times[known], on[known], len(line.units.labels))
        if len(off := np.flatnonzero(last_off > first)):
            raise EslLinearError(
                f"The treatment switches off: {clock.unit} {quoted(line.units.labels[off[0]])} has "
                f"{treated} = 0 at {quoted(line.times.labels[last_off[off[0]]])}, after it "
                "adopted. Drop such units, or keep it on with "
                f"groupby({clock.unit!r})[{treated!r}].cummax() on sorted rows."
            )
        cohorts = np.unique(first[last_off >= 0])
        if len(cohorts) < 2:
            raise EslLinearError(
                "An event study needs units that adopt during the panel, and others that adopt "
                f"later or never. Check {treated!r}, or add units that can serve as controls."
            )
        cells = np.searchsorted(cohorts, first).take(units) * len(line.times.labels) + times
        used = known & (last_off >= 0).take(units) & (times < cohorts[-1])
        always = int(np.count_nonzero((last_off < 0) & (first < _NEVER)))
        cells = np.where(used, cells, -1).astype(np.int32)
        return cls(line.times.labels, line.periods(), cohorts, cells, always, cohorts[-1] == _NEVER)


def _switches(units: Array, times: Array, on: Array, count: int) -> tuple[Array, Array]:
    """For each unit, its first time with the treatment, and its last without it or else −1."""
    first, last_off = np.full(count, _NEVER, np.int32), np.full(count, -1, np.int32)
    np.minimum.at(first, units[on], times[on].astype(np.int32))
    np.maximum.at(last_off, units[~on], times[~on].astype(np.int32))
    return first, last_off


def staggered_column(sample: Sample) -> str | None:
    """A column of 0s and 1s that the levels of one absorbed factor take up at different others."""
    design, moments = sample.design, sample.moments
    means = moments.origin + moments.offsets
    binary = np.isclose(moments.sizes**2 / moments.weight, means, rtol=1e-6) & (means > 0)
    if not binary[1:-1].any() or (table := sample.source.table_if_held()) is None:
        return None
    codes = design.codes(table.values, table.at())
    for subterm, start in zip(design.subterms, design.starts):
        if subterm.width != 1 or not binary[start]:
            continue
        on = design.product(subterm.variables, table.values, table.at())[:, 0] == 1
        for unit, time in permutations(range(len(codes)), 2):
            first, last_off = _switches(
                codes[unit], codes[time], on, len(design.absorbed[unit].levels)
            )
            dates = np.unique(first[(last_off >= 0) & (first < _NEVER)])
            if (last_off < first).all() and len(dates) > 1:
                return design.labels[start]
    return None
