"""Searches among single columns that are quick enough to do in full."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from esl_linear._linalg.factor import column_norms
from esl_linear._linalg.triangle import Triangle
from esl_linear._types import Array

_PAIR_CELLS = 2**20


def swap_search(
    r: Array, rss: float, best: Array, found: Callable[[int, float, int], None]
) -> None:
    """Find good subsets of each size by adding, dropping and swapping, to start the bounds low.

    ``r`` is the triangle of well-conditioned columns, then y, and ``rss`` that of them all.
    ``found`` gets the size, the RSS and the mask of the columns left out.
    """
    count = len(r)
    r = np.column_stack([r[:, :-1] / column_norms(r[:, :-1]), r[:, -1]])
    waiting = {0: np.zeros(count, bool), count: np.ones(count, bool)}
    seen = np.full(count + 1, np.inf)
    while waiting:
        size, inside = waiting.popitem()
        value, moves = _moves(r, inside)
        seen[size] = min(seen[size], value)
        if rss + value < best[size]:
            found(size, rss + value, sum(1 << j for j in np.flatnonzero(~inside).tolist()))
        for change, value, flipped in moves:
            if (
                value < seen[size + change] * (1 - 1e-8)
                and seen[size + change] > 1e-8 * r[:, -1] @ r[:, -1]
            ):
                seen[size + change] = value
                waiting[size + change] = inside ^ np.isin(np.arange(count), flipped)


def _moves(r: Array, inside: Array) -> tuple[float, list[tuple[int, float, list[int]]]]:
    """A subset's RSS; and the change of size, the RSS and the columns of each kind of best move."""
    ins, outs = np.flatnonzero(inside), np.flatnonzero(~inside)
    k = len(ins)
    t = np.linalg.qr(r[:, [*ins, *outs, -1]], mode="r")
    resid, rest, inverse = t[k:, -1], t[k:, k:-1], np.linalg.inv(t[:k, :k])
    value, products, squares = float(resid @ resid), resid @ rest, column_norms(rest) ** 2
    shares = inverse @ t[:k, k:] / column_norms(inverse.T)[:, None]
    costs, moves = shares[:, -1] ** 2, []
    if len(outs):
        j = np.argmax(gains := products**2 / squares)
        moves.append((1, value - gains[j], [outs[j]]))
    if k:
        moves.append((-1, value + costs.min(), [ins[costs.argmin()]]))
    if k and len(outs):
        gains = (products + shares[:, :-1] * shares[:, -1:]) ** 2 / (squares + shares[:, :-1] ** 2)
        i, j = np.unravel_index(np.argmin(changes := costs[:, None] - gains), gains.shape)
        moves.append((0, value + changes[i, j], [ins[i], outs[j]]))
    return value, moves


def best_pairs(triangle: Triangle, columns: Array, best: Array) -> Iterator[Iterator[Array]]:
    """Batches of the pairs of columns whose entry may bring the RSS below ``best[0]``."""
    resid, x = triangle.residual[:, -1], triangle.residual[:, columns]
    lengths = column_norms(x)
    usable = np.flatnonzero(lengths > triangle.tolerance(columns))
    x = x[:, usable] / lengths[usable]
    rss, products, step = resid @ resid, resid @ x, max(1, _PAIR_CELLS // max(len(usable), 1))
    for start in range(0, len(usable), step):
        own = slice(start, start + step)
        cosines = x[:, own].T @ x[:, start:]
        sines = np.maximum(1 - cosines**2, 1e-300)
        second = (products[start:] - cosines * products[own, None]) ** 2 / sines
        # The least that each pair's RSS could be, given the rounding error in this formula.
        floors = rss * (1 - 1e-14 / sines) - products[own, None] ** 2 - np.minimum(second, rss)
        i, j = np.nonzero(np.triu(floors < best[0], 1))
        yield _while_hopeful(usable[np.column_stack([i, j]) + start], floors[i, j], best)


def _while_hopeful(pairs: Array, floors: Array, best: Array) -> Iterator[Array]:
    for k in np.argsort(floors):
        if max(floors[k], 0) >= best[0] * (1 - 1e-11):
            return
        yield pairs[k]
