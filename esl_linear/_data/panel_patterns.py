"""Patterns in a panel that bias a fit with fixed effects, found from the columns' values.

A model is recognised however it is spelt: its fixed effects may be absorbed or be dummies, and a
lag may be written in the formula or computed beforehand.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from esl_linear._data.sample import Sample
from esl_linear._data.table import Table
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.encoding import Subterm
from esl_linear._formula.expressions.clock import Timeline
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

NEVER = np.iinfo(np.int32).max  # the first treated time of a unit that has none
_FEWEST_UNITS = 4  # with fewer, the cells of a small experiment may look staggered by chance
_FEWEST_PERIODS = 3
_FIRST_ROWS = 2000  # enough to rule out most columns, before the other rows are read
_FEWEST_PAIRS = 8  # of neighbouring rows with different responses
_MATCHING = 0.8  # the share of pairs in which a lag must match; gaps in time spoil the others
_LONG_PANEL = 100  # periods, from which the bias of a lag is under 0.02


class _Factor(NamedTuple):
    """A grouping of the rows for which the model has effects."""

    name: str
    key: str  # of its codes among a table's values
    recoding: Array  # the level for each of those codes, as the factor may be part of a combination
    is_text: bool  # so the order of its levels may not be that of time

    @property
    def size(self) -> int:
        """The number of levels."""
        return int(self.recoding.max()) + 1

    def codes(self, table: Table, rows: slice | Array = slice(None)) -> Array:
        """Return the level of each of some rows used."""
        return self.recoding[table.values[self.key][table.at(rows)]]


def _factors(design: Design) -> list[_Factor]:
    """Return each absorbed factor and its parts, and each factor in a term of factors alone."""
    found = []
    for factor in design.absorbed:
        levels = factor.levels
        is_text = not is_numeric_dtype(levels)
        if isinstance(levels, pd.MultiIndex):
            for name, part, codes in zip(factor.columns, levels.levels, levels.codes):
                found.append(
                    _Factor(name, factor.key, codes.astype(int), not is_numeric_dtype(part))
                )
        else:
            found.append(_Factor(factor.name, factor.key, np.arange(len(levels)), is_text))
    factors = set(design.factors)
    terms = [term for term in design.terms if factors.issuperset(term)] if factors else []
    for name in dict.fromkeys(name for term in terms for name in term):
        labels = design.encodings[name].levels
        found.append(_Factor(name, name, np.arange(len(labels)), isinstance(labels[0], str)))
    return [factor for factor in found if factor.size >= _FEWEST_PERIODS]


def _single_columns(design: Design, chosen: Array) -> dict[int, Subterm]:
    """Return a dict from column number to subterm, for ``chosen`` subterms of one column."""
    return {
        start: subterm
        for subterm, start in zip(design.subterms, design.starts)
        if chosen[start] and subterm.width == 1 and subterm.variables
    }


def _values(design: Design, subterm: Subterm, table: Table, rows: slice | Array) -> Array:
    """Return the one column of a subterm, on some of the rows used."""
    return design.product(subterm.variables, table.values, table.at(rows))[:, 0]


def staggered_column(sample: Sample) -> str | None:
    """Return the name of a 0/1 column that units take up at different times and keep, or None.

    The model must have effects for both the units and the times.
    """
    design = sample.design
    pairs = [pair for pair in permutations(_factors(design), 2) if pair[0].size >= _FEWEST_UNITS]
    if not pairs:
        return None
    moments = sample.moments
    means = moments.origin + moments.offsets
    # Only for 0s and 1s does the mean square equal the mean.
    is_binary = np.isclose(moments.sizes**2 / moments.weight, means, rtol=1e-6) & (means > 0)
    candidates = [
        (column, subterm, unit, time)
        for column, subterm in _single_columns(design, is_binary).items()
        for unit, time in pairs
    ]
    # On chunks the search costs a pass, which is spent only on a model that is plainly a panel's.
    if not candidates or not (design.absorbed or sample.source.table_if_held()):
        return None
    work = partial(_cells_of_candidates, design, candidates)
    try:
        cells = sample.source.reduce("Looking for a staggered treatment", work, _merged_cells)
    except EslLinearError:  # the rows are gone, and a note is no reason to fail
        return None
    for (column, _, unit, time), found in zip(candidates, cells):
        if found is not None and _is_staggered(found, unit, time):
            return design.labels[column]
    return None


def _cells_of_candidates(
    design: Design, candidates: list[tuple[int, Subterm, _Factor, _Factor]], table: Table
) -> list[Array | None]:
    """Return one chunk's ``_cells`` for each column that may be a staggered treatment.

    A candidate gets None if the first rows already show that it is not one.
    """
    if not table.n_used:
        return [np.empty(0, int)] * len(candidates)
    found: list[Array | None] = []
    for _, subterm, unit, time in candidates:
        first = _cells(design, subterm, unit, time, table, slice(_FIRST_ROWS))
        is_possible = _has_one_value_per_cell(first) and (
            time.is_text or _adoption_times(first, unit, time, np.arange(time.size)) is not None
        )
        found.append(
            _cells(design, subterm, unit, time, table, slice(None)) if is_possible else None
        )
    return found


def _cells(
    design: Design, subterm: Subterm, unit: _Factor, time: _Factor, table: Table, rows: slice
) -> Array:
    """Return a sorted integer code for each (unit, time, treated) that occurs in the rows.

    The code is 2·(unit·T + time) + treated, for T times. A row is treated if the subterm is 1.
    """
    cells = unit.codes(table, rows) * time.size + time.codes(table, rows)
    # np.unique hashes, which is many times slower when nearly all the values are distinct.
    ordered = np.sort(2 * cells + (_values(design, subterm, table, rows) == 1))
    return ordered[np.diff(ordered, prepend=ordered[:1] - 1) > 0]


def _merged_cells(chunks: Sequence[list[Array | None]]) -> list[Array | None]:
    """Return each candidate's cells in several chunks, or None if one of them rules it out."""
    return [
        None if any(part is None for part in parts) else np.unique(np.concatenate(parts))
        for parts in zip(*chunks)
    ]


