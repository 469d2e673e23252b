"""CR2 for fits with many columns, where a decomposition of each cluster's UᵀU would be slow.

Both ways give the figures of ``cr2.py``. With one weight within each cluster, cluster g
has the score ãᵀe, for ã = (I − H)^(-1/2) U, where H is the cluster's block of the hat matrix.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from esl_linear._data.source import Source, total
from esl_linear._data.table import Table
from esl_linear._inference.covariance.cluster_grams import (
    ClusterColumns,
    orthonormalising_root,
    stacks_by_cluster,
)
from esl_linear._inference.covariance.satterthwaite import (
    ClusterDegrees,
    Satterthwaite,
    ScoreMoments,
    ScoreSizes,
)
from esl_linear._inference.covariance.scores import FULL_LEVERAGE
from esl_linear._types import Array

_MOST_TERMS = 150  # of the series, which is enough for a leverage of 0.8
_CONVERGED = 1e-25  # the squared length of a term that can be left out
_STALLED = 0.9  # the ratio of two terms' lengths beyond which a leverage is too near 1
_HIDDEN = 1e-9  # a smaller share of a variance is rounding error
_LEAST_DUMMIES = 16  # with fewer, the series saves nothing
_DUMMIES_PER_COLUMN = 5  # or with fewer than this for each column of U
_MOST_CELLS = 10_000_000  # clusters × dummies × columns, or dummies²
_MANY_COLUMNS = 16  # with fewer, decomposing by rows saves nothing
_BATCH_CELLS = 2**20


class AdjustedScores(NamedTuple):
    """What CR2 needs of the clusters."""

    sums: Array  # a row ãᵀe for each cluster
    degrees: ClusterDegrees
    # Rows N such that ‖Nl‖² is the part of a contrast that single clusters fit exactly, and that
    # no residual shows. None if there is such a part, and it has yet to be found.
    hidden: Array | None


# Many absorbed levels that cross the clusters, such as the periods of a panel.


@dataclass(frozen=True)
class _DummySums:
    """Sums with the crossing dummies Z, split by cluster: level l of cluster g is at l·G + g."""

    among: sparse.csr_matrix  # ZᵀZ
    with_nested: sparse.csr_matrix  # NᵀZ, for the dummies N of the nested factor
    nested_totals: Array  # the diagonal of NᵀN
    with_columns: Array  # Zᵀ[U, e]

    def __add__(self, other: _DummySums) -> _DummySums:
        return _DummySums(*(a + b for a, b in zip(vars(self).values(), vars(other).values())))


def _dummy_sums(columns: ClusterColumns, table: Table) -> _DummySums:
    """Return one chunk's sums with the crossing dummies."""
    dummies = columns.crossing_dummies(table, by_cluster=True)
    nested = columns.nested_dummies(table)
    with_columns = np.zeros((dummies.shape[1], columns.width))
    for span, block in columns.blocks(table):
        with_columns += dummies[span].T @ block
    totals = np.asarray(nested.power(2).sum(axis=0)).ravel()
    return _DummySums(dummies.T @ dummies, nested.T @ dummies, totals, with_columns)


class _Combination(NamedTuple):
    """For each cluster, a column for each one of U: by its coefficients on U and on the dummies."""

    on_u: Array  # clusters × rank × rank
    on_dummies: Array  # levels × clusters × rank


class _CrossedHat:
    """Each cluster's block H of the hat matrix, applied without being formed."""

    def __init__(self, columns: ClusterColumns, source: Source) -> None:
        count = columns.way.count
        levels = columns.dummies
        self.grams = columns.grams(source)[0]
        self.sums = columns.reduce(source, partial(_dummy_sums, columns), total)
        self.with_dummies = self.sums.with_columns.reshape(levels, count, -1).swapaxes(0, 1).copy()
        over_clusters = sparse.kron(sparse.identity(levels), np.ones((count, 1)), format="csr")
        self.root = orthonormalising_root(
            (over_clusters.T @ self.sums.among @ over_clusters).toarray(),
            self.sums.with_nested @ over_clusters,
            self.sums.nested_totals,
        )
        self.inverse = self.root @ self.root.T

    def with_fit(self, v: _Combination) -> Array:
        """Return each cluster's [U, e]ᵀv."""
        on_dummies = v.on_dummies.swapaxes(0, 1)
        return self.grams[:, :, :-1] @ v.on_u + self.with_dummies.swapaxes(1, 2) @ on_dummies

    def cross_products(self, v: _Combination) -> _Combination:
        """Return each cluster's Uᵀv and Zᵀv, for the dummies Z less their nested means."""
        sums = self.sums
        flat = v.on_dummies.reshape(-1, v.on_u.shape[2])
        nested_means = sums.with_nested @ flat / sums.nested_totals[:, None]
        with_z = (sums.among @ flat - sums.with_nested.T @ nested_means).reshape(v.on_dummies.shape)
        with_z += (self.with_dummies[..., :-1] @ v.on_u).swapaxes(0, 1)
        with_u = self.with_fit(v)[:, :-1]
        with_u[:, 0] = 0  # the constant's part of H is among that of the dummies
        return _Combination(with_u, with_z)

    def apply(self, v: _Combination) -> tuple[_Combination, float]:
        """Return Hv, and vᵀHv in all, which bounds its squared length."""
        with_u, with_z = self.cross_products(v)
        on_dummies = (self.inverse @ with_z.reshape(len(with_z), -1)).reshape(with_z.shape)
        return _Combination(with_u, on_dummies), np.vdot(with_u, with_u) + np.vdot(
            on_dummies, with_z
        )


