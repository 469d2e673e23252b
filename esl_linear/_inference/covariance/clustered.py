"""The usual clustered covariance, one-way or two-way, as Stata, fixest and statsmodels have it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np

from esl_linear._absorption.projection import rank_of
from esl_linear._inference.covariance.base import Covariance, Reference, Wald, f_pvalue
from esl_linear._inference.covariance.cluster_sums import (
    Clustering,
    scores_and_leverage,
    sum_by_cluster,
)
from esl_linear._inference.covariance.exact_fits import (
    compress_exact_parts,
    exact_parts_by_cluster,
    with_shared_shocks,
)
from esl_linear._inference.covariance.sandwich import RESOLUTION, Sandwich
from esl_linear._inference.covariance.scores import Scores
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import EPS, quotient
from esl_linear._types import Array, RowValues


class Clusters(NamedTuple):
    """Each way of clustering: its column if it has one, and its number of clusters."""

    columns: tuple[str | None, ...]
    counts: tuple[int, ...]
    fingerprints: tuple[str, ...]  # equal for equal clusters; some files of format 1 have none

    @classmethod
    def of(cls, ways: Sequence[Clustering]) -> Clusters:
        """Return what a fit keeps of its ways of clustering."""
        fingerprints = tuple(sorted(way.fingerprint for way in ways))
        return cls(tuple(w.column for w in ways), tuple(w.count for w in ways), fingerprints)

    def same_as(self, other: Clusters) -> bool:
        """Return whether two fits on the same rows have the same clusters."""
        if self.fingerprints and other.fingerprints:
            return self.fingerprints == other.fingerprints
        same_counts = sorted(self.counts) == sorted(other.counts)
        return same_counts and set(self.columns) == set(other.columns)


@dataclass(frozen=True, kw_only=True)
class Clustered(Sandwich):
    """The usual clustered covariance: M = Σ S Sᵀ · G/(G − 1) · (N − 1)/(N − k).

    S is a cluster's sum of scores. With two ways, their meats are added, less that of their pairs
    (Cameron, Gelbach and Miller 2011).
    """

    clusters: Clusters
    corrected: bool = True
    automatic: bool = False  # it is what ``cluster=`` chose for a fit of this size
    options: ClassVar[tuple[str, ...]] = ("groups", "use_correction")

    @classmethod
    def estimate(
        cls,
        scores: Scores,
        kind: str,
        groups: Sequence[RowValues] = (),
        use_correction: bool = True,
        **options: Any,
    ) -> Covariance:
        found = sum_by_cluster(scores, groups, scores_and_leverage, crossed=len(groups) == 2)
        return usual_cluster_covariance(scores, found, bool(use_correction))

    @property
    def description(self) -> str:
        counts = " and ".join(f"{count:,}" for count in self.clusters.counts)
        name = "" if self.cov_type == "cluster" else f" ({self.cov_type})"
        correction = "" if self.corrected else ", uncorrected"
        return f"cluster-robust{name}, with {counts} clusters{correction}"

    @property
    def cluster_columns(self) -> tuple[str | None, ...]:
        return self.clusters.columns

    @property
    def why_no_standard_error(self) -> str:
        return (
            "it depends on effects that single clusters determine alone, so the residuals cannot "
            "estimate their variance. That happens with one treated cluster, with the clusters' "
            "own dummies, and with means over fixed effects. Test slopes or differences within "
            "clusters instead. For one treated cluster, rank the estimate among placebo "
            "estimates in the others. inference='textbook' gives the usual standard error, which "
            "is far too small."
        )

    def same_kind(self, other: Covariance) -> bool:
        if not isinstance(other, Clustered):
            return False
        alike = (self.kind, self.corrected) == (other.kind, other.corrected)
        return (alike or self.automatic or other.automatic) and self.clusters.same_as(
            other.clusters
        )


def usual_cluster_covariance(
    scores: Scores, found: Sequence[Clustering], corrected: bool = True, spare_dummies: bool = False
) -> Clustered:
    """Return the covariance, given the sums of ``scores_and_leverage``.

    ``found`` has one way of clustering, or two and their pairs. With ``spare_dummies``, k leaves
    out dummies within clusters, as it does if they are absorbed.
    """
    ways = found[:2]
    exact_parts: tuple[Array, ...] = ()
    for way in ways:
        parts = compress_exact_parts([exact_parts_by_cluster(scores, way, way.sums[-1].max())])
        exact_parts += with_shared_shocks(parts, scores.nobs / way.count)
    df = scores.nobs - _parameters_counted(scores, ways) if corrected else None
    if df is not None and spare_dummies and exact_parts:
        df += max(round(np.square(exact_parts[0]).sum()) - 1, 0)
    return Clustered.of_meat(
        scores,
        _cluster_meat(scores, found, df),
        partial(_cluster_meat, scores, found, df),
        kind="cluster",
        reference=Reference(min(way.count for way in ways) - 1),
        floor=residual_rounding(scores) ** 2,
        exact_parts=exact_parts,
        corrected=corrected,
        clusters=Clusters.of(ways),
    )


def _parameters_counted(scores: Scores, ways: Sequence[Clustering]) -> float:
    """Return the k of the factor (N − 1)/(N − k).

    It is the rank without absorbed factors that are nested in clusters, which G − 1 allows for.
    """
    within = scores.design.level_effects
    estimate = scores.estimate
    if not (nested := {factor for way in ways for factor in way.nested}):
        return estimate.trace
    assert within and within.projection
    others = [f for f in range(len(within.effects)) if f not in nested]
    rank = rank_of(within.projection.crossings.select(others))
    return estimate.trace - estimate.absorbed + max(rank - 1, 0)


def _cluster_meat(
    scores: Scores, found: Sequence[Clustering], df: float | None, axes: Array | None = None
) -> Array:
    """Return the sum of each way's Σ S Sᵀ, less that of their pairs, along any other ``axes``.

    ``df`` is N − k, or None for no small-sample factor.
    """
    meats = []
    for sign, way in zip((1, 1, -1), found):
        factor = 1 if df is None else way.count / (way.count - 1) * quotient(scores.nobs - 1, df)
        sums = way.sums[:-1] if axes is None else axes.T @ way.sums[:-1]
        meats.append(sign * factor * (sums @ sums.T))
    meat = np.sum(meats, axis=0)
    if axes is not None:  # along them, the diagonal is all there is
        lost = np.abs(np.diag(meat)) < RESOLUTION * np.abs([np.diag(m) for m in meats]).sum(axis=0)
        meat[lost] = meat[:, lost] = 0
    return meat


def residual_rounding(scores: Scores) -> float:
    """Return the length of the residuals' rounding error, which can add up within a cluster."""
    lengths = scores.sample.moments.about(scores.estimate.origin).lengths
    return float(2 * EPS * lengths @ np.abs(scores.estimate.residual_coef))


