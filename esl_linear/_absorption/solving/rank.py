"""Which levels to fix at zero, so that the dummies of the others are a basis of D."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from esl_linear._absorption.solving import solvers
from esl_linear._absorption.solving.anchors import Anchors
from esl_linear._absorption.solving.crossings import Crossings
from esl_linear._absorption.solving.schur import Schur
from esl_linear._absorption.solving.solvers import Cholesky, ConjugateGradients, is_small
from esl_linear._types import Array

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
