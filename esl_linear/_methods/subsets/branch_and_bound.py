"""The exact best subset of each size, by branch and bound."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import numpy as np

from esl_linear._linalg.moments import column_norms, triangular, triangular_inverse
from esl_linear._linalg.triangle import Triangle
from esl_linear._methods.subsets.active_set import (
    TIE,
    ActiveSet,
    Subset,
    Terms,
    backward,
    forward,
    residual_squares,
)
from esl_linear._methods.subsets.drop_tree import MAX_COLUMNS, MAX_TERMS, DropTree, Records
from esl_linear._methods.tuning.choice import TieRule
from esl_linear._types import Array

# Searches among single columns that are quick enough to do in full.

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


# The exact best subset of each size, by branch and bound.
#
# A branch has some terms in and some undecided, and no RSS in it is less than that of them all. It
# is split on one term, by QR, until a faster method can finish it: a ``DropTree`` when the
# undecided
# columns are well-conditioned, which on ordinary data is at once; or a table of every addition,
# when
# few terms are left or there is room for only two more columns.

# Updating (XᵀX)⁻¹ multiplies rounding error by the largest VIF. This one leaves RSS nine digits.
_MAX_INFLATION = 1e7
_OUTSIZED = 16  # times as many columns as the narrowest term


class _Branch(NamedTuple):
    """The subsets that have all the ``chosen`` terms and any of the ``free`` ones.

    It holds no matrix, so that a deep stack stays small.
    """

    chosen: frozenset[int]
    free: list[int]  # the undecided terms
    sizes: range  # the sizes that it might improve
    bound: float = 0.0


class BestSubsets:
    """One search on the columns [1, X, y].

    Each part of it is a generator that yields often, with a count of the subsets examined, so that
    ``run`` alone watches the clock. A branch leaves the stack only once it is dealt with.
    With a criterion's ``rule``, only the subset that it would choose is sure to be found. A good
    subset to ``start`` from then spares the greedy searches.
    """

    def __init__(
        self,
        matrix: Array,
        noise: Array,
        terms: Terms,
        rule: TieRule | None = None,
        start: frozenset[int] | None = None,
    ) -> None:
        self.terms = terms
        self.records = Records(matrix, noise, terms, rule)
        self.stack: list[_Branch] = []
        self.tree: DropTree | None = None  # while it works on the top of the stack
        self.start = start
        self.swapped = start is not None

    def run(
        self, seconds: float, grace: float, report: Callable[[int], object]
    ) -> tuple[list[Subset], set[int]]:
        """Return the best subsets found in ``seconds``, and the sizes not proved optimal.

        The greedy start, without which there is no path, may take ``grace`` seconds in any case.
        ``report`` is called with the count of each batch of subsets examined.
        """
        start = time.monotonic()
        phases = (
            (self._start_greedily(seconds < np.inf), max(seconds, grace)),
            (self._search(), seconds),
        )
        for steps, allowed in phases:
            for count in steps:
                report(count)
                if time.monotonic() - start >= allowed:
                    break
        return self.records.subsets(), self._open_sizes()

    def _open_sizes(self) -> set[int]:
        """Return the sizes at which an unfinished branch might still hold a better subset."""
        sizes = self.tree.open_sizes() if self.tree else set()
        for branch in self.stack[:-1] if self.tree else self.stack:
            sizes.update(
                self.records.improvable_sizes(branch.bound, branch.sizes, 0, branch.sizes.stop)
            )
        return sizes

    def _start_greedily(self, timed: bool) -> Iterator[int]:
        """Stack the root branch, and set the first records by stepwise selection.

        Yields 1 after each step. ``timed`` says that there is a time limit.
        """
        kept = ActiveSet(self.records.matrix, self.records.noise, self.terms)
        free = [term for term in range(len(self.terms.columns)) if term not in kept.chosen]
        sizes = range(kept.size + 1, len(self.records.rss))
        # Against the clock, the smallest sizes go first: they are the quickest to prove.
        parts = [sizes[3:], sizes[2:3], sizes[:2]] if timed else [sizes]
        self.stack = [_Branch(kept.chosen, free, part) for part in parts if part]
        if self.start is not None:
            self.records.offer(kept.size, kept.rss, kept.subset())
            self.records.fit_and_offer(self.start)
            return
        greedy = forward(kept, 0)
        if len(free) <= MAX_TERMS and not self.terms.plain.all():  # swaps need plain terms
            greedy = itertools.chain(greedy, backward(kept.copy(), 0))
        for step, subset in enumerate(greedy):
            self.records.offer(subset.size, subset.rss, subset)
            if step:  # a path always has one step
                yield 1

    def _search(self) -> Iterator[int]:
        """Work through the stack of branches, yielding counts of the subsets examined."""
        while self.stack:
            yield 1
            self.stack[-1:] = yield from self._visit(self.stack[-1])

    def _visit(self, branch: _Branch) -> Generator[int, None, list[_Branch]]:
        """Search a branch to its end, or split it. Return the branches that replace it.

        Like every part of the search, it yields counts of the subsets examined.
        """
        inside = self.records.fit_and_offer(branch.chosen).columns
        branch, whole = self._bound(branch, inside)
        if not branch.sizes:
            return []
        free = branch.free
        room = branch.sizes[-1] - self._size_of(inside)
        # ``whole`` is the fit of all the branch's terms, and ``room`` the most that size can grow.
        collinear = None if whole is None else _most_collinear(whole, len(inside))
        if whole is not None and collinear is None:
            yield from self._swap(branch, whole)
            fits = len(free) <= MAX_TERMS and whole.rank - len(inside) <= MAX_COLUMNS
            if room > 3 and fits and self._outsized_term(free) is None:
                yield from self._try_removals(branch, whole)
                return []
        if room <= 2 or (
            len(free) <= FEW and all(self._enters_as_one_column(t, branch.chosen) for t in free)
        ):
            yield from self._try_additions(branch, inside, room)
            return []
        return self._split(branch, inside, collinear)

    def _size_of(self, independent: list[int]) -> int:
        """Return the size of a model with these independent columns: the intercept is free."""
        return len(independent) - self.terms.intercept

    def _enters_as_one_column(self, term: int, chosen: frozenset[int]) -> bool:
        """Return whether adding a term to ``chosen`` would add exactly one column."""
        return len(self.terms.columns[term]) == 1 and self.terms.parents[term] <= chosen

    def _bound(self, branch: _Branch, inside: list[int]) -> tuple[_Branch, Triangle | None]:
        """Return the branch, cut to the sizes it might improve, and the fit of all its terms.

        No subset has a lower RSS than that fit. It is None where it could rule nothing out.
        ``inside`` lists the independent columns of the chosen terms.
        """
        records = self.records
        size = self._size_of(inside)
        columns = self.terms.columns_of(branch.free)
        sizes = records.improvable_sizes(branch.bound, branch.sizes, size + 1, size + len(columns))
        wide = len(inside) + len(columns) > len(records.matrix) + MAX_TERMS  # the bound is 0
        if not sizes or sizes[-1] <= size + 2 or wide:
            return branch._replace(sizes=sizes), None
        whole = records.solve(inside + columns)
        bound = residual_squares(whole)
        sizes = records.improvable_sizes(bound, sizes, 0, self._size_of(whole.active))
        return branch._replace(sizes=sizes, bound=bound), whole

    def _outsized_term(self, free: list[int]) -> int | None:
        """Return a term with far more columns than another, such as a large factor, or None.

        It is decided first. A ``DropTree`` would remove its columns one by one, and try the narrow
        terms again at each stage.
        """
        widths = [len(self.terms.columns[term]) for term in free]
        return free[int(np.argmax(widths))] if max(widths) > _OUTSIZED * min(widths) else None

    def _split(self, branch: _Branch, inside: list[int], place: int | None) -> list[_Branch]:
        """Return the two branches without and with one free term. The second is searched first.

        ``place`` is the position, among the free columns, of a collinear one to split on, if any.
        """
        terms = self.terms
        free = branch.free
        columns = terms.columns_of(free)
        if place is None and (outsized := self._outsized_term(free)) is not None:
            place = columns.index(terms.columns[outsized][0])
        elif place is None or len(inside) + len(columns) > len(self.records.matrix):
            # Take the strongest. Once the strong terms are out, the bound soon ends a branch.
            x, resid = self.records.directions(inside, columns)
            place = int(np.argmax(np.abs(resid @ x)))
        term = next(term for term in free if columns[place] in terms.columns[term])
        gone = {term, *terms.children[term]}
        larger = terms.with_terms(branch.chosen, [term])
        branches = [branch._replace(free=[t for t in free if t not in gone])]
        if terms.children[term] or self.records.fit_and_offer(larger).size > self._size_of(inside):
            free = [t for t in free if t not in larger]
            branches.append(branch._replace(chosen=larger, free=free))
        return branches

    def _try_additions(self, branch: _Branch, inside: list[int], room: int) -> Iterator[int]:
        """Finish a branch by trying every way to raise its size by up to ``room``.

        If ``room`` is over 2, each free term must enter as one column.
        """
        terms = self.terms
        records = self.records
        chosen = branch.chosen
        single = {}  # the terms that raise it by 1, each with the column that does so
        for term in branch.free:
            if self._enters_as_one_column(term, chosen):
                single[term] = terms.columns[term][0]
                continue
            larger = terms.with_terms(chosen, [term])
            columns = inside + terms.columns_of(larger - chosen)
            triangle = records.solve(columns)
            records.offer(self._size_of(triangle.active), residual_squares(triangle), larger)
            if triangle.rank == len(inside) + 1:
                single[term] = columns[triangle.active[-1]]
            yield 1
        x, resid = records.directions(inside, list(single.values()))
        names = np.array(list(single))
        best = records.rss[self._size_of(inside) + 1 :][:room]
        for places in promising_additions(x, resid, best):
            if len(places):
                records.fit_and_offer(terms.with_terms(chosen, names[places].tolist()))
            yield 1

    def _swap(self, branch: _Branch, whole: Triangle) -> Iterator[int]:
        """Look for better subsets by swapping terms, once, at the first branch that allows it.

        It yields 1 for each subset examined.
        """
        if self.swapped or not self.terms.plain[branch.free].all():
            return
        self.swapped = True
        start = whole.rank - len(branch.free)
        free = np.array(branch.free)
        size = start - self.terms.intercept
        for places, excess in swap_search(whole.explained[start:, start:]):
            if self.records.is_beaten_by(size + len(places), branch.bound + excess):
                self.records.fit_and_offer(branch.chosen.union(free[places].tolist()))
            yield 1

    def _try_removals(self, branch: _Branch, whole: Triangle) -> Iterator[int]:
        """Finish a well-conditioned branch by dropping columns from its ``whole`` fit."""
        terms = self.terms
        free = branch.free
        rss = branch.bound
        widths = [len(terms.columns[term]) for term in free]
        size = self._size_of(whole.active)
        bits = {term: 1 << place for place, term in enumerate(free)}
        needing = [bits[t] + sum(bits.get(child, 0) for child in terms.children[t]) for t in free]
        masks = np.repeat(np.array([list(bits.values()), needing], np.uint64), widths, axis=1)

        def found(size: int, rss: float, out: int) -> None:
            """Record a better subset, given as the bit mask of the free terms that are ``out``."""
            self.records.offer(size, rss, branch.chosen.union(t for t in free if not out & bits[t]))

        found(size, rss, 0)
        best = np.full(size + 1, -np.inf)
        wanted = [size - gone for gone in _subset_sums(widths) if size - gone in branch.sizes]
        best[wanted] = self.records.rss[wanted]
        start = whole.rank - sum(widths)
        r = whole.explained[start:, start:]
        root = whole.inverse[start:, start:] * column_norms(r[:, :-1])[:, None]
        ceiling = self.records.ceiling[: size + 1]
        floor = float(whole.tolerance(-1)) ** 2
        self.tree = DropTree(masks[0], masks[1], best, ceiling, floor, found)
        yield from self.tree.run(root @ root.T, root @ r[:, -1], rss, size)
        self.tree = None


def _most_collinear(whole: Triangle, start: int) -> int | None:
    """Return the position among the free columns of one that is aliased or nearly so.

    The free columns of ``whole`` begin at ``start``. None means that all are well-conditioned.
    """
    count = whole.matrix.shape[1] - 1
    if whole.rank < count:
        return max(max(set(range(count)).difference(whole.active)) - start, 0)
    lengths = column_norms(whole.explained[start:, start:-1])
    inflation = column_norms(whole.inverse[start:, start:].T * lengths) ** 2
    return int(inflation.argmax()) if inflation.max() > _MAX_INFLATION else None


def _subset_sums(widths: list[int]) -> set[int]:
    """Return every number of columns that some terms of these widths add up to."""
    sums = {0}
    for width in widths:
        sums |= {total + width for total in sums}
    return sums
