"""Degrees of freedom for an estimated variance V, from its mean and variance (Satterthwaite 1946).

V is treated as a multiple of χ² with the same two moments, which are found under a working model
of the errors. For several contrasts, V is a matrix and is treated as Wishart likewise: that is the
HTZ test of Pustejovsky and Tipton (2018).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from esl_linear._inference.covariance.base import DF_ARE_BOUNDS, Reference, Wald
from esl_linear._inference.covariance.sandwich import Sandwich
from esl_linear._linalg.moments import column_norms, quotient
from esl_linear._types import Array

_BATCH_CELLS = 2**20  # contrasts are taken in batches that need about this many numbers
_HEAVY = 10.0  # the square of a larger overlap would cost digits if it were added and subtracted
_NO_VARIANCE = 1e-13  # a smaller expected share of a contrast's variance is rounding error
_ROUNDING = 1e-8  # of a contrast's length
_MOST_WORK = 4e9  # multiplications for one joint test


@dataclass(frozen=True, kw_only=True)
class WithEstimatedDf(Sandwich):
    """A sandwich that gives each contrast its own degrees of freedom, and several the HTZ test."""

    degrees: Degrees | DfBound

    df_name = "Satterthwaite's"
    f_name = "HTZ F"

    def reference_of(self, directions: Array) -> Reference:
        return replace(self.reference, df=self.degrees.df(directions))

    def cautions(self, directions: Array) -> list[str]:
        return super().cautions(directions) + self.degrees.cautions(directions)

    def _test_statistic(self, fvalue: float, directions: Array, squares: float) -> Wald:
        """Return Hotelling's T² test with degrees of freedom estimated for the contrasts (HTZ)."""
        test = self._hotelling_test(
            fvalue, len(directions), self.degrees.joint_df(directions), squares
        )
        problems = filter(None, [test.problem, *self.degrees.cautions(directions)])
        return test._replace(problem=" ".join(problems) or None)


@dataclass(frozen=True)
class Degrees(ABC):
    """The degrees of freedom of any contrast. A subclass gives the variance of V."""

    expected: Array  # E(V), in orthonormal coordinates and units of σ²

    @abstractmethod
    def half_variances(self, contrasts: Array) -> Array:
        """Return Var(V)/2 for each of some contrasts, which are scaled so that E(V) = 1."""

    @abstractmethod
    def joint_half_variance(self, contrasts: Array) -> float:
        """Return half the sum of the variances of V's entries, for contrasts with E(V) = I."""

    @abstractmethod
    def least_df(self) -> float:
        """Return a lower bound on the degrees of freedom of every contrast."""

    def df(self, directions: Array) -> Array:
        """Return 2·E(V)²/Var(V) for each contrast, or NaN where V is always 0."""
        means = np.einsum("ij,ij->i", directions @ self.expected, directions)
        known = means > _NO_VARIANCE * np.einsum("ij,ij->i", directions, directions)
        df = np.full(len(directions), np.nan)
        if known.any():
            scaled = directions[known] / np.sqrt(means[known, None])
            df[known] = quotient(1, self.half_variances(scaled))
        return df

    def joint_df(self, directions: Array) -> float:
        """Return the df of the Wishart matrix whose entries vary as much in all as those of V."""
        contrasts = _whiten(directions, self.expected)
        if contrasts is None:
            return np.nan
        size = len(contrasts)
        if size == 1:
            return float(self.df(contrasts)[0])
        return float(quotient(size * (size + 1) / 2, self.joint_half_variance(contrasts)))

    def cautions(self, directions: Array) -> list[str]:
        """Return what a table must say about these degrees of freedom: here, nothing."""
        return []

    def bound(self, coefficients: Array) -> DfBound:
        """Return what a saved fit may keep, given the directions of its coefficients."""
        return DfBound(self.expected, coefficients, self.df(coefficients), self.least_df())


class ScoreMoments(NamedTuple):
    """How some clusters' scores covary, for sets of contrasts. Arrays are by set and by cluster.

    One cluster's scores have the covariance ``within``. With those of another it is −JgJhᵀ, where
    the J are their ``overlaps``.
    """

    within: Array  # then by contrast and contrast
    overlaps: Array  # then by contrast and by column of the hat matrix's root


class ScoreSizes(NamedTuple):
    """The sizes of some clusters' ``ScoreMoments`` for one set of contrasts, by cluster."""

    traces: Array  # the trace of ``ScoreMoments.within``
    within: Array  # the sum of the squared entries of ``ScoreMoments.within``
    overlaps: Array  # the sum of the squared entries of ``ScoreMoments.overlaps``


