"""The scores as a time series, and Newey and West's HAC covariance of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import check_count, counted, listing
from esl_linear._data.groups import Groups
from esl_linear._data.sample import Sample
from esl_linear._data.source import T, total
from esl_linear._data.table import BLOCK_ROWS, Table
from esl_linear._inference.covariance.base import Covariance, Reference
from esl_linear._inference.covariance.cluster_sums import scores_and_leverage, sum_by_cluster
from esl_linear._inference.covariance.exact_fits import compress_exact_parts, exact_parts_by_cluster
from esl_linear._inference.covariance.sandwich import Sandwich
from esl_linear._inference.covariance.scores import FULL_LEVERAGE, Scores
from esl_linear._linalg.moments import quotient
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# Sums over pairs of rows a few lags apart, which reach across blocks and chunks.


@dataclass(frozen=True)
class LagWindow:
    """A sum over consecutive columns, and the columns at its ends that reach into a neighbour."""

    sum_pairs: Callable[
        [Array], Array
    ]  # over pairs within ``lags``, as if zeros lay beyond the ends
    lags: int
    sums: Array
    head: Array
    tail: Array

    @classmethod
    def over(
        cls, blocks: Iterable[Array], width: int, sum_pairs: Callable[[Array], Array], lags: int
    ) -> LagWindow:
        """Return the window over some consecutive blocks, each with ``width`` rows."""
        window = cls._of_block(np.empty((width, 0)), sum_pairs, lags)
        return sum((cls._of_block(block, sum_pairs, lags) for block in blocks), window)

    @classmethod
    def _of_block(cls, block: Array, sum_pairs: Callable[[Array], Array], lags: int) -> LagWindow:
        """Return one block's sum of lagged products, with its first and last ``lags`` scores.

        Those scores are kept to pair with the scores of the neighbouring blocks.
        """
        tail = block[:, max(block.shape[1] - lags, 0) :]
        return cls(sum_pairs, lags, sum_pairs(block), block[:, :lags].copy(), tail.copy())

    def __add__(self, other: LagWindow) -> LagWindow:
        lags = self.lags
        sum_pairs = self.sum_pairs
        # The pairs that have one column on each side of the join.
        seam = (
            sum_pairs(np.hstack([self.tail, other.head]))
            - sum_pairs(self.tail)
            - sum_pairs(other.head)
        )
        head = np.hstack([self.head, other.head])
        tail = np.hstack([self.tail, other.tail])
        tail = tail[:, max(tail.shape[1] - lags, 0) :]
        return LagWindow(sum_pairs, lags, self.sums + other.sums + seam, head[:, :lags], tail)


# The scores as a time series, which is what the HAC covariances work on.

IN_ROW_ORDER = "in the order of the rows"
_PANEL_METHOD = "(Driscoll-Kraay)"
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
    exact_parts: tuple[Array, ...] = ()  # within those periods
    periods: Groups | None = None  # the labels of those periods, in order of time

    @classmethod
    def of(cls, scores: Scores) -> ScoreSeries:
        """Return a fit's scores in order of time.

        In a panel they are summed within each period (Driscoll and Kraay 1998).
        """
        if (clock := scores.sample.clock) is None:
            scores.sample.refuse_repeats(
                "HAC needs each observation's place in time",
                "Fit the single rows in their order, or cluster by period.",
            )
            if scores.design.absorbed or scores.sample.unit:
                raise EslLinearError(
                    f"With unit= or fixed effects, the rows are not one series. {_NAME_TIME}"
                )
            return cls(scores, scores.nobs, IN_ROW_ORDER)
        (way,) = sum_by_cluster(scores, [clock.time], scores_and_leverage)
        if clock.unit is None and way.count < scores.sample.counts.used:
            raise EslLinearError(
                f"Several rows have one {clock.time}. In a panel, name the unit= too."
            )
        times = way.groups.labels
        in_time = clock.sort(times)
        order = f"in order of {clock.time}{clock.describe_sequence(times[in_time])}"
        if scores.sample.unit:
            order += f", on the sums of {way.count:,} periods {_PANEL_METHOD}"
        periods = replace(way.groups, labels=times[in_time])
        exact_parts = compress_exact_parts(
            [exact_parts_by_cluster(scores, way, way.sums[-1].max())]
        )
        return cls(scores, way.count, order, way.sums[:-1, in_time], exact_parts, periods)

    @property
    def df(self) -> float:
        """The degrees of freedom of the usual tests."""
        return (
            min(self.scores.df_resid, self.length - 1)
            if self.sums is not None
            else self.scores.df_resid
        )

    @property
    def detached(self) -> ScoreSeries:
        """The series without its rows and sums, to be sent to Dask's workers."""
        return replace(self, scores=self.scores.detached, sums=None)

    def periods_of(self, table: Table) -> Array:
        """Return the place in the series of each row of one chunk, counted from 0."""
        if self.periods is None:
            return np.arange(table.start, table.start + table.n_used)
        return self.periods.codes(table, self.periods.name, "The times")

    def total(self, work: SeriesWork[T]) -> tuple[T, tuple[Array, ...]]:
        """Return the sum of ``work`` over the series, and the exact parts of the variance."""
        if self.sums is not None:
            blocks = (
                self.sums[:, at : at + BLOCK_ROWS] for at in range(0, self.length, BLOCK_ROWS)
            )
            return work(0, len(self.sums), blocks), self.exact_parts
        found, fitted_exactly = self.scores.reduce(
            "HAC", partial(_work_on_chunk, work), _merge_chunks
        )
        return found, compress_exact_parts([fitted_exactly])

    def rotate(self, axes: Array) -> ScoreSeries:
        """Return the same series along other orthonormal axes."""
        sums = None if self.sums is None else axes.T @ self.sums
        return replace(self, scores=self.scores.rotate(axes), sums=sums)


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


