"""The equal-weighted cosine estimator of Lazarus, Lewis, Stock and Watson (2018)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from esl_linear._checks import counted
from esl_linear._covariance.base import Covariance, Reference, Wald
from esl_linear._covariance.sandwich import Sandwich
from esl_linear._covariance.scores import Scores
from esl_linear._covariance.series import IN_ROW_ORDER, ScoreSeries
from esl_linear._types import Array

_MOST_TERMS = 100


@dataclass(frozen=True, kw_only=True)
class Cosine(Sandwich):
    """M = (2/ν) Σⱼ ΛⱼΛⱼᵀ, with Λⱼ = Σₜ sₜ cos(πj(t − ½)/N) for j from 1 to ν.

    Its z-scores follow t with ν degrees of freedom, which allows for the noise in M.
    """

    order: str = IN_ROW_ORDER

    @classmethod
    def estimate(cls, scores: Scores, kind: str, **options: Any) -> Covariance:
        series = ScoreSeries.of(scores)
        terms = cosine_terms(series.length)
        waves, unseen = series.total(partial(_projections, series.length, terms))
        waves = waves * math.sqrt(2 / terms)
        return cls.of_meat(
            scores,
            waves @ waves.T,
            lambda axes: (axes.T @ waves) @ (axes.T @ waves).T,
            kind=kind,
            reference=Reference(terms),
            unseen=unseen,
            order=series.order,
        )

    @property
    def cov_type(self) -> str:
        return "HAC"

    @property
    def description(self) -> str:
        return f"HAC, from {counted(self.reference.df, 'cosine')} {self.order}"

    def _referred(self, fvalue: float, directions: Array, squares: float) -> Wald:
        return self._hotelling(fvalue, len(directions), self.reference.df, squares)


def cosine_terms(length: int) -> int:
    """⌊0.4·N^(2/3)⌋, in whole numbers so that no rounding decides it; from 1 to 100."""
    return max(n for n in range(1, _MOST_TERMS + 1) if n == 1 or 125 * n**3 <= 8 * length**2)


def _projections(length: int, terms: int, start: int, width: int, blocks: Iterable[Array]) -> Array:
    """Λ for consecutive blocks of scores. Each block turns the first one's waves by a phase."""
    frequencies = np.pi * np.arange(1, terms + 1) / length
    sums, waves = np.zeros((width, terms)), np.empty((0, 2 * terms))
    for block in blocks:
        if len(waves) < (count := block.shape[1]):
            angles = np.outer(np.arange(count) + 0.5, frequencies)
            waves = np.hstack([np.cos(angles), np.sin(angles)])
        cosines, sines = np.hsplit(block @ waves[:count], 2)
        sums += cosines * np.cos(start * frequencies) - sines * np.sin(start * frequencies)
        start += count
    return sums
