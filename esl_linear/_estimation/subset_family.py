"""A formula's terms as a problem for a search, and the subsets that a search finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from esl_linear._checks import check_count
from esl_linear._data.sample import Sample
from esl_linear._design.selection import find_terms, lower_order, own_columns
from esl_linear._linalg.family import Candidates, Family
from esl_linear._linalg.moments import Moments
from esl_linear._linalg.triangle import Triangle, noise_of
from esl_linear._search.active_set import TIE, ActiveSet, Subset, Terms
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


class SubsetProblem:
    """The terms to choose from, within the user's limits."""

    def __init__(self, sample: Sample, keep: Any, max_size: Any) -> None:
        self.sample, design = sample, sample.design
        parents, kept = lower_order(list(design.terms)), find_terms(design, keep)
        columns, self.extra = own_columns(design, parents)
        self.names = [":".join(term) for term in design.terms]
        limit = design.width - 2
        if max_size is not None:
            limit = min(limit, check_count("max_size", max_size))
        kept = kept.union(*(parents[term] for term in kept))
        self.terms = Terms(columns, parents, frozenset(kept), design.formula.intercept, limit)
        if kept and (least := self.start(sample.moments).size) > limit:
            raise EslLinearError(
                f"The terms in keep already have {least} coefficients, more than max_size={limit}. "
                "Raise max_size, which counts them too."
            )

    def origin(self, moments: Moments) -> Array:
        """The origin to search about."""
        return moments.origin * self.terms.intercept

    def matrix(self, moments: Moments) -> tuple[Array, Array]:
        """The columns to search, then y; and their rounding error."""
        moments = moments.about(self.origin(moments))
        r, noise = moments.r, noise_of(moments)
        matrix = np.hstack([r[:, :-1], r[:, :-1] @ self.extra, r[:, -1:]])
        return matrix, np.hstack([noise[:-1], noise[:-1] @ np.abs(self.extra), noise[-1]])

    def start(self, moments: Moments) -> ActiveSet:
        """The model of the kept terms."""
        return ActiveSet(*self.matrix(moments), self.terms)

    @property
    def aliased(self) -> bool:
        """Whether any column of the model of all the terms is a combination of others."""
        columns = self.terms.model(range(len(self.names)))
        matrix, noise = self.matrix(self.sample.moments)
        order = [*columns, -1]
        return Triangle.in_order(matrix[:, order], noise[order], len(columns)).rank < len(columns)

    @property
    def cut_short(self) -> bool:
        """Whether ``max_size`` rules out any model, as it does not if the rest are aliased."""
        if self.terms.max_size == self.sample.design.width - 2:
            return False
        active = self.start(self.sample.moments)
        return any(active.add(term).size > self.terms.max_size for term in range(len(self.names)))


@dataclass(frozen=True)
class SubsetFamily(Family):
    """One subset for each size that a search reached."""

    problem: SubsetProblem
    moments: Moments
    subsets: Sequence[Subset]
    unproved: set[int] | None = None  # the sizes that an exact search left open
    steps: float = 0  # the search's work, in additions of a term, if it is not one for each subset

    @property
    def finished(self) -> bool:
        """Whether the search ended within its time."""
        return not self.unproved

    def grid(self, held_out: bool = False) -> Array:
        """The sizes."""
        return np.array([subset.size for subset in self.subsets])

    def at(self, values: Array) -> Candidates:
        """The subset of each size. For a size that a fold lacks, the best smaller one."""
        sizes, rss = self.grid(), np.array([subset.rss for subset in self.subsets])
        exact = {size: row for row, size in enumerate(sizes.tolist())}
        rows = [exact[size] if size in exact else best_within(size, sizes, rss) for size in values]
        models = self._candidates([self.subsets[row] for row in rows], {})
        if not self.finished:  # the search may have stopped before the larger sizes
            models.coefs[:, values > sizes[-1]] = np.nan
        return models

    def _candidates(self, subsets: Sequence[Subset], described: dict[str, Any]) -> Candidates:
        """Some subsets, in the columns of the whole design."""
        problem, width = self.problem, len(self.problem.extra)
        coefs = np.zeros((width + problem.extra.shape[1], len(subsets)))
        for j, subset in enumerate(subsets):
            coefs[subset.columns, j] = subset.coef
        coefs = coefs[:width] + problem.extra @ coefs[width:]
        sizes, rss = np.array([s.size for s in subsets]), np.array([s.rss for s in subsets])
        described["terms"] = [tuple(problem.names[t] for t in sorted(s.terms)) for s in subsets]
        if self.unproved is not None:
            described["optimal"] = ~np.isin(sizes, list(self.unproved))
        origin, trace = problem.origin(self.moments), sizes + problem.terms.intercept
        return Candidates(origin, coefs, rss, sizes, trace, self.moments.df_resid(trace), described)


class StepFamily(SubsetFamily):
    """The subset after each step of a search that both adds and drops."""

    def grid(self, held_out: bool = False) -> Array:
        """The steps."""
        return np.arange(len(self.subsets))

    def at(self, values: Array) -> Candidates:
        """The subsets after these steps."""
        subsets = [self.subsets[step] for step in values]
        return self._candidates(subsets, {"size": np.array([s.size for s in subsets])})


def best_within(size: int, sizes: Array, rss: Array) -> int:
    """The row of least RSS among those no larger than ``size``. Of ties, the smallest."""
    rows = np.flatnonzero(sizes <= max(size, sizes.min()))
    tied = rows[rss[rows] * TIE <= rss[rows].min()]
    return int(tied[sizes[tied] == sizes[tied].min()][-1])
