"""CR2, the bias-reduced clustered covariance, and its stand-in for very large fits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from esl_linear._data.source import Source
from esl_linear._inference.covariance.base import Covariance, Reference
from esl_linear._inference.covariance.cluster_grams import ClusterColumns
from esl_linear._inference.covariance.cluster_sums import Clustering, sum_by_cluster
from esl_linear._inference.covariance.clustered import Clustered, Clusters, residual_rounding
from esl_linear._inference.covariance.cr2_shortcuts import (
    AdjustedScores,
    adjust_by_rows,
    adjust_by_series,
)
from esl_linear._inference.covariance.exact_fits import (
    coefficient_shares,
    compress_exact_parts,
    exact_parts_of_columns,
    with_enclosed_levels,
    with_shared_shocks,
)
from esl_linear._inference.covariance.satterthwaite import DfBound, Satterthwaite, WithEstimatedDf
from esl_linear._inference.covariance.scores import FULL_LEVERAGE, Scores
from esl_linear._linalg.moments import quotient
from esl_linear._progress import progress
from esl_linear._types import Array, RowValues
from esl_linear.errors import EslLinearError

# CR2: the clustered covariance that is unbiased if the errors are as the weights say.
#
# Cluster g has the score ãᵀe, where ã = W⁻¹B^(-1/2)U and B = W⁻¹(I − UUᵀ)W⁻¹ on its rows, with a
# pseudo-inverse. All of it follows from sums over those rows, so B is never formed.

MOST_CELLS = 30_000_000  # clusters × columns², of which a few arrays are held at once
MOST_WEIGHTED_CELLS = 2_000_000  # the same if weights vary within clusters, which takes dozens
_BATCH_CELLS = 2**18  # that are decomposed between reports of progress
_NODES_PER_LOG = 3.3  # the quadrature's error is about exp(−π² × this), or 1e-14


class TooLargeError(EslLinearError):
    """The fit is beyond CR2's limits."""


