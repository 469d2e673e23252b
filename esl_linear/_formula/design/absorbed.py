"""The levels of absorbed fixed effects: learned from rows or chunks, and looked up for new rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from esl_linear._absorption.within import AbsorbedFactor
from esl_linear._formula.expressions.identifiers import (
    Identifiers,
    clash,
    combine_identifiers,
    concatenate_identifiers,
    multi_index,
    positions,
    recode,
    refuse_misread,
    remedy_for,
)
from esl_linear._formula.expressions.values import Mask, either, mask_of
from esl_linear._formula.special_terms import Combination
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# Rows that are alone in a level, and those that become so once others are dropped.

# A round of NumPy calls costs as much as dropping this many rows one at a time.
_FEWEST_IN_ROUND = 32


def singletons(codes: Sequence[Array], sizes: Sequence[Array]) -> Array | None:
    """A mask of the rows to drop, or None. ``sizes`` count each factor's levels, and are updated.

    A row here may stand for several equal ones, which ``sizes`` then count. Each level keeps the
    sum of its rows' positions, which is the position of the last one left. So the work after
    one pass is in proportion to the rows dropped, however many rounds it takes.
    """
    if not any((size == 1).any() for size in sizes):
        return None
    places = np.arange(len(codes[0]))
    sums = [np.zeros(len(size), np.int64) for size in sizes]
    for total, code in zip(sums, codes):
        np.add.at(total, code, places)
    dropped = np.zeros(len(places), bool)
    alone = np.unique(np.concatenate([total[size == 1] for total, size in zip(sums, sizes)]))
    while len(alone) >= _FEWEST_IN_ROUND:
        dropped[alone] = True
        alone = _drop_together(alone, codes, sizes, sums)
    _drop_in_turn(alone.tolist(), codes, sizes, sums, dropped)
    return dropped


def _drop_together(
    rows: Array, codes: Sequence[Array], sizes: Sequence[Array], sums: Sequence[Array]
) -> Array:
    """Drop some rows, and return the rows that are then the only ones in some level.

    It updates each level's count of rows in ``sizes``, and its sum of row numbers in ``sums``.
    """
    left = []
    for code, size, total in zip(codes, sizes, sums):
        levels = code[rows]
        np.subtract.at(size, levels, 1)
        np.subtract.at(total, levels, rows)
        left.append(total[levels[size[levels] == 1]])
    return np.unique(np.concatenate(left))


def _drop_in_turn(
    waiting: list[int],
    codes: Sequence[Array],
    sizes: Sequence[Array],
    sums: Sequence[Array],
    dropped: Array,
) -> None:
    """Drop the ``waiting`` rows one by one, with any that this leaves alone in a level.

    It updates ``sizes``, ``sums`` and ``dropped``.
    """
    # A memoryview reads single numbers faster than an array does.
    factors = [(code.data, size.data, total.data) for code, size, total in zip(codes, sizes, sums)]
    gone = dropped.data
    while waiting:
        if gone[row := waiting.pop()]:
            continue
        gone[row] = True
        for code, size, total in factors:
            level = code[row]
            size[level] -= 1
            total[level] -= row
            if size[level] == 1:
                waiting.append(total[level])


# The levels of absorbed factors: learned from rows, or looked up for them.

LabelColumns = Mapping[str, Identifiers]  # by column


@dataclass(frozen=True)
class RowLevels:
    """The absorbed factors, the level of each row in them, and the singletons."""

    factors: tuple[AbsorbedFactor, ...] = ()
    codes: dict[str, Array] = field(default_factory=dict)  # by the factor's key
    singletons: Mask = None


@dataclass(frozen=True)
class LevelRule:
    """How rows get their levels. Unless those are ``known``, they are learned from the rows."""

    combinations: tuple[Combination, ...] = ()
    known: tuple[AbsorbedFactor, ...] | None = ()
    drop: bool = False  # leave out singletons: once levels are known, the rows outside them

    @classmethod
    def of(cls, factors: tuple[AbsorbedFactor, ...], drop: bool) -> LevelRule:
        """The rule for factors that are settled."""
        return cls(tuple(factor.columns for factor in factors), factors, drop)

    @property
    def columns(self) -> list[str]:
        """The columns to read."""
        return list(dict.fromkeys(name for columns in self.combinations for name in columns))

    def apply(self, labels: LabelColumns, dropped: Mask, repeats: Array | None = None) -> RowLevels:
        """The level of each row. Those that are not ``dropped`` count ``repeats`` times."""
        if self.known is None:
            return self._learn_levels(labels, dropped, repeats)
        codes = {factor.key: _look_up_levels(factor, labels) for factor in self.known}
        outside = None
        if self.drop:
            for code in codes.values():
                outside = either(outside, mask_of(code < 0))
        if outside is not None and dropped is not None:
            outside = mask_of(outside & ~dropped)
        return RowLevels(self.known, codes, outside)

    def _learn_levels(
        self, labels: LabelColumns, dropped: Mask, repeats: Array | None
    ) -> RowLevels:
        """Return the levels that the kept rows have, after dropping singletons if that is asked."""
        for name, column in labels.items():  # before a mistyped label is dropped as a singleton
            codes_used = column.codes if dropped is None else column.codes[~dropped]
            refuse_misread(name, replace(column, codes=codes_used))
        found = [
            _combine_columns([labels[name] for name in columns]) for columns in self.combinations
        ]
        kept = [f.codes if dropped is None else f.codes[~dropped] for f in found]
        repeats = repeats if repeats is None or dropped is None else repeats[~dropped]
        sizes = [_level_sizes(code, repeats, len(f.labels)) for code, f in zip(kept, found)]
        alone = singletons(kept, sizes) if self.drop else None
        if alone is not None and dropped is not None:
            among_kept = alone
            alone = np.zeros(len(dropped), bool)
            alone[~dropped] = among_kept
        factors = []
        codes = {}
        for columns, every, size in zip(self.combinations, found, sizes):
            used = every.only(size > 0)
            factors.append(AbsorbedFactor(columns, _name_by_columns(used.labels, columns)))
            codes[factors[-1].key] = used.codes
        return RowLevels(tuple(factors), codes, alone)


def _combine_columns(parts: Sequence[Identifiers]) -> Identifiers:
    """Return the labels of one column, or the combinations of those of several."""
    return parts[0] if len(parts) == 1 else combine_identifiers(parts)


def _level_sizes(codes: Array, repeats: Array | None, count: int) -> Array:
    """Return the number of rows in each of ``count`` levels, with each row's repeats counted."""
    return np.bincount(codes, repeats, count).astype(np.int64, copy=False)


