"""Least squares from moments, refined to the limit of float64 where they allow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.extended import Extended, congruent, exact_sum
from esl_linear._linalg.moments import (
    MAX_CELLS,
    Moments,
    column_norms,
    triangular,
    triangular_inverse,
)
from esl_linear._linalg.triangle import Triangle, double_noise_of, noise_of
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# A share of a column above this is real, however uncertain ill-conditioning makes it.
SLIGHT_SHARE = 1e-6
_SLACK_MARGIN = 10  # for rows of less than the mean weight


@dataclass(frozen=True)
class Solution:
    """A least-squares estimate, with what each independent column explains in turn."""

    estimate: Estimate
    kept: Array  # the independent columns, in the order of entry
    effects: Array  # Qᵀy: their squares are the sequential sums of squares


class _Refined(NamedTuple):
    """The parts of a least-squares solution after iterative refinement."""

    coef: Extended
    root: Array  # R⁻¹
    effects: Array  # Qᵀy
    rss: float


def least_squares(
    moments: Moments, columns: Sequence[int] | Array, constant: Sequence[int]
) -> Solution:
    """Regress the moments' last column on ``columns``, in order, skipping aliased ones.

    ``constant`` lists columns that add up to the constant: the intercept, the dummies of ``0 + g``,
    or none. They enter first.
    """
    size = moments.width - 1
    order = np.array([*dict.fromkeys([*constant, *np.asarray(columns).tolist()]), size], int)
    moments = moments.about(working_origin(moments, constant))
    noise = noise_of(moments)[order]
    triangle = Triangle.in_order(moments.r[:, order], noise, len(order) - 1)
    kept = order[triangle.active]
    root = triangle.inverse
    effects = triangle.explained[:, -1]
    coef = Extended.of(root @ effects)
    rss = float(np.square(triangle.residual[:, -1]).sum())
    rounding = moments.rounding
    # A residual no longer than this could come from rounding the data alone.
    floor = rounding[-1] + np.abs(coef.high) @ rounding[kept]
    if moments.gram is not None and len(kept):
        used = np.append(kept, order[-1])
        coef, root, effects, rss = _refine_solution(
            moments.gram[used[:, None], used], root, coef.high
        )
    else:
        floor = max(floor, float(triangle.tolerance(-1, double_noise_of(moments)[order])))
    rank = len(kept) + moments.absorbed_df
    perfect = bool(rss <= floor**2 or rank >= moments.nobs)

    params = np.zeros(size)
    params[order[:-1]] = np.nan
    params[kept] = _params_in_data_units(coef, moments.origin, kept, constant)
    null = _null_space(triangle, order, size, moments.between[order])
    estimate = Estimate(
        origin=moments.origin,
        coef=_scatter_rows(coef.high, kept, size),
        params=params,
        constant=_scatter_rows(np.ones(len(constant)), np.array(constant, int), size),
        bread=_scatter_rows(root, kept, size),
        null=null,
        rss=0.0 if perfect else rss,
        trace=rank,
        df_resid=moments.df_resid(rank),
        perfect=perfect,
        null_slack=_null_slack(moments, null) if null.size else None,
        absorbed=moments.absorbed_df,
    )
    # The origin took a multiple of the constant out of y. Its columns explain all of it.
    ones = triangle.explained[:, : len(constant)].sum(axis=1)
    return Solution(estimate, kept, effects + moments.origin[-1] * ones)


def working_origin(moments: Moments, constant: Sequence[int]) -> Array:
    """Return the origin to solve about. It is zero unless a constant absorbs the shift."""
    origin = moments.origin.copy() if len(constant) else np.zeros(moments.width)
    origin[list(constant)] = 0
    return origin


def _refine_solution(gram: Extended, root: Array, coef: Array) -> _Refined:
    """Return the solution after one step of refinement against the extended Gram matrix.

    ``root`` is R⁻¹. In the basis ZR⁻¹ the problem is almost orthonormal, so float64 solves it in
    full. Only the change of basis needs extended precision.
    """
    k = len(coef)
    basis = np.zeros((k + 1, k + 2))
    # The new columns are ZR⁻¹, then the residual, then y.
    basis[:k, :k] = root
    basis[:k, k] = -coef
    basis[k, k:] = 1
    small = congruent(gram, basis).high
    polish = triangular_inverse(np.linalg.cholesky(small[:k, :k]).T)
    missed, effects = small[k:, :k] @ polish
    root = root @ polish
    rss = float(small[k, k] - missed @ missed)
    return _Refined(exact_sum(coef, root @ missed), root, effects, rss)


def _params_in_data_units(
    coef: Extended, origin: Array, kept: Array, constant: Sequence[int]
) -> Array:
    """Return the coefficients of the columns as they were given, from those about ``origin``.

    Only the constant's coefficients change. Their sum is exact, so no digits cancel.
    """
    moved = coef * Extended.of(-origin[kept])
    shifts = [origin[-1], *moved.high.tolist(), *moved.low.tolist()]
    params = coef.high.copy()
    for j in range(len(set(constant).intersection(kept.tolist()))):  # they entered first
        params[j] = math.fsum([coef.high[j], coef.low[j], *shifts])
    return params


def _null_space(triangle: Triangle, order: Array, size: int, between: Array) -> Array:
    """Return a basis of the combinations of columns that are zero in every fitted row.

    It has a column for each aliased column: that column less its regression on the independent
    ones. ``between`` holds the lengths of what absorbed fixed effects took out of each column.
    """
    if triangle.rank == len(order) - 1:
        return np.zeros((size, 0))
    aliased = np.setdiff1d(np.arange(len(order) - 1), triangle.active)
    if size * len(aliased) > MAX_CELLS:
        raise EslLinearError(
            f"Least squares can estimate only {triangle.rank:,} of the {len(order) - 1:,} "
            "coefficients, since the other columns are combinations of those. For so many "
            "predictors, use ridge or lasso with a penalty above 0."
        )
    null = _scatter_rows(
        -_aliasing_coefficients(triangle, aliased, between[aliased]), order[triangle.active], size
    )
    null[order[aliased], np.arange(len(aliased))] = 1
    return null


def _null_slack(moments: Moments, null: Array) -> Array:
    """Return how far from zero rounding may leave each combination in ``null`` in one row."""
    lengths = column_norms(moments.r[:, :-1] @ null)
    if moments.absorbed:  # a new row is not centred by the very sums that made a fitted one 0
        lengths += double_noise_of(moments)[:-1] @ np.abs(null)
    return _SLACK_MARGIN * lengths * math.sqrt(moments.nobs / moments.weight)


def _aliasing_coefficients(triangle: Triangle, aliased: Array, between: Array) -> Array:
    """Return the coefficients of each aliased column's regression on the active columns.

    A coefficient within its rounding error is set to zero, so that messages name only the columns
    that are really involved.
    """
    r = triangle.explained[:, triangle.active]
    targets = triangle.explained[:, aliased]
    rough = np.linalg.solve(r, targets)  # unlike a product with R⁻¹, this leaves a tiny residual
    tolerance = triangle.tolerance(aliased)
    error = np.outer(column_norms(triangle.inverse.T), tolerance)
    slight = SLIGHT_SHARE * np.hypot(column_norms(targets), between) / column_norms(r)[:, None]
    shares = np.where(np.abs(rough) <= np.minimum(error, slight), 0, rough)
    # The errors of nearly collinear columns cancel each other, so the rest must be found again.
    for j in np.flatnonzero(column_norms(r @ (rough - shares)) > tolerance):
        needed = np.flatnonzero(shares[:, j])
        refit = triangular(np.column_stack([r[:, needed], targets[:, j]]))
        if abs(refit[-1, -1]) <= tolerance[j]:
            shares[needed, j] = np.linalg.solve(refit[:-1, :-1], refit[:-1, -1])
        else:
            shares[:, j] = rough[:, j]
    return shares


def _scatter_rows(values: Array, rows: Array, size: int) -> Array:
    """Return ``size`` rows of zeros, with ``values`` in the given ``rows``."""
    out = np.zeros((size, *values.shape[1:]))
    out[rows] = values
    return out
