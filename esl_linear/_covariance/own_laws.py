"""Coefficients whose tests are not symmetric about their estimates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np

from esl_linear._checks import check_alpha
from esl_linear._covariance.base import Reference
from esl_linear._linalg.moments import column_norms, quotient
from esl_linear._types import Array

_PARALLEL = 1e-9  # the most that rounding turns a direction by


class Law(Protocol):
    """The test of one estimate, in units of its standard error."""

    def pvalue(self, score: float) -> float:
        """Of the value that lies ``score`` standard errors below the estimate."""

    def limits(self, alpha: float) -> tuple[float, float]:
        """The ends of a 1 − α interval, less the estimate."""


@runtime_checkable
class LawWithGaps(Protocol):
    """A test whose confidence set may be a union of intervals."""

    def accepted(self, alpha: float) -> Array:
        """Return a row of lower and upper limits for each interval, less the estimate."""


@dataclass(frozen=True, kw_only=True)
class WithLaws(Reference):
    """A reference for some contrasts, of which a few have their own ``laws``, by row."""

    others: Reference
    laws: Mapping[int, Law]
    size: int = 1  # of the family, for Bonferroni's adjustment

    def bound(self, size: int) -> Reference:
        return self.others.bound(size) or replace(self, size=size)

    def special_rows(self, count: int) -> Array:
        return self.others.special_rows(count) | np.isin(np.arange(count), list(self.laws))

    def unions(self, centre: Array, sd: Array, alpha: float) -> dict[int, Array]:
        sets = {
            row: centre[row] + sd[row] * law.accepted(alpha / self.size)
            for row, law in self.laws.items()
            if isinstance(law, LawWithGaps)
        }
        others = self.others.unions(centre, sd, alpha / self.size)
        sets |= {row: limits for row, limits in others.items() if row not in self.laws}
        return {row: limits for row, limits in sets.items() if len(limits) > 1}

    def pvalues(self, scores: Array) -> Array:
        pvalues = np.array(self.others.pvalues(scores))
        for row, law in self.laws.items():
            pvalues[row] = np.nan if np.isnan(scores[row]) else law.pvalue(scores[row])
        return np.minimum(pvalues * self.size, 1)

    def interval(self, centre: Array, sd: Array, alpha: float) -> Array:
        limits = self.others.interval(centre, sd, alpha := check_alpha(alpha) / self.size)
        for row, law in self.laws.items():
            limits[row] = centre[row] + sd[row] * np.array(law.limits(alpha))
        return limits


def matching(directions: Array, coefficients: Array) -> dict[int, tuple[int, int]]:
    """For each contrast that is a multiple of a coefficient: which one, and the multiple's sign."""
    if not coefficients.size:
        return {}
    rows, axes = (quotient(x, column_norms(x.T)[:, None]) for x in (directions, coefficients))
    found = {}
    for row, j in np.argwhere(np.abs(cosines := rows @ axes.T) > 1 - _PARALLEL).tolist():
        sign = 1 if cosines[row, j] > 0 else -1
        if np.linalg.norm(rows[row] - sign * axes[j]) < _PARALLEL:
            found[row] = j, sign
    return found
