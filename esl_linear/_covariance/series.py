"""The scores as a time series, which is what the HAC covariances work on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from esl_linear._checks import listing
from esl_linear._covariance.clusters.cluster_sums import scores_and_leverage, sum_by_cluster
from esl_linear._covariance.scores import FULL_LEVERAGE, Scores
from esl_linear._covariance.unseen import compressed, unseen_by_cluster
from esl_linear._data.sample import Sample
from esl_linear._data.source import T, total
from esl_linear._data.table import BLOCK_ROWS, Table
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

IN_ROW_ORDER = "in the order of the rows"
_NAME_TIME = "For HAC, give the model time=, and in a panel unit= too; or use cluster=."
_MOSTLY = 0.7  # of the steps: a panel that is sorted by unit has more, and shuffled rows about half
# Takes the number of earlier scores, their width, and consecutive blocks of them.
SeriesWork = Callable[[int, int, Iterable[Array]], T]


@dataclass(frozen=True)
class ScoreSeries:
    """A score for each time, in order."""

    scores: Scores
    length: int
    order: str  # in words
    sums: Array | None = None  # by period, if there is a clock; otherwise each row is a time
    unseen: tuple[Array, ...] = ()  # within those periods

    @classmethod
    def of(cls, scores: Scores) -> ScoreSeries:
        """The series of a fit's scores. In a panel it has their sums (Driscoll and Kraay 1998)."""
        if (clock := scores.sample.clock) is None:
            scores.sample.refuse_repeats(
                "HAC needs each observation's place in time",
                "Fit the single rows in their order, or cluster by period.",
            )
            if scores.design.absorbed:
                raise EslLinearError(f"With a bar, the rows are not one series. {_NAME_TIME}")
            return cls(scores, scores.nobs, IN_ROW_ORDER)
        (way,) = sum_by_cluster(scores, [clock.time], scores_and_leverage)
        if clock.unit is None and way.count < scores.sample.counts.used:
            raise EslLinearError(
                f"Several rows have one {clock.time}. In a panel, name the unit= too."
            )
        times = way.groups.labels
        in_time = clock.sort(times)
        order = f"in order of {clock.time}{clock.describe_sequence(times[in_time])}"
        if clock.unit:
            order += f", on the sums of {way.count:,} periods (Driscoll-Kraay)"
        unseen = compressed([unseen_by_cluster(scores, way, way.sums[-1].max())])
        return cls(scores, way.count, order, way.sums[:-1, in_time], unseen)

    @property
    def df(self) -> float:
        """The degrees of freedom of the usual tests."""
        return (
            min(self.scores.df_resid, self.length - 1)
            if self.sums is not None
            else self.scores.df_resid
        )

    def total(self, work: SeriesWork[T]) -> tuple[T, tuple[Array, ...]]:
        """``work`` on each stretch of the series, added up in order; and the unseen variance."""
        if self.sums is not None:
            blocks = (
                self.sums[:, at : at + BLOCK_ROWS] for at in range(0, self.length, BLOCK_ROWS)
            )
            return work(0, len(self.sums), blocks), self.unseen
        found, lone = self.scores.reduce("HAC", partial(_on_rows, work), _merged)
        return found, compressed([lone])

    def turned(self, axes: Array) -> ScoreSeries:
        """The same series along other orthonormal axes."""
        sums = None if self.sums is None else axes.T @ self.sums
        return replace(self, scores=self.scores.turned(axes), sums=sums)


def refuse_disorder(sample: Sample) -> None:
    """Raise if the rows have dates like a series' or a panel's, and do not run through them."""
    if sample.clock or (table := sample.source.table_if_held()) is None:
        return
    suspects = []
    for name, column in table.frame.dates().items():
        places = pd.factorize(column.iloc[table.at()].dropna(), sort=True)[0]
        steps = np.diff(places)
        if max(np.sum(steps > 0), np.sum(steps < 0)) >= _MOSTLY * len(steps):
            return
        if steps.any() and (not np.ptp(np.bincount(places)) or (steps >= 0).all()):
            suspects.append(name)
    if suspects:
        raise EslLinearError(f"The rows are not in order of {listing(suspects)}. {_NAME_TIME}")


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
