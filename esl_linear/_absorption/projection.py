"""The projection on the dummies of several factors: effects, rank, null space and leverage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from esl_linear._absorption import solvers
from esl_linear._absorption.crossings import Crossings, Schur
from esl_linear._absorption.solvers import (
    Anchors,
    Cholesky,
    ConjugateGradients,
    dots,
    imprecise,
    is_small,
    solver_for,
)
from esl_linear._types import Array

# Which levels to fix at zero, so that the dummies of the others are a basis of D.

# The share of a dummy's count that the others leave unexplained. One row in a hundred million
# leaves more than this, and rounding leaves less.
_SMALLEST_PIVOT = 1e-9
# A probe solved to the first figure comes back to within the second, unless S loses part of it.
_PROBE_TOLERANCE, _LOST = 1e-12, 1e-5
_LOST_AGAIN = 0.5  # between none and all
_FIRST_PROBES, _LATER_PROBES = 2, 32
# Dependences among three large factors that are sought one by one before settling for a bound.
_MOST_DEPENDENCES = 128


@dataclass(frozen=True)
class Basis:
    free: Array  # for each level outside the first factor, whether its dummy is in the basis
    anchors: Anchors
    is_exact: bool = True  # otherwise the free dummies may still be dependent
    solver: ConjugateGradients | None = None  # for the counts, if the search built one


def basis_of(crossings: Crossings) -> Basis:
    """For factors in falling order of size. The weights only choose among equal bases."""
    anchors = Anchors(Schur(crossings))
    free = ~anchors.fixed
    if len(crossings.totals) < 3 or not free.any():
        return Basis(free, anchors)
    schur = Schur(crossings.counts or crossings)
    return (
        Basis(_pivoted(schur, free), anchors) if is_small(schur) else _probed(schur, free, anchors)
    )


def lost_by(
    solver: Cholesky | ConjugateGradients, schur: Schur, draws: Array, least: float = _LOST
) -> Array:
    """A basis of what is lost of the effects x in solving Sx for x, in units of √total."""
    lengths = np.sqrt(schur.totals)[:, None]
    tolerances = _PROBE_TOLERANCE * np.linalg.norm(draws, axis=0)
    lost = draws - lengths * solver.solve(schur.times(draws / lengths), tolerances)
    directions, amounts, _ = linalg.svd(lost, full_matrices=False)
    return directions[:, amounts > least]


def _pivoted(schur: Schur, free: Array) -> Array:
    """The free levels that a pivoted Cholesky factorisation keeps."""
    lengths = np.sqrt(schur.totals[free])
    scaled = schur.to_dense()[np.ix_(free, free)] / lengths / lengths[:, None]
    kept = np.zeros_like(free)
    if scaled.diagonal().max() > _SMALLEST_PIVOT:  # LAPACK accepts any positive first pivot
        _, pivots, rank, _ = linalg.lapack.dpstrf(scaled, tol=_SMALLEST_PIVOT)
        kept[np.flatnonzero(free)[pivots[:rank] - 1]] = True
    return kept


def _probed(schur: Schur, free: Array, anchors: Anchors) -> Basis:
    """Fix a level for each direction that random probes lose, until they lose none."""
    rng = np.random.default_rng(0)
    two_large = sum(schur.crossings.sizes[2:]) <= solvers.MOST_DENSE_LEVELS
    found, probes = 0, _FIRST_PROBES
    while True:
        solver = ConjugateGradients(schur, free, anchors)
        if found >= _MOST_DEPENDENCES and not two_large:
            return Basis(free, anchors, False, solver)
        lost = lost_by(solver, schur, rng.normal(size=(schur.size, probes)) * free[:, None])
        if lost.size:  # a null vector is lost again, whole, where a rounding error comes back
            lost = lost_by(solver, schur, lost, _LOST_AGAIN)
        count = lost.shape[1]
        if not count:
            return Basis(free, anchors, True, solver)
        free = free.copy()
        free[linalg.qr(lost.T, mode="r", pivoting=True)[1][:count]] = False
        found, probes = found + count, _LATER_PROBES if count == probes else _FIRST_PROBES


# Errors in the fitted values, as shares of the column's length. The second promises ten
# digits, with a margin since the error is estimated.
_AIM, _WORST = 1e-13, 3e-11
_CLOSE = 10 * _AIM  # a correction this small leaves nothing for another
_MOST_REFINEMENTS = 4
# A link with less than this share of the weight could hide an error from the residual.
_FAINT_LINK = 1e-8
_BLOCK_CELLS = 1 << 18  # rows by levels at a time, to stay in the cache


class Projection:
    """Solves DᵀWD a = DᵀWz. Every level must have a row.

    ``rank`` is that of D, or an upper bound on it unless ``rank_is_exact``.
    """

    def __init__(self, crossings: Crossings) -> None:
        self.crossings = crossings
        sizes = crossings.sizes
        self._order = sorted(range(len(sizes)), key=lambda f: -sizes[f])
        self._schur = Schur(crossings.select(self._order))
        self._basis = basis_of(self._schur.crossings)
        self.rank = max(sizes) + int(np.count_nonzero(self._basis.free))
        self.rank_is_exact = self._basis.is_exact
        self.has_leverage = is_small(self._schur)

    def __getstate__(self) -> dict[str, Any]:
        """Without the factorisations, which are rebuilt on use."""
        basis = Basis(self._basis.free, self._basis.anchors, self._basis.is_exact)
        state = {name: value for name, value in vars(self).items() if name != "_solver"}
        return state | {"_basis": basis}

    def solve(self, sums: Sequence[Array], scales: Array) -> list[Array]:
        """Each factor's effects (columns by levels), from ZᵀWD and the columns' lengths."""
        schur = self._schur
        first, *others = (sums[f].T for f in self._order)
        means = first / schur.first[:, None]
        effects = np.zeros((schur.size, len(scales)))
        if others and len(scales):
            units = np.where(scales > 0, scales, 1.0)  # so that no square overflows
            within = np.concatenate(others) - schur.sums_of_first(means)
            effects = self._refined(self._solver, schur, within / units) * units
            means -= schur.first_means(effects)
        return self._by_factor(means, effects)

    def null(self) -> list[Array]:
        """Two random solutions of Da = 0. Levels are estimable together if theirs sum to 0."""
        return self._null

    def leverage(self, codes: Sequence[Array]) -> Array:
        """dᵀ(DᵀWD)⁻d for each row d. Needs ``has_leverage``."""
        first = codes[self._order[0]]
        leverage = 1 / self._schur.first[first]
        if self._schur.size:
            order, step = np.argsort(first), max(1, _BLOCK_CELLS // self._schur.size)
            for start in range(0, len(order), step):
                rows = order[start : start + step]
                scores = self._scores([code[rows] for code in codes]).T
                leverage[rows] += dots(scores, scores)
        return leverage

    def hat(self, codes: Sequence[Array]) -> Array:
        """dᵢᵀ(DᵀWD)⁻dⱼ for each pair of rows. Needs ``has_leverage``."""
        first, scores = codes[self._order[0]], self._scores(codes)
        hat = scores @ scores.T
        share = 1 / self._schur.first[first]
        return np.add(hat, share, out=hat, where=first[:, None] == first)

    @cached_property
    def _solver(self) -> Cholesky | ConjugateGradients:
        schur, basis = self._schur, self._basis
        if basis.solver and schur.crossings.counts is None:
            return basis.solver
        solver = solver_for(schur, basis.free, basis.anchors)
        if basis.is_exact and _has_faint_link(schur.crossings):
            draws = np.random.default_rng(0).normal(size=(schur.size, 2)) * basis.free[:, None]
            if lost_by(solver, schur, draws).size:
                raise imprecise()
        return solver

    def _refined(self, solver: Cholesky | ConjugateGradients, schur: Schur, sums: Array) -> Array:
        """Solve for columns of length 1. The size of each correction measures the error."""
        # A singular system cannot be solved as far: rounding leaves its range.
        tolerances = np.full(sums.shape[1], _AIM / 10 if self.rank_is_exact else _AIM * 10)
        effects = solver.solve(sums, tolerances)
        for refinement in range(_MOST_REFINEMENTS):
            # Effects drift far along a chain of levels, and then Sx cancels. Wider floats, where
            # the machine has them, are slow, so they wait until a first correction proves large.
            wide = effects.astype(np.longdouble) if refinement else effects
            residual = (sums - schur.times(wide)).astype(float)
            correction = solver.solve(residual, tolerances)
            effects += correction
            error = np.sqrt(np.abs(dots(correction, residual)).max())
            if error <= _CLOSE:
                break
        if not error <= _WORST:
            raise imprecise()
        return effects

    @cached_property
    def _null(self) -> list[Array]:
        crossings, basis = self._schur.crossings, self._basis
        schur, rng = Schur(crossings.counts or crossings), np.random.default_rng(0)
        effects = rng.normal(size=(schur.size, 2))
        if len(schur.spans) == 1:
            effects = effects[basis.anchors.parts[1]]
        elif schur.spans:
            if basis.is_exact:
                effects[basis.free] = 0
            solver = basis.solver or solver_for(schur, basis.free, basis.anchors)
            length = np.sqrt(schur.totals.sum())
            effects -= length * self._refined(solver, schur, schur.times(effects) / length)
        return self._by_factor(-schur.first_means(effects), effects)

    def _by_factor(self, first: Array, others: Array) -> list[Array]:
        """Columns by levels, in the caller's order of the factors."""
        effects = [first, *(others[span] for span in self._schur.spans.values())]
        return [np.ascontiguousarray(effects[place].T) for place in np.argsort(self._order)]

    def _scores(self, codes: Sequence[Array]) -> Array:
        """The rows' other dummies, less their means in the first factor, made orthonormal."""
        schur, solver = self._schur, self._solver
        assert isinstance(solver, Cholesky)
        levels, places = np.unique(codes[self._order[0]], return_inverse=True)
        means = np.zeros((len(levels), solver.root.shape[1]))
        for f, span in schur.spans.items():
            means += schur.crossings.pair(0, f)[levels] @ solver.root[span]
        scores = (means / -schur.first[levels, None])[places]
        for f, span in schur.spans.items():
            scores += solver.root[span][codes[self._order[f]]]
        return scores


def rank_of(crossings: Crossings) -> int:
    """The rank of D, or the same bound as ``Projection.rank``."""
    return Projection(crossings).rank if crossings.totals else 0


def _has_faint_link(crossings: Crossings) -> bool:
    weights = (t if isinstance(t, np.ndarray) else t.data for t in crossings.pairs.values())
    lightest = min((np.min(w, where=w > 0, initial=np.inf) for w in weights), default=np.inf)
    return bool(lightest < _FAINT_LINK * crossings.totals[0].sum())
