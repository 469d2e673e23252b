"""A triangle that a column leaves at the cost of its area, not its volume."""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import qr_delete

from esl_linear._linalg.moments import column_norms, triangular_inverse
from esl_linear._linalg.triangle import Triangle
from esl_linear._types import Array

_SMALL = 32  # up to this rank, a fresh decomposition is as quick
_MAX_SHRINKAGE = 16  # a row of R⁻¹ keeps the rounding error of its greatest length: lose one digit


class DowndatedTriangle(Triangle):
    """A QR decomposition from which a column is removed in O(p²) steps rather than O(p³).

    The Givens rotations G that make R triangular again also turn R⁻¹ into R⁻¹Gᵀ.
    """

    def __init__(self, matrix: Array, noise: Array) -> None:
        super().__init__(matrix, noise)
        self._longest = np.zeros(matrix.shape[1])  # each column's row of R⁻¹, since it was fresh

    def drop(self, columns: Iterable[int]) -> None:
        """Take out those of these columns that are active."""
        if self.rank <= _SMALL:
            return super().drop(columns)
        longest = self._longest.copy()  # copies of the triangle share it
        longest[self.active] = np.maximum(longest[self.active], column_norms(self.inverse.T))
        for column in set(columns).intersection(self.active):
            self._rotate_out(self.active.index(column))
        if (longest[self.active] > _MAX_SHRINKAGE * column_norms(self.inverse.T)).any():
            self.inverse[:] = triangular_inverse(self.explained[:, self.active])
            longest[:] = 0
        self._longest = longest

    def _rotate_out(self, place: int) -> None:
        """Remove the active column at this position, updating both R and R⁻¹ in place."""
        rows = self.explained[place:]
        inverse = self.inverse
        width = self.matrix.shape[1]
        if len(rows) > 1:
            idle = np.ones(width, bool)
            idle[self.active] = False
            # The leaving column comes twice: once to be deleted, and once to be rotated.
            order = np.concatenate([self.active[place:], [self.active[place]], idle.nonzero()[0]])
            stacked = np.hstack([rows.take(order, 1), inverse[:place, place:].T])
            below, rotated = qr_delete(
                inverse[place:, place:], stacked, 0, which="col", check_finite=False
            )
            rows[:, order[1:]] = rotated[:, : len(order) - 1]
            inverse[:place, place:] = rotated[:, len(order) - 1 :].T
            inverse[place:-1, place:] = below[1:]
        del self.active[place]
