"""A QR decomposition that columns enter and leave, and the one test of rank."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable

import numpy as np

from esl_linear._linalg.moments import EPS, Moments, triangular, triangular_inverse
from esl_linear._types import Array

# A value is uncertain by a few roundings of its full size, and by what QR does to its spread.
ROUNDING = 16 * EPS
_QR_ERROR = 1e-13


def noise_of(moments: Moments) -> Array:
    """Return, for each column, the length of a change that rounding alone could explain."""
    return double_noise_of(moments) + moments.single_rounding()


def double_noise_of(moments: Moments) -> Array:
    """Return ``noise_of`` without the rounding of columns that were stored as float32.

    It says which residuals and coefficients are zero once the rank is settled.
    """
    noise = ROUNDING * moments.rounded_sizes + _QR_ERROR * moments.lengths
    noise[0] = 0
    return noise


class Triangle:
    """A matrix, rotated so that its ``active`` columns form a leading triangle.

    A column is *aliased*, and may not enter, if moving it and the active columns by no more than
    their ``noise`` could make it a combination of them. Units and offsets play no part in that.
    """

    def __init__(self, matrix: Array, noise: Array) -> None:
        self.matrix = np.array(matrix, order="C")
        self.noise = noise
        self.active: list[int] = []
        self._inverse = np.zeros((min(matrix.shape),) * 2)

    @classmethod
    def in_order(cls, matrix: Array, noise: Array, count: int) -> Triangle:
        """Return a triangle with the first ``count`` columns entered in order, unless aliased."""
        self = cls(matrix if _is_triangular(matrix) else triangular(matrix), noise)
        # Columns up to the first aliased one are already in place, and can be tested together.
        clear = _count_leading_true(
            np.abs(np.diag(self.matrix)[:count]) > noise[: min(count, len(matrix))]
        )
        with np.errstate(over="ignore", invalid="ignore"):
            inverse = triangular_inverse(self.matrix[:clear, :clear])
            clear = _count_leading_true(noise[:clear] @ np.abs(inverse) < 1)
        self.active = list(range(clear))
        self._inverse[:clear, :clear] = inverse[:clear, :clear]
        self.extend(range(clear, count))
        return self

    @property
    def rank(self) -> int:
        """The number of active columns."""
        return len(self.active)

    @property
    def inverse(self) -> Array:
        """The inverse of the active triangle."""
        return self._inverse[: self.rank, : self.rank]

    @property
    def explained(self) -> Array:
        """Each column's coordinates in the span of the active ones."""
        return self.matrix[: self.rank]

    @property
    def residual(self) -> Array:
        """Each column's coordinates orthogonal to the active ones."""
        return self.matrix[self.rank :]

    def copy(self) -> Triangle:
        """An independent copy."""
        other = copy.copy(self)
        other.matrix = self.matrix.copy()
        other._inverse = self._inverse.copy()
        other.active = list(self.active)
        return other

    def tolerance(self, columns: int | Array | slice, noise: Array | None = None) -> Array:
        """The length of residual at or below which these columns are aliased."""
        noise = self.noise if noise is None else noise
        coefficients = self.inverse @ self.explained[:, columns]
        return noise[columns] + noise[self.active] @ np.abs(coefficients)

    def add(self, column: int) -> bool:
        """Enter a column unless it is aliased, and return whether it entered."""
        k = self.rank
        part = self.matrix[k:, column]
        length = math.sqrt(part @ part)
        if length <= self.noise[column] or length <= self.tolerance(column):
            return False
        # A Householder reflection turns the column's residual into (pivot, 0, ..., 0).
        mirror = part[: np.flatnonzero(part)[-1] + 1].copy()
        pivot = -math.copysign(length, mirror[0])
        mirror[0] -= pivot
        rows = self.matrix[k : k + len(mirror)]
        rows += np.outer(mirror / (pivot * mirror[0]), mirror @ rows)
        part[:] = 0
        part[0] = pivot
        # The inverse of a bordered triangle keeps its old block, and gains one column.
        self._inverse[:k, k] = self.inverse @ self.matrix[:k, column] / -pivot
        self._inverse[k, k] = 1 / pivot
        self.active.append(column)
        return True

    def extend(self, columns: Iterable[int]) -> int:
        """Enter columns in turn, and return how many were not aliased."""
        before = self.rank
        for column in columns:
            if self.rank == len(self.matrix):  # nothing is left of any column
                break
            self.add(int(column))
        return self.rank - before

    def drop(self, columns: Iterable[int]) -> None:
        """Take out those of these columns that are active."""
        leaving = set(columns).intersection(self.active)
        if not leaving:
            return
        first = min(self.active.index(column) for column in leaving)
        rows = self.matrix[first : self.rank]
        self.active = [column for column in self.active if column not in leaving]
        moved = self.active[first:]
        if moved:  # the later columns now reach below the diagonal, so rotate them back
            rotation, r = np.linalg.qr(rows[:, moved], mode="complete")
            rows[:] = rotation.T @ rows
            rows[:, moved] = r
        inverse = self.inverse
        border = self.explained[:, moved]
        inverse[first:, first:] = corner = triangular_inverse(border[first:])
        inverse[:first, first:] = inverse[:first, :first] @ border[:first] @ -corner


def _is_triangular(matrix: Array) -> bool:
    """Return whether a matrix is square or wide, with only zeros below its diagonal."""
    rows, columns = matrix.shape
    return rows <= columns and not np.tril(matrix[:, :rows], -1).any()


def _count_leading_true(passed: Array) -> int:
    """The number of True values before the first False."""
    return len(passed) if passed.all() else int(passed.argmin())
