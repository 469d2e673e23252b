"""Moments: everything that a linear model needs to know about its rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.linalg import lapack

from esl_linear._linalg.extended import Extended, cholesky, congruent, cross_product, exact_sum
from esl_linear._types import Array

EPS = float(np.finfo(float).eps)
MAX_CELLS = 10**8  # of any one matrix that a fit holds

# Cholesky loses about trace(G⁻¹)·EPS on a Gram matrix G of unit diagonal. This leaves ten digits.
MAX_INFLATION = 4e5
_NO_PIVOT = 1e-14  # of a column's length: a tenth of what the test of rank takes for rounding
_WIDE = 5  # from this many columns for each row, forming Q costs less than it saves
_CACHED_COLUMNS = 256  # a temporary array of this many short columns stays in the cache
# The extended Gram matrix costs 16 ordinary ones. Wider designs get QR alone.
MAX_REFINED_COLUMNS = 502
# At these sizes, waking SciPy's BLAS threads beside NumPy's costs more than SciPy's routines save.
NUMPY_SIZES = range(32, 1000)


# The relative error of two roundings to float32, as in a column that was computed or saved as text.
SINGLE_ROUNDING = 2.0**-23

_Trace = TypeVar("_Trace", int, float, Array)


class Precision(IntEnum):
    """How finely a column was stored.

    The order is from finest to coarsest, so a mixture has the greatest value. Saved fits hold these
    numbers.
    """

    EXACT = -1  # long integers, such as times in microseconds
    DOUBLE = 0
    SINGLE = 2  # rounded to float32, whatever type holds it now


class Absorbed(NamedTuple):
    """What absorbed factors took out of the columns before their moments were found."""

    df: int  # beyond the constant's
    between: Array  # rows whose cross-products are those of the parts taken out

    def times(self, matrix: Array) -> Absorbed:
        """Return the same record for the columns [1, X, y] @ matrix."""
        return Absorbed(self.df, self.between @ matrix)


@dataclass(frozen=True)
class Moments:
    """Upper-triangular R with RᵀR = ZᵀWZ, for the columns Z = [1, X, y] − origin.

    Row 0 holds the weight sum and the means; the other rows are the moments of the centred columns.
    With fewer rows of data than columns, R is trapezoidal. With many times fewer, only its first
    column is reduced, and ``as_triangle`` does the rest for whoever needs it. The careful path also
    keeps ZᵀWZ itself to 32 digits, in ``gram``, for refining solutions.
    """

    r: Array
    origin: Array
    nobs: int  # N
    gram: Extended | None = None
    precision: Array | None = None  # a Precision for each column, unless all are DOUBLE
    absorbed: Absorbed | None = None
    mirror: Array | None = None  # the unit normal of the reflection that made R, if one alone did

    @property
    def width(self) -> int:
        """The number of columns, with the constant and the response."""
        return self.r.shape[1]

    @property
    def weight(self) -> float:
        """The sum of the weights."""
        return float(self.r[0, 0] ** 2)

    @property
    def offsets(self) -> Array:
        """The mean of each column less its origin. Kept apart, it has more digits than the mean."""
        return self.r[0] / self.r[0, 0]

    @cached_property
    def spreads(self) -> Array:
        """The norms of the centred columns."""
        return column_norms(self.r[1:])

    @cached_property
    def sizes(self) -> Array:
        """The norms of the columns as they were given, without centring."""
        return np.hypot(self.total_spreads, self.r[0] + self.r[0, 0] * self.origin)

    @cached_property
    def total_spreads(self) -> Array:
        """The norms of the centred columns before any fixed effects were absorbed."""
        return np.hypot(self.spreads, self.between)

    @cached_property
    def lengths(self) -> Array:
        """The norms about the origin, before any factor was absorbed."""
        return np.hypot(self.total_spreads, self.r[0])

    @cached_property
    def between(self) -> Array:
        """The norms of what absorbed factors took out of the columns."""
        return column_norms(self.absorbed.between) if self.absorbed else np.zeros(self.width)

    @property
    def absorbed_df(self) -> int:
        """The degrees of freedom that absorbed factors spend, beyond the constant's."""
        return self.absorbed.df if self.absorbed else 0

    @property
    def pooled(self) -> Moments:
        """The moments before any factor was absorbed. Their cross-products keep their digits."""
        if self.absorbed is None:
            return self
        r = triangular(np.vstack([self.r, self.absorbed.between]))
        return Moments(r, self.origin, self.nobs, None, self.precision)

    @cached_property
    def precisions(self) -> Array:
        """The ``Precision`` of each column."""
        return np.zeros(self.width, int) if self.precision is None else self.precision

    @cached_property
    def rounded_sizes(self) -> Array:
        """The norm of each column that its rounding error is proportional to.

        A column of exact integers is rounded only after its origin is subtracted.
        """
        return np.where(self.precisions == Precision.EXACT, self.lengths, self.sizes)

    def single_rounding(self) -> Array:
        """The length of the error that float32 may have made in each column."""
        return SINGLE_ROUNDING * self.sizes * (self.precisions == Precision.SINGLE)

    @cached_property
    def rounding(self) -> Array:
        """The length of the error that storing each column as float64 may have made."""
        return 4 * EPS * self.rounded_sizes

    @property
    def ones(self) -> Array:
        """The positions of the columns of X that are 1 in every row."""
        return np.flatnonzero((self.origin == 1)[:-1] & (self.lengths[:-1] == 0))

    def df_resid(self, trace: _Trace) -> _Trace:
        """N − tr H, for models whose hat matrices have these traces."""
        return self.nobs - trace

    def as_triangle(self) -> Moments:
        """Return the same moments with R fully reduced, so that none of its rows is a data row."""
        return (
            replace(self, r=triangular(self.r), mirror=None) if np.tril(self.r, -1).any() else self
        )

    def in_data_rows(self, columns: Array) -> Array | None:
        """Return columns in R's coordinates as values for the weighted rows, or None if unknown."""
        if self.mirror is None:
            return None
        return columns - 2 * np.outer(self.mirror, self.mirror @ columns)

    def about(self, origin: Array) -> Moments:
        """The moments of the same rows about another origin."""
        if np.array_equal(origin, self.origin):
            return self
        shift = exact_sum(self.origin, -origin)
        r = self.r.copy()
        r[0] += r[0, 0] * shift.high
        gram = self.gram
        if gram is not None:  # Z becomes Z + 1·shiftᵀ, and column 0 of Z is that 1
            gram = gram + gram[:, :1] * shift[None, :]
            gram = gram + shift[:, None] * gram[:1, :]
        return Moments(r, origin, self.nobs, gram, self.precision, self.absorbed, self.mirror)

    def select(self, columns: Sequence[int] | Array) -> Moments:
        """The moments of some columns. The first must be the constant."""
        gram = None if self.gram is None else self.gram[columns, :][:, columns]
        r = triangular(self.r[:, columns])
        precision = _none_if_all_double(self.precisions[columns])
        absorbed = self.absorbed and self.absorbed.times(np.eye(self.width)[:, columns])
        return Moments(r, self.origin[columns], self.nobs, gram, precision, absorbed)

    def combine(self, matrix: Array) -> Moments:
        """The moments of the columns [1, X, y] @ matrix. The first must be the constant."""
        gram = None if self.gram is None else congruent(self.gram, matrix)
        coarsest = np.where(matrix != 0, self.precisions[:, None], Precision.EXACT).max(axis=0)
        copied = (np.count_nonzero(matrix, axis=0) == 1) & (matrix.sum(axis=0) == 1)
        precision = _none_if_all_double(np.where(copied, coarsest, coarsest.clip(Precision.DOUBLE)))
        r = triangular(self.r @ matrix)
        absorbed = self.absorbed and self.absorbed.times(matrix)
        return Moments(r, self.origin @ matrix, self.nobs, gram, precision, absorbed)


