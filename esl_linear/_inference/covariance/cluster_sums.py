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
from esl_linear._types import Array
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
