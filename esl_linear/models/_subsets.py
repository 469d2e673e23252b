"""What best-subset and stepwise selection share."""

from dataclasses import replace
from functools import partial
from typing import Any

from esl_linear._checks import check_count
from esl_linear._data.sample import Sample
from esl_linear._design.recoding import change_of_basis
from esl_linear._estimation.fit import least_squares_fit
from esl_linear._estimation.options import Options
from esl_linear._estimation.subset_family import SubsetFamily, SubsetProblem, best_within
from esl_linear._estimation.tuner import Tuner, warn_at_end
from esl_linear._estimation.tuning import Selection, Tuning
from esl_linear._types import Rule, Select
from esl_linear._wording.warnings import with_warnings
from esl_linear.errors import EslLinearError
from esl_linear.models._ols import ols_model
from esl_linear.models._tuned import TunedModel
from esl_linear.results._subset import SubsetResults


class SubsetModel(TunedModel[SubsetFamily]):
    """A search among the terms of a formula. Get one from ``best_subset`` or ``stepwise``."""

    def __init__(self, problem: SubsetProblem, tuner: Tuner[SubsetFamily]) -> None:
        super().__init__(tuner)
        self._problem = problem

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
        """
        options = Options(select, folds, seed, rule, validation, groups)
        whole = None
        if size is None and (shortcut := self._shortcut(options)):
            tuning, whole = shortcut.selected(options), partial(self._tuner.selected, options)
        elif size is None:
            tuning = self._selected(options)
            if self._cut_short(tuning):
                warn_at_end(tuning, {len(tuning.coefs) - 1: "Raise max_size"})
        else:
            options.refuse_beside("size")
            tuning = self._sized(check_count("size", size))
        sample = self._chosen_sample(set(tuning.value("terms")))
        return SubsetResults(
            ols_model(sample), with_warnings(least_squares_fit(sample)), tuning, whole
        )

    def _shortcut(self, options: Options) -> Tuner[SubsetFamily] | None:
        """A quicker search that makes the same choice, though the rest of its path is not right."""
        return None

    def _selected(self, options: Options) -> Tuning:
        return self._tuner.selected(options)

    def _cut_short(self, tuning: Tuning) -> bool:
        """Whether ``max_size`` ended the path. A search by steps may have stopped of itself."""
        stopped = "step" in tuning.table and tuning.table["size"][-1] < self._problem.terms.max_size
        return not stopped and self._problem.cut_short

    def _sized(self, size: int) -> Tuning:
        tuning, limit = self._tuner.path(Options()), self._problem.terms.max_size
        sizes, rss = tuning.table["size"], tuning.table["rss"]
        if size < sizes.min():
            raise EslLinearError(
                f"The terms in keep already have {sizes.min()} coefficients. Use that size or more."
            )
        if size > limit and self._cut_short(tuning):
            raise EslLinearError(f"size={size} is above max_size={limit}. Raise that.")
        chosen = best_within(size, sizes, rss)
        return replace(tuning, chosen=chosen, selection=Selection("size", size))

    def _chosen_sample(self, names: set[str]) -> Sample:
        sample = self._sample
        terms = zip(sample.design.terms, self._problem.names)
        design = sample.design.with_terms(term for term, name in terms if name in names)
        moments = sample.moments.combine(change_of_basis(sample.design, design))
        return replace(sample, design=design, moments=moments)
