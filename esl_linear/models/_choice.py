"""How a model is chosen from a path: the options, their checks, and the rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from esl_linear._checks import check_choice, listing
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

INFORMATION = ("aic", "bic", "cp", "gcv")
HELD_OUT = ("cv", "validation")
_COLUMNS = {"cv": "cv_mse", "validation": "val_mse"}
_NODES = (1 + np.polynomial.chebyshev.chebpts2(15)) / 2
_NAMES = {
    "aic": "AIC",
    "bic": "BIC",
    "cp": "Mallows' Cp",
    "gcv": "generalised cross-validation (GCV)",
    "loocv": "leave-one-out cross-validation",
    "rsquared_adj": "adjusted R-squared",
    "validation": "the error on a validation set",
}


@dataclass(frozen=True)
class Choice:
    """The tuning options of ``fit`` and ``path``. None means that one was not given."""

    select: str | None = None
    folds: Any = None
    seed: Any = None
    rule: str | None = None
    validation: Any = None

    @property
    def column(self) -> str:
        """The column of a path's table that decides."""
        return _COLUMNS.get(str(self.select), str(self.select))

    def refuse_beside(self, name: str) -> None:
        """Refuse options for choosing when the user has already chosen."""
        if given := [option for option, value in vars(self).items() if value is not None]:
            raise EslLinearError(
                f"{name}= fixes the model, so {listing(given)} would have no effect. "
                "Give one or the other."
            )

    def check(self) -> None:
        """Refuse options that the criterion would ignore."""
        if self.rule is not None:
            check_choice("rule", self.rule, ("min", "1se"))
        rule = None if self.rule == "min" else self.rule
        options = {"folds": self.folds, "seed": self.seed, "rule": rule}
        for name, value in {**options, "validation": self.validation}.items():
            owner = "cv" if name in options else "validation"
            if value is not None and self.select != owner:
                raise EslLinearError(
                    f"{name}= has no effect with select={self.select!r}. "
                    f"Use select={owner!r}, or leave it out."
                )
        if self.select == "validation" and self.validation is None:
            raise EslLinearError("select='validation' needs validation=frame. See split().")

    def rows(self, table: dict[str, Any]) -> tuple[int, int]:
        """The chosen row, and the best one. Of equals, the simpler model wins."""
        scores = table[self.column] * (-1 if self.select == "rsquared_adj" else 1)
        least = np.nanmin(scores)
        best = int(np.argmax(scores <= least + (1e-14 * abs(least) if np.isfinite(least) else 0)))
        if self.rule != "1se":
            return best, best
        return int(np.argmax(scores <= scores[best] + table["cv_se"][best])), best

    def reason(self, folds: int) -> str:
        """How the choice was made, as a phrase."""
        if self.select != "cv":
            return f"chosen by {_NAMES[str(self.select)]}"
        rule = "the one-standard-error rule" if self.rule == "1se" else "the least error"
        return f"chosen by {folds}-fold cross-validation, with {rule}"


def one_of(**given: Any) -> tuple[str, Any] | None:
    """The one way in which the user fixed the model, if any."""
    named = [(name, value) for name, value in given.items() if value is not None]
    if len(named) > 1:
        raise EslLinearError(f"{listing(dict(named))} each fix the model. Give only one.")
    return named[0] if named else None


def undefined(select: str, why: str, working: Sequence[str]) -> EslLinearError:
    """The error for a criterion that has no value here."""
    remedy = f"Use select={listing(working)}." if working else "Use direction='forward'."
    return EslLinearError(f"select={select!r} is undefined here: {why}. {remedy}")


def minimum_between(
    scores_at: Callable[[Array], Array], low: float, high: float
) -> tuple[float, float]:
    """The place and value of a smooth function's minimum on a short interval.

    Each batch of values may be a pass over the rows, so it interpolates them, and narrows the
    interval only while the interpolant lacks digits.
    """
    for _ in range(12):
        points = low + (high - low) * _NODES
        scores = scores_at(points)
        best = int(np.argmin(np.nan_to_num(scores, nan=np.inf)))
        if np.isfinite(scores).all():
            curve = np.polynomial.Chebyshev.fit(points, scores - scores[best], len(points) - 1)
            if np.abs(curve.coef[-2:]).max() <= 1e-11 * abs(scores[best]):
                turns = np.clip(np.real(curve.deriv().roots()), low, high)
                place = min([points[best], *turns], key=curve)
                return float(place), float(scores[best] + curve(place))
        low, high = points[max(best - 1, 0) : best + 2][[0, -1]]
    return float(points[best]), float(scores[best])
