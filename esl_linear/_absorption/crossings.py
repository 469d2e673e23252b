"""The normal equations DᵀWD of absorbed dummies D, and what remains once the first factor is
eliminated.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, TypeAlias

import numpy as np

from esl_linear._types import Array

Table: TypeAlias = Any  # a dense array, or a scipy.sparse array if most of its cells are empty

# Up to this many cells to an entry, a dense table is quicker and at most twice the size.
_CELLS_PER_ENTRY = 3


@dataclass(frozen=True, eq=False)
class Crossings:
    """The blocks of DᵀWD: the weight of each level, and of each pair of levels.

    The crossings of chunks with the same levels can be added.
    """

    totals: tuple[Array, ...]
    pairs: dict[tuple[int, int], Table]  # for factors f < g: levels of f by levels of g
    # DᵀD, which gives a rank that no weight can blur. Two factors need only their pattern.
    counts: Crossings | None = None

    @classmethod
    def of(cls, codes: Sequence[Array], sizes: Sequence[int], weights: Array | None) -> Crossings:
        """Return the crossings of rows with these levels. ``sizes`` counts each factor's levels."""
        totals = tuple(_level_weights(code, weights, size) for code, size in zip(codes, sizes))
        pairs = {
            (f, g): cross_table(codes[f], codes[g], (int(sizes[f]), int(sizes[g])), weights)
            for f, g in combinations(range(len(codes)), 2)
        }
        needs_counts = weights is not None and len(codes) > 2
        return cls(totals, pairs, cls.of(codes, sizes, None) if needs_counts else None)

    def __add__(self, other: Crossings) -> Crossings:
        """Return the crossings of the rows of both."""
        totals = tuple(mine + theirs for mine, theirs in zip(self.totals, other.totals))
        pairs = {
            key: _dense_or_sparse(table + other.pairs[key]) for key, table in self.pairs.items()
        }
        if self.counts is None and other.counts is None:
            return Crossings(totals, pairs)
        return Crossings(totals, pairs, (self.counts or self) + (other.counts or other))

    @property
    def sizes(self) -> list[int]:
        """The number of levels of each factor."""
        return [len(total) for total in self.totals]

    def select(self, factors: Sequence[int]) -> Crossings:
        """Return the crossings of only these factors, in this order."""
        pairs = {
            (f, g): self.pair(factors[f], factors[g])
            for f, g in combinations(range(len(factors)), 2)
        }
        counts = self.counts.select(factors) if self.counts and len(factors) > 2 else None
        return Crossings(tuple(self.totals[f] for f in factors), pairs, counts)

    def pair(self, f: int, g: int) -> Table:
        """Return the weights of the levels of factor f (rows) by those of factor g (columns)."""
        return self.pairs[f, g] if f < g else self.pairs[g, f].T

    def parts(self, f: int, g: int) -> tuple[Array, Array]:
        """Return the connected part of each level of f, and of each level of g.

        Two levels are connected if a chain of rows leads from one to the other. Parts count from 0.
        """
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        table = self.pair(f, g)
        down, across = table.shape
        if down < across:
            return self.parts(g, f)[::-1]
        if isinstance(table, np.ndarray):
            meets = table > 0
            ones = meets.astype(np.float32)
            labels = connected_components(sparse.csr_array(ones.T @ ones), directed=False)[1]
            return labels[meets.argmax(axis=1)], labels
        # It is enough to link each level of g to the first that shares a level of f with it.
        table = table.tocsr()
        anchors = table.indices[table.indptr[:-1]]
        links = (np.repeat(anchors, np.diff(table.indptr)), table.indices)
        graph = sparse.coo_array((np.ones(table.nnz, bool), links), shape=(across, across))
        labels = connected_components(graph.tocsr(), directed=False)[1]
        return labels[anchors], labels


def to_dense_array(table: Table) -> Array:
    """Return a dense or sparse table as a NumPy array."""
    return table if isinstance(table, np.ndarray) else table.toarray()


def _level_weights(codes: Array, weights: Array | None, size: int) -> Array:
    """Return the sum of the rows' weights in each of ``size`` levels."""
    return np.bincount(codes, weights, size).astype(float, copy=False)


def cross_table(down: Array, across: Array, shape: tuple[int, int], weights: Array | None) -> Table:
    """Return the sum of the rows' weights for each pair of levels of two factors."""
    cells = shape[0] * shape[1]
    if cells <= _CELLS_PER_ENTRY * len(down):
        cell = np.multiply(down, shape[1], dtype=np.intp)
        cell += across
        table = np.zeros(cells)
        np.add.at(table, cell, 1.0 if weights is None else weights)
        return _dense_or_sparse(table.reshape(shape))
    if shape[0] < shape[1]:  # many short rows sort faster than a few long ones
        return cross_table(across, down, shape[::-1], weights).T
    from scipy import sparse

    values = np.ones(len(down)) if weights is None else np.asarray(weights, float)
    places = (down.astype(np.int32, copy=False), across.astype(np.int32, copy=False))
    return _dense_or_sparse(sparse.coo_array((values, places), shape=shape).tocsr())


def _dense_or_sparse(table: Table) -> Table:
    """Return the table as a sparse array if most of its cells are empty, or else a dense one."""
    is_dense = isinstance(table, np.ndarray)
    entries = np.count_nonzero(table) if is_dense else table.nnz
    if table.shape[0] * table.shape[1] <= _CELLS_PER_ENTRY * entries:
        return to_dense_array(table)
    from scipy import sparse

    return sparse.csr_array(table) if is_dense else table


