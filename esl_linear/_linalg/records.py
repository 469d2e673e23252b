"""The best subset of each size that a search has met so far."""

from __future__ import annotations

import numpy as np

from esl_linear._linalg.factor import column_norms, triangular_inverse
from esl_linear._linalg.triangle import Triangle
from esl_linear._linalg.walk import TIE, Subset, Terms, replaceable, residual_squares
from esl_linear._types import Array


class Records:
    """The least RSS known at each size, for subsets of the columns [1, X, y]."""

    def __init__(self, matrix: Array, noise: Array, terms: Terms) -> None:
        self.matrix, self.noise, self.terms = matrix, noise, terms
        self.rss = np.full(min(terms.max_size, len(matrix) - terms.intercept) + 1, np.inf)
        self._holders: dict[int, frozenset[int]] = {}
        self._fits: dict[frozenset[int], Subset] = {}

    def offer(self, size: int, rss: float, chosen: frozenset[int]) -> None:
        """Keep a subset if it beats the record. Of ties, the first stays."""
        if size < len(self.rss) and rss < self.rss[size] * TIE:
            self.rss[size], self._holders[size] = rss, chosen

    def offer_fit(self, subset: Subset) -> None:
        """Offer a subset that need not be fitted again."""
        self._fits[subset.terms] = subset
        self.offer(subset.size, subset.rss, subset.terms)

    def attempt(self, chosen: frozenset[int]) -> list[int]:
        """Fit and offer a subset. Returns its independent columns."""
        columns = self.terms.model(sorted(chosen))
        triangle = self.solve(columns)
        self.offer(triangle.rank - self.terms.intercept, residual_squares(triangle), chosen)
        return [columns[j] for j in triangle.active]

    def open_to(self, bound: float, sizes: range, low: int, high: int) -> range:
        """Of the sizes from ``low`` to ``high``, the span whose records a bound leaves open."""
        sizes = range(max(sizes.start, low), min(sizes.stop, high + 1))
        above = np.flatnonzero(bound < self.rss[sizes.start : sizes.stop] * TIE)
        return sizes[above[0] : above[-1] + 1] if len(above) else range(0)

    def solve(self, columns: list[int]) -> Triangle:
        """The regression of y on these columns alone."""
        order = [*columns, -1]
        return Triangle.in_order(self.matrix[:, order], self.noise[order], len(columns))

    def directions(self, inside: list[int], columns: list[int]) -> tuple[Array, Array]:
        """What each column adds to those inside, with length 1 or 0; and the residual of y."""
        q, r = np.linalg.qr(self.matrix[:, inside])
        rest = self.matrix[:, [*columns, -1]]
        explained = q.T @ rest
        rest -= q @ explained
        x, shares = rest[:, :-1], triangular_inverse(r) @ explained[:, :-1]
        lengths, tolerance = column_norms(x), self.noise[inside] @ np.abs(shares)
        x /= np.where(lengths > tolerance + self.noise[columns], lengths, np.inf)
        return x, rest[:, -1]

    def subsets(self) -> list[Subset]:
        """The holders by size, each computed by QR, whatever found it."""
        return [self._fitted(self._holders[size]) for size in sorted(self._holders)]

    def _fitted(self, chosen: frozenset[int]) -> Subset:
        """The fit of a subset, rid of any term that adds nothing."""
        terms, columns = self.terms, self.terms.model(sorted(chosen))
        if chosen in self._fits and len(self._fits[chosen].columns) == len(columns):
            return self._fits[chosen]
        triangle = self.solve(columns)
        active = [columns[j] for j in triangle.active]
        needed = set(np.compress(~replaceable(triangle, range(len(columns))), active).tolist())
        for term in reversed(terms.removable(chosen)):
            if needed.isdisjoint(terms.columns[term]):
                fewer = chosen - {term}
                if self.solve(terms.model(sorted(fewer))).rank == triangle.rank:
                    return self._fitted(fewer)
        size, coef = triangle.rank - terms.intercept, triangle.inverse @ triangle.explained[:, -1]
        return Subset(chosen, size, residual_squares(triangle), active, coef)
