"""Uneven clusters in a fit that is too large for CR2."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from esl_linear._covariance.base import Reference
from esl_linear._covariance.clusters.cluster_sums import Clustering
from esl_linear._covariance.clusters.clustered import Clustered
from esl_linear._covariance.clusters.cr2 import BiasReduced
from esl_linear._covariance.clusters.few_clusters import coefficient_shares
from esl_linear._covariance.clusters.satterthwaite import DfBound
from esl_linear._covariance.scores import Scores
from esl_linear._linalg.moments import quotient
from esl_linear._types import Array

# With G* effective clusters the usual variance is too small by about 1/G*. The t of
# 0.7·G* − 0.5 degrees of freedom has the 5% point of t(G* − 1) stretched to make up for that.
_PER_CLUSTER, _LESS = 0.7, 0.5


class CoefficientDf(DfBound):
    """Each contrast has the fewest degrees of freedom among the coefficients in it."""

    def df(self, directions: Array) -> Array:
        return np.where(self._shares(directions) != 0, self.exact, self.least).min(axis=1)

    def joint_df(self, directions: Array) -> float:
        return float(self.df(directions).min())

    def cautions(self, directions: Array) -> list[str]:
        return []


@dataclass(frozen=True, kw_only=True)
class EffectiveClusters(BiasReduced):
    """The usual meat, with degrees of freedom from the clusters that each coefficient rests on."""

    f_name = "Wald F"

    @classmethod
    def from_usual(cls, usual: Clustered, scores: Scores, way: Clustering) -> EffectiveClusters:
        """The same meat with those degrees of freedom."""
        (shares,) = coefficient_shares(scores, [way.given])
        directions, most = scores.coefficients, way.count - 1.0
        df = _PER_CLUSTER * quotient(1, np.square(shares).sum(axis=1)) - _LESS
        # A coefficient whose test is withheld would only spoil those of differences from it.
        df = np.where(usual.unknown(directions), most, np.minimum(df, most))
        estimated = directions.any(axis=1)
        degrees = CoefficientDf(np.eye(scores.width), directions[estimated], df[estimated], most)
        fields = {**vars(usual), "kind": "effective clusters", "reference": Reference(math.nan)}
        return cls(**fields, degrees=degrees)

    @property
    def cov_type(self) -> str:
        return "cluster"

    @property
    def df_name(self) -> str:
        return "the effective clusters'"
