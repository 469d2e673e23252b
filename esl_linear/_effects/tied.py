"""Columns that cannot be set or changed, as absorbed effects would have to change with them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from esl_linear._design.design import Design
from esl_linear._design.predictors import Predictor
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


def tied_columns(design: Design) -> list[str]:
    """Those that the terms read, and that also stand after the bar."""
    absorbed = design.formula.absorbed_columns
    return [column for column in design.recipe.predictors if column in absorbed]


def refuse_tied(design: Design, columns: Iterable[str]) -> None:
    """The terms hold only a part of what these columns do to a prediction."""
    tied = tied_columns(design)
    for column in columns:
        if column in tied:
            raise tied_error(design, column)


def tied_error(design: Design, column: str) -> EslLinearError:
    """Why an absorbed column has no means or effect of its own, and what to ask instead."""
    message = (
        f"{column!r} is absorbed, so its own effects have no coefficients to average or compare. "
        f"See fixed_effects(), or move it before the bar, as C({column})."
    )
    if column in tied_columns(design):
        message += (
            f" For another column's effect at its levels, use marginal_effects(by={column!r})."
        )
    return EslLinearError(message)


def absorbed_main_effects(
    predictors: Mapping[str, Predictor], settings: Sequence[Mapping[str, Sequence[Any]]]
) -> Array:
    """For each setting, its row over the main effects that the absorbed factors hold.

    A setting averages each column over some values. The row is 0 for a column that stays as it is
    in the fitted rows. Only estimates whose rows cancel are determined by the data.
    """
    blocks = [np.empty((len(settings), 0))]
    for column, predictor in predictors.items():
        if predictor.explained:
            blocks.append(_main_effect(predictor, [s.get(column, ()) for s in settings]))
    return np.hstack(blocks)


def _main_effect(predictor: Predictor, values: Sequence[Sequence[Any]]) -> Array:
    if predictor.levels is None and predictor.kind != "label":
        shifts = [predictor.as_floats(own).mean() - predictor.mean if own else 0 for own in values]
        return np.array(shifts, float)[:, None] / (predictor.high - predictor.low)
    levels = list(dict.fromkeys(level for own in values for level in own))
    return np.array([[(level in own) / max(len(own), 1) for level in levels] for own in values])
