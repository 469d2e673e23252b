"""The elastic net on wide data, by Newton's method on the N residuals rather than the slopes.

At the minimum, the slopes are Xᵀe shrunk towards 0 by l1 and divided by l2, where e holds the
residuals. Given the signs s of the active columns A, that makes (AAᵀ + l2·I)e = l2·y + l1·As. If
this e gives the same signs again, it is the exact solution.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from esl_linear._linalg.moments import column_norms, triangular_inverse
from esl_linear._types import Array

_STRIDE = 1.5  # the furthest that λ falls at once
_AT_BOUND = 1 + 1e-12  # a column this near to entering stays out, as at the top of the path
_MOST_STEPS = 12  # from a neighbouring λ it takes two or three
_BAND = 500  # columns whose signs are followed: those nearest to entering or leaving
_MOST_AT_ONCE = 24  # values of λ between checks of the other columns
_MISMATCH = 1e-11  # of y's length: how nearly the slopes must give back the residuals


class NetPath(NamedTuple):
    """The elastic net at several λ. Its figures mean nothing where it is not ``solved``."""

    used: Array  # the columns whose slopes may not be 0
    slopes: Array  # a row for each λ, and a column for each of those
    edf: Array
    solved: Array


class _Solution(NamedTuple):
    """The solution at one λ, if the signs of the columns that were not followed are right."""

    dual: Array  # e / l1, whose inner product with a column is beyond ±1 if that is active

    root: Array | None  # R, where RᵀR = AAᵀ + l2·I, if it is to be kept


def wide_net_path(x: Array, y: Array, l1: Array, l2_per_l1: float, scored_only: bool) -> NetPath:
    """Return the elastic net at each of the falling, positive penalties ``l1``.

    A path that is ``scored_only`` on held-out rows keeps ten digits, and has no edf.
    """
    steps, wanted = _short_steps(float(np.abs(y @ x).max()), l1)
    newton = _Newton(x, y, l2_per_l1, keep_roots=not scored_only)
    solutions = newton.follow(steps)
    solutions = [solutions[step] for step in wanted]
    used = np.flatnonzero(newton.ever_active)
    x = x[:, used]
    duals = np.array([np.zeros_like(y) if s is None else s.dual for s in solutions])
    ratios = duals @ x
    slopes = ratios - ratios.clip(-1, 1)
    slopes *= (np.abs(ratios) > _AT_BOUND) / l2_per_l1
    resid = y - slopes @ x.T
    solved = column_norms((resid - l1[:, None] * duals).T) <= _MISMATCH * np.linalg.norm(y)
    solved &= [solution is not None for solution in solutions]
    edf = np.full(len(l1), np.nan)
    if scored_only:
        return NetPath(used, slopes, edf, solved)

    # One step of iterative refinement, with (AᵀA + l2·I)⁻¹ from Woodbury's identity.
    signs = np.sign(slopes)
    l2 = l1[:, None] * l2_per_l1
    missed = resid @ x * np.abs(signs) - l1[:, None] * signs - l2 * slopes
    projected = missed @ x.T
    for row, solution in enumerate(solutions):
        if solution is not None and solution.root is not None:
            projected[row] = gram_solve(solution.root, projected[row])
            edf[row] = smoother_trace(solution.root, l2[row, 0]) if signs[row].any() else 0.0
    slopes += (missed - projected @ x * np.abs(signs)) / l2
    slopes[slopes * signs < 0] = 0  # only rounding had made them active
    return NetPath(used, slopes, edf, solved)


def _short_steps(top: float, l1: Array) -> tuple[Array, list[int]]:
    """Return penalties that lead from ``top`` through ``l1`` in short steps, and l1's places."""
    steps: list[float] = []
    wanted = []
    for value in l1.tolist():
        gap = min(top, steps[-1]) / value if steps else top / value
        extra = math.floor(math.log(gap, _STRIDE)) if gap > _STRIDE else 0
        steps += [value * _STRIDE**power for power in range(extra, -1, -1)]
        wanted.append(len(steps) - 1)
    return np.array(steps), wanted


