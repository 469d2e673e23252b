"""Double-double arithmetic: about 32 digits from pairs of float64, on any platform."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from esl_linear._types import Array

_SLICES = 4  # three of about 20 bits, whose products are exact, and one for the rest
# Which pairs of slices have products of each magnitude. The last takes all that are smaller.
_BY_MAGNITUDE = np.equal.outer(range(4), np.add.outer(range(4), range(4)).clip(0, 3).ravel()) * 1.0
_LARGE = 40  # columns, from which the products cost more than the calls


@dataclass(slots=True)
class Extended:
    """The unevaluated sum ``high + low``, where ``high`` is that sum rounded to float64."""

    high: Array
    low: Array

    @classmethod
    def of(cls, value: Array) -> Extended:
        """A float64 array, exactly."""
        return cls(value, np.zeros_like(value))

    @property
    def halves(self) -> tuple[Array, Array]:
        """``high`` and ``low``."""
        return self.high, self.low

    def __getitem__(self, key: Any) -> Extended:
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
        """Multiply by powers of two, which is exact."""
        return Extended(self.high * powers_of_two, self.low * powers_of_two)


def exact_sum(a: Array, b: Array) -> Extended:
    """a + b with its rounding error (Knuth's two-sum). It reuses its arrays."""
    total = a + b
    part = np.asarray(total - a)
    error = np.asarray(total - part)
    np.subtract(a, error, out=error)
    error += np.subtract(b, part, out=part)
    return Extended(total, error)


def _exact_product(a: Array, b: Array) -> Extended:
    """a * b with its rounding error (Dekker's two-product)."""
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    product = a * b
    return Extended(product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2)


def _halves(a: Array) -> tuple[Array, Array]:
    spread = (2.0**27 + 1) * a
    top = spread - (spread - a)
    return top, a - top


def cross_product(a: Extended, b: Extended | None = None) -> Extended:
    """AᵀB (or AᵀA) to about 32 digits, at the speed of BLAS.

    Each column is cut into slices of so few bits that their products add up without rounding,
    in whatever order BLAS takes them (Ozaki's scheme).
    """
    if b is None:
        return _summed((both := _slices(a)).T @ both)
    if b.high.shape[1] >= _LARGE:
        left, right = (np.hsplit(_slices(own), _SLICES) for own in (a, b))
        return _large_product(left, right, b.high)
    return _summed(_slices(a).T @ _slices(b))


def _summed(products: Array) -> Extended:
    """The sum of the products of all pairs of slices."""
    rows, columns = (size // _SLICES for size in products.shape)
    pairs = products.reshape(_SLICES, rows, _SLICES, columns).swapaxes(1, 2)
    # Products of equal magnitude lie on one grid, so the first three sums are exact too.
    first, second, third, tail = _BY_MAGNITUDE @ pairs.reshape(_SLICES**2, -1)
    total = exact_sum(first, second) + exact_sum(third, tail)
    return Extended(total.high.reshape(rows, columns), total.low.reshape(rows, columns))


def _large_product(a: list[Array], b: list[Array], whole: Array) -> Extended:
    """The same from ten products, not sixteen, as the tail's slices may be added first."""
    low = b[2] + b[3]
    tail = a[0].T @ b[3] + a[1].T @ low + a[2].T @ (b[1] + low) + a[3].T @ whole
    second, third = a[0].T @ b[1] + a[1].T @ b[0], a[0].T @ b[2] + a[1].T @ b[1] + a[2].T @ b[0]
    return exact_sum(a[0].T @ b[0], second) + exact_sum(third, tail)


def sums_by(groups: Array, a: Extended, count: int) -> Extended:
    """Each column's sum in each group, columns by groups. Slices of few bits add up exactly."""
    bits = 52 - len(groups).bit_length()
    rounder = np.ldexp(1.5, np.frexp(np.abs(a.high).max(axis=0))[1] + (52 - bits))
    top = (a.high + rounder) - rounder
    rest, rounder = a.high - top, rounder * 2.0**-bits
    middle = (rest + rounder) - rounder
    first, second, third = (
        np.array([np.bincount(groups, column, count) for column in piece.T])
        for piece in (top, middle, (rest - middle) + a.low)
    )
    return exact_sum(first, second) + Extended.of(third)


def congruent(gram: Extended, basis: Array) -> Extended:
    """BᵀGB for a Gram matrix G, whatever the units of its columns."""
    scale = np.ldexp(1.0, np.frexp(np.sqrt(np.abs(np.diag(gram.high))))[1])[:, None]
    scaled = Extended.of(basis * scale)
    gram = gram.scaled(1 / scale / scale.T)
    if basis.shape[1] >= _LARGE:
        return cross_product(scaled, cross_product(gram, scaled))
    sliced = _slices(scaled)
    return _summed(sliced.T @ _slices(_summed(_slices(gram).T @ sliced)))


def _slices(a: Extended) -> Array:
    """Matrices side by side that add up to ``a``, each holding the next few bits."""
    rows, columns = a.high.shape
    bits = (52 - (rows - 1).bit_length()) // 2
    exponent = np.frexp(np.abs(a.high).max(axis=0))[1]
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
    """R with RᵀR = G, each entry to its last digit. A pivot under its ``floor`` has a row of 0."""
    r, rest = np.zeros_like(gram.high), gram
    for j in range(len(r)):
        pivot, row, rest = rest[0, :1], rest[0, 1:], rest[1:, 1:]
        if pivot.high[0] > floor[j]:
            r[j, j:] = np.append(pivot.high, row.high) / np.sqrt(pivot.high)
            rough = row.high / pivot.high
            shares = exact_sum(rough, (row + -(pivot * Extended.of(rough))).high / pivot.high)
            rest = rest + -(shares[:, None] * row[None, :])
    return r
