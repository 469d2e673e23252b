"""Tests and intervals of a model whose terms were chosen by looking at the response."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from esl_linear._inference.covariance.base import (
    Covariance,
    MixedReference,
    Reference,
    Wald,
    f_pvalue,
    match_coefficients,
)
from esl_linear._types import Array

# The test of a chosen coefficient, given that its model was chosen.
#
# Its z-score is then confined to a set (Lee, Sun, Sun and Taylor 2016). Near the set's edge that
# alone gives enormous intervals. So a tenth of α goes to Scheffé's bound, and the score is confined
# to within that bound of the hypothesis too (McCloskey 2024).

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


_NO_CONSTANT = 1e-9  # of a direction's length: what rounding leaves of the constant in a slope
_NO_VARIANCE = (
    "P-values and intervals are NaN: to allow for the choice of terms they need the variance of "
    "the model with every term, and that model fits exactly. Choose on some rows, and test on "
    "others with refit(other_rows)."
)


@dataclass(frozen=True, kw_only=True)
class Scheffe(Reference):
    """A bound on the z-scores of all contrasts in a space of this ``dimension`` at once."""

    dimension: Any
    scale: Any  # the full model's σ̂ over the one in the standard errors

    def bound(self, size: int) -> Scheffe:
        return self

    def special_rows(self, count: int) -> Array:
        return np.ones(count, bool)

    def pvalues(self, scores: Array) -> Array:
        return f_pvalue((scores / self.scale) ** 2 / self.dimension, self.dimension, self.df)

    def critical(self, alpha: float) -> Any:
        return self.scale * scheffe_constant(alpha, self.dimension, self.df)

    def of_responses(self, share: Array) -> Reference:
        """Only the mean's ``share`` of the variance was open to the search."""
        widening = (self.critical(0.05) / Reference(self.df).critical(0.05)) ** 2
        scale = np.sqrt(share * widening + (1 - share) * np.maximum(self.scale, 1) ** 2)
        return Scheffe(self.df, dimension=1, scale=scale)


@dataclass(frozen=True, kw_only=True)
class Selected(Covariance):
    """The classical covariance, with tests that hold whatever terms were chosen.

    Every contrast of every submodel lies in the span of the full model, so Scheffé's bound over
    that span covers it. A coefficient has a sharper test if ``find_sets`` gives the z-scores at
    which the same terms would have been chosen.
    """

    reference: Scheffe
    df_resid: int  # of the chosen model
    ones: Array | None = None  # the direction of Σy, if the full model has a constant
    coefficients: Array  # their directions
    scores: Array  # their z-scores, by the full model's σ̂
    find_sets: Callable[[], list[Array] | None] | None = field(default=None, compare=False)

    tests_by_squares = False  # a hypothesis about one coefficient has that coefficient's test

    @property
    def cov_type(self) -> str:
        return "nonrobust"

    @cached_property
    def sets(self) -> list[Array] | None:
        """For each coefficient, rows of lower and upper ends. They wait to be asked for."""
        return self.find_sets() if self.find_sets else None

    @property
    def reminder(self) -> str:
        return "The tests allow for the choice of terms." if self._known else _NO_VARIANCE

    @property
    def _known(self) -> bool:
        return bool(self.reference.scale > 0)

    def reference_of(self, directions: Array) -> Reference:
        bound = replace(self.reference, dimension=self._dimensions(directions))
        found = match_coefficients(directions, self.coefficients)
        if not found or self.sets is None:
            return bound
        df, dimensions, laws = bound.df, self._dimensions(self.coefficients), {}
        for row, (j, sign) in found.items():
            ends = sign * self.sets[j][:, ::sign]
            laws[row] = Truncated(sign * self.scores[j], ends, dimensions[j], df, bound.scale)
        return MixedReference(df, others=bound, tests=laws)

    def reference_note(self, directions: Array) -> str:
        if not self._known:
            return _NO_VARIANCE
        if isinstance(reference := self.reference_of(directions), MixedReference):
            return (
                "P-values and intervals allow for the choice of terms: among samples that choose "
                "these terms, a 5% test of a coefficient errs 5% of the time. Other tests use "
                "Scheffé's bound."
            )
        return (
            "P-values and intervals allow for the choice of terms: by Scheffé's bound over all "
            f"{self.reference.dimension:,} candidate coefficients, with {reference.df:,} degrees "
            "of freedom, they hold for any model that could have been chosen. For sharper ones, "
            "use refit(other_rows), or for coefficients the slower inference='conditional'."
        )

    def f_test(self, basis: Array, effects: Array, given: int) -> Wald:
        test = super().of_squares(float(np.square(effects[given:]).sum()), len(effects) - given)
        if test.df == 1:  # the same p-value as the t-test of this contrast
            score = np.copysign(np.sqrt([test.fvalue]), effects[given])
            pvalue = float(self.reference_of(basis.T[given:]).pvalues(score)[0])
            return test._replace(pvalue=pvalue, df_denom=self.df_resid)
        return self._bounded(test, self._dimensions(basis.T[given:]).max())

    def of_squares(self, squares: float, df: int) -> Wald:
        dimension = self.reference.dimension - (self.ones is not None)
        return self._bounded(super().of_squares(squares, df), dimension)

    def chi_square_pvalue(self, statistic: float, test: Wald) -> float:
        return test.pvalue

    def _bounded(self, test: Wald, dimension: int) -> Wald:
        bound = replace(self.reference, dimension=max(dimension, 1))
        pvalue = float(bound.pvalues(np.sqrt(test.fvalue * test.df)))
        return test._replace(pvalue=pvalue, df_denom=self.df_resid)

    def _dimensions(self, directions: Array) -> Array:
        """A contrast whose weights on y add up to 0 lies in a space of one dimension less."""
        if self.ones is None:
            return np.full(len(directions), self.reference.dimension)
        lengths = np.linalg.norm(directions, axis=1)
        centred = np.abs(directions @ self.ones) <= _NO_CONSTANT * lengths
        return np.maximum(self.reference.dimension - centred, 1)
