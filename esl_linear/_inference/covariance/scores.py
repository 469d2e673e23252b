"""Scores: all that a robust covariance may know of a fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from esl_linear._data.sample import Sample
from esl_linear._data.source import Merge, Source, T
from esl_linear._data.table import Table, blocks
from esl_linear._formula.design.design import Design
from esl_linear._linalg.estimate import Estimate
from esl_linear._types import Array

FULL_LEVERAGE = 1 - 1e-9  # above this, 1 − h has too few digits to divide by
MOST_EXACT_SHARE = 0.1  # of a variance, in rows fitted exactly; with more it is withheld


@dataclass(frozen=True)
class Scores:
    """The rows of orthonormal columns U, and the residuals e. Row i has the score uᵢeᵢ.

    The estimate errs by T Uᵀε, for its bread T, so a covariance need only estimate the variance of
    Uᵀε: the meat. In least squares U = √W Z T. Another estimator may take U from other columns.
    """

    sample: Sample  # the rows, with the columns Z that U and e are made from
    estimate: Estimate  # its bread makes U from Z, and its coefficients make e
    reported: Estimate  # the one whose covariance is wanted, with a bread for the same U

    @classmethod
    def of(cls, sample: Sample, estimate: Estimate) -> Scores:
        """Return the scores of a least-squares estimate."""
        return cls(sample, estimate, estimate)

    @property
    def design(self) -> Design:
        """The columns Z."""
        return self.sample.design

    @property
    def width(self) -> int:
        """The number of columns of U."""
        return self.estimate.bread.shape[1]

    @property
    def coefficients(self) -> Array:
        """Each reported coefficient's direction among the columns of U."""
        return self.reported.directions[int(0 not in self.design.columns) :]

    @property
    def nobs(self) -> int:
        """The number of observations, N."""
        return self.sample.moments.nobs

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom."""
        return self.estimate.df_resid

    @property
    def detached(self) -> Scores:
        """These scores without their rows, to be sent to Dask's workers."""
        return replace(self, sample=replace(self.sample, source=Source()))

    def reduce(
        self,
        what: str,
        work: Callable[[Scores, Table], T],
        merge: Merge[T],
        labels: Sequence[object] = (),
    ) -> T:
        """Return the merged results of ``work`` on each chunk, which may read these ``labels``.

        ``what`` names the job in messages and progress bars.
        """
        source = self.sample.source
        columns = [name for given in labels for name in source.columns_for(given, "groups")]
        return source.reduce(what, partial(work, self.detached), merge, columns)

    def blocks(self, table: Table) -> Iterator[tuple[slice, Array, Array]]:
        """Yield each block's positions, its Uᵀ, and √w times its residuals."""
        both = np.zeros((self.width + 1, self.design.width), order="F")
        both[:-1, :-1] = self.estimate.bread.T
        both[-1] = self.estimate.residual_coef
        for span, block in blocks(self.design, table, self.estimate.origin, weighted=True):
            product = both @ block.T
            yield span, product[:-1], product[-1]

    def leverage(self, table: Table, span: slice, basis: Array) -> Array:
        """Return the leverage of one copy of each row in a block, or raise if it is unknown."""
        self.design.within.require_leverage()
        return self.known_leverage(table, span, basis)

    def absorbed_leverage(self, table: Table, span: slice) -> Array | float:
        """Return what the absorbed factors add to the leverage of one copy of each row of a block.

        If that is too costly to find, every row gets the average.
        """
        within = self.design.within
        if not within:
            return 0.0
        if not within.has_leverage:
            return self.estimate.absorbed / self.nobs
        added = within.leverage(table.values, table.at(span))
        if (root_weights := table.root_weights(span)) is None:
            return added
        return table.per_copy(added * root_weights**2, span)

    def known_leverage(self, table: Table, span: slice, basis: Array) -> Array:
        """Return a block's leverages, without the absorbed factors' part if it is unknown."""
        leverage = table.per_copy(np.einsum("ij,ij->j", basis, basis), span)
        if self.design.within.has_leverage:
            return leverage + self.absorbed_leverage(table, span)
        return leverage

    def leverages(self, table: Table) -> Array:
        """Return the whole diagonal of the hat matrix, with values within rounding of 1 made 1."""
        out = np.empty(table.n_used)
        for span, basis, _ in self.blocks(table):
            out[span] = self.leverage(table, span, basis)
        out[out > FULL_LEVERAGE] = 1
        return out

    def rotate(self, axes: Array) -> Scores:
        """Return the same scores along other orthonormal axes."""
        return Scores(
            self.sample, *(replace(e, bread=e.bread @ axes) for e in (self.estimate, self.reported))
        )