def adjust_by_series(columns: ClusterColumns, source: Source) -> AdjustedScores | None:
    """Return the scores from the binomial series of (I − H)^(-1/2), or None if that does not pay.

    No cluster has much leverage in a usual panel, so a dozen terms reach rounding error. With the
    steps dₖ = Hᵏ(I − H)U, the series is ã = Σ (c₀ + … + cₖ) dₖ for the binomial coefficients c.
    This form leaves out any part of U that H keeps whole, as the pseudo-inverse does.
    """
    count = columns.way.count
    rank = columns.scores.width
    levels = columns.dummies
    if levels < max(_LEAST_DUMMIES, _DUMMIES_PER_COLUMN * rank):
        return None
    if levels * max(count * rank, levels) > _MOST_CELLS:
        return None
    hat = _CrossedHat(columns, source)
    start = _Combination(np.tile(np.eye(rank), (count, 1, 1)), np.zeros((levels, count, rank)))
    step = _Combination(*map(np.subtract, start, hat.apply(start)[0]))
    adjusted = visible = step
    weight = 1.0
    last_size = np.inf
    for k in range(1, _MOST_TERMS + 1):
        step, size = hat.apply(step)
        weight *= 1 + 0.5 / k  # these partial sums are the coefficients of (1 − x)^(-3/2)
        adjusted = _Combination(*(a + weight * b for a, b in zip(adjusted, step)))
        visible = _Combination(*map(np.add, visible, step))
        if size < _CONVERGED:
            break
        if size > _STALLED**2 * last_size or k == _MOST_TERMS:
            return None
        last_size = size
    with_u, with_z = hat.cross_products(adjusted)
    with_orthonormal = np.tensordot(hat.root, with_z, (0, 0)).swapaxes(0, 1)
    within = hat.with_fit(visible)[:, :-1]
    degrees = Satterthwaite.of(within, np.concatenate([with_u, with_orthonormal], axis=1))
    shares, axes = np.linalg.eigh(hat.grams[:, :-1, :-1].sum(axis=0) - degrees.expected)
    hidden = (axes[:, shares > _HIDDEN] * np.sqrt(shares[shares > _HIDDEN])).T
    return AdjustedScores(hat.with_fit(adjusted)[:, -1], degrees, hidden)


# Clusters that have fewer rows than the fit has columns.


class _RowStack(NamedTuple):
    """Clusters of one size. Each array is by cluster, row and column."""

    basis: Array  # [U, D]
    adjusted: Array  # ã
    visible: Array  # U, without its part that a cluster alone determines


