"""The passes that sum by cluster: the scores, and each cluster's cross-products."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from esl_linear._data.groups import Groups, GroupSums
from esl_linear._data.source import Source, total
from esl_linear._data.table import Table
from esl_linear._formula.design.design import Design
from esl_linear._inference.covariance.scores import Scores
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# The one pass that sums by cluster.

_WHAT = "The cluster labels"

# Gives blocks of values to add up: the positions of some rows, and a column for each of them.
Summands = Callable[[Scores, Table], Iterable[tuple[slice, Array]]]


@dataclass(frozen=True)
class Clustering:
    """One way of clustering the rows, with sums over each cluster."""

    given: Any  # the user's labels
    groups: Groups
    sums: Array  # a column for each cluster
    fingerprint: str  # equal for two fits that cluster alike, whatever the labels are called
    nested: tuple[int, ...]  # the absorbed factors each of whose levels lies within one cluster
    enclosed: float  # the most weight that a factor has in such levels, as a share

    @property
    def count(self) -> int:
        """The number of clusters."""
        return len(self.groups)

    @property
    def column(self) -> str | None:
        """The name of the labels' column, if they have one."""
        name = getattr(self.given, "name", self.given)
        return name if isinstance(name, str) else None

    def codes(self, table: Table) -> Array:
        """The cluster of each row used in one chunk."""
        return self.groups.codes(table, self.given, _WHAT) if table.n_used else np.empty(0, int)


def scores_and_leverage(scores: Scores, table: Table) -> Iterator[tuple[slice, Array]]:
    """The scores uᵢeᵢ, and under them ‖uᵢ‖², whose sum bounds a cluster's leverage."""
    for span, basis, resid in scores.blocks(table):
        block = np.empty((len(basis) + 1, len(resid)))
        np.multiply(basis, resid, out=block[:-1])
        np.einsum("ij,ij->j", basis, basis, out=block[-1])
        yield span, block


def sum_by_cluster(
    scores: Scores, ways: Sequence[Any], summands: Summands | None, crossed: bool = False
) -> list[Clustering]:
    """The sums for each way of clustering; and if two are ``crossed``, for their pairs too."""
    work = partial(_chunk_sums, ways, summands, crossed)
    found = scores.reduce("A clustered covariance", work, _merged, ways)
    clusterings = [
        Clustering(
            given,
            own.sums.groups.checked(),
            own.sums.sums,
            str(pd.util.hash_array(own.responses.sums).sum()),
            tuple(f for f, homes in enumerate(own.homes) if (homes[0] == homes[1]).all()),
            _enclosed(scores.design, own.homes),
        )
        for given, own in zip([*ways, None], found)
    ]
    if min(way.count for way in clusterings) < 2:
        raise EslLinearError(
            "All the rows used are in one cluster. Clustered errors need at least two, and are "
            "reliable only with some dozens. Check groups. If the rows are independent, use "
            "cov_type='robust'."
        )
    return clusterings


class _ChunkSums(NamedTuple):
    sums: GroupSums
    responses: GroupSums  # the bits of y, added as integers, which gives one sum in any order
    homes: list[
        Array
    ]  # for each absorbed factor, the least and greatest hash of a level's clusters


def _chunk_sums(
    ways: Sequence[Any], summands: Summands | None, crossed: bool, scores: Scores, table: Table
) -> list[_ChunkSums]:
    if not table.n_used:
        return []
    labelled = [Groups.of(table, given, _WHAT) for given in ways]
    labelled += [Groups.crossed(*labelled)] if crossed else []
    totals = [np.zeros((0, len(groups))) for groups, _ in labelled]
    for span, block in summands(scores, table) if summands else ():
        if not span.start:
            totals = [np.zeros((len(block), len(groups))) for groups, _ in labelled]
        for (_, codes), sums in zip(labelled, totals):
            add_by(codes[span], block, sums)
    design, found = scores.design, []
    y = table.used(table.values[design.formula.response.name]).astype(float, copy=False)
    for way, ((groups, codes), sums) in enumerate(zip(labelled, totals)):
        bits = np.zeros((1, len(groups)), np.uint64)
        if way < len(ways):
            add_by(codes, y.view(np.uint64)[None], bits)
        homes = _homes(design, table, groups, codes) if way < len(ways) else []
        found.append(_ChunkSums(GroupSums(groups, sums), GroupSums(groups, bits[0]), homes))
    return found


def _homes(design: Design, table: Table, groups: Groups, codes: Array) -> list[Array]:
    found, hashes = [], groups.hashes[codes] if design.absorbed else codes
    for factor, levels in zip(design.absorbed, design.codes(table.values, table.at())):
        ends = np.zeros((2, len(factor.levels)), np.uint64)
        ends[0] = np.iinfo(np.uint64).max
        np.minimum.at(ends[0], levels, hashes)
        np.maximum.at(ends[1], levels, hashes)
        found.append(ends)
    return found


def _enclosed(design: Design, homes: Sequence[Array]) -> float:
    if (within := design.level_effects) is None or within.projection is None:
        return 0.0
    pairs = zip(within.projection.crossings.totals, homes)
    return max((w[ends[0] == ends[1]].sum() / w.sum() for w, ends in pairs), default=0.0)


def _merged(chunks: Sequence[list[_ChunkSums]]) -> list[_ChunkSums]:
    merged = []
    for way in zip(*filter(None, chunks)):
        sums, responses, homes = zip(*way)
        ends = [np.array([np.min(own, 0)[0], np.max(own, 0)[1]]) for own in zip(*homes)]
        merged.append(_ChunkSums(GroupSums.total(sums), GroupSums.total(responses), ends))
    return merged


def add_by(codes: Array, values: Array, sums: Array) -> None:
    """Add each column of ``values`` to the column of ``sums`` that its code names."""
    codes = codes.astype(np.intp, copy=False)
    for totals, row in zip(sums, values):
        np.add.at(totals, codes, row)


# Each cluster's cross-products, in orthonormal columns that span the whole hat matrix.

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
