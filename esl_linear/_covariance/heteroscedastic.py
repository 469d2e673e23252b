"""HC0 to HC3: the rows are independent, and their variances may differ."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from esl_linear._covariance.base import Covariance, Reference
from esl_linear._covariance.clusters.level_scores import level_blocks
from esl_linear._covariance.sandwich import Sandwich
from esl_linear._covariance.scores import FULL_LEVERAGE, Scores
from esl_linear._covariance.unseen import compressed
from esl_linear._data.source import total
from esl_linear._data.table import Dummies, Table
from esl_linear._linalg.moments import quotient
from esl_linear._types import Array

POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}  # of 1 − h, dividing the squared residual
_LEAST_DUMMIES = 4  # for each other column: with fewer, summing by level saves nothing


@dataclass(frozen=True, kw_only=True)
class Heteroscedastic(Sandwich):
    """M = Σ uᵢuᵢᵀeᵢ² / (1 − hᵢ)ᵖ."""

    @classmethod
    def estimate(cls, scores: Scores, kind: str, **options: Any) -> Covariance:
        work = partial(_sums, POWERS[kind])
        factor = quotient(scores.nobs, scores.df_resid) if kind == "HC1" else 1
        sums = scores.reduce(kind, work, total)
        return cls.of_meat(
            scores,
            sums.meat * factor,
            lambda axes: scores.turned(axes).reduce(kind, work, total).meat * factor,
            kind=kind,
            reference=Reference(scores.df_resid),
            unseen=compressed([sums.lone]),
        )

    @property
    def description(self) -> str:
        return f"heteroscedasticity-robust ({self.kind})"

    @property
    def why_no_new_responses(self) -> str:
        return (
            f"{self.kind} allows the variances to differ, so that of a new response is unknown. "
            "Model it with weights."
        )


@dataclass(frozen=True)
class _Sums:
    """The meat, and the rows of U that have leverage 1 and so no score."""

    meat: Array
    lone: Array

    def __add__(self, other: _Sums) -> _Sums:
        return _Sums(self.meat + other.meat, np.vstack([self.lone, other.lone]))


def _sums(power: int, scores: Scores, table: Table) -> _Sums:
    sums, design = _Sums(np.zeros((scores.width,) * 2), np.empty((0, scores.width))), scores.design
    dummies = Dummies.of(design, table)
    if dummies and len(dummies.columns) >= _LEAST_DUMMIES * len(dummies.others):
        return sum(_sums_by_level(power, scores, dummies, table), sums)
    leverage_of = scores.leverage if power else scores.known_leverage  # HC0 and HC1 can do without
    for span, basis, resid in scores.blocks(table):
        leverage = leverage_of(table, span, basis)
        full = leverage > FULL_LEVERAGE
        lone = basis[:, full].T
        leverage[full] = resid[full] = 0
        basis *= table.per_copy(resid, span, 0.5) / (1 - leverage) ** (power / 2)
        sums += _Sums(basis @ basis.T, lone)
    return sums


def _sums_by_level(power: int, scores: Scores, dummies: Dummies, table: Table) -> Iterator[_Sums]:
    for span, block, resid in level_blocks(scores.design, dummies, scores.estimate, table):
        leverage = table.per_copy(block.squared_lengths(), span)
        lone = np.flatnonzero(leverage > FULL_LEVERAGE)
        leverage[lone] = resid[lone] = 0
        factors = table.per_copy(resid, span, 0.5) / (1 - leverage) ** (power / 2)
        yield _Sums(block.meat(factors), block.rows(lone))
