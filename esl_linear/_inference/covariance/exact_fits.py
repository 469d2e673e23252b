"""Robust variances that depend on too few rows or clusters to be estimated.

A contrast is a weighted sum aᵀy. Take a vector that lies within one cluster and in the span of the
columns, such as the dummy of the only treated cluster. The model fits y exactly along it, so the
residuals say nothing about its variance, and that part of ‖a‖² is missing from every sandwich.
This *exact part* is ‖Nl‖² for the contrast's direction l, and this module finds the matrix N.
Where each row is its own cluster, N is the rows of U that have leverage 1.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from esl_linear._data.table import Table
from esl_linear._inference.covariance.cluster_grams import ClusterColumns
from esl_linear._inference.covariance.cluster_sums import Clustering, sum_by_cluster
from esl_linear._inference.covariance.cr2_shortcuts import adjust_by_series
from esl_linear._inference.covariance.scores import FULL_LEVERAGE, MOST_EXACT_SHARE, Scores
from esl_linear._linalg.moments import column_norms, quotient, triangular
from esl_linear._types import Array, RowValues

_FEW = 6.5  # effective clusters: with fewer, a 5% test commonly rejects over 10% of true nulls


class FewClusters(NamedTuple):
    """A coefficient that depends on few clusters, in the way of clustering that has fewest."""

    coefficient: str
    way: int
    effective: float  # the effective number of clusters


def coefficient_shares(scores: Scores, groups: Sequence[RowValues]) -> list[Array]:
    """Return, for each way of clustering, each cluster's share of each coefficient's Σ aᵢ²."""
    return [way.sums for way in sum_by_cluster(scores, groups, _squared_weights)]


def _squared_weights(scores: Scores, table: Table) -> Iterator[tuple[slice, Array]]:
    """Yield, by block, each row's squared weight aᵢ² in each coefficient, scaled to add up to 1."""
    lengths = column_norms(scores.coefficients.T)
    directions = scores.coefficients / np.where(lengths > 0, lengths, 1)[:, None]
    for span, basis, _ in scores.blocks(table):
        yield span, np.square(directions @ basis)


def few_clusters(scores: Scores, groups: Sequence[RowValues]) -> tuple[FewClusters, ...]:
    """Return the coefficients that depend on few clusters, however many there are in all.

    If cluster g has the share s_g of a coefficient's Σ aᵢ², the effective number of clusters is
    1 / Σ s_g² (Carter, Schnepel and Steigerwald 2017; MacKinnon, Nielsen and Webb 2023).
    """
    shares = coefficient_shares(scores, groups)
    squares = np.array([np.einsum("jg,jg->j", way, way) for way in shares])
    effective = quotient(1, squares.max(axis=0)).round(1)
    fewest = squares.round(9).argmax(axis=0)  # rounding error must not break a tie
    return tuple(
        FewClusters(name, int(fewest[j]), float(effective[j]))
        for j, name in enumerate(scores.design.names[: len(effective)])  # instruments come last
        if effective[j] < _FEW
    )


_ONE_CLUSTER = 1e-11  # a variance of the clusters' marks below this is rounding error
_MOST_WORK = 3e10  # rows × columns², with the absorbed levels that cross the clusters
_DOMINANT = 0.7  # one cluster's share of a coefficient, beyond which a 5% test rejects most nulls


def exact_parts_by_cluster(scores: Scores, way: Clustering, leverage: float) -> Array:
    """Return N for one way of clustering, given a bound on the leverage of any cluster."""
    return with_enclosed_levels(exact_parts_of_columns(scores, way, leverage), way)


def exact_parts_of_columns(scores: Scores, way: Clustering, leverage: float) -> Array:
    """Return N, apart from the effects of absorbed levels that lie within one cluster."""
    columns = ClusterColumns.of(scores, way)
    # Beside crossing dummies, such a vector lies only partly in the span of U.
    if leverage <= (MOST_EXACT_SHARE if columns.dummies else FULL_LEVERAGE):
        return np.empty((0, scores.width))
    adjusted = adjust_by_series(columns, scores.sample.source)
    if adjusted and adjusted.hidden is not None:
        return adjusted.hidden
    work = (scores.sample.counts.used + columns.dummies) * columns.dummies**2
    return (
        _find_exact_parts(columns, scores)
        if work <= _MOST_WORK
        else _dominated_coefficients(scores, way)
    )


def with_enclosed_levels(hidden: Array, way: Clustering) -> Array:
    """Return N with a row for the absorbed levels within one cluster, which hide their means."""
    missed = way.enclosed - np.square(hidden[:, :1]).sum()
    if missed <= 0:
        return hidden
    return np.vstack([hidden, missed**0.5 * np.eye(1, hidden.shape[1])])


def _find_exact_parts(columns: ClusterColumns, scores: Scores) -> Array:
    """Return N, whose rows are the directions of the fit that one cluster determines alone.

    One decomposition serves all the clusters.

    Each cluster gets a different mark r, and the cross-products are weighted by it. A vector within
    one cluster is then an eigenvector, and the only kind over which r is constant.
    """
    source = scores.sample.source
    marks = np.random.default_rng(0).permutation(np.linspace(-1, 1, columns.way.count))
    first = int(columns.nested is not None)  # the constant is then part of that factor
    grams = columns.with_dummies(source).marked_grams(source, marks)[:, first:-1, first:-1]
    if not grams.size:
        return np.empty((0, scores.width))
    means, vectors = linalg.eigh(grams[1], grams[0])
    variances = np.einsum("ij,ij->j", vectors, grams[2] @ vectors) - means**2
    hidden = np.pad(vectors[:, variances < _ONE_CLUSTER].T, ((0, 0), (first, 0)))
    return hidden[:, : scores.width]


def _dominated_coefficients(scores: Scores, way: Clustering) -> Array:
    """Return a basis of the coefficients that one cluster dominates.

    In a huge fit, this stands in for the result of ``_find_exact_parts``.
    """
    (shares,) = coefficient_shares(scores, [way.given])
    return linalg.orth(scores.coefficients[shares.max(axis=1) > _DOMINANT].T).T


def compress_exact_parts(found: Iterable[Array]) -> tuple[Array, ...]:
    """Return those matrices N that are large enough to matter, with no more rows than columns."""
    return tuple(triangular(n) for n in found if np.square(n).sum() > MOST_EXACT_SHARE)


def with_shared_shocks(parts: tuple[Array, ...], cluster_size: float) -> tuple[Array, ...]:
    """Return the matrices N, with one more if no residual shows the response's overall level.

    That is so if every cluster has its own effect. A shock that a cluster's rows share adds
    ``cluster_size`` times as much to the level's variance as independent errors do. So a mean has
    no standard error even if slopes make up most of its ‖a‖².
    """
    if not any(np.square(part[:, :1]).sum() > FULL_LEVERAGE for part in parts):
        return parts
    return (*parts, cluster_size**0.5 * np.eye(1, parts[0].shape[1]))
