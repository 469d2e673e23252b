"""The test of a chosen coefficient, given that its model was chosen.

Its z-score is then confined to a set (Lee, Sun, Sun and Taylor 2016). Near the set's edge that
alone gives enormous intervals. So a tenth of α goes to Scheffé's bound, and the score is confined
to within that bound of the hypothesis too (McCloskey 2024).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from esl_linear._types import Array

_ON_BOUND = 0.1  # the share of α
_HALVINGS = 32
_LEAST = 1e-300  # a smaller p-value is 0


def scheffe_constant(alpha: float, dimension: Any, df: float) -> Any:
    """√(d·F), where F is the upper α point on d and df degrees of freedom."""
    share = special.betaincinv(df / 2, np.divide(dimension, 2), alpha)
    with np.errstate(divide="ignore", over="ignore"):
        return np.sqrt(df * (1 - share) / share)


@dataclass(frozen=True)
class Truncated:
    """Student's t about an unknown centre, seen as ``z`` and known to lie between some ``ends``."""

    z: float
    ends: Array  # a row for each interval
    dimension: int  # of Scheffé's bound
    df: float
    scale: float  # one unit of z, in the standard errors that are printed

    def pvalue(self, score: float) -> float:
        """The least α at which the test rejects."""
        centre = self.z - score / self.scale

        def rejects(log_alpha: float) -> bool:
            reach, level = self._levels(math.exp(log_alpha))
            return min(self._log_tails(centre, reach)) < math.log(level / 2)

        least = math.log(_LEAST)
        return 0.0 if rejects(least) else math.exp(_last(rejects, 0, least))

    def limits(self, alpha: float) -> tuple[float, float]:
        """The least and greatest centre that the test accepts, less z."""
        reach, level = self._levels(alpha)

        def accepts(side: int, shift: float) -> bool:
            return self._log_tails(self.z + shift, reach)[side] >= math.log(level / 2)

        lower = _last(partial(accepts, 1), reach, -reach)
        return lower * self.scale, _last(partial(accepts, 0), -reach, reach) * self.scale

    def _levels(self, alpha: float) -> tuple[float, float]:
        """Scheffé's constant, and the level that is left for the conditional test."""
        spent = _ON_BOUND * alpha
        reach = float(np.fmin(scheffe_constant(spent, self.dimension, self.df), 1e150))
        return reach, (alpha - spent) / (1 - spent)

    def _log_tails(self, centre: float, reach: float) -> tuple[float, float]:
        """The logarithms of the chances of a score below z, and above it."""
        if abs(z := self.z - centre) >= reach * (1 - 1e-12):
            return (0.0, -math.inf) if z > 0 else (-math.inf, 0.0)
        ends = self.ends - centre
        areas = _log_areas(np.vstack([ends.clip(-reach, z), ends.clip(z, reach)]), self.df)
        below, above = np.logaddexp.reduce(areas.reshape(2, -1), axis=1)
        whole = np.logaddexp(below, above)
        return below - whole, above - whole


def _last(holds: Callable[[float], bool], start: float, end: float) -> float:
    """How far from ``start`` towards ``end`` a condition holds, by halving."""
    for _ in range(_HALVINGS):
        middle = (start + end) / 2
        start, end = (middle, end) if holds(middle) else (start, middle)
    return start


def _log_areas(ends: Array, df: float) -> Array:
    """The logarithm of the area under t between each pair of ends."""
    ends = np.where(ends.sum(axis=1, keepdims=True) > 0, -ends[:, ::-1], ends)  # in the left tail
    with np.errstate(all="ignore"):
        tail, squares = special.stdtr(df, ends), ends**2
        density = -(df + 1) / 2 * np.log1p(squares / df) - special.betaln(df / 2, 0.5)
        far = density - math.log(df) / 2 + np.log((1 + squares / df) / -ends)  # by Mills' ratio
        low, high = np.where(tail > _LEAST, np.log(tail), far).T
        return np.where(low < high, high + np.log(-np.expm1(low - high)), -np.inf)
