"""Searches among single columns that are quick enough to do in full."""

from collections.abc import Iterator

import numpy as np

from esl_linear._linalg.moments import column_norms, triangular, triangular_inverse
from esl_linear._search.active_set import TIE
from esl_linear._types import Array

FEW = 14  # columns whose subsets can all be fitted at once
_PAIR_CELLS = 2**20
_SLACK = 1e-14  # the relative error in the RSS that one column explains
_LEAST_GAIN = 1e-8  # of the explained squares: smaller gains may be rounding error, and could cycle


def swap_search(r: Array) -> Iterator[tuple[Array, float]]:
    """Good subsets of each size, found by adding, dropping and swapping columns.

    ``r`` is the triangle of well-conditioned columns, then y. Each subset comes as its columns,
    and what its RSS exceeds that of them all by.
    """
    count = len(r)
    waiting = {0: np.zeros(count, bool), count: np.ones(count, bool)}
    least = np.full(count + 1, np.inf)
    step = _LEAST_GAIN * r[:, -1] @ r[:, -1]
    while waiting:
        size, inside = waiting.popitem()
        excess, moves = _moves(r, inside)
        least[size] = min(least[size], excess)
        yield np.flatnonzero(inside), excess
        for change, excess, flipped in moves:
            if excess < least[size + change] - step:
                least[size + change] = excess
                waiting[size + change] = moved = inside.copy()
                moved[flipped] ^= True


def _moves(r: Array, inside: Array) -> tuple[float, list[tuple[int, float, list[int]]]]:
    """A subset's RSS; and the change of size, the RSS and the columns of each kind of best move."""
    ins, outs = np.flatnonzero(inside), np.flatnonzero(~inside)
    k = len(ins)
    t = triangular(r[:, np.concatenate([ins, outs, [-1]])])
    resid, rest, inverse = t[k:, -1], t[k:, k:-1], triangular_inverse(t[:k, :k])
    rss, products, lengths = float(resid @ resid), resid @ rest, column_norms(rest)
    # Each column's length along the direction that only one inside column provides.
    shares = inverse @ t[:k, k:] / column_norms(inverse.T)[:, None]
    costs, moves = shares[:, -1] ** 2, []
    if len(outs):
        j = np.argmax(gains := (products / lengths) ** 2)
        moves.append((1, rss - gains[j], [outs[j]]))
    if k:
        moves.append((-1, rss + costs.min(), [ins[costs.argmin()]]))
    if k and len(outs):
        freed = shares[:, :-1]
        gains = ((products + freed * shares[:, -1:]) / np.hypot(lengths, freed)) ** 2
        i, j = divmod(np.argmin(changes := costs[:, None] - gains), len(outs))
        moves.append((0, rss + changes[i, j], [ins[i], outs[j]]))
    return rss, moves


def hopeful_additions(x: Array, resid: Array, best: Array) -> Iterator[Array]:
    """The sets of k columns whose entry may bring the RSS below ``best[k − 1]``, likeliest first.

    The columns have length 1 or 0. There must be few of them, or k must be at most 2. The caller
    fits each set, and lowers ``best`` as it goes. Empty sets only let it watch the time.
    """
    return _pairs(x, resid, best) if len(best) <= 2 else _all_sets(x, resid, best)


def _all_sets(x: Array, resid: Array, best: Array) -> Iterator[Array]:
    # For every set of the columns so far, the residuals of the later columns and of y.
    rest = triangular(np.column_stack([x, resid])).T[:, :, None]
    sets = np.zeros((0, 1), bool)
    for _ in range(x.shape[1]):
        lengths = column_norms(rest[0])
        grown = np.flatnonzero((lengths > _SLACK) & (sets.sum(axis=0) < len(best)))
        unit, later = rest[0].take(grown, 1) / lengths[grown], rest[1:].take(grown, 2)
        later -= np.einsum("is,jis->js", unit, later)[:, None] * unit
        rest = np.concatenate([rest[1:], later], axis=2)
        sets = np.vstack(
            [np.hstack([sets, sets[:, grown]]), np.arange(rest.shape[2]) >= len(lengths)]
        )
    rss, sizes = column_norms(rest[0]) ** 2, sets.sum(axis=0)
    for k in range(len(best)):
        hopeful = (sizes == k + 1) & (rss < best[k])
        yield from map(np.flatnonzero, _while_hopeful(sets.T[hopeful], rss[hopeful], best[k:]))


def _pairs(x: Array, resid: Array, best: Array) -> Iterator[Array]:
    count, rss, products = x.shape[1], resid @ resid, resid @ x
    yield from _while_hopeful(np.arange(count)[:, None], rss * (1 - _SLACK) - products**2, best)
    if len(best) < 2:
        return
    step = max(1, _PAIR_CELLS // max(count, 1))
    for start in range(0, count, step):
        own = slice(start, start + step)
        cosines = x[:, own].T @ x[:, start:]
        sines = np.maximum(1 - cosines**2, _SLACK / 2)
        second = (products[start:] - cosines * products[own, None]) ** 2 / sines
        # The least that each pair's RSS could be, given the rounding error in this formula.
        floors = rss * (1 - _SLACK / sines) - products[own, None] ** 2 - second
        i, j = np.nonzero(np.triu(floors < best[1], 1))
        yield from _while_hopeful(np.column_stack([i, j]) + start, floors[i, j], best[1:])
        yield np.empty(0, int)


def _while_hopeful(additions: Array, floors: Array, best: Array) -> Iterator[Array]:
    for k in np.argsort(floors, kind="stable"):
        if max(floors[k], 0) >= best[0] * TIE:
            return
        yield additions[k]
