"""Forward, backward and two-way stepwise selection."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from esl_linear._linalg.walk import Subset, Walk
from esl_linear._types import Array

_TIE = 1e-12  # in log RSS; the earlier term wins


def _score(rss: Array | float, size: Array | int, price: float) -> Array:
    """AIC or BIC over N, up to a constant, where ``price`` is the penalty over N."""
    return np.log(np.maximum(rss, 1e-300)) + price * size


def _least(scores: Array) -> int | None:
    least = scores.min(initial=np.inf)
    return None if least == np.inf else int(np.argmax(scores <= least + _TIE))


def best_addition(walk: Walk, price: float) -> tuple[int | None, float]:
    """The term whose entry gives the lowest score, and that score."""
    scores = _score(*walk.additions(), price)
    while (term := _least(scores)) is not None and not walk.adds_rank(term):
        scores[term] = np.inf
    return term, np.inf if term is None else scores[term]


def _best_removal(walk: Walk, price: float) -> tuple[int | None, float]:
    rss, sizes = walk.removals()
    if len(idle := np.flatnonzero(np.isfinite(rss) & (sizes == walk.size))):
        return int(idle[-1]), -np.inf  # a wholly aliased term goes first, as in R
    term = _least(scores := _score(rss, sizes, price))
    return term, np.inf if term is None else scores[term]


def forward(walk: Walk, price: float) -> Iterator[Subset]:
    """Add terms until none is left that adds anything."""
    yield walk.subset()
    while walk.size < walk.terms.max_size and (term := best_addition(walk, price)[0]) is not None:
        yield walk.add(term).subset()


def backward(walk: Walk, price: float) -> Iterator[Subset]:
    """Start from all the terms, and drop them until only the kept ones are left."""
    for term in range(len(walk.terms.columns)):
        if term not in walk.chosen:
            walk.add(term)
    yield walk.subset()
    while (leaving := _best_removal(walk, price)[0]) is not None:
        yield walk.drop(leaving).subset()


def both_ways(walk: Walk, price: float) -> Iterator[Subset]:
    """Add or drop a term at a time, for as long as the score falls."""
    seen = set()
    while walk.chosen not in seen:
        seen.add(walk.chosen)
        yield walk.subset()
        leaving, dropped = _best_removal(walk, price)
        entering, added = best_addition(walk, price)
        if min(dropped, added) >= _score(walk.rss, walk.size, price) - _TIE:
            return
        if leaving is not None and dropped <= added:
            walk.drop(leaving)
        elif entering is not None:
            walk.add(entering)