def _work_on_chunk(work: SeriesWork[T], scores: Scores, table: Table) -> tuple[T, Array]:
    """Return ``work`` on one chunk's scores, and the chunk's rows of U that have leverage 1."""
    fitted_exactly = [np.empty((scores.width, 0))]

    def products() -> Iterator[Array]:
        """Yield each block's scores, and note its rows of leverage 1 on the way."""
        for span, basis, resid in scores.blocks(table):
            fitted_exactly.append(
                basis[:, scores.known_leverage(table, span, basis) > FULL_LEVERAGE]
            )
            yield np.multiply(basis, resid, out=basis)

    return work(table.start, scores.width, products()), np.hstack(fitted_exactly).T


def _merge_chunks(parts: Sequence[tuple[T, Array]]) -> tuple[T, Array]:
    """Return the chunks' results added up in order, and all their rows of leverage 1."""
    found, fitted_exactly = zip(*parts)
    return total(found), np.vstack(fitted_exactly)


@dataclass(frozen=True, kw_only=True)
class SeriesSandwich(Sandwich):
    """What the HAC covariances share: their scores are a series, with one for each period."""

    order: str = IN_ROW_ORDER

    @property
    def is_panel(self) -> bool:
        """Whether each score sums several units. In a saved fit, only ``order`` records that."""
        return self.order.endswith(_PANEL_METHOD)

    @property
    def why_no_standard_error(self) -> str:
        # The classical covariance is no remedy here, as it assumes independent errors.
        return (
            "it depends on a period that the model fits exactly, as it does with a dummy for one "
            "period, so the residuals cannot estimate its variance. Test the other coefficients "
            "without it. To judge a single period, move its dummy to each other period in turn, "
            "and rank the real estimate among those placebo estimates."
        )


# Newey and West's covariance for errors that are correlated over a few lags.


@dataclass(frozen=True, kw_only=True)
class NeweyWest(SeriesSandwich):
    """M = Σ (1 − |i − j| / (L + 1)) sᵢsⱼᵀ over the scores at most L rows apart."""

    lags: int
    corrected: bool
    options = ("maxlags", "use_correction")

    @classmethod
    def estimate(
        cls,
        scores: Scores,
        kind: str,
        maxlags: int | None = None,
        use_correction: bool = False,
        **options: Any,
    ) -> Covariance:
        series = ScoreSeries.of(scores)
        lags = usual_lags(series.length) if maxlags is None else maxlags
        lags = check_count("maxlags", lags, 0, series.length - 1)
        factor = quotient(scores.nobs, scores.df_resid) if use_correction else 1

        work = partial(_bartlett_window, lags)
        window, exact_parts = series.total(work)
        return cls.of_meat(
            scores,
            window.sums * factor,
            lambda axes: series.rotate(axes).total(work)[0].sums * factor,
            exact_parts=exact_parts,
            order=series.order,
            kind=kind,
            reference=Reference(series.df),
            lags=lags,
            corrected=bool(use_correction),
        )

    @property
    def description(self) -> str:
        words = f"Newey-West (HAC), with {counted(self.lags, 'lag')} {self.order}"
        return f"{words}, corrected" if self.corrected else words


def _bartlett_window(lags: int, start: int, width: int, blocks: Iterable[Array]) -> LagWindow:
    """Return Newey and West's sum over consecutive blocks of scores. It does not need ``start``."""
    return LagWindow.over(blocks, width, partial(_bartlett_sum, lags=lags), lags)


def _bartlett_sum(scores: Array, lags: int) -> Array:
    """Return Σ (1 − |i − j| / (L + 1)) sᵢsⱼᵀ, as the mean square of moving sums of L + 1 scores."""
    sums = np.zeros((len(scores), scores.shape[1] + 2 * lags + 1))
    end = lags + 1 + scores.shape[1]
    np.cumsum(scores, axis=1, out=sums[:, lags + 1 : end])
    sums[:, end:] = sums[:, end - 1 : end]
    moving = sums[:, lags + 1 :] - sums[:, : -lags - 1]
    return moving @ moving.T / (lags + 1)


def usual_lags(nobs: int) -> int:
    """Return Newey and West's ⌊4(N/100)^(2/9)⌋, in whole numbers so that no rounding decides it."""
    lags = 0
    while (lags + 1) ** 9 * 100**2 <= 4**9 * int(nobs) ** 2 and lags + 1 < nobs:
        lags += 1
    return lags
