"""Fits whose rows are ranges in one ordering of a table's rows: groups here, and also windows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from typing import NamedTuple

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

_LONGEST_PIECE = 2048  # a range of more rows is read in pieces


class Ranges(NamedTuple):
    """The rows of some fits: fit j has the frame's rows ``order[starts[j]:stops[j]]``."""

    order: Array
    starts: Array
    stops: Array

    def of(self, fits: Array) -> Ranges:
        """Return the ranges of some of the fits."""
        return Ranges(self.order, self.starts[fits], self.stops[fits])

    @property
    def lengths(self) -> Array:
        """The number of rows in each range."""
        return self.stops - self.starts


def rows_at(design: Design, table: Table, rows: Array) -> Array:
    """Return the columns [1, X, y] at an array of the frame's rows, along a new first axis."""
    block = np.empty((rows.size, design.width), order="F")
    if rows.size:
        design.fill(table.values, rows.ravel(), np.zeros(design.width), block)
    return block.T.reshape(design.width, *rows.shape)


def padded_rows(
    design: Design, table: Table, ranges: Ranges, origin: Array, transforms: Array | None = None
) -> Array:
    """Return an array of columns × ranges × rows, with zeros past the end of each range.

    The rows are less their range's ``origin``, times √w, and times any matrix in ``transforms``.
    """
    lengths = ranges.lengths
    steps = np.arange(lengths.max(initial=0))
    rows = ranges.order[np.minimum(ranges.starts[:, None] + steps, len(ranges.order) - 1)]
    columns = rows_at(design, table, rows)
    columns -= origin[..., None]
    if table.all_weights is not None:
        columns *= np.sqrt(table.all_weights[rows])
    if (lengths < len(steps)).any():
        columns[:, steps >= lengths[:, None]] = 0
    if transforms is None:
        return columns
    return (transforms.T @ columns.swapaxes(0, 1)).swapaxes(0, 1)


