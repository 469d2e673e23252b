"""The values at which type 3 tests hold a model's numeric variables."""

from __future__ import annotations

import contextlib
import math

from esl_linear._data.sample import Sample
from esl_linear._effects.evaluation import Points, values_at
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


def typical_values(sample: Sample) -> dict[str, Array]:
    """Return each numeric variable's value with its columns at their means, or 0.5 if binary."""
    design = sample.design
    moments = sample.moments
    values = {}
    for name, variable in design.formula.variables.items():
        if design.encodings[name].kind == "factor" or name == design.ones_column:
            continue
        predictors = {c: sample.predictors[c] for c in design.recipe.predictors_of([variable])}
        if (name,) in design.terms:  # for a lag, and for a term of labels
            values[name] = (moments.origin + moments.offsets)[design.terms[name,]]
            if design.recipe.scope.has_lag(variable):
                continue
        if all(
            predictor.levels is None and math.isfinite(predictor.mean)
            for predictor in predictors.values()
        ):
            point = {
                c: predictor.series([0.5 if predictor.binary else predictor.mean])
                for c, predictor in predictors.items()
            }
            with contextlib.suppress(EslLinearError):
                values[name] = values_at(design, name, Points(point)).ravel().astype(float)
    return values
