"""Regression on derived directions: principal components and partial least squares."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from esl_linear._linalg.family import Candidates, Family
from esl_linear._linalg.moments import column_norms
from esl_linear._linalg.standardized import Standardized
from esl_linear._types import Array

_UNORDERED = 1e-9  # singular values this close, in proportion, mix their directions by rounding
_EQUAL = 1e-13  # and these differ only by rounding
_SURVIVING = 0.7  # Gram–Schmidt is accurate once a pass keeps about 1/√2 of the length


@dataclass(frozen=True)
class PrincipalFamily(Family):
    """Least squares on the first m principal components."""

    columns: Standardized

    def grid(self, held_out: bool = False) -> Array:
        """0 to the rank."""
        return np.arange(len(self.columns.spectrum.d) + 1)

    def at(self, values: Array) -> Candidates:
        """The fits with these numbers of components, or with all that there are."""
        d, v, effects, rss = self.columns.spectrum
        counts = np.minimum(values, len(d))
        fitted = self._fitted(counts)
        rss = rss + column_norms(effects[:, None] - fitted) ** 2
        rss[rss <= self.columns.noise[-1] ** 2] = 0
        return self.columns.candidates(v @ (fitted / d[:, None]), rss, self._edf(counts))

    def tie(self, count: int) -> tuple[int, int] | None:
        """If ``count`` parts components of equal variance, the nearest counts that do not."""
        clean = np.append(_runs(self.columns.spectrum.d, _UNORDERED), self.grid()[-1])
        if count in clean or count > clean[-1]:
            return None
        return int(clean[clean < count][-1]), int(clean[clean > count][0])

    def _fitted(self, counts: Array) -> Array:
        """Each fit's ŷ, in the coordinates of the principal components."""
        effects = self.columns.spectrum.effects
        return effects[:, None] * (np.arange(len(effects))[:, None] < counts)

    def _edf(self, counts: Array) -> Array:
        return counts


@dataclass(frozen=True)
class PartialFamily(PrincipalFamily):
    """Least squares on the first m directions of partial least squares."""

    def tie(self, count: int) -> None:
        """None, since y picks the direction among components of equal variance."""

    def _fitted(self, counts: Array) -> Array:
        return self._every_fit[:, counts]

    def _edf(self, counts: Array) -> Array:
        return np.full(len(counts), np.nan)  # ŷ is not linear in y

    @cached_property
    def _every_fit(self) -> Array:
        # Components of equal variance act as one. Left apart, rounding would make them cost steps.
        d, _, effects, _ = self.columns.spectrum
        starts = _runs(d, _EQUAL)
        run = np.searchsorted(starts, np.arange(len(d)), side="right") - 1
        pooled = np.sqrt(np.bincount(run, effects**2))
        shares = effects / np.where(pooled > 0, pooled, 1)[run]
        fits = _krylov_fits(d[starts] / d.max(initial=0), pooled)
        return fits[run][:, np.minimum(self.grid(), len(starts))] * shares[:, None]


def _runs(d: Array, tolerance: float) -> Array:
    """Where each run of equal singular values starts."""
    return np.flatnonzero(d < np.append(np.inf, d[:-1]) * (1 - tolerance))


def _krylov_fits(d: Array, effects: Array) -> Array:
    """ŷ after 0, 1, … steps of Golub–Kahan bidiagonalisation of diag(d), as columns."""
    rank = len(d)
    fits = np.tile(effects[:, None], rank + 1)  # least squares, once no direction is left
    fits[:, 0] = 0
    directions, scores = np.zeros((2, rank, rank))
    for m in range(rank - 1):
        directions[m] = _orthonormal(d * (effects - fits[:, m]), directions[:m])
        scores[m] = _orthonormal(d * directions[m], scores[:m])
        if not scores[m].any():
            break
        fits[:, m + 1] = fits[:, m] + scores[m] * (scores[m] @ effects)
    return fits


def _orthonormal(vector: Array, earlier: Array) -> Array:
    """The unit vector along the part that is new; zero if nothing is."""
    for _ in range(4):  # a pass that removes most of the vector leaves rounding error behind
        before = np.linalg.norm(vector)
        vector = vector - (earlier @ vector) @ earlier
        if (after := np.linalg.norm(vector)) > _SURVIVING * before:
            return vector / after
    return np.zeros_like(vector)
