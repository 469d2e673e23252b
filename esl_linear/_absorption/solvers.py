"""Solve the normal equations of absorbed factors: by dense Cholesky, or by conjugate gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import lapack

from esl_linear._absorption.crossings import Schur, Table
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

Operator: TypeAlias = Callable[[Array], Array]

_MOST_ENTRIES = 2e7  # of a sparse factorisation
_MOST_OPERATIONS = 4e9  # to find it, which takes a second or so
_DAMPING = 2 / 3  # Jacobi steps on a Laplacian converge with any share below 1
_OVERCORRECTION = 1.5  # a correction that is constant within groups falls short


def divide_where(above: Array, below: Array, where: Array) -> Array:
    """Return above / below where the mask is true, and 0 elsewhere."""
    return np.divide(above, below, out=np.zeros_like(above), where=where)


def diagonal_inverse(diagonal: Array, parts: Array) -> Operator:
    """Return a function that divides by the diagonal: Jacobi's preconditioner.

    It gives 0 for a level that is alone in its connected part.
    """
    is_linked = (np.bincount(parts)[parts] > 1) & (diagonal > 0)
    inverse = divide_where(np.ones(len(parts)), diagonal, is_linked)[:, None]
    return lambda residual: inverse * residual


def sparse_inverse(block: Table, parts: Array) -> Operator:
    """Return a function that approximately solves one factor's block of S.

    The block is a graph's Laplacian, so the best-linked level of each connected part is fixed at 0.
    This raises LinAlgError if the rest is still singular.
    """
    firmest = np.argsort(-block.diagonal())
    levels = np.sort(np.delete(firmest, np.unique(parts[firmest], return_index=True)[1]))
    of_free = _multigrid(block[levels][:, levels])

    def inverse(residual: Array) -> Array:
        solution = np.zeros(residual.shape)
        solution[levels] = of_free(residual[levels])
        return solution

    return inverse


def _multigrid(block: Table) -> Operator:
    """Return a function that approximately solves a sparse positive definite system.

    It is exact if a direct factorisation is cheap. Otherwise it is a cycle of aggregation
    multigrid: a Jacobi step, a solution for groups of neighbours, and another Jacobi step.
    """
    diagonal = block.diagonal()[:, None]
    if not (diagonal > 0).all():
        raise np.linalg.LinAlgError
    if block.nnz == len(diagonal):
        return lambda residual: residual / diagonal
    if _has_little_fill(block):
        return _direct_inverse(block)
    members = _neighbour_groups(block)
    jacobi = _DAMPING / diagonal
    transposed = members.T.tocsr()
    of_groups = _multigrid(transposed @ block @ members)

    def inverse(residual: Array) -> Array:
        solution = jacobi * residual
        solution += members @ (
            _OVERCORRECTION * of_groups(transposed @ (residual - block @ solution))
        )
        solution += jacobi * (residual - block @ solution)
        return solution

    return inverse


def _direct_inverse(block: Table) -> Operator:
    """Return a function that solves the system exactly, by sparse LU factorisation."""
    from scipy.sparse.linalg import splu

    symmetric = {"SymmetricMode": True}
    try:
        return splu(block.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=symmetric).solve
    except RuntimeError as error:
        raise np.linalg.LinAlgError from error


def _has_little_fill(block: Table) -> bool:
    """Return whether a sparse factorisation would be cheap enough.

    This is judged by the envelope in Cuthill–McKee order, on which minimum degree improves.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    place = np.argsort(reverse_cuthill_mckee(block, symmetric_mode=True))
    widths = (place - np.minimum.reduceat(place[block.indices], block.indptr[:-1])).astype(float)
    return bool(widths.sum() <= _MOST_ENTRIES and widths @ widths <= _MOST_OPERATIONS)


