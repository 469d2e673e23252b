"""Covariances for independent rows whose variances may differ: HC0 to HC3, and "robust"."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from esl_linear._data.source import total
from esl_linear._data.table import Dummies, Table, blocks
from esl_linear._formula.design.design import Design
from esl_linear._inference.covariance.base import Covariance, Reference
from esl_linear._inference.covariance.exact_fits import compress_exact_parts
from esl_linear._inference.covariance.sandwich import Sandwich
from esl_linear._inference.covariance.satterthwaite import Degrees, DfBound, WithEstimatedDf
from esl_linear._inference.covariance.scores import FULL_LEVERAGE, Scores
from esl_linear._linalg.blocks import gram_of
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.moments import column_norms, quotient, triangular
from esl_linear._types import Array

# The orthonormal rows of a design with many dummies, worked with by level.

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
        return gram_of(scores.T)


@dataclass(frozen=True)
class LevelBlock:
    """Rows uᵢ = √wᵢ (a[level] + xᵢT) of U = √W Z T, where x is every column but the dummies."""

    by_level: Array  # a
    root: Array  # the rows of T for x
    codes: Array
    x: Array
    root_weights: Array

    def rows(self, chosen: Array) -> Array:
        """Return some rows of U."""
        unweighted = self.by_level[self.codes[chosen]] + self.x[chosen] @ self.root
        return unweighted * self.root_weights[chosen, None]

    def along(self, directions: Array) -> Array:
        """Return each row's weight aᵢ in each of some contrasts, as a column for each contrast."""
        present, codes = np.unique(self.codes, return_inverse=True)
        weights = (self.by_level[present] @ directions.T)[codes]
        weights += self.x @ (self.root @ directions.T)
        return weights * self.root_weights[:, None]

    def squared_lengths(self) -> Array:
        """Return each ‖uᵢ‖², from its parts in and outside the few directions that x affects."""
        axes, triangle = np.linalg.qr(self.root.T)
        along = self.by_level @ axes
        outside = np.square(self.by_level - along @ axes.T).sum(axis=1)
        inside = np.square(along[self.codes] + self.x @ triangle.T).sum(axis=1)
        return (inside + outside[self.codes]) * self.root_weights**2

    def meat(self, factors: Array) -> Array:
        """Return Σ fᵢ² uᵢuᵢᵀ, as the sum between the levels' means plus the sum within the levels.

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
    """Yield each block's positions, its rows of U by level, and √w times its residuals."""
    origin = estimate.origin
    others = dummies.others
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


# The covariances.

POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}  # of 1 − h, dividing the squared residual
_WHAT = "The robust covariance"


@dataclass(frozen=True, kw_only=True)
class Heteroscedastic(Sandwich):
    """White's covariance and its variants: M = Σ uᵢuᵢᵀeᵢ² / (1 − hᵢ)ᵖ."""

    @classmethod
    def estimate(cls, scores: Scores, kind: str, **options: object) -> Covariance:
        if POWERS[kind]:
            scores.design.within.require_leverage()
        work = partial(_row_sums, POWERS[kind], math.inf)
        factor = quotient(scores.nobs, scores.df_resid) if kind == "HC1" else 1
        sums = scores.reduce(kind, work, total)
        return cls.of_meat(
            scores,
            sums.meat * factor,
            lambda axes: scores.rotate(axes).reduce(kind, work, total).meat * factor,
            kind=kind,
            reference=Reference(scores.df_resid),
            exact_parts=compress_exact_parts([sums.fitted_exactly]),
        )

    @property
    def description(self) -> str:
        return f"heteroscedasticity-robust ({self.kind})"

    @property
    def why_no_new_responses(self) -> str:
        return (
            f"cov_type={self.kind!r} allows the variances to differ, so the variance of a new "
            "response is unknown. Use weights to model the variances."
        )


@dataclass(frozen=True, kw_only=True)
class Robust(WithEstimatedDf, Heteroscedastic):
    """HC2 with Bell and McCaffrey's degrees of freedom. It is CR2 with a cluster for each row."""

    @classmethod
    def estimate(cls, scores: Scores, kind: str, **options: object) -> Covariance:
        least_share = least_share_to_hold(scores.nobs, scores.width)
        sums = scores.reduce(_WHAT, partial(_row_sums, 1, least_share), total)
        meat_only = partial(_row_sums, 1, math.inf)
        return cls.of_meat(
            scores,
            sums.meat,
            lambda axes: scores.rotate(axes).reduce(_WHAT, meat_only, total).meat,
            kind=kind,
            reference=Reference(math.nan),
            exact_parts=compress_exact_parts([sums.fitted_exactly]),
            degrees=_degrees_of_freedom(scores, sums, least_share),
        )

    @property
    def description(self) -> str:
        return "heteroscedasticity-robust (HC2)"

    df_name = "Bell and McCaffrey's"


