"""Estimates that are tested as contrasts, but shown as something else."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from esl_linear._design.response import Link
from esl_linear._inference.contrasts import Contrasts
from esl_linear._inference.simultaneous import Tests
from esl_linear._types import Array


class Shown(Protocol):
    """Functions of the coefficients, with a row for each of some contrasts."""

    def linearised(self, contrasts: Contrasts) -> Contrasts:
        """Their values, as the contrasts along their gradients."""

    def limits(self, tests: Tests, alpha: float) -> Array:
        """Their intervals, from the contrasts' tests."""


@dataclass(frozen=True)
class BackTransformed:
    """Means in the data's units. Under a log, differences become ratios."""

    transform: Link

    def linearised(self, contrasts: Contrasts) -> Contrasts:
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
    def linearised(self, contrasts: Contrasts) -> Contrasts:
        ratio = self.top.values / self.bottom.values
        return (self.top - self.bottom.scaled(ratio)).scaled(1 / self.bottom.values, ratio)

    @np.errstate(all="ignore")
    def limits(self, tests: Tests, alpha: float) -> Array:
        """Fieller's: the ratios ρ for which a − ρb is within t* standard errors of 0."""
        reach = np.abs(tests.interval(alpha) - tests.values[:, None]) / tests.sd[:, None]
        squared, b = reach.min(axis=1) ** 2, self.bottom.values
        ratio, variance = self.top.values / b, self.bottom.variances
        # About the estimate, ρ = ratio + d, the quadratic loses no digits.
        gap = self.top - self.bottom.scaled(ratio)
        own = gap.variances
        step = np.sqrt(own / variance)
        cross = (own + step**2 * variance - (gap - self.bottom.scaled(step)).variances) / (2 * step)
        leading = b**2 - squared * variance
        root = np.sqrt((squared * cross) ** 2 + leading * squared * own)
        limits = (
            ratio[:, None]
            + (np.outer(root, [-1, 1]) - (squared * cross)[:, None]) / leading[:, None]
        )
        unbounded = (leading <= 0)[:, None] | np.isinf(reach)  # b may be 0, or the test one-sided
        return np.where(unbounded, [-np.inf, np.inf], limits)