def _name_by_columns(labels: pd.Index, columns: Combination) -> pd.Index:
    """Return a fixed effect's levels named by its columns, without any unused labels."""
    if not isinstance(labels, pd.MultiIndex):
        return labels.rename(columns[0])
    # pandas' remove_unused_levels would put the labels in the order of their first use.
    parts = [
        Identifiers(np.asarray(c), level).occurring()
        for c, level in zip(labels.codes, labels.levels)
    ]
    return multi_index([p.labels for p in parts], [p.codes for p in parts]).set_names(columns)


def _levels_by_column(factor: AbsorbedFactor) -> list[tuple[str, pd.Index]]:
    """Return each column of a fixed effect with the labels that the fit has for it."""
    levels = factor.levels
    return list(
        zip(factor.columns, levels.levels if isinstance(levels, pd.MultiIndex) else [levels])
    )


def _look_up_levels(factor: AbsorbedFactor, labels: LabelColumns) -> Array:
    """The level of each row, or -1 if the factor has no such level."""
    parts = []
    for name, levels in _levels_by_column(factor):
        given = labels[name].occurring()
        if kinds := clash(levels, given.labels):
            raise EslLinearError(
                f"{name!r} holds {kinds[1]}, but the model was fitted on {kinds[0]}. "
                + remedy_for(kinds)
            )
        codes = recode(given.codes, positions(levels, given.labels))
        parts.append(Identifiers(codes, levels, mask_of(codes < 0)))
    if len(parts) == 1:
        return parts[0].codes
    cells = combine_identifiers(parts)
    return recode(cells.codes, positions(factor.levels, cells.labels))


# The distinct combinations of absorbed labels in chunks, from which their levels are learned.


@dataclass(frozen=True)
class Cells:
    """Combinations of labels, and the number of rows that have each."""

    labels: LabelColumns
    repeats: Array

    @classmethod
    def of(cls, labels: LabelColumns, rows: Array | None, repeats: Array | None = None) -> Cells:
        """The distinct combinations in some rows, which have no missing label."""
        kept = {}
        for name, column in labels.items():
            codes = column.codes if rows is None else column.codes[rows]
            column = replace(column, codes=codes, missing=None)
            kept[name] = column if column.declared else column.occurring()
        return _distinct_cells(kept, repeats)


@dataclass(frozen=True)
class Tally:
    """The cells of several chunks. Merging waits until they have doubled, to take linear time."""

    parts: tuple[Cells, ...] = ()

    def __add__(self, other: Tally) -> Tally:
        both = Tally(self.parts + other.parts)
        sizes = [len(part.repeats) for part in both.parts]
        return Tally((both.merged(),)) if sizes and sum(sizes) >= 2 * sizes[0] else both

    def merged(self) -> Cells:
        """The cells of all the rows."""
        if len(self.parts) == 1:
            return self.parts[0]
        names = self.parts[0].labels
        labels = {
            name: concatenate_identifiers(name, [p.labels[name] for p in self.parts])
            for name in names
        }
        return _distinct_cells(labels, np.concatenate([part.repeats for part in self.parts]))


def _distinct_cells(labels: LabelColumns, repeats: Array | None) -> Cells:
    """Return the combinations of labels that occur, and the number of rows with each."""
    cells = combine_identifiers(list(labels.values())).occurring()
    assert isinstance(cells.labels, pd.MultiIndex)
    members = (np.asarray(codes, np.int32) for codes in cells.labels.codes)
    distinct = {name: replace(labels[name], codes=codes) for name, codes in zip(labels, members)}
    return Cells(distinct, np.bincount(cells.codes, repeats).astype(np.int64))
