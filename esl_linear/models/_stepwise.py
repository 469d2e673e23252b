"""Stepwise selection."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Literal

from esl_linear._checks import check_choice
from esl_linear._data.sample import read_sample
from esl_linear._estimation.criteria import price_of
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
from esl_linear.models._subsets import Search, SubsetModel


class _Forward(SubsetModel):
    """A search that only adds. Once the chosen terms are in, moving y in their span is unseen."""

    def _checking(self, choice: frozenset[int], size: int | None, options: Options) -> Search:
        return partial(_one_way, self._problem, "forward", steps=len(choice) + 1)

    def _steps(self, family: SubsetFamily, tuning: Tuning, options: Options) -> float:
        return len(family.subsets if options.held_out else tuning.value("terms"))


class _TwoWay(SubsetModel):
    """A search that adds and drops. Its path lists the steps, which depend on the criterion."""

    def _selected(self, options: Options) -> Tuning:
        tuner = self._tuner
        if options.select == "aic":
            tuner = replace(tuner, train=partial(_two_way, self._problem, "aic"))
        tuning = tuner.selected(options)
        return replace(tuning, chosen=len(tuning.coefs) - 1)  # even if it drops an aliased term

    def _steps(self, family: SubsetFamily, tuning: Tuning, options: Options) -> float:
        return 2 * len(tuning.coefs)  # each step weighs both ways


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
    work = 0 if direction == "forward" else 2 * len(by_size)  # a drop costs two additions
    return SubsetFamily(problem, moments, [by_size[size] for size in sizes], steps=work)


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
    sample = read_sample(formula, data, weights, missing, subset, namespace, time=time, unit=unit)
    problem = SubsetProblem(sample, keep, max_size)
    _require_rows(direction, sample.moments, problem, "data")
    if direction == "both":
        return _TwoWay(problem, Tuner(sample, direction, partial(_two_way, problem, "bic")))
    model = _Forward if direction == "forward" else SubsetModel
    return model(problem, Tuner(sample, direction, partial(_one_way, problem, direction)))