# Two-way clusters with the right error rate, after MacKinnon, Nielsen and Webb (2024).


@dataclass(frozen=True, kw_only=True)
class TwoWay(Clustered):
    """Each variance is the largest of three: by each way, and their sum less that by their pairs.

    So none is negative. Each test has the smaller of the two ways' degrees of freedom.
    """

    ways: tuple[Clustered, ...]  # ``meat`` is that of their sum, less their pairs'

    @classmethod
    def of(cls, scores: Scores, groups: Sequence[RowValues], ways: Sequence[Clustered]) -> TwoWay:
        """Return the two-way covariance, given that of each way alone."""
        *found, pairs = sum_by_cluster(scores, groups, scores_and_leverage, crossed=True)

        def meat(axes: Array) -> Array:
            """Return the two ways' meats, less that of their pairs, along some axes."""
            sums = axes.T @ pairs.sums[:-1]
            return ways[0].between(axes.T) + ways[1].between(axes.T) - sums @ sums.T

        return cls.of_meat(
            scores,
            meat(np.eye(scores.width)),
            meat,
            kind="two-way",
            reference=Reference(math.nan),
            exact_parts=tuple(n for way in ways for n in way.exact_parts),
            clusters=Clusters.of(found),
            ways=tuple(ways),
        )

    @property
    def cov_type(self) -> str:
        return "cluster"

    @property
    def description(self) -> str:
        return (
            f"{super().description}: the largest of the two one-way variances and the two-way one"
        )

    df_name = "the smaller of the two clusterings'"

    def variances(self, directions: Array) -> Array:
        each = [replace(way, exact_parts=()).variances(directions) for way in self.ways]
        largest = np.fmax.reduce([super().variances(directions), *each])
        return np.where(self.lacks_standard_error(directions), np.nan, largest)

    def candidates(self, directions: Array) -> list[Array]:
        return [each.between(directions) for each in (*self.ways, self)]

    def contrast_matrix(self, estimate: Estimate, working: Array) -> Array:
        """Return the sum of the two ways' matrices, scaled to have this covariance's variances."""
        summed = sum(way.contrast_matrix(estimate, working) for way in self.ways)
        scale = np.sqrt(quotient(self.contrast_variances(estimate, working), np.diag(summed)))
        return summed * scale * scale[:, None]

    def reference_of(self, directions: Array) -> Reference:
        each = (way.reference_of(directions).df for way in self.ways)
        return replace(self.reference, df=reduce(np.fmin, each, np.full(len(directions), np.nan)))

    def cautions(self, directions: Array) -> list[str]:
        return list(dict.fromkeys(note for way in self.ways for note in way.cautions(directions)))

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        """Return the least of the three Wald statistics, with the more cautious way's df."""
        tests = [way.f_test(basis, effects, given) for way in self.ways]
        if failed := [test for test in tests if np.isnan(test.fvalue)]:
            return failed[0]
        both = super().f_test(basis, effects, given)  # NaN unless it is positive definite
        cautious = min(tests, key=lambda test: test.df_denom)
        least = np.nanmin([test.fvalue / test.shrinkage for test in (*tests, both)])
        fvalue = float(least * cautious.shrinkage)
        pvalue = float(f_pvalue(fvalue, cautious.df, cautious.df_denom))
        return cautious._replace(fvalue=fvalue, pvalue=pvalue)
