"""Columns that cannot be set or changed, as absorbed effects would have to change with them."""

from collections.abc import Iterable

from esl_linear._design.design import Design
from esl_linear.errors import EslLinearError


def absorbed_columns(design: Design) -> list[str]:
    """The columns after the bar."""
    return [column for factor in design.absorbed for column in factor.columns]


def tied_columns(design: Design) -> list[str]:
    """Those that the terms read, and that are absorbed or in a margin that is."""
    margins = [design.formula.variables[name] for margin in design.margins for name in margin]
    tied = {*absorbed_columns(design), *design.recipe.scope.columns_of(margins)}
    return [column for column in design.recipe.columns(response=False) if column in tied]


def refuse_tied(design: Design, columns: Iterable[str]) -> None:
    """The terms hold only a part of what these columns do to a prediction."""
    tied = tied_columns(design)
    for column in columns:
        if column in tied:
            raise tied_error(design, column)


def tied_error(design: Design, column: str) -> EslLinearError:
    """Why a column has no means or effect of its own, and what to ask instead."""
    if column not in absorbed_columns(design):
        return EslLinearError(
            f"The absorbed factors explain the main effect of {column!r}, so the data determine "
            "no means or effect for it, only how its effect varies. Read the coefficients of its "
            "interactions, or combine them with t_test."
        )
    slopes = f" For another column's effect at its levels, use marginal_effects(by={column!r})."
    return EslLinearError(
        f"{column!r} is absorbed, so its own effects have no coefficients to average or compare. "
        f"See fixed_effects(), or move it before the bar, as C({column})."
        + slopes
        * (column in tied_columns(design))
    )
