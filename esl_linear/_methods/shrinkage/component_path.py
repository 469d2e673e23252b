"""Regression on derived directions: principal components and partial least squares."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from esl_linear._linalg.family import Candidates, Family
from esl_linear._linalg.moments import column_norms
from esl_linear._methods.shrinkage.standardized import Standardized
from esl_linear._types import Array

_NEARLY_TIED = (
    1e-9  # rounding mixes the directions of singular values that are relatively this close
)
_TIED = 1e-13  # singular values this close differ only by rounding
_SURVIVING = 0.7  # Gram–Schmidt is accurate once a pass keeps about 1/√2 of the length


@dataclass(frozen=True)
class PrincipalFamily(Family):
    """Least squares on the first m principal components."""

    columns: Standardized
    most: int | None = None  # the user's limit on the number of components

    def grid(self, held_out: bool = False) -> Array:
        """Return the numbers of components from 0 to the rank, or to the user's limit."""
        return np.arange(self.rank + 1)[: None if self.most is None else self.most + 1]

    @property
    def rank(self) -> int:
        """The number of components that there are."""
        return len(self.columns.spectrum.d)

    def components(self, count: int) -> tuple[Array, Array]:
        """The first loadings, as columns, and each component's share of the variance of X."""
        d = self.columns.spectrum.d
        v = self.columns.directions
        first = v[:, :count]
        signs = np.sign(first[np.abs(first).argmax(axis=0), np.arange(count)])
        return first * signs, (d[:count] / np.linalg.norm(d)) ** 2

    def at(self, values: Array) -> Candidates:
        """The fits with these numbers of components, or with all that there are."""
        d, effects, rss, *_ = self.columns.spectrum
        counts = np.minimum(values, len(d))
        fitted = self._fitted_values(counts)
        rss = rss + column_norms(effects[:, None] - fitted) ** 2
        rss[rss <= self.columns.noise[-1] ** 2] = 0
        return self.columns.candidates(fitted / d[:, None], rss, self._edf(counts))

    def tie(self, count: int) -> tuple[int, int] | None:
        """Return the nearest counts below and above ``count`` that split no tie, if it does.

        A tie is a run of components with equal variance. The result is None if ``count`` splits
        none.
        """
        clean = np.append(_starts_of_ties(self.columns.spectrum.d, _NEARLY_TIED), self.rank)
        if count in clean or count > clean[-1]:
            return None
        return int(clean[clean < count][-1]), int(clean[clean > count][0])

    def _fitted_values(self, counts: Array) -> Array:
        """Return ŷ for each number of components, as columns in the basis of the components."""
        effects = self.columns.spectrum.effects
        return effects[:, None] * (np.arange(len(effects))[:, None] < counts)

    def _edf(self, counts: Array) -> Array:
        """Return the effective degrees of freedom of each fit: one for each component."""
        return counts


class _PlsSteps(NamedTuple):
    """The steps of partial least squares, as columns in the basis of the principal components."""

    fits: Array  # ŷ after 0, 1, … steps
    directions: Array
    scores: Array  # of length 1, or 0 once no direction is left


@dataclass(frozen=True)
class PartialFamily(PrincipalFamily):
    """Least squares on the first m directions of partial least squares."""

    def components(self, count: int) -> tuple[Array, Array]:
        """Return the loadings Xᵀt / tᵀt of each score t, and its share of the variance of X.

        The loadings are NaN for steps after the fit has reached least squares.
        """
        d = self.columns.spectrum.d
        v = self.columns.directions
        loadings = np.full((len(v), count), np.nan)
        shares = np.zeros(count)
        found = np.flatnonzero(self._steps.scores[:, :count].any(axis=0))
        products = d[:, None] * self._steps.scores[:, found]
        lengths = (products * self._steps.directions[:, found]).sum(axis=0)
        loadings[:, found] = v @ products / lengths
        shares[found] = (column_norms(products) / np.linalg.norm(d)) ** 2
        return loadings, shares

    def tie(self, count: int) -> None:
        """None, since y picks the direction among components of equal variance."""

    def _fitted_values(self, counts: Array) -> Array:
        """Return ŷ after each number of steps, as columns in the basis of the components."""
        return self._steps.fits[:, counts]

    def _edf(self, counts: Array) -> Array:
        """Return NaN for each fit: ŷ is not linear in y, so it has no hat matrix."""
        return np.full(len(counts), np.nan)

    @cached_property
    def _steps(self) -> _PlsSteps:
        """The fits, directions and scores of every step up to the last on the path."""
        # Components of equal variance act as one. Left apart, rounding would make them cost steps.
        d, effects, *_ = self.columns.spectrum
        starts = _starts_of_ties(d, _TIED)
        run = np.searchsorted(starts, np.arange(len(d)), side="right") - 1
        pooled = np.sqrt(np.bincount(run, effects**2))
        shares = effects / np.where(pooled > 0, pooled, 1)[run]
        steps = _pls_steps(d[starts] / d.max(initial=0), pooled, int(self.grid()[-1]))
        return _PlsSteps(*(part[run] * shares[:, None] for part in steps))


def _starts_of_ties(d: Array, tolerance: float) -> Array:
    """Return where each run of singular values starts that are equal to within ``tolerance``."""
    return np.flatnonzero(d < np.append(np.inf, d[:-1]) * (1 - tolerance))


def _pls_steps(d: Array, effects: Array, count: int) -> _PlsSteps:
    """Return ``count`` steps of partial least squares, for X = diag(d) and y = ``effects``.

    This is Golub–Kahan bidiagonalisation, whose directions span the Krylov space of XᵀX and Xᵀy.
    """
    rank = len(d)
    fits = np.tile(effects[:, None], count + 1)  # least squares, once no direction is left
    fits[:, 0] = 0
    directions, scores = np.zeros((2, count, rank))
    for m in range(min(count, rank)):
        directions[m] = _orthonormalize(d * (effects - fits[:, m]), directions[:m])
        scores[m] = _orthonormalize(d * directions[m], scores[:m])
        if not scores[m].any() or m == rank - 1:
            break
        fits[:, m + 1] = fits[:, m] + scores[m] * (scores[m] @ effects)
    return _PlsSteps(fits, directions.T, scores.T)


def _orthonormalize(vector: Array, earlier: Array) -> Array:
    """Return the unit vector along the part of ``vector`` orthogonal to the rows of ``earlier``.

    It is zero if there is no such part.
    """
    for _ in range(4):  # a pass that removes most of the vector leaves rounding error behind
        before = np.linalg.norm(vector)
        vector = vector - (earlier @ vector) @ earlier
        if (after := np.linalg.norm(vector)) > _SURVIVING * before:
            return vector / after
    return np.zeros_like(vector)
