"""Regression on derived directions: principal components and partial least squares."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from esl_linear._linalg.factor import column_norms
from esl_linear._linalg.family import Candidates
from esl_linear._linalg.standardized import Standardized
from esl_linear._types import Array


@dataclass(frozen=True)
class PrincipalFamily:
    """Least squares on the first m principal components."""

    columns: Standardized

    @property
    def grid(self) -> Array:
        """0 to the rank."""
        return np.arange(len(self.columns.spectrum.d) + 1)

    def at(self, values: Array) -> Candidates:
        """The fits with these numbers of components, or with all that there are."""
        d, v, effects, rss = self.columns.spectrum
        counts = np.minimum(values, len(d))
        fitted = self._fitted(counts)
        rss = rss + column_norms(effects[:, None] - fitted) ** 2
        return self.columns.candidates(v @ (fitted / d[:, None]), rss, self._edf(counts))

    def _fitted(self, counts: Array) -> Array:
        """Each fit's ŷ, in the coordinates of the principal components."""
        effects = self.columns.spectrum.effects
        return effects[:, None] * (np.arange(len(effects))[:, None] < counts)

    def _edf(self, counts: Array) -> Array:
        return counts


@dataclass(frozen=True)
class PartialFamily(PrincipalFamily):
    """Least squares on the first m directions of partial least squares."""

    def _fitted(self, counts: Array) -> Array:
        return self._every_fit[:, counts]

    def _edf(self, counts: Array) -> Array:
        return np.full(len(counts), np.nan)  # ŷ is not linear in y

    @cached_property
    def _every_fit(self) -> Array:
        d, _, effects, _ = self.columns.spectrum
        rank, d = len(d), d / d.max(initial=0)
        fits = np.tile(effects[:, None], rank + 1)  # least squares, once no direction is left
        fits[:, 0] = 0
        weights, scores = np.zeros((2, rank, rank))
        for m in range(rank - 1):
            weights[m] = _orthonormal(d * (effects - fits[:, m]), weights[:m])
            scores[m] = _orthonormal(d * weights[m], scores[:m])
            if not scores[m].any():
                break
            fits[:, m + 1] = fits[:, m] + scores[m] * (scores[m] @ effects)
        return fits


def _orthonormal(vector: Array, earlier: Array) -> Array:
    """The unit vector along the part that is new; zero if nothing is."""
    for _ in range(4):  # a pass that removes most of the vector leaves rounding error behind
        before = np.linalg.norm(vector)
        vector = vector - (earlier @ vector) @ earlier
        if (after := np.linalg.norm(vector)) > 0.7 * before:
            return vector / after
    return np.zeros_like(vector)
