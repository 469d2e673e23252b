"""Per-row quantities, from a second pass over the blocks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from esl_linear._data.table import Table, absorbed_part, blocks, combination
from esl_linear._design.design import Design
from esl_linear._linalg.estimate import Estimate
from esl_linear._types import Array

FULL_LEVERAGE = 1 - 1e-9  # above this, 1 − h has too few digits to divide by


def residuals(design: Design, estimate: Estimate, table: Table) -> Array:
    """y − ŷ for the rows used."""
    return combination(design, table, estimate.origin, estimate.residual_coef)


def predictions(design: Design, estimate: Estimate, table: Table) -> Array:
    """ŷ for the rows used."""
    return centred_predictions(design, estimate, table) + estimate.origin[-1]


def centred_predictions(design: Design, estimate: Estimate, table: Table) -> Array:
    """ŷ less the response's origin."""
    values = combination(design.pooled, table, estimate.origin, np.append(estimate.coef, 0))
    if design.within:
        values += absorbed_part(design, table, estimate.residual_coef)
    return values


def orthonormal_blocks(
    design: Design, estimate: Estimate, table: Table
) -> Iterator[tuple[slice, Array, Array]]:
    """Blocks of Uᵀ, where U = √W Z T gives the hat matrix UUᵀ, with √w times the residuals."""
    both = np.zeros((estimate.root.shape[1] + 1, design.width), order="F")
    both[:-1, :-1], both[-1] = estimate.root.T, estimate.residual_coef
    for span, block in blocks(design, table, estimate.origin, weighted=True):
        product = both @ block.T
        yield span, product[:-1], product[-1]


def leverages(design: Design, estimate: Estimate, table: Table) -> Array:
    """The diagonal of the hat matrix."""
    out = np.empty(table.n_used)
    for span, basis, _ in orthonormal_blocks(design, estimate, table):
        out[span] = block_leverages(design, table, span, basis)
    out[out > FULL_LEVERAGE] = 1
    return out


def block_leverages(design: Design, table: Table, span: slice, basis: Array) -> Array:
    """The leverages of one of the ``orthonormal_blocks``, for one copy of each row."""
    leverage: Array = np.einsum("ij,ij->j", basis, basis)
    if design.within:
        added = design.within.leverage(design.codes(table.values, table.at(span)))
        leverage += added if (root := table.root_weights(span)) is None else added * root**2
    return table.per_copy(leverage, span)
