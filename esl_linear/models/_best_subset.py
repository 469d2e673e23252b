"""Exact best-subset selection."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from esl_linear._checks import check_number, warn
from esl_linear._data.sample import read_sample
from esl_linear._estimation.criteria import price_of
from esl_linear._estimation.options import Options
from esl_linear._estimation.subset_family import SubsetFamily, SubsetProblem
from esl_linear._estimation.tuner import Tuner
from esl_linear._estimation.tuning import Tuning
from esl_linear._linalg.moments import Moments
from esl_linear._progress import progress
from esl_linear._search.best_subset import BestSubsets
from esl_linear._search.drop_tree import MAX_TERMS
from esl_linear._types import Missing
from esl_linear.errors import EslLinearError
from esl_linear.models._subsets import Search, SubsetModel

_GRACE = 0.5  # seconds that the greedy start may take, however short the time limit


class _Exact(SubsetModel):
    """A search of all subsets."""

    def _checking(self, choice: frozenset[int], size: int | None, options: Options) -> Search:
        if size is not None:
            return partial(_exact, self._problem_up_to(size), math.inf, start=choice)
        if options.select not in ("aic", "bic"):
            return self._tuner.train
        price = price_of(options.select, self._sample.moments.nobs)
        return partial(_exact, self._problem, math.inf, price=price, start=choice)

    def _problem_up_to(self, size: int) -> SubsetProblem:
        """Return the same problem, in which no subset may be larger than ``size``."""
        problem = copy.copy(self._problem)
        problem.terms = replace(problem.terms, max_size=min(size, problem.terms.max_size))
        return problem

    def _steps(self, family: SubsetFamily, tuning: Tuning, options: Options) -> float:
        if options.select is None:  # only sizes up to the one given are searched
            size = int(tuning.value("size"))
            return min(family.steps, 6 * size + math.comb(len(self._problem.names), size) / 100)
        return family.steps * (0.6 if options.select in ("aic", "bic") else 1.5)


class _Unlimited(_Exact):
    """A search with no limit of size or time. AIC, BIC or a size needs only part of its path."""

    def _shortcut(self, size: int | None, options: Options) -> Tuner[SubsetFamily] | None:
        problem, nobs = self._problem, self._sample.moments.nobs
        if options.select not in (None, "aic", "bic") or nobs <= len(self._sample.design.columns):
            return None
        if problem.aliased:  # subsets tie, and the choice among them must be the path's
            return None
        if size is not None:
            size = max(size, problem.start(self._sample.moments).size)  # that of the kept terms
            search = partial(_exact, self._problem_up_to(size), math.inf)
            return Tuner(self._sample, "best_subset", search)
        price = price_of(options.select, nobs)
        return Tuner(self._sample, "best_subset", partial(_exact, problem, math.inf, price=price))


def _exact(
    problem: SubsetProblem,
    seconds: float,
    moments: Moments,
    share: float,
    price: float | None = None,
    start: frozenset[int] | None = None,
) -> SubsetFamily:
    held_out = 1 - share
    share = held_out or 1  # the folds share the time, as they do the rows
    search = BestSubsets(*problem.matrix(moments), problem.terms, price, start)
    with progress("Best subset", unit="subsets") as bar:
        subsets, unproved = search.run(seconds * share, _GRACE * share, bar.update)
    if unproved and not held_out:
        warn(
            f"The search stopped at time_limit={seconds:g} seconds, so better subsets may exist "
            f"from size {min(unproved)} on. The path has the best found, up to size "
            f"{subsets[-1].size}, and its column 'optimal' marks those that are proved best. "
            "Raise time_limit, or set max_size."
        )
    return SubsetFamily(problem, moments, subsets, unproved, search.steps)


def best_subset(
    formula: str,
    data: Any,
    *,
    keep: str | Iterable[str] = (),
    max_size: int | None = None,
    time_limit: float | None = None,
    weights: Any = None,
    missing: Missing = "drop",
    subset: Any = None,
    namespace: Mapping[str, Any] | None = None,
    time: str | None = None,
    unit: str | None = None,
) -> SubsetModel:
    """A search for the subset of terms with the least RSS at each size.

    Whole terms enter and leave, and an interaction needs its lower-order terms.

    Parameters
    ----------
    formula, data, weights, missing, subset, namespace, time, unit
        As for ``ols``. Every subset is fitted on the rows that are complete in all the terms.
    keep : str or list of str
        Terms that always stay.
    max_size : int, optional
        The most coefficients, besides the intercept, that a subset may have.
    time_limit : float, optional
        Seconds after which to settle for the best found. Folds share as many again.

    Examples
    --------
    >>> from esl_linear import best_subset, datasets
    >>> best_subset("target ~ .", datasets.load("diabetes")).fit().terms
    ['sex', 'bmi', 'bp', 's3', 's5']
    """
    seconds = math.inf if time_limit is None else check_number("time_limit", time_limit)
    problem = SubsetProblem(
        read_sample(formula, data, weights, missing, subset, namespace, time=time, unit=unit),
        keep,
        max_size,
    )
    count = len(problem.names) - len(problem.terms.keep)
    if count > MAX_TERMS and max_size is None and time_limit is None:
        raise EslLinearError(
            f"An exact search over {count:,} terms could take years; the limit is {MAX_TERMS}. "
            "Give max_size or time_limit, or use stepwise or lasso."
        )
    train = partial(_exact, problem, seconds)
    model = _Unlimited if max_size is None and time_limit is None else _Exact
    return model(problem, Tuner(problem.sample, "best_subset", train))
