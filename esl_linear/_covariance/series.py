"""The scores as a time series, which is what the HAC covariances work on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from esl_linear._covariance.scores import FULL_LEVERAGE, Scores
from esl_linear._covariance.unseen import compressed
from esl_linear._data.source import T, total
from esl_linear._data.table import Table
from esl_linear._types import Array

IN_ROW_ORDER = "in the order of the rows"

# Takes the number of earlier scores, their width, and consecutive blocks of them.
SeriesWork = Callable[[int, int, Iterable[Array]], T]


@dataclass(frozen=True)
class ScoreSeries:
    """A score for each time, in order."""

    scores: Scores
    length: int
    order: str  # in words

    @classmethod
    def of(cls, scores: Scores) -> ScoreSeries:
        """The series of a fit's scores."""
        scores.sample.refuse_repeats(
            "HAC needs each observation's place in time",
            "Fit the single rows in their order, or cluster by period.",
        )
        return cls(scores, scores.nobs, IN_ROW_ORDER)

    def total(self, work: SeriesWork[T]) -> tuple[T, tuple[Array, ...]]:
        """``work`` on each stretch of the series, added up in order; and the unseen variance."""
        found, lone = self.scores.reduce("HAC", partial(_on_rows, work), _merged)
        return found, compressed([lone])

    def turned(self, axes: Array) -> ScoreSeries:
        """The same series along other orthonormal axes."""
        return replace(self, scores=self.scores.turned(axes))


def _on_rows(work: SeriesWork[T], scores: Scores, table: Table) -> tuple[T, Array]:
    lone = [np.empty((scores.width, 0))]

    def products() -> Iterator[Array]:
        for span, basis, resid in scores.blocks(table):
            lone.append(basis[:, scores.known_leverage(table, span, basis) > FULL_LEVERAGE])
            yield np.multiply(basis, resid, out=basis)

    return work(table.start, scores.width, products()), np.hstack(lone).T


def _merged(parts: Sequence[tuple[T, Array]]) -> tuple[T, Array]:
    found, lone = zip(*parts)
    return total(found), np.vstack(lone)
