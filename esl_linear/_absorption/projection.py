"""The projection on the dummies of several factors: effects, rank, null space and leverage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from esl_linear._absorption import solvers
from esl_linear._absorption.crossings import Crossings, Schur
from esl_linear._absorption.solvers import (
    Anchors,
    Cholesky,
    ConjugateGradients,
    column_dots,
    is_small,
    precision_error,
    solver_for,
)
from esl_linear._types import Array

# The share of a dummy's count that the others leave unexplained. One row in a hundred million
# leaves more than this, and rounding leaves less.
_SMALLEST_PIVOT = 1e-9
# A probe solved to the first figure comes back to within the second, unless S loses part of it.
_PROBE_TOLERANCE = 1e-12
_LOST = 1e-5
_LOST_AGAIN = 0.5  # between none and all
_FIRST_PROBES = 2
_LATER_PROBES = 32
# Dependences among three large factors that are sought one by one before settling for a bound.
_MOST_DEPENDENCES = 128


@dataclass(frozen=True)
class Basis:
    """The levels whose dummies are linearly independent and span all the others."""

    free: Array  # for each level outside the first factor, whether its dummy is in the basis
    anchors: Anchors
    is_exact: bool = True  # otherwise the free dummies may still be dependent
    solver: ConjugateGradients | None = None  # for the counts, if the search built one


def basis_of(crossings: Crossings) -> Basis:
    """Return a basis of the dummies, for factors in falling order of size.

    The weights only choose among equally valid bases.
    """
    anchors = Anchors(Schur(crossings))
    free = ~anchors.fixed
    if len(crossings.totals) < 3 or not free.any():
        return Basis(free, anchors)
    schur = Schur(crossings.counts or crossings)
    return (
        Basis(_independent_levels(schur, free), anchors)
        if is_small(schur)
        else _basis_by_probing(schur, free, anchors)
    )


def unrecovered_directions(
    solver: Cholesky | ConjugateGradients, schur: Schur, draws: Array, least: float = _LOST
) -> Array:
    """Return orthonormal columns for the part of random effects x that solving Sx fails to recover.

    Those lie in or near the null space of S. Each effect is scaled by the root of its level's
    weight, and parts shorter than ``least`` are ignored.
    """
    lengths = np.sqrt(schur.totals)[:, None]
    tolerances = _PROBE_TOLERANCE * np.linalg.norm(draws, axis=0)
    lost = draws - lengths * solver.solve(schur.times(draws / lengths), tolerances)
    directions, amounts, _ = linalg.svd(lost, full_matrices=False)
    return directions[:, amounts > least]


def _independent_levels(schur: Schur, free: Array) -> Array:
    """Return a mask of the ``free`` levels that a pivoted Cholesky factorisation keeps."""
    lengths = np.sqrt(schur.totals[free])
    scaled = schur.to_dense()[np.ix_(free, free)] / lengths / lengths[:, None]
    kept = np.zeros_like(free)
    if scaled.diagonal().max() > _SMALLEST_PIVOT:  # LAPACK accepts any positive first pivot
        _, pivots, rank, _ = linalg.lapack.dpstrf(scaled, tol=_SMALLEST_PIVOT)
        kept[np.flatnonzero(free)[pivots[:rank] - 1]] = True
    return kept


def _basis_by_probing(schur: Schur, free: Array, anchors: Anchors) -> Basis:
    """Return a basis of the levels, if their normal equations S are too large to factorise.

    Random probes reveal null vectors. One level is fixed at 0 for each, until no more are found.
    """
    rng = np.random.default_rng(0)
    two_large = sum(schur.crossings.sizes[2:]) <= solvers.MOST_DENSE_LEVELS
    found = 0
    probes = _FIRST_PROBES
    while True:
        solver = ConjugateGradients(schur, free, anchors)
        if found >= _MOST_DEPENDENCES and not two_large:
            return Basis(free, anchors, False, solver)
        lost = unrecovered_directions(
            solver, schur, rng.normal(size=(schur.size, probes)) * free[:, None]
        )
        if lost.size:  # a null vector is lost again, whole, where a rounding error comes back
            lost = unrecovered_directions(solver, schur, lost, _LOST_AGAIN)
        count = lost.shape[1]
        if not count:
            return Basis(free, anchors, True, solver)
        free = free.copy()
        free[linalg.qr(lost.T, mode="r", pivoting=True)[1][:count]] = False
        found = found + count
        probes = _LATER_PROBES if count == probes else _FIRST_PROBES


# Errors in the fitted values, as shares of the column's length. The second promises ten
# digits, with a margin since the error is estimated.
_TARGET_ERROR = 1e-13
_LARGEST_ERROR = 3e-11
_FINAL_CORRECTION = 10 * _TARGET_ERROR  # a correction this small leaves nothing for another
_MOST_REFINEMENTS = 4
# A link with less than this share of the weight could hide an error from the residual.
_FAINT_LINK = 1e-8
_BLOCK_CELLS = 1 << 18  # rows by levels at a time, to stay in the cache


class Projection:
    """Least squares on the dummies D: it solves DᵀWD a = DᵀWz. Every level must have a row.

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

    def __getstate__(self) -> dict[str, object]:
        """Return the state to pickle, without the factorisations, which are rebuilt on use."""
        basis = Basis(self._basis.free, self._basis.anchors, self._basis.is_exact)
        state = {name: value for name, value in vars(self).items() if name != "_solver"}
        return state | {"_basis": basis}

    def solve(self, sums: Sequence[Array], scales: Array) -> list[Array]:
        """Return each factor's effects on some columns Z, as columns by levels.

        ``sums`` holds ZᵀWD for each factor. ``scales`` holds the columns' lengths, which set the
        accuracy.
        """
        schur = self._schur
        first, *others = (sums[f].T for f in self._order)
        means = first / schur.first[:, None]
        effects = np.zeros((schur.size, len(scales)))
        if others and len(scales):
            units = np.where(scales > 0, scales, 1.0)  # so that no square overflows
            within = np.concatenate(others) - schur.sums_of_first(means)
            effects = self._solve_and_refine(self._solver, schur, within / units) * units
            means -= schur.first_means(effects)
        return self._by_factor(means, effects)

    def null(self) -> list[Array]:
        """Return two random solutions of Da = 0, split by factor.

        A combination of effects is estimable only if it is 0 on these.
        """
        return self._null

    def leverage(self, codes: Sequence[Array]) -> Array:
        """Return dᵀ(DᵀWD)⁻d for the dummies d of each row. This needs ``has_leverage``."""
        first = codes[self._order[0]]
        leverage = 1 / self._schur.first[first]
        if self._schur.size:
            order = np.argsort(first)
            step = max(1, _BLOCK_CELLS // self._schur.size)
            for start in range(0, len(order), step):
                rows = order[start : start + step]
                scores = self._orthonormal_rows([code[rows] for code in codes]).T
                leverage[rows] += column_dots(scores, scores)
        return leverage

    def hat(self, codes: Sequence[Array]) -> Array:
        """Return dᵢᵀ(DᵀWD)⁻dⱼ for each pair of rows. This needs ``has_leverage``."""
        first = codes[self._order[0]]
        scores = self._orthonormal_rows(codes)
        hat = scores @ scores.T
        share = 1 / self._schur.first[first]
        return np.add(hat, share, out=hat, where=first[:, None] == first)

    @cached_property
    def _solver(self) -> Cholesky | ConjugateGradients:
        """The solver for the effects of all the factors but the first, built on first use.

        Their normal equations, once the first factor is eliminated, have the matrix S (a Schur
        complement). If two levels share only a tiny part of the weight, the solver is tried on
        random effects, and an error is raised unless it recovers them.
        """
        schur = self._schur
        basis = self._basis
        if basis.solver and schur.crossings.counts is None:
            return basis.solver
        solver = solver_for(schur, basis.free, basis.anchors)
        if basis.is_exact and _has_faint_link(schur.crossings):
            draws = np.random.default_rng(0).normal(size=(schur.size, 2)) * basis.free[:, None]
            if unrecovered_directions(solver, schur, draws).size:
                raise precision_error()
        return solver

    def _solve_and_refine(
        self, solver: Cholesky | ConjugateGradients, schur: Schur, sums: Array
    ) -> Array:
        """Return the effects x that solve the normal equations Sx = ``sums``, refined by iteration.

        The columns must be scaled to length 1. The size of each correction measures the error, and
        this raises if that stays too large.
        """
        # A singular system cannot be solved as far: rounding leaves its range.
        tolerances = np.full(
            sums.shape[1], _TARGET_ERROR / 10 if self.rank_is_exact else _TARGET_ERROR * 10
        )
        effects = solver.solve(sums, tolerances)
        for refinement in range(_MOST_REFINEMENTS):
            # Effects drift far along a chain of levels, and then Sx cancels. Wider floats, where
            # the machine has them, are slow, so they wait until a first correction proves large.
            wide = effects.astype(np.longdouble) if refinement else effects
            residual = (sums - schur.times(wide)).astype(float)
            correction = solver.solve(residual, tolerances)
            effects += correction
            error = np.sqrt(np.abs(column_dots(correction, residual)).max())
            if error <= _FINAL_CORRECTION:
                break
        if not error <= _LARGEST_ERROR:
            raise precision_error()
        return effects

    @cached_property
    def _null(self) -> list[Array]:
        """For each factor, two random changes in its effects that together change no fitted value.

        This is the cached value of ``null``.
        """
        crossings = self._schur.crossings
        basis = self._basis
        schur = Schur(crossings.counts or crossings)
        rng = np.random.default_rng(0)
        effects = rng.normal(size=(schur.size, 2))
        if len(schur.spans) == 1:
            effects = effects[basis.anchors.parts[1]]
        elif schur.spans:
            if basis.is_exact:
                effects[basis.free] = 0
            solver = basis.solver or solver_for(schur, basis.free, basis.anchors)
            length = np.sqrt(schur.totals.sum())
            effects -= length * self._solve_and_refine(solver, schur, schur.times(effects) / length)
        return self._by_factor(-schur.first_means(effects), effects)

    def _by_factor(self, first: Array, others: Array) -> list[Array]:
        """Return each factor's effects as columns by levels, in the caller's order of factors."""
        effects = [first, *(others[span] for span in self._schur.spans.values())]
        return [np.ascontiguousarray(effects[place].T) for place in np.argsort(self._order)]

    def _orthonormal_rows(self, codes: Sequence[Array]) -> Array:
        """Return these rows of an orthonormal basis for the dummies of the later factors.

        Their means within the first factor are taken out first.
        """
        schur = self._schur
        solver = self._solver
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
    """Return the rank of the dummies, or the same upper bound as ``Projection.rank``."""
    return Projection(crossings).rank if crossings.totals else 0


def _has_faint_link(crossings: Crossings) -> bool:
    """Return whether some pair of levels shares only a tiny part of the total weight."""
    weights = (t if isinstance(t, np.ndarray) else t.data for t in crossings.pairs.values())
    lightest = min((np.min(w, where=w > 0, initial=np.inf) for w in weights), default=np.inf)
    return bool(lightest < _FAINT_LINK * crossings.totals[0].sum())
