"""Two ways to solve Sx = b with some levels fixed at zero: dense Cholesky, conjugate gradients."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from esl_linear._absorption.crossings import Table
from esl_linear._absorption.schur import Schur
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

Operator: TypeAlias = Callable[[Array], Array]

# With this many levels outside the largest factor, S takes 32 MB and a tenth of a second.
MOST_DENSE_LEVELS = 2_000
# A well-connected panel gains five digits in so many steps, and needs no factorisation.
_TRIAL_STEPS, _TRIAL_GAIN = 12, 1e-5
# Limits on a sparse matrix or factor (12 bytes an entry) and on the operations to factorise.
_MOST_ENTRIES, _MOST_OPERATIONS = 4e7, 4e10
# Exact arithmetic would end within one step for each level; rounding delays that.
_STEPS_PER_LEVEL = 10


def imprecise() -> EslLinearError:
    return EslLinearError(
        "The fixed effects cannot be solved to ten digits: some groups of their levels are "
        "joined only by rows with a tiny share of the weight. Drop the rows whose weights are "
        "next to zero, or absorb fewer factors."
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
    """Each factor's own block preconditions it: by its diagonal, or else by its sparse factor.

    ``parts`` numbers the parts in which each factor's levels are connected through the first
    factor. Every part has a fixed level, so that no such block is singular.
    """

    def __init__(self, schur: Schur, free: Array, parts: dict[int, Array]) -> None:
        self.spans, self.free = schur.spans, free[:, None]
        self.times: Operator = schur.times
        self.inverses = {
            f: _diagonal_inverse(schur.diagonal[span], free[span], parts[f])
            for f, span in self.spans.items()
        }
        if self._is_quick(schur) or schur.cost_of_forming() > _MOST_ENTRIES * 4:
            return
        matrix = schur.to_sparse()
        self.times = matrix.dot
        for f, span in self.spans.items():
            self.inverses[f] = _sparse_inverse(matrix[span, span], free[span]) or self.inverses[f]

    def solve(self, sums: Array, tolerances: Array) -> Array:
        solution, converged = self._iterate(sums, tolerances, _STEPS_PER_LEVEL * (len(sums) + 10))
        if not converged:
            raise imprecise()
        return solution

    def _is_quick(self, schur: Schur) -> bool:
        draws = np.random.default_rng(0).normal(size=(schur.size, 1))
        sums = self.times(draws * self.free / np.sqrt(schur.totals)[:, None]) * self.free
        length = np.sqrt(dots(sums, self._precondition(sums)))
        return self._iterate(sums, _TRIAL_GAIN * length, _TRIAL_STEPS)[1]

    def _precondition(self, residual: Array) -> Array:
        return np.concatenate([self.inverses[f](residual[at]) for f, at in self.spans.items()])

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
                step = _ratio(error, curvature, active)
                solution += step * direction
                residual -= step * image
                descent = self._precondition(residual)
                error, previous = dots(residual, descent), error
                direction *= _ratio(error, previous, active)
                direction += descent
                bar.update()
        return solution, bool((error <= tolerances**2).all())


def solver_for(schur: Schur, free: Array, parts: dict[int, Array]) -> Cholesky | ConjugateGradients:
    return Cholesky(schur, free) if is_small(schur) else ConjugateGradients(schur, free, parts)


def is_small(schur: Schur) -> bool:
    return schur.size <= MOST_DENSE_LEVELS


def dots(left: Array, right: Array) -> Array:
    """The inner product of each pair of columns."""
    return np.einsum("ij,ij->j", left, right)


def _ratio(above: Array, below: Array, where: Array) -> Array:
    return np.divide(above, below, out=np.zeros_like(above), where=where)


def _diagonal_inverse(diagonal: Array, free: Array, parts: Array) -> Operator:
    """The inverse of the diagonal, plus a shift of each part against its fixed levels.

    Without the shift, fixing a level would leave one tiny eigenvalue in each part.
    """
    from scipy import sparse

    levels = np.flatnonzero(free)
    inverse = _ratio(np.ones(len(free)), diagonal, free & (diagonal > 0))[:, None]
    anchors = np.bincount(parts, diagonal * ~free)
    shifts = _ratio(np.ones(len(anchors)), anchors, anchors > 0)[:, None]
    shape = (len(free), len(anchors))
    members = sparse.csr_array((np.ones(len(levels)), (levels, parts[levels])), shape=shape)
    transposed = members.T
    return lambda residual: inverse * residual + members @ (shifts * (transposed @ residual))


def _sparse_inverse(block: Table, free: Array) -> Operator | None:
    """The inverse of the free levels' block, unless its factor would be too large."""
    from scipy.sparse.linalg import splu

    levels = np.flatnonzero(free)
    block = block[levels][:, levels]
    if not len(levels) or not _has_little_fill(block):
        return None
    try:
        factor = splu(
            block.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
    except RuntimeError:  # singular to rounding
        raise imprecise() from None

    def inverse(residual: Array) -> Array:
        solution = np.zeros(residual.shape)
        solution[levels] = factor.solve(residual[levels])
        return solution

    return inverse


def _has_little_fill(block: Table) -> bool:
    """Judged by the envelope in Cuthill–McKee order, on which minimum degree improves."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    if not np.diff(block.indptr).all():
        raise imprecise()
    place = np.argsort(reverse_cuthill_mckee(block, symmetric_mode=True))
    widths = (place - np.minimum.reduceat(place[block.indices], block.indptr[:-1])).astype(float)
    return bool(widths.sum() <= _MOST_ENTRIES and widths @ widths <= _MOST_OPERATIONS)
