"""The degrees of freedom of CR2, from its first two moments under independent normal errors."""

from dataclasses import dataclass

import numpy as np

from esl_linear._types import Array

_BATCH_CELLS = 2**20  # contrasts are taken in batches that need about this many numbers
_HEAVY = 10.0  # the square of a larger overlap would cost digits if it were added and subtracted
_NO_VARIANCE = 1e-13  # a smaller expected share of a contrast's variance is rounding error


@dataclass(frozen=True)
class Satterthwaite:
    """How the clusters' adjusted scores covary, in orthonormal coordinates and units of σ².

    Cluster g's have the covariance ``own[g]``. With those of another, h, it is −JgᵀJh,
    where Jg is ``overlaps[g]``.
    """

    own: Array  # clusters × rank × rank
    overlaps: Array  # clusters × (rank and absorbed dummies) × rank

    def df(self, loadings: Array) -> Array:
        """2·E(V)² / Var(V) for the estimated variance V of each contrast."""
        count, width, _ = self.overlaps.shape
        step = max(_BATCH_CELLS // max(width * max(count, width), 1), 1)
        expected, df = self.own.sum(axis=0), np.full(len(loadings), np.nan)
        for start in range(0, len(loadings), step):
            rows = loadings[start : start + step]
            means = np.einsum("ij,ij->i", rows @ expected, rows)
            known = np.flatnonzero(means > _NO_VARIANCE * np.einsum("ij,ij->i", rows, rows))
            if len(known):
                unit = rows[known] / np.sqrt(means[known, None])
                df[start + known] = 2 / self._total_variance(unit[:, None])
        return df

    def joint_df(self, loadings: Array) -> float:
        """The df of the Wishart distribution that has the total variance of these contrasts' V."""
        basis, size = np.linalg.qr(loadings.T)[0].T, len(loadings)
        means, axes = np.linalg.eigh(basis @ self.own.sum(axis=0) @ basis.T)
        if not means[0] > _NO_VARIANCE:
            return np.nan
        unit = (axes / np.sqrt(means)).T @ basis
        return float(size * (size + 1) / self._total_variance(unit[None])[0])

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
