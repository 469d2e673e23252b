"""The pass that adds up the scores, or other values, within each cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from esl_linear._data.groups import Groups, GroupSums
from esl_linear._data.table import Table
from esl_linear._formula.design.design import Design
from esl_linear._inference.covariance.scores import Scores
from esl_linear._types import Array, RowValues
from esl_linear.errors import EslLinearError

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
        """Return the cluster of each row used in one chunk."""
        return self.groups.codes(table, self.given, _WHAT) if table.n_used else np.empty(0, int)


def scores_and_leverage(scores: Scores, table: Table) -> Iterator[tuple[slice, Array]]:
    """Yield blocks of scores uᵢeᵢ above a row of ‖uᵢ‖², whose sum bounds a cluster's leverage."""
    for span, basis, resid in scores.blocks(table):
        block = np.empty((len(basis) + 1, len(resid)))
        np.multiply(basis, resid, out=block[:-1])
        np.einsum("ij,ij->j", basis, basis, out=block[-1])
        yield span, block


def sum_by_cluster(
    scores: Scores, ways: Sequence[Any], summands: Summands | None, crossed: bool = False
) -> list[Clustering]:
    """Return each way of clustering, with the ``summands`` added up within its clusters.

    If two ways are ``crossed``, their pairs come third.
    """
    work = partial(_chunk_sums, ways, summands, crossed)
    found = scores.reduce("A clustered covariance", work, _merge_chunks, ways)
    clusterings = [
        Clustering(
            given,
            part.sums.groups.checked(),
            part.sums.sums,
            str(pd.util.hash_array(part.responses.sums).sum()),
            tuple(
                f
                for f, cluster_ranges in enumerate(part.cluster_ranges)
                if (cluster_ranges[0] == cluster_ranges[1]).all()
            ),
            _enclosed_share(scores.design, part.cluster_ranges),
        )
        for given, part in zip([*ways, None], found)
    ]
    if min(way.count for way in clusterings) < 2:
        raise EslLinearError(
            "All the rows used are in one cluster. Clustered standard errors need at least two "
            "clusters, and work best with dozens. Check the cluster labels. If the rows are "
            "independent, use cov_type='robust'."
        )
    return clusterings


class _ChunkSums(NamedTuple):
    """What the pass finds for one way of clustering."""

    sums: GroupSums
    responses: GroupSums  # the bits of y, added as integers, which gives one sum in any order
    cluster_ranges: list[Array]


def _chunk_sums(
    ways: Sequence[RowValues],
    summands: Summands | None,
    crossed: bool,
    scores: Scores,
    table: Table,
) -> list[_ChunkSums]:
    """Return one chunk's sums by cluster, in a record for each way of clustering.

    A record has the sums of the ``summands``, a checksum of each cluster's responses, and what
    shows whether absorbed levels lie within clusters. With ``crossed``, a last record is for the
    pairs of clusters. The list is empty if the chunk has no rows.
    """
    if not table.n_used:
        return []
    labelled = [Groups.of(table, given, _WHAT) for given in ways]
    labelled += [Groups.crossed(*labelled)] if crossed else []
    totals = [np.zeros((0, len(groups))) for groups, _ in labelled]
    for span, block in summands(scores, table) if summands else ():
        if not span.start:
            totals = [np.zeros((len(block), len(groups))) for groups, _ in labelled]
        for (_, codes), sums in zip(labelled, totals):
            add_by_code(codes[span], block, sums)
    design = scores.design
    found = []
    y = table.used(table.values[design.formula.response.name]).astype(float, copy=False)
    for way, ((groups, codes), sums) in enumerate(zip(labelled, totals)):
        bits = np.zeros((1, len(groups)), np.uint64)
        if way < len(ways):
            add_by_code(codes, y.view(np.uint64)[None], bits)
        cluster_ranges = _cluster_ranges(design, table, groups, codes) if way < len(ways) else []
        found.append(
            _ChunkSums(GroupSums(groups, sums), GroupSums(groups, bits[0]), cluster_ranges)
        )
    return found


def _cluster_ranges(design: Design, table: Table, groups: Groups, codes: Array) -> list[Array]:
    """Return, for each absorbed factor, the least and greatest hash of each level's clusters.

    The two are equal just when the level lies within one cluster.
    """
    found = []
    hashes = groups.hashes[codes] if design.absorbed else codes
    for factor, levels in zip(design.absorbed, design.codes(table.values, table.at())):
        ends = np.zeros((2, len(factor.levels)), np.uint64)
        ends[0] = np.iinfo(np.uint64).max
        np.minimum.at(ends[0], levels, hashes)
        np.maximum.at(ends[1], levels, hashes)
        found.append(ends)
    return found


def _enclosed_share(design: Design, cluster_ranges: Sequence[Array]) -> float:
    """Return the largest share of the weight that a factor has in levels within one cluster."""
    if (within := design.level_effects) is None or within.projection is None:
        return 0.0
    pairs = zip(within.projection.crossings.totals, cluster_ranges)
    return max((w[ends[0] == ends[1]].sum() / w.sum() for w, ends in pairs), default=0.0)


def _merge_chunks(chunks: Sequence[list[_ChunkSums]]) -> list[_ChunkSums]:
    """Return the sums of all the chunks together, for each way of clustering."""
    merged = []
    for way in zip(*filter(None, chunks)):
        sums, responses, cluster_ranges = zip(*way)
        ends = [np.array([np.min(part, 0)[0], np.max(part, 0)[1]]) for part in zip(*cluster_ranges)]
        merged.append(_ChunkSums(GroupSums.total(sums), GroupSums.total(responses), ends))
    return merged


def add_by_code(codes: Array, values: Array, sums: Array) -> None:
    """Add each column of ``values`` to the column of ``sums`` that its code names."""
    codes = codes.astype(np.intp, copy=False)
    for totals, row in zip(sums, values):
        np.add.at(totals, codes, row)
