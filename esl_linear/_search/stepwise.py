"""Forward, backward and two-way stepwise selection."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from esl_linear._search.active_set import ActiveSet, Subset
from esl_linear._types import Array

_TIE = 1e-12  # in log RSS; the earlier term wins


def _score(rss: Array | float, size: Array | int, price: float) -> Array:
    """AIC or BIC over N, up to a constant, where ``price`` is the penalty over N."""
    return np.log(np.maximum(rss, 1e-300)) + price * size


def _least(scores: Array) -> int | None:
    least = scores.min(initial=np.inf)
    return None if least == np.inf else int(np.argmax(scores <= least + _TIE))


def best_addition(active_set: ActiveSet, price: float) -> tuple[int | None, float]:
    """The term whose entry gives the lowest score, and that score."""
    scores = _score(*active_set.additions(), price)
    while (term := _least(scores)) is not None and not active_set.adds_rank(term):
        scores[term] = np.inf
    return term, np.inf if term is None else scores[term]


def _best_removal(active_set: ActiveSet, price: float) -> tuple[int | None, float]:
    rss, sizes = active_set.removals()
    if len(idle := np.flatnonzero(np.isfinite(rss) & (sizes == active_set.size))):
        return int(idle[-1]), -np.inf  # a wholly aliased term goes first, as in R
    term = _least(scores := _score(rss, sizes, price))
    return term, np.inf if term is None else scores[term]


def forward(active_set: ActiveSet, price: float) -> Iterator[Subset]:
    """Add terms until none is left that adds anything."""
    yield active_set.subset()
    while (
        active_set.size < active_set.terms.max_size
        and (term := best_addition(active_set, price)[0]) is not None
    ):
        yield active_set.add(term).subset()


def backward(active_set: ActiveSet, price: float) -> Iterator[Subset]:
    """Start from all the terms, and drop them until only the kept ones are left."""
    for term in range(len(active_set.terms.columns)):
        if term not in active_set.chosen:
            active_set.add(term)
    yield active_set.subset()
    while (leaving := _best_removal(active_set, price)[0]) is not None:
        yield active_set.drop(leaving).subset()


def both_ways(active_set: ActiveSet, price: float) -> Iterator[Subset]:
    """Add or drop a term at a time, for as long as the score falls."""
    seen = set()
    while active_set.chosen not in seen:
        seen.add(active_set.chosen)
        yield active_set.subset()
        leaving, dropped = _best_removal(active_set, price)
        entering, added = best_addition(active_set, price)
        if min(dropped, added) >= _score(active_set.rss, active_set.size, price) - _TIE:
            return
        if leaving is not None and dropped <= added:
            active_set.drop(leaving)
        elif entering is not None:
            active_set.add(entering)