def _none_if_all_double(precisions: Array) -> Array | None:
    """Return the columns' precisions, or None if all are ``Precision.DOUBLE``."""
    return precisions if precisions.any() else None


def column_norms(matrix: Array) -> Array:
    """The Euclidean norm of each column."""
    return np.sqrt(np.einsum("ij,ij->j", matrix, matrix))


def triangular(matrix: Array) -> Array:
    """Return the upper-triangular R of a Householder QR decomposition."""
    if not is_very_wide(*matrix.shape):
        return np.asarray(np.linalg.qr(matrix, mode="r"))
    # The first square fixes every reflection, and one product applies them all to the rest.
    q, square = np.linalg.qr(matrix[:, : len(matrix)])
    r = q.T @ matrix
    r[:, : len(matrix)] = square
    return r


def is_very_wide(rows: int, columns: int) -> bool:
    """Return whether there are many times more columns than rows, and too many to refine."""
    return columns > max(_WIDE * rows, MAX_REFINED_COLUMNS)


def wide_moments(rows: Array, origin: Array, nobs: int) -> Moments:
    """Return the moments of very wide rows of √w·([1, X, y] − origin), which become their R."""
    return Moments(rows, origin, nobs, mirror=_reflect_first_column(rows))


def _reflect_first_column(rows: Array) -> Array:
    """Apply the first step of Householder QR in place, and return its mirror's unit normal.

    That gathers the means in row 0 and centres the rest. Very wide rows need no more, since they
    would be no fewer as a triangle.
    """
    moved = rows[: np.flatnonzero(rows[:, 0])[-1] + 1]
    mirror = moved[:, 0].copy()
    pivot = -math.copysign(float(np.linalg.norm(mirror)), mirror[0])
    mirror[0] -= pivot
    mirror /= np.linalg.norm(mirror)
    shifts = 2 * mirror @ moved
    for start in range(0, len(shifts), _CACHED_COLUMNS):
        part = slice(start, start + _CACHED_COLUMNS)
        moved.T[part] -= np.outer(shifts[part], mirror)
    rows[:, 0] = 0
    rows[0, 0] = pivot
    return mirror


