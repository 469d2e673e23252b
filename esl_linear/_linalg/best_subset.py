"""The exact best subset of each size.

The search branches on terms, by QR, until the remaining columns are few and well-conditioned
enough for the much faster ``DropTree``. On ordinary data that is at once.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from esl_linear._linalg.drop_tree import MAX_TERMS, TIE, DropTree
from esl_linear._linalg.factor import column_norms
from esl_linear._linalg.neighbours import best_pairs, swap_search
from esl_linear._linalg.stepwise import backward, best_addition, forward
from esl_linear._linalg.triangle import Triangle
from esl_linear._linalg.walk import Subset, Terms, Walk, residual_squares
from esl_linear._types import Array

# Updating (XᵀX)⁻¹ loses about this factor of precision, which leaves RSS nine digits.
_MAX_INFLATION = 1e7


class _Branch(NamedTuple):
    walk: Walk  # the terms that are in
    free: list[int]  # those that are undecided
    bound: float  # no RSS below here is less


class BestSubsets:
    """One search on the columns [1, X, y]."""

    def __init__(self, matrix: Array, noise: Array, terms: Terms) -> None:
        self.matrix, self.noise, self.terms = matrix, noise, terms
        self.best = np.full(matrix.shape[1], np.inf)
        self.best[terms.max_size + 1 :] = -np.inf
        self.winners: dict[int, frozenset[int]] = {}
        self.stack: list[_Branch] = []
        self.tree: DropTree | None = None

    def run(self, seconds: float, report: Callable[[int], object]) -> tuple[list[Subset], set[int]]:
        """The best subsets found in this time, and the sizes that are not proved optimal."""
        deadline = time.monotonic() + seconds
        for count in self._search():
            report(count)
            if time.monotonic() > deadline:
                break
        subsets = [self._fitted(self.winners[size]) for size in sorted(self.winners)]
        return subsets, self._open_sizes()

    def _search(self) -> Iterator[int]:
        start = Walk(self.matrix, self.noise, self.terms)
        free = [term for term in range(len(self.terms.columns)) if term not in start.chosen]
        self.stack.append(_Branch(start, free, 0.0))
        greedy = [forward(start.copy(), 0)]
        if len(free) <= MAX_TERMS and not self.terms.plain.all():
            greedy.append(backward(start.copy(), 0))
        for subset in itertools.chain(*greedy):
            self._offer(subset.size, subset.rss, subset.terms)
        while self.stack:
            yield 1
            yield from self._visit(self.stack.pop())

    def _offer(self, size: int, rss: float, terms: Iterable[int]) -> None:
        if rss < self.best[size] * TIE:
            self.best[size], self.winners[size] = rss, frozenset(terms)

    def _hopeless(self, bound: float, low: int, high: int) -> bool:
        return bound >= self.best[low : high + 1].max(initial=-np.inf) * TIE

    def _visit(self, branch: _Branch) -> Iterator[int]:
        walk, free, bound = branch
        terms, size = self.terms, walk.size
        self._offer(size, walk.rss, walk.chosen)
        columns = terms.columns_of(free)
        if self._hopeless(bound, size + 1, size + len(columns)) or not len(walk.triangle.residual):
            return
        if terms.max_size - size <= 2 and terms.plain[free].all():
            self.stack.append(branch)  # still open if time runs out
            yield from self._finish(walk, free)
            self.stack.pop()
            return
        culprit = None
        if len(columns) <= len(walk.triangle.residual) + MAX_TERMS:
            whole = self._solve([*walk.triangle.active, *columns])
            bound = residual_squares(whole)
            if self._hopeless(bound, size + 1, whole.rank - terms.intercept):
                return
            culprit = _troublesome(whole, walk.triangle.rank)
            if culprit is None and len(free) <= MAX_TERMS:
                yield from self._drop_tree(walk, free, whole)
                return
        if culprit is None or len(columns) >= len(walk.triangle.residual):
            term = self._strongest(walk, free)
        else:
            term = next(term for term in free if columns[culprit] in terms.columns[term])
        self._branch(walk, free, bound, term)

    def _branch(self, walk: Walk, free: list[int], bound: float, term: int) -> None:
        gone = {term, *self.terms.children[term]}
        self.stack.append(_Branch(walk, [t for t in free if t not in gone], bound))
        larger = walk.copy().add(term)
        useful = larger.size > walk.size or self.terms.children[term]
        if useful and larger.size <= self.terms.max_size:
            self.stack.append(_Branch(larger, [t for t in free if t not in larger.chosen], bound))

    def _strongest(self, walk: Walk, free: list[int]) -> int:
        """The term to decide next. Once the strong ones are out, the bound soon ends a branch."""
        residual = walk.triangle.residual
        columns = residual[:, self.terms.first[free]]
        lengths = np.maximum(column_norms(columns), 1e-300)
        return free[int(np.argmax(np.abs(residual[:, -1] @ columns) / lengths))]

    def _finish(self, walk: Walk, free: list[int]) -> Iterator[int]:
        """With room for two more plain terms at most, try them all at once."""
        term = best_addition(walk, 0)[0]  # an excluded term is as good a candidate as any
        if term is not None:
            one = walk.copy().add(term)
            self._offer(one.size, one.rss, one.chosen)
        if self.terms.max_size - walk.size < 2:
            return
        columns = self.terms.first[free]
        for pairs in best_pairs(walk.triangle, columns, self.best[walk.size + 2 :]):
            for i, j in pairs:
                two = self._solve([*walk.triangle.active, columns[i], columns[j]])
                size = two.rank - self.terms.intercept
                self._offer(size, residual_squares(two), [*walk.chosen, free[i], free[j]])
            yield len(free)

    def _drop_tree(self, walk: Walk, free: list[int], whole: Triangle) -> Iterator[int]:
        terms, start = self.terms, walk.triangle.rank
        bit = {term: 1 << place for place, term in enumerate(free)}
        own = [bit[term] for term in free for _ in terms.columns[term]]
        below = {t: bit[t] + sum(bit.get(child, 0) for child in terms.children[t]) for t in free}
        needing = [below[term] for term in free for _ in terms.columns[term]]
        r = whole.explained[start:, start:]
        root = whole.inverse[start:, start:] * column_norms(r[:, :-1])[:, None]
        rss, size = residual_squares(whole), whole.rank - terms.intercept
        floor = float(whole.tolerance(-1)) ** 2

        best = self.best.copy()
        best[np.setdiff1d(np.arange(len(best)), walk.size + _sums(terms, free))] = -np.inf
        found = partial(self._found, best, walk, bit, floor)
        found(size, rss, 0)
        if terms.plain[free].all():
            swap_search(r, rss, best[walk.size :], lambda k, *more: found(walk.size + k, *more))
        self.tree = DropTree(np.array(own, np.uint64), np.array(needing, np.uint64), best, found)
        yield from self.tree.run(root @ root.T, root @ r[:, -1], rss, size)
        self.tree = None

    def _found(
        self,
        best: Array,
        walk: Walk,
        bit: dict[int, int],
        floor: float,
        size: int,
        rss: float,
        out: int,
    ) -> None:
        chosen = [*walk.chosen, *(term for term, mask in bit.items() if not out & mask)]
        self._offer(size, rss if rss > floor else 0.0, chosen)
        best[size] = self.best[size]

    def _open_sizes(self) -> set[int]:
        sizes = set() if self.tree is None else self.tree.open_sizes()
        for walk, free, bound in self.stack:
            reach = range(walk.size, walk.size + len(self.terms.columns_of(free)) + 1)
            low = int(walk.size in self.winners and walk.rss >= self.best[walk.size] * TIE)
            sizes.update(size for size in reach[low:] if not self._hopeless(bound, size, size))
        return sizes

    def _solve(self, columns: list[int]) -> Triangle:
        order = [*columns, -1]
        return Triangle.in_order(self.matrix[:, order], self.noise[order], len(columns))

    def _fitted(self, chosen: frozenset[int]) -> Subset:
        """A winner, computed afresh from the factor, and rid of any term that adds nothing."""
        columns = self.terms.model(sorted(chosen))
        triangle = self._solve(columns)
        spare = chosen - self.terms.keep if triangle.rank < len(columns) else ()
        for term in sorted(spare, reverse=True):
            if chosen.isdisjoint(self.terms.children[term]):
                fewer = chosen - {term}
                if self._solve(self.terms.model(sorted(fewer))).rank == triangle.rank:
                    return self._fitted(fewer)
        coef, size = (
            triangle.inverse @ triangle.explained[:, -1],
            triangle.rank - self.terms.intercept,
        )
        active = [columns[j] for j in triangle.active]
        return Subset(chosen, size, residual_squares(triangle), active, coef)


def _troublesome(whole: Triangle, start: int) -> int | None:
    """A free column that is aliased or nearly so, by its place among the free ones."""
    count = whole.matrix.shape[1] - 1
    if whole.rank < count:
        return max(int(np.setdiff1d(np.arange(count), whole.active)[-1]) - start, 0)
    lengths = column_norms(whole.explained[start:, start:-1])
    inflation = column_norms(whole.inverse[start:, start:].T * lengths) ** 2
    return int(inflation.argmax()) if inflation.max() > _MAX_INFLATION else None


def _sums(terms: Terms, free: list[int]) -> Array:
    """The numbers of columns that some of these terms can add up to."""
    sums = {0}
    for term in free:
        sums |= {total + len(terms.columns[term]) for total in sums}
    return np.array(sorted(sums))
