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
    """Return the columns that the terms read and that are also absorbed as fixed effects."""
    absorbed = design.formula.absorbed_columns
    return [column for column in design.recipe.predictors if column in absorbed]


def refuse_tied(design: Design, columns: Iterable[str]) -> None:
    """Raise an error if any of these columns is absorbed, so that it cannot be set."""
    tied = tied_columns(design)
    for column in columns:
        if column in tied:
            raise tied_error(design, column)


def tied_error(design: Design, column: str) -> EslLinearError:
    """Return the error that says why an absorbed column has no means, and what to ask instead."""
    message = (
        f"{column!r} is absorbed, so its own effects have no coefficients to average or compare. "
        f"See fixed_effects(), or write it as the term C({column}) in place of absorbing it."
    )
    if column in tied_columns(design):
        message += (
            f" For another column's effect at its levels, use marginal_effects(by={column!r})."
        )
    return EslLinearError(message)


def absorbed_main_effects(
    predictors: Mapping[str, Predictor], settings: Sequence[Mapping[str, Sequence[Any]]]
) -> Array:
    """Return each setting's row over the main effects that the absorbed factors hold.

    A setting averages each column over some values. The row is 0 for a column that stays as it is
    in the fitted rows. Only estimates whose rows cancel are determined by the data.
    """
    blocks = [np.empty((len(settings), 0))]
    for column, predictor in predictors.items():
        if predictor.explained:
            blocks.append(_main_effect_rows(predictor, [s.get(column, ()) for s in settings]))
    return np.hstack(blocks)


def _main_effect_rows(predictor: Predictor, values: Sequence[Sequence[Any]]) -> Array:
    """Return a row for each set of values: their mean shift, or their share at each level."""
    if predictor.levels is None and predictor.kind != "label":
        shifts = [
            predictor.as_floats(averaged).mean() - predictor.mean if averaged else 0
            for averaged in values
        ]
        return np.array(shifts, float)[:, None] / (predictor.high - predictor.low)
    levels = list(dict.fromkeys(level for averaged in values for level in averaged))
    return np.array(
        [[(level in averaged) / max(len(averaged), 1) for level in levels] for averaged in values]
    )
