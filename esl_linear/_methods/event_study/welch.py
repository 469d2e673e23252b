"""The covariance of averages over clusters, some of which have only a few clusters in them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from esl_linear._inference.covariance.base import Reference, Wald
from esl_linear._inference.covariance.clustered import Clustered, Clusters
from esl_linear._linalg.moments import quotient
from esl_linear._types import Array

_ROUNDING = 1e-9
# If one cluster is more than half of an average, the others cannot show how much it varies.
LARGEST_SHARE = 0.5 + 1e-6


@dataclass(frozen=True, kw_only=True)
class WelchClustered(Clustered):
    """The covariance of estimates that are each a mean over treated clusters less one of controls.

    The degrees of freedom are Welch and Satterthwaite's, for clusters that are equally noisy.
    Every field is a sum over the clusters, so none describes a single one.
    """

    dominated: Array  # for each estimate, whether one cluster is over half of either mean
    expected: Array  # each estimate's variance, if every cluster's is 1
    spread: Array  # half the covariances of the estimated variances, in the same units
    side_spreads: Array  # the same for the treated and for the controls alone, at variance 1
    df_name = "Satterthwaite's"
    f_name = "HTZ F"

    @classmethod
    def of_scores(
        cls, scores: Array, treated: Array, controls: Array, clusters: Clusters, floor: float
    ) -> WelchClustered:
        """Return the covariance, from three arrays of clusters by estimates.

        ``treated`` and ``controls`` hold each cluster's share of the two means. A variance under
        ``floor`` is taken for rounding error.
        """
        dominated = np.maximum(treated.max(axis=0), controls.max(axis=0)) > LARGEST_SHARE
        squares = np.square(treated + controls)
        expected = squares.sum(axis=0)
        # Without a standard error, these scores are of no use, and they describe one cluster.
        kept = scores * ~dominated
        return cls(
            kind="cluster",
            meat=kept.T @ kept,
            reference=Reference(math.nan),
            clusters=clusters,
            floor=floor,
            dominated=dominated,
            expected=expected,
            spread=_variance_spread(squares) * expected * expected[:, None],
            side_spreads=np.array([_variance_spread(side**2) for side in (treated, controls)]),
        )

    @property
    def why_no_standard_error(self) -> str:
        """The reason to give for a standard error that is NaN."""
        return (
            "one unit or cluster has over half of the weight in that average, so its standard "
            "error cannot be estimated."
        )

    def lacks_standard_error(self, directions: Array) -> Array:
        """Return whether each contrast uses an average that one cluster dominates."""
        return (directions[:, self.dominated] != 0).any(axis=1)

    def variances(self, directions: Array) -> Array:
        """Return each contrast's variance, or NaN if it cannot be estimated."""
        variances = _quadratic_forms(directions, self.meat)
        is_rounding = variances < self._rounding_error(directions)
        return np.where(is_rounding | self.lacks_standard_error(directions), np.nan, variances)

    def reference_of(self, directions: Array) -> Reference:
        """Return the t distribution of each contrast."""
        # Satterthwaite's df are 2 E(V)² / Var(V), for the estimated variance V.
        squares = directions**2
        spread = _quadratic_forms(squares, self.spread)
        return replace(self.reference, df=quotient((squares @ self.expected) ** 2, spread))

    def wishart_df(self, estimates: Array) -> Array:
        """Return the df of the joint covariance of the first of these estimates, the first two...

        With the df of all the clusters together, a 5% test of many periods rejects about 9% of
        true nulls. With those of the smaller side, treated or control, it rejects about 1%. We
        take the midpoint, which benchmarks/calibration.py checks.
        """
        block = np.ix_(estimates, estimates)
        expected = self.expected[estimates]
        pooled = _cumulative_df(self.spread[block] / expected / expected[:, None])
        smaller_side = np.fmin(*(_cumulative_df(side[block]) for side in self.side_spreads))
        return (pooled + smaller_side) / 2

    def _test_statistic(self, fvalue: float, directions: Array, squares: float) -> Wald:
        """Return Hotelling's T² test, as in Pustejovsky and Tipton (2018)."""
        if len(directions) == 1:  # so that it is the t-test
            return self._hotelling_test(fvalue, 1, self.reference_of(directions).df[0], squares)
        sizes = np.abs(directions).max(axis=0)
        tested = np.flatnonzero(sizes > _ROUNDING * sizes.max())
        return self._hotelling_test(fvalue, len(directions), self.wishart_df(tested)[-1], squares)


def _quadratic_forms(rows: Array, matrix: Array) -> Array:
    """Return aᵀMa for each row a. A row picks only a few of the many estimates, so it is sparse."""
    return np.einsum("ij,ij->i", sparse.csr_array(rows) @ matrix, rows)


def _cumulative_df(spread: Array) -> Array:
    """Return the Wishart df that match the total variance of each leading block of a covariance."""
    counts = np.arange(1, len(spread) + 1)
    # Each estimate adds its row and its column to the sum of the block and its trace.
    totals = np.cumsum(2 * np.tril(spread).sum(axis=1))
    return counts * (counts + 1) / np.where(totals > 0, totals, np.nan)


def _variance_spread(variances: Array) -> Array:
    """Return half the covariances of estimated variances that are scaled to have mean 1.

    ``variances`` holds what each cluster adds to each estimate's variance, and is overwritten.
    With n equal clusters the diagonal is 1 / (n − 1), as for a sample variance.
    """
    variances /= variances.sum(axis=0).clip(np.finfo(float).tiny)
    variances /= np.sqrt(1 - np.minimum(variances, LARGEST_SHARE))
    return variances.T @ variances
