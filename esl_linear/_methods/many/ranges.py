"""Fits whose rows are ranges in one order of a table's rows, such as the groups that ``by=``
names.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from esl_linear._data.frame import Frame
from esl_linear._data.groups import Groups
from esl_linear._data.source import Source, total
from esl_linear._data.table import BLOCK_ROWS, Table
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.statistics import RowCounts
from esl_linear._formula.expressions.identifiers import identifiers, positions
from esl_linear._inference.fit import Fit
from esl_linear._methods.many.batch import Batch, Block, Sums, add_by_fit, first_known
from esl_linear._types import Array

# The groups that ``by=`` names, under their own labels.

# For each column, its labels; and a row of their positions for each combination that occurs.
_Found = tuple[list[Groups], Array]


def group_keys(source: Source, by: Sequence[str]) -> pd.Index:
    """The combinations of some columns that have any row, complete or not, in order."""
    groups, codes = source.reduce("Finding groups", partial(_found, by), _united, by)
    levels: list[Any] = [own.checked().labels for own in groups]
    keys = pd.MultiIndex(levels, list(codes.T), names=list(by))
    return keys if by[1:] else keys.get_level_values(0)


def group_codes(frame: Frame, by: Sequence[str], keys: pd.Index) -> Array:
    """The position among the keys of each row's group, or −1."""
    levels = keys.levels if isinstance(keys, pd.MultiIndex) else [keys]
    codes = []
    for name, known in zip(by, levels):
        found = identifiers(name, frame.column(name))
        own = np.append(positions(known, found.labels), -1)[found.codes]
        codes.append(own if found.missing is None else np.where(found.missing, -1, own))
    if not isinstance(keys, pd.MultiIndex):
        return codes[0]
    return pd.MultiIndex.from_arrays(keys.codes).get_indexer(pd.MultiIndex.from_arrays(codes))


def _found(by: Sequence[str], table: Table) -> _Found:
    """A row that is used must have its labels. Others count if they have them."""
    frame, named = table.frame, np.ones(table.frame.nrows, bool)
    for name in by if table.rows is not None else ():
        named &= frame.column(name).notna().to_numpy()
    named[table.at()] = True
    table = replace(table, rows=None if named.all() else np.flatnonzero(named))
    found = [Groups.of(table, name, f"The labels of {name}") for name in by]
    if not by[1:]:
        return [found[0][0]], np.arange(len(found[0][0]))[:, None]
    return [groups for groups, _ in found], _distinct(np.column_stack([own for _, own in found]))


def _united(parts: Sequence[_Found]) -> _Found:
    parts = [part for part in parts if len(part[1])] or parts[:1]
    merged = [Groups.merged(own) for own in zip(*(groups for groups, _ in parts))]
    rows = [
        np.column_stack([places[j][own] for (_, places), own in zip(merged, codes.T)])
        for j, (_, codes) in enumerate(parts)
    ]
    return [groups for groups, _ in merged], _distinct(np.vstack(rows))


def _distinct(codes: Array) -> Array:
    distinct = pd.DataFrame(codes).drop_duplicates().to_numpy()
    return distinct[np.lexsort(distinct.T[::-1])]


# Fits whose rows are ranges in one order of a table's rows: groups, and windows.

_LONGEST = 2048  # a longer range is taken in pieces
UNUSABLE = "a column or the weights"


class Ranges(NamedTuple):
    """Fit j has the frame's rows ``order[starts[j]:stops[j]]``."""

    order: Array
    starts: Array
    stops: Array
    totals: Array  # its number of rows, with the incomplete ones

    def of(self, fits: Array) -> Ranges:
        """Those of some fits."""
        return Ranges(self.order, self.starts[fits], self.stops[fits], self.totals[fits])


def rows_at(design: Design, table: Table, rows: Array) -> Array:
    """[1, X, y] at an array of the frame's rows, along a new first axis."""
    block = np.empty((rows.size, design.width), order="F")
    if rows.size:
        design.fill(table.values, rows.ravel(), np.zeros(design.width), block)
    return block.T.reshape(design.width, *rows.shape)


def padded(
    design: Design, table: Table, order: Array, starts: Array, lengths: Array, origin: Array
) -> Array:
    """Columns × ranges × rows, less each range's origin and times √w, with 0 past its end."""
    steps = np.arange(lengths.max(initial=0))
    rows = order[np.minimum(starts[:, None] + steps, len(order) - 1)]
    columns = rows_at(design, table, rows)
    columns -= origin[..., None]
    if table.all_weights is not None:
        columns *= np.sqrt(table.all_weights[rows])
    if lengths.min(initial=0) < len(steps):
        columns[:, steps >= lengths[:, None]] = 0
    return columns


