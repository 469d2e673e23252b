"""Bell and McCaffrey's (2002) degrees of freedom for HC2.

A contrast gives row i the weight aᵢ, and HC2 estimates its variance by V = Σ cᵢeᵢ², where
cᵢ = aᵢ²/(1 − hᵢ). If the errors are normal with variance 1, then E(V) = Σ aᵢ² and
Var(V) = 2 Σᵢⱼ cᵢcⱼMᵢⱼ², for M = I − H. The degrees of freedom are 2·E(V)²/Var(V).

That sum runs over all pairs of rows, and is exact in a small fit. A large fit bounds it instead:
since cᵢcⱼ ≤ (cᵢ² + cⱼ²)/2 and Σⱼ Mᵢⱼ² = 1 − hᵢ, it is at most Σ aᵢ⁴/(1 − hᵢ). The bound is exact
for the means of groups, and is never more than 1/(1 − h) times too large.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from esl_linear._inference.covariance.satterthwaite import Degrees, DfBound
from esl_linear._linalg.moments import quotient
from esl_linear._types import Array

MOST_PAIRED_ROWS = 2000  # for which the whole matrix M is held
_MOST_EXACT_ROWS = 10_000
_MOST_PRODUCTS = 4_000_000  # rows × pairs of columns
_MOST_CELLS = 20_000_000  # of the rows that are held
_BATCH_CELLS = 2**18
_HIGH_LEVERAGE = 0.99  # beyond this, subtracting a row's own term would cost digits
# If no row has a larger share of a contrast's variance, it has at least 500 degrees of freedom.
_SMALL_SHARE = 0.002
_LARGEST_IGNORED_SHARE = 0.02  # or 50, if there is no room for so many rows


def least_share_to_hold(nobs: int, width: int) -> float:
    """Return the share of a variance, ‖u‖²/(1 − h), from which a row is held for the df.

    It is infinite if the rows that matter would not fit in memory.
    """
    if nobs * width <= _MOST_CELLS:
        return 0.0 if nobs <= _MOST_EXACT_ROWS else _SMALL_SHARE
    # The ‖u‖² add up to the width, so about width / share rows at most are held.
    share = max(_SMALL_SHARE, width**2 / _MOST_CELLS)
    return share if share <= _LARGEST_IGNORED_SHARE else math.inf


@dataclass(frozen=True)
class RowDegrees(Degrees):
    """Degrees of freedom from the bound, summed over the rows that have much leverage.

    The other rows are taken to share the rest of each variance evenly. So if no row has much
    leverage, every contrast has the residual degrees of freedom, as in plain HC2.
    """

    basis: Array  # the rows of U that are held
    leverage: Array  # their h
    largest_share: float  # the largest ‖u‖²/(1 − h) of any row
    df_resid: float

    def half_variances(self, contrasts: Array) -> Array:
        step = max(_BATCH_CELLS // max(len(self.basis), 1), 32)
        batches = (contrasts[at : at + step] for at in range(0, len(contrasts), step))
        return np.concatenate([self._of_singles(np.square(b @ self.basis.T)) for b in batches])

    def joint_half_variance(self, contrasts: Array) -> float:
        squares = np.square(self.basis @ contrasts.T).sum(axis=1)
        rest = max(len(contrasts) - squares.sum(), 0)
        return float(np.sum(squares**2 / (1 - self.leverage)) + quotient(rest**2, self.df_resid))

    def least_df(self) -> float:
        """Return a lower bound for every contrast: 1 over the largest share of any row."""
        return max(1.0, min(self.df_resid, float(quotient(1, self.largest_share))))

    def _of_singles(self, squares: Array) -> Array:
        """Return Var(V)/2 for each contrast, given a row of its aᵢ² for the rows that are held."""
        rest = 1 - squares.sum(axis=1)
        return squares**2 @ (1 / (1 - self.leverage)) + quotient(rest**2, self.df_resid)


@dataclass(frozen=True)
class _ByRowPairs(RowDegrees):
    """The exact degrees of freedom, from the whole matrix M. Every row is held."""

    squared_m: Array  # Mᵢⱼ² / ((1 − hᵢ)(1 − hⱼ))

    def joint_half_variance(self, contrasts: Array) -> float:
        weights = self.basis @ contrasts.T
        return float(np.vdot(np.square(weights @ weights.T), self.squared_m))

    def _of_singles(self, squares: Array) -> Array:
        """Return Var(V)/2 for each contrast, given a row of its aᵢ²."""
        return np.einsum("ki,ki->k", squares @ self.squared_m, squares)


class _ByColumnPairs(RowDegrees):
    """The exact degrees of freedom of a fit with few columns. Every row is held.

    Hᵢⱼ² = (uᵢ·uⱼ)² is the inner product of the two rows' products of pairs of columns, so the sum
    over pairs of rows is the squared length of a sum over single rows.
    """

    def joint_half_variance(self, contrasts: Array) -> float:
        return float(self._of_singles(_pair_products(self.basis @ contrasts.T).T).sum())

    def _of_singles(self, squares: Array) -> Array:
        """Return Var(V)/2 for each contrast, given a row of its aᵢ²."""
        # Mᵢⱼ² is Hᵢⱼ², except that the diagonal has (1 − h)² = h² + (1 − 2h).
        diagonal = (1 - 2 * self.leverage) / (1 - self.leverage) ** 2
        return np.square(squares @ self._products).sum(axis=1) + squares**2 @ diagonal

    @cached_property
    def _products(self) -> Array:
        """Each row's products of pairs of columns, over 1 − h."""
        return _pair_products(self.basis) / (1 - self.leverage[:, None])


def _pair_products(rows: Array) -> Array:
    """Return each row's products xₛxₜ for s ≤ t, scaled so that two rows' dot product is (x·y)²."""
    first, second = np.triu_indices(rows.shape[1])
    return rows[:, first] * rows[:, second] * np.where(first == second, 1, math.sqrt(2))


def exact_if_small(bounded: RowDegrees, absorbed_hat: Array | float | None) -> RowDegrees:
    """Return the exact degrees of freedom if they are cheap to find, and else the ``bounded`` ones.

    Every row must be held. ``absorbed_hat`` is the absorbed factors' part of H among those rows: 0
    if nothing is absorbed, and None if it is unknown.
    """
    if absorbed_hat is None:
        return bounded
    basis = bounded.basis
    rows, width = basis.shape
    pairs = width * (width + 1) // 2
    narrow = pairs < rows and rows * pairs <= _MOST_PRODUCTS
    if narrow and not np.ndim(absorbed_hat) and bounded.leverage.max() < _HIGH_LEVERAGE:
        return _ByColumnPairs(**vars(bounded))
    if rows > MOST_PAIRED_ROWS:
        return bounded
    scale = 1 / (1 - bounded.leverage)
    squared_m = np.square(basis @ basis.T + absorbed_hat)
    squared_m *= scale
    squared_m *= scale[:, None]
    np.fill_diagonal(squared_m, 1)
    return _ByRowPairs(**vars(bounded), squared_m=squared_m)


@dataclass(frozen=True)
class WideFitDegrees(DfBound):
    """The bound for each coefficient, in a fit with too many columns to hold any rows."""

    joint_bound: float  # Σ ‖u‖⁴/(1 − h), which half the variance of no joint test exceeds

    def joint_df(self, directions: Array) -> float:
        size = len(directions)
        half_variance = min(size / self.least, self.joint_bound)
        return max(size * (size + 1) / (2 * half_variance), super().joint_df(directions))

    def cautions(self, directions: Array) -> list[str]:
        return []
