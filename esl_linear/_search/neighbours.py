"""Searches among single columns that are quick enough to do in full."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from esl_linear._linalg.moments import column_norms, triangular, triangular_inverse
from esl_linear._search.active_set import TIE
from esl_linear._types import Array

FEW = 14  # columns whose subsets can all be fitted at once
_PAIR_CELLS = 2**20
_SLACK = 1e-14  # the relative error in the RSS that one column explains
_LEAST_GAIN = 1e-8  # of the explained squares: smaller gains may be rounding error, and could cycle


class _Move(NamedTuple):
    """A step from one subset to a neighbour."""

    change: int  # in the size: 1 for an addition, −1 for a removal and 0 for a swap
    rss: float  # after the step
    flipped: list[int]  # the columns that enter or leave


def swap_search(r: Array) -> Iterator[tuple[Array, float]]:
    """Yield good subsets of each size, found by adding, dropping and swapping columns.

    ``r`` is the triangle of well-conditioned columns, then y. Each subset comes as its columns, and
    what its RSS exceeds that of them all by.
    """
    count = len(r)
    waiting = {0: np.zeros(count, bool), count: np.ones(count, bool)}
    least = np.full(count + 1, np.inf)
    step = _LEAST_GAIN * r[:, -1] @ r[:, -1]
    while waiting:
        size, inside = waiting.popitem()
        excess, moves = _best_moves(r, inside)
        least[size] = min(least[size], excess)
        yield np.flatnonzero(inside), excess
        for change, excess, flipped in moves:
            if excess < least[size + change] - step:
                least[size + change] = excess
                waiting[size + change] = moved = inside.copy()
                moved[flipped] ^= True


def _best_moves(r: Array, inside: Array) -> tuple[float, list[_Move]]:
    """Return the RSS of the columns marked ``inside``, and the best addition, removal and swap."""
    ins = np.flatnonzero(inside)
    outs = np.flatnonzero(~inside)
    k = len(ins)
    t = triangular(r[:, np.concatenate([ins, outs, [-1]])])
    resid = t[k:, -1]
    rest = t[k:, k:-1]
    inverse = triangular_inverse(t[:k, :k])
    rss = float(resid @ resid)
    products = resid @ rest
    lengths = column_norms(rest)
    # Each column's length along the direction that only one inside column provides.
    shares = inverse @ t[:k, k:] / column_norms(inverse.T)[:, None]
    costs = shares[:, -1] ** 2
    moves = []
    if len(outs):
        gains = (products / lengths) ** 2
        j = np.argmax(gains)
        moves.append(_Move(1, rss - gains[j], [outs[j]]))
    if k:
        moves.append(_Move(-1, rss + costs.min(), [ins[costs.argmin()]]))
    if k and len(outs):
        freed = shares[:, :-1]
        gains = ((products + freed * shares[:, -1:]) / np.hypot(lengths, freed)) ** 2
        changes = costs[:, None] - gains
        i, j = divmod(np.argmin(changes), len(outs))
        moves.append(_Move(0, rss + changes[i, j], [ins[i], outs[j]]))
    return rss, moves


def promising_additions(x: Array, resid: Array, best: Array) -> Iterator[Array]:
    """Yield the sets of k columns whose entry may bring the RSS below ``best[k − 1]``.

    The likeliest come first. The columns have length 1 or 0. There must be few of them, or k must
    be at most 2. The caller fits each set, and lowers ``best`` as it goes. Empty sets only let it
    watch the time.
    """
    return _promising_pairs(x, resid, best) if len(best) <= 2 else _promising_sets(x, resid, best)


def _promising_sets(x: Array, resid: Array, best: Array) -> Iterator[Array]:
    """Yield the sets of columns that beat ``best`` for their size, by fitting every set at once."""
    # For every set of the columns so far, the residuals of the later columns and of y.
    rest = triangular(np.column_stack([x, resid])).T[:, :, None]
    sets = np.zeros((0, 1), bool)
    for _ in range(x.shape[1]):
        lengths = column_norms(rest[0])
        grown = np.flatnonzero((lengths > _SLACK) & (sets.sum(axis=0) < len(best)))
        unit = rest[0].take(grown, 1) / lengths[grown]
        later = rest[1:].take(grown, 2)
        later -= np.einsum("is,jis->js", unit, later)[:, None] * unit
        rest = np.concatenate([rest[1:], later], axis=2)
        sets = np.vstack(
            [np.hstack([sets, sets[:, grown]]), np.arange(rest.shape[2]) >= len(lengths)]
        )
    rss = column_norms(rest[0]) ** 2
    sizes = sets.sum(axis=0)
    for k in range(len(best)):
        promising = (sizes == k + 1) & (rss < best[k])
        yield from map(
            np.flatnonzero, _while_promising(sets.T[promising], rss[promising], best[k:])
        )


def _promising_pairs(x: Array, resid: Array, best: Array) -> Iterator[Array]:
    """Yield the single columns, then the pairs, that may beat ``best[0]`` and ``best[1]``."""
    count = x.shape[1]
    rss = resid @ resid
    products = resid @ x
    yield from _while_promising(np.arange(count)[:, None], rss * (1 - _SLACK) - products**2, best)
    if len(best) < 2:
        return
    step = max(1, _PAIR_CELLS // max(count, 1))
    for start in range(0, count, step):
        block = slice(start, start + step)
        cosines = x[:, block].T @ x[:, start:]
        sines = np.maximum(1 - cosines**2, _SLACK / 2)
        second = (products[start:] - cosines * products[block, None]) ** 2 / sines
        # The least that each pair's RSS could be, given the rounding error in this formula.
        floors = rss * (1 - _SLACK / sines) - products[block, None] ** 2 - second
        i, j = np.nonzero(np.triu(floors < best[1], 1))
        yield from _while_promising(np.column_stack([i, j]) + start, floors[i, j], best[1:])
        yield np.empty(0, int)


def _while_promising(additions: Array, floors: Array, best: Array) -> Iterator[Array]:
    """Yield additions in order of their lower bounds on the RSS, while those beat ``best[0]``.

    The caller lowers ``best`` in place between two of them.
    """
    for k in np.argsort(floors, kind="stable"):
        if max(floors[k], 0) >= best[0] * TIE:
            return
        yield additions[k]