class ClusterDegrees(Degrees):
    """The degrees of freedom of V = Σ s_g s_gᵀ, for the clusters' adjusted scores s_g."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The number of clusters, and that of the columns of the hat matrix's root."""

    @abstractmethod
    def moments(self, sets: Array) -> Iterator[ScoreMoments]:
        """Yield the moments of all the clusters, some at a time, for some sets of contrasts."""

    def sizes(self, contrasts: Array) -> Iterator[ScoreSizes]:
        """Yield the sizes of the moments of one set of contrasts, some clusters at a time."""
        for (within,), (overlaps,) in self.moments(contrasts[None]):
            yield ScoreSizes(
                traces=np.einsum("gss->g", within),
                within=np.einsum("gst,gst->g", within, within),
                overlaps=np.einsum("gsa,gsa->g", overlaps, overlaps),
            )

    def half_variances(self, contrasts: Array) -> Array:
        count, width = self.shape
        step = max(_BATCH_CELLS // max(width * count, 1), 1)
        batches = (contrasts[at : at + step, None] for at in range(0, len(contrasts), step))
        return np.concatenate([self._total_variance(batch) for batch in batches]) / 2

    def joint_half_variance(self, contrasts: Array) -> float:
        count, width = self.shape
        if count * width * min(count, width) * len(contrasts) ** 2 <= _MOST_WORK:
            return float(self._total_variance(contrasts[None])[0] / 2)
        # Without a sum over pairs of clusters: a cluster's pairs add about λ/(1 − λ) times its own
        # term, for its leverage λ along these contrasts. That is exact for means of equal clusters.
        variance = 0.0
        for sizes in self.sizes(contrasts):
            odds = sizes.overlaps / sizes.traces.clip(_NO_VARIANCE)
            variance += (sizes.within + sizes.traces**2) @ (1 + odds)
        return float(variance / 2)

    def least_df(self) -> float:
        means, axes = np.linalg.eigh(self.expected)
        contrasts = axes[:, means > _NO_VARIANCE] / np.sqrt(means[means > _NO_VARIANCE])
        if not contrasts.size:
            return 1.0
        largest_share = max(
            np.linalg.eigvalsh(within + overlaps @ overlaps.swapaxes(-1, -2)).max()
            for within, overlaps in self.moments(contrasts.T[None])
        )
        return max(float(1 / largest_share), 1.0)

    def _total_variance(self, sets: Array) -> Array:
        """Return the total variance of the estimated covariance of each set of contrasts.

        It is Σ tr(P²) + tr(P)², over the covariances P of the scores of pairs of clusters.
        """
        within, overlaps = (np.concatenate(part, axis=1) for part in zip(*self.moments(sets)))
        count, width = self.shape
        between = _sum_by_cluster_pairs if count < width else _sum_by_column_pairs
        return _sum_of_traces(within) + between(overlaps)


@dataclass(frozen=True)
class Satterthwaite(ClusterDegrees):
    """CR2's degrees of freedom, from each cluster's ``ScoreMoments`` for the columns of U."""

    within: Array  # clusters × rank × rank
    overlaps: Array  # clusters × (rank and absorbed dummies) × rank

    @classmethod
    def of(cls, own: Array, overlaps: Array) -> Satterthwaite:
        """Return the degrees of freedom. ``own`` is the name of ``within`` in saved files."""
        return cls(own.sum(axis=0), own, overlaps)

    @property
    def shape(self) -> tuple[int, int]:
        return self.overlaps.shape[0], self.overlaps.shape[1]

    def moments(self, sets: Array) -> Iterator[ScoreMoments]:
        within = np.tensordot(sets, self.within, (2, 2)).swapaxes(1, 2) @ sets[:, None].swapaxes(
            -1, -2
        )
        yield ScoreMoments(within, np.tensordot(sets, self.overlaps, (2, 2)).swapaxes(1, 2))


def _sum_of_traces(matrices: Array) -> Array:
    """Return, for each set, Σ tr(P²) + tr(P)² over its square matrices P."""
    traces = np.einsum("ngss->ng", matrices)
    return np.einsum("ngst,ngts->n", matrices, matrices) + np.square(traces).sum(axis=1)


def _sum_by_cluster_pairs(overlaps: Array) -> Array:
    """Return what pairs of different clusters add to the variance of an estimated covariance.

    It is ``_sum_of_traces`` of JgJhᵀ, taken pair by pair, where Jg is cluster g's ``overlaps``.
    """
    sets, count, size, width = overlaps.shape
    flat = overlaps.reshape(sets, -1, width)
    total = np.zeros(sets)
    step = max(_BATCH_CELLS // (sets * count * size**2), 1)
    for start in range(0, count, step):
        products = flat[:, start * size : (start + step) * size] @ flat.swapaxes(1, 2)
        pairs = products.reshape(sets, -1, size, count, size)
        firsts = np.arange(pairs.shape[1])
        pairs[:, firsts, :, start + firsts] = 0
        total += np.einsum("ngsht,ngths->n", pairs, pairs)
        total += np.square(np.einsum("ngshs->ngh", pairs)).sum(axis=(1, 2))
    return total


def _sum_by_column_pairs(overlaps: Array) -> Array:
    """Return the result of ``_sum_by_cluster_pairs``, in time linear in the clusters.

    It overwrites ``overlaps``. The sum over all pairs is one over pairs of columns. Each cluster's
    pair with itself is then subtracted, which would cost digits for a large overlap, so those are
    taken apart first.
    """
    sets, count, size, width = overlaps.shape
    total = np.zeros(sets)
    for g in np.flatnonzero(np.square(overlaps).sum(axis=(2, 3)).max(axis=0) > _HEAVY):
        heavy = overlaps[:, [g]]
        overlaps[:, g] = 0
        total += 2 * _sum_of_traces(overlaps @ heavy.swapaxes(-1, -2))
    flat = overlaps.reshape(sets, count, -1)
    for s in range(size):
        sums = (overlaps[:, :, s].swapaxes(-1, -2) @ flat).reshape(sets, width, size, width)
        total += np.einsum("natb,nbta->n", sums, sums) + np.einsum("natb,natb->n", sums, sums)
    return total - _sum_of_traces(overlaps @ overlaps.swapaxes(-1, -2))


@dataclass(frozen=True)
class DfBound:
    """Degrees of freedom from nothing that is about one cluster, as a saved fit has them.

    They are exact for a coefficient. For any other contrast they are a lower bound, the better of
    two: 1 / df is at most one cluster's largest share of the variance; and Var(V)^(1/4) is a norm
    of the contrast, so it is at most the sum of those of the coefficients in it.
    """

    expected: Array  # E(V), in orthonormal coordinates and units of σ²
    coefficients: Array  # their directions
    exact: Array  # their degrees of freedom
    least: float  # of any contrast

    def df(self, directions: Array) -> Array:
        """Return a lower bound on the degrees of freedom of each contrast."""
        norms = np.sqrt(self._expected_variances(self.coefficients)) * self.exact**-0.25
        shares = np.abs(self._on_coefficients(directions))
        lengths = shares @ np.nan_to_num(norms)
        means = self._expected_variances(directions)
        df = np.fmax(np.square(quotient(means, lengths**2)), self.least)
        single = np.count_nonzero(shares, axis=1) == 1
        df[single] = self.exact[shares[single].argmax(axis=1)]
        return np.where(means > _NO_VARIANCE * column_norms(directions.T) ** 2, df, np.nan)

    def cautions(self, directions: Array) -> list[str]:
        """Return a note that these are bounds, unless each contrast is one coefficient."""
        if (np.count_nonzero(self._on_coefficients(directions), axis=1) <= 1).all():
            return []
        return [DF_ARE_BOUNDS]

    def joint_df(self, directions: Array) -> float:
        """Return a lower bound on the df of the joint test, by the Cauchy–Schwarz inequality."""
        size = len(directions)
        unit = _whiten(directions, self.expected)
        if unit is None:
            return np.nan
        return float(size * (size + 1) / (2 * np.sum(self.df(unit) ** -0.5) ** 2))

    def bound(self, coefficients: Array) -> DfBound:
        """Return what a saved fit may keep, which is all of this."""
        return self

    def _expected_variances(self, directions: Array) -> Array:
        """Return the expected value of each contrast's estimated variance."""
        return np.einsum("ij,ij->i", directions @ self.expected, directions).clip(0)

    def _on_coefficients(self, directions: Array) -> Array:
        """Return each contrast as a combination of the coefficients, with rounding error made 0."""
        lengths = column_norms(self.coefficients.T)
        shares = directions @ self._inverse
        shares[np.abs(shares) < _ROUNDING * column_norms(directions.T)[:, None]] = 0
        return shares / lengths

    @cached_property
    def _inverse(self) -> Array:
        """The pseudo-inverse of the coefficients' unit directions."""
        return np.linalg.pinv(self.coefficients / column_norms(self.coefficients.T)[:, None])


def _whiten(directions: Array, expected: Array) -> Array | None:
    """Return contrasts with the same span whose estimated covariance has expectation I.

    It returns None if the expectation is singular.
    """
    basis = np.linalg.qr(directions.T)[0].T
    means, axes = np.linalg.eigh(basis @ expected @ basis.T)
    return (axes / np.sqrt(means)).T @ basis if means[0] > _NO_VARIANCE else None
