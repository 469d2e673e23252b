"""Approximate inverses of one factor's block of S, which is the Laplacian of a graph of levels."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from esl_linear._absorption.solving.crossings import Table
from esl_linear._types import Array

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
