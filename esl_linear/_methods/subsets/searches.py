"""The two ways to choose a subset of terms: exact best subset, and stepwise."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Literal

from esl_linear._checks import check_choice, check_number, explains_options, warn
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
from esl_linear._methods.tuning.choice import Options, TieRule, Tuning
from esl_linear._methods.tuning.tuner import Tuner
from esl_linear._progress import progress
from esl_linear._types import Missing, RowValues
from esl_linear.errors import EslLinearError

_GRACE = 0.5  # seconds that the greedy start may take, however short the time limit


class _BestSubsetModel(SubsetModel):
    """A search of all subsets."""

    def _search_to_confirm(
        self, choice: frozenset[int], size: int | None, options: Options
    ) -> Search:
        """Return an exact search that starts from ``choice``, and skips what cannot beat it."""
        if size is not None:
            return partial(_search_exactly, self._problem_up_to(size), math.inf, start=choice)
        rule = None
        if not options.held_out:
            rule = TieRule(options.select, self._sample.moments.nobs, self._tuner.full_variance)
        return partial(_search_exactly, self._problem, math.inf, rule=rule, start=choice)

    def _problem_up_to(self, size: int) -> SubsetProblem:
        """Return the same problem, in which no subset may be larger than ``size``."""
        problem = copy.copy(self._problem)
        problem.terms = replace(problem.terms, max_size=min(size, problem.terms.max_size))
        return problem


class _UnlimitedBestSubsetModel(_BestSubsetModel):
    """A search with no limit of size or time. AIC, BIC or a size needs only part of its path."""

    def _shortcut(self, size: int | None, options: Options) -> Tuner[SubsetFamily] | None:
        """Return a tuner that skips the subsets that cannot win, or None if that is unsafe."""
        problem = self._problem
        nobs = self._sample.moments.nobs
        if options.select not in (None, "aic", "bic") or nobs <= len(self._sample.design.columns):
            return None
        if problem.has_aliased_columns:  # subsets tie, and the choice among them must be the path's
            return None
        if size is not None:
            size = max(size, problem.start(self._sample.moments).size)  # that of the kept terms
            search = partial(_search_exactly, self._problem_up_to(size), math.inf)
            return Tuner(self._sample, "best_subset", search)
        rule = TieRule(options.select or "bic", nobs)
        return Tuner(
            self._sample, "best_subset", partial(_search_exactly, problem, math.inf, rule=rule)
        )


def _search_exactly(
    problem: SubsetProblem,
    seconds: float,
    moments: Moments,
    share: float,
    rule: TieRule | None = None,
    start: frozenset[int] | None = None,
) -> SubsetFamily:
    """Return the best subset of each size, on the moments of a ``share`` of the rows.

    The search stops after ``seconds``. With a criterion's ``rule``, only the subset that it would
    choose is sure to be found. ``start`` is a good subset to begin from.
    """
    held_out = 1 - share
    time_share = held_out or 1  # the folds share the time, as they do the rows
    search = BestSubsets(*problem.matrix(moments), problem.terms, rule, start)
    with progress("Best subset", unit="subsets") as bar:
        subsets, unproved = search.run(seconds * time_share, _GRACE * time_share, bar.update)
    if unproved and not held_out:
        warn(
            f"The search stopped at time_limit={seconds:g} seconds, so better subsets may exist "
            f"from size {min(unproved)} on. The path has the best found, up to size "
            f"{subsets[-1].size}, and its column 'optimal' marks those that are proved best. "
            "Raise time_limit, or set max_size."
        )
    return SubsetFamily(problem, moments, subsets, unproved)


@explains_options
def best_subset(
    formula: str,
    data: object,
    *,
    keep: str | Iterable[str] = (),
    max_size: int | None = None,
    time_limit: float | None = None,
    weights: RowValues | None = None,
    missing: Missing = "drop",
    subset: RowValues | None = None,
    namespace: Mapping[str, object] | None = None,
    time: str | None = None,
    unit: str | None = None,
) -> SubsetModel:
    """Set up best subset regression: an exact search for the best-fitting terms of each size.

    Whole terms enter and leave, such as all the dummies of a factor. An interaction needs those of
    its lower-order terms that the formula has. The size of a subset is its number of independent
    coefficients besides the intercept, so a path with factors may skip some sizes.

    Parameters
    ----------
    formula, data, weights, missing, subset, namespace, time, unit
        As for ``ols``. Every subset is fitted on the rows that are complete in all the terms.
    keep : str or list of str
        Terms that always stay, with their lower-order terms. They count towards the size.
    max_size : int, optional
        The most coefficients, besides the intercept, that a subset may have.
    time_limit : float, optional
        Seconds after which to settle for the best subsets found, with a warning. The result can
        then differ between runs. The limit does not count reading the data, and the first forward
        pass may take half a second whatever it is. The folds of cross-validation share one more
        limit, and ``cv_mse`` is NaN at sizes that some fold had no time to reach.

    Returns
    -------
    SubsetModel
        Its ``fit`` chooses a subset and tests it, and its ``path`` lists the best of each size.

    See Also
    --------
    stepwise : A greedy search, for more terms than an exact one can take.
    lasso : Shrink and select at once.

    Notes
    -----
    Branch and bound rules out nearly all of the 2ᵖ subsets without fitting them, but every few more
    terms still double the cost. The search is quick up to about 40 terms, and beyond that if a few
    stand out. With more columns than rows it must try every subset, so set ``max_size``. More than
    64 terms outside ``keep`` are refused unless ``max_size`` or ``time_limit`` is given.

    A choice by AIC, BIC or ``size`` skips the subsets that cannot win. The rest of the path is then
    searched when you first ask for ``path``, or save the fit. Subsets whose RSS agree to about nine
    digits count as tied, and either may be returned.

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
    train = partial(_search_exactly, problem, seconds)
    model = (
        _UnlimitedBestSubsetModel if max_size is None and time_limit is None else _BestSubsetModel
    )
    return model(problem, Tuner(problem.sample, "best_subset", train))