def _has_one_value_per_cell(cells: Array) -> bool:
    """Return whether no unit is both treated and untreated at one time."""
    return bool(np.diff(cells // 2).all())


def switch_times(units: Array, times: Array, on: Array, count: int) -> tuple[Array, Array]:
    """Return each unit's first time with the treatment, and its last without it or else −1."""
    first = np.full(count, NEVER, np.int32)
    last_off = np.full(count, -1, np.int32)
    np.minimum.at(first, units[on], times[on].astype(np.int32))
    np.maximum.at(last_off, units[~on], times[~on].astype(np.int32))
    return first, last_off


def _adoption_times(cells: Array, unit: _Factor, time: _Factor, places: Array) -> Array | None:
    """Return the distinct times at which units adopt, or None if a treatment switches off.

    ``places`` gives each level of ``time`` its place in the order of time.
    """
    units, times = np.divmod(cells // 2, time.size)
    first_on, last_off = switch_times(units, places[times], cells % 2 == 1, unit.size)
    if (last_off >= first_on).any():
        return None
    adopts = (last_off >= 0) & (first_on < NEVER)
    # A unit that lacks some rows may have adopted at any time in its gap. If one time lies in
    # every unit's gap, they may all have adopted together.
    if adopts.any() and last_off[adopts].max() < first_on[adopts].min():
        return first_on[adopts].min(keepdims=True)
    return np.unique(first_on[adopts])


def _is_staggered(cells: Array, unit: _Factor, time: _Factor) -> bool:
    """Return whether the units adopt at several times, and none switches off."""
    # The bias needs a unit that stays treated while another joins it. A rare dummy has neither.
    treated = np.divmod(cells[cells % 2 == 1] // 2, time.size)
    if any(len(np.unique(codes)) == len(codes) for codes in treated):
        return False
    orders = [np.arange(time.size)]
    if time.is_text:  # "w10" sorts before "w2", but the treated share grows with the true time
        times = cells // 2 % time.size
        rows = np.bincount(times, minlength=time.size).clip(1)
        shares = np.bincount(times, cells % 2, time.size) / rows
        orders.append(np.argsort(np.argsort(shares, kind="stable")))
    found = (_adoption_times(cells, unit, time, places) for places in orders)
    return any(times is not None and len(times) > 1 for times in found)


class LaggedResponse(NamedTuple):
    """A column that holds each unit's previous response, in a model with the units' effects."""

    coefficient: str
    periods: float  # the mean number of rows used for a unit


def lagged_response(sample: Sample) -> LaggedResponse | None:
    """Return the column that is the response's first lag within short units, or None.

    It needs the rows in memory, since a unit's neighbouring rows may lie in different chunks.
    """
    design = sample.design
    if not (factors := _factors(design)):
        return None
    moments = sample.moments
    means = moments.origin + moments.offsets
    sd = moments.total_spreads / moments.weight**0.5
    # A lag shares most of its values with the response, so its mean and spread are similar.
    is_similar = (np.abs(means - means[-1]) < 2 * sd[-1]) & (sd < 3 * sd[-1]) & (3 * sd > sd[-1])
    units = [factor for factor in factors if sample.counts.used < _LONG_PANEL * factor.size]
    columns = _single_columns(design, is_similar)
    if not (units and columns) or (table := sample.source.table_if_held()) is None:
        return None
    if (responses := table.values.get(design.formula.response.name)) is None:
        return None
    for unit in sorted(units, key=lambda factor: -factor.size):
        if _is_seasonal(sample, table, unit):
            continue
        for earlier, later in _neighbouring_rows(sample, table, unit, factors):
            before, now = (responses[table.at(rows)] for rows in (earlier, later))
            for column, subterm in columns.items():
                values = _values(design, subterm, table, later)
                # Stored columns are often rounded, or held in single precision.
                matches = np.abs(values - before) <= 1e-3 * sd[-1]
                if _match_as_a_lag(matches, changed=np.abs(now - before) > 2e-3 * sd[-1]):
                    return LaggedResponse(design.labels[column], table.n_used / unit.size)
    return None


def _is_seasonal(sample: Sample, table: Table, factor: _Factor) -> bool:
    """Return whether a factor's levels take turns within each series, as the weekdays do."""
    if not (sample.clock and sample.clock.time):
        return False
    timeline = Timeline.of(sample.clock, table.frame)
    if not pd.Index(timeline.cells[table.at()]).is_unique:  # several series share these times
        return False
    codes = factor.codes(table)[timeline.order(table.at())]
    return bool(np.mean(np.diff(codes) != 0) >= _MATCHING)


def _neighbouring_rows(
    sample: Sample, table: Table, unit: _Factor, factors: list[_Factor]
) -> Iterator[tuple[Array, Array]]:
    """Yield pairs of successive rows of some units, for each order that may be that of time."""
    codes = unit.codes(table)
    rows = np.flatnonzero(codes <= _FIRST_ROWS * unit.size // table.n_used)
    times = [rows, *(other.codes(table, rows) for other in factors if other is not unit)]
    if sample.clock and sample.clock.time:
        in_order = Timeline.of(sample.clock, table.frame).order(table.at())
        times.insert(0, np.argsort(in_order)[rows])
    for time in times:
        ordered = rows[np.lexsort([time, codes[rows]])]
        same_unit = np.diff(codes[ordered]) == 0
        yield ordered[:-1][same_unit], ordered[1:][same_unit]


def _match_as_a_lag(matches: Array, changed: Array) -> bool:
    """Return whether a column matches the previous response, whether or not that then changed.

    A column that merely predicts a discrete response well would match in only one of the two cases.
    """
    if np.count_nonzero(changed) < _FEWEST_PAIRS:
        return False
    return all(matches[case].mean() >= _MATCHING for case in (changed, ~changed) if case.any())
