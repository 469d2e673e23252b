"""Tests and confidence intervals, adjusted within families and shown on any scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from esl_linear._checks import check_alpha
from esl_linear._formula.design.response import Link
from esl_linear._inference.contrasts import Contrasts
from esl_linear._inference.covariance.base import Reference
from esl_linear._inference.multiplicity import Adjustment
from esl_linear._linalg.moments import quotient
from esl_linear._types import Adjust, Alternative, Array


@runtime_checkable
class TestsOtherEstimates(Protocol):
    """A reference distribution whose tests are about other estimates than those printed."""

    tested_name: str  # the heading of their column

    def tested_estimates(self, centre: Array, sd: Array) -> Array:
        """Return the estimate that each test is about, or NaN if that is the printed one."""


class Members(NamedTuple):
    """Estimates whose error rate is held jointly, and for comparisons their pairs of means."""

    rows: Array
    pairs: Array | None = None
    dimension: int = 0  # of all the contrasts that they might have been chosen from


@dataclass(frozen=True)
class Tests:
    """Each estimate against its ``null`` value."""

    values: Array
    sd: Array
    reference: Reference
    null: Array | float = 0.0
    alternative: Alternative = "two-sided"
    adjustments: tuple[tuple[Array, Adjustment], ...] | None = None  # with the rows of each

    @classmethod
    def of(
        cls,
        contrasts: Contrasts,
        null: Array | float = 0.0,
        alternative: Alternative = "two-sided",
        adjust: Adjust = "none",
        families: Sequence[Members] | None = None,
    ) -> Tests:
        """Return the tests of some contrasts, which by default are one family."""
        tests = cls(contrasts.values, contrasts.sd, contrasts.reference, null, alternative)
        if adjust == "none" and alternative == "two-sided":
            return tests
        if bound := tests.reference.bound(1 if adjust == "none" else len(tests.values)):
            return replace(tests, reference=bound)
        adjustments = []
        for rows, pairs, dimension in families or [Members(np.arange(len(tests.values)))]:
            tested = tests.sd[rows] > 0
            if not tested.any():
                continue
            rows = rows[tested]
            is_whole = np.array_equal(rows, np.arange(len(tests.values)))
            family = contrasts if is_whole else contrasts[rows]
            means = 0 if pairs is None else len(np.unique(pairs[tested]))
            correlation = (
                family.cov() / family.sd / family.sd[:, None] if adjust == "dunnett" else None
            )
            if adjust == "scheffe":
                dimension = max(dimension, len(family.independent.working))
            found = Adjustment(
                adjust, family.reference, len(rows), alternative, means, correlation, dimension
            )
            adjustments.append((rows, found))
        return replace(tests, adjustments=tuple(adjustments))

    @property
    def scores(self) -> Array:
        """(estimate − null) / sd."""
        return quotient(self.values - self.null, self.sd)

    @cached_property
    def pvalues(self) -> Array:
        """The tail probabilities, adjusted."""
        if self.adjustments is None:
            side = {"two-sided": 0, "greater": 1, "less": -1}[self.alternative]
            tested = self.values
            if isinstance(self.reference, TestsOtherEstimates):
                others = self.reference.tested_estimates(self.values, self.sd)
                tested = np.where(np.isnan(others), tested, others)
            wrong_side = side * quotient(tested - self.null, self.sd) < 0
            return np.where(wrong_side, 1, self.reference.pvalues(self.scores))
        pvalues = np.full(len(self.values), np.nan)
        scores = self.scores
        for rows, adjustment in self.adjustments:
            pvalues[rows] = adjustment.pvalues(scores[rows])
        return pvalues

    def interval(self, alpha: float) -> Array:
        """Return columns of lower and upper limits, which hold jointly within each family."""
        if self.adjustments is None:
            limits = self.reference.interval(self.values, self.sd, alpha)
        else:
            alpha = check_alpha(alpha)
            half = self.sd.copy()
            for rows, adjustment in self.adjustments:
                half[rows] *= adjustment.critical(alpha)
            limits = np.column_stack([self.values - half, self.values + half])
        if self.alternative == "less":
            limits[:, 0] = self.values - np.inf
        if self.alternative == "greater":
            limits[:, 1] = self.values + np.inf
        return limits

    def table(self, alpha: float) -> Array:
        """Return columns of the estimates, standard errors, t-scores, p-values and limits."""
        columns = [self.values, self.sd, self.scores, self.pvalues, self.interval(alpha)]
        return np.column_stack(columns)


# Estimates that are tested as contrasts, but shown as something else.


class Shown(Protocol):
    """Functions of the coefficients, with a row for each of some contrasts."""

    def linearise(self, contrasts: Contrasts) -> Contrasts:
        """Return the functions' values, as contrasts along their gradients (the delta method)."""

    def limits(self, tests: Tests, alpha: float) -> Array:
        """Return the functions' confidence intervals, from the contrasts' tests."""


@dataclass(frozen=True)
class BackTransformed:
    """Means in the data's units. Under a log, differences become ratios."""

    transform: Link

    def linearise(self, contrasts: Contrasts) -> Contrasts:
        z = contrasts.values
        return contrasts.scaled(self.transform.slope(z), self.transform.undo(z))

    def limits(self, tests: Tests, alpha: float) -> Array:
        return self.transform.undo_limits(tests.values, tests.interval(alpha))


@dataclass(frozen=True)
class Ratios:
    """a / b, which is 1 just when a − b is 0."""

    top: Contrasts
    bottom: Contrasts

    @np.errstate(all="ignore")
    def linearise(self, contrasts: Contrasts) -> Contrasts:
        ratio = self.top.values / self.bottom.values
        return (self.top - self.bottom.scaled(ratio)).scaled(1 / self.bottom.values, ratio)

    @np.errstate(all="ignore")
    def limits(self, tests: Tests, alpha: float) -> Array:
        """Return Fieller's limits: the ρ for which a − ρb is within t* standard errors of 0."""
        reach = np.abs(tests.interval(alpha) - tests.values[:, None]) / tests.sd[:, None]
        squared = reach.min(axis=1) ** 2  # the critical value's square
        b = self.bottom.values
        ratio = self.top.values / b
        variance = self.bottom.variances
        # About the estimate, ρ = ratio + d, the quadratic loses no digits.
        gap = self.top - self.bottom.scaled(ratio)
        gap_variance = gap.variances
        step = np.sqrt(gap_variance / variance)
        # The covariance of the gap with b, from the variance of their difference.
        difference = gap - self.bottom.scaled(step)
        cross = (gap_variance + step**2 * variance - difference.variances) / (2 * step)
        leading = b**2 - squared * variance
        root = np.sqrt((squared * cross) ** 2 + leading * squared * gap_variance)
        limits = (
            ratio[:, None]
            + (np.outer(root, [-1, 1]) - (squared * cross)[:, None]) / leading[:, None]
        )
        unbounded = (leading <= 0)[:, None] | np.isinf(reach)  # b may be 0, or the test one-sided
        return np.where(unbounded, [-np.inf, np.inf], limits)
