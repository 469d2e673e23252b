"""Newey and West's covariance for errors that are correlated over a few lags."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from esl_linear._checks import check_count, counted
from esl_linear._covariance.base import Covariance, Reference
from esl_linear._covariance.lag_window import LagWindow
from esl_linear._covariance.sandwich import Sandwich
from esl_linear._covariance.scores import Scores
from esl_linear._data.source import total
from esl_linear._data.table import Table
from esl_linear._linalg.moments import quotient
from esl_linear._types import Array


@dataclass(frozen=True, kw_only=True)
class NeweyWest(Sandwich):
    """M = Σ (1 − |i − j| / (L + 1)) sᵢsⱼᵀ over the scores at most L rows apart."""

    lags: int
    corrected: bool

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
        scores.sample.refuse_repeats(
            "HAC needs each observation's place in time",
            "Fit the single rows in their order, or cluster by period.",
        )
        lags = usual_lags(scores.nobs) if maxlags is None else maxlags
        lags = check_count("maxlags", lags, 0, scores.nobs - 1)
        factor = quotient(scores.nobs, scores.df_resid) if use_correction else 1

        def meat(scores: Scores) -> Array:
            return scores.reduce(kind, partial(_window, lags), total).sums * factor

        return cls.of_meat(
            scores,
            meat(scores),
            lambda axes: meat(scores.turned(axes)),
            kind=kind,
            reference=Reference(scores.df_resid),
            lags=lags,
            corrected=bool(use_correction),
        )

    @property
    def description(self) -> str:
        words = f"Newey-West (HAC), with {counted(self.lags, 'lag')} in the order of the rows"
        return f"{words}, corrected" if self.corrected else words


def _window(lags: int, scores: Scores, table: Table) -> LagWindow:
    products = (basis * resid for _, basis, resid in scores.blocks(table))
    return LagWindow.over(products, scores.width, partial(_bartlett, lags=lags), lags)


def _bartlett(scores: Array, lags: int) -> Array:
    """Σ (1 − |i − j| / (L + 1)) sᵢsⱼᵀ, as the mean square of moving sums of L + 1 scores."""
    sums = np.pad(scores, ((0, 0), (lags + 1, lags))).cumsum(axis=1)
    moving = sums[:, lags + 1 :] - sums[:, : -lags - 1]
    return moving @ moving.T / (lags + 1)


def usual_lags(nobs: int) -> int:
    """Newey and West's ⌊4(N/100)^(2/9)⌋, in whole numbers so that no rounding decides it."""
    lags = 0
    while (lags + 1) ** 9 * 100**2 <= 4**9 * int(nobs) ** 2 and lags + 1 < nobs:
        lags += 1
    return lags
