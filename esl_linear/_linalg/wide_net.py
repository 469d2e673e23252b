"""The elastic net on wide data, by Newton's method on the N residuals rather than the slopes."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from esl_linear._linalg.moments import MAX_INFLATION, triangular_inverse
from esl_linear._types import Array

_STRIDE = 1.5  # the furthest that λ falls at once
_TIE = 1e-12  # a column this near to entering stays out, as at the top of the path
_MOST_STEPS = 12  # from a neighbouring λ it takes two or three


class NetFit(NamedTuple):
    """The slopes at one λ."""

    slopes: Array
    edf: float


class WideNet:
    """The slopes are Xᵀe shrunk towards 0 by l1, over l2, for the residuals e.

    Given the signs s of the active columns A, (AAᵀ + l2·I)e = l2·y + l1·As. If that e gives the
    same signs again, it is the exact solution. AAᵀ and As follow the signs from one λ to the next.
    """

    def __init__(self, x: Array, y: Array) -> None:
        self.x, self.y = x, y
        self.signs = np.zeros(x.shape[1])
        self.products, self.pull = np.zeros((len(x),) * 2), np.zeros(len(x))
        self.earlier: list[tuple[float, Array]] = []  # log l1 and Xᵀe / l1, of the last two

    def solved(self, l1: float, l2: float, scored_only: bool) -> NetFit | None:
        """The solution, unless the signs do not settle or it would keep under ten digits.

        One that is to be ``scored_only`` on held-out rows needs no more digits, and no edf.
        """
        if (
            not self.earlier and (far := np.abs(self.y @ self.x).max() / l1) > _STRIDE
        ):  # lead up to it
            for factor in _STRIDE ** np.arange(math.floor(math.log(far, _STRIDE)), 0, -1):
                self._settled(l1 * factor, l2 * factor)
        if (found := self._settled(l1, l2)) is None:
            return None
        r, inner = found
        active = np.abs(self.signs)
        slopes = (inner * active - l1 * self.signs) / l2
        if scored_only:
            return NetFit(slopes, math.nan)
        missed = (self.y - self.x @ slopes) @ self.x * active - l1 * self.signs - l2 * slopes
        slopes += (missed - gram_solve(r, self.x @ missed) @ self.x * active) / l2
        slopes[slopes * self.signs < 0] = 0  # only rounding had made them active
        return NetFit(slopes, smoother_trace(r, l2) if slopes.any() else 0.0)

    def _settled(self, l1: float, l2: float) -> tuple[Array, Array] | None:
        """The root of AAᵀ + l2·I, and Xᵀe, once the signs repeat."""
        inner = self._guess(l1)
        for step in range(_MOST_STEPS):
            if not self._take_signs(np.sign(inner) * (np.abs(inner) > l1 * (1 + _TIE))) and step:
                break
            if np.trace(self.products) > MAX_INFLATION * l2:
                return None
            r = np.linalg.cholesky(self.products + l2 * np.eye(len(self.y))).T
            inner = gram_solve(r, l2 * self.y + l1 * self.pull) @ self.x
        else:
            return None
        self.earlier = [*self.earlier[-1:], (math.log(l1), inner / l1)]
        return r, inner

    def _guess(self, l1: float) -> Array:
        """Xᵀe, along the line through the last two solutions."""
        if len(self.earlier) < 2 or self.earlier[0][0] == self.earlier[1][0]:
            return l1 * self.earlier[-1][1] if self.earlier else self.y @ self.x
        (first, before), (second, last) = self.earlier
        return l1 * (last + (last - before) * min((math.log(l1) - second) / (second - first), 1))

    def _take_signs(self, signs: Array) -> bool:
        """Whether they differ from those before."""
        changed = np.flatnonzero(signs != self.signs)
        columns, new, old = self.x[:, changed], signs[changed], self.signs[changed]
        if len(changed):
            self.products += columns * (np.abs(new) - np.abs(old)) @ columns.T
            self.pull += columns @ (new - old)
        self.signs = signs
        return bool(len(changed))


def gram_solve(r: Array, vector: Array) -> Array:
    """(RᵀR)⁻¹v. SciPy's own solvers spend longer on their arguments, and wake its threads."""
    return blas.dtrsv(r, blas.dtrsv(r, vector, trans=1))


def smoother_trace(r: Array, l2: float) -> float:
    """Σ d² / (d² + l2), where RᵀR has the eigenvalues d² + l2."""
    return max(len(r) - float(np.square(math.sqrt(l2) * triangular_inverse(r)).sum()), 0.0)