_MOST_ENTRIES = 5e7  # of a sparse S, at 12 bytes each
_MOST_GROWTH = 24  # or else it may have this many times the entries of B
# BLAS multiplies about a hundred times faster than a sparse product does, so it wins from the
# square root of that share of filled cells.
_DENSE_PRODUCT = 0.1
_MOST_DENSE_CELLS = 2**23


def _product(left: Table, right: Table) -> Table:
    """Return the matrix product of two tables, by dense arithmetic if they are full enough."""
    # The size of a sparse array is its number of entries.
    cells = [(math.prod(table.shape), table.size) for table in (left, right)]
    if all(count <= min(filled / _DENSE_PRODUCT, _MOST_DENSE_CELLS) for count, filled in cells):
        return to_dense_array(left) @ to_dense_array(right)
    return left @ right


class Schur:
    """The Schur complement S = R − BᵀT⁻¹B, where DᵀWD = [[T, B], [Bᵀ, R]].

    T is the block of the first factor. It is diagonal, so that factor is eliminated exactly, and S
    holds the equations for the others. A vector is a column with the levels of factors 1, 2, ...
    one after another.
    """

    def __init__(self, crossings: Crossings) -> None:
        self.crossings = crossings
        self.first = crossings.totals[0]
        self.totals = np.concatenate([np.empty(0), *crossings.totals[1:]])
        self.size = len(self.totals)
        ends = np.cumsum([0, *crossings.sizes[1:]])
        self.spans = {f: slice(*span) for f, span in enumerate(pairwise(ends), start=1)}

    def first_means(self, vectors: Array) -> Array:
        """Return T⁻¹Bx: the mean of the other factors' effects x in each level of the first."""
        sums = np.zeros((len(self.first), vectors.shape[1]), vectors.dtype)
        for f, span in self.spans.items():
            sums += self.crossings.pair(0, f) @ vectors[span]
        sums /= self.first[:, None]
        return sums

    def sums_of_first(self, effects: Array) -> Array:
        """Return Bᵀa: the sum of the first factor's effects a in each level of the others."""
        sums = np.empty((self.size, effects.shape[1]), effects.dtype)
        for f, span in self.spans.items():
            sums[span] = self.crossings.pair(f, 0) @ effects
        return sums

    def times(self, vectors: Array) -> Array:
        """Return Sx, without forming S."""
        product = self.totals[:, None] * vectors
        for f, down in self.spans.items():
            for g, across in self.spans.items():
                if f != g:
                    product[down] += self.crossings.pair(f, g) @ vectors[across]
        return product - self.sums_of_first(self.first_means(vectors))

    @cached_property
    def diagonal(self) -> Array:
        """The diagonal of S."""
        diagonal = self.totals.copy()
        for f, span in self.spans.items():
            table = self.crossings.pair(0, f)
            diagonal[span] -= (table * self._first_factor_shares(f)).sum(axis=0)
        return diagonal

    def can_be_formed(self) -> bool:
        """Return whether a sparse S is sure to fit in memory."""
        of_b, of_s = self._entries
        return of_s <= max(_MOST_ENTRIES, _MOST_GROWTH * of_b)

    @property
    def growth(self) -> float:
        """About how many products with B cost as much as forming S."""
        of_b, of_s = self._entries
        return of_s / max(of_b, 1)

    @cached_property
    def _entries(self) -> tuple[float, float]:
        """The number of entries in the sparse tables of B, and the most that they give to S.

        A level of the first factor adds an entry for each pair of the levels that it meets.
        """
        tables = [self.crossings.pair(0, f) for f in self.spans]
        lengths = sum(np.diff(t.tocsr().indptr) for t in tables if not isinstance(t, np.ndarray))
        return float(np.sum(lengths)), float(np.sum(np.square(lengths, dtype=float)))

    def block(self, f: int, g: int) -> Table:
        """Return the rows of S for factor f and its columns for factor g."""
        from scipy import sparse

        through_first = _product(self.crossings.pair(f, 0), self._first_factor_shares(g))
        if f != g:
            return self.crossings.pair(f, g) - through_first
        # Each row of this block sums to zero, which gives its diagonal without cancellation.
        if isinstance(through_first, np.ndarray):
            np.fill_diagonal(through_first, 0)
            return np.diag(through_first.sum(axis=1)) - through_first
        links = sparse.csr_array(through_first)
        links = links - sparse.diags_array(links.diagonal())
        return sparse.diags_array(links.sum(axis=1)) - links

    def to_dense(self) -> Array:
        """Return S as a NumPy array."""
        matrix = np.empty((self.size, self.size))
        for f, down in self.spans.items():
            for g, across in self.spans.items():
                block = to_dense_array(self.block(f, g)) if f <= g else matrix[across, down].T
                matrix[down, across] = block
        return matrix

    def to_sparse(self) -> Table:
        """Return S as a sparse array."""
        from scipy import sparse

        factors = list(self.spans)
        upper = {
            (f, g): sparse.csr_array(self.block(f, g)) for f in factors for g in factors if f <= g
        }
        rows = [[upper[f, g] if f <= g else upper[g, f].T for g in factors] for f in factors]
        return sparse.block_array(rows, format="csr")

    def _first_factor_shares(self, f: int) -> Table:
        """Return T⁻¹B: each first-factor level's share of its weight in each level of f."""
        table = self.crossings.pair(0, f)
        if isinstance(table, np.ndarray):
            return table / self.first[:, None]
        shares = table.tocsr(copy=True)
        shares.data /= np.repeat(self.first, np.diff(shares.indptr))
        return shares
