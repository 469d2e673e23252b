"""What best-subset and stepwise selection share."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

from esl_linear._checks import check_count
from esl_linear._data.sample import Sample
from esl_linear._design.recoding import change_of_basis
from esl_linear._estimation.after_selection import Inference, Procedure, allowing_for_selection
from esl_linear._estimation.fit import least_squares_fit
from esl_linear._estimation.options import Options
from esl_linear._estimation.subset_family import SubsetFamily, SubsetProblem, best_within
from esl_linear._estimation.tuner import Tuner, warn_at_end
from esl_linear._estimation.tuning import Selection, Tuning
from esl_linear._linalg.moments import Moments
from esl_linear._types import Rule, Select
from esl_linear._wording.warnings import with_warnings
from esl_linear.errors import EslLinearError
from esl_linear.models._ols import ols_model
from esl_linear.models._tuned import TunedModel, repeatable
from esl_linear.results._chosen.subset import SubsetResults
from esl_linear.results._chosen.tuned import LaterPath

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
