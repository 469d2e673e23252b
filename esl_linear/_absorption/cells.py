"""The distinct combinations of absorbed labels in chunks, from which their levels are learned."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from esl_linear._absorption.levels import LabelColumns
from esl_linear._expressions.identifiers import (
    combined,
    stacked,
)
from esl_linear._types import Array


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
        labels = {name: stacked(name, [p.labels[name] for p in self.parts]) for name in names}
        return _distinct(labels, np.concatenate([part.repeats for part in self.parts]))


def _distinct(labels: LabelColumns, repeats: Array | None) -> Cells:
    cells = combined(list(labels.values())).occurring()
    assert isinstance(cells.labels, pd.MultiIndex)
    members = (np.asarray(codes, np.int32) for codes in cells.labels.codes)
    distinct = {name: replace(labels[name], codes=codes) for name, codes in zip(labels, members)}
    return Cells(distinct, np.bincount(cells.codes, repeats).astype(np.int64))
