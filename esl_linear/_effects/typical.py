"""The values at which type 3 tests hold a model's numeric variables."""

from __future__ import annotations

import contextlib
import math

from esl_linear._data.sample import Sample
from esl_linear._effects.evaluation import Points, values_at
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


def typical_values(sample: Sample) -> dict[str, Array]:
    """Each numeric variable where its columns are at their means, or midway if they are 0 and 1."""
    design, moments, values = sample.design, sample.moments, {}
    for name, variable in design.formula.variables.items():
        if design.encodings[name].kind == "factor" or name == design.ones_column:
            continue
        known = {c: sample.predictors[c] for c in design.recipe.predictors_of([variable])}
        if (name,) in design.terms:  # for a lag, and for a term of labels
            values[name] = (moments.origin + moments.offsets)[design.terms[name,]]
            if design.recipe.scope.has_lag(variable):
                continue
        if all(own.levels is None and math.isfinite(own.mean) for own in known.values()):
            point = {c: own.series([0.5 if own.binary else own.mean]) for c, own in known.items()}
            with contextlib.suppress(EslLinearError):
                values[name] = values_at(design, name, Points(point)).ravel().astype(float)
    return values
