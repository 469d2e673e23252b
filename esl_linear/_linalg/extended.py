"""Double-double arithmetic: about 32 digits from pairs of float64, on any platform."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType

import numpy as np

from esl_linear._types import Array

_SLICES = 4  # three of about 20 bits, whose products are exact, and one for the rest
# Which pairs of slices have products of each magnitude. The last takes all that are smaller.
_BY_MAGNITUDE = np.equal.outer(range(4), np.add.outer(range(4), range(4)).clip(0, 3).ravel()) * 1.0
_MANY_COLUMNS = 40  # from this many columns, the products cost more than the calls that make them

_Index = int | slice | Sequence[int] | Array | EllipsisType | None


@dataclass(slots=True)
class Extended:
    """The unevaluated sum ``high + low``, where ``high`` is that sum rounded to float64."""

    high: Array
    low: Array

    @classmethod
    def of(cls, value: Array) -> Extended:
        """Return a float64 array as an extended one, with nothing lost."""
        return cls(value, np.zeros_like(value))

    @property
    def halves(self) -> tuple[Array, Array]:
        """``high`` and ``low``."""
        return self.high, self.low

    def __getitem__(self, key: _Index | tuple[_Index, ...]) -> Extended:
        return Extended(self.high[key], self.low[key])

    def __neg__(self) -> Extended:
        return Extended(-self.high, -self.low)

    def __add__(self, other: Extended) -> Extended:
        total = exact_sum(self.high, other.high)
        return exact_sum(total.high, total.low + (self.low + other.low))

    def __mul__(self, other: Extended) -> Extended:
        product = _exact_product(self.high, other.high)
        cross = self.high * other.low + self.low * other.high
        return exact_sum(product.high, product.low + cross)

    def scaled(self, powers_of_two: Array) -> Extended:
        """Return the product with powers of two, which needs no rounding."""
        return Extended(self.high * powers_of_two, self.low * powers_of_two)


def exact_sum(a: Array, b: Array) -> Extended:
    """Return a + b together with its rounding error, by Knuth's two-sum."""
    total = a + b
    part = np.asarray(total - a)
    error = np.asarray(total - part)
    np.subtract(a, error, out=error)
    error += np.subtract(b, part, out=part)
    return Extended(total, error)


def _exact_product(a: Array, b: Array) -> Extended:
    """Return a * b together with its rounding error, by Dekker's two-product."""
    (a1, a2) = _split_in_halves(a)
    (b1, b2) = _split_in_halves(b)
    product = a * b
    return Extended(product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2)


def _split_in_halves(a: Array) -> tuple[Array, Array]:
    """Return two arrays of 26 bits each that add up to ``a``, by Veltkamp's splitting."""
    spread = (2.0**27 + 1) * a
    top = spread - (spread - a)
    return top, a - top


def cross_product(a: Extended, b: Extended | None = None) -> Extended:
    """AᵀB (or AᵀA) to about 32 digits, at the speed of BLAS.

    Each column is cut into slices of so few bits that their products add up without rounding,
    in whatever order BLAS takes them (Ozaki's scheme).
    """
    if b is None:
        slices = _cut_into_slices(a)
        return _sum_slice_products(slices.T @ slices)
    if b.high.shape[1] >= _MANY_COLUMNS:
        left, right = (np.hsplit(_cut_into_slices(matrix), _SLICES) for matrix in (a, b))
        return _product_of_many_columns(left, right, b.high)
    return _sum_slice_products(_cut_into_slices(a).T @ _cut_into_slices(b))


