"""Rows that are alone in a level, and those that become so once others are dropped."""

from collections.abc import Sequence

import numpy as np

from esl_linear._types import Array

# A round of NumPy calls costs as much as dropping this many rows one at a time.
_FEW = 32


def singletons(codes: Sequence[Array], sizes: Sequence[Array]) -> Array | None:
    """A mask of the rows to drop, or None. ``sizes`` count each factor's levels, and are updated.

    A row here may stand for several equal ones, which ``sizes`` then count. Each level keeps the
    sum of its rows' positions, which is the position of the last one left. So the work after
    one pass is in proportion to the rows dropped, however many rounds it takes.
    """
    if not any((size == 1).any() for size in sizes):
        return None
    places = np.arange(len(codes[0]))
    sums = [np.zeros(len(size), np.int64) for size in sizes]
    for total, code in zip(sums, codes):
        np.add.at(total, code, places)
    dropped = np.zeros(len(places), bool)
    alone = np.unique(np.concatenate([total[size == 1] for total, size in zip(sums, sizes)]))
    while len(alone) >= _FEW:
        dropped[alone] = True
        alone = _drop_together(alone, codes, sizes, sums)
    _drop_in_turn(alone.tolist(), codes, sizes, sums, dropped)
    return dropped


def _drop_together(
    rows: Array, codes: Sequence[Array], sizes: Sequence[Array], sums: Sequence[Array]
) -> Array:
    """Drop some rows, and return those that this leaves alone."""
    left = []
    for code, size, total in zip(codes, sizes, sums):
        levels = code[rows]
        np.subtract.at(size, levels, 1)
        np.subtract.at(total, levels, rows)
        left.append(total[levels[size[levels] == 1]])
    return np.unique(np.concatenate(left))


def _drop_in_turn(
    waiting: list[int],
    codes: Sequence[Array],
    sizes: Sequence[Array],
    sums: Sequence[Array],
    dropped: Array,
) -> None:
    """Follow chains to their ends. A memoryview reads single numbers faster than an array."""
    factors = [(code.data, size.data, total.data) for code, size, total in zip(codes, sizes, sums)]
    gone = dropped.data
    while waiting:
        if gone[row := waiting.pop()]:
            continue
        gone[row] = True
        for code, size, total in factors:
            level = code[row]
            size[level] -= 1
            total[level] -= row
            if size[level] == 1:
                waiting.append(total[level])
