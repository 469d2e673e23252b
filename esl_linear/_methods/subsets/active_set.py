"""A subset of terms that grows and shrinks by updating one triangle, and stepwise searches with
it.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr_delete

from esl_linear._linalg.moments import column_norms, triangular_inverse
from esl_linear._linalg.triangle import Triangle
from esl_linear._types import Array

# A triangle that a column leaves at the cost of its area, not its volume.

_SMALL = 32  # up to this rank, a fresh decomposition is as quick
_MAX_SHRINKAGE = 16  # a row of R⁻¹ keeps the rounding error of its greatest length: lose one digit


class DowndatedTriangle(Triangle):
    """A QR decomposition from which a column is removed in O(p²) steps rather than O(p³).

    The Givens rotations G that make R triangular again also turn R⁻¹ into R⁻¹Gᵀ.
    """

    def __init__(self, matrix: Array, noise: Array) -> None:
        super().__init__(matrix, noise)
        self._longest = np.zeros(matrix.shape[1])  # each column's row of R⁻¹, since it was fresh

    def drop(self, columns: Iterable[int]) -> None:
        """Take out those of these columns that are active."""
        if self.rank <= _SMALL:
            return super().drop(columns)
        longest = self._longest.copy()  # copies of the triangle share it
        longest[self.active] = np.maximum(longest[self.active], column_norms(self.inverse.T))
        for column in set(columns).intersection(self.active):
            self._rotate_out(self.active.index(column))
        if (longest[self.active] > _MAX_SHRINKAGE * column_norms(self.inverse.T)).any():
            self.inverse[:] = triangular_inverse(self.explained[:, self.active])
            longest[:] = 0
        self._longest = longest

    def _rotate_out(self, place: int) -> None:
        """Remove the active column at this position, updating both R and R⁻¹ in place."""
        rows = self.explained[place:]
        inverse = self.inverse
        width = self.matrix.shape[1]
        if len(rows) > 1:
            idle = np.ones(width, bool)
            idle[self.active] = False
            # The leaving column comes twice: once to be deleted, and once to be rotated.
            order = np.concatenate([self.active[place:], [self.active[place]], idle.nonzero()[0]])
            stacked = np.hstack([rows.take(order, 1), inverse[:place, place:].T])
            below, rotated = qr_delete(
                inverse[place:, place:], stacked, 0, which="col", check_finite=False
            )
            rows[:, order[1:]] = rotated[:, : len(order) - 1]
            inverse[:place, place:] = rotated[:, len(order) - 1 :].T
            inverse[place:-1, place:] = below[1:]
        del self.active[place]


# A subset of terms that can grow and shrink, by updating one triangle.

TIE = 1 - 1e-11  # a subset must beat the best one known by more than rounding error
_BLOCK = 32  # more columns than this enter together
_CANCELLED = 1e-4  # a fall in RSS to less than this share loses four digits in the subtraction


@dataclass(frozen=True)
class Terms:
    """The terms that a search may choose from. A term is known by its position in the formula."""

    columns: list[list[int]]
    parents: list[frozenset[int]]  # all the lower-order terms that each needs
    keep: frozenset[int]
    intercept: bool
    max_size: int

    @cached_property
    def children(self) -> list[set[int]]:
        """For each term, the higher-order terms that need it in the model."""
        children: list[set[int]] = [set() for _ in self.columns]
        for term, parents in enumerate(self.parents):
            for parent in parents:
                children[parent].add(term)
        return children

    @cached_property
    def first(self) -> Array:
        """Each term's first column."""
        return np.array([columns[0] for columns in self.columns], int)

    @cached_property
    def plain(self) -> Array:
        """For each term, whether it is one column that is in no interaction and is none."""
        triples = zip(self.columns, self.parents, self.children)
        return np.array([len(cols) == 1 and not (up or down) for cols, up, down in triples], bool)

    @cached_property
    def linked(self) -> list[int]:
        """The terms that are not plain, with lower-order terms before their interactions."""
        return sorted(np.flatnonzero(~self.plain).tolist(), key=lambda t: len(self.parents[t]))

    def with_terms(self, chosen: frozenset[int], entering: list[int]) -> frozenset[int]:
        """Return ``chosen`` with the ``entering`` terms and the lower-order terms they need."""
        return chosen.union(entering, *(self.parents[term] for term in entering))

    def removable(self, chosen: frozenset[int]) -> list[int]:
        """Return the chosen terms that may leave: not kept, and in no chosen interaction."""
        return [t for t in sorted(chosen - self.keep) if chosen.isdisjoint(self.children[t])]

    def columns_of(self, terms: Iterable[int]) -> list[int]:
        """Return the columns of some terms, in the order given."""
        return [column for term in terms for column in self.columns[term]]

    def model(self, terms: Iterable[int]) -> list[int]:
        """Return the columns of a model with these terms, starting with any intercept."""
        return [0] * self.intercept + self.columns_of(terms)


