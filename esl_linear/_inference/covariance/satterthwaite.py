"""Degrees of freedom for an estimated variance V, from its mean and variance (Satterthwaite 1946).

V is treated as a multiple of χ² with the same two moments, which are found under a working model
of the errors. For several contrasts, V is a matrix and is treated as Wishart likewise: that is the
HTZ test of Pustejovsky and Tipton (2018).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from esl_linear._inference.covariance.base import Reference, Wald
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

    def _referred(self, fvalue: float, directions: Array, squares: float) -> Wald:
        test = self._hotelling(fvalue, len(directions), self.degrees.joint_df(directions), squares)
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


@dataclass(frozen=True)
class Satterthwaite(Degrees):
    """The degrees of freedom of V = Σ s_g s_gᵀ, from how the clusters' scores s_g covary.

    Cluster g's have the covariance ``own[g]``. With those of another, h, it is −JgᵀJh,
    where Jg is ``overlaps[g]``.
    """

    own: Array  # clusters × rank × rank
    overlaps: Array  # clusters × (rank and absorbed dummies) × rank

    @classmethod
    def of(cls, own: Array, overlaps: Array) -> Satterthwaite:
        """Return the degrees of freedom of scores that covary in this way."""
        return cls(own.sum(axis=0), own, overlaps)

    def half_variances(self, contrasts: Array) -> Array:
        count, width, _ = self.overlaps.shape
        step = max(_BATCH_CELLS // max(width * max(count, width), 1), 1)
        batches = (contrasts[at : at + step, None] for at in range(0, len(contrasts), step))
        return np.concatenate([self._total_variance(batch) for batch in batches]) / 2

    def joint_half_variance(self, contrasts: Array) -> float:
        count, width, _ = self.overlaps.shape
        if count * (len(contrasts) * width) ** 2 <= _MOST_WORK:
            return float(self._total_variance(contrasts[None])[0] / 2)
        return self._approximate_half_variance(contrasts)

    def _approximate_half_variance(self, contrasts: Array) -> float:
        """Return ``joint_half_variance`` without a sum over pairs of clusters.

        A cluster's pairs add about λ/(1 − λ) times its own term, where λ is its leverage along
        these contrasts. That is exact for the means of groups of equal clusters.
        """
        own = contrasts @ self.own @ contrasts.T
        means = np.einsum("gss->g", own)
        odds = np.square(self.overlaps @ contrasts.T).sum(axis=(1, 2)) / means.clip(_NO_VARIANCE)
        return float((np.square(own).sum(axis=(1, 2)) + means**2) @ (1 + odds) / 2)

    def least_df(self) -> float:
        means, axes = np.linalg.eigh(self.expected)
        unit = axes[:, means > _NO_VARIANCE] / np.sqrt(means[means > _NO_VARIANCE])
        overlaps = self.overlaps @ unit
        squares = unit.T @ self.own @ unit + overlaps.swapaxes(-1, -2) @ overlaps
        return max(float(1 / np.linalg.eigvalsh(squares).max(initial=_NO_VARIANCE)), 1.0)

    def _total_variance(self, sets: Array) -> Array:
        """Σ tr(P²) + tr(P)² over all pairs of clusters, where P is their scores' covariance."""
        own = _applied(sets, self.own) @ sets[:, None].swapaxes(-1, -2)
        overlaps = _applied(sets, self.overlaps)  # sets × clusters × contrasts × columns
        total = _traces(own)
        for g in np.flatnonzero(np.square(overlaps).sum(axis=(2, 3)).max(axis=0) > _HEAVY):
            heavy = overlaps[:, [g]]
            overlaps[:, g] = 0
            total += 2 * _traces(overlaps @ heavy.swapaxes(-1, -2))
        return total + _all_pairs(overlaps) - _traces(overlaps @ overlaps.swapaxes(-1, -2))


def _applied(sets: Array, matrices: Array) -> Array:
    """Each cluster's matrix times each contrast of each set."""
    products = np.tensordot(sets, matrices, (2, 2))
    return np.ascontiguousarray(products.swapaxes(1, 2))


def _traces(matrices: Array) -> Array:
    return np.einsum("ngst,ngts->n", matrices, matrices) + np.square(
        np.einsum("ngss->ng", matrices)
    ).sum(axis=1)


def _all_pairs(overlaps: Array) -> Array:
    """The sum of ``_traces`` of JgᵀJh over all g and h, in time linear in the clusters."""
    sets, count, size, width = overlaps.shape
    total, flat = np.zeros(sets), overlaps.reshape(sets, count, -1)
    for s in range(size):
        sums = (overlaps[:, :, s].swapaxes(-1, -2) @ flat).reshape(sets, width, size, width)
        total += np.einsum("natb,nbta->n", sums, sums) + np.einsum("natb,natb->n", sums, sums)
    return total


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
        """At most the degrees of freedom of each contrast."""
        norms = np.sqrt(self._means(self.coefficients)) * self.exact**-0.25
        shares = np.abs(self._shares(directions))
        lengths = shares @ np.nan_to_num(norms)
        means = self._means(directions)
        df = np.fmax(np.square(quotient(means, lengths**2)), self.least)
        single = np.count_nonzero(shares, axis=1) == 1
        df[single] = self.exact[shares[single].argmax(axis=1)]
        return np.where(means > _NO_VARIANCE * column_norms(directions.T) ** 2, df, np.nan)

    def cautions(self, directions: Array) -> list[str]:
        """What a table must say, unless each of these contrasts is one coefficient."""
        if (np.count_nonzero(self._shares(directions), axis=1) <= 1).all():
            return []
        return [
            "A saved fit holds nothing about single clusters or rows, so the degrees of freedom "
            "here are a cautious lower bound. Fit the model again for the exact ones."
        ]

    def joint_df(self, directions: Array) -> float:
        """At most the df of the joint test, by the Cauchy-Schwarz inequality."""
        size, unit = len(directions), _whiten(directions, self.expected)
        if unit is None:
            return np.nan
        return float(size * (size + 1) / (2 * np.sum(self.df(unit) ** -0.5) ** 2))

    def bound(self, coefficients: Array) -> DfBound:
        """What a file may keep."""
        return self

    def _means(self, directions: Array) -> Array:
        return np.einsum("ij,ij->i", directions @ self.expected, directions).clip(0)

    def _shares(self, directions: Array) -> Array:
        """Each contrast as a combination of the coefficients, without shares that are rounding."""
        lengths = column_norms(self.coefficients.T)
        shares = directions @ self._inverse
        shares[np.abs(shares) < _ROUNDING * column_norms(directions.T)[:, None]] = 0
        return shares / lengths

    @cached_property
    def _inverse(self) -> Array:
        return np.linalg.pinv(self.coefficients / column_norms(self.coefficients.T)[:, None])


def _whiten(directions: Array, expected: Array) -> Array | None:
    """Contrasts with the same span whose V has the mean I; None if it has no variance."""
    basis = np.linalg.qr(directions.T)[0].T
    means, axes = np.linalg.eigh(basis @ expected @ basis.T)
    return (axes / np.sqrt(means)).T @ basis if means[0] > _NO_VARIANCE else None
