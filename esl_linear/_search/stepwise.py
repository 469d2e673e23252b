"""Forward, backward and two-way stepwise selection."""

from collections.abc import Iterator

import numpy as np

from esl_linear._search.active_set import ActiveSet, Subset
from esl_linear._types import Array

_TIE = 1e-12  # in log RSS; the earlier term wins
_LEAST_RSS = 1e-300  # gives a perfect fit a finite score, so that its size still counts


def _score(rss: Array | float, size: Array | int, price: float) -> Array:
    """Return AIC or BIC over N, up to a constant. ``price`` is a coefficient's penalty over N."""
    return np.log(np.maximum(rss, _LEAST_RSS)) + price * size


def _first_minimum(scores: Array) -> int | None:
    """Return the position of the first score that ties with the least; None if all are infinite."""
    least = scores.min(initial=np.inf)
    return None if least == np.inf else int(np.argmax(scores <= least + _TIE))


def best_addition(active: ActiveSet, price: float) -> tuple[int | None, float]:
    """Return the term whose entry gives the lowest score, or None, and that score."""
    scores = _score(*active.additions(), price)
    while (term := _first_minimum(scores)) is not None and not active.adds_rank(term):
        scores[term] = np.inf
    return term, np.inf if term is None else scores[term]


def _best_removal(active: ActiveSet, price: float) -> tuple[int | None, float]:
    """Return the term whose removal gives the lowest score, or None, and that score."""
    rss, sizes = active.removals()
    if len(idle := np.flatnonzero(np.isfinite(rss) & (sizes == active.size))):
        return int(idle[-1]), -np.inf  # a wholly aliased term goes first, as in R
    term = _first_minimum(scores := _score(rss, sizes, price))
    return term, np.inf if term is None else scores[term]


def forward(active: ActiveSet, price: float) -> Iterator[Subset]:
    """Yield the model after each addition, until no term is left that adds anything."""
    yield active.subset()
    max_size = active.terms.max_size
    while active.size < max_size and (term := best_addition(active, price)[0]) is not None:
        yield active.add(term).subset()


def backward(active: ActiveSet, price: float) -> Iterator[Subset]:
    """Yield the model of all the terms, then that after each removal, down to the kept terms."""
    for term in range(len(active.terms.columns)):
        if term not in active.chosen:
            active.add(term)
    yield active.subset()
    while (leaving := _best_removal(active, price)[0]) is not None:
        yield active.drop(leaving).subset()


def both_ways(active: ActiveSet, price: float) -> Iterator[Subset]:
    """Yield the model after each addition or removal, for as long as the score falls."""
    seen = set()
    while active.chosen not in seen:
        seen.add(active.chosen)
        yield active.subset()
        leaving, dropped = _best_removal(active, price)
        entering, added = best_addition(active, price)
        if min(dropped, added) >= _score(active.rss, active.size, price) - _TIE:
            return
        if leaving is not None and dropped <= added:
            active.drop(leaving)
        elif entering is not None:
            active.add(entering)
