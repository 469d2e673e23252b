"""Which levels to fix at zero, so that the dummies of the others are a basis of D."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from esl_linear._absorption import solvers
from esl_linear._absorption.crossings import Crossings
from esl_linear._absorption.schur import Schur
from esl_linear._absorption.solvers import Cholesky, ConjugateGradients, is_small
from esl_linear._types import Array

# The share of a dummy's count that the others leave unexplained. One row in a hundred million
# leaves more than this, and rounding leaves less.
_SMALLEST_PIVOT = 1e-9
# A probe solved to the first figure comes back to within the second, unless S loses part of it.
_PROBE_TOLERANCE, _LOST = 1e-12, 1e-4
_FIRST_PROBES, _LATER_PROBES = 2, 32
# Dependences among three large factors that are sought one by one before settling for a bound.
_MOST_DEPENDENCES = 256


@dataclass(frozen=True)
class Basis:
    free: Array  # for each level outside the first factor, whether its dummy is in the basis
    parts: dict[int, Array]  # for each such factor, its levels' parts with the first
    is_exact: bool = True  # otherwise the free dummies may still be dependent
    solver: ConjugateGradients | None = None  # for the counts, if the search built one


def basis_of(crossings: Crossings) -> Basis:
    """For factors in falling order of size. The weights only choose among equal bases."""
    factors = range(1, len(crossings.totals))
    parts = {f: crossings.parts(0, f)[1] for f in factors}
    free = np.concatenate([np.empty(0, bool), *(_free(crossings, f, parts[f]) for f in factors)])
    if len(factors) < 2 or not free.any():
        return Basis(free, parts)
    schur = Schur(crossings.counts or crossings)
    return Basis(_pivoted(schur, free), parts) if is_small(schur) else _probed(schur, free, parts)


def lost_by(solver: Cholesky | ConjugateGradients, schur: Schur, draws: Array) -> Array:
    """A basis of what is lost of random effects x in solving Sx for x, in units of √total."""
    lengths = np.sqrt(schur.totals)[:, None]
    tolerances = _PROBE_TOLERANCE * np.linalg.norm(draws, axis=0)
    lost = draws - lengths * solver.solve(schur.times(draws / lengths), tolerances)
    directions, amounts, _ = linalg.svd(lost, full_matrices=False)
    return directions[:, amounts > _LOST * max(1, amounts[0])]


def _free(crossings: Crossings, f: int, with_first: Array) -> Array:
    """The levels of f that are not redundant through the parts that it forms with others.

    An earlier factor explains the sum of f's dummies in each of their connected parts. Take the
    parts with two such factors as nodes, and each level as an edge between its two parts: the
    levels of a spanning forest are redundant. Heavy levels go first, as the firmest anchors.
    """
    from scipy import sparse
    from scipy.sparse.csgraph import minimum_spanning_tree

    others = (crossings.parts(g, f)[1] for g in range(1, f))
    with_other = max(others, key=np.max, default=np.zeros_like(with_first))
    heaviest = np.argsort(-crossings.totals[f], kind="stable")
    starts, ends = with_first[heaviest], with_other[heaviest] + with_first.max() + 1
    nodes = int(ends.max()) + 1
    edges = np.unique(starts.astype(np.int64) * nodes + ends, return_index=True)[1]
    graph = sparse.csr_array((edges + 1.0, (starts[edges], ends[edges])), shape=(nodes, nodes))
    free = np.ones(len(heaviest), bool)
    free[heaviest[minimum_spanning_tree(graph).data.astype(int) - 1]] = False
    return free


def _pivoted(schur: Schur, free: Array) -> Array:
    """The free levels that a pivoted Cholesky factorisation keeps."""
    lengths = np.sqrt(schur.totals[free])
    scaled = schur.to_dense()[np.ix_(free, free)] / lengths / lengths[:, None]
    kept = np.zeros_like(free)
    if scaled.diagonal().max() > _SMALLEST_PIVOT:  # LAPACK accepts any positive first pivot
        _, pivots, rank, _ = linalg.lapack.dpstrf(scaled, tol=_SMALLEST_PIVOT)
        kept[np.flatnonzero(free)[pivots[:rank] - 1]] = True
    return kept


def _probed(schur: Schur, free: Array, parts: dict[int, Array]) -> Basis:
    """Fix a level for each direction that random probes lose, until they lose none."""
    rng = np.random.default_rng(0)
    two_large = sum(schur.crossings.sizes[2:]) <= solvers.MOST_DENSE_LEVELS
    found, probes = 0, _FIRST_PROBES
    while True:
        solver = ConjugateGradients(schur, free, parts)
        if found >= _MOST_DEPENDENCES and not two_large:
            return Basis(free, parts, False, solver)
        lost = lost_by(solver, schur, rng.normal(size=(schur.size, probes)) * free[:, None])
        count = lost.shape[1]
        if not count:
            return Basis(free, parts, True, solver)
        free = free.copy()
        free[linalg.qr(lost.T, mode="r", pivoting=True)[1][:count]] = False
        found, probes = found + count, _LATER_PROBES if count == probes else _FIRST_PROBES