def _neighbour_groups(block: Table) -> Table:
    """Return dummies for the groups that form when each level joins its strongest neighbour."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    size = block.shape[0]
    rows = np.repeat(np.arange(size), np.diff(block.indptr))
    columns = block.indices
    # Ties are broken at random, or a chain of equal links would become one group.
    scales = np.random.default_rng(0).uniform(1, 1.2, size) / np.sqrt(block.diagonal())
    strengths = np.abs(block.data) * scales[rows] * scales[columns] * (rows != columns)
    chosen = strengths == np.maximum.reduceat(strengths, block.indptr[:-1])[rows]
    links = sparse.csr_array((np.ones(chosen.sum()), (rows[chosen], columns[chosen])), block.shape)
    groups = connected_components(links, directed=False)[1]
    return sparse.csr_array((np.ones(size), (np.arange(size), groups)))


class _Partner(NamedTuple):
    """The earlier factor, other than the first, that splits a factor into the most parts."""

    factor: int
    parts: Array  # the connected part of each of the partner's levels
    own_parts: Array  # and of each of the factor's own


class Anchors:
    """The levels to fix at 0, outside the first factor, found without arithmetic.

    An earlier factor explains the sum of f's dummies in each of their connected parts. Take f's
    parts with the first factor and with one other as nodes, and each level as an edge between its
    two parts. Then the levels of a spanning forest are redundant. We choose heavy levels, as their
    effects are the best determined.
    """

    def __init__(self, schur: Schur) -> None:
        self.spans = schur.spans
        crossings = schur.crossings
        self.parts = {f: crossings.parts(0, f)[1] for f in self.spans}
        self.fixed = np.zeros(schur.size, bool)
        self._others: dict[int, _Partner] = {}
        for f, span in self.spans.items():
            others = (_Partner(g, *crossings.parts(g, f)) for g in range(1, f))
            alone = _Partner(f, np.empty(0, int), np.zeros_like(self.parts[f]))
            self._others[f] = max(others, key=lambda other: other.own_parts.max(), default=alone)
            self.fixed[span][self._spanning_forest(f, crossings.totals[f])] = True

    def restrict(self, inverse: Operator, free: Array) -> Operator:
        """Return a preconditioner for the ``free`` levels that is as good as ``inverse`` is for
        all.

        Merely leaving out the anchors would make one tiny eigenvalue of each. So their residuals
        are restored, and the result moves along the null vectors until it is zero at them.
        """
        from scipy import sparse
        from scipy.sparse.linalg import splu

        null = sparse.hstack([self._null(f) for f in self.spans], format="csr")
        transposed = null.T
        fixed = np.flatnonzero(self.fixed)
        at_anchors = splu(null[fixed].tocsc())

        def anchored(residual: Array) -> Array:
            whole = residual.copy()
            whole[fixed] = -at_anchors.solve(transposed @ residual, "T")
            solution = inverse(whole)
            solution -= null @ at_anchors.solve(solution[fixed])
            return solution * free[:, None]

        return anchored

    def _edges(self, f: int) -> tuple[Array, Array, int]:
        """Return the graph in which factor f's levels are edges: starts, ends and node count.

        A node is a set of f's levels that are connected through an earlier factor.
        """
        ends = self._others[f].own_parts + self.parts[f].max() + 1
        return self.parts[f], ends, int(ends.max()) + 1

    def _spanning_forest(self, f: int, totals: Array) -> Array:
        """Return the levels of f that form a spanning forest of the greatest weight."""
        from scipy import sparse
        from scipy.sparse.csgraph import minimum_spanning_tree

        starts, ends, nodes = self._edges(f)
        heaviest = np.argsort(-totals, kind="stable")
        places = np.unique((starts.astype(np.int64) * nodes + ends)[heaviest], return_index=True)[1]
        edges = (starts[heaviest[places]].astype(np.int32), ends[heaviest[places]].astype(np.int32))
        graph = sparse.csr_array((places + 1.0, edges), shape=(nodes, nodes))
        return heaviest[minimum_spanning_tree(graph).data.astype(int) - 1]

    def _null(self, f: int) -> Table:
        """Return, as columns, changes in the effects that alter no fitted value, due to factor f.

        These are null vectors of the normal equations. There is one for each node of the graph from
        ``_edges``, except the last of each tree, which the others add up to.
        """
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        starts, ends, nodes = self._edges(f)
        g, of_other, _ = self._others[f]
        levels = self.spans[f].start + np.arange(len(starts))
        rows = np.concatenate([levels, levels, self.spans[g].start + np.arange(len(of_other))])
        columns = np.concatenate([starts, ends, of_other + starts.max() + 1])
        signs = np.repeat([1.0, -1.0], [2 * len(levels), len(of_other)])
        null = sparse.csc_array((signs, (rows, columns)), shape=(len(self.fixed), nodes))
        graph = sparse.csr_array((np.ones(len(levels)), (starts, ends)), shape=(nodes, nodes))
        trees = connected_components(graph, directed=False)[1]
        last = nodes - 1 - np.unique(trees[::-1], return_index=True)[1]
        return null[:, np.delete(np.arange(nodes), last)]


# With this many levels outside the largest factor, S takes 32 MB and a tenth of a second.
MOST_DENSE_LEVELS = 2_000
# A well-connected panel gains five digits in so many steps, and needs no factorisation.
_TRIAL_STEPS = 12
_TRIAL_GAIN = 1e-5
# Exact arithmetic would end within one step for each level; rounding delays that.
_STEPS_PER_LEVEL = 10
_MOST_STEPS = 20_000


def precision_error() -> EslLinearError:
    """Return the error for fixed effects that cannot be solved accurately."""
    return EslLinearError(
        "The fixed effects cannot be solved to ten digits: some groups of their levels are "
        "connected only by a tiny share of the rows or of their weight. Absorb fewer factors, or "
        "drop any rows whose weights are next to zero."
    )


class Cholesky:
    """A direct solver of Sx = b, for few levels. It holds S⁻ as ``root @ root.T``."""

    def __init__(self, schur: Schur, free: Array) -> None:
        self.root = np.zeros((schur.size, np.count_nonzero(free)))
        if free.any():
            lengths = np.sqrt(schur.totals[free])
            scaled = schur.to_dense()[np.ix_(free, free)] / lengths / lengths[:, None]
            upper, failed = lapack.dpotrf(scaled)
            if failed:
                raise precision_error()
            self.root[free] = lapack.dtrtri(upper)[0] / lengths[:, None]

    def solve(self, sums: Array, tolerances: Array) -> Array:
        """Return x for each column of ``sums``. A direct solver needs no tolerances."""
        return self.root @ (self.root.T @ sums)


class ConjugateGradients:
    """An iterative solver of Sx = b, for many levels.

    Each factor's own block of S is its preconditioner: only the diagonal if that converges quickly,
    and otherwise the sparse block.
    """

    def __init__(self, schur: Schur, free: Array, anchors: Anchors) -> None:
        self.free = free[:, None]
        self.times: Operator = schur.times
        blocks = [(span, anchors.parts[f]) for f, span in schur.spans.items()]
        inverses = [(at, diagonal_inverse(schur.diagonal[at], parts)) for at, parts in blocks]
        self._precondition = anchors.restrict(_block_diagonal(inverses), free)
        if not schur.can_be_formed() or self._converges_quickly(schur):
            return
        matrix = schur.to_sparse()
        try:
            inverses = [(at, sparse_inverse(matrix[at, at], parts)) for at, parts in blocks]
        except np.linalg.LinAlgError:
            raise precision_error() from None
        self.times = matrix.dot
        self._precondition = anchors.restrict(_block_diagonal(inverses), free)

    def solve(self, sums: Array, tolerances: Array) -> Array:
        """Return x for each column of ``sums``, or raise if one misses its tolerance."""
        steps = min(_STEPS_PER_LEVEL * (len(sums) + 10), _MOST_STEPS)
        solution, converged = self._iterate(sums, tolerances, steps)
        if not converged:
            raise precision_error()
        return solution

    def _converges_quickly(self, schur: Schur) -> bool:
        """Return whether a few steps solve a random system with the present preconditioner.

        The fuller S would be, the more steps are tried, since each step with S would cost more.
        """
        draws = np.random.default_rng(0).normal(size=(schur.size, 1))
        sums = self.times(draws * self.free / np.sqrt(schur.totals)[:, None]) * self.free
        length = np.sqrt(column_dots(sums, self._precondition(sums)))
        steps = max(_TRIAL_STEPS, round(schur.growth))
        return self._iterate(sums, _TRIAL_GAIN * length, steps)[1]

    def _iterate(self, sums: Array, tolerances: Array, steps: int) -> tuple[Array, bool]:
        """Return the solutions after at most so many steps, and whether all have converged.

        The columns are solved together. One that has converged takes steps of length 0.
        """
        solution = np.zeros(sums.shape)
        residual = np.ascontiguousarray(sums * self.free)
        direction = self._precondition(residual)
        error = column_dots(residual, direction)
        with progress("Absorbing fixed effects", unit="steps") as bar:
            for _ in range(steps):
                active = error > tolerances**2
                if not active.any():
                    break
                image = self.times(direction)
                image *= self.free
                curvature = column_dots(direction, image)
                if not (curvature[active] > 0).all():
                    break
                step = divide_where(error, curvature, active)
                solution += step * direction
                residual -= step * image
                descent = self._precondition(residual)
                previous = error
                error = column_dots(residual, descent)
                direction *= divide_where(error, previous, active)
                direction += descent
                bar.update()
        return solution, bool((error <= tolerances**2).all())


def solver_for(schur: Schur, free: Array, anchors: Anchors) -> Cholesky | ConjugateGradients:
    """Return the direct solver if S is small, and otherwise the iterative one."""
    return Cholesky(schur, free) if is_small(schur) else ConjugateGradients(schur, free, anchors)


def _block_diagonal(inverses: list[tuple[slice, Operator]]) -> Operator:
    """Return a function that applies each of the ``inverses`` to its own slice of the rows."""
    return lambda residual: np.concatenate([inverse(residual[at]) for at, inverse in inverses])


def is_small(schur: Schur) -> bool:
    """Return whether S has few enough levels to be factorised as a dense matrix."""
    return schur.size <= MOST_DENSE_LEVELS


def column_dots(left: Array, right: Array) -> Array:
    """Return the inner product of each column of ``left`` with the same one of ``right``."""
    return np.einsum("ij,ij->j", left, right)
