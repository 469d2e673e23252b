"""The predictors of a sample, with each factor's levels in the order that the model has them."""

from collections.abc import Hashable
from dataclasses import replace

from esl_linear._formula.design.design import Design
from esl_linear._formula.design.encoding import Encoding
from esl_linear._formula.design.statistics import Predictor
from esl_linear._formula.expressions.compute import part_for_new_rows
from esl_linear._formula.expressions.levels import level_key, sorted_labels
from esl_linear._formula.syntax import Variable, quoted_name
from esl_linear._linalg.moments import Moments


def factor_of(design: Design, column: str) -> Encoding | None:
    """Return the encoding of ``g`` or ``C(g)``, or None if the model has neither."""
    return _factor_encodings(design).get(column)


def _factor_encodings(design: Design) -> dict[str, Encoding]:
    """Return, by column name, the encoding of each column that is used plainly as a factor."""
    variables = (design.formula.variables[name] for name in reversed(design.factors))
    return {c: design.encodings[v.name] for v in variables if (c := plain_column(design, v))}


def plain_column(design: Design, variable: Variable) -> str | None:
    """Return the column in ``g`` or ``C(g, ...)``, or None for any other expression."""
    if variable.column is not None:
        return variable.column
    data = part_for_new_rows(variable.tree, design.recipe.scope)
    return design.recipe.scope.columns.get(quoted_name(data) or getattr(data, "id", ""))


def match_levels_to_design(design: Design, found: dict[str, Predictor]) -> dict[str, Predictor]:
    """Return the predictors with their levels in the design's order.

    A numeric column keeps its levels only if a factor tells all its values apart, as ``x > 5`` does
    not.
    """
    factors = _factor_encodings(design)
    recipe = design.recipe
    sizes = {
        (
            *recipe.predictors_of([design.formula.variables[name]]),
            len(design.encodings[name].levels),
        )
        for name in design.factors
    }
    predictors = {}
    for column in design.recipe.predictors:
        predictor = found[column]
        if (levels := predictor.levels) is not None:
            coded = column in factors or (column, len(levels)) in sizes or predictor.kind == "label"
            ordered = _sort_levels(predictor, levels, factors.get(column))
            predictor = replace(predictor, levels=ordered if coded else None)
        predictors[column] = predictor
    return predictors


def _sort_levels(
    predictor: Predictor, levels: tuple[Hashable, ...], factor: Encoding | None
) -> tuple[Hashable, ...]:
    """Return a predictor's levels in its factor's order, or else the declared or sorted order.

    None, which stands for a missing value, comes last.
    """
    known = sorted_labels(level for level in levels if level is not None)
    order = factor.levels if factor else map(level_key, predictor.categories or ())
    position = {key: j for j, key in enumerate(order)}
    known.sort(key=lambda level: position.get(level_key(level), len(position)))
    return (*known, *([None] if None in levels else []))


def predictors_from_moments(
    design: Design, moments: Moments, weighted: bool
) -> dict[str, Predictor]:
    """Return what the design and moments tell of the predictors, for a fit from a format 1 file."""
    predictors = dict.fromkeys(design.recipe.predictors, Predictor("number"))
    for (name, *others), columns in design.terms.items():
        column = design.formula.variables[name].column
        kind = design.encodings[name].kind
        if column is not None and kind != "factor" and not others:
            mean = float((moments.origin + moments.offsets)[columns[0]])
            predictors[column] = Predictor(kind) if weighted else Predictor(kind, mean=mean)
    return predictors | {
        c: Predictor("label", e.levels) for c, e in _factor_encodings(design).items()
    }
