"""Regression on derived directions: principal components and partial least squares."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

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
    most: int | None = None  # the user's limit on the number of components

    def grid(self, held_out: bool = False) -> Array:
        """0 to the rank, or to the limit."""
        return np.arange(self.rank + 1)[: None if self.most is None else self.most + 1]

    @property
    def rank(self) -> int:
        """The number of components that there are."""
        return len(self.columns.spectrum.d)

    def components(self, count: int) -> tuple[Array, Array]:
        """The first loadings, as columns, and each component's share of the variance of X."""
        d, v = self.columns.spectrum[:2]
        first = v[:, :count]
        signs = np.sign(first[np.abs(first).argmax(axis=0), np.arange(count)])
        return first * signs, (d[:count] / np.linalg.norm(d)) ** 2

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
        clean = np.append(_runs(self.columns.spectrum.d, _UNORDERED), self.rank)
        if count in clean or count > clean[-1]:
            return None
        return int(clean[clean < count][-1]), int(clean[clean > count][0])

    def _fitted(self, counts: Array) -> Array:
        """Each fit's ŷ, in the coordinates of the principal components."""
        effects = self.columns.spectrum.effects
        return effects[:, None] * (np.arange(len(effects))[:, None] < counts)

    def _edf(self, counts: Array) -> Array:
        return counts


class _Steps(NamedTuple):
    """Columns for each step, in the coordinates of the principal components."""

    fits: Array  # ŷ after 0, 1, … steps
    directions: Array
    scores: Array  # of length 1, or 0 once no direction is left


@dataclass(frozen=True)
class PartialFamily(PrincipalFamily):
    """Least squares on the first m directions of partial least squares."""

    def components(self, count: int) -> tuple[Array, Array]:
        """The loadings Xᵀt / tᵀt of each score t. They are NaN once y has no more to give."""
        d, v = self.columns.spectrum[:2]
        loadings, shares = np.full((len(v), count), np.nan), np.zeros(count)
        found = np.flatnonzero(self._steps.scores[:, :count].any(axis=0))
        products = d[:, None] * self._steps.scores[:, found]
        lengths = (products * self._steps.directions[:, found]).sum(axis=0)
        loadings[:, found] = v @ products / lengths
        shares[found] = (column_norms(products) / np.linalg.norm(d)) ** 2
        return loadings, shares

    def tie(self, count: int) -> None:
        """None, since y picks the direction among components of equal variance."""

    def _fitted(self, counts: Array) -> Array:
        return self._steps.fits[:, counts]

    def _edf(self, counts: Array) -> Array:
        return np.full(len(counts), np.nan)  # ŷ is not linear in y

    @cached_property
    def _steps(self) -> _Steps:
        # Components of equal variance act as one. Left apart, rounding would make them cost steps.
        d, _, effects, _ = self.columns.spectrum
        starts = _runs(d, _EQUAL)
        run = np.searchsorted(starts, np.arange(len(d)), side="right") - 1
        pooled = np.sqrt(np.bincount(run, effects**2))
        shares = effects / np.where(pooled > 0, pooled, 1)[run]
        steps = _krylov(d[starts] / d.max(initial=0), pooled, int(self.grid()[-1]))
        return _Steps(*(part[run] * shares[:, None] for part in steps))


def _runs(d: Array, tolerance: float) -> Array:
    """Where each run of equal singular values starts."""
    return np.flatnonzero(d < np.append(np.inf, d[:-1]) * (1 - tolerance))


def _krylov(d: Array, effects: Array, count: int) -> _Steps:
    """``count`` steps of Golub–Kahan bidiagonalisation of diag(d)."""
    rank = len(d)
    fits = np.tile(effects[:, None], count + 1)  # least squares, once no direction is left
    fits[:, 0] = 0
    directions, scores = np.zeros((2, count, rank))
    for m in range(min(count, rank)):
        directions[m] = _orthonormal(d * (effects - fits[:, m]), directions[:m])
        scores[m] = _orthonormal(d * directions[m], scores[:m])
        if not scores[m].any() or m == rank - 1:
            break
        fits[:, m + 1] = fits[:, m] + scores[m] * (scores[m] @ effects)
    return _Steps(fits, directions.T, scores.T)


def _orthonormal(vector: Array, earlier: Array) -> Array:
    """The unit vector along the part that is new; zero if nothing is."""
    for _ in range(4):  # a pass that removes most of the vector leaves rounding error behind
        before = np.linalg.norm(vector)
        vector = vector - (earlier @ vector) @ earlier
        if (after := np.linalg.norm(vector)) > _SURVIVING * before:
            return vector / after
    return np.zeros_like(vector)
