"""A label for each row used: its cluster, its fold, or the group that stays in one fold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import counted
from esl_linear._data.frame import Frame, columns_in, package_of
from esl_linear._data.source import ROWS_CHANGED, Source
from esl_linear._data.table import Table
from esl_linear._formula.expressions.identifiers import (
    Identifiers,
    concatenate_identifiers,
    identifiers,
    in_order,
    positions,
    refuse_misread,
)
from esl_linear._formula.expressions.values import exact_checksum
from esl_linear._types import Array, RowValues
from esl_linear.errors import EslLinearError


def read_labels(table: Table, given: Any, what: str) -> Identifiers:
    """Return the labels of the rows used, from a column's name, a Series or an array.

    A Series is matched by index. ``what`` names the labels in the error for a missing one.
    """
    if isinstance(given, pd.MultiIndex):
        given = given.to_flat_index()
    by_position = pd.api.types.is_list_like(given) or package_of(given) in ("polars", "pyarrow")
    by_position &= hasattr(given, "__len__") and not isinstance(given, pd.Series | pd.DataFrame)
    if by_position and len(given) == table.n_used != table.frame.nrows:
        # One label for each row used, as statsmodels needs them.
        column = Frame(pd.DataFrame(index=range(len(given)))).per_row(given, what)[0]
    else:
        column = table.frame.per_row(given, what)[0]
        column = column if table.rows is None else column.iloc[table.rows]
    found = identifiers(label_name(given), column)
    if found.missing is not None:
        first = table.frame.row_name(table.position(int(found.missing.argmax())))
        remedy = _how_to_drop_unlabelled(given, table.frame.chunk is not None)
        raise EslLinearError(
            f"{what} are missing for {counted(int(found.missing.sum()), 'row')} used, first for "
            f"{first}. {remedy} Do not replace them all by one value, which would "
            "make those rows one group."
        )
    if isinstance(given, str) and table.frame.chunk is None:
        # The model's own checksums do not cover this column, so compare its readings.
        now = exact_checksum(found.codes)
        rows = 0 if table.rows is None else exact_checksum(table.rows)
        if table.frame.label_checksums.setdefault((given, rows), now) != now:
            raise EslLinearError(f"Reading {given!r} {ROWS_CHANGED}")
    return found.occurring()


def _how_to_drop_unlabelled(given: object, in_chunks: bool) -> str:
    """Return a sentence with the call that leaves out the rows whose label is missing."""
    start = "To leave those rows out, make the model"
    if isinstance(given, str) and in_chunks:
        return f"To leave those rows out, apply dropna(subset=[{given!r}]) to each chunk."
    if isinstance(given, str):
        return f"{start} with subset=pd.notna(data[{given!r}])."
    if isinstance(given, pd.Series):
        return (
            f"A Series is matched to the data by its index. {start} with "
            "subset=labels.dropna().index."
        )
    return f"{start} with subset=pd.notna(labels)."


def label_name(given: object) -> str:
    """Return what messages call some labels: the name of their column, or else "groups"."""
    name = getattr(given, "name", given)
    return name if isinstance(name, str) else "groups"


@dataclass(frozen=True)
class Groups:
    """Distinct labels in order, so that nothing depends on the order of the rows."""

    name: str
    labels: pd.Index
    declared: bool  # by a Categorical

    @classmethod
    def of(cls, table: Table, given: RowValues, what: str) -> tuple[Groups, Array]:
        """Return the groups of the rows used, and each row's position among them."""
        if isinstance(given, str) and len(names := columns_in(given, table.frame)) > 1:
            parts = [cls.of(table, name, what) for name in names]
            pairs, codes = reduce(cls.crossed, [(groups.checked(), at) for groups, at in parts])
            places, labels = in_order(pairs.labels)
            return cls(given, labels, declared=True), places[codes]
        found = read_labels(table, given, what)
        return cls(label_name(given), found.labels, found.declared), found.codes

    @classmethod
    def merged(cls, parts: Sequence[Groups]) -> tuple[Groups, list[Array]]:
        """Return the groups of several chunks, and where each chunk's groups are among them."""
        name = parts[0].name
        whole = concatenate_identifiers(name, [part._identifiers for part in parts])
        places = np.split(whole.codes, np.cumsum([len(part) for part in parts[:-1]], dtype=int))
        return cls(name, whole.labels, whole.declared), places

    @classmethod
    def crossed(cls, *ways: tuple[Groups, Array]) -> tuple[Groups, Array]:
        """Return the pairs that occur in two groupings, known by hashes, and each row's pair."""
        (first, rows), (second, columns) = ways
        codes, pairs = pd.factorize(rows.astype(np.int64) * len(second) + columns)
        left, right = np.divmod(pairs, len(second))
        hashes = pd.util.hash_array(first.hashes)[left] + second.hashes[right]
        return cls("groups", pd.Index(hashes), declared=True), codes

    @property
    def hashes(self) -> Array:
        """For each label, a number that is the same in every chunk."""
        labels = self.labels
        if isinstance(labels, pd.DatetimeIndex | pd.TimedeltaIndex):
            labels = pd.Index(labels.as_unit("us").asi8)
        values = labels.to_numpy()
        if values.dtype.kind == "f":  # another chunk may hold whole numbers as integers
            whole = np.nan_to_num(values, posinf=0, neginf=0).clip(-(2**62), 2**62).astype(np.int64)
            values = np.where(whole == values, whole, values.view(np.int64))
        return pd.util.hash_array(
            values.astype(str).astype(object) if values.dtype == object else values
        )

    def __len__(self) -> int:
        return len(self.labels)

    def codes(self, table: Table, given: RowValues, what: str) -> Array:
        """Return the position among these groups of each row used in one chunk."""
        found, codes = Groups.of(table, given, what)
        places = positions(self.labels, found.labels)
        if (places < 0).any():
            raise EslLinearError(f"{what} changed between passes. Give the same chunks each time.")
        return places[codes]

    def checked(self) -> Groups:
        """Return these groups, or raise if some labels seem to be mistyped or rounded together."""
        refuse_misread(self.name, self._identifiers)
        return self

    @property
    def _identifiers(self) -> Identifiers:
        """The groups as a column of labels, with one row for each group."""
        return Identifiers(np.arange(len(self), dtype=np.int32), self.labels, None, self.declared)


