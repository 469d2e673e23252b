"""Exact best-subset selection."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from esl_linear._checks import check_number, warn
from esl_linear._data.sample import Sample, read_sample
from esl_linear._inference.validation import cross_validated
from esl_linear._linalg.family import Candidates
from esl_linear._linalg.moments import Moments
from esl_linear._progress import progress
from esl_linear._search.best_subset import BestSubsets
from esl_linear._search.drop_tree import MAX_TERMS
from esl_linear._types import Array
from esl_linear.errors import EslLinearError
from esl_linear.models._choice import Choice
from esl_linear.models._subsets import SubsetFamily, SubsetModel
from esl_linear.results._path import Path

_GRACE = 0.5  # seconds that the greedy start may take, however short the time limit


class BestSubset(SubsetModel):
    """An exact search, as ``best_subset`` makes it."""

    _title = "Best subset"

    def __init__(self, sample: Sample, keep: Any, max_size: Any, time_limit: Any) -> None:
        self._seconds = math.inf if time_limit is None else check_number("time_limit", time_limit)
        super().__init__(sample, keep, max_size)
        count = len(self._names) - len(self._terms.keep)
        if count > MAX_TERMS and max_size is None and time_limit is None:
            raise EslLinearError(
                f"An exact search over {count:,} terms could take years; the limit is {MAX_TERMS}. "
                "Give max_size or time_limit, or use stepwise or lasso."
            )

    def _family(self, moments: Moments, share: float = 1.0) -> SubsetFamily:
        search = BestSubsets(*self._matrix(moments), self._terms)
        with progress("Best subset", unit="subsets") as bar:
            found = search.run(self._seconds * share, _GRACE * share, bar.update)
        return self._as_family(moments, *found)

    def _path(self, values: Array, options: Choice, folds: list[Moments] | None) -> Path:
        if unproved := self._whole.unproved:
            warn(
                f"The search stopped at time_limit={self._seconds:g} seconds, so better subsets "
                f"may exist from size {min(unproved)} on. The path has the best found, up to size "
                f"{values[-1]}, and its column 'optimal' marks those that are proved best. "
                "Raise time_limit, or set max_size."
            )
        return super()._path(values, options, folds)

    def _cross_validated(self, values: Array, folds: list[Moments]) -> tuple[Array, Array]:
        stopped = []  # the largest size reached, in each fold that ran out of time

        def train(moments: Moments) -> Candidates:
            family = self._family(moments, 1 / len(folds))
            if family.unproved:
                stopped.append(family.grid[-1])
            return family.at(values)

        mse, se = cross_validated(folds, train)
        if stopped and not self._whole.unproved:
            warn(
                f"In {len(stopped)} of {len(folds)} folds, which share time_limit, the search "
                "stopped early, so their errors are those of the best found. Raise time_limit."
            )
        reached = values <= min(stopped, default=math.inf)
        return np.where(reached, mse, np.nan), np.where(reached, se, np.nan)


def best_subset(
    formula: str,
    data: Any,
    *,
    keep: str | Iterable[str] = (),
    max_size: int | None = None,
    time_limit: float | None = None,
    weights: Any = None,
    missing: str = "drop",
) -> BestSubset:
    """A search for the subset of terms with the least RSS at each size.

    Whole terms enter and leave, and an interaction needs its lower-order terms.

    Parameters
    ----------
    formula, data, weights, missing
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
    return BestSubset(read_sample(formula, data, weights, missing), keep, max_size, time_limit)
