"""The equations that remain when the first factor, whose block is diagonal, is eliminated."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from esl_linear._absorption.solving.crossings import Crossings, Table, dense
from esl_linear._types import Array

# S may have so many entries (of 12 bytes), or so many times those of B.
_MOST_ENTRIES, _MOST_GROWTH = 5e7, 24


class Schur:
    """S = R − BᵀT⁻¹B, where DᵀWD = [[T, B], [Bᵀ, R]] and T belongs to factor 0.

    Vectors are columns, with the levels of factors 1, 2, ... one after another.
    """

    def __init__(self, crossings: Crossings) -> None:
        self.crossings = crossings
        self.first = crossings.totals[0]
        self.totals = np.concatenate([np.empty(0), *crossings.totals[1:]])
        self.size = len(self.totals)
        ends = np.cumsum([0, *crossings.sizes[1:]])
        self.spans = {f: slice(*span) for f, span in enumerate(pairwise(ends), start=1)}

    def first_means(self, vectors: Array) -> Array:
        """T⁻¹Bx: the mean of these effects in each level of the first factor."""
        sums = np.zeros((len(self.first), vectors.shape[1]), vectors.dtype)
        for f, span in self.spans.items():
            sums += self.crossings.pair(0, f) @ vectors[span]
        sums /= self.first[:, None]
        return sums

    def sums_of_first(self, effects: Array) -> Array:
        """Bᵀa: the sum of these effects of the first factor in each other level."""
        sums = np.empty((self.size, effects.shape[1]), effects.dtype)
        for f, span in self.spans.items():
            sums[span] = self.crossings.pair(f, 0) @ effects
        return sums

    def times(self, vectors: Array) -> Array:
        """Sx, without forming S."""
        product = self.totals[:, None] * vectors
        for f, down in self.spans.items():
            for g, across in self.spans.items():
                if f != g:
                    product[down] += self.crossings.pair(f, g) @ vectors[across]
        return product - self.sums_of_first(self.first_means(vectors))

    @cached_property
    def diagonal(self) -> Array:
        diagonal = self.totals.copy()
        for f, span in self.spans.items():
            table = self.crossings.pair(0, f)
            diagonal[span] -= (table * self._shares(f)).sum(axis=0)
        return diagonal

    def can_be_formed(self) -> bool:
        """Whether S is sure to fit: a level of the first factor links all those that it meets."""
        tables = [self.crossings.pair(0, f) for f in self.spans]
        lengths = sum(np.diff(t.tocsr().indptr) for t in tables if not isinstance(t, np.ndarray))
        entries = np.sum(np.square(lengths, dtype=float))
        return bool(entries <= max(_MOST_ENTRIES, _MOST_GROWTH * np.sum(lengths)))

    def block(self, f: int, g: int) -> Table:
        """The rows of S for factor f and its columns for factor g."""
        from scipy import sparse

        through_first = self.crossings.pair(f, 0) @ self._shares(g)
        if f != g:
            return self.crossings.pair(f, g) - through_first
        # Each row of this block sums to zero, which gives its diagonal without cancellation.
        links = sparse.csr_array(through_first)
        links = links - sparse.diags_array(links.diagonal())
        return sparse.diags_array(links.sum(axis=1)) - links

    def to_dense(self) -> Array:
        matrix = np.empty((self.size, self.size))
        for f, down in self.spans.items():
            for g, across in self.spans.items():
                block = dense(self.block(f, g)) if f <= g else matrix[across, down].T
                matrix[down, across] = block
        return matrix

    def to_sparse(self) -> Table:
        from scipy import sparse

        factors = list(self.spans)
        upper = {
            (f, g): sparse.csr_array(self.block(f, g)) for f in factors for g in factors if f <= g
        }
        rows = [[upper[f, g] if f <= g else upper[g, f].T for g in factors] for f in factors]
        return sparse.block_array(rows, format="csr")

    def _shares(self, f: int) -> Table:
        """T⁻¹B for one factor."""
        table = self.crossings.pair(0, f)
        if isinstance(table, np.ndarray):
            return table / self.first[:, None]
        shares = table.tocsr(copy=True)
        shares.data /= np.repeat(self.first, np.diff(shares.indptr))
        return shares