class _HeldRows(NamedTuple):
    """Rows that are kept for the degrees of freedom, with one entry for each copy of a row."""

    basis: Array  # their rows of U
    leverage: Array
    root_weights: Array
    levels: Array  # a column of codes for each absorbed factor


@dataclass(frozen=True)
class _RowSums:
    """What one pass over the rows finds."""

    meat: Array
    fitted_exactly: Array  # the rows of U that have leverage 1, and so no residual
    held: tuple[_HeldRows, ...] = ()
    largest_share: float = 0.0  # of ‖u‖²/(1 − h), which bounds a row's share of any variance

    def __add__(self, other: _RowSums) -> _RowSums:
        return _RowSums(
            self.meat + other.meat,
            np.vstack([self.fitted_exactly, other.fitted_exactly]),
            self.held + other.held,
            max(self.largest_share, other.largest_share),
        )


def _row_sums(power: int, least_share: float, scores: Scores, table: Table) -> _RowSums:
    """Return one chunk's middle of the sandwich, and the rows that matter most to its df.

    Each squared residual is divided by this ``power`` of 1 − h, where h is the leverage. A row is
    kept if ‖u‖²/(1 − h) is at least ``least_share``, for its orthonormalised predictors u.
    """
    sums = _RowSums(np.zeros((scores.width, scores.width)), np.empty((0, scores.width)))
    for span, block, resid in score_blocks(scores, table):
        lengths = table.per_copy(block.squared_lengths(), span)
        leverage = lengths + scores.absorbed_leverage(table, span)
        exact = np.flatnonzero(leverage > FULL_LEVERAGE)
        leverage[exact] = resid[exact] = 0
        shares = lengths / (1 - leverage)
        shares[exact] = -1
        held: tuple[_HeldRows, ...] = ()
        if (chosen := np.flatnonzero(shares >= least_share)).size:
            rows = table.subset(span.start + chosen)
            held = (_hold_rows(scores, rows, block.rows(chosen), leverage[chosen]),)
        fitted_exactly = block.rows(exact)
        meat = block.meat(table.per_copy(resid, span, 0.5) / (1 - leverage) ** (power / 2))
        sums += _RowSums(meat, fitted_exactly, held, float(shares.max()))
    return sums


def _hold_rows(scores: Scores, rows: Table, basis: Array, leverage: Array) -> _HeldRows:
    """Return what the degrees of freedom of a robust test need to know about these rows.

    That is each row's orthonormalised predictors (``basis``), leverage, root weight and absorbed
    levels. A row is repeated as often as its frequency weight says.
    """
    codes = scores.design.codes(rows.values, rows.at())
    levels = np.array(codes, int).reshape(len(codes), rows.n_used).T
    fields = (rows.per_copy(basis.T, power=0.5).T, leverage, np.sqrt(rows.precisions), levels)
    return _HeldRows(*(np.repeat(field, rows.repeats.astype(int), axis=0) for field in fields))


def _degrees_of_freedom(scores: Scores, sums: _RowSums, least_share: float) -> Degrees | DfBound:
    """Return Bell and McCaffrey's degrees of freedom, as exactly as the fit's size allows."""
    expected = np.eye(scores.width) - sums.fitted_exactly.T @ sums.fitted_exactly
    if least_share == math.inf:
        return _wide_fit_degrees(scores, expected, sums.largest_share)
    if not sums.held:
        no_rows = np.empty((0, scores.width))
        return RowDegrees(expected, no_rows, np.empty(0), sums.largest_share, scores.df_resid)
    held = _HeldRows(*map(np.concatenate, zip(*sums.held)))
    bounded = RowDegrees(expected, held.basis, held.leverage, sums.largest_share, scores.df_resid)
    return bounded if least_share else exact_if_small(bounded, _absorbed_hat(scores, held))


def _absorbed_hat(scores: Scores, held: _HeldRows) -> Array | float | None:
    """Return the absorbed factors' part of H among the held rows, or None if it is too large."""
    design = scores.design
    if not design.absorbed:
        return 0.0
    if len(held.basis) > _MOST_PAIRED_ROWS or not design.within.has_leverage:
        return None
    codes = {factor.key: levels for factor, levels in zip(design.absorbed, held.levels.T)}
    return design.within.hat(codes, slice(None)) * np.outer(held.root_weights, held.root_weights)


def _wide_fit_degrees(scores: Scores, expected: Array, largest_share: float) -> WideFitDegrees:
    """Return each coefficient's degrees of freedom from another pass, with no rows held."""
    directions = scores.coefficients[scores.coefficients.any(axis=1)]
    unit = directions / column_norms(directions.T)[:, None]
    sums = scores.reduce(_WHAT, partial(_fourth_powers, unit), total)
    df = quotient(np.einsum("ij,ij->i", unit @ expected, unit) ** 2, sums[:-1]).clip(1)
    least_df = 1 / largest_share if 0 < largest_share < 1 else 1.0
    return WideFitDegrees(expected, directions, df, least_df, joint_bound=sums[-1])


