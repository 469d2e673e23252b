"""Anderson and Rubin's test of endogenous coefficients, at every value at once.

At the values β̂ + d, the instruments' effects on y − X(β̂ + d) are linear in the point (1, d). Every
covariance is quadratic in the residuals, and so in that point. A few small matrices thus give the
test for any d. Coefficients that a hypothesis leaves free take the values that suit it best, and
each costs a degree of freedom (Guggenberger, Kleibergen, Mavroeidis and Chen 2012).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg, special

from esl_linear._covariance.base import Wald, f_pvalue
from esl_linear._types import Array

_REAL = 1e-7  # a root with less imaginary part than this, in proportion, may be real
_SCANNED = 13  # values of one coefficient among several, between which its limits are sought


@dataclass(frozen=True)
class AndersonRubin:
    """The test as a function of the point (1, d / steps). Its length does not matter."""

    steps: Array  # for each coefficient, a change that moves the residuals by their own size
    effects: Array  # a row for each coordinate of the point, and a column for each instrument
    variances: Array  # for each of the covariance's candidates, a matrix for each two coordinates
    shrinkage: float  # as in the ``Wald`` of all the instruments
    df_denom: float

    def test(self, shifts: Mapping[int, float]) -> Wald:
        """That some coefficients, by their places among the endogenous ones, are β̂ + shift."""
        df, df_denom, shrinkage = self.degrees(len(shifts))
        candidates = () if math.isnan(shrinkage) else range(len(self.variances))
        statistic = min((self._least(c, self.points(shifts)) for c in candidates), default=math.inf)
        fvalue = statistic / df * shrinkage if statistic < math.inf else math.nan
        pvalue = float(f_pvalue(fvalue, df, df_denom))
        return Wald(fvalue, pvalue, df, math.nan, None, df_denom, shrinkage)

    def points(self, shifts: Mapping[int, float]) -> Array:
        """Rows that span the points of a hypothesis."""
        points, fixed = np.eye(len(self.effects)), [j + 1 for j in shifts]
        points[0, fixed] = [shift / self.steps[j] for j, shift in shifts.items()]
        points[0] /= np.abs(points[0]).max()
        return np.delete(points, fixed, axis=0)

    def degrees(self, tested: int) -> tuple[int, float, float]:
        """The two degrees of freedom and the shrinkage, for a test of so many coefficients."""
        free = len(self.steps) - tested
        # Hotelling's test has fewer denominator df for each constraint.
        df_denom = self.df_denom + free * (self.shrinkage < 1)
        return self.effects.shape[1] - free, df_denom, self.shrinkage * df_denom / self.df_denom

    def _least(self, candidate: int, points: Array) -> float:
        """The least gᵀV⁻¹g among the combinations of these points."""
        variances = self.variances[candidate]
        if len(points) == 1:
            return _statistic(np.ones(1), points, self.effects, variances)[0]
        from scipy.optimize import minimize  # slow to import, and seldom needed

        # If every V is a multiple of one matrix, as under the classical covariance, the least is at
        # an eigenvector. Otherwise the search starts there, along axes that are scaled alike.
        explained, left = (points @ form @ points.T for form in self._forms[candidate])
        axes = linalg.eigh(explained, explained + left)[1].T @ points
        start, given = np.eye(len(axes))[0], (axes, self.effects, variances)
        return float(minimize(_statistic, start, given, jac=True).fun)

    @cached_property
    def _forms(self) -> list[tuple[Array, Array]]:
        """For each candidate, two quadratic forms in the point whose ratio is near gᵀV⁻¹g."""
        weights = np.linalg.pinv(np.einsum("caakl->ckl", self.variances), hermitian=True)
        return [
            (self.effects @ own @ self.effects.T, np.tensordot(variances, own))
            for own, variances in zip(weights, self.variances)
        ]


def _statistic(along: Array, axes: Array, effects: Array, variances: Array) -> tuple[float, Array]:
    """gᵀV⁻¹g at a point ``along`` some axes, and its gradient. Infinite where V has no inverse."""
    point = along @ axes
    effect, halves = point @ effects, np.tensordot(point, variances, 1)
    try:
        solved = linalg.cho_solve(linalg.cho_factor(np.tensordot(point, halves, 1)), effect)
    except (linalg.LinAlgError, ValueError):  # the second is for NaN
        return math.inf, np.zeros_like(along)
    return float(effect @ solved), 2 * axes @ (effects - halves @ solved) @ solved


@dataclass(frozen=True)
class AndersonRubinLaw:
    """The test of one endogenous coefficient, whose shifts are counted in some ``unit``."""

    joint: AndersonRubin
    place: int
    unit: float  # the standard error; negative for the test of −β

    def pvalue(self, score: float) -> float:
        """Of the value that lies ``score`` units below the estimate."""
        return self.joint.test({self.place: -score * self.unit}).pvalue

    def accepted(self, alpha: float) -> Array:
        """A row of lower and upper shifts for each stretch that the test accepts."""
        if np.isnan(self.pvalue(0)):
            return np.full((1, 2), np.nan)
        roots = self._solved(alpha) if len(self.joint.steps) == 1 else self._scanned(alpha)
        stretches: list[list[float]] = []
        for low, high in pairwise([-math.inf, *np.unique(roots).tolist(), math.inf]):
            if self.pvalue(-_within(low, high)) < alpha:
                continue
            if stretches and stretches[-1][1] == low:
                low = stretches.pop()[0]
            stretches.append([low, high])
        return np.reshape(stretches, (-1, 2))

    def limits(self, alpha: float) -> tuple[float, float]:
        """The least and the greatest shift that it accepts; NaN if there is none."""
        ends = self.accepted(alpha)
        return (ends[0, 0], ends[-1, 1]) if len(ends) else (math.nan, math.nan)

    def _solved(self, alpha: float) -> Array:
        """Where gᵀV⁻¹g has its critical value c. There cV − ggᵀ, a quadratic in d, is singular."""
        (df, df_denom, shrinkage), effects = self.joint.degrees(1), self.joint.effects
        critical = special.fdtri(df, df_denom, 1 - alpha) * df / shrinkage
        zero, one, found = np.zeros((df, df)), np.eye(df), []
        for variances in self.joint.variances:
            terms = critical * variances - np.einsum("ak,bl->abkl", effects, effects)
            terms /= np.abs(variances).max()
            pencil = np.block([[zero, one], [-terms[0, 0], -terms[0, 1] - terms[1, 0]]])
            found.append(linalg.eigvals(pencil, linalg.block_diag(one, terms[1, 1])))
        roots = np.hstack(found)
        roots = roots[np.isfinite(roots)] * self.joint.steps[0] / self.unit
        return roots[np.abs(roots.imag) <= _REAL * (1 + np.abs(roots))].real

    def _scanned(self, alpha: float) -> Array:
        """Where the p-value passes α. Shifts are tangents, so that the scan takes in every one."""
        from scipy.optimize import brentq, minimize_scalar

        def excess(angle: float) -> float:
            return self.pvalue(-math.tan(angle)) - alpha

        angles = np.linspace(-math.pi / 2, math.pi / 2, _SCANNED)
        values = np.array([excess(angle) for angle in angles])
        if not (values >= 0).any():  # a short stretch may lie between two of them
            at = values.argmax()
            around = angles[max(at - 1, 0) : at + 2][[0, -1]]
            best = minimize_scalar(lambda angle: -excess(angle), bounds=around)
            at = np.searchsorted(angles, best.x)
            angles, values = np.insert(angles, at, best.x), np.insert(values, at, -best.fun)
        changes = np.flatnonzero(values[:-1] * values[1:] < 0)
        return np.tan([brentq(excess, angles[i], angles[i + 1]) for i in changes])


def _within(low: float, high: float) -> float:
    """A point between two ends, which may be infinite."""
    if math.isinf(low):
        return 0.0 if math.isinf(high) else high - 1 - abs(high)
    return low + 1 + abs(low) if math.isinf(high) else (low + high) / 2
