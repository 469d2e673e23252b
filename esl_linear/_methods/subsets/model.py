"""What best-subset and stepwise selection share: a formula's terms as a problem for a search."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from esl_linear._checks import check_count
from esl_linear._data.folds import FoldsOption
from esl_linear._data.sample import Sample
from esl_linear._formula.design.recoding import (
    change_of_basis,
    find_terms,
    lower_order,
    standalone_columns,
)
from esl_linear._inference.fit import least_squares_fit
from esl_linear._linalg.family import Candidates, Family
from esl_linear._linalg.moments import Moments
from esl_linear._linalg.triangle import Triangle, noise_of
from esl_linear._methods.subsets.active_set import TIE, ActiveSet, Subset, Terms
from esl_linear._methods.tuning.after_selection import (
    UNTESTED,
    Choice,
    Inference,
    InferenceOptions,
    Procedure,
)
from esl_linear._methods.tuning.choice import Options, Selection, Tuning
from esl_linear._methods.tuning.model import TunedModel, repeatable
from esl_linear._methods.tuning.results import LaterPath, SubsetResults
from esl_linear._methods.tuning.tuner import Tuner, warn_at_end
from esl_linear._types import Array, CovType, RowValues, Rule, Select
from esl_linear.errors import EslLinearError


class SubsetProblem:
    """The terms to choose from, within the user's limits."""

    def __init__(self, sample: Sample, keep: str | Iterable[str], max_size: int | None) -> None:
        self.sample = sample
        design = sample.design
        parents = lower_order(list(design.terms))
        kept = find_terms(design, keep)
        # ``extra`` combines the design's columns into any that a term needs when it stands alone.
        columns, self.extra = standalone_columns(design, parents)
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
        """Return the point that the columns are measured from; 0 if there is no intercept."""
        return moments.origin * self.terms.intercept

    def matrix(self, moments: Moments) -> tuple[Array, Array]:
        """Return the columns to search, followed by y, and the rounding error of each."""
        moments = moments.about(self.origin(moments))
        r = moments.r
        noise = noise_of(moments)
        matrix = np.hstack([r[:, :-1], r[:, :-1] @ self.extra, r[:, -1:]])
        return matrix, np.hstack([noise[:-1], noise[:-1] @ np.abs(self.extra), noise[-1]])

    def start(self, moments: Moments) -> ActiveSet:
        """Return the model of the kept terms, from which every search starts."""
        return ActiveSet(*self.matrix(moments), self.terms)

    @property
    def has_aliased_columns(self) -> bool:
        """Whether any column of the model of all the terms is a combination of others."""
        columns = self.terms.model(range(len(self.names)))
        matrix, noise = self.matrix(self.sample.moments)
        order = [*columns, -1]
        return Triangle.in_order(matrix[:, order], noise[order], len(columns)).rank < len(columns)

    @property
    def is_limited_by_max_size(self) -> bool:
        """Whether ``max_size`` rules out any model.

        It does not if the other columns are aliased.
        """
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

    @property
    def finished(self) -> bool:
        """Whether the search ended within its time."""
        return not self.unproved

    def grid(self, held_out: bool = False) -> Array:
        """Return the sizes of the subsets."""
        return np.array([subset.size for subset in self.subsets])

    def at(self, values: Array) -> Candidates:
        """Return the subset of each of these sizes.

        For a size that it lacks, the best smaller one.
        """
        sizes = self.grid()
        rss = np.array([subset.rss for subset in self.subsets])
        exact = {size: row for row, size in enumerate(sizes.tolist())}
        rows = [exact[size] if size in exact else best_within(size, sizes, rss) for size in values]
        models = self._as_candidates([self.subsets[row] for row in rows], {})
        if not self.finished:  # the search may have stopped before the larger sizes
            np.asarray(models.coefs)[:, values > sizes[-1]] = np.nan
        return models

    def _as_candidates(self, subsets: Sequence[Subset], described: dict[str, Any]) -> Candidates:
        """Return some subsets with coefficients on the whole design's columns.

        ``described`` has any further columns for the path's table, and gains that of the terms.
        """
        problem = self.problem
        width = len(self.problem.extra)
        coefs = np.zeros((width + problem.extra.shape[1], len(subsets)))
        for j, subset in enumerate(subsets):
            coefs[subset.columns, j] = subset.coef
        coefs = coefs[:width] + problem.extra @ coefs[width:]
        sizes = np.array([s.size for s in subsets])
        rss = np.array([s.rss for s in subsets])
        described["terms"] = [tuple(problem.names[t] for t in sorted(s.terms)) for s in subsets]
        if self.unproved is not None:
            described["optimal"] = ~np.isin(sizes, list(self.unproved))
        origin = problem.origin(self.moments)
        trace = sizes + problem.terms.intercept
        return Candidates(origin, coefs, rss, sizes, trace, self.moments.df_resid(trace), described)


