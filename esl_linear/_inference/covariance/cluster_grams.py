"""Each cluster's cross-products, in orthonormal columns that span the whole hat matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg, sparse

from esl_linear._data.source import Merge, Source, T, total
from esl_linear._data.table import Table
from esl_linear._inference.covariance.cluster_sums import Clustering
from esl_linear._inference.covariance.scores import Scores
from esl_linear._linalg.moments import triangular_inverse
from esl_linear._types import Array

_REDUNDANT = 1e-11  # what rounding leaves of the squared length of a dummy that others explain
_FEW_CLUSTERS = 200  # in one block; more are taken together
_DENSE = 0.1  # the share of non-zero entries from which a dense product is faster

# Takes the clusters and the weights of some rows, and returns a row of factors for each sum.
Multipliers = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class ClusterColumns:
    """The columns [U, D, e]: those of the fit, those of absorbed dummies, and the residuals.

    One absorbed factor that is nested in the clusters, ``nested``, may stay absorbed. Its part of
    the hat matrix is orthogonal to the rest within every cluster, so it changes no adjustment.
    The other factors *cross* the clusters.
    """

    scores: Scores  # without their rows, which each pass is given
    way: Clustering
    nested: int | None = None
    effects: Sequence[Array] = ()  # for each absorbed factor, its levels' parts of the rows of D
    centre: Array | float = 0.0

    @classmethod
    def of(cls, scores: Scores, way: Clustering) -> ClusterColumns:
        """Return the columns, as yet without D, and with the largest nested factor absorbed."""
        nested = max(way.nested, key=lambda f: len(scores.design.absorbed[f].levels), default=None)
        return cls(scores.detached, way, nested)

    @property
    def dummies(self) -> int:
        """The number of levels of the crossing factors."""
        return sum(self._crossing.values())

    @property
    def width(self) -> int:
        """The number of columns in a block."""
        return self.scores.width + (self.effects[0].shape[1] if self.effects else 0) + 1

    @property
    def _crossing(self) -> dict[int, int]:
        """The number of levels of each crossing factor, by its place among the absorbed ones."""
        factors = enumerate(self.scores.design.absorbed)
        return {f: len(factor.levels) for f, factor in factors if f != self.nested}

    def reduce(self, source: Source, work: Callable[[Table], T], merge: Merge[T]) -> T:
        """Return the merged results of ``work`` on each chunk, which may read the clusters."""
        return source.reduce("CR2", work, merge, source.columns_for(self.way.given, "groups"))

    def weight_ranges(self, source: Source) -> tuple[Array, Array]:
        """Return the least and the greatest weight in each cluster."""
        least, negated = self.reduce(source, self._weight_extremes, partial(np.min, axis=0))
        return least, -negated

    def with_dummies(self, source: Source) -> ClusterColumns:
        """Return the columns with D: the crossing dummies, centred and made orthonormal.

        They are centred within the levels of the nested factor, or else about their means.
        """
        if not self._crossing:
            return self
        gram = self.reduce(source, self._dummy_gram, total)
        size = self.dummies
        with_nested = gram[size:, :size]
        totals = gram.diagonal()[size:]
        root = orthonormalising_root(gram[:size, :size].toarray(), with_nested, totals)
        means = np.asarray(with_nested @ root) / totals[:, None]
        effects = np.split(root, np.cumsum(list(self._crossing.values()))[:-1])
        if self.nested is None:
            return replace(self, effects=effects, centre=means)
        effects.insert(self.nested, -means)
        return replace(self, effects=effects)

    def grams(self, source: Source, multipliers: Multipliers | None = None) -> Array:
        """Return Σ m·zzᵀ over the rows z of each cluster, by multiplier m and then by cluster."""
        return self.reduce(source, partial(self._chunk_grams, multipliers), total)

    def marked_grams(self, source: Source, marks: Array) -> Array:
        """Return Σ rᵖ·zzᵀ over all rows for p = 0, 1 and 2, where r marks a row's cluster."""
        return self.reduce(source, partial(self._chunk_marked_grams, marks), total)

    def crossing_dummies(self, table: Table, by_cluster: bool = False) -> sparse.csr_matrix:
        """Return √w times the crossing dummies of one chunk; ``by_cluster``, a set for each."""
        codes = self._level_codes(table)
        count, clusters = (self.way.count, self.way.codes(table)) if by_cluster else (1, 0)
        dummies = [
            _weighted_dummies(table, codes[f].astype(np.intp) * count + clusters, levels * count)
            for f, levels in self._crossing.items()
        ]
        return sparse.hstack(dummies, format="csr")

    def nested_dummies(self, table: Table) -> sparse.csr_matrix:
        """Return √w times the nested factor's dummies of one chunk; with no columns if none is."""
        if self.nested is None:
            return sparse.csr_matrix((table.n_used, 0))
        levels = len(self.scores.design.absorbed[self.nested].levels)
        return _weighted_dummies(table, self._level_codes(table)[self.nested], levels)

    def blocks(self, table: Table) -> Iterator[tuple[slice, Array]]:
        """Yield the positions of each block of one chunk, and its rows of [U, D, e]."""
        for span, basis, resid in self.scores.blocks(table):
            if self.nested is not None:
                basis[0] = 0  # the constant is part of that factor
            columns = [basis.T, resid[:, None]]
            if self.effects:
                codes = self.scores.design.codes(table.values, table.at(span))
                dummies = np.asarray(sum(e[at] for e, at in zip(self.effects, codes))) - self.centre
                root = table.root_weights(span)
                columns.insert(1, dummies if root is None else dummies * root[:, None])
            block = np.empty((len(resid), self.width))  # by rows, which are then gathered
            yield span, np.concatenate(columns, axis=1, out=block)

    def _level_codes(self, table: Table) -> Sequence[Array]:
        """Return each absorbed factor's level for each row of one chunk, which may be empty."""
        design = self.scores.design
        if not table.n_used:
            return [np.empty(0, int)] * len(design.absorbed)
        return design.codes(table.values, table.at())

    def _cluster_codes(self, table: Table) -> Array:
        """Return each row's cluster, in the smallest type: NumPy sorts those in linear time."""
        return self.way.codes(table).astype(np.min_scalar_type(self.way.count))

    def _weight_extremes(self, table: Table) -> Array:
        """Return each cluster's least weight in one chunk, above the negative of its greatest."""
        extremes = np.full((2, self.way.count), np.inf)
        clusters = self._cluster_codes(table)
        np.minimum.at(extremes[0], clusters, table.precisions)
        np.minimum.at(extremes[1], clusters, -table.precisions)
        return extremes

    def _dummy_gram(self, table: Table) -> sparse.csr_matrix:
        """Return one chunk's cross-products of the crossing dummies and then the nested ones.

        If no factor is nested, the constant takes its place.
        """
        last = self.nested_dummies(table)
        if self.nested is None:
            last = _weighted_dummies(table, np.zeros(table.n_used, int), 1)
        dummies = sparse.hstack([self.crossing_dummies(table), last], format="csr")
        return (dummies.T @ dummies).tocsr()

    def _chunk_grams(self, multipliers: Multipliers | None, table: Table) -> Array:
        """Return each cluster's cross-products over one chunk, for each set of row multipliers."""
        clusters = self._cluster_codes(table)
        weights = table.precisions if multipliers else np.empty(0)
        sums = len(multipliers(clusters[:0], weights[:0])) if multipliers else 1
        grams = np.zeros((sums, self.way.count, self.width, self.width))
        for span, block in self.blocks(table):
            factors = multipliers(clusters[span], weights[span]) if multipliers else None
            for found, rows, stack in stacks_by_cluster(clusters[span], block):
                for k, gram in enumerate(grams):
                    scaled = stack if factors is None else stack * factors[k, rows, None]
                    gram[found] += scaled.swapaxes(-1, -2) @ stack
        return grams

    def _chunk_marked_grams(self, marks: Array, table: Table) -> Array:
        """Return one chunk's cross-products, weighted by powers 0, 1 and 2 of ``marks``.

        ``marks`` has a number for each cluster, which all its rows share.
        """
        grams = np.zeros((3, self.width, self.width))
        row_marks = marks[self.way.codes(table)]
        for span, block in self.blocks(table):
            marked = block * row_marks[span, None]
            grams += [block.T @ block, block.T @ marked, marked.T @ marked]
        return grams


