"""Stepwise selection."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from esl_linear._checks import check_choice
from esl_linear._data.sample import read_sample
from esl_linear._estimation.options import Options
from esl_linear._estimation.subset_family import StepFamily, SubsetFamily, SubsetProblem
from esl_linear._estimation.tuner import Tuner
from esl_linear._estimation.tuning import Tuning
from esl_linear._linalg.moments import Moments
from esl_linear._progress import progress
from esl_linear._search.active_set import Subset
from esl_linear._search.stepwise import backward, both_ways, forward
from esl_linear._types import Missing
from esl_linear.errors import EslLinearError
from esl_linear.models._subsets import SubsetModel


class _TwoWay(SubsetModel):
    """A search that adds and drops. Its path lists the steps, which depend on the criterion."""

    def __init__(self, problem: SubsetProblem) -> None:
        super().__init__(problem, _two_way_tuner(problem, math.log(problem.sample.moments.nobs)))

    def _selected(self, options: Options) -> Tuning:
        tuner = _two_way_tuner(self._problem, 2) if options.select == "aic" else self._tuner
        tuning = tuner.selected(options)
        return replace(tuning, chosen=len(tuning.coefs) - 1)  # even if it drops an aliased term


def _two_way_tuner(problem: SubsetProblem, penalty: float) -> Tuner[SubsetFamily]:
    return Tuner(problem.sample, "both", partial(_two_way, problem, penalty))


def _two_way(problem: SubsetProblem, penalty: float, moments: Moments) -> SubsetFamily:
    steps = _watched(both_ways(problem.start(moments), penalty / moments.nobs))
    return StepFamily(problem, moments, steps)


def _one_way(problem: SubsetProblem, direction: str, moments: Moments) -> SubsetFamily:
    _require_rows(direction, moments, problem, "training folds")
    search = forward if direction == "forward" else backward
    by_size = {s.size: s for s in _watched(search(problem.start(moments), 2 / moments.nobs))}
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
) -> SubsetModel:
    """A greedy search that adds or drops, at each step, the term that gives the lowest AIC.

    Parameters
    ----------
    formula, data, keep, max_size, weights, missing, subset, namespace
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
    sample = read_sample(formula, data, weights, missing, subset, namespace)
    problem = SubsetProblem(sample, keep, max_size)
    _require_rows(direction, sample.moments, problem, "data")
    if direction == "both":
        return _TwoWay(problem)
    return SubsetModel(problem, Tuner(sample, direction, partial(_one_way, problem, direction)))