def triangular_inverse(r: Array) -> Array:
    """R⁻¹ for a square, upper-triangular R with no zero on its diagonal."""
    if len(r) in NUMPY_SIZES:
        return np.linalg.inv(r)  # it swaps no rows, so this is back substitution
    return lapack.dtrtri(r)[0] if r.size else r


def inverse_by_halves(r: Array) -> Array:
    """Return R⁻¹ for a Cholesky factor R, in a fraction of the time of ``triangular_inverse``.

    Its rounding error may grow as the square of R's condition number. A Cholesky factor has lost as
    much already, but the R of a QR decomposition has not.
    """
    if len(r) < NUMPY_SIZES.start:
        return triangular_inverse(r)
    half = len(r) // 2
    inverse = np.zeros_like(r)
    first = inverse[:half, :half] = inverse_by_halves(r[:half, :half])
    second = inverse[half:, half:] = inverse_by_halves(r[half:, half:])
    inverse[:half, half:] = -first @ r[:half, half:] @ second
    return inverse


def merge(parts: Sequence[Moments]) -> Moments:
    """Return the moments of several sets of rows taken together."""
    if len(parts) == 1:
        return parts[0]
    origin = max(parts, key=lambda moments: moments.weight).origin
    # A shift changes only the first row, and wide data have no memory for copies of the others.
    shifted = [replace(moments, r=moments.r[:1]).about(origin) for moments in parts]
    r = np.vstack([first.r for first in shifted] + [part.r[1:] for part in parts])
    if is_very_wide(*r.shape):
        _reflect_first_column(r)
    else:
        r = triangular(r)
    grams = [moments.gram for moments in shifted if moments.gram is not None]
    return Moments(
        r,
        origin,
        sum(moments.nobs for moments in parts),
        reduce(add, grams) if len(grams) == len(parts) else None,
        _none_if_all_double(np.max([moments.precisions for moments in parts], axis=0)),
    )


