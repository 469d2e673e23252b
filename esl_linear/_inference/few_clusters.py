"""Which coefficients rest on few clusters, however many there are in all.

If cluster g has the share s_g of a coefficient's partial leverage, the effective number of clusters
is 1 / Σ s_g² (Carter, Schnepel and Steigerwald 2017; MacKinnon, Nielsen and Webb 2023).
"""

from collections.abc import Sequence

import numpy as np

from esl_linear._design.design import Design
from esl_linear._inference.cluster_sums import Support
from esl_linear._inference.covariance import FewClusters
from esl_linear._linalg.moments import quotient
from esl_linear._types import Array

_FEW = 6.5  # effective clusters: with fewer, a 5% test commonly rejects over 10% of true nulls
SINGLE = 0.7  # one cluster's share: beyond it, a 5% test rejects most true nulls


def few_clusters(design: Design, ways: Sequence[Support]) -> tuple[FewClusters, ...] | None:
    """The coefficients that rest on few clusters, if any do."""
    squares = np.array([np.einsum("jg,jg->j", way.leverages, way.leverages) for way in ways])
    effective = quotient(1, squares.max(axis=0)).round(1)
    fewest = squares.round(9).argmax(axis=0)  # rounding error must not break a tie
    single = np.any([_single(design, way) for way in ways], axis=0)
    found = tuple(
        FewClusters(design.labels[j], int(fewest[j]), float(effective[j]), bool(single[j]))
        for j in design.columns
        if effective[j] < _FEW or (single[j] and not np.isnan(effective[j]))
    )
    return found or None


def _single(design: Design, way: Support) -> Array:
    """Whether one cluster all but determines each coefficient.

    A lone treated cluster with many of the rows has a modest share, so its column must show it.
    """
    one_treated, one_control = (way.departures.sum(axis=1) == 1).reshape(2, -1)
    dominant = way.leverages.max(axis=1).round(9) > SINGLE
    return dominant | one_treated | (one_control & bool(design.intercept_columns))