@dataclass(frozen=True)
class GroupSums:
    """Sums over the rows of each group. Those of chunks merge by label."""

    groups: Groups
    sums: Array  # the last axis goes through the groups

    @classmethod
    def total(cls, parts: Sequence[GroupSums]) -> GroupSums:
        """Return the sums of several chunks, matched by label."""
        groups, places = Groups.merged([part.groups for part in parts])
        sums = np.zeros((*parts[0].sums.shape[:-1], len(groups)), parts[0].sums.dtype)
        for part, columns in zip(parts, places):
            sums[..., columns] += part.sums
        return cls(groups, sums)

    @classmethod
    def merged(cls, chunks: Sequence[GroupSums | None]) -> GroupSums | None:
        """Return the total of the chunks that have rows, or None if none has."""
        parts = [part for part in chunks if part is not None]
        return cls.total(parts) if parts else None


def group_sizes(source: Source, given: RowValues, option: str) -> GroupSums:
    """Return the groups that an option names, with the number of observations in each."""
    work = partial(_group_sizes_in_chunk, given, f"The {option}")
    columns = source.columns_for(given, option)
    sizes = source.reduce("Counting groups", work, GroupSums.merged, columns)
    assert sizes is not None
    return replace(sizes, groups=sizes.groups.checked())


def _group_sizes_in_chunk(given: RowValues, what: str, table: Table) -> GroupSums | None:
    """Return the number of observations in each group of one chunk, or None if it is empty."""
    if not table.n_used:
        return None
    groups, codes = Groups.of(table, given, what)
    return GroupSums(groups, np.bincount(codes, table.repeats))