class StepFamily(SubsetFamily):
    """The subset after each step of a search that both adds and drops."""

    def grid(self, held_out: bool = False) -> Array:
        """Return the numbers of the steps."""
        return np.arange(len(self.subsets))

    def at(self, values: Array) -> Candidates:
        """Return the subsets after these steps."""
        subsets = [self.subsets[step] for step in values]
        return self._as_candidates(subsets, {"size": np.array([s.size for s in subsets])})


def best_within(size: int, sizes: Array, rss: Array) -> int:
    """Return the row of least RSS among those no larger than ``size``. Of ties, the smallest."""
    rows = np.flatnonzero(sizes <= max(size, sizes.min()))
    tied = rows[rss[rows] * TIE <= rss[rows].min()]
    return int(tied[sizes[tied] == sizes[tied].min()][-1])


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
        folds: FoldsOption | None = None,
        groups: RowValues | None = None,
        seed: int | None = None,
        rule: Rule | None = None,
        validation: object = None,
        inference: Inference | None = None,
        cov_type: CovType | None = None,
        cov_kwds: Mapping[str, object] | None = None,
        use_t: bool = True,
        cluster: object = None,
    ) -> SubsetResults:
        """Choose a subset of the terms, and fit it by least squares.

        Parameters
        ----------
        size : int, optional
            Take the path's best model with at most this many coefficients besides the intercept.
        select : {"bic", "aic", "aicc", "cp", "gcv", "rsquared_adj", "cv", "validation"}, optional
            The criterion that chooses the size, if none is given. The default is "bic", or "cv"
            if the full model has at least as many coefficients as there are rows.
        folds : int, str, vector or splitter, optional
            For "cv": the number of random folds (10 by default), the name of a column of fold
            labels, a label for each row, or a scikit-learn splitter. The search is repeated within
            each training fold.
        groups : str or vector, optional
            For "cv": a column's name or a label for each row. Each group stays in one fold.
        seed : int, optional
            The seed of random folds, 0 by default.
        rule : {"min", "1se"}, optional
            For "cv": take the model of least error, or the simplest within one standard error.
        validation : table, optional
            The rows for ``select="validation"``.
        inference : {"conditional", "full", "simultaneous", "textbook"}, optional
            How the p-values and confidence intervals allow for the choice. "conditional" tests
            each coefficient given that these terms were chosen. "full" tests it in the model of
            all the terms, with Bonferroni's adjustment for the candidate columns; the intercept
            and the terms in ``keep`` need none. "simultaneous" is Scheffé's bound, which the first
            two also use for all other contrasts. "textbook" ignores the choice.

            The default is "conditional" for a small problem: at most 20 columns, and at most 120
            for their number times the number chosen. Otherwise it is "full", as it also is after a
            choice by folds or a validation set, and with any robust or clustered covariance.
        cov_type, cov_kwds, use_t, cluster : optional
            The covariance, as in the ``fit`` of ``ols``. It does not affect the choice.

        Returns
        -------
        SubsetResults
            The results of ``ols`` on the chosen terms, with ``terms``, ``size`` and ``path``.

        Examples
        --------
        >>> from esl_linear import datasets, stepwise
        >>> fit = stepwise("target ~ .", datasets.load("diabetes")).fit(size=2, cov_type="robust")
        >>> fit.coef_table()[["coef", "full coef"]].round(1).loc["bmi"].tolist()
        [7.3, 5.6]
        """
        options = Options(select, folds, seed, rule, validation, groups)
        tests = InferenceOptions(inference, cov_type, cov_kwds, use_t, cluster)
        tests.request(self._sample)  # a mistake should not wait for a long search
        if size is not None:
            options.refuse_beside("size")
            size = check_count("size", size)
        tuning, whole = self._choose(size, options)
        choice = self._fit_chosen(tuning, size)
        return SubsetResults._of(choice, UNTESTED if self._is_resample else tests, tuning, whole)

    def _choose(self, size: int | None, options: Options) -> tuple[Tuning, LaterPath]:
        """Return the path with its choice, and a way to complete it if only part was searched."""
        shortcut = self._shortcut(size, options)
        if size is not None:
            return self._choose_size(size, shortcut), partial(
                self._choose_size, size
            ) if shortcut else None
        if shortcut:
            return shortcut.choose_by_criterion(options), partial(
                self._tuner.choose_by_criterion, options
            )
        tuning = self._choose_by_criterion(options)
        if self._ended_at_max_size(tuning):
            warn_at_end(tuning, {len(tuning.coefs) - 1: "Raise max_size"})
        return tuning, None

    def _fit_chosen(self, tuning: Tuning, size: int | None) -> Choice:
        """Return least squares on the chosen terms, with a record of how they were chosen."""
        full = self._sample
        chosen = frozenset(map(self._problem.names.index, tuning.value("terms")))
        terms = list(full.design.terms)
        design = full.design.with_terms([terms[j] for j in sorted(chosen)])
        basis = change_of_basis(full.design, design)
        fit = least_squares_fit(replace(full, design=design, moments=full.moments.combine(basis)))
        kept = [column for j in self._problem.terms.keep for column in full.design.terms[terms[j]]]
        procedure = None
        if not tuning.timed_out:  # or else the clock had a say, and the search cannot be repeated
            again = partial(self._choose_again, chosen, size)
            procedure = Procedure(full, tuning.options or Options(), again)
        return Choice(fit, full, basis[:-1, :-1], kept, procedure)

    def _choose_again(
        self, choice: frozenset[int], size: int | None, sample: Sample, options: Options
    ) -> Tuning:
        """Repeat the choice on a moved response, and return the path with its chosen row.

        The result need only be right about whether the same terms, ``choice``, are chosen.
        """
        model = self._on_moved_response(sample)
        model._tuner.train = self._search_to_confirm(choice, size, options)
        return model._choose_by_criterion(options) if size is None else model._choose_size(size)

    def _search_to_confirm(
        self, choice: frozenset[int], size: int | None, options: Options
    ) -> Search:
        """Return the quickest search that tells whether these options make this ``choice``."""
        return self._tuner.train

    def _on(self, sample: Sample) -> Self:
        """Return the same search on other rows, or on another response."""
        model = super()._on(sample)
        model._problem = copy.copy(self._problem)
        model._problem.sample = sample
        return model

    def _shortcut(self, size: int | None, options: Options) -> Tuner[SubsetFamily] | None:
        """Return a quicker tuner that makes the same choice from part of the path, or None."""
        return None

    def _choose_by_criterion(self, options: Options) -> Tuning:
        """Return the path, with the subset that the criterion in the options chooses."""
        return self._tuner.choose_by_criterion(options)

    def _ended_at_max_size(self, tuning: Tuning) -> bool:
        """Return whether ``max_size`` ended the path. A two-way search may stop before it."""
        stopped = "step" in tuning.table and tuning.table["size"][-1] < self._problem.terms.max_size
        return not stopped and self._problem.is_limited_by_max_size

    def _choose_size(self, size: int, shortcut: Tuner[SubsetFamily] | None = None) -> Tuning:
        """Return the path, with the best subset of at most this size chosen."""
        tuning = (shortcut or self._tuner).path(Options())
        limit = self._problem.terms.max_size
        sizes = tuning.table["size"]
        rss = tuning.table["rss"]
        if size < sizes.min():
            raise EslLinearError(
                f"The terms in keep already have {sizes.min()} coefficients. Use that size or more."
            )
        if size > limit and self._ended_at_max_size(tuning):
            raise EslLinearError(f"size={size} is above max_size={limit}. Raise that.")
        chosen = best_within(size, sizes, rss)
        return replace(tuning, chosen=chosen, selection=Selection("size", size))
