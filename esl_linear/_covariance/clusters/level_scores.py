"""The orthonormal rows of a design with many dummies, worked with by level."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from esl_linear._covariance.scores import Scores
from esl_linear._data.table import Dummies, Table, blocks
from esl_linear._design.design import Design
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import triangular
from esl_linear._types import Array

_LEAST_DUMMIES = 4  # for each other column: with fewer, summing by level saves nothing


@dataclass(frozen=True)
class DenseBlock:
    """Rows uᵢ of U, all filled in."""

    basis: Array  # Uᵀ

    def rows(self, chosen: Array) -> Array:
        """Return some rows of U."""
        return self.basis[:, chosen].T

    def along(self, directions: Array) -> Array:
        """Return each row's weight aᵢ in each of some contrasts, as a column for each contrast."""
        return (directions @ self.basis).T

    def squared_lengths(self) -> Array:
        """Return each ‖uᵢ‖²."""
        return np.einsum("ij,ij->j", self.basis, self.basis)

    def meat(self, factors: Array) -> Array:
        """Return Σ fᵢ² uᵢuᵢᵀ. This overwrites the block, so it must be its last use."""
        scores = np.multiply(self.basis, factors, out=self.basis)
        return scores @ scores.T


@dataclass(frozen=True)
class LevelBlock:
    """Rows uᵢ = √wᵢ (a[level] + xᵢT) of U = √W Z T, where x is every column but the dummies."""

    by_level: Array  # a
    root: Array  # the rows of T for x
    codes: Array
    x: Array
    root_weights: Array

    def rows(self, chosen: Array) -> Array:
        """Some rows of U."""
        unweighted = self.by_level[self.codes[chosen]] + self.x[chosen] @ self.root
        return unweighted * self.root_weights[chosen, None]

    def along(self, directions: Array) -> Array:
        """Return each row's weight aᵢ in each of some contrasts, as a column for each contrast."""
        present, codes = np.unique(self.codes, return_inverse=True)
        weights = (self.by_level[present] @ directions.T)[codes]
        weights += self.x @ (self.root @ directions.T)
        return weights * self.root_weights[:, None]

    def squared_lengths(self) -> Array:
        """Each ‖uᵢ‖², from its parts inside and outside the few directions that x moves it in."""
        axes, triangle = np.linalg.qr(self.root.T)
        along = self.by_level @ axes
        outside = np.square(self.by_level - along @ axes.T).sum(axis=1)
        inside = np.square(along[self.codes] + self.x @ triangle.T).sum(axis=1)
        return (inside + outside[self.codes]) * self.root_weights**2

    def meat(self, factors: Array) -> Array:
        """Σ fᵢ² uᵢuᵢᵀ, as the sum between the levels' means and the sum within the levels.

        Both come from rows that are transformed before they are squared, so no digit is lost.
        """
        factors = factors * self.root_weights
        masses = np.square(factors)
        totals = np.bincount(self.codes, masses, len(self.by_level))
        shares = masses / np.where(totals > 0, totals, 1)[self.codes]
        means = np.column_stack(
            [np.bincount(self.codes, shares * column, len(totals)) for column in self.x.T]
        )
        seen = np.flatnonzero(totals)
        between = (self.by_level[seen] + means[seen] @ self.root) * np.sqrt(totals[seen, None])
        within = triangular((self.x - means[self.codes]) * factors[:, None]) @ self.root
        scores = np.vstack([between, within])
        return scores.T @ scores


def score_blocks(
    scores: Scores, table: Table
) -> Iterator[tuple[slice, DenseBlock | LevelBlock, Array]]:
    """Yield each block's positions, its rows of U in the cheaper form, and √w × its residuals."""
    dummies = Dummies.of(scores.design, table)
    if dummies and len(dummies.columns) >= _LEAST_DUMMIES * len(dummies.others):
        yield from level_blocks(scores.design, dummies, scores.estimate, table)
        return
    for span, basis, resid in scores.blocks(table):
        yield span, DenseBlock(basis), resid


def level_blocks(
    design: Design, dummies: Dummies, estimate: Estimate, table: Table
) -> Iterator[tuple[slice, LevelBlock, Array]]:
    """Blocks of U, with √w times the residuals."""
    origin, others = estimate.origin, dummies.others
    coefs = estimate.residual_coef
    by_level = dummies.by_level(origin, estimate.bread)
    level_resid = dummies.by_level(origin, coefs)
    root = estimate.bread[others[:-1]]
    for span, block in blocks(design, table, origin[others], skip=dummies.subterm):
        codes = dummies.codes(table, span)
        if (root_weights := table.root_weights(span)) is None:
            root_weights = np.ones(len(block))
        resid = (block @ coefs[others] + level_resid[codes]) * root_weights
        yield span, LevelBlock(by_level, root, codes, block[:, :-1], root_weights), resid
