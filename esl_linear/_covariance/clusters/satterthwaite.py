"""The degrees of freedom of CR2, from its first two moments under independent normal errors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from esl_linear._linalg.moments import column_norms, quotient
from esl_linear._types import Array

_BATCH_CELLS = 2**20  # contrasts are taken in batches that need about this many numbers
_HEAVY = 10.0  # the square of a larger overlap would cost digits if it were added and subtracted
_NO_VARIANCE = 1e-13  # a smaller expected share of a contrast's variance is rounding error

_ROUNDING = 1e-8  # of a contrast's length
_MOST_WORK = 4e9  # multiplications


@dataclass(frozen=True)
class Satterthwaite:
    """How the clusters' adjusted scores covary, in orthonormal coordinates and units of σ².

    Cluster g's have the covariance ``own[g]``. With those of another, h, it is −JgᵀJh,
    where Jg is ``overlaps[g]``.
    """

    own: Array  # clusters × rank × rank
    overlaps: Array  # clusters × (rank and absorbed dummies) × rank

    def df(self, directions: Array) -> Array:
        """2·E(V)² / Var(V) for the estimated variance V of each contrast."""
        count, width, _ = self.overlaps.shape
        step = max(_BATCH_CELLS // max(width * max(count, width), 1), 1)
        expected, df = self.own.sum(axis=0), np.full(len(directions), np.nan)
        for start in range(0, len(directions), step):
            rows = directions[start : start + step]
            means = np.einsum("ij,ij->i", rows @ expected, rows)
            known = np.flatnonzero(means > _NO_VARIANCE * np.einsum("ij,ij->i", rows, rows))
            if len(known):
                unit = rows[known] / np.sqrt(means[known, None])
                df[start + known] = 2 / self._total_variance(unit[:, None])
        return df

    def joint_df(self, directions: Array) -> float:
        """The df of the Wishart distribution that has the total variance of these contrasts' V."""
        size, unit = len(directions), _whitened(directions, self.own.sum(axis=0))
        if unit is None:
            return np.nan
        return float(size * (size + 1) / self._total_variance(unit[None])[0])

    def is_too_costly(self, constraints: int) -> bool:
        """Whether ``joint_df`` would take more than a second or so."""
        count, width, _ = self.overlaps.shape
        return constraints > 1 and count * (constraints * width) ** 2 > _MOST_WORK

    def cautions(self, directions: Array) -> list[str]:
        """Nothing, as these are exact."""
        return []

    def bound(self, coefficients: Array) -> DfBound:
        """What a file may keep, given the directions of the independent coefficients."""
        expected = self.own.sum(axis=0)
        means, axes = np.linalg.eigh(expected)
        unit = axes[:, means > _NO_VARIANCE] / np.sqrt(means[means > _NO_VARIANCE])
        overlaps = self.overlaps @ unit
        squares = unit.T @ self.own @ unit + overlaps.swapaxes(-1, -2) @ overlaps
        least = 1 / np.linalg.eigvalsh(squares).max(initial=_NO_VARIANCE)
        return DfBound(expected, coefficients, self.df(coefficients), max(float(least), 1.0))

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
            "A saved fit holds nothing about single clusters, so the degrees of freedom here are a "
            "cautious lower bound. Fit the model again for the exact ones."
        ]

    def joint_df(self, directions: Array) -> float:
        """At most the df of the joint test, by the Cauchy-Schwarz inequality."""
        size, unit = len(directions), _whitened(directions, self.expected)
        if unit is None:
            return np.nan
        return float(size * (size + 1) / (2 * np.sum(self.df(unit) ** -0.5) ** 2))

    def is_too_costly(self, constraints: int) -> bool:
        """Never."""
        return False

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


def _whitened(directions: Array, expected: Array) -> Array | None:
    """Contrasts with the same span whose V has the mean I; None if it has no variance."""
    basis = np.linalg.qr(directions.T)[0].T
    means, axes = np.linalg.eigh(basis @ expected @ basis.T)
    return (axes / np.sqrt(means)).T @ basis if means[0] > _NO_VARIANCE else None
