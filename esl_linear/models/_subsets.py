"""What best-subset and stepwise selection share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from esl_linear._checks import check_count
from esl_linear._data.sample import Sample
from esl_linear._design.recoding import change_of_basis
from esl_linear._design.selection import find_terms, lower_order, own_columns
from esl_linear._inference.fit import least_squares_fit
from esl_linear._linalg.family import Candidates
from esl_linear._linalg.moments import Moments
from esl_linear._linalg.triangle import noise_of
from esl_linear._search.active_set import TIE, ActiveSet, Subset, Terms
from esl_linear._types import Array
from esl_linear.errors import EslLinearError
from esl_linear.models._choice import HELD_OUT, INFORMATION, Choice
from esl_linear.models._ols import ols_model
from esl_linear.models._tuned import TunedModel
from esl_linear.results._notes import announced
from esl_linear.results._path import Path
from esl_linear.results._subset import SubsetResults


@dataclass(frozen=True)
class SubsetFamily:
    """One subset for each size that a search reached."""

    origin: Array
    subsets: Sequence[Subset]
    names: Sequence[str]
    extra: Array  # the search's further columns, as combinations of [1, X]
    unproved: set[int] | None = None

    @property
    def grid(self) -> Array:
        """The sizes."""
        return np.array([subset.size for subset in self.subsets])

    def at(self, values: Array) -> Candidates:
        """The subset of each size. For a size that a fold lacks, the best smaller one."""
        sizes, rss = self.grid, np.array([subset.rss for subset in self.subsets])
        exact = {size: row for row, size in enumerate(sizes.tolist())}
        rows = [exact[size] if size in exact else _best_within(size, sizes, rss) for size in values]
        return self.candidates([self.subsets[row] for row in rows])

    def candidates(self, subsets: Sequence[Subset]) -> Candidates:
        """Some subsets, in the columns of the whole design."""
        size = len(self.extra)
        coefs = np.zeros((size + self.extra.shape[1], len(subsets)))
        for j, subset in enumerate(subsets):
            coefs[subset.columns, j] = subset.coef
        described: dict[str, Any] = {
            "terms": [tuple(self.names[t] for t in sorted(subset.terms)) for subset in subsets]
        }
        sizes, rss = (np.array([getattr(s, name) for s in subsets]) for name in ("size", "rss"))
        if self.unproved is not None:
            described["optimal"] = ~np.isin(sizes, list(self.unproved))
        coefs = coefs[:size] + self.extra @ coefs[size:]
        return Candidates(self.origin, coefs, rss, sizes, described)


class SubsetModel(TunedModel):
    """A search among the terms of a formula."""

    _parameter = _axis = "size"
    _default = "bic"
    _criteria: tuple[str, ...] = (*INFORMATION, "rsquared_adj", *HELD_OUT)

    def __init__(self, sample: Sample, keep: Any, max_size: Any) -> None:
        super().__init__(sample)
        design = sample.design
        parents, kept = lower_order(list(design.terms)), find_terms(design, keep)
        columns, self._extra = own_columns(design, parents)
        self._names = [":".join(term) for term in design.terms]
        limit = design.width - 2
        if max_size is not None:
            limit = min(limit, check_count("max_size", max_size))
        kept = kept.union(*(parents[term] for term in kept))
        self._terms = Terms(columns, parents, frozenset(kept), design.formula.intercept, limit)
        if kept and (least := self._active_set(sample.moments).size) > limit:
            raise EslLinearError(
                f"The terms in keep already have {least} coefficients, more than max_size={limit}. "
                "Raise max_size, which counts them too."
            )

    def fit(
        self,
        *,
        size: int | None = None,
        select: str | None = None,
        folds: Any = None,
        seed: int | None = None,
        rule: str | None = None,
        validation: Any = None,
    ) -> SubsetResults:
        """Fit the best subset of the size given, or else the one that ``select`` chooses.

        Parameters
        ----------
        size : int, optional
            Take the path's best model with at most this many coefficients besides the intercept.
        select : {"bic", "aic", "cp", "gcv", "rsquared_adj", "cv", "validation"}, optional
            The criterion: by default "bic", or "cv" if there are too few rows for that.
        folds, seed, rule : optional
            For "cv": a count (10), a column's name or a label for each row; the seed of random
            folds (0); and "min", or "1se" for the simplest model within one standard error.
            The search is repeated within each training fold.
        validation : table, optional
            The rows for "validation".
        """
        choice = Choice(select, folds, seed, rule, validation)
        if size is None:
            path = self._selected(None, choice)
        else:
            choice.refuse_beside("size")
            path = self._sized(check_count("size", size))
        sample = self._chosen_sample(set(path._value("terms")))
        return SubsetResults(ols_model(sample), announced(least_squares_fit(sample)), path)

    def _sized(self, size: int) -> Path:
        path = self.path()
        sizes, rss = path._columns["size"], path._columns["rss"]
        if size < sizes.min():
            raise EslLinearError(
                f"The terms in keep already have {sizes.min()} coefficients. Use that size or more."
            )
        if size > self._terms.max_size and self._cut_short(sizes, False):
            raise EslLinearError(
                f"size={size} is above max_size={self._terms.max_size}. Raise that."
            )
        return replace(
            path, _chosen=_best_within(size, sizes, rss), _reason=f"fixed by size={size}"
        )

    def _chosen_sample(self, names: set[str]) -> Sample:
        sample = self._sample
        terms = zip(sample.design.terms, self._names)
        design = sample.design.with_terms(term for term, name in terms if name in names)
        moments = sample.moments.combine(change_of_basis(sample.design, design))
        return replace(sample, design=design, moments=moments)

    def _matrix(self, moments: Moments) -> tuple[Array, Array]:
        """The columns to search, then y; and their rounding error."""
        moments = moments.about(self._origin(moments))
        r, noise = moments.r, noise_of(moments)
        matrix = np.hstack([r[:, :-1], r[:, :-1] @ self._extra, r[:, -1:]])
        return matrix, np.hstack([noise[:-1], noise[:-1] @ np.abs(self._extra), noise[-1]])

    def _origin(self, moments: Moments) -> Array:
        return moments.origin * self._sample.design.formula.intercept

    def _active_set(self, moments: Moments) -> ActiveSet:
        return ActiveSet(*self._matrix(moments), self._terms)

    def _as_family(
        self, moments: Moments, subsets: Sequence[Subset], unproved: set[int] | None = None
    ) -> SubsetFamily:
        return SubsetFamily(self._origin(moments), subsets, self._names, self._extra, unproved)

    def _cut_short(self, values: Array, users: bool) -> dict[int, str]:
        if self._terms.max_size == self._sample.design.width - 2:
            return {}
        active_set = self._active_set(self._sample.moments)
        growing = (active_set.add(term).size for term in range(len(self._names)))
        cut = any(size > self._terms.max_size for size in growing)  # or are the rest aliased?
        return {len(values) - 1: "Raise max_size"} if cut else {}


def _best_within(size: int, sizes: Array, rss: Array) -> int:
    """The row of least RSS among those no larger than ``size``. Of ties, the smallest."""
    rows = np.flatnonzero(sizes <= max(size, sizes.min()))
    tied = rows[rss[rows] * TIE <= rss[rows].min()]
    return int(tied[sizes[tied] == sizes[tied].min()][-1])
