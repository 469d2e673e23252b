"""A stretch of the lasso's path from cross-products. It is quick, and must be checked."""

from __future__ import annotations

import numpy as np

from esl_linear._linalg.moments import triangular_inverse
from esl_linear._types import Array

_NEARLY_ALIASED = 1e-8  # of a column's squared length


@np.errstate(all="ignore")
def quick_knots(
    x: Array, lam: float, slopes: Array, ratios: Array, active: Array, count: int
) -> tuple[Array, Array, Array]:
    """Up to ``count`` further knots: λ, and a row of the slopes and of the active signs at each.

    It stops short at the last segment, and at any column that is nearly aliased.

    The inverse H of the active columns' Gram matrix G is kept as Σ ±ffᵀ, which gains a term as a
    column enters or leaves. Each row of ``terms`` is [Gf, f], over all the columns.
    """
    size, rank = x.shape[1], len(active)
    terms, weights = np.zeros((rank + count, 2 * size)), np.ones(rank + count)
    lams, path, held = np.empty(count), np.empty((count, size)), np.empty((count, size))
    products, signs = x[:, active].T @ x, np.zeros(size)
    try:
        root = triangular_inverse(np.linalg.cholesky(products[:, active]).T).T
    except np.linalg.LinAlgError:
        return lams[:0], path[:0], held[:0]
    terms[:rank, :size], terms[:rank, size + active] = root @ products, root
    signs[active] = np.sign(ratios[active])
    # As λ falls by t, the inner products fall by t·GHs and the slopes rise by t·Hs.
    rates = terms[:rank, size:] @ signs @ terms[:rank]
    fall, rise, inner = rates[:size], rates[size:], lam * ratios
    for knot in range(count):
        side = np.sign(inner - lam * fall)  # that of what would be left at λ = 0
        steps = np.where(signs, -slopes / rise, (lam - side * inner) / (1 - side * fall))
        steps[~(steps > 0)] = np.inf
        column = int(steps.argmin())
        if not (step := steps[column]) < lam * (1 - _NEARLY_ALIASED):
            return lams[:knot], path[:knot], held[:knot]
        lam, slopes, inner = lam - step, slopes + step * rise, inner - step * fall
        row, known = terms[rank], terms[:rank]
        if signs[column]:
            np.dot(weights[:rank] * known[:, size + column], known, out=row)
            row /= row[size + column] ** 0.5
            weights[rank], slopes[column], inner[column] = -1, 0, lam * signs[column]
            rates -= (row[size:] @ signs) * row
            signs[column] = 0
        else:
            row[:size], row[size + column] = x[:, column] @ x, 1
            length = row[column]
            row -= weights[:rank] * known[:, column] @ known
            if not row[column] > _NEARLY_ALIASED * length:
                return lams[:knot], path[:knot], held[:knot]
            row /= row[column] ** 0.5
            signs[column] = side[column]
            rates += (row[size:] @ signs) * row
        rise *= np.abs(signs)
        rank += 1
        lams[knot], path[knot], held[knot] = lam, slopes, signs
    return lams, path, held
