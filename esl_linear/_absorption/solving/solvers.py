"""Two ways to solve Sx = b with some levels fixed at zero: dense Cholesky, conjugate gradients."""

import numpy as np
from scipy.linalg import lapack

from esl_linear._absorption.solving.anchors import Anchors
from esl_linear._absorption.solving.preconditioners import (
    Operator,
    diagonal_inverse,
    ratio,
    sparse_inverse,
)
from esl_linear._absorption.solving.schur import Schur
from esl_linear._progress import progress
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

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
