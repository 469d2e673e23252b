"""The sums over each cluster's rows. Those of chunks merge by label."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from esl_linear._data.groups import Groups
from esl_linear._data.table import Table, blocks
from esl_linear._design.design import Design
from esl_linear._inference.residuals import orthonormal_blocks
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import column_norms
from esl_linear._types import Array


class Support(NamedTuple):
    """What each coefficient rests on, with a column for each cluster of one way."""

    leverages: Array  # its share of each coefficient's partial leverage, Σ (uᵢᵀlⱼ)² / |lⱼ|²
    departures: Array  # whether each column has a value other than 0 there; then, other than 1


@dataclass(frozen=True)
class ClusterSums:
    """Sums for each *cell*: a cluster or, with two ways, a pair of clusters that share a row."""

    labels: Sequence[Groups]  # the clusters of each way
    codes: Sequence[Array]  # for each way, the cluster of each cell
    scores: Array  # Σ uᵢeᵢ in orthonormal coordinates, with a column for each cell
    checksums: Array  # the bits of y, added as integers, which gives one sum in any order
    supports: Sequence[Support]  # by way, as cells can be almost as many as rows
    # By way and absorbed factor, if it is nested: the cluster of each level, or −1 for no row.
    homes: dict[tuple[int, int], Array] = field(default_factory=dict)

    @classmethod
    def of(
        cls, design: Design, estimate: Estimate, groups: Sequence[Any], table: Table
    ) -> ClusterSums | None:
        """The sums of one chunk, which may have no rows."""
        if not table.n_used:
            return None
        labels, ways = zip(*(Groups.of(table, way, "The cluster labels") for way in groups))
        cells, codes = _cells(ways, labels)
        scores = np.zeros((estimate.root.shape[1], len(codes[0])))
        directions = _unit_loadings(estimate)
        leverages = [np.zeros((len(directions), len(found))) for found in labels]
        for span, basis, resid in orthonormal_blocks(design, estimate, table):
            pulls = directions @ basis
            np.square(pulls, out=pulls)
            for clusters, totals in zip(ways, leverages):
                _add_by(clusters[span], pulls, totals)
            basis *= resid
            _add_by(cells[span], basis, scores)
        y = table.used(table.values[design.formula.response.name]).astype(float, copy=False)
        checksums = _sums_by(cells, y.view(np.uint64)[None])[0]
        departures = (_departures(design, table, clusters) for clusters in ways)
        supports = list(map(Support, leverages, departures))
        return cls(labels, codes, scores, checksums, supports, _homes(design, table, ways))

    @classmethod
    def merged(cls, chunks: Sequence[ClusterSums | None]) -> ClusterSums | None:
        """The sums of several chunks."""
        if not (parts := [part for part in chunks if part is not None]):
            return None
        codes, labels, supports = [], [], []
        for way in range(len(parts[0].labels)):
            found, places = Groups.merged([part.labels[way] for part in parts])
            clusters = np.hstack(places)
            codes.append(np.hstack([place[part.codes[way]] for place, part in zip(places, parts)]))
            labels.append(found)
            sums = zip(*(part.supports[way] for part in parts))
            supports.append(Support(*(_sums_by(clusters, np.hstack(same)) for same in sums)))
        cells, codes = _cells(codes, labels)
        scores = _sums_by(cells, np.hstack([part.scores for part in parts]))
        checksums = _sums_by(cells, np.hstack([part.checksums for part in parts])[None])[0]
        return cls(labels, codes, scores, checksums, supports, _common_homes(parts, labels))

    @property
    def nested(self) -> set[int]:
        """The absorbed factors each of whose levels lies within one cluster, in either way."""
        return {factor for _, factor in self.homes}

    def margins(self) -> tuple[ClusterSums, ...]:
        """The sums for each way of clustering alone."""
        if len(self.labels) == 1:
            return (self,)
        return tuple(map(self._margin, range(len(self.labels))))

    def _margin(self, way: int) -> ClusterSums:
        clusters, labels = self.codes[way], self.labels[way]
        scores, checksums = (_sums_by(clusters, s) for s in (self.scores, self.checksums[None]))
        codes = np.arange(len(labels))
        return ClusterSums([labels], [codes], scores, checksums[0], [self.supports[way]])

    @property
    def count(self) -> int:
        """The number of cells."""
        return self.scores.shape[1]

    @property
    def fingerprint(self) -> str:
        """Equal for two fits if they cluster alike, whatever the labels are called."""
        return str(pd.util.hash_array(self.checksums).sum())


def _unit_loadings(estimate: Estimate) -> Array:
    """Each coefficient's direction in orthonormal coordinates, or zero if it is not estimated."""
    loadings = estimate.in_data_units(estimate.root)
    lengths = column_norms(loadings.T)
    return loadings / np.where(lengths > 0, lengths, 1)[:, None]


def _departures(design: Design, table: Table, clusters: Array) -> Array:
    """Only whether one cluster has them all matters, so a column is left once two have some."""
    width = design.width - 1
    found = np.zeros((2 * width, clusters.max() + 1), bool)
    undecided = [i for i in range(2 * width) if i % width]
    for span, block in blocks(design.pooled, table, np.zeros(design.width), weighted=False):
        for i in undecided:
            value, column = divmod(i, width)
            found[i, clusters[span][block[:, column] != value]] = True
        undecided = [i for i in undecided if np.count_nonzero(found[i]) < 2]
        if not undecided:
            break
    return found


def _homes(design: Design, table: Table, ways: Sequence[Array]) -> dict[tuple[int, int], Array]:
    homes = {}
    for f, levels in enumerate(design.codes(table.values, table.at(slice(None)))):
        for way, clusters in enumerate(ways):
            home = np.full(len(design.absorbed[f].levels), -1)
            home[levels] = clusters
            if np.array_equal(home.take(levels), clusters):
                homes[way, f] = home
    return homes


def _common_homes(
    parts: Sequence[ClusterSums], labels: Sequence[Groups]
) -> dict[tuple[int, int], Array]:
    homes = {}
    for way, f in set.intersection(*(set(part.homes) for part in parts)):
        places = (
            np.append(labels[way].labels.get_indexer(part.labels[way].labels), -1) for part in parts
        )
        found = np.array([own[part.homes[way, f]] for own, part in zip(places, parts)])
        if ((found == (home := found.max(axis=0))) | (found < 0)).all():
            homes[way, f] = home
    return homes


def _cells(codes: Sequence[Array], labels: Sequence[Groups]) -> tuple[Array, Any]:
    """The cell of each item; and for each way, the cluster of each cell."""
    if len(codes) == 1:
        return codes[0], [np.arange(len(labels[0]))]
    cells, found = pd.factorize(codes[0].astype(np.int64) * len(labels[1]) + codes[1])
    return cells, np.divmod(found, len(labels[1]))


def _sums_by(cells: Array, rows: Array) -> Array:
    sums = np.zeros((len(rows), cells.max() + 1), rows.dtype)
    _add_by(cells, rows, sums)
    return sums


def _add_by(cells: Array, rows: Array, sums: Array) -> None:
    for totals, values in zip(sums, rows):
        np.add.at(totals, cells, values)
