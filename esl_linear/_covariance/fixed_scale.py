"""The covariance when the variance of the errors is known."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from esl_linear._checks import check_number
from esl_linear._covariance.base import Covariance, Reference
from esl_linear._covariance.scores import Scores


@dataclass(frozen=True, kw_only=True)
class FixedScale(Covariance):
    """scale·(XᵀWX)⁻¹."""

    options = ("scale",)

    @classmethod
    def estimate(cls, scores: Scores, kind: str, scale: Any = 1, **options: Any) -> Covariance:
        meat = np.full(scores.width, check_number("scale", scale))
        return cls(kind=kind, meat=meat, reference=Reference(scores.df_resid))

    @property
    def description(self) -> str:
        return "classical, with the variance of the errors taken as known"
