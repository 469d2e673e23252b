"""Many small problems at once. The last axis of every array goes through them."""

from __future__ import annotations

import numpy as np

from esl_linear._types import Array


@np.errstate(all="ignore")
def inverse_roots(grams: Array) -> tuple[Array, Array]:
    """Return an upper-triangular T with TᵀGT = I for each Gram matrix G, and its inflation.

    The inflation is the sum of the variance inflation factors, which says how many digits T has
    lost. It is NaN if G is singular. A column that is exactly 0 is passed over, and has zeros in T.
    """
    size = len(grams)
    places = np.arange(len(grams))
    squares = grams[places, places]
    # Elimination turns [G, I] into [R, R⁻ᵀ].
    rows = np.concatenate([grams, np.zeros_like(grams)], axis=1)
    rows[places, size + places] = 1
    for j in places:
        live = slice(j + 1, size + j + 1)
        rows[j, live] *= np.where(squares[j] == 0, 0, rows[j, j] ** -0.5)
        rows[j + 1 :, live] -= rows[j, j + 1 : size, None] * rows[j, live]
    roots = rows[:, size:].swapaxes(0, 1)
    return roots, np.einsum("ijn,ijn,in->n", roots, roots, squares)


def times(left: Array, right: Array) -> Array:
    """The product of each pair of matrices. A stack of one serves for all."""
    return np.moveaxis(np.moveaxis(left, -1, 0) @ np.moveaxis(right, -1, 0), 0, -1)


def between(rows: Array, meat: Array | None = None) -> Array:
    """Return A M Aᵀ for each matrix A of ``rows`` and M of ``meat``. By default M is I."""
    return times(rows if meat is None else times(rows, meat), rows.swapaxes(0, 1))


def applied(matrices: Array, vectors: Array) -> Array:
    """Each matrix times its vector."""
    return np.einsum("ij...,j...->i...", matrices, vectors)
