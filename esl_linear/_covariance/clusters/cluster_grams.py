"""Each cluster's cross-products, in orthonormal columns that span the whole hat matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from esl_linear._covariance.clusters.cluster_sums import Clustering
from esl_linear._covariance.scores import Scores
from esl_linear._data.source import Source, total
from esl_linear._data.table import Table
from esl_linear._types import Array

_REDUNDANT = 1e-11  # what rounding leaves of the squared length of dummies that others explain

_FEW_CLUSTERS = 200  # in one block

Multipliers = Callable[[Array, Array], Array]  # of rows' clusters and weights: a row for each sum


@dataclass(frozen=True)
class ClusterColumns:
    """The columns [U, D, e]: the fit's own, those of absorbed dummies, and the residuals.

    One absorbed factor that is nested in the clusters, ``inner``, may stay absorbed. Its part of
    the hat matrix is orthogonal to the rest within every cluster, so it changes no adjustment.
    """

    scores: Scores  # without their rows, which each pass is given
    way: Clustering
    inner: int | None = None
    effects: Sequence[Array] = ()  # for each absorbed factor, its levels' parts of the rows of D
    centre: Array | float = 0.0

    @classmethod
    def of(cls, scores: Scores, way: Clustering) -> ClusterColumns:
        """The columns with the largest nested factor left absorbed."""
        inner = max(way.nested, key=lambda f: len(scores.design.absorbed[f].levels), default=None)
        return cls(scores.detached, way, inner)

    def weight_ranges(self, source: Source) -> tuple[Array, Array]:
        """The least and the greatest weight in each cluster."""
        least, negated = self._reduce(source, self._extremes, partial(np.min, axis=0))
        return least, -negated

    @property
    def dummies(self) -> int:
        """The number of absorbed levels that must become columns."""
        return sum(len(self.scores.design.absorbed[f].levels) for f in self._outer)

    def with_dummies(self, source: Source) -> ClusterColumns:
        """With D: the dummies, less their means within ``inner`` or overall, made orthonormal."""
        if not self._outer:
            return self
        gram, size = self._reduce(source, self._dummy_gram, total), self.dummies
        outer, crossed = gram[:size, :size].toarray(), gram[size:, :size]
        means = sparse.diags(1 / gram.diagonal()[size:]) @ crossed
        lengths = np.sqrt(np.diag(outer))
        left = (outer - (crossed.T @ means).toarray()) / lengths / lengths[:, None]
        squares, axes = np.linalg.eigh(left)
        kept = squares > _REDUNDANT
        root = axes[:, kept] / np.sqrt(squares[kept]) / lengths[:, None]
        ends = np.cumsum([len(self.scores.design.absorbed[f].levels) for f in self._outer])
        effects = np.split(root, ends[:-1])
        if self.inner is None:
            return replace(self, effects=effects, centre=means @ root)
        effects.insert(self.inner, -np.asarray(means @ root))
        return replace(self, effects=effects)

    def grams(self, source: Source, multipliers: Multipliers | None = None) -> Array:
        """Σ m·zzᵀ over the rows z of each cluster, by multiplier m and cluster."""
        return self._reduce(source, partial(self._grams, multipliers), total)

    def marked_grams(self, source: Source, marks: Array) -> Array:
        """Σ rᵖ·zzᵀ over all rows for p = 0, 1 and 2, where r is the mark of a row's cluster."""
        return self._reduce(source, partial(self._marked_grams, marks), total)

    @property
    def _outer(self) -> list[int]:
        return [f for f in range(len(self.scores.design.absorbed)) if f != self.inner]

    @property
    def _width(self) -> int:
        return self.scores.width + (self.effects[0].shape[1] if self.effects else 0) + 1

    def _reduce(self, source: Source, work: Callable[[Table], Any], merge: Any) -> Any:
        return source.reduce("CR2", work, merge, source.columns_for(self.way.given, "groups"))

    def _clusters(self, table: Table) -> Array:
        # NumPy sorts small integers in linear time.
        return self.way.codes(table).astype(np.min_scalar_type(self.way.count))

    def _extremes(self, table: Table) -> Array:
        extremes, clusters = np.full((2, self.way.count), np.inf), self._clusters(table)
        np.minimum.at(extremes[0], clusters, table.precisions)
        np.minimum.at(extremes[1], clusters, -table.precisions)
        return extremes

    def _dummy_gram(self, table: Table) -> Any:
        """Of the outer factors' dummies, followed by the inner one's or else by the constant."""
        count, factors = table.n_used, self.scores.design.absorbed
        codes = [*self.scores.design.codes(table.values, table.at()), np.zeros(count, int)]
        sizes = [*(len(factor.levels) for factor in factors), 1]
        entries, rows = np.sqrt(table.weights), np.arange(count)
        order = [*self._outer, -1 if self.inner is None else self.inner]
        dummies = sparse.hstack(
            [sparse.csr_matrix((entries, (rows, codes[f])), (count, sizes[f])) for f in order]
        )
        return (dummies.T @ dummies).tocsr()

    def _blocks(self, table: Table) -> Iterator[tuple[slice, Array]]:
        for span, basis, resid in self.scores.blocks(table):
            if self.inner is not None:
                basis[0] = 0  # the constant is part of that factor
            columns = [basis.T, resid[:, None]]
            if self.effects:
                codes = self.scores.design.codes(table.values, table.at(span))
                dummies = np.asarray(sum(e[at] for e, at in zip(self.effects, codes))) - self.centre
                root = table.root_weights(span)
                columns.insert(1, dummies if root is None else dummies * root[:, None])
            block = np.empty((len(resid), self._width))  # by rows, which are then gathered
            yield span, np.concatenate(columns, axis=1, out=block)

    def _grams(self, multipliers: Multipliers | None, table: Table) -> Array:
        clusters = self._clusters(table)
        weights = table.precisions if multipliers else np.empty(0)
        sums = len(multipliers(clusters[:0], weights[:0])) if multipliers else 1
        grams = np.zeros((sums, self.way.count, self._width, self._width))
        for span, block in self._blocks(table):
            factors = multipliers(clusters[span], weights[span]) if multipliers else None
            for found, rows, stack in _stacks(clusters[span], block):
                for k, gram in enumerate(grams):
                    scaled = stack if factors is None else stack * factors[k, rows, None]
                    gram[found] += scaled.swapaxes(-1, -2) @ stack
        return grams

    def _marked_grams(self, marks: Array, table: Table) -> Array:
        grams, own = np.zeros((3, self._width, self._width)), marks[self.way.codes(table)]
        for span, block in self._blocks(table):
            marked = block * own[span, None]
            grams += [block.T @ block, block.T @ marked, marked.T @ marked]
        return grams


def _stacks(clusters: Array, block: Array) -> Iterator[tuple[Array | int, Array | slice, Array]]:
    """Some clusters, the positions of their rows, and those rows of the block, by cluster.

    Many clusters are taken together with those of the same size, to spare a call for each.
    """
    order = np.argsort(clusters, kind="stable")
    ordered = clusters[order]
    starts = np.append(0, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)
    sizes = np.diff(starts, append=len(order))
    if len(starts) <= _FEW_CLUSTERS:
        rows = block.take(order, axis=0)
        for cluster, start, size in zip(ordered[starts].tolist(), starts.tolist(), sizes.tolist()):
            yield cluster, order[start : start + size], rows[start : start + size]
        return
    for size in np.unique(sizes):
        own = starts[sizes == size]
        positions = order[own[:, None] + np.arange(size)]
        yield ordered[own], positions, block.take(positions, axis=0)