class Subset(NamedTuple):
    """A fitted subset. Its size is its rank, without the intercept."""

    terms: frozenset[int]
    size: int
    rss: float
    columns: list[int]
    coef: Array


def residual_squares(triangle: Triangle) -> float:
    """Return the RSS of the response, the last column; 0 if it is only rounding error."""
    resid = triangle.residual[:, -1]
    rss = float(resid @ resid)
    return rss if rss > triangle.tolerance(-1) ** 2 else 0.0


def find_replaceable(triangle: Triangle, columns: Iterable[int]) -> Array:
    """Return, for each active column, whether an aliased one might take its place.

    That is so if one of ``columns`` is a combination of active columns that includes it.
    """
    aliased = np.array(sorted(set(columns).difference(triangle.active)), int)
    shares = np.abs(triangle.inverse @ triangle.explained[:, aliased])
    return (shares > np.outer(column_norms(triangle.inverse.T), triangle.noise[aliased])).any(1)


class ActiveSet:
    """The terms now in the model, and their fit, in a search on the columns [1, X, y]."""

    def __init__(self, matrix: Array, noise: Array, terms: Terms) -> None:
        self.terms = terms
        self.chosen = terms.keep
        self.triangle: Triangle = DowndatedTriangle(matrix, noise)
        self._enter(terms.model(sorted(terms.keep)))

    @property
    def size(self) -> int:
        """The number of independent coefficients, without the intercept."""
        return self.triangle.rank - self.terms.intercept

    @property
    def rss(self) -> float:
        """The residual sum of squares."""
        return residual_squares(self.triangle)

    def subset(self) -> Subset:
        """Return the current terms and their fit."""
        coef = self.triangle.inverse @ self.triangle.explained[:, -1]
        return Subset(self.chosen, self.size, self.rss, list(self.triangle.active), coef)

    def copy(self) -> ActiveSet:
        """Return a copy that can be changed without changing this one."""
        other = copy.copy(self)
        other.triangle = self.triangle.copy()
        return other

    def add(self, term: int) -> ActiveSet:
        """Enter a term, with any lower-order terms that it lacks, and return self."""
        entering = [*sorted(self.terms.parents[term] - self.chosen), term]
        self._enter(self.terms.columns_of(entering))
        self.chosen = self.chosen.union(entering)
        return self

    def _enter(self, columns: list[int]) -> None:
        """Add these columns to the QR decomposition, skipping any that are aliased."""
        residual = self.triangle.residual
        if min(len(columns), len(residual)) > _BLOCK:  # one rotation leaves each little to do
            rotation, r = np.linalg.qr(residual[:, columns], mode="complete")
            residual[:] = rotation.T @ residual
            residual[:, columns] = r
        self.triangle.extend(columns)

    def drop(self, term: int) -> ActiveSet:
        """Take out a term, and return self. Columns that it made aliased come back in."""
        self.chosen = self.chosen - {term}
        self.triangle.drop(self.terms.columns[term])
        active = set(self.triangle.active)
        self.triangle.extend(c for c in self.terms.model(sorted(self.chosen)) if c not in active)
        return self

    def additions(self) -> tuple[Array, Array]:
        """Return, for each term, the RSS and the size that the model would have with it.

        The RSS is infinite if the term may not enter, or adds nothing. A plain term's aliasing is
        tested only roughly here. See ``adds_rank``.
        """
        terms = self.terms
        after = self._rss_after_one_column()
        sizes = np.full(len(after), self.size + 1)
        idle = set(self.chosen)  # an aliased term must not block the terms that need it
        for term in terms.linked:
            if term in self.chosen or not terms.parents[term] <= idle:
                after[term] = np.inf
            elif len(terms.columns[term]) > 1 or terms.children[term]:
                after[term], sizes[term] = self._fit_after_columns(terms.columns[term])
                if sizes[term] == self.size:
                    idle.add(term)
        return np.where((self.size < sizes) & (sizes <= terms.max_size), after, np.inf), sizes

    def _rss_after_one_column(self) -> Array:
        """Return the RSS after each term's first column enters; inf if it is aliased."""
        first = self.terms.first
        residual = self.triangle.residual
        rss = self.rss
        lengths = column_norms(residual)[first]
        noise = self.triangle.noise[first]
        usable = lengths > noise
        lengths[~usable] = np.inf
        # A column lowers the RSS by the square of y's residual along the column's own residual.
        effects = (residual[:, -1] @ residual)[first] / lengths
        after = np.maximum(rss - effects**2, 0)
        close = np.flatnonzero(after < _CANCELLED * rss)
        if len(close):  # the subtraction cancelled, so form these residuals in full
            coef = effects[close] / lengths[close]
            left = column_norms(residual[:, -1:] - residual[:, first[close]] * coef)
            floor = self.triangle.tolerance(-1) + np.abs(coef) * noise[close]
            after[close] = np.where(left > floor, left**2, 0)
        return np.where(usable, after, np.inf)

    def _fit_after_columns(self, columns: list[int]) -> tuple[float, int]:
        """Return the RSS and the size of the current model if these columns were added to it."""
        used = np.array([*columns, -1])
        residual = self.triangle.residual[:, used]
        noise = self.triangle.tolerance(used)
        trial = Triangle.in_order(residual, noise, len(columns))
        return residual_squares(trial), self.size + trial.rank

    def adds_rank(self, term: int) -> bool:
        """Return whether a term has a column that the current ones do not explain."""
        columns = np.array(self.terms.columns[term])
        lengths = column_norms(self.triangle.residual[:, columns])
        return bool((lengths > self.triangle.tolerance(columns)).any())

    def removals(self) -> tuple[Array, Array]:
        """Return, for each term, the RSS and the size that the model would have without it.

        The RSS is infinite if the term may not leave.
        """
        terms = self.terms
        triangle = self.triangle
        rss = self.rss
        after = np.full(len(terms.columns), np.inf)
        sizes = np.zeros(len(terms.columns), int)
        place = np.full(triangle.matrix.shape[1], -1)
        place[triangle.active] = np.arange(triangle.rank)
        tangled = find_replaceable(triangle, terms.model(self.chosen))
        # Row j of R⁻¹ points along what column j inverse adds to the span.
        inverse = triangle.inverse
        effects = triangle.explained[:, -1]
        costs = (inverse @ effects / column_norms(inverse.T)) ** 2
        removable = np.array(terms.removable(self.chosen), int)
        row = place[terms.first[removable]]
        simple = terms.plain[removable] & np.isin(row, np.flatnonzero(~tangled))
        after[removable[simple]] = rss + costs[row[simple]]
        sizes[removable[simple]] = self.size - 1
        for term in removable[~simple].tolist():
            rows = [place[column] for column in terms.columns[term] if place[column] >= 0]
            if tangled[rows].any():
                trial = self.copy().drop(term)
                after[term] = trial.rss
                sizes[term] = trial.size
            elif len(rows) == 1:
                after[term] = rss + costs[rows[0]]
                sizes[term] = self.size - 1
            else:
                lost = effects @ np.linalg.qr(inverse[rows].T)[0]
                after[term] = rss + lost @ lost
                sizes[term] = self.size - len(rows)
        return np.where(after > triangle.tolerance(-1) ** 2, after, 0), sizes


# Forward, backward and two-way stepwise selection.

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
