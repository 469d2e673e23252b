"""Stepwise selection."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from esl_linear._checks import check_choice
from esl_linear._data.sample import Sample, read_sample
from esl_linear._linalg.moments import Moments
from esl_linear._progress import progress
from esl_linear._search.active_set import Subset
from esl_linear._search.stepwise import backward, both_ways, forward
from esl_linear._types import Array
from esl_linear.errors import EslLinearError
from esl_linear.models._choice import Choice
from esl_linear.models._subsets import SubsetFamily, SubsetModel
from esl_linear.results._path import Path


class Stepwise(SubsetModel):
    """A search in one direction, as ``stepwise`` makes it."""

    def __init__(self, sample: Sample, keep: Any, max_size: Any, direction: str) -> None:
        super().__init__(sample, keep, max_size)
        self._direction, self._title = direction, f"{direction.capitalize()} stepwise"
        if direction != "forward":
            self._require_rows(sample.moments, "data")

    def _require_rows(self, moments: Moments, what: str) -> None:
        if moments.nobs <= (count := len(self._sample.design.columns)):
            raise EslLinearError(
                f"direction={self._direction!r} needs more rows than the full model's {count:,} "
                f"coefficients, and the {what} have {moments.nobs:,}. Use direction='forward'."
            )

    def _family(self, moments: Moments) -> SubsetFamily:
        if self._direction == "backward":
            self._require_rows(moments, "training folds")
        search = forward if self._direction == "forward" else backward
        by_size = {s.size: s for s in _watched(search(self._active_set(moments), 2 / moments.nobs))}
        sizes = sorted(size for size in by_size if size <= self._terms.max_size)
        return self._as_family(moments, [by_size[size] for size in sizes])


class BothWays(Stepwise):
    """A search that adds and drops, as ``stepwise`` makes it. Its path lists the steps taken."""

    _axis = "step"
    _criteria = ("aic", "bic")

    def __init__(self, sample: Sample, keep: Any, max_size: Any) -> None:
        super().__init__(sample, keep, max_size, "both")
        self._title = "Two-way stepwise"

    def _grid(self, options: Choice) -> Array:
        return np.empty(0)  # the steps depend on the criterion

    def _path(self, values: Array, options: Choice, folds: list[Moments] | None) -> Path:
        if folds is not None or options.validation is not None:
            raise EslLinearError(
                "direction='both' is led by AIC or BIC, and has no model of each size to validate. "
                "Use direction='forward' or 'backward', or best_subset."
            )
        moments = self._sample.moments
        penalty = 2 if options.select == "aic" else math.log(moments.nobs)
        steps = _watched(both_ways(self._active_set(moments), penalty / moments.nobs))
        models = self._as_family(moments, steps).candidates(steps)
        table = {"step": np.arange(len(steps)), "size": models.edf, **models.described}
        return self._as_path({**table, **self._scores(models)}, models)

    def _selected(self, grid: Array | None, choice: Choice) -> Path:
        """The last step, even if all it did was to drop an aliased term."""
        path = super()._selected(grid, choice)
        return replace(path, _chosen=len(path._coefs) - 1)

    def _cut_short(self, values: Array, users: bool) -> dict[int, str]:
        return super()._cut_short(values, users) if values[-1] == self._terms.max_size else {}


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
    direction: str = "forward",
    keep: str | Iterable[str] = (),
    max_size: int | None = None,
    weights: Any = None,
    missing: str = "drop",
) -> Stepwise:
    """A greedy search that adds or drops, at each step, the term that gives the lowest AIC.

    Parameters
    ----------
    formula, data, keep, max_size, weights, missing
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
    sample = read_sample(formula, data, weights, missing)
    if direction == "both":
        return BothWays(sample, keep, max_size)
    return Stepwise(sample, keep, max_size, direction)
