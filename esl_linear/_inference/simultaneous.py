"""Tests and intervals for estimates with standard errors, adjusted within their families."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from esl_linear._checks import check_alpha
from esl_linear._covariance.base import Reference
from esl_linear._inference.contrasts import Contrasts
from esl_linear._inference.multiplicity import Adjustment
from esl_linear._linalg.moments import quotient
from esl_linear._types import Adjust, Alternative, Array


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
        """The tests of some contrasts, which by default are one family."""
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
            rows, own = rows[tested], contrasts[rows[tested]]
            means = 0 if pairs is None else len(np.unique(pairs[tested]))
            correlation = own.cov() / own.sd / own.sd[:, None] if adjust == "dunnett" else None
            if adjust == "scheffe":
                dimension = max(dimension, len(own.independent.working))
            found = Adjustment(
                adjust, own.reference, len(rows), alternative, means, correlation, dimension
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
            return np.where(side * self.scores < 0, 1, self.reference.pvalues(self.scores))
        pvalues, scores = np.full(len(self.values), np.nan), self.scores
        for rows, adjustment in self.adjustments:
            pvalues[rows] = adjustment.pvalues(scores[rows])
        return pvalues

    def interval(self, alpha: float) -> Array:
        """Columns of lower and upper limits, which hold jointly within each family."""
        if self.adjustments is None:
            limits = self.reference.interval(self.values, self.sd, alpha)
        else:
            half, alpha = self.sd.copy(), check_alpha(alpha)
            for rows, adjustment in self.adjustments:
                half[rows] *= adjustment.critical(alpha)
            limits = np.column_stack([self.values - half, self.values + half])
        if self.alternative == "less":
            limits[:, 0] = self.values - np.inf
        if self.alternative == "greater":
            limits[:, 1] = self.values + np.inf
        return limits

    def table(self, alpha: float) -> Array:
        """Columns of the estimate, sd, score, p-value and limits."""
        columns = [self.values, self.sd, self.scores, self.pvalues, self.interval(alpha)]
        return np.column_stack(columns)
