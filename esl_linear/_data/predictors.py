"""The predictors of a sample, with each factor's levels in the order that the model has them."""

from dataclasses import replace
from typing import Any

from esl_linear._formula.design.design import Design
from esl_linear._formula.design.encoding import Encoding
from esl_linear._formula.design.statistics import Predictor
from esl_linear._formula.expressions.compute import replayed
from esl_linear._formula.expressions.levels import level_key, sorted_labels
from esl_linear._formula.syntax import Variable, quoted_name
from esl_linear._linalg.moments import Moments


def factor_of(design: Design, column: str) -> Encoding | None:
    """The encoding of ``g`` or ``C(g)``, if the model has either."""
    return _factors(design).get(column)


def _factors(design: Design) -> dict[str, Encoding]:
    variables = (design.formula.variables[name] for name in reversed(design.factors))
    return {c: design.encodings[v.name] for v in variables if (c := plain_column(design, v))}


def plain_column(design: Design, variable: Variable) -> str | None:
    """The column in ``g`` or ``C(g, ...)``; None for any other expression."""
    if variable.column is not None:
        return variable.column
    data = replayed(variable.tree, design.recipe.scope)
    return design.recipe.scope.columns.get(quoted_name(data) or getattr(data, "id", ""))


def settled(design: Design, found: dict[str, Predictor]) -> dict[str, Predictor]:
    """A number has levels only if a factor tells all its values apart, as x > 5 does not."""
    factors, recipe = _factors(design), design.recipe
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
            ordered = _in_order(predictor, levels, factors.get(column))
            predictor = replace(predictor, levels=ordered if coded else None)
        predictors[column] = predictor
    return predictors


def _in_order(
    predictor: Predictor, levels: tuple[Any, ...], factor: Encoding | None
) -> tuple[Any, ...]:
    known = sorted_labels(level for level in levels if level is not None)
    order = factor.levels if factor else map(level_key, predictor.categories or ())
    position = {key: j for j, key in enumerate(order)}
    known.sort(key=lambda level: position.get(level_key(level), len(position)))
    return (*known, *([None] if None in levels else []))


def inferred(design: Design, moments: Moments, weighted: bool) -> dict[str, Predictor]:
    """What the design and its moments tell, for a fit from a file of format 1."""
    predictors = dict.fromkeys(design.recipe.predictors, Predictor("number"))
    for (name, *others), columns in design.terms.items():
        column, kind = design.formula.variables[name].column, design.encodings[name].kind
        if column is not None and kind != "factor" and not others:
            mean = float((moments.origin + moments.offsets)[columns[0]])
            predictors[column] = Predictor(kind) if weighted else Predictor(kind, mean=mean)
    return predictors | {c: Predictor("label", e.levels) for c, e in _factors(design).items()}
