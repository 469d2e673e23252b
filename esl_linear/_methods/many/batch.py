"""What a kind of many fits must provide: the sums of each, and its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, ClassVar, NamedTuple, Self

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

SLAB_CELLS = 2**18  # fits are solved in slabs of about this many numbers, which stay in cache


@dataclass(frozen=True)
class Sums:
    """The cross-products of some fits' columns U = ([1, X] − origin) @ basis, and y − level.

    The last axis goes through the fits. It has length 1 for what they share.
    """

    origin: Array
    level: Array
    xx: Array
    xy: Array
    yy: Array
    totals: Array  # N, Σw, Σwy and Σwy², with y before any factor is absorbed

    def __add__(self, other: Sums) -> Sums:
        names = ("xx", "xy", "yy", "totals")
        return replace(self, **{n: getattr(self, n) + getattr(other, n) for n in names})


class Block(NamedTuple):
    """Rows of some fits, padded with zeros."""

    places: Array  # among the fits that were asked for
    columns: Array  # fits × rows × [1, X, y], less each fit's origin and times √w


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Many fits of one design. Those that are named by position are ``fits``."""

    pooled: Fit  # on all the rows
    keys: pd.Index
    reads: Sequence[str] = ()  # columns besides the model's
    noun: ClassVar[str]

    @property
    def sample(self) -> Sample:
        """All the rows."""
        return self.pooled.sample

    @cached_property
    def kept(self) -> Array:
        """The columns that are not aliased in all the rows, with the constant's first."""
        design, estimate = self.sample.design, self.pooled.estimate
        order = np.array([*dict.fromkeys([*design.constant, *design.regressors.tolist()])])
        return order[~np.isnan(estimate.params[order])]

    @property
    def basis(self) -> Array:
        """The combinations of [1, X] that the ``sums`` are of."""
        return np.eye(self.sample.design.width - 1)[:, self.kept]

    @cached_property
    def in_memory(self) -> bool:
        """Whether a pass over some fits' rows costs only those rows."""
        return self.sample.source.table_if_held() is not None

    @property
    def idle(self) -> Array:
        """For each fit, whether it is no surprise if it has too few rows."""
        return np.zeros(len(self.keys), bool)

    def together(self) -> list[Array]:
        """Sets of fits whose ``sums`` can be found at once."""
        return [np.arange(len(self.keys))]

    def slabs(self, fits: Array) -> list[Array]:
        """Some fits in parts. On chunks each part would cost a pass, so there is one."""
        size = self._slab_size if self.in_memory else len(self.keys)
        return [fits[start : start + size] for start in range(0, len(fits), size)]

    @property
    def _slab_size(self) -> int:
        return max(SLAB_CELLS // self.sample.design.width**2, 1)

    def sums(self, fits: Array) -> Sums:
        """The sums of a slab."""
        raise NotImplementedError

    def blocks(self, table: Table, fits: Array, origin: Array) -> Iterator[Block]:
        """The rows in one chunk of some fits, about the ``origin`` of each."""
        raise NotImplementedError

    def tables(self, table: Table, fits: Sequence[int]) -> Iterator[Table]:
        """The rows in one chunk of each of some fits."""
        raise NotImplementedError

    def moments(self, table: Table, fits: Sequence[int]) -> list[Moments | None]:
        """Their moments, by the careful path."""
        tables = zip(fits, self.tables(table, fits))
        return [moments_if_any(self.design_of(fit), own) for fit, own in tables]

    def design_of(self, fit: int) -> Design:
        """The design of one fit."""
        return self.sample.design

    def counts(self, table: Table, fit: int, used: int) -> RowCounts:
        """How many of one chunk's rows are a fit's, and why only so many are ``used``."""
        raise NotImplementedError

    @property
    def shared_counts(self) -> RowCounts:
        """Those of the rows that no fit has."""
        return RowCounts()

    def sample_of(self, fit: int) -> Sample:
        """One fit's sample, like any other."""
        detached = self.detached
        counts = self.shared_counts + self.reduce("Counting rows", partial(_counts, fit), total)
        if not counts.used:
            raise EslLinearError(f"The {self.noun} {quoted(self.keys[fit])} has no complete rows.")
        sample = replace(self.sample, design=self.design_of(fit), counts=counts, warnings=())
        return sample.part(partial(_table, detached, fit), self.reads)

    @cached_property
    def detached(self) -> Self:
        """The batch without its rows, to be sent to Dask's workers."""
        if self.in_memory:
            return self
        return replace(
            self, pooled=replace(self.pooled, sample=replace(self.sample, source=Source()))
        )

    def reduce(self, what: str, work: Callable[[Any, Table], T], merge: Merge[T]) -> T:
        """Do ``work`` with this batch on each chunk, and merge the results."""
        return self.sample.source.reduce(what, partial(work, self.detached), merge, self.reads)


def _table(batch: Batch, fit: int, table: Table) -> Table:
    return next(batch.tables(table, [fit]))


def _counts(fit: int, batch: Batch, table: Table) -> RowCounts:
    own = _table(batch, fit, table)
    counts = batch.counts(table, fit, own.n_used)
    return replace(counts, used=own.n_used, log_weights=float(np.log(own.weights).sum()))


def first_known(parts: Sequence[Array]) -> Array:
    """Merge results by taking the first that is not NaN."""
    return reduce(lambda first, later: np.where(np.isnan(first), later, first), parts)


def add_by_fit(sums: Array, places: Array, parts: Array) -> None:
    """Add each part to the sum of its fit, which may have several."""
    if len(np.unique(places)) == len(places):
        sums[places] += parts
    else:
        np.add.at(sums, places, parts)
