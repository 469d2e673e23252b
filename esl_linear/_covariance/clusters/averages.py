"""The covariance of averages over clusters, some of which rest on few."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from esl_linear._covariance.base import Reference, Wald
from esl_linear._covariance.clusters.clustered import Clustered
from esl_linear._linalg.moments import quotient
from esl_linear._types import Array

_ROUNDING = 1e-9
MOST_OF_IT = 0.5 + 1e-6  # one cluster's share of an average, beyond which its noise is unseen


@dataclass(frozen=True, kw_only=True)
class OfAverages(Clustered):
    """Each estimate is one weighted mean over clusters less another, and has Welch's df."""

    shares: Array  # for the two means, each cluster's share of each estimate's
    df_varies = True
    f_name = "HTZ F"

    @property
    def why_unseen(self) -> str:
        return "a single unit or cluster carries most of the average, so its noise cannot be seen."

    def unknown(self, directions: Array) -> Array:
        return (directions[:, self.shares.max(axis=(0, 1)) > MOST_OF_IT] != 0).any(axis=1)

    def reference_of(self, directions: Array) -> Reference:
        parts = _parts(self.shares.sum(axis=0), directions)
        return replace(self.reference, df=quotient(1, _spread(parts).sum(axis=0)))

    def _referred(self, fvalue: float, directions: Array, squares: float) -> Wald:
        """Hotelling's T² on the fewer df of the two means. Pooled, they reject too often."""
        sizes = np.abs(directions).max(axis=0)
        tested = np.eye(len(sizes))[sizes > _ROUNDING * sizes.max()]
        spreads = (_spread(_parts(own, tested)) for own in self.shares)
        total = max(own.sum() + np.square(np.sqrt(own).sum(axis=1)).sum() for own in spreads)
        return self._hotelling(
            fvalue, len(directions), len(tested) * (len(tested) + 1) / total, squares
        )


def _spread(parts: Array) -> Array:
    """What each adds to the variance of a variance. Of n equal parts, the sum is 1 / (n − 1)."""
    return parts**2 / (1 - np.minimum(parts, MOST_OF_IT))


def _parts(shares: Array, directions: Array) -> Array:
    """Each cluster's share of each contrast's variance, if the clusters are equally noisy."""
    parts = shares**2 @ directions.T**2
    return quotient(parts, parts.sum(axis=0))
