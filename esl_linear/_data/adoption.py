"""Find a treatment that the units of a panel adopt at different times."""

from __future__ import annotations

from itertools import permutations

import numpy as np

from esl_linear._data.sample import Sample
from esl_linear._types import Array

NEVER = np.iinfo(np.int32).max  # the first treated time of a unit that has none


def switch_times(units: Array, times: Array, on: Array, count: int) -> tuple[Array, Array]:
    """Return each unit's first time with the treatment, and its last without it or else −1."""
    first, last_off = np.full(count, NEVER, np.int32), np.full(count, -1, np.int32)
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
            first, last_off = switch_times(
                codes[unit], codes[time], on, len(design.absorbed[unit].levels)
            )
            dates = np.unique(first[(last_off >= 0) & (first < NEVER)])
            if (last_off < first).all() and len(dates) > 1:
                return design.labels[start]
    return None
