"""Many short numeric columns, held as one array so that they cost no Python object each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, repeat

import numpy as np

from esl_linear._formula.expressions.values import LARGEST, SMALLEST
from esl_linear._types import Array

_EXACT_IN_FLOAT = 2.0**53  # float64 holds every integer below this


@dataclass(frozen=True)
class NumberBlock:
    """A private copy of some columns. None is infinite or extreme, but some may have gaps."""

    data: Array  # float64, with a row for each column
    names: list[str]  # of the rows of ``data``
    dtypes: Sequence[np.dtype]  # that the columns had
    places: dict[str, int]  # each column's row in ``data``; other rows are to be ignored
    incomplete: list[str] = field(default_factory=list)  # these may have missing values

    @classmethod
    def of(cls, names: list[str], data: Array, dtypes: Sequence[np.dtype]) -> NumberBlock:
        """Return the block of those rows of ``data`` that need no message and lose no digit."""
        places = dict(zip(names, range(len(names))))
        incomplete = []
        with np.errstate(all="ignore"):
            squares = np.einsum("ij,ij->i", data, data)
        # One pass clears most columns. A NaN fails it too.
        doubtful = np.flatnonzero(~((squares > SMALLEST) & (squares < _EXACT_IN_FLOAT**2)))
        sizes = np.fmax.reduce(np.abs(data[doubtful]), axis=1, initial=0)
        for row, size in zip(doubtful.tolist(), sizes.tolist()):
            has_gaps = np.isnan(squares[row])
            # Integers must come back from the floats as they were.
            altered = dtypes[row].kind != "f" and (has_gaps or size >= _EXACT_IN_FLOAT)
            if altered or size > LARGEST or 0 < size < SMALLEST:
                del places[names[row]]
            elif has_gaps:
                incomplete.append(names[row])
        return cls(data, names, dtypes, places, incomplete)

    def column(self, name: str) -> Array:
        """Return one column, in the dtype that it had."""
        row = self.places[name]
        return self.data[row].astype(self.dtypes[row], copy=False)

    def span_of(self, names: list[str]) -> slice | None:
        """Return the rows of ``data`` that hold these columns, if they form a run in order."""
        first = self.places.get(names[0])
        if first is None or len(self.places) < len(self.names):  # an ignored row may be among them
            return None
        span = slice(first, first + len(names))
        return span if self.names[span] == names else None

    def missing(self) -> dict[str, Array]:
        """Return a mask of the missing rows, for each column that has any."""
        names = [name for name in self.incomplete if name in self.places]
        masks = np.isnan(self.data[[self.places[name] for name in names]])
        return dict(compress(zip(names, masks), map(np.any, masks)))

    def only(self, names: Sequence[str]) -> NumberBlock:
        """Return the block with those of its columns that are among ``names``."""
        return replace(self, places={n: self.places[n] for n in names if n in self.places})

    def take(self, rows: Array) -> NumberBlock:
        """Return the block of some of the data's rows."""
        return replace(self, data=self.data.take(rows, axis=1))


NO_BLOCK = NumberBlock(np.empty((0, 0)), [], (), {})


class BlockValues(Mapping[str, Array]):
    """The values of variables by name: those of a block, and ``separate`` ones that come first."""

    def __init__(self, block: NumberBlock, separate: dict[str, Array]) -> None:
        if not block.places.keys().isdisjoint(separate):
            block = block.only([name for name in block.places if name not in separate])
        self.block = block
        self.separate = separate

    def __getitem__(self, name: str) -> Array:
        return self.separate[name] if name in self.separate else self.block.column(name)

    def __iter__(self) -> Iterator[str]:
        return chain(self.separate, self.block.places)

    def __len__(self) -> int:
        return len(self.separate) + len(self.block.places)


def with_values(values: Mapping[str, Array], more: Mapping[str, Array]) -> Mapping[str, Array]:
    """Return the values with some added or replaced. A block stays whole."""
    if isinstance(values, BlockValues):
        return BlockValues(values.block, {**values.separate, **more})
    return {**values, **more}


def outside_block(values: Mapping[str, Array]) -> Mapping[str, Array]:
    """Return the values that are in no block, and so may share the user's memory."""
    return values.separate if isinstance(values, BlockValues) else values


def gather(values: Mapping[str, Array], names: list[str], rows: slice | Array) -> Array:
    """Return some rows of numeric variables as floats, with a row for each variable.

    The result may be a view of a block, and must not be written to.
    """
    if not isinstance(values, BlockValues):
        return np.array([values[name][rows] for name in names], float)
    block = values.block
    if span := block.span_of(names):
        adjacent = block.data[span]
        return adjacent[:, rows] if isinstance(rows, slice) else adjacent.take(rows, axis=1)
    places = np.fromiter(map(block.places.get, names, repeat(-1)), np.intp, len(names))
    if isinstance(rows, slice):
        gathered = block.data[places, rows]
    else:
        gathered = block.data[places[:, None], rows]
    for position in np.flatnonzero(places < 0).tolist():
        gathered[position] = values.separate[names[position]][rows]
    return gathered
