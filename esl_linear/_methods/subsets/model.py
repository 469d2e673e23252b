"""What best-subset and stepwise selection share: a formula's terms as a problem for a search."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from esl_linear._checks import check_count
from esl_linear._data.sample import Sample
from esl_linear._formula.design.recoding import (
    change_of_basis,
    find_terms,
    lower_order,
    own_columns,
)
from esl_linear._inference.fit import least_squares_fit
from esl_linear._linalg.family import Candidates, Family
from esl_linear._linalg.moments import Moments
from esl_linear._linalg.triangle import Triangle, noise_of
from esl_linear._methods.least_squares.model import ols_model
from esl_linear._methods.subsets.active_set import TIE, ActiveSet, Subset, Terms
from esl_linear._methods.tuning.after_selection import Inference, Procedure, allowing_for_selection
from esl_linear._methods.tuning.choice import Options, Selection, Tuning
from esl_linear._methods.tuning.model import TunedModel, repeatable
from esl_linear._methods.tuning.results import LaterPath, SubsetResults
from esl_linear._methods.tuning.tuner import Tuner, warn_at_end
from esl_linear._results.warnings import with_warnings
from esl_linear._types import Array, Rule, Select
from esl_linear.errors import EslLinearError

# A formula's terms as a problem for a search, and the subsets that a search finds.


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


# What best-subset and stepwise selection share.

Search = Callable[[Moments, float], SubsetFamily]


class SubsetModel(TunedModel[SubsetFamily]):
    """A search among the terms of a formula. Get one from ``best_subset`` or ``stepwise``."""

    def __init__(self, problem: SubsetProblem, tuner: Tuner[SubsetFamily]) -> None:
        super().__init__(tuner)
        self._problem = problem

    @repeatable
    def fit(
        self,
        *,
        size: int | None = None,
        select: Select | None = None,
        folds: Any = None,
        groups: Any = None,
        seed: int | None = None,
        rule: Rule | None = None,
        validation: Any = None,
        inference: Inference | None = None,
    ) -> SubsetResults:
        """Fit the best subset of the size given, or else the one that ``select`` chooses.

        Parameters
        ----------
        size : int, optional
            Take the path's best model with at most this many coefficients besides the intercept.
        select : {"bic", "aic", "aicc", "cp", "gcv", "rsquared_adj", "cv", "validation"}, optional
            The criterion: by default "bic", or "cv" if there are too few rows for that.
        folds, seed, rule : optional
            For "cv": a count (10), a column's name, a label for each row or a scikit-learn
            splitter; the seed of random folds (0); and "min", or "1se" for the simplest model
            within one standard error.
        groups : str or vector, optional
            A column's name or a label for each row. Each group stays in one fold.
            The search is repeated within each training fold.
        validation : table, optional
            The rows for "validation".
        inference : {"conditional", "simultaneous", "textbook"}, optional
            Tests that hold given that this model was chosen; that hold for every submodel at once;
            or that ignore the choice. By default the first, unless it is too much work.
        """
        options = Options(select, folds, seed, rule, validation, groups)
        if size is not None:
            options.refuse_beside("size")
            size = check_count("size", size)
        whole: LaterPath = None
        shortcut = self._shortcut(size, options)
        if size is not None:
            tuning = self._sized(size, shortcut)
            whole = shortcut and partial(self._sized, size)
        elif shortcut:
            tuning = shortcut.selected(options)
            whole = partial(self._tuner.selected, options)
        else:
            tuning = self._selected(options)
            if self._cut_short(tuning):
                warn_at_end(tuning, {len(tuning.coefs) - 1: "Raise max_size"})
        full, chosen = self._sample, set(tuning.value("terms"))
        terms = [term for term in full.design.terms if ":".join(term) in chosen]
        design = full.design.with_terms(terms)
        basis = change_of_basis(full.design, design)
        sample = replace(full, design=design, moments=full.moments.combine(basis))
        procedure = self._procedure(tuning, size, (shortcut or self._tuner).family)
        fit = with_warnings(least_squares_fit(sample))
        fit = allowing_for_selection(fit, full, basis[:-1, :-1], procedure, inference)
        return SubsetResults(ols_model(sample), fit, tuning, whole)

    def _procedure(
        self, tuning: Tuning, size: int | None, family: SubsetFamily
    ) -> Procedure | None:
        """What made this choice. None if the clock had a say in it."""
        if "optimal" in tuning.table and not tuning.table["optimal"].all():
            return None
        options = tuning.options or Options()
        names = tuning.value("terms")
        choice = frozenset(map(self._problem.names.index, names))
        again, steps = partial(self._again, choice, size), self._steps(family, tuning, options)
        narrowing = 25 if options.held_out else 6  # a tie of two subsets has a closed form
        return Procedure(self._sample, options, again, steps, narrowing)

    def _steps(self, family: SubsetFamily, tuning: Tuning, options: Options) -> float:
        """The steps that one search takes to tell whether it makes the same choice."""
        return family.steps or len(family.subsets)

    def _again(
        self, choice: frozenset[int], size: int | None, sample: Sample, options: Options
    ) -> Tuning:
        """The choice on another response. It need only be right about being the same ``choice``."""
        model = self._moved(sample)
        if not options.held_out:
            model._tuner.train = self._checking(choice, size, options)
        return model._selected(options) if size is None else model._sized(size)

    def _checking(self, choice: frozenset[int], size: int | None, options: Options) -> Search:
        """The quickest search that tells whether a criterion, or a size, makes this ``choice``."""
        return self._tuner.train

    def _on(self, sample: Sample) -> Self:
        model = super()._on(sample)
        model._problem = copy.copy(self._problem)
        model._problem.sample = sample
        return model

    def _shortcut(self, size: int | None, options: Options) -> Tuner[SubsetFamily] | None:
        """A quicker search that makes the same choice, though the rest of its path is not right."""
        return None

    def _selected(self, options: Options) -> Tuning:
        return self._tuner.selected(options)

    def _cut_short(self, tuning: Tuning) -> bool:
        """Whether ``max_size`` ended the path. A search by steps may have stopped of itself."""
        stopped = "step" in tuning.table and tuning.table["size"][-1] < self._problem.terms.max_size
        return not stopped and self._problem.cut_short

    def _sized(self, size: int, shortcut: Tuner[SubsetFamily] | None = None) -> Tuning:
        tuning = (shortcut or self._tuner).path(Options())
        limit = self._problem.terms.max_size
        sizes, rss = tuning.table["size"], tuning.table["rss"]
        if size < sizes.min():
            raise EslLinearError(
                f"The terms in keep already have {sizes.min()} coefficients. Use that size or more."
            )
        if size > limit and self._cut_short(tuning):
            raise EslLinearError(f"size={size} is above max_size={limit}. Raise that.")
        chosen = best_within(size, sizes, rss)
        return replace(tuning, chosen=chosen, selection=Selection("size", size))
