"""What the three kinds of many fits share: those for each response, each group and each window.

A *batch* is all the fits of one call. They are solved in *slabs*, which are sets of fits small
enough to stay in the cache. Fits are named by their positions, in arrays called ``fits``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from esl_linear._checks import quoted
from esl_linear._data.reduction import moments_if_any
from esl_linear._data.sample import Sample
from esl_linear._data.source import Merge, Source, T, total
from esl_linear._data.table import Table
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.statistics import RowCounts
from esl_linear._inference.fit import Fit
from esl_linear._linalg.moments import Moments
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

SLAB_CELLS = 2**18  # about how many numbers a slab's arrays hold


class Totals(NamedTuple):
    """Four sums over each fit's rows, with y as it is before any fixed effects are absorbed."""

    nobs: Array
    weight: Array  # Σw
    response: Array  # Σwy
    squares: Array  # Σwy²


@dataclass(frozen=True)
class Sums:
    """The cross-products of some fits' columns U = ([1, X] − origin) @ basis, and y − level.

    The last axis goes through the fits. It has length 1 for what they all share.
    """

    origin: Array
    level: Array  # the origin of y
    xx: Array
    xy: Array
    yy: Array
    totals: Array  # a row for each field of ``Totals``
    # If given, the columns [1, X, y] less their origin were first multiplied by each fit's matrix.
    transforms: Array | None = None

    def __add__(self, other: Sums) -> Sums:
        """Return the sums of two chunks together."""
        added = ("xx", "xy", "yy", "totals")
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in added})


class Block(NamedTuple):
    """Some rows of some fits, padded with zeros to one length."""

    places: Array  # of the fits, among those that were asked for
    columns: Array  # fits × rows × [1, X, y], less each fit's origin and times √w


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Many fits of one design. A subclass says which rows and which response each fit has."""

    pooled: Fit  # on all the rows
    keys: pd.Index  # a label for each fit
    extra_columns: Sequence[str] = ()  # that a pass must read, besides the model's
    noun: ClassVar[str]  # what one fit is called in messages

    @property
    def sample(self) -> Sample:
        """The sample of all the rows."""
        return self.pooled.sample

    @cached_property
    def kept(self) -> Array:
        """The columns that are not aliased in all the rows, with the constant's first."""
        design = self.sample.design
        order = np.array([*dict.fromkeys([*design.constant, *design.regressors.tolist()])])
        return order[~np.isnan(self.pooled.estimate.params[order])]

    @property
    def basis(self) -> Array:
        """The combinations of the columns [1, X] whose cross-products ``sums`` gives."""
        return np.eye(self.sample.design.width - 1)[:, self.kept]

    @property
    def leading_dummies(self) -> int:
        """How many of the columns in ``basis``, from the first on, are dummies without weights.

        Their cross-products are exact, so it is plain whether one is a combination of the others.
        """
        return 0

    @cached_property
    def in_memory(self) -> bool:
        """Whether the rows are in memory, so that reading some fits' rows costs only those."""
        return self.sample.source.table_if_held() is not None

    @property
    def wanted(self) -> Array:
        """The fits that must be solved. Any other is NaN, or is a copy of one of these."""
        return np.arange(len(self.keys))

    @property
    def originals(self) -> Array | None:
        """For each fit, the one that it is a copy of, or itself. None if there are no copies."""
        return None

    @property
    def may_be_blank(self) -> Array:
        """For each fit, whether too few rows are to be expected, and so need no warning."""
        return np.zeros(len(self.keys), bool)

    def sets_solved_together(self) -> list[Array]:
        """Return sets of fits whose ``sums`` can be found in one pass."""
        return [self.wanted]

    def slabs(self, fits: Array) -> list[Array]:
        """Return some fits split into slabs. On chunks each would cost a pass, so there is one."""
        size = self._slab_size if self.in_memory else len(self.keys)
        return [fits[start : start + size] for start in range(0, len(fits), size)]

    @property
    def _slab_size(self) -> int:
        """The number of fits that are solved at once (a slab), which bounds the memory used."""
        return max(SLAB_CELLS // self.sample.design.width**2, 1)

    def sums(self, fits: Array) -> Sums:
        """Return the cross-products of the fits in a slab."""
        raise NotImplementedError

    def blocks(self, table: Table, fits: Array, origin: Array) -> Iterator[Block]:
        """Yield the rows that some fits have in one chunk, less the ``origin`` of each fit."""
        raise NotImplementedError

    def tables(self, table: Table, fits: Sequence[int]) -> Iterator[Table]:
        """Yield, for each of some fits, the table of its rows in one chunk."""
        raise NotImplementedError

    def moments(self, table: Table, fits: Sequence[int]) -> list[Moments | None]:
        """Return each fit's moments in one chunk as ``ols`` finds them; None if it has no rows."""
        tables = self.tables(table, fits)
        return [moments_if_any(self.design_of(fit), rows) for fit, rows in zip(fits, tables)]

    def design_of(self, fit: int) -> Design:
        """Return the design of one fit."""
        return self.sample.design

    def dropped_counts(self, table: Table, fit: int, used: int) -> RowCounts:
        """Return how many of one chunk's rows belong to a fit, and why only so many are used."""
        raise NotImplementedError

    @property
    def shared_counts(self) -> RowCounts:
        """The counts of the rows that every fit drops."""
        return RowCounts()

    def sample_of(self, fit: int) -> Sample:
        """Return one fit's sample, like that of any other model."""
        counts = self.shared_counts + self.reduce("Counting rows", partial(_count_rows, fit), total)
        if not counts.used:
            raise EslLinearError(f"The {self.noun} {quoted(self.keys[fit])} has no complete rows.")
        sample = replace(self.sample, design=self.design_of(fit), counts=counts, warnings=())
        return sample.part(partial(_table_of, self.detached, fit), self.extra_columns)

    @cached_property
    def detached(self) -> Self:
        """The batch without its source of chunks, so that it can be sent to Dask's workers."""
        if self.in_memory:
            return self
        sample = replace(self.sample, source=Source())
        return replace(self, pooled=replace(self.pooled, sample=sample))

    def reduce(self, what: str, work: Callable[[Self, Table], T], merge: Merge[T]) -> T:
        """Call ``work(batch, chunk)`` for each chunk, and return the merged results."""
        on_chunk = partial(work, self.detached)
        return self.sample.source.reduce(what, on_chunk, merge, self.extra_columns)


def _table_of(batch: Batch, fit: int, table: Table) -> Table:
    """Return the rows that one fit has in one chunk."""
    return next(batch.tables(table, [fit]))


def _count_rows(fit: int, batch: Batch, table: Table) -> RowCounts:
    """Return how many rows of one chunk a fit uses, and how many it drops."""
    rows = _table_of(batch, fit, table)
    counts = batch.dropped_counts(table, fit, rows.n_used)
    return replace(counts, used=rows.n_used, log_weights=float(np.log(rows.weights).sum()))


def first_known(parts: Sequence[Array]) -> Array:
    """Return, at each position of some arrays, the first of their values that is not NaN."""
    return reduce(lambda first, later: np.where(np.isnan(first), later, first), parts)


def add_by_fit(sums: Array, places: Array, parts: Array) -> None:
    """Add each part to the entry of ``sums`` at its place. A place may occur several times."""
    if len(np.unique(places)) == len(places):
        sums[places] += parts
    else:
        np.add.at(sums, places, parts)  # much slower