@dataclass(frozen=True)
class _DegreesFromRows(ClusterDegrees):
    """CR2's degrees of freedom, from the rows and not from a square matrix for each cluster."""

    stacks: Sequence[_RowStack]

    @property
    def shape(self) -> tuple[int, int]:
        return sum(len(stack.basis) for stack in self.stacks), self.stacks[0].basis.shape[2]

    def moments(self, sets: Array) -> Iterator[ScoreMoments]:
        contrasts = sets.reshape(-1, sets.shape[2])
        for stack in self.stacks:
            clusters, _, width = stack.basis.shape
            step = max(_BATCH_CELLS // (len(contrasts) * width), 1)
            for start in range(0, clusters, step):
                basis, adjusted, visible = (part[start : start + step] for part in stack)
                shape = (len(basis), *sets.shape[:2], -1)
                weights = (contrasts @ visible.swapaxes(1, 2)).reshape(shape).swapaxes(0, 1)
                overlaps = (contrasts @ adjusted.swapaxes(1, 2) @ basis).reshape(shape)
                yield ScoreMoments(weights @ weights.swapaxes(2, 3), overlaps.swapaxes(0, 1))

    def sizes(self, contrasts: Array) -> Iterator[ScoreSizes]:
        # ‖AᵀB‖² is the inner product of AAᵀ and BBᵀ, which have only a cluster's number of rows.
        for basis, adjusted, visible in self.stacks:
            within = _row_products(_along(visible, contrasts))
            overlaps = _row_products(_along(adjusted, contrasts))
            yield ScoreSizes(
                traces=np.einsum("gii->g", within),
                within=np.einsum("gij,gij->g", within, within),
                overlaps=np.einsum("gij,gij->g", overlaps, _row_products(basis)),
            )


def _along(stack: Array, contrasts: Array) -> Array:
    """Return the inner product of each row of each cluster with each contrast."""
    return np.tensordot(stack, contrasts, (2, 1))


def _row_products(stack: Array) -> Array:
    """Return each cluster's matrix times its own transpose."""
    return stack @ stack.swapaxes(1, 2)


def _chunk_rows(columns: ClusterColumns, table: Table) -> list[tuple[Array, Array, Array]]:
    """Return, for each block of one chunk, its rows' clusters, weights and values of [U, D, e]."""
    clusters = columns.way.codes(table)
    weights = table.precisions
    return [(clusters[span], weights[span], block) for span, block in columns.blocks(table)]


def adjust_by_rows(
    columns: ClusterColumns, source: Source, weights_vary: bool
) -> AdjustedScores | None:
    """Return the scores from a decomposition of each block of H, or None if that does not pay."""
    rank = columns.scores.width
    count = columns.way.count
    # If weights vary within clusters, the other way takes dozens of decompositions.
    most_rows = columns.width * (3 if weights_vary else 1)
    if columns.width < _MANY_COLUMNS or columns.scores.sample.counts.used > count * most_rows:
        return None
    blocks = columns.reduce(source, partial(_chunk_rows, columns), total)
    clusters, weights, rows = map(np.concatenate, zip(*blocks))
    del blocks
    if np.mean(np.bincount(clusters) ** 3.0) > most_rows**3:
        return None
    sums = np.zeros((count, rank))
    expected = np.zeros((rank, rank))
    stacks = []
    hidden: Array | None = np.empty((0, rank))
    for found, positions, stack in stacks_by_cluster(clusters, rows, most_alone=0):
        basis = stack[..., :-1]
        resid = stack[..., -1:]
        leverages, axes = np.linalg.eigh(_row_products(basis))
        free = leverages <= FULL_LEVERAGE
        roots = np.sqrt(np.where(free, 1 - leverages, 0))
        visible = basis[..., :rank]
        if weights_vary:
            adjusted, visible = _adjust_with_weights(visible, axes, roots, weights[positions])
        else:
            adjusted = _scale_along(axes, free / np.where(free, roots, 1), visible)
            visible = visible if free.all() else _scale_along(axes, free, visible)
        if not free.all():
            hidden = None
        sums[found] = (resid.swapaxes(1, 2) @ adjusted)[:, 0]
        flat = visible.reshape(-1, rank)
        expected += flat.T @ flat
        stacks.append(_RowStack(basis, adjusted, visible))
    return AdjustedScores(sums, _DegreesFromRows(expected, stacks), hidden)


def _adjust_with_weights(
    basis: Array, axes: Array, roots: Array, weights: Array
) -> tuple[Array, Array]:
    """Return W⁻¹B^(-1/2)U, and the part of U in the range of B = W⁻¹(I − H)W⁻¹, by cluster.

    ``axes`` and ``roots`` decompose (I − H)^(1/2). The singular values of W⁻¹ times that keep twice
    as many digits as the eigenvalues of B would.
    """
    left, sizes, _ = np.linalg.svd(axes * roots[:, None] / weights[..., None])
    in_range = np.arange(sizes.shape[1]) < np.count_nonzero(roots, axis=1)[:, None]
    adjusted = _scale_along(left, in_range / np.where(in_range, sizes, 1), basis)
    # The residuals have no part along an axis of leverage 1, so ã needs none.
    adjusted = _scale_along(axes, roots > 0, adjusted / weights[..., None])
    return adjusted, _scale_along(left, in_range, basis)


def _scale_along(axes: Array, factors: Array, columns: Array) -> Array:
    """Return A diag(``factors``) Aᵀ ``columns`` for each cluster, where A is its ``axes``.

    The axes are orthonormal. So this projects the columns on them, and scales the part along each
    axis by its factor. Any part outside the axes is dropped.
    """
    return axes * factors[:, None] @ axes.swapaxes(1, 2) @ columns