def fast_moments(
    gram: Array, origin: Array, nobs: int, constant: Sequence[int] = ()
) -> Moments | None:
    """Return moments from the Cholesky factor of ZᵀWZ, or None unless ten digits survive.

    ``constant`` lists dummies that add up to the constant, which makes ZᵀWZ singular. The commonest
    is left out of the decomposition, and found from the others.
    """
    squares = np.diag(gram).copy()
    if len(constant) > 1:
        common = max(constant, key=lambda j: gram[0, j] + gram[0, 0] * origin[j])
        squares[common] = 0
    if (r := safe_root(gram, squares)) is None:
        return None
    if len(constant) > 1:
        r[:, common] = r[:, 0] * (1 - origin[list(constant)].sum()) - r[:, constant].sum(axis=1)
        r = triangular(r)
    return Moments(r, origin, nobs)


def safe_root(gram: Array, squares: Array) -> Array | None:
    """Return the upper-triangular R with RᵀR = ``gram``, or None unless ten digits survive.

    Each column's rounding error is taken to be proportional to its entry of ``squares``. A column
    whose entry is 0 is left out, and has zeros in R.
    """
    if not np.isfinite(gram).all():
        return None
    varying = np.flatnonzero(squares)  # a constant column is exactly 0 about its origin
    scale = np.sqrt(squares[varying])
    cells = np.ix_(varying, varying)
    try:
        root = np.linalg.cholesky(gram[cells] / scale / scale[:, None]).T
    except np.linalg.LinAlgError:
        return None
    if not np.square(triangular_inverse(root)).sum() <= MAX_INFLATION:
        return None
    r = np.zeros_like(gram)
    r[cells] = root * scale
    return r


def careful_moments(
    blocks: Iterable[tuple[Array, Array | None]], origin: Array, nobs: int, refined: bool = True
) -> Moments:
    """Return moments by Householder QR of blocks of [1, X, y], each with its root weights.

    If ``refined``, they also hold the Gram matrix to 32 digits, unless the design is too wide.
    """
    width = len(origin)
    refined = refined and width <= MAX_REFINED_COLUMNS
    r = np.empty((0, width))
    gram = None
    for block, root_weights in blocks:
        if refined:
            exact = _shift_exactly(block, origin, root_weights)
            part = cross_product(exact)
            gram = part if gram is None else gram + part
            shifted = exact.high
        else:
            shifted = block - origin
            if root_weights is not None:
                shifted *= root_weights[:, None]
        r = triangular(np.vstack([r, shifted]) if len(r) else shifted)
    return Moments(r, origin, nobs, gram)


def exact_moments(
    blocks: Iterable[tuple[Array, Array | None]], origin: Array, nobs: int
) -> Moments | None:
    """Return moments from the Gram matrix to 32 digits, or None if R comes out inexact.

    For many rows this is quicker than ``careful_moments``, as it needs no QR decomposition.
    """
    parts = (cross_product(_shift_exactly(block, origin, roots)) for block, roots in blocks)
    gram = reduce(add, parts)
    lengths = np.sqrt(np.diag(gram.high))
    r = cholesky(gram, np.square(_NO_PIVOT * lengths))
    close = np.abs(r.T @ r - gram.high) <= 2 * _NO_PIVOT * np.outer(lengths, lengths)
    return Moments(r, origin, nobs, gram) if close.all() else None


def _shift_exactly(block: Array, origin: Array, root_weights: Array | None) -> Extended:
    """Return (block − origin) times the root weights, in extended precision."""
    exact = exact_sum(block, -origin)
    return exact if root_weights is None else exact * Extended.of(root_weights[:, None])


def quotient(top: Any, bottom: Any) -> Any:
    """Return top / bottom for numbers or arrays, with NaN wherever the bottom is not positive."""
    return (top / np.where(np.greater(bottom, 0), bottom, np.nan))[()]
