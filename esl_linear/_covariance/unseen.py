"""Variance that a sandwich cannot see.

A contrast is a weighted sum aᵀy. Within a cluster, the residuals are identically 0 along any
vector that lies in that cluster and in the span of the columns. The part of ‖a‖² in such vectors
is missing from every sandwich. It is ‖Nl‖² for the contrast's direction l, and this module finds N.
Where each row is its own cluster, N is the rows of U that have leverage 1.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy import linalg

from esl_linear._covariance.clusters.cluster_grams import ClusterColumns
from esl_linear._covariance.clusters.cluster_sums import Clustering
from esl_linear._covariance.clusters.few_clusters import coefficient_shares
from esl_linear._covariance.scores import FULL_LEVERAGE, Scores
from esl_linear._linalg.moments import triangular
from esl_linear._types import Array

MOST_UNSEEN = 0.1  # of a contrast's variance; with more, its standard error is withheld
_ONE_CLUSTER = 1e-11  # a variance of the clusters' marks below this is rounding error
_MOST_WORK = 3e10  # rows × columns², with the absorbed levels that cross the clusters
_DOMINANT = 0.7  # one cluster's share of a coefficient, beyond which a 5% test rejects most nulls


def unseen_by_cluster(scores: Scores, way: Clustering, leverage: float) -> Array:
    """N for one way of clustering, given a bound on the leverage of any cluster."""
    columns = ClusterColumns.of(scores, way)
    found = np.empty((0, scores.width))
    # Beside crossing dummies, such a vector lies only partly in the span of U.
    if leverage > (MOST_UNSEEN if columns.dummies else FULL_LEVERAGE):
        work = (scores.sample.counts.used + columns.dummies) * columns.dummies**2
        found = _exact(columns, scores) if work <= _MOST_WORK else _dominated(scores, way)
    # An absorbed level that lies within one cluster hides its share of the constant.
    if (missed := way.enclosed - np.square(found[:, :1]).sum()) > 0:
        found = np.vstack([found, missed**0.5 * np.eye(1, scores.width)])
    return found


def _exact(columns: ClusterColumns, scores: Scores) -> Array:
    """Give each cluster its own mark r, and weigh the cross-products by it.

    A vector within one cluster is then an eigenvector, and the only kind over which r is constant.
    So one decomposition serves all the clusters.
    """
    source = scores.sample.source
    marks = np.random.default_rng(0).permutation(np.linspace(-1, 1, columns.way.count))
    first = int(columns.inner is not None)  # the constant is then part of that factor
    grams = columns.with_dummies(source).marked_grams(source, marks)[:, first:-1, first:-1]
    if not grams.size:
        return np.empty((0, scores.width))
    means, vectors = linalg.eigh(grams[1], grams[0])
    variances = np.einsum("ij,ij->j", vectors, grams[2] @ vectors) - means**2
    hidden = np.pad(vectors[:, variances < _ONE_CLUSTER].T, ((0, 0), (first, 0)))
    return hidden[:, : scores.width]


def _dominated(scores: Scores, way: Clustering) -> Array:
    """With too many dummies for that: the coefficients that one cluster all but determines."""
    (shares,) = coefficient_shares(scores, [way.given])
    return linalg.orth(scores.coefficients[shares.max(axis=1) > _DOMINANT].T).T


def compressed(found: Iterable[Array]) -> tuple[Array, ...]:
    """Each N that can hide over a tenth of some contrast, with no more rows than columns."""
    return tuple(triangular(n) for n in found if np.square(n).sum() > MOST_UNSEEN)