def _weighted_dummies(table: Table, codes: Array, levels: int) -> sparse.csr_matrix:
    """Return a sparse matrix that has √w in each row, in the column that its code names."""
    rows = table.n_used
    return sparse.csr_matrix((np.sqrt(table.weights), codes, np.arange(rows + 1)), (rows, levels))


def orthonormalising_root(gram: Array, with_nested: sparse.csr_matrix, totals: Array) -> Array:
    """Return R such that ZR is orthonormal and spans Z, for dummies Z less their nested means.

    ``gram`` has the cross-products of the plain dummies, ``with_nested`` their sums in each nested
    level, and ``totals`` the weights of those levels.
    """
    scaled = sparse.diags(totals**-0.5) @ with_nested if len(totals) else with_nested
    if scaled.nnz >= _DENSE * np.prod(scaled.shape):
        scaled = scaled.toarray()
    lengths = np.sqrt(np.diag(gram))
    centred = np.asarray(gram - scaled.T @ scaled) / lengths / lengths[:, None]
    # Cholesky's factor with pivoting stops at the dummies that the others explain.
    factor, pivots, rank, _ = linalg.lapack.dpstrf(centred, tol=_REDUNDANT)
    rank *= centred.diagonal().max() > _REDUNDANT  # LAPACK accepts any positive first pivot
    root = np.zeros((len(gram), rank))
    root[pivots[:rank] - 1] = triangular_inverse(np.triu(factor[:rank, :rank]))
    return root / lengths[:, None]


def stacks_by_cluster(
    clusters: Array, block: Array, most_alone: int = _FEW_CLUSTERS
) -> Iterator[tuple[Array | int, Array | slice, Array]]:
    """Yield clusters, the positions of their rows, and those rows of the block.

    Up to ``most_alone`` clusters come one at a time. More come in stacks of one size, to spare a
    call for each.
    """
    order = np.argsort(clusters, kind="stable")
    ordered = clusters[order]
    starts = np.append(0, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)
    sizes = np.diff(starts, append=len(order))
    if len(starts) <= most_alone:
        rows = block.take(order, axis=0)
        for cluster, start, size in zip(ordered[starts].tolist(), starts.tolist(), sizes.tolist()):
            yield cluster, order[start : start + size], rows[start : start + size]
        return
    for size in np.unique(sizes):
        firsts = starts[sizes == size]
        positions = order[firsts[:, None] + np.arange(size)]
        yield ordered[firsts], positions, block.take(positions, axis=0)
