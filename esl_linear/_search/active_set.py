"""A subset of terms that can grow and shrink, by updating one triangle."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from esl_linear._linalg.moments import column_norms
from esl_linear._linalg.triangle import Triangle
from esl_linear._search.downdating import DowndatedTriangle
from esl_linear._types import Array

TIE = 1 - 1e-11  # a subset must beat the best one known by more than rounding error
_BLOCK = 32  # more columns than this enter together
_CANCELLED = 1e-4  # a fall in RSS to less than this share loses four digits in the subtraction


@dataclass(frozen=True)
class Terms:
    """The terms that a search may choose from, by number."""

    columns: list[list[int]]
    parents: list[frozenset[int]]  # all the lower-order terms that each needs
    keep: frozenset[int]
    intercept: bool
    max_size: int

    @cached_property
    def children(self) -> list[set[int]]:
        """The terms that need each term."""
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
        """Whether each term is one column that neither needs nor is needed by another."""
        triples = zip(self.columns, self.parents, self.children)
        return np.array([len(own) == 1 and not up and not down for own, up, down in triples], bool)

    @cached_property
    def linked(self) -> list[int]:
        """The terms that are not plain, each after those that it needs."""
        return sorted(np.flatnonzero(~self.plain).tolist(), key=lambda t: len(self.parents[t]))

    def enlarged(self, chosen: frozenset[int], entering: list[int]) -> frozenset[int]:
        """A subset with further terms, and the lower-order terms that they need."""
        return chosen.union(entering, *(self.parents[term] for term in entering))

    def removable(self, chosen: frozenset[int]) -> list[int]:
        """The chosen terms that nothing keeps in."""
        return [t for t in sorted(chosen - self.keep) if chosen.isdisjoint(self.children[t])]

    def columns_of(self, terms: Iterable[int]) -> list[int]:
        """The columns of some terms, in the order given."""
        return [column for term in terms for column in self.columns[term]]

    def model(self, terms: Iterable[int]) -> list[int]:
        """The columns of a model with these terms."""
        return [0] * self.intercept + self.columns_of(terms)


class Subset(NamedTuple):
    """A fitted subset. Its size is its rank, without the intercept."""

    terms: frozenset[int]
    size: int
    rss: float
    columns: list[int]
    coef: Array


def residual_squares(triangle: Triangle) -> float:
    """The RSS of the last column, or 0 if it is only rounding error."""
    resid = triangle.residual[:, -1]
    rss = float(resid @ resid)
    return rss if rss > triangle.tolerance(-1) ** 2 else 0.0


def replaceable(triangle: Triangle, columns: Iterable[int]) -> Array:
    """For each active column, whether an aliased one among ``columns`` might take its place."""
    aliased = np.array(sorted(set(columns).difference(triangle.active)), int)
    shares = np.abs(triangle.inverse @ triangle.explained[:, aliased])
    return (shares > np.outer(column_norms(triangle.inverse.T), triangle.noise[aliased])).any(1)


class ActiveSet:
    """The terms now in the model, and their fit, in a search on the columns [1, X, y]."""

    def __init__(self, matrix: Array, noise: Array, terms: Terms) -> None:
        self.terms, self.chosen = terms, terms.keep
        self.triangle: Triangle = DowndatedTriangle(matrix, noise)
        self._enter(terms.model(sorted(terms.keep)))

    @property
    def size(self) -> int:
        """The rank, without the intercept."""
        return self.triangle.rank - self.terms.intercept

    @property
    def rss(self) -> float:
        """The residual sum of squares."""
        return residual_squares(self.triangle)

    def subset(self) -> Subset:
        """The current fit."""
        coef = self.triangle.inverse @ self.triangle.explained[:, -1]
        return Subset(self.chosen, self.size, self.rss, list(self.triangle.active), coef)

    def copy(self) -> ActiveSet:
        """An independent copy."""
        other = copy.copy(self)
        other.triangle = self.triangle.copy()
        return other

    def add(self, term: int) -> ActiveSet:
        """Enter a term, with any lower-order terms that it lacks."""
        entering = [*sorted(self.terms.parents[term] - self.chosen), term]
        self._enter(self.terms.columns_of(entering))
        self.chosen = self.chosen.union(entering)
        return self

    def _enter(self, columns: list[int]) -> None:
        residual = self.triangle.residual
        if min(len(columns), len(residual)) > _BLOCK:  # one rotation leaves each little to do
            rotation, r = np.linalg.qr(residual[:, columns], mode="complete")
            residual[:] = rotation.T @ residual
            residual[:, columns] = r
        self.triangle.extend(columns)

    def drop(self, term: int) -> ActiveSet:
        """Take out a term. Columns that it made aliased come back in."""
        self.chosen = self.chosen - {term}
        self.triangle.drop(self.terms.columns[term])
        active = set(self.triangle.active)
        self.triangle.extend(c for c in self.terms.model(sorted(self.chosen)) if c not in active)
        return self

    def additions(self) -> tuple[Array, Array]:
        """For each term, the RSS and the size after it enters; inf if it may not, or adds nothing.

        A plain term's aliasing is tested only roughly here. See ``adds_rank``.
        """
        terms, after = self.terms, self._after_one_column()
        sizes = np.full(len(after), self.size + 1)
        idle = set(self.chosen)  # an aliased term must not block the terms that need it
        for term in terms.linked:
            if term in self.chosen or not terms.parents[term] <= idle:
                after[term] = np.inf
            elif len(terms.columns[term]) > 1 or terms.children[term]:
                after[term], sizes[term] = self._after_columns(terms.columns[term])
                if sizes[term] == self.size:
                    idle.add(term)
        return np.where((self.size < sizes) & (sizes <= terms.max_size), after, np.inf), sizes

    def _after_one_column(self) -> Array:
        """The RSS after each term's first column enters, or inf if it is plainly aliased."""
        first, residual, rss = self.terms.first, self.triangle.residual, self.rss
        lengths, noise = column_norms(residual)[first], self.triangle.noise[first]
        usable = lengths > noise
        lengths[~usable] = np.inf
        effects = (residual[:, -1] @ residual)[first] / lengths
        after = np.maximum(rss - effects**2, 0)
        if len(close := np.flatnonzero(after < _CANCELLED * rss)):
            coef = effects[close] / lengths[close]
            left = column_norms(residual[:, -1:] - residual[:, first[close]] * coef)
            floor = self.triangle.tolerance(-1) + np.abs(coef) * noise[close]
            after[close] = np.where(left > floor, left**2, 0)
        return np.where(usable, after, np.inf)

    def _after_columns(self, columns: list[int]) -> tuple[float, int]:
        """The RSS and the size after some columns enter, from their residuals alone."""
        used = np.array([*columns, -1])
        residual, noise = self.triangle.residual[:, used], self.triangle.tolerance(used)
        trial = Triangle.in_order(residual, noise, len(columns))
        return residual_squares(trial), self.size + trial.rank

    def adds_rank(self, term: int) -> bool:
        """Whether a term that ``additions`` offers is really not aliased."""
        columns = np.array(self.terms.columns[term])
        lengths = column_norms(self.triangle.residual[:, columns])
        return bool((lengths > self.triangle.tolerance(columns)).any())

    def removals(self) -> tuple[Array, Array]:
        """For each term, the RSS and the size after it leaves; inf if it may not."""
        terms, triangle, rss = self.terms, self.triangle, self.rss
        after, sizes = np.full(len(terms.columns), np.inf), np.zeros(len(terms.columns), int)
        place = np.full(triangle.matrix.shape[1], -1)
        place[triangle.active] = np.arange(triangle.rank)
        tangled = replaceable(triangle, terms.model(self.chosen))
        # Row j of R⁻¹ points along what column j alone adds to the span.
        alone, effects = triangle.inverse, triangle.explained[:, -1]
        costs = (alone @ effects / column_norms(alone.T)) ** 2
        removable = np.array(terms.removable(self.chosen), int)
        row = place[terms.first[removable]]
        simple = terms.plain[removable] & np.isin(row, np.flatnonzero(~tangled))
        after[removable[simple]], sizes[removable[simple]] = rss + costs[row[simple]], self.size - 1
        for term in removable[~simple].tolist():
            rows = [place[column] for column in terms.columns[term] if place[column] >= 0]
            if tangled[rows].any():
                trial = self.copy().drop(term)
                after[term], sizes[term] = trial.rss, trial.size
            elif len(rows) == 1:
                after[term], sizes[term] = rss + costs[rows[0]], self.size - 1
            else:
                lost = effects @ np.linalg.qr(alone[rows].T)[0]
                after[term], sizes[term] = rss + lost @ lost, self.size - len(rows)
        return np.where(after > triangle.tolerance(-1) ** 2, after, 0), sizes
