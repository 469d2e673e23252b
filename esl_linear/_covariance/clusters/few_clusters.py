"""How many clusters each coefficient rests on, however many there are in all.

If cluster g has the share s_g of a coefficient's partial leverage, the effective number of clusters
is 1 / Σ s_g² (Carter, Schnepel and Steigerwald 2017; MacKinnon, Nielsen and Webb 2023).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from esl_linear._covariance.clusters.cluster_sums import sum_by_cluster
from esl_linear._covariance.scores import Scores
from esl_linear._data.table import Table
from esl_linear._linalg.moments import column_norms, quotient
from esl_linear._types import Array

_FEW = 6.5  # effective clusters: with fewer, a 5% test commonly rejects over 10% of true nulls


class FewClusters(NamedTuple):
    """A coefficient that rests on few clusters, in the way of clustering where they are fewest."""

    coefficient: str
    way: int
    effective: float  # the effective number of clusters


def coefficient_shares(scores: Scores, groups: Sequence[Any]) -> list[Array]:
    """For each way of clustering, each cluster's share of each coefficient's partial leverage."""
    return [way.sums for way in sum_by_cluster(scores, groups, _squared_parts)]


def _squared_parts(scores: Scores, table: Table) -> Iterator[tuple[slice, Array]]:
    lengths = column_norms(scores.coefficients.T)
    directions = scores.coefficients / np.where(lengths > 0, lengths, 1)[:, None]
    for span, basis, _ in scores.blocks(table):
        yield span, np.square(directions @ basis)


def few_clusters(scores: Scores, groups: Sequence[Any]) -> tuple[FewClusters, ...]:
    """The coefficients that rest on few clusters."""
    shares = coefficient_shares(scores, groups)
    squares = np.array([np.einsum("jg,jg->j", way, way) for way in shares])
    effective = quotient(1, squares.max(axis=0)).round(1)
    fewest = squares.round(9).argmax(axis=0)  # rounding error must not break a tie
    return tuple(
        FewClusters(name, int(fewest[j]), float(effective[j]))
        for j, name in enumerate(scores.design.names[: len(effective)])  # instruments come last
        if effective[j] < _FEW
    )
