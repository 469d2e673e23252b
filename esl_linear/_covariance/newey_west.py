"""Newey and West's covariance for errors that are correlated over a few lags."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from esl_linear._checks import check_count, counted
from esl_linear._covariance.base import Covariance, Reference
from esl_linear._covariance.lag_window import LagWindow
from esl_linear._covariance.sandwich import Sandwich
from esl_linear._covariance.scores import Scores
from esl_linear._covariance.series import IN_ROW_ORDER, ScoreSeries
from esl_linear._linalg.moments import quotient
from esl_linear._types import Array


@dataclass(frozen=True, kw_only=True)
class NeweyWest(Sandwich):
    """M = Σ (1 − |i − j| / (L + 1)) sᵢsⱼᵀ over the scores at most L rows apart."""

    lags: int
    corrected: bool
    order: str = IN_ROW_ORDER
    options = ("maxlags", "use_correction")

    @classmethod
    def estimate(
        cls,
        scores: Scores,
        kind: str,
        maxlags: Any = None,
        use_correction: bool = False,
        **options: Any,
    ) -> Covariance:
        series = ScoreSeries.of(scores)
        lags = usual_lags(series.length) if maxlags is None else maxlags
        lags = check_count("maxlags", lags, 0, series.length - 1)
        factor = quotient(scores.nobs, scores.df_resid) if use_correction else 1

        work = partial(_window, lags)
        window, unseen = series.total(work)
        return cls.of_meat(
            scores,
            window.sums * factor,
            lambda axes: series.turned(axes).total(work)[0].sums * factor,
            unseen=unseen,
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


def _window(lags: int, start: int, width: int, blocks: Iterable[Array]) -> LagWindow:
    return LagWindow.over(blocks, width, partial(_bartlett, lags=lags), lags)


def _bartlett(scores: Array, lags: int) -> Array:
    """Σ (1 − |i − j| / (L + 1)) sᵢsⱼᵀ, as the mean square of moving sums of L + 1 scores."""
    sums = np.zeros((len(scores), scores.shape[1] + 2 * lags + 1))
    end = lags + 1 + scores.shape[1]
    np.cumsum(scores, axis=1, out=sums[:, lags + 1 : end])
    sums[:, end:] = sums[:, end - 1 : end]
    moving = sums[:, lags + 1 :] - sums[:, : -lags - 1]
    return moving @ moving.T / (lags + 1)


def usual_lags(nobs: int) -> int:
    """Newey and West's ⌊4(N/100)^(2/9)⌋, in whole numbers so that no rounding decides it."""
    lags = 0
    while (lags + 1) ** 9 * 100**2 <= 4**9 * int(nobs) ** 2 and lags + 1 < nobs:
        lags += 1
    return lags
