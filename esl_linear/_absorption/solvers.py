"""Solve the normal equations of absorbed factors: by dense Cholesky, or by conjugate gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from esl_linear._absorption.crossings import Schur, Table
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# Approximate inverses of one factor's block of S, which is the Laplacian of a graph of levels.

Operator: TypeAlias = Callable[[Array], Array]

# Limits on a sparse factor's entries, and on the operations to find it: a second or so.
_MOST_ENTRIES, _MOST_OPERATIONS = 2e7, 4e9
_DAMPING = 2 / 3  # Jacobi steps on a Laplacian converge with any share below 1
_STRETCH = 1.5  # a correction that is constant within groups falls short


def ratio(above: Array, below: Array, where: Array) -> Array:
    """The quotient, and 0 elsewhere."""
    return np.divide(above, below, out=np.zeros_like(above), where=where)


def diagonal_inverse(diagonal: Array, parts: Array) -> Operator:
    """The inverse of the diagonal, which is zero for a level alone in its connected part."""
    is_linked = (np.bincount(parts)[parts] > 1) & (diagonal > 0)
    inverse = ratio(np.ones(len(parts)), diagonal, is_linked)[:, None]
    return lambda residual: inverse * residual


def sparse_inverse(block: Table, parts: Array) -> Operator:
    """With the best-linked level of each part fixed. Raises LinAlgError if that is singular."""
    firmest = np.argsort(-block.diagonal())
    levels = np.sort(np.delete(firmest, np.unique(parts[firmest], return_index=True)[1]))
    of_free = _multigrid(block[levels][:, levels])

    def inverse(residual: Array) -> Array:
        solution = np.zeros(residual.shape)
        solution[levels] = of_free(residual[levels])
        return solution

    return inverse


def _multigrid(block: Table) -> Operator:
    """Exact if the factor has little fill. Otherwise Jacobi steps around a solve for groups."""
    diagonal = block.diagonal()[:, None]
    if not (diagonal > 0).all():
        raise np.linalg.LinAlgError
    if block.nnz == len(diagonal):
        return lambda residual: residual / diagonal
    if _has_little_fill(block):
        return _factorised(block)
    members, jacobi = _groups(block), _DAMPING / diagonal
    transposed = members.T.tocsr()
    of_groups = _multigrid(transposed @ block @ members)

    def inverse(residual: Array) -> Array:
        solution = jacobi * residual
        solution += members @ (_STRETCH * of_groups(transposed @ (residual - block @ solution)))
        solution += jacobi * (residual - block @ solution)
        return solution

    return inverse


def _factorised(block: Table) -> Operator:
    from scipy.sparse.linalg import splu

    symmetric = {"SymmetricMode": True}
    try:
        return splu(block.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=symmetric).solve
    except RuntimeError as error:
        raise np.linalg.LinAlgError from error


def _has_little_fill(block: Table) -> bool:
    """Judged by the envelope in Cuthill–McKee order, on which minimum degree improves."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    place = np.argsort(reverse_cuthill_mckee(block, symmetric_mode=True))
    widths = (place - np.minimum.reduceat(place[block.indices], block.indptr[:-1])).astype(float)
    return bool(widths.sum() <= _MOST_ENTRIES and widths @ widths <= _MOST_OPERATIONS)


