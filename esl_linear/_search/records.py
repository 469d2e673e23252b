"""The best subset of each size that a search has met so far."""

import numpy as np

from esl_linear._linalg.moments import column_norms, triangular_inverse
from esl_linear._linalg.triangle import Triangle
from esl_linear._search.active_set import TIE, Subset, Terms, find_replaceable, residual_squares
from esl_linear._types import Array

# Rounding error must not rule out a subset that ties with the best, or that fits exactly.
_NEAR_TIE = 1 + 1e-6
_NEARLY_EXACT = 1e-12  # of y's squares


class Records:
    """The least RSS known at each size, for subsets of the columns [1, X, y].

    With a ``price``, only the least log RSS + price × size is sought. ``ceiling`` is then the RSS
    above which a subset of each size cannot have it, and records above that need not be the best.
    """

    def __init__(
        self, matrix: Array, noise: Array, terms: Terms, price: float | None = None
    ) -> None:
        self.matrix = matrix
        self.noise = noise
        self.terms = terms
        self.rss = np.full(min(terms.max_size, len(matrix) - terms.intercept) + 1, np.inf)
        self.price = price
        self.ceiling = np.full(len(self.rss), np.inf)
        self._holders: dict[int, Subset | frozenset[int]] = {}

    def is_beaten_by(self, size: int, rss: float) -> bool:
        """Return whether a subset of this size and RSS is a new record.

        Of ties, the first stays.
        """
        return size < len(self.rss) and rss < self.rss[size] * TIE

    def offer(self, size: int, rss: float, subset: Subset | frozenset[int]) -> None:
        """Keep a subset if it beats the record. Bare terms are fitted at the end."""
        if self.is_beaten_by(size, rss):
            self.rss[size] = rss
            self._holders[size] = subset
            self._lower_ceiling(size, rss)

    def _lower_ceiling(self, size: int, rss: float) -> None:
        """Lower ``ceiling`` to the RSS at which each size ties with this subset in AIC or BIC."""
        if self.price is not None:
            tied = rss * np.exp(self.price * (size - np.arange(len(self.rss))))
            slack = _NEARLY_EXACT * self.matrix[:, -1] @ self.matrix[:, -1]
            np.minimum(self.ceiling, tied * _NEAR_TIE + slack, out=self.ceiling)

    def fit_and_offer(self, chosen: frozenset[int]) -> Subset:
        """Fit a subset, keep it if it beats the record, and return it."""
        subset = self._fit(chosen)[0]
        self.offer(subset.size, subset.rss, subset)
        return subset

    def improvable_sizes(self, bound: float, sizes: range, low: int, high: int) -> range:
        """Return the span of sizes, from ``low`` to ``high``, whose RSS is above ``bound``."""
        sizes = range(max(sizes.start, low), min(sizes.stop, high + 1))
        above = np.flatnonzero(
            bound < np.minimum(self.rss * TIE, self.ceiling)[sizes.start : sizes.stop]
        )
        return sizes[above[0] : above[-1] + 1] if len(above) else range(0)

    def solve(self, columns: list[int]) -> Triangle:
        """Return the QR decomposition for the regression of y on these columns alone."""
        order = [*columns, -1]
        return Triangle.in_order(self.matrix[:, order], self.noise[order], len(columns))

    def directions(self, inside: list[int], columns: list[int]) -> tuple[Array, Array]:
        """Return the residuals of ``columns`` and of y, after regression on those ``inside``.

        The former are scaled to length 1, or are 0 for an aliased column.
        """
        q, r = np.linalg.qr(self.matrix[:, inside])
        rest = self.matrix[:, [*columns, -1]]
        explained = q.T @ rest
        rest -= q @ explained
        x = rest[:, :-1]
        shares = triangular_inverse(r) @ explained[:, :-1]
        lengths = column_norms(x)
        tolerance = self.noise[inside] @ np.abs(shares)
        x /= np.where(lengths > tolerance + self.noise[columns], lengths, np.inf)
        return x, rest[:, -1]

    def subsets(self) -> list[Subset]:
        """Return the best subset of each size, each fitted by QR, whatever found it."""
        held = (self._holders[size] for size in sorted(self._holders))
        return [
            self._without_idle_terms(s if isinstance(s, Subset) else self._fit(s)[0]) for s in held
        ]

    def _fit(self, chosen: frozenset[int]) -> tuple[Subset, Triangle]:
        """Return the fitted subset of these terms, and its QR decomposition."""
        columns = self.terms.model(sorted(chosen))
        triangle = self.solve(columns)
        size = triangle.rank - self.terms.intercept
        active = [columns[j] for j in triangle.active]
        coef = triangle.inverse @ triangle.explained[:, -1]
        return Subset(chosen, size, residual_squares(triangle), active, coef), triangle

    def _without_idle_terms(self, subset: Subset) -> Subset:
        """Return the subset without any term whose columns are all aliased with the others."""
        terms = self.terms
        count = len(self.terms.model(subset.terms))
        if len(subset.columns) == count:
            return subset
        subset, triangle = self._fit(subset.terms)
        needed = set(
            np.compress(~find_replaceable(triangle, range(count)), subset.columns).tolist()
        )
        for term in reversed(terms.removable(subset.terms)):
            if needed.isdisjoint(terms.columns[term]):
                fewer = self._fit(subset.terms - {term})[0]
                if fewer.size == subset.size:
                    return self._without_idle_terms(fewer)
        return subset
