"""The moments of a design with a wide set of dummies, which are eliminated and never filled.

Less their level's means, the other columns are orthogonal to the dummies. So a row for each level
and the triangle of what is left within levels have the cross-products of all the rows.
"""

from collections.abc import Iterator

import numpy as np

from esl_linear._data.table import Dummies, Table, blocks
from esl_linear._design.design import Design
from esl_linear._linalg.extended import Extended, cross_product, exact_sum, sums_by
from esl_linear._linalg.moments import MAX_REFINED_COLUMNS, Moments, safe_root, triangular
from esl_linear._types import Array

_BLOCK_CELLS = 2**15  # the extended arithmetic makes many temporaries, which must stay in cache


def fast_by_level(design: Design, table: Table, origin: Array, dummies: Dummies) -> Moments | None:
    """From plain sums, or None unless about ten digits survive. Rare levels cost none."""
    size, levels = len(dummies.others), dummies.subterm.width + 1
    gram, sums = np.zeros((size, size)), np.zeros((size, levels))
    for span, block in blocks(
        design, table, origin[dummies.others], weighted=True, skip=dummies.subterm
    ):
        gram += block.T @ block
        if (root_weights := table.root_weights(span)) is not None:
            block *= root_weights[:, None]
        codes = dummies.codes(table, span)
        for total, column in zip(sums, block.T):
            total += np.bincount(codes, column, levels)
    means, squares = _means(sums), np.diag(gram).copy()
    squares[0] = 0  # nothing is left of the constant
    within = safe_root(gram - means @ sums.T, squares)
    return None if within is None else _assembled(within, sums, origin, dummies, table.nobs)


def careful_by_level(
    design: Design, table: Table, origin: Array, dummies: Dummies, refined: bool
) -> Moments:
    """From sums to 32 digits, and Householder QR within levels."""
    refined, levels = refined and design.width <= MAX_REFINED_COLUMNS, dummies.subterm.width + 1
    size, own = len(dummies.others), origin[dummies.others]
    gram, sums = Extended.of(np.zeros((size, size))), Extended.of(np.zeros((size, levels)))
    for block, codes, root in _rows(design, table, dummies):
        exact = _weighted(exact_sum(block, -own), root)
        sums += sums_by(codes, _weighted(exact, root), levels)
        if refined:
            gram += cross_product(exact)
    means, within = _means(sums.high), np.empty((0, size))
    for block, codes, root in _rows(design, table, dummies):
        block -= own
        block -= means.take(codes, axis=1).T
        within = triangular(np.vstack([within, block if root is None else block * root]))
    whole = Extended(*(_gram(*halves, dummies) for halves in zip(gram.halves, sums.halves)))
    return _assembled(within, sums.high, origin, dummies, table.nobs, whole if refined else None)


def _rows(
    design: Design, table: Table, dummies: Dummies
) -> Iterator[tuple[Array, Array, Array | None]]:
    """Blocks of the other columns, with their rows' levels and a column of root weights."""
    width = len(dummies.others)
    size = max(_BLOCK_CELLS // width, 8 * width)
    for span, block in blocks(design, table, np.zeros(width), skip=dummies.subterm, size=size):
        root = table.root_weights(span)
        yield block, dummies.codes(table, span), None if root is None else root[:, None]


def _weighted(rows: Extended, root: Array | None) -> Extended:
    return rows if root is None else rows * Extended.of(root)


def _means(sums: Array) -> Array:
    return sums / np.where(sums[0] > 0, sums[0], 1)  # a chunk may lack some levels


def _gram(dense: Array, sums: Array, dummies: Dummies) -> Array:
    others, columns, sums = dummies.others, dummies.columns, sums[:, dummies.levels]
    gram = np.zeros((len(others) + len(columns),) * 2)
    gram[np.ix_(others, others)] = dense
    gram[np.ix_(others, columns)], gram[np.ix_(columns, others)] = sums, sums.T
    gram[columns, columns] = sums[0]
    return gram


def _assembled(
    within: Array,
    sums: Array,
    origin: Array,
    dummies: Dummies,
    nobs: int,
    gram: Extended | None = None,
) -> Moments:
    levels, root = sums.shape[1], np.sqrt(sums[0])
    rows = np.zeros((levels + len(within), len(origin)))
    rows[:levels, dummies.others] = (_means(sums) * root).T
    rows[dummies.levels, dummies.columns] = root[dummies.levels]
    rows[levels:, dummies.others] = within
    origin = origin.copy()
    origin[dummies.columns] = 0
    return Moments(triangular(rows[rows.any(axis=1)]), origin, nobs, gram)