def _sum_slice_products(products: Array) -> Extended:
    """Return AᵀB, given the matrix of products of each slice of A with each slice of B."""
    rows, columns = (size // _SLICES for size in products.shape)
    pairs = products.reshape(_SLICES, rows, _SLICES, columns).swapaxes(1, 2)
    # Products of equal magnitude lie on one grid, so the first three sums are exact too.
    first, second, third, tail = _BY_MAGNITUDE @ pairs.reshape(_SLICES**2, -1)
    total = exact_sum(first, second) + exact_sum(third, tail)
    return Extended(total.high.reshape(rows, columns), total.low.reshape(rows, columns))


def _product_of_many_columns(a: list[Array], b: list[Array], whole_b: Array) -> Extended:
    """Return AᵀB from the four slices of each, with ten matrix products in place of sixteen.

    The smallest products need not be exact, so their slices may be added before multiplying.
    """
    low = b[2] + b[3]
    first = a[0].T @ b[0]
    second = a[0].T @ b[1] + a[1].T @ b[0]
    third = a[0].T @ b[2] + a[1].T @ b[1] + a[2].T @ b[0]
    tail = a[0].T @ b[3] + a[1].T @ low + a[2].T @ (b[1] + low) + a[3].T @ whole_b
    return exact_sum(first, second) + exact_sum(third, tail)


def sums_by(groups: Array, a: Extended, count: int) -> Extended:
    """Return each column's sum in each of ``count`` groups, with a row for each column.

    The values are cut into slices of so few bits that their sums need no rounding.
    """
    bits = 52 - len(groups).bit_length()
    rounder = np.ldexp(1.5, np.frexp(np.abs(a.high).max(axis=0))[1] + (52 - bits))
    top = (a.high + rounder) - rounder
    rest = a.high - top
    rounder = rounder * 2.0**-bits
    middle = (rest + rounder) - rounder
    first, second, third = (
        np.array([np.bincount(groups, column, count) for column in piece.T])
        for piece in (top, middle, (rest - middle) + a.low)
    )
    return exact_sum(first, second) + Extended.of(third)


def congruent(gram: Extended, basis: Array) -> Extended:
    """Return BᵀGB for a Gram matrix G, to about 32 digits whatever the units of its columns."""
    scale = np.ldexp(1.0, np.frexp(np.sqrt(np.abs(np.diag(gram.high))))[1])[:, None]
    scaled = Extended.of(basis * scale)
    gram = gram.scaled(1 / scale / scale.T)
    if basis.shape[1] >= _MANY_COLUMNS:
        return cross_product(scaled, cross_product(gram, scaled))
    sliced = _cut_into_slices(scaled)
    gram_times_basis = _sum_slice_products(_cut_into_slices(gram).T @ sliced)
    return _sum_slice_products(sliced.T @ _cut_into_slices(gram_times_basis))


def _cut_into_slices(a: Extended) -> Array:
    """Return four matrices side by side that add up to ``a``, each with the next few bits."""
    rows, columns = a.high.shape
    bits = (52 - (rows - 1).bit_length()) // 2
    exponent = np.frexp(np.abs(a.high).max(axis=0))[1]
    # Adding this large number and taking it away again rounds a column to its leading bits.
    rounder = np.ldexp(1.5, exponent + (52 - bits))
    out = np.empty((rows, _SLICES * columns), order="F")
    rest = a.high
    for start in range(0, (_SLICES - 1) * columns, columns):
        piece = np.add(rest, rounder, out=out[:, start : start + columns])
        piece -= rounder
        rest = np.subtract(rest, piece, out=out[:, -columns:])
        rounder = rounder * 2.0**-bits
    rest += a.low
    return out


def cholesky(gram: Extended, floor: Array) -> Array:
    """Return the upper-triangular R with RᵀR = G, with each entry right to its last digit.

    A column whose pivot is no more than its ``floor`` is aliased, and gets a row of zeros.
    """
    r = np.zeros_like(gram.high)
    rest = gram  # the Schur complement of the columns so far
    for j in range(len(r)):
        pivot = rest[0, :1]
        row = rest[0, 1:]
        rest = rest[1:, 1:]
        if pivot.high[0] > floor[j]:
            r[j, j:] = np.append(pivot.high, row.high) / np.sqrt(pivot.high)
            # Long division: a float64 quotient, and then the quotient of its remainder.
            rough = row.high / pivot.high
            remainder = row + -(pivot * Extended.of(rough))
            multipliers = exact_sum(rough, remainder.high / pivot.high)
            rest = rest + -(multipliers[:, None] * row[None, :])
    return r
