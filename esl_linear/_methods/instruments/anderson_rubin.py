"""Anderson and Rubin's test of endogenous coefficients, at every value at once.

The test regresses y − Xβ on the instruments and asks whether their coefficients g are zero. Write
β = β̂ + d, and call d the *shift*. Then g is linear in the *point* (1, d). Every covariance is
quadratic in the residuals, and so V = Var(g) is quadratic in the point. A few small matrices thus
give the statistic gᵀV⁻¹g for any shift, without another pass over the rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from esl_linear._inference.covariance.base import Wald, f_pvalue
from esl_linear._types import Array

_IMAGINARY_TOLERANCE = 1e-7  # a root with less imaginary part, in proportion, may be real
_SCAN_POINTS = 25  # values of a coefficient between which its confidence limits are sought


class QuadraticForms(NamedTuple):
    """Two matrices A and B for which pᵀAp / pᵀBp is near the statistic at every point p.

    The ratio is exact if every V is a multiple of one matrix. That holds with one instrument, and
    under the classical covariance.
    """

    explained: Array  # A: what the instruments explain
    variance: Array  # B: the variance of the errors


class Degrees(NamedTuple):
    """The F distribution of a statistic, once that is multiplied by ``shrinkage / df``."""

    df: int
    df_denom: float
    shrinkage: float


@dataclass(frozen=True)
class AndersonRubin:
    """The instruments' coefficients and their covariance, as functions of the point.

    The point is (1, d / steps), and its length does not matter. A two-way clustered covariance has
    three candidate matrices, of which a test takes the most cautious. Any other has one.
    """

    steps: Array  # for each coefficient, a shift that moves the residuals by their own size
    effects: Array  # g: a row for each coordinate of the point, and a column for each instrument
    variances: Array  # V: for each candidate, a matrix for each pair of coordinates
    shrinkage: float  # as in the ``Wald`` test of all the instruments; NaN if there is no test
    df_denom: float

    def test(self, shifts: Mapping[int, float]) -> Wald:
        """Return the F-test that some coefficients equal their estimates plus these shifts.

        The keys are positions among the endogenous columns. The other coefficients take the values
        that suit the hypothesis best, and each of them costs a degree of freedom (Guggenberger,
        Kleibergen, Mavroeidis and Chen 2012).
        """
        df, df_denom, shrinkage = self.degrees(len(shifts))
        statistic = math.inf
        if not math.isnan(shrinkage):
            points = self.points(shifts)
            statistic = min(self._minimum(j, points) for j in range(len(self.variances)))
        fvalue = statistic / df * shrinkage if statistic < math.inf else math.nan
        pvalue = float(f_pvalue(fvalue, df, df_denom))
        return Wald(fvalue, pvalue, df, math.nan, None, df_denom, shrinkage)

    def points(self, shifts: Mapping[int, float]) -> Array:
        """Return rows whose combinations are the points at which these shifts hold."""
        points = np.eye(len(self.effects))
        fixed = [j + 1 for j in shifts]
        points[0, fixed] = [shift / self.steps[j] for j, shift in shifts.items()]
        points[0] /= np.abs(points[0]).max()
        return np.delete(points, fixed, axis=0)

    def degrees(self, tested: int) -> Degrees:
        """Return the distribution of the statistic when so many coefficients are tested."""
        free = len(self.steps) - tested
        # Hotelling's test, which is the one that shrinks, loses a denominator df per constraint.
        df_denom = self.df_denom + (free if self.shrinkage < 1 else 0)
        shrinkage = self.shrinkage * df_denom / self.df_denom
        return Degrees(self.effects.shape[1] - free, df_denom, shrinkage)

    @cached_property
    def quadratic_forms(self) -> list[QuadraticForms]:
        """The approximation of the statistic as a ratio, for each candidate covariance."""
        typical = np.einsum("caakl->ckl", self.variances)
        count = self.effects.shape[1]
        return [
            QuadraticForms(
                self.effects @ weight @ self.effects.T, np.tensordot(variances, weight) / count
            )
            for weight, variances in zip(np.linalg.pinv(typical, hermitian=True), self.variances)
        ]

    def _minimum(self, candidate: int, points: Array) -> float:
        """Return the least Anderson–Rubin statistic over linear combinations of ``points``.

        ``candidate`` says which of the covariance matrices to use.
        """
        variances = self.variances[candidate]
        if len(points) == 1:
            return _statistic_and_gradient(np.ones(1), points, self.effects, variances)[0]
        from scipy.optimize import minimize  # slow to import, and seldom needed

        # A ratio of quadratic forms is least at an eigenvector. The search starts there, along
        # axes that are scaled alike.
        explained, variance = (points @ form @ points.T for form in self.quadratic_forms[candidate])
        try:
            axes = linalg.eigh(explained, explained + variance)[1].T @ points
        except linalg.LinAlgError:  # a two-way variance may be negative
            return math.inf
        start = np.eye(len(axes))[0]
        arguments = (axes, self.effects, variances)
        return float(minimize(_statistic_and_gradient, start, arguments, jac=True).fun)


def _statistic_and_gradient(
    coordinates: Array, axes: Array, effects: Array, variances: Array
) -> tuple[float, Array]:
    """Return the Anderson–Rubin statistic at ``coordinates @ axes``, and its gradient.

    The gradient is in the coordinates. The statistic is gᵀV⁻¹g for the instruments' coefficients g,
    and is infinite where their covariance V is not positive definite.
    """
    point = coordinates @ axes
    effect = point @ effects
    cross_variances = np.tensordot(point, variances, 1)
    try:
        factor = linalg.cho_factor(np.tensordot(point, cross_variances, 1))
    except (linalg.LinAlgError, ValueError):  # the second is for NaN
        return math.inf, np.zeros_like(coordinates)
    solved = linalg.cho_solve(factor, effect)
    return float(effect @ solved), 2 * axes @ (effects - cross_variances @ solved) @ solved


@dataclass(frozen=True)
class AndersonRubinCoefficientTest:
    """The test of one endogenous coefficient. Its shifts are counted in standard errors."""

    moments: AndersonRubin
    position: int  # among the endogenous columns
    unit: float  # the standard error; negative for the test of −β

    def test(self, shift: float) -> Wald:
        """Return the test that the coefficient lies ``shift`` units above its estimate."""
        return self.moments.test({self.position: shift * self.unit})

    def pvalue(self, score: float) -> float:
        """Return the p-value of the value that lies ``score`` units below the estimate."""
        return self.test(-score).pvalue

    def accepted(self, alpha: float) -> Array:
        """Return the 1 − α confidence set, as a row of lower and upper shifts for each interval."""
        if alpha not in self._known_sets:
            self._known_sets[alpha] = self._invert(alpha)
        return self._known_sets[alpha]

    @cached_property
    def _known_sets(self) -> dict[float, Array]:
        """The confidence sets that have been found, by α. A summary asks for each three times."""
        return {}

    def _invert(self, alpha: float) -> Array:
        """Return the confidence set, less the estimate, as a row of limits for each interval."""
        if np.isnan(self.pvalue(0)):
            return np.full((1, 2), np.nan)
        boundaries = np.unique(self._boundaries(alpha)).tolist()
        intervals: list[list[float]] = []
        for low, high in pairwise([-math.inf, *boundaries, math.inf]):
            if self.test(_point_between(low, high)).pvalue < alpha:
                continue
            if intervals and intervals[-1][1] == low:
                intervals[-1][1] = high
            else:
                intervals.append([low, high])
        return np.reshape(intervals, (-1, 2))

    def limits(self, alpha: float) -> tuple[float, float]:
        """Return the least and the greatest shift that is accepted, or NaN if none is."""
        intervals = self.accepted(alpha)
        return (intervals[0, 0], intervals[-1, 1]) if len(intervals) else (math.nan, math.nan)

    def _boundaries(self, alpha: float) -> Array:
        """Return the tested values, less the estimate, at which the p-value may cross α."""
        if len(self.moments.steps) > 1:
            return crossings(lambda shift: self.test(shift).pvalue - alpha)
        # gᵀV⁻¹g has its critical value c where cV − ggᵀ is singular. That matrix is quadratic in
        # the shift, so the shifts are the eigenvalues of its companion pencil.
        df, df_denom, shrinkage = self.moments.degrees(1)
        critical = special.fdtri(df, df_denom, 1 - alpha) * df / shrinkage
        products = np.einsum("ak,bl->abkl", self.moments.effects, self.moments.effects)
        identity = np.eye(df)
        eigenvalues = []
        for variances in self.moments.variances:
            terms = (critical * variances - products) / np.abs(variances).max()
            linear = terms[0, 1] + terms[1, 0]
            companion = np.block([[np.zeros((df, df)), identity], [-terms[0, 0], -linear]])
            eigenvalues.append(linalg.eigvals(companion, linalg.block_diag(identity, terms[1, 1])))
        roots = np.hstack(eigenvalues)
        roots = roots[np.isfinite(roots)] * self.moments.steps[0] / self.unit
        return roots[np.abs(roots.imag) <= _IMAGINARY_TOLERANCE * (1 + np.abs(roots))].real


def crossings(function: Callable[[float], float], likely_peak: float = 0.0) -> Array:
    """Return the points on the real line at which a smooth function changes its sign.

    The scan goes over tangents of equally spaced angles, so it reaches infinity on both sides. It
    is densest within a few units of ``likely_peak``, where the function should be largest.
    """
    from scipy.optimize import brentq, minimize_scalar  # slow to import

    def at_angle(angle: float) -> float:
        """Return the function's value at the point that this angle stands for."""
        return function(likely_peak + 2 * math.tan(angle))

    angles = np.linspace(-math.pi / 2, math.pi / 2, _SCAN_POINTS)
    values = np.array([at_angle(angle) for angle in angles])
    if (values < 0).all() or (values > 0).all():  # a short interval or gap may lie between two
        sign = np.sign(values[0])
        nearest = int(np.abs(values).argmin())
        bounds = angles[max(nearest - 1, 0) : nearest + 2][[0, -1]]
        best = minimize_scalar(lambda angle: sign * at_angle(angle), bounds=bounds)
        place = np.searchsorted(angles, best.x)
        angles = np.insert(angles, place, best.x)
        values = np.insert(values, place, sign * best.fun)
    changes = np.flatnonzero(values[:-1] * values[1:] < 0)
    return likely_peak + 2 * np.tan([brentq(at_angle, angles[i], angles[i + 1]) for i in changes])


def _point_between(low: float, high: float) -> float:
    """Return a finite number between two limits, which may be infinite."""
    if math.isinf(low):
        return 0.0 if math.isinf(high) else high - 1 - abs(high)
    return low + 1 + abs(low) if math.isinf(high) else (low + high) / 2