def _fourth_powers(directions: Array, scores: Scores, table: Table) -> Array:
    """Return Σ aᵢ⁴/(1 − hᵢ) over one chunk for each contrast, and last Σ ‖uᵢ‖⁴/(1 − hᵢ)."""
    sums = np.zeros(len(directions) + 1)
    for span, block, _ in score_blocks(scores, table):
        lengths = block.squared_lengths()
        gap = 1 - table.per_copy(lengths, span) - scores.absorbed_leverage(table, span)
        factors = table.per_copy(1 / np.where(gap > 1 - FULL_LEVERAGE, gap, np.inf), span)
        sums[:-1] += factors @ np.square(np.square(block.along(directions)))
        sums[-1] += factors @ lengths**2
    return sums


# Bell and McCaffrey's (2002) degrees of freedom for HC2.
#
# A contrast gives row i the weight aᵢ, and HC2 estimates its variance by V = Σ cᵢeᵢ², where cᵢ =
# aᵢ²/(1 − hᵢ). If the errors are normal with variance 1, then E(V) = Σ aᵢ² and Var(V) = 2 Σᵢⱼ
# cᵢcⱼMᵢⱼ², for M = I − H. The degrees of freedom are 2·E(V)²/Var(V).
#
# That sum runs over all pairs of rows, and is exact in a small fit. A large fit bounds it instead:
# since cᵢcⱼ ≤ (cᵢ² + cⱼ²)/2 and Σⱼ Mᵢⱼ² = 1 − hᵢ, it is at most Σ aᵢ⁴/(1 − hᵢ). The bound is exact
# for the means of groups, and is never more than 1/(1 − h) times too large.

_MOST_PAIRED_ROWS = 2000  # for which the whole matrix M is held
_MOST_EXACT_ROWS = 10_000
_MOST_PRODUCTS = 4_000_000  # rows × pairs of columns
_MOST_CELLS = 20_000_000  # of the rows that are held
_BATCH_CELLS = 2**18
_OUTLYING = 0.05  # with less leverage, the bound is near enough as it stands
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
        return float(self._bound(squares[None], len(contrasts))[0])

    def least_df(self) -> float:
        """Return a lower bound for every contrast: 1 over the largest share of any row."""
        return max(1.0, min(self.df_resid, float(quotient(1, self.largest_share))))

    def _of_singles(self, squares: Array) -> Array:
        """Return half the variance of each contrast's estimated variance, or a bound on it.

        ``squares`` has a row for each contrast aᵀy, with the aᵢ² of the data's rows that are held.
        """
        return self._bound(squares, 1)

    def _bound(self, squares: Array, size: int) -> Array:
        """Return an upper bound on half the variance of each test's estimated variance.

        Each test has ``size`` constraints, and a row of ``squares``. That holds ‖aᵢ‖², the squared
        weights of the test's contrasts on each response yᵢ that is held.
        """
        rest = (size - squares.sum(axis=1)).clip(0)
        c = squares / (1 - self.leverage)
        bound = np.einsum("ki,ki->k", c, squares) + quotient(rest**2, self.df_resid)
        if self.leverage.max(initial=0) < _OUTLYING:
            return bound
        # An outlier has no partner as large as itself. Its pairs add at most 2c₁c₂·h(1 − h), for
        # the next largest c₂, and the bound gave them c₁²·h(1 − h).
        top = c.argmax(axis=1)
        tests = np.arange(len(c))
        first = c[tests, top]
        c[tests, top] = _SMALL_SHARE  # no row that is not held has more
        excess = (first - 2 * c.max(axis=1)).clip(0)
        return bound - first * excess * self.leverage[top] * (1 - self.leverage[top])


@dataclass(frozen=True)
class _ByRowPairs(RowDegrees):
    """The exact degrees of freedom, from the whole matrix M. Every row is held."""

    squared_m: Array  # Mᵢⱼ² / ((1 − hᵢ)(1 − hⱼ))

    def joint_half_variance(self, contrasts: Array) -> float:
        weights = self.basis @ contrasts.T
        return float(np.vdot(np.square(weights @ weights.T), self.squared_m))

    def _of_singles(self, squares: Array) -> Array:
        """Return half the variance of the estimated variance of each aᵀy, given its aᵢ²."""
        return np.einsum("ki,ki->k", squares @ self.squared_m, squares)


class _ByColumnPairs(RowDegrees):
    """The exact degrees of freedom of a fit with few columns. Every row is held.

    Hᵢⱼ² = (uᵢ·uⱼ)² is the inner product of the two rows' products of pairs of columns, so the sum
    over pairs of rows is the squared length of a sum over single rows.
    """

    def joint_half_variance(self, contrasts: Array) -> float:
        return float(self._of_singles(_pair_products(self.basis @ contrasts.T).T).sum())

    def _of_singles(self, squares: Array) -> Array:
        """Return half the variance of the estimated variance of each aᵀy, given its aᵢ²."""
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
    if rows > _MOST_PAIRED_ROWS:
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
