"""The two ways to choose a subset of terms: exact best subset, and stepwise."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Literal

from esl_linear._checks import check_choice, check_number, warn
from esl_linear._data.learning import ReadOptions
from esl_linear._data.sample import read_sample
from esl_linear._inference.criteria import price_of
from esl_linear._linalg.moments import Moments
from esl_linear._methods.subsets.active_set import Subset, backward, both_ways, forward
from esl_linear._methods.subsets.branch_and_bound import BestSubsets
from esl_linear._methods.subsets.drop_tree import MAX_TERMS
from esl_linear._methods.subsets.model import (
    Search,
    StepFamily,
    SubsetFamily,
    SubsetModel,
    SubsetProblem,
)
from esl_linear._methods.tuning.choice import Options, Tuning
from esl_linear._methods.tuning.tuner import Tuner
from esl_linear._progress import progress
from esl_linear._types import Missing
from esl_linear.errors import EslLinearError

# Exact best-subset selection.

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
    return SubsetFamily(problem, moments, subsets, unproved)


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
        read_sample(formula, data, ReadOptions(weights, missing, subset, namespace, time, unit)),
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


# Stepwise selection.


class _Forward(SubsetModel):
    """A search that only adds. Once the chosen terms are in, moving y in their span is unseen."""

    def _checking(self, choice: frozenset[int], size: int | None, options: Options) -> Search:
        return partial(_one_way, self._problem, "forward", steps=len(choice) + 1)


class _TwoWay(SubsetModel):
    """A search that adds and drops. Its path lists the steps, which depend on the criterion."""

    def _selected(self, options: Options) -> Tuning:
        tuner = self._tuner
        if options.select == "aic":
            tuner = replace(tuner, train=partial(_two_way, self._problem, "aic"))
        tuning = tuner.selected(options)
        return replace(tuning, chosen=len(tuning.coefs) - 1)  # even if it drops an aliased term


def _two_way(problem: SubsetProblem, select: str, moments: Moments, share: float) -> SubsetFamily:
    steps = both_ways(problem.start(moments), price_of(select, moments.nobs))
    return StepFamily(problem, moments, _watched(steps))


def _one_way(
    problem: SubsetProblem, direction: str, moments: Moments, share: float, steps: int | None = None
) -> SubsetFamily:
    _require_rows(direction, moments, problem, "training folds")
    search = forward if direction == "forward" else backward
    taken = islice(search(problem.start(moments), price_of("aic", moments.nobs)), steps)
    by_size = {subset.size: subset for subset in _watched(taken)}
    sizes = sorted(size for size in by_size if size <= problem.terms.max_size)
    return SubsetFamily(problem, moments, [by_size[size] for size in sizes])


def _require_rows(direction: str, moments: Moments, problem: SubsetProblem, what: str) -> None:
    if direction != "forward" and moments.nobs <= (count := len(problem.sample.design.columns)):
        raise EslLinearError(
            f"direction={direction!r} needs more rows than the full model's {count:,} "
            f"coefficients, and the {what} have {moments.nobs:,}. Use direction='forward'."
        )


def _watched(steps: Iterable[Subset]) -> list[Subset]:
    taken = []
    with progress("Stepwise", unit="steps") as bar:
        for step in steps:
            taken.append(step)
            bar.update()
    return taken


def stepwise(
    formula: str,
    data: Any,
    *,
    direction: Literal["forward", "backward", "both"] = "forward",
    keep: str | Iterable[str] = (),
    max_size: int | None = None,
    weights: Any = None,
    missing: Missing = "drop",
    subset: Any = None,
    namespace: Mapping[str, Any] | None = None,
    time: str | None = None,
    unit: str | None = None,
) -> SubsetModel:
    """A greedy search that adds or drops, at each step, the term that gives the lowest AIC.

    Parameters
    ----------
    formula, data, keep, max_size, weights, missing, subset, namespace, time, unit
        As for ``best_subset``.
    direction : {"forward", "backward", "both"}
        "forward" also works with more columns than rows. "both" starts from ``keep`` and stops
        when the criterion of ``fit``, AIC or BIC, stops falling.

    Examples
    --------
    >>> from esl_linear import datasets, stepwise
    >>> stepwise("target ~ .", datasets.load("diabetes")).fit(size=3).terms
    ['bmi', 'bp', 's5']
    """
    check_choice("direction", direction, ("forward", "backward", "both"))
    sample = read_sample(
        formula, data, ReadOptions(weights, missing, subset, namespace, time, unit)
    )
    problem = SubsetProblem(sample, keep, max_size)
    _require_rows(direction, sample.moments, problem, "data")
    if direction == "both":
        return _TwoWay(problem, Tuner(sample, direction, partial(_two_way, problem, "bic")))
    model = _Forward if direction == "forward" else SubsetModel
    return model(problem, Tuner(sample, direction, partial(_one_way, problem, direction)))
