"""The compact letter display: two means share a letter exactly when they are not separated."""

from __future__ import annotations

import string
from collections.abc import Iterable, Sequence

from esl_linear.errors import EslLinearError

_LETTERS = string.ascii_lowercase + string.ascii_uppercase
_MOST_SETS = 10 * len(_LETTERS)  # on the way, before later pairs absorb some


def letter_display(order: Sequence[int], separated: Iterable[tuple[int, int]]) -> dict[int, str]:
    """Return the letters of some rows, given in order of their means. The lowest has "a".

    Each letter is a largest set with no separated pair: each pair splits the sets that hold both,
    and a set inside another is dropped (Piepho 2004).
    """
    rank = {row: place for place, row in enumerate(order)}
    sets = {frozenset(order)} if order else set()
    for pair in sorted(separated, key=lambda pair: -abs(rank[pair[0]] - rank[pair[1]])):
        split = {members for members in sets if members.issuperset(pair)}
        sets -= split
        halves = {members - {row} for members in split for row in pair}
        sets |= {half for half in halves if not any(half < other for other in sets | halves)}
        if len(sets) > _MOST_SETS:
            break
    if len(sets) > len(_LETTERS):
        raise EslLinearError(
            f"These means need over {len(_LETTERS)} letters, which nobody could read. Use "
            "compare() or plot(), or split them with by=."
        )
    named = list(
        zip(_LETTERS, sorted(sets, key=lambda members: sorted(map(rank.__getitem__, members))))
    )
    return {row: "".join(letter for letter, members in named if row in members) for row in order}