def range_blocks(design: Design, table: Table, ranges: Ranges, origin: Array) -> Iterator[Block]:
    """The rows of some ranges. Pieces of like length go together, so that little is padding."""
    counts = -(-(ranges.stops - ranges.starts) // _LONGEST)
    places = np.repeat(np.arange(len(counts)), counts)
    skipped = np.arange(len(places)) - (np.cumsum(counts) - counts)[places]
    starts = ranges.starts[places] + _LONGEST * skipped
    lengths = np.minimum(ranges.stops[places] - starts, _LONGEST)
    waiting = np.argsort(-lengths, kind="stable")
    while len(waiting):
        own, waiting = np.split(waiting, [BLOCK_ROWS // lengths[waiting[0]]])
        columns = padded(
            design, table, ranges.order, starts[own], lengths[own], origin[:, places[own]]
        )
        yield Block(places[own], columns.transpose(1, 2, 0))


def range_grams(design: Design, table: Table, ranges: Ranges, origin: Array) -> Array:
    """ZᵀWZ of each range."""
    grams = np.zeros((len(ranges.starts), design.width, design.width))
    for places, columns in range_blocks(design, table, ranges, origin):
        add_by_fit(grams, places, columns.swapaxes(1, 2) @ columns)
    return np.moveaxis(grams, 0, -1)


@dataclass(frozen=True, kw_only=True)
class RangeBatch(Batch):
    """Fits that have the same response, and each its own rows."""

    def ranges(self, table: Table) -> Ranges:
        """The rows of every fit in one chunk."""
        raise NotImplementedError

    def blocks(self, table: Table, fits: Array, origin: Array) -> Iterator[Block]:
        return range_blocks(self.sample.design, table, self.ranges(table).of(fits), origin)

    def tables(self, table: Table, fits: Sequence[int]) -> Iterator[Table]:
        order, starts, stops, _ = self.ranges(table)
        return (replace(table, rows=order[starts[fit] : stops[fit]]) for fit in fits)

    def counts(self, table: Table, fit: int, used: int) -> RowCounts:
        count = int(self.ranges(table).totals[fit])
        return RowCounts(count, missing={UNUSABLE: count - used} if count > used else {})

    def origins(self, table: Table, order: Array, starts: Array) -> Array:
        """A row of each fit. About it no offset is left, and a constant column is exactly 0."""
        design = self.sample.design
        origin = rows_at(design, table, order[np.minimum(starts, len(order) - 1)])
        origin[[0, *design.constant] if design.constant else slice(None)] = 0
        return origin

    def from_grams(self, grams: Array, origin: Array, ranges: Ranges) -> Sums:
        """The sums, from ZᵀWZ."""
        totals = np.array([ranges.stops - ranges.starts, grams[0, 0], grams[0, -1], grams[-1, -1]])
        kept = self.kept
        xx, xy = grams[kept[:, None], kept], grams[kept, -1]
        return Sums(origin[:-1], origin[-1], xx, xy, grams[-1, -1], totals)


@dataclass(frozen=True, kw_only=True)
class ByGroup(RangeBatch):
    """A fit for each combination of the columns that it ``reads``."""

    noun = "group"

    @classmethod
    def of(cls, pooled: Fit, by: Sequence[str]) -> ByGroup:
        """The groups that have any row, in order."""
        return cls(pooled=pooled, keys=group_keys(pooled.sample.source, by), reads=by)

    def ranges(self, table: Table) -> Ranges:
        return self._held if self.in_memory else self._sorted(table)

    @cached_property
    def _held(self) -> Ranges:
        return self._sorted(self.sample.source.table("Groups"))

    def _sorted(self, table: Table) -> Ranges:
        codes = group_codes(table.frame, self.reads, self.keys)
        used = table.used(codes)
        order = np.argsort(used.astype(np.min_scalar_type(len(self.keys))), kind="stable")
        stops = np.cumsum(sizes := np.bincount(used, minlength=len(self.keys)))
        totals = np.bincount(codes + 1, minlength=len(self.keys) + 1)[1:]
        return Ranges(np.asarray(table.at(order)), stops - sizes, stops, totals)

    def sums(self, fits: Array) -> Sums:
        origin = self.reduce("Fitting", partial(_origins, fits), first_known)
        return self.reduce("Fitting", partial(_sums, fits, np.nan_to_num(origin)), total)


def _origins(fits: Array, batch: ByGroup, table: Table) -> Array:
    order, starts, stops, _ = batch.ranges(table).of(fits)
    if not len(order):
        return np.full((batch.sample.design.width, len(fits)), np.nan)
    return np.where(starts < stops, batch.origins(table, order, starts), np.nan)


def _sums(fits: Array, origin: Array, batch: ByGroup, table: Table) -> Sums:
    ranges = batch.ranges(table).of(fits)
    return batch.from_grams(range_grams(batch.sample.design, table, ranges, origin), origin, ranges)
