"""The groups that ``by=`` names, under their own labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._data.frame import Frame
from esl_linear._data.groups import Groups
from esl_linear._data.source import Source
from esl_linear._data.table import Table
from esl_linear._expressions.identifiers import identifiers, positions
from esl_linear._types import Array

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
