"""What ``cluster=`` chooses when the user has not: a test that holds its level."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from esl_linear._covariance.base import Covariance
from esl_linear._covariance.clusters.cluster_sums import scores_and_leverage, sum_by_cluster
from esl_linear._covariance.clusters.clustered import Clustered, usual_clustered
from esl_linear._covariance.clusters.cr2 import BiasReduced, TooLargeError
from esl_linear._covariance.clusters.effective_clusters import EffectiveClusters
from esl_linear._covariance.clusters.two_way import TwoWay
from esl_linear._covariance.scores import Scores

_ALWAYS_CR2 = 500  # clusters
_EVEN = 0.02  # if no cluster has more leverage, every contrast rests on 50 or more


class AnyClusters(Clustered):
    """CR2, or something as good where that is needless or out of reach."""

    @classmethod
    def estimate(cls, scores: Scores, kind: str, groups: Any = (), **options: Any) -> Covariance:  # type: ignore[override]
        ways = [_one_way(scores, given) for given in groups]
        return replace(
            ways[0] if len(ways) == 1 else TwoWay.of(scores, groups, ways), automatic=True
        )


def _one_way(scores: Scores, given: Any) -> Clustered:
    (way,) = sum_by_cluster(scores, [given], None)
    if way.count <= _ALWAYS_CR2:
        with contextlib.suppress(TooLargeError):
            return BiasReduced.of(scores, way)
    (way,) = sum_by_cluster(scores, [given], scores_and_leverage)
    if way.count > _ALWAYS_CR2 and way.sums[-1].max() <= _EVEN:
        return usual_clustered(scores, [way])
    try:
        return BiasReduced.of(scores, way)
    except TooLargeError:
        usual = usual_clustered(scores, [way], spare_dummies=True)
        return EffectiveClusters.from_usual(usual, scores, way)