def _groups(block: Table) -> Table:
    """Dummies of the groups that form when each level joins its strongest neighbour."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    size = block.shape[0]
    rows, columns = np.repeat(np.arange(size), np.diff(block.indptr)), block.indices
    # Ties are broken at random, or a chain of equal links would become one group.
    scales = np.random.default_rng(0).uniform(1, 1.2, size) / np.sqrt(block.diagonal())
    strengths = np.abs(block.data) * scales[rows] * scales[columns] * (rows != columns)
    chosen = strengths == np.maximum.reduceat(strengths, block.indptr[:-1])[rows]
    links = sparse.csr_array((np.ones(chosen.sum()), (rows[chosen], columns[chosen])), block.shape)
    groups = connected_components(links, directed=False)[1]
    return sparse.csr_array((np.ones(size), (np.arange(size), groups)))


# The levels that connected parts make redundant, found without arithmetic.


class Anchors:
    """Levels to fix at zero, outside the first factor.

    An earlier factor explains the sum of f's dummies in each of their connected parts. Take f's
    parts with the first factor and with one other as nodes, and each level as an edge between its
    two parts: the levels of a spanning forest are redundant. Heavy levels are the firmest.
    """

    def __init__(self, schur: Schur) -> None:
        self.spans, crossings = schur.spans, schur.crossings
        self.parts = {f: crossings.parts(0, f)[1] for f in self.spans}
        self.fixed = np.zeros(schur.size, bool)
        # For f: the other factor, and the parts of its levels and of f's.
        self._others: dict[int, tuple[int, Array, Array]] = {}
        for f, span in self.spans.items():
            others = ((g, *crossings.parts(g, f)) for g in range(1, f))
            alone = (f, np.empty(0, int), np.zeros_like(self.parts[f]))
            self._others[f] = max(others, key=lambda other: other[2].max(), default=alone)
            self.fixed[span][self._forest(f, crossings.totals[f])] = True

    def around(self, inverse: Operator, free: Array) -> Operator:
        """From a preconditioner for all levels, one as good for the free levels.

        Merely leaving out the anchors would make one tiny eigenvalue of each. So their residuals
        are restored, and the result moves along the null vectors until it is zero at them.
        """
        from scipy import sparse
        from scipy.sparse.linalg import splu

        null = sparse.hstack([self._null(f) for f in self.spans], format="csr")
        transposed, fixed = null.T, np.flatnonzero(self.fixed)
        at_anchors = splu(null[fixed].tocsc())

        def anchored(residual: Array) -> Array:
            whole = residual.copy()
            whole[fixed] = -at_anchors.solve(transposed @ residual, "T")
            solution = inverse(whole)
            solution -= null @ at_anchors.solve(solution[fixed])
            return solution * free[:, None]

        return anchored

    def _edges(self, f: int) -> tuple[Array, Array, int]:
        """The two nodes of each level, and the number of nodes."""
        ends = self._others[f][2] + self.parts[f].max() + 1
        return self.parts[f], ends, int(ends.max()) + 1

    def _forest(self, f: int, totals: Array) -> Array:
        from scipy import sparse
        from scipy.sparse.csgraph import minimum_spanning_tree

        starts, ends, nodes = self._edges(f)
        heaviest = np.argsort(-totals, kind="stable")
        places = np.unique((starts.astype(np.int64) * nodes + ends)[heaviest], return_index=True)[1]
        edges = (starts[heaviest[places]].astype(np.int32), ends[heaviest[places]].astype(np.int32))
        graph = sparse.csr_array((places + 1.0, edges), shape=(nodes, nodes))
        return heaviest[minimum_spanning_tree(graph).data.astype(int) - 1]

    def _null(self, f: int) -> Table:
        """A null vector of S for each node, but for the last of each tree, which is redundant."""
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        starts, ends, nodes = self._edges(f)
        g, of_other, _ = self._others[f]
        own = self.spans[f].start + np.arange(len(starts))
        rows = np.concatenate([own, own, self.spans[g].start + np.arange(len(of_other))])
        columns = np.concatenate([starts, ends, of_other + starts.max() + 1])
        signs = np.repeat([1.0, -1.0], [2 * len(own), len(of_other)])
        null = sparse.csc_array((signs, (rows, columns)), shape=(len(self.fixed), nodes))
        graph = sparse.csr_array((np.ones(len(own)), (starts, ends)), shape=(nodes, nodes))
        trees = connected_components(graph, directed=False)[1]
        last = nodes - 1 - np.unique(trees[::-1], return_index=True)[1]
        return null[:, np.delete(np.arange(nodes), last)]


# Two ways to solve Sx = b with some levels fixed at zero: dense Cholesky, conjugate gradients.

# With this many levels outside the largest factor, S takes 32 MB and a tenth of a second.
MOST_DENSE_LEVELS = 2_000
# A well-connected panel gains five digits in so many steps, and needs no factorisation.
_TRIAL_STEPS, _TRIAL_GAIN = 12, 1e-5
# Exact arithmetic would end within one step for each level; rounding delays that.
_STEPS_PER_LEVEL, _MOST_STEPS = 10, 20_000


def imprecise() -> EslLinearError:
    return EslLinearError(
        "The fixed effects cannot be solved to ten digits: some groups of their levels are "
        "joined only by a tiny share of the rows or of their weight. Absorb fewer factors, or "
        "drop any rows whose weights are next to zero."
    )


class Cholesky:
    """Holds a root of the inverse: S⁻ = root @ root.T."""

    def __init__(self, schur: Schur, free: Array) -> None:
        self.root = np.zeros((schur.size, np.count_nonzero(free)))
        if free.any():
            lengths = np.sqrt(schur.totals[free])
            scaled = schur.to_dense()[np.ix_(free, free)] / lengths / lengths[:, None]
            upper, failed = lapack.dpotrf(scaled)
            if failed:
                raise imprecise()
            self.root[free] = lapack.dtrtri(upper)[0] / lengths[:, None]

    def solve(self, sums: Array, tolerances: Array) -> Array:
        return self.root @ (self.root.T @ sums)


class ConjugateGradients:
    """Each factor's own block preconditions it: by its diagonal, or else as a sparse matrix."""

    def __init__(self, schur: Schur, free: Array, anchors: Anchors) -> None:
        self.free = free[:, None]
        self.times: Operator = schur.times
        blocks = [(span, anchors.parts[f]) for f, span in schur.spans.items()]
        inverses = [(at, diagonal_inverse(schur.diagonal[at], parts)) for at, parts in blocks]
        self._precondition = anchors.around(_by_block(inverses), free)
        if self._is_quick(schur) or not schur.can_be_formed():
            return
        matrix = schur.to_sparse()
        try:
            inverses = [(at, sparse_inverse(matrix[at, at], parts)) for at, parts in blocks]
        except np.linalg.LinAlgError:
            raise imprecise() from None
        self.times, self._precondition = matrix.dot, anchors.around(_by_block(inverses), free)

    def solve(self, sums: Array, tolerances: Array) -> Array:
        steps = min(_STEPS_PER_LEVEL * (len(sums) + 10), _MOST_STEPS)
        solution, converged = self._iterate(sums, tolerances, steps)
        if not converged:
            raise imprecise()
        return solution

    def _is_quick(self, schur: Schur) -> bool:
        draws = np.random.default_rng(0).normal(size=(schur.size, 1))
        sums = self.times(draws * self.free / np.sqrt(schur.totals)[:, None]) * self.free
        length = np.sqrt(dots(sums, self._precondition(sums)))
        return self._iterate(sums, _TRIAL_GAIN * length, _TRIAL_STEPS)[1]

    def _iterate(self, sums: Array, tolerances: Array, steps: int) -> tuple[Array, bool]:
        """All columns at once; one that has converged takes steps of zero."""
        solution, residual = np.zeros(sums.shape), np.ascontiguousarray(sums * self.free)
        direction = self._precondition(residual)
        error = dots(residual, direction)
        with progress("Absorbing fixed effects", unit="steps") as bar:
            for _ in range(steps):
                active = error > tolerances**2
                if not active.any():
                    break
                image = self.times(direction)
                image *= self.free
                curvature = dots(direction, image)
                if not (curvature[active] > 0).all():
                    break
                step = ratio(error, curvature, active)
                solution += step * direction
                residual -= step * image
                descent = self._precondition(residual)
                error, previous = dots(residual, descent), error
                direction *= ratio(error, previous, active)
                direction += descent
                bar.update()
        return solution, bool((error <= tolerances**2).all())


def solver_for(schur: Schur, free: Array, anchors: Anchors) -> Cholesky | ConjugateGradients:
    return Cholesky(schur, free) if is_small(schur) else ConjugateGradients(schur, free, anchors)


def _by_block(inverses: list[tuple[slice, Operator]]) -> Operator:
    return lambda residual: np.concatenate([inverse(residual[at]) for at, inverse in inverses])


def is_small(schur: Schur) -> bool:
    return schur.size <= MOST_DENSE_LEVELS


def dots(left: Array, right: Array) -> Array:
    """The inner product of each pair of columns."""
    return np.einsum("ij,ij->j", left, right)
