"""A subset of terms that can grow and shrink, by updating one triangle."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from esl_linear._linalg.factor import column_norms
from esl_linear._linalg.triangle import Triangle
from esl_linear._types import Array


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


class Walk:
    """The current subset of a search on the columns [1, X, y]."""

    def __init__(self, matrix: Array, noise: Array, terms: Terms) -> None:
        self.terms, self.chosen = terms, terms.keep
        self.triangle = Triangle(matrix, noise)
        self.triangle.extend(terms.model(sorted(terms.keep)))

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

    def copy(self) -> Walk:
        """An independent copy."""
        other = copy.copy(self)
        other.triangle = self.triangle.copy()
        return other

    def add(self, term: int) -> Walk:
        """Enter a term, with any lower-order terms that it lacks."""
        entering = [*sorted(self.terms.parents[term] - self.chosen), term]
        self.triangle.extend(self.terms.columns_of(entering))
        self.chosen = self.chosen.union(entering)
        return self

    def drop(self, term: int) -> Walk:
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
        terms, residual = self.terms, self.triangle.residual
        lengths, rss = column_norms(residual)[terms.first], self.rss
        free = terms.plain & (lengths > self.triangle.noise[terms.first])
        gains = (residual[:, -1] @ residual)[terms.first] / np.where(free, lengths, 1)
        after = np.where(free, np.maximum(rss - gains**2, 0), np.inf)
        sizes = np.full(len(after), self.size + 1)
        # Where a column explains nearly all that is left, the subtraction above keeps few digits.
        for term in np.flatnonzero(after < 1e-6 * rss)[:100].tolist():
            after[term] = self.copy().add(term).rss
        idle = set(self.chosen)  # an aliased term must not block the terms that need it
        for term in sorted(
            np.flatnonzero(~terms.plain).tolist(), key=lambda t: len(terms.parents[t])
        ):
            if term not in self.chosen and terms.parents[term] <= idle:
                trial = self.copy().add(term)
                if trial.size > self.size:
                    after[term], sizes[term] = trial.rss, trial.size
                else:
                    idle.add(term)
        return np.where(sizes <= terms.max_size, after, np.inf), sizes

    def adds_rank(self, term: int) -> bool:
        """Whether a term that ``additions`` offers is really not aliased."""
        column, triangle = self.terms.first[term], self.triangle
        length = np.linalg.norm(triangle.residual[:, column])
        return not self.terms.plain[term] or bool(length > triangle.tolerance(column))

    def removals(self) -> tuple[Array, Array]:
        """For each term, the RSS and the size after it leaves; inf if it may not."""
        terms, triangle, rss = self.terms, self.triangle, self.rss
        after, sizes = np.full(len(terms.columns), np.inf), np.zeros(len(terms.columns), int)
        place = {column: j for j, column in enumerate(triangle.active)}
        aliased = len(place) < len(terms.model(self.chosen))
        coef = triangle.inverse @ triangle.explained[:, -1]
        costs = (coef / column_norms(triangle.inverse.T)) ** 2
        for term in self.removable():
            if aliased or len(terms.columns[term]) > 1 or not rss:
                trial = self.copy().drop(term)
                after[term], sizes[term] = trial.rss, trial.size
            else:
                after[term], sizes[term] = rss + costs[place[terms.first[term]]], self.size - 1
        return after, sizes

    def removable(self) -> Collection[int]:
        """The chosen terms that nothing keeps in."""
        children = self.terms.children
        return [t for t in self.chosen - self.terms.keep if self.chosen.isdisjoint(children[t])]
