"""The distinct combinations of absorbed labels in chunks, from which their levels are learned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from esl_linear._design.absorbed_levels import Labels
from esl_linear._expressions.identifiers import (
    Identifiers,
    clash,
    combined,
    has_long_integers,
    in_order,
    recoded,
    remedy_for,
)
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


@dataclass(frozen=True)
class Cells:
    """Combinations of labels, and the number of rows that have each."""

    labels: Labels
    repeats: Array

    @classmethod
    def of(cls, labels: Labels, rows: Array | None, repeats: Array | None = None) -> Cells:
        """The distinct combinations in some rows, which have no missing label."""
        kept = {}
        for name, column in labels.items():
            codes = column.codes if rows is None else column.codes[rows]
            column = replace(column, codes=codes, missing=None)
            kept[name] = column if column.declared else column.occurring()
        return _distinct(kept, repeats)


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
        labels = {name: _stacked(name, [p.labels[name] for p in self.parts]) for name in names}
        return _distinct(labels, np.concatenate([part.repeats for part in self.parts]))


def _distinct(labels: Labels, repeats: Array | None) -> Cells:
    cells = combined(list(labels.values())).occurring()
    assert isinstance(cells.labels, pd.MultiIndex)
    members = (np.asarray(codes, np.int32) for codes in cells.labels.codes)
    distinct = {name: replace(labels[name], codes=codes) for name, codes in zip(labels, members)}
    return Cells(distinct, np.bincount(cells.codes, repeats).astype(np.int64))


def _stacked(name: str, parts: Sequence[Identifiers]) -> Identifiers:
    """One column of several chunks. Categoricals keep their order if they agree on it."""
    first = parts[0].labels
    strictest = max((part.labels for part in parts), key=has_long_integers)
    for part in parts:
        if kinds := clash(strictest, part.labels):
            raise EslLinearError(
                f"{name!r} holds {kinds[0]} in some chunks and {kinds[1]} in others. "
                + remedy_for(kinds)
            )
    if all(part.declared and part.labels.equals(first) for part in parts):
        return replace(parts[0], codes=np.concatenate([part.codes for part in parts]))
    others = [part.labels for part in parts[1:]]
    if isinstance(first, pd.DatetimeIndex) and first.tz is not None:
        others = [pd.DatetimeIndex(labels).tz_convert(first.tz) for labels in others]
    places, labels = in_order(first.append(others))
    own = np.split(places, np.cumsum([len(part.labels) for part in parts[:-1]]))
    return Identifiers(np.concatenate([recoded(p.codes, at) for p, at in zip(parts, own)]), labels)