class _Newton:
    """Newton's method along a path. It keeps AAᵀ and As up to date as the signs change."""

    def __init__(self, x: Array, y: Array, l2_per_l1: float, keep_roots: bool) -> None:
        self.x = x
        self.y = y
        self.l2_per_l1 = l2_per_l1
        self.keep_roots = keep_roots
        self.signs = np.zeros(x.shape[1], np.int8)
        self.ever_active = np.zeros(x.shape[1], bool)
        self.products = np.zeros((len(x), len(x)))  # AAᵀ
        self.pull = np.zeros(len(x))  # As

    def follow(self, l1: Array) -> list[_Solution | None]:
        """Return the solution at each penalty, or None where the signs do not settle.

        Several penalties are solved with only a band of the columns free to change their signs.
        One matrix product then checks the other columns for them all.
        """
        solutions: list[_Solution | None] = []
        recent: list[Array] = []  # Xᵀe / l1 at the last two penalties
        everything = np.arange(len(self.signs))
        count = 1
        while (done := len(solutions)) < len(l1):
            # One penalty alone has every column free, so that some progress is certain.
            narrow = count > 1 and done > 1 and len(everything) > 2 * _BAND
            band = _nearest_to_change(recent, count) if narrow else everything
            x_band = self.x[:, band] if narrow else self.x
            if narrow:  # lost steps may have left other signs behind
                self._set_signs(everything, _signs_of(recent[-1]))
            for penalty in l1[done : done + count].tolist():
                guess = _extrapolate(l1, solutions, self.y)
                solutions.append(self._solve(band, x_band, penalty, guess))
            duals = [np.zeros_like(self.y) if s is None else s.dual for s in solutions[done:]]
            ratios = np.array(duals) @ self.x
            wrong = _signs_of(ratios) != self.signs
            wrong[:, band] = False
            good = int(np.append(wrong.any(axis=1), True).argmax())
            del solutions[done + good :]
            recent = [*recent, *ratios[:good]][-2:]
            count = min(count + 1 + count // 2, _MOST_AT_ONCE) if good == count else max(good, 1)
        return solutions

    def _solve(self, band: Array, x_band: Array, l1: float, dual: Array) -> _Solution | None:
        """Return the solution from a guess at its ``dual``, or None if the signs do not settle."""
        l2 = l1 * self.l2_per_l1
        self._set_signs(band, _signs_of(dual @ x_band))
        for _ in range(_MOST_STEPS):
            system = self.products.copy()
            system.ravel()[:: len(system) + 1] += l2
            try:
                root = np.linalg.cholesky(system.T).T
            except np.linalg.LinAlgError:
                return None
            dual = gram_solve(root, self.l2_per_l1 * self.y + self.pull)
            if not self._set_signs(band, _signs_of(dual @ x_band)):
                return _Solution(dual, root if self.keep_roots else None)
        return None

    def _set_signs(self, band: Array, signs: Array) -> bool:
        """Give the columns of the band these signs, and return whether any changed."""
        differs = (signs != self.signs[band]).nonzero()[0]
        if not len(differs):
            return False
        changed = band[differs]
        columns = self.x[:, changed]
        new = signs[differs]
        old = self.signs[changed]
        self.products += np.dot(columns * (np.abs(new) - np.abs(old)), columns.T)
        self.pull += columns @ (new - old)
        self.signs[changed] = new
        self.ever_active[changed] = True
        return True


def _signs_of(ratios: Array) -> Array:
    """Return the sign of each slope, 0 for an inactive column, from the ratios Xᵀe / l1."""
    return (ratios > _AT_BOUND).view(np.int8) - (ratios < -_AT_BOUND).view(np.int8)


def _extrapolate(l1: Array, solutions: list[_Solution | None], y: Array) -> Array:
    """Return a guess at e / l1 for the next penalty, along the line through the last two."""
    step = len(solutions)
    if not step:
        return y / l1[0]
    if (last := solutions[-1]) is None:
        return np.zeros_like(y)
    if step < 2 or (before := solutions[-2]) is None or l1[step - 1] == l1[step - 2]:
        return last.dual
    ahead = (l1[step] - l1[step - 1]) / (l1[step - 1] - l1[step - 2])
    return last.dual + (last.dual - before.dual) * min(ahead, 1)


def _nearest_to_change(last_two: list[Array], count: int) -> Array:
    """Return the columns likeliest to change sign in ``count`` steps, from two rows of ratios."""
    before, now = np.abs(last_two) - 1
    later = now + count * (now - before)
    distances = np.minimum(np.abs(now), later * np.sign(now))  # negative if it will cross
    return np.argpartition(distances, _BAND)[:_BAND]


def gram_solve(r: Array, vector: Array) -> Array:
    """Return (RᵀR)⁻¹v. SciPy's solvers spend longer on their arguments, and wake its threads."""
    return blas.dtrsv(r, blas.dtrsv(r, vector, trans=1))


def smoother_trace(r: Array, l2: float) -> float:
    """Return Σ d² / (d² + l2), where RᵀR has the eigenvalues d² + l2."""
    return max(len(r) - float(np.square(math.sqrt(l2) * triangular_inverse(r)).sum()), 0.0)