class _Spectra(NamedTuple):
    """Each cluster's UᵀU, by its eigenvalues and axes, and Uᵀe along those axes."""

    leverages: Array
    axes: Array
    free: Array  # false where the cluster alone determines the fit, and so leaves no residual
    scores: Array

    @classmethod
    def of(cls, grams: Array) -> _Spectra:
        """Return the decompositions of each cluster's cross-products of [U, e]."""
        count = len(grams)
        width = grams.shape[1] - 1
        leverages = np.empty((count, width))
        axes = np.empty((count, width, width))
        step = max(_BATCH_CELLS // max(width**2, 1), 1)
        with progress("CR2", count, "clusters") as bar:
            for start in range(0, count, step):
                batch = slice(start, start + step)
                leverages[batch], axes[batch] = np.linalg.eigh(grams[batch, :-1, :-1])
                bar.update(len(axes[batch]))
        free = leverages <= FULL_LEVERAGE
        return cls(
            leverages, axes, free, (axes.swapaxes(-1, -2) @ grams[:, :-1, -1:]) * free[..., None]
        )

    @property
    def gaps(self) -> Array:
        """The eigenvalues of I − UᵀU."""
        return (1 - self.leverages) * self.free


class _ClusterTerms(NamedTuple):
    """For each cluster, along its own axes: ãᵀe, ãᵀ(I − UUᵀ)ã and Uᵀã.

    A diagonal matrix is held as its diagonal.
    """

    scores: Array
    within: Array
    overlaps: Array


@dataclass(frozen=True, kw_only=True)
class BiasReduced(WithEstimatedDf, Clustered):
    """CR2, with Satterthwaite's degrees of freedom for a contrast, and the HTZ test for several."""

    options = ("groups",)

    @classmethod
    def estimate(  # type: ignore[override]
        cls, scores: Scores, kind: str, groups: Sequence[RowValues] = (), **options: Any
    ) -> Covariance:
        if len(groups) != 1:
            raise EslLinearError(
                "CR2 is defined only for one-way clustering. Name one column, or leave out "
                "cov_type."
            )
        return cls.of(scores, *sum_by_cluster(scores, groups, None))

    @classmethod
    def of(cls, scores: Scores, way: Clustering) -> BiasReduced:
        """Return CR2 for one way of clustering, or raise a ``TooLargeError``."""
        sums, degrees, hidden = _adjust_scores(scores, way)
        if hidden is None:
            hidden = exact_parts_of_columns(scores, way, leverage=1)
        exact_parts = compress_exact_parts([with_enclosed_levels(hidden, way)])
        return cls.of_meat(
            scores,
            sums.T @ sums,
            lambda axes: (sums @ axes).T @ (sums @ axes),
            kind="CR2",
            exact_parts=with_shared_shocks(exact_parts, scores.nobs / way.count),
            reference=Reference(math.nan),
            floor=residual_rounding(scores) ** 2,
            clusters=Clusters.of([way]),
            degrees=degrees,
        )


def _adjust_scores(scores: Scores, way: Clustering) -> AdjustedScores:
    """Return each cluster's adjusted score and their degrees of freedom, by the cheapest way."""
    sample = scores.sample
    source = sample.source
    columns = ClusterColumns.of(scores, way)
    _check_size(way.count, scores.width, columns.dummies, varying=False)
    ranges = columns.weight_ranges(source) if sample.weighted else None
    if ranges is not None and np.array_equal(*ranges):
        ranges = None
    if ranges is not None:
        columns = replace(columns, nested=None)
        _check_size(way.count, scores.width, columns.dummies, varying=True)
    elif adjusted := adjust_by_series(columns, source):
        return adjusted
    columns = columns.with_dummies(source)
    adjusted = adjust_by_rows(columns, source, weights_vary=ranges is not None)
    return adjusted or _adjust_by_grams(columns, source, ranges)


def _adjust_by_grams(
    columns: ClusterColumns, source: Source, ranges: tuple[Array, Array] | None
) -> AdjustedScores:
    """Return the adjusted scores from a decomposition of each cluster's cross-products.

    ``ranges`` has each cluster's least and greatest weight, if weights vary within clusters.
    """
    spectra = _Spectra.of(columns.grams(source)[0])
    if ranges is None:
        found = _adjust_unweighted(spectra)
    else:
        found = _adjust_weighted(spectra, columns, source, *ranges)
    back = spectra.axes[:, : columns.scores.width]
    # No other cluster has a part along a direction that one determines alone.
    overlaps = _rotated(spectra.axes * spectra.free[:, None], found.overlaps, back)
    degrees = Satterthwaite.of(_rotated(back, found.within, back), overlaps)
    hidden = np.empty((0, columns.scores.width)) if spectra.free.all() else None
    return AdjustedScores((back @ found.scores)[..., 0], degrees, hidden)


def _rotated(left: Array, middle: Array, right: Array) -> Array:
    """Return LMRᵀ for each cluster. ``middle`` may hold only the diagonal of each M."""
    product = left * middle[:, None] if middle.ndim == 2 else left @ middle
    return product @ right.swapaxes(-1, -2)


def _check_size(clusters: int, rank: int, dummies: int, varying: bool) -> None:
    """Raise a ``TooLargeError`` if clusters × columns² is over the limit.

    The limit is lower if the weights are ``varying`` within clusters.
    """
    limit = MOST_WEIGHTED_CELLS if varying else MOST_CELLS
    if clusters * (rank + dummies) ** 2 > limit:
        when = " when weights vary within clusters" if varying else ""
        absorbed = f", of which {dummies:,} are absorbed levels" if dummies else ""
        raise TooLargeError(
            f"CR2 takes clusters × columns² up to {limit:,}{when}, and this fit has {clusters:,} "
            f"clusters and {rank + dummies:,} columns{absorbed}. Leave out cov_type: cluster= "
            "alone works at any size."
        )


def _adjust_unweighted(spectra: _Spectra) -> _ClusterTerms:
    """Return CR2's terms if each cluster has one weight, so that ã = U(I − UᵀU)^(-1/2)."""
    leverages = spectra.leverages
    free = spectra.free
    stretch = free / np.sqrt(np.where(free, spectra.gaps, 1))
    scores = stretch[..., None] * spectra.scores
    return _ClusterTerms(scores, leverages * free, leverages * stretch)


def _adjust_weighted(
    spectra: _Spectra, columns: ClusterColumns, source: Source, least: Array, greatest: Array
) -> _ClusterTerms:
    """Return CR2's terms if weights vary within clusters, between ``least`` and ``greatest``.

    B^(-1/2) is written as Σ ω(B + s)⁻¹, and each term is inverted by Woodbury's identity. With
    f = 1/(1 + sw²), P = UᵀwfU and K = I − UᵀfU, a term of ã is wfU + fUK⁻¹P.
    """
    # With each cluster's least weight scaled to 1, the eigenvalues of B are at most 1.
    smallest = np.where(spectra.free, spectra.gaps, 1).min(axis=1, initial=1)
    shifts, shares = inverse_root_nodes((smallest * (least / greatest) ** 2).min())
    grams = columns.grams(source, partial(_quadrature_multipliers, least, shifts))
    axes = spectra.axes
    gaps = _diagonal_matrices(spectra.gaps)
    rotated = (
        (axes.swapaxes(-1, -2) @ g[:, :-1, :-1] @ axes, axes.swapaxes(-1, -2) @ g[:, :-1, -1:])
        for g in grams
    )
    within = _visible_gram(spectra, next(rotated)[0], next(rotated)[0])
    scores = np.zeros_like(spectra.scores)
    overlaps = np.zeros_like(gaps)
    for share in shares:
        damped, damped_scores = next(rotated)
        rest, rest_scores = next(rotated)
        solved = np.linalg.solve(gaps + rest, damped)
        scores += share * (damped_scores + solved.swapaxes(-1, -2) @ (spectra.scores - rest_scores))
        overlaps += share * solved
    return _ClusterTerms(scores, within, overlaps)


def _quadrature_multipliers(least: Array, shifts: Array, clusters: Array, weights: Array) -> Array:
    """Return the rows' factors for ``_adjust_weighted``: w, w², then each wf and 1 − f."""
    w = weights / least[clusters]
    shifted = shifts[:, None] * w**2
    pairs = np.stack([w / (1 + shifted), shifted / (1 + shifted)], axis=1)
    return np.vstack([w, w**2, *pairs])


def _visible_gram(spectra: _Spectra, first: Array, second: Array) -> Array:
    """Return each cluster's cross-products UᵀU, less the part that its residuals cannot show.

    That part lies in the null space of the residuals' covariance B, which is WUv for the axes v of
    leverage 1. ``first`` is UᵀWU and ``second`` is UᵀW²U.
    """
    fixed = ~spectra.free[..., None]
    crossed = first * fixed
    gram = second * fixed * fixed.swapaxes(-1, -2) + _diagonal_matrices(spectra.free)
    return _diagonal_matrices(spectra.leverages) - crossed.swapaxes(-1, -2) @ np.linalg.solve(
        gram, crossed
    )


def inverse_root_nodes(least: float) -> tuple[Array, Array]:
    """Return shifts s and shares ω with Σ ω/(x + s) = 1/√x, for x from ``least`` to 1.

    This is the midpoint rule for (2/π)∫dt/(x + t²) with t the elliptic function cs, after Hale,
    Higham and Trefethen (2008). Summed over its poles, cs keeps its digits for any ``least``.
    """
    length = math.log(4 / math.sqrt(least))
    count = math.ceil(_NODES_PER_LOG * length)
    reach = math.ceil(20 / length)  # further poles add less than rounding error
    step = length / count
    poles = 2 * length * np.arange(-reach, reach + 1)
    distances = (np.arange(count)[:, None] + 0.5) * step - poles
    terms = 1 / np.sinh(distances)
    return terms.sum(axis=1) ** 2, 2 / math.pi * step * (terms / np.tanh(distances)).sum(axis=1)


def _diagonal_matrices(rows: Array) -> Array:
    """Return a diagonal matrix for each row."""
    return rows[..., None] * np.eye(rows.shape[1])


# Uneven clusters in a fit that is too large for CR2.

# With G* effective clusters the usual variance is too small by about 1/G*. The t of
# 0.7·G* − 0.5 degrees of freedom has the 5% point of t(G* − 1) stretched to make up for that.
_PER_CLUSTER = 0.7
_LESS = 0.5


class CoefficientDf(DfBound):
    """Each contrast has the fewest degrees of freedom among the coefficients in it."""

    def df(self, directions: Array) -> Array:
        return np.where(self._on_coefficients(directions) != 0, self.exact, self.least).min(axis=1)

    def joint_df(self, directions: Array) -> float:
        return float(self.df(directions).min())

    def cautions(self, directions: Array) -> list[str]:
        return []


@dataclass(frozen=True, kw_only=True)
class EffectiveClusters(BiasReduced):
    """The usual meat, with degrees of freedom from the clusters that each coefficient uses."""

    f_name = "Wald F"

    @classmethod
    def from_usual(cls, usual: Clustered, scores: Scores, way: Clustering) -> EffectiveClusters:
        """Return the usual clustered covariance, with each coefficient's effective df."""
        (shares,) = coefficient_shares(scores, [way.given])
        directions = scores.coefficients
        most = way.count - 1.0
        df = _PER_CLUSTER * quotient(1, np.square(shares).sum(axis=1)) - _LESS
        # A coefficient whose test is withheld would only spoil those of differences from it.
        df = np.where(usual.lacks_standard_error(directions), most, np.minimum(df, most))
        estimated = directions.any(axis=1)
        degrees = CoefficientDf(np.eye(scores.width), directions[estimated], df[estimated], most)
        fields = {**vars(usual), "kind": "effective clusters", "reference": Reference(math.nan)}
        return cls(**fields, degrees=degrees)

    @property
    def cov_type(self) -> str:
        return "cluster"

    df_name = "the effective clusters'"