class _ForwardModel(SubsetModel):
    """A search that only adds. Later steps are the same wherever y moves in the chosen span."""

    def _search_to_confirm(
        self, choice: frozenset[int], size: int | None, options: Options
    ) -> Search:
        """Return a forward search that stops once it has as many terms as ``choice``."""
        steps = None if options.held_out else len(choice) + 1  # held-out error needs every size
        return partial(_search_one_way, self._problem, "forward", steps=steps)


class _TwoWayModel(SubsetModel):
    """A search that adds and drops. Its path lists the steps, which depend on the criterion."""

    def _choose_by_criterion(self, options: Options) -> Tuning:
        """Return the steps that the criterion takes, with the last model chosen."""
        tuner = self._tuner
        if options.select == "aic":
            tuner = replace(tuner, train=partial(_search_both_ways, self._problem, "aic"))
        tuning = tuner.choose_by_criterion(options)
        return replace(tuning, chosen=len(tuning.coefs) - 1)  # even if it drops an aliased term


def _search_both_ways(
    problem: SubsetProblem, select: str, moments: Moments, share: float
) -> SubsetFamily:
    """Return the model after each addition or removal, as led by the criterion ``select``."""
    steps = both_ways(problem.start(moments), price_of(select, moments.nobs))
    return StepFamily(problem, moments, _collect_steps(steps))


def _search_one_way(
    problem: SubsetProblem, direction: str, moments: Moments, share: float, steps: int | None = None
) -> SubsetFamily:
    """Return a model of each size, from a forward or backward search of at most ``steps`` steps."""
    _require_rows(direction, moments, problem, "training folds")
    search = forward if direction == "forward" else backward
    taken = islice(search(problem.start(moments), price_of("aic", moments.nobs)), steps)
    by_size = {subset.size: subset for subset in _collect_steps(taken)}
    sizes = sorted(size for size in by_size if size <= problem.terms.max_size)
    return SubsetFamily(problem, moments, [by_size[size] for size in sizes])


def _require_rows(direction: str, moments: Moments, problem: SubsetProblem, what: str) -> None:
    """Raise an error if the search needs the full model, and ``what`` has too few rows for it."""
    if direction != "forward" and moments.nobs <= (count := len(problem.sample.design.columns)):
        raise EslLinearError(
            f"direction={direction!r} needs more rows than the full model's {count:,} "
            f"coefficients, and the {what} have {moments.nobs:,}. Use direction='forward'."
        )


def _collect_steps(steps: Iterable[Subset]) -> list[Subset]:
    """Return the models of a search as a list, with a progress bar if it takes long."""
    taken = []
    with progress("Stepwise", unit="steps") as bar:
        for step in steps:
            taken.append(step)
            bar.update()
    return taken


@explains_options
def stepwise(
    formula: str,
    data: object,
    *,
    direction: Literal["forward", "backward", "both"] = "forward",
    keep: str | Iterable[str] = (),
    max_size: int | None = None,
    weights: RowValues | None = None,
    missing: Missing = "drop",
    subset: RowValues | None = None,
    namespace: Mapping[str, object] | None = None,
    time: str | None = None,
    unit: str | None = None,
) -> SubsetModel:
    """Set up stepwise regression, which adds or drops one term at a time.

    Each step takes the term that gives the lowest AIC. Among single columns, that is the largest
    z-score on entry, or the smallest on leaving.

    Parameters
    ----------
    formula, data, keep, max_size, weights, missing, subset, namespace, time, unit
        As for ``best_subset``.
    direction : {"forward", "backward", "both"}
        "forward" starts from ``keep`` and adds terms, and "backward" starts from all the terms and
        drops them. Each gives a model of every size, for ``fit`` to choose from. "both" adds or
        drops, as R's ``step`` does, until the criterion of ``fit``, AIC or BIC, stops falling. Only
        "forward" works with more columns than rows.

    Returns
    -------
    SubsetModel
        Its ``fit`` chooses a subset and tests it, and its ``path`` lists the steps.

    See Also
    --------
    best_subset : An exact search, for up to about 40 terms.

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
        return _TwoWayModel(
            problem, Tuner(sample, direction, partial(_search_both_ways, problem, "bic"))
        )
    model = _ForwardModel if direction == "forward" else SubsetModel
    return model(problem, Tuner(sample, direction, partial(_search_one_way, problem, direction)))