def range_blocks(
    design: Design, table: Table, ranges: Ranges, origin: Array, transforms: Array | None = None
) -> Iterator[Block]:
    """Yield the rows of some ranges in blocks, as ``padded_rows`` makes them."""
    piece_counts = -(-ranges.lengths // _LONGEST_PIECE)
    places = np.repeat(np.arange(len(piece_counts)), piece_counts)
    earlier_pieces = np.arange(len(places)) - (np.cumsum(piece_counts) - piece_counts)[places]
    starts = ranges.starts[places] + _LONGEST_PIECE * earlier_pieces
    pieces = Ranges(ranges.order, starts, np.minimum(ranges.stops[places], starts + _LONGEST_PIECE))
    lengths = pieces.lengths
    # Pieces of like length share a block, so that little of it is padding.
    waiting = np.argsort(-lengths, kind="stable")
    while len(waiting):
        taken, waiting = np.split(waiting, [BLOCK_ROWS // lengths[waiting[0]]])
        fits = places[taken]
        matrices = None if transforms is None else transforms[..., fits]
        columns = padded_rows(design, table, pieces.of(taken), origin[:, fits], matrices)
        yield Block(fits, columns.transpose(1, 2, 0))


def range_grams(
    design: Design, table: Table, ranges: Ranges, origin: Array, transforms: Array | None = None
) -> Array:
    """Return each range's matrix ZᵀWZ of the columns Z = [1, X, y], along the last axis."""
    grams = np.zeros((len(ranges.starts), design.width, design.width))
    for places, columns in range_blocks(design, table, ranges, origin, transforms):
        add_by_fit(grams, places, columns.swapaxes(1, 2) @ columns)
    return np.moveaxis(grams, 0, -1)


@dataclass(frozen=True, kw_only=True)
class RangeBatch(Batch):
    """Fits that share the response, and each have their own rows.

    The ``extra_columns`` are those that ``by=`` names.
    """

    @property
    def leading_dummies(self) -> int:
        """How many of the columns in ``basis``, from the first on, are dummies without weights."""
        design = self.sample.design
        if self.sample.weighted or not design.formula.intercept:
            return 0
        factors = takewhile(design.indicators, design.subterms)
        return int(np.count_nonzero(self.kept <= sum(subterm.width for subterm in factors)))

    def ranges(self, table: Table) -> Ranges:
        """Return the complete rows of every fit in one chunk."""
        raise NotImplementedError

    def row_count(self, table: Table, fit: int) -> int:
        """Return how many rows a fit has in one chunk, complete or not."""
        raise NotImplementedError

    def sums(self, fits: Array, transforms: Array | None = None) -> Sums:
        """Return the cross-products of a slab, after any change of each fit's columns.

        Fits that share rows may share one of their ``transforms``. The result says which each got.
        """
        raise NotImplementedError

    def blocks(self, table: Table, fits: Array, origin: Array) -> Iterator[Block]:
        """Yield the rows that some fits have in one chunk, less the ``origin`` of each fit."""
        return range_blocks(self.sample.design, table, self.ranges(table).of(fits), origin)

    def tables(self, table: Table, fits: Sequence[int]) -> Iterator[Table]:
        """Yield, for each of some fits, the table of its rows in one chunk."""
        order, starts, stops = self.ranges(table)
        return (replace(table, rows=order[starts[fit] : stops[fit]]) for fit in fits)

    def dropped_counts(self, table: Table, fit: int, used: int) -> RowCounts:
        """Return how many of one chunk's rows belong to a fit, and how many are incomplete."""
        count = self.row_count(table, fit)
        causes = [*self.sample.counts.missing, *["weight 0"] * bool(self.sample.counts.zero_weight)]
        missing = {" or ".join(causes): count - used} if count > used else {}
        return RowCounts(count, missing=missing)

    def first_rows(self, table: Table, ranges: Ranges) -> Array:
        """Return each range's first row, as a column, to serve as its origin.

        About one of its own rows, a fit has no large offset, and a constant column is exactly 0.
        A model without a constant cannot be shifted, so its origin is 0.
        """
        design = self.sample.design
        rows = ranges.order[np.minimum(ranges.starts, len(ranges.order) - 1)]
        origin = rows_at(design, table, rows)
        origin[[0, *design.constant] if design.constant else slice(None)] = 0
        return origin

    def sums_from_grams(
        self, grams: Array, origin: Array, ranges: Ranges, transforms: Array | None
    ) -> Sums:
        """Return the ``Sums`` that each fit's matrix ZᵀWZ holds."""
        totals = np.array([ranges.lengths, grams[0, 0], grams[0, -1], grams[-1, -1]])
        xx = grams[self.kept[:, None], self.kept]
        xy = grams[self.kept, -1]
        return Sums(origin[:-1], origin[-1], xx, xy, grams[-1, -1], totals, transforms)


class _SortedGroups(NamedTuple):
    """The rows of one chunk, by group."""

    ranges: Ranges  # of the complete rows
    row_counts: Array  # with the incomplete rows


@dataclass(frozen=True, kw_only=True)
class ByGroup(RangeBatch):
    """A fit for each combination of the columns that ``by=`` names."""

    noun = "group"

    @classmethod
    def of(cls, pooled: Fit, by: Sequence[str]) -> ByGroup:
        """Return the batch of the groups that have any row, in the order of their labels."""
        return cls(pooled=pooled, keys=group_keys(pooled.sample.source, by), extra_columns=by)

    def ranges(self, table: Table) -> Ranges:
        """Return the complete rows of every group in one chunk."""
        return self._groups_in(table).ranges

    def row_count(self, table: Table, fit: int) -> int:
        """Return how many rows a group has in one chunk, complete or not."""
        return int(self._groups_in(table).row_counts[fit])

    def _groups_in(self, table: Table) -> _SortedGroups:
        """Return a chunk's rows by group. Rows in memory are sorted only once."""
        return self._groups_in_memory if self.in_memory else self._sort_by_group(table)

    @cached_property
    def _groups_in_memory(self) -> _SortedGroups:
        """All the rows by group, if they are in memory."""
        return self._sort_by_group(self.sample.source.table("Groups"))

    def _sort_by_group(self, table: Table) -> _SortedGroups:
        """Return a chunk's rows by group."""
        count = len(self.keys)
        codes = group_codes(table.frame, self.extra_columns, self.keys)
        used = table.used(codes)
        # NumPy sorts integers of up to 16 bits in linear time.
        order = np.argsort(used.astype(np.min_scalar_type(count)), kind="stable")
        sizes = np.bincount(used, minlength=count)
        stops = np.cumsum(sizes)
        row_counts = np.bincount(codes + 1, minlength=count + 1)[1:]
        return _SortedGroups(Ranges(np.asarray(table.at(order)), stops - sizes, stops), row_counts)

    def sums(self, fits: Array, transforms: Array | None = None) -> Sums:
        """Return the cross-products of some groups, after any change of each one's columns."""
        origin = np.nan_to_num(self.reduce("Fitting", partial(_chunk_origins, fits), first_known))
        return self.reduce("Fitting", partial(_chunk_sums, fits, origin, transforms), total)


def _chunk_origins(fits: Array, batch: ByGroup, table: Table) -> Array:
    """Return the first row of each of some groups in one chunk, or NaN if it has none there."""
    ranges = batch.ranges(table).of(fits)
    if not len(ranges.order):
        return np.full((batch.sample.design.width, len(fits)), np.nan)
    return np.where(ranges.lengths > 0, batch.first_rows(table, ranges), np.nan)


def _chunk_sums(
    fits: Array, origin: Array, transforms: Array | None, batch: ByGroup, table: Table
) -> Sums:
    """Return the cross-products of some groups in one chunk."""
    ranges = batch.ranges(table).of(fits)
    grams = range_grams(batch.sample.design, table, ranges, origin, transforms)
    return batch.sums_from_grams(grams, origin, ranges, transforms)


class _Combinations(NamedTuple):
    """The combinations of labels that occur in some columns."""

    labels: list[Groups]  # of each column
    codes: Array  # a row for each combination, with the position of its label in each column


def group_keys(source: Source, by: Sequence[str]) -> pd.Index:
    """Return the combinations of some columns that have any row, complete or not, in order."""
    found = source.reduce("Finding groups", partial(_combinations_in, by), _merge_combinations, by)
    levels = [column.checked().labels for column in found.labels]
    keys = pd.MultiIndex(levels, list(found.codes.T), names=list(by))  # type: ignore[arg-type]
    return keys if by[1:] else keys.get_level_values(0)


def group_codes(frame: Frame, by: Sequence[str], keys: pd.Index) -> Array:
    """Return the position of each row's group among the keys, or −1 if it is not one of them."""
    levels = keys.levels if isinstance(keys, pd.MultiIndex) else [keys]
    codes = []
    for name, known in zip(by, levels):
        found = identifiers(name, frame.column(name))
        places = np.append(positions(known, found.labels), -1)[found.codes]
        codes.append(places if found.missing is None else np.where(found.missing, -1, places))
    if not isinstance(keys, pd.MultiIndex):
        return codes[0]
    return pd.MultiIndex.from_arrays(keys.codes).get_indexer(pd.MultiIndex.from_arrays(codes))


def _combinations_in(by: Sequence[str], table: Table) -> _Combinations:
    """Return the combinations of some columns in one chunk.

    A row that the model uses must have all its labels. An incomplete row counts if it has them.
    """
    labelled = np.ones(table.frame.nrows, bool)
    if table.rows is not None:
        for name in by:
            labelled &= table.frame.column(name).notna().to_numpy()
        labelled[table.rows] = True
    table = replace(table, rows=None if labelled.all() else np.flatnonzero(labelled))
    labels, codes = zip(*(Groups.of(table, name, f"The labels of {name}") for name in by))
    if len(by) == 1:
        return _Combinations(list(labels), np.arange(len(labels[0]))[:, None])
    return _Combinations(list(labels), _distinct_rows(np.column_stack(codes)))


def _merge_combinations(chunks: Sequence[_Combinations]) -> _Combinations:
    """Return the combinations that occur in any of some chunks."""
    chunks = [chunk for chunk in chunks if len(chunk.codes)] or chunks[:1]
    columns = zip(*(chunk.labels for chunk in chunks))
    labels, places = zip(*map(Groups.merged, columns))
    recoded = [
        np.column_stack([new[j][old] for new, old in zip(places, chunk.codes.T)])
        for j, chunk in enumerate(chunks)
    ]
    return _Combinations(list(labels), _distinct_rows(np.vstack(recoded)))


def _distinct_rows(codes: Array) -> Array:
    """Return the distinct rows of a matrix, sorted."""
    distinct = pd.DataFrame(codes).drop_duplicates().to_numpy()
    return distinct[np.lexsort(distinct.T[::-1])]
