"""The sentences under a summary."""

import ast
from collections.abc import Collection

import numpy as np
import pandas as pd

from esl_linear._checks import counted, listing
from esl_linear._covariance.ridge import Sampling
from esl_linear._data.timing import lag_note
from esl_linear._design.design import Design
from esl_linear._diagnostics.collinearity import collinear_terms
from esl_linear._diagnostics.residual_shape import residual_shape
from esl_linear._estimation.fit import Fit, PointFit
from esl_linear._estimation.tuning import Selection
from esl_linear._expressions.evaluation import Evaluation
from esl_linear._formula.variable import Variable
from esl_linear._report import numbers
from esl_linear._types import Array

_MOST_NAMED = 5
_NEARLY_COLLINEAR = 100  # a variance inflation that makes an interval ten times as wide


def data_notes(fit: PointFit, absorbed: bool = True) -> list[str]:
    """Which rows were left out, and how columns were read."""
    sample, notes = fit.sample, []
    notes += _absorbed_notes(sample.design) if absorbed else []
    notes += sample.counts.dropped_notes()
    for kind, unit in (("date", "days since 1970-01-01"), ("duration", "days")):
        if names := [name for name, e in sample.design.encodings.items() if e.kind == kind]:
            notes.append(f"Measured in {unit}: {listing(names)}.")
    if periods := lag_note(sample.design.recipe):
        notes.append(periods)
    if not sample.has_constant:
        notes.append(
            "The model has no constant, so R-squared is about zero, not the mean, and cannot be "
            "compared with that of a model with one."
        )
    notes += numbered_column_notes(sample.design, sample.design.formula.variables)
    return [*notes, *sample.warnings]


def numbered_column_notes(design: Design, shown: Collection[str]) -> list[str]:
    """Which degree or lag each column of a term is, as their names count from 0."""
    notes = []
    for name, variable in design.formula.variables.items():
        width = design.encodings[name].width
        if name in shown and width > 1 and (meanings := _meanings(design, variable, width)):
            pairs = [f"[{j}] is {meaning}" for j, meaning in enumerate(meanings)]
            listed = pairs if width <= _MOST_NAMED else [*pairs[:2], "...", pairs[-1]]
            notes.append(f"In {name}, {', '.join(listed)}.")
    return notes


def _meanings(design: Design, variable: Variable, width: int) -> list[str]:
    match variable.tree:
        case ast.Call(func=ast.Name(id="poly")) if "poly" not in design.recipe.scope.functions:
            return [f"degree {j + 1}" for j in range(width)]
        case ast.Call(func=ast.Attribute(attr="shift"), args=args, keywords=keywords):
            given = [*args, *(k.value for k in keywords if k.arg == "periods")]
            run = Evaluation(design.recipe.scope, pd.DataFrame().__getitem__, pd.Index([]), {})
            steps = np.ravel(run.value(given[0]).data).tolist() if given else []
            named = [f"lag {k}" if k >= 0 else f"lead {-k}" for k in steps]
            return named if len(named) == width else []
    return []


def _absorbed_notes(design: Design) -> list[str]:
    if not design.absorbed:
        return []
    factors = (f"{f.name} ({counted(len(f.levels), 'level')})" for f in design.absorbed)
    rest = "F tests the coefficients shown." if design.names else "See fixed_effects()."
    return [f"Absorbed fixed effects: {', '.join(factors)}. {rest}", *bounded_rank_notes(design)]


def bounded_rank_notes(design: Design) -> list[str]:
    """A note if the rank of the absorbed factors is only an upper bound."""
    if (within := design.level_effects) is None or within.rank_is_exact:
        return []
    return [
        f"The rank of the fixed effects is at most {within.rank:,}, which is what the "
        "degrees of freedom count. If it is less, the standard errors are slightly too large."
    ]


def reference_note(fit: Fit, tested: bool, directions: Array) -> str:
    """The reference distribution of some contrasts, and the covariance."""
    if note := fit.covariance.reference_note(directions):
        return note
    reference, covariance = fit.covariance.reference, fit.covariance.description
    if fit.df_resid <= 0:
        return "No degrees of freedom are left for estimating the variance."
    df = f"{numbers.count(reference.df).text} degree{'s' * (reference.df != 1)}"
    if fit.covariance.df_varies:
        df = f"{fit.covariance.df_name} degrees"
    distribution = f"t with {df} of freedom" if reference.use_t else "the normal curve"
    subject = "P-values and intervals" if tested else "Intervals"
    if (columns := fit.covariance.cluster_columns) and all(columns):
        by = f"clusters (by {' and '.join(map(str, columns))})"
        covariance = covariance.replace("clusters", by, 1)
    if isinstance(fit.covariance, Sampling) and np.isnan(reference.df):
        return f"The covariance is {covariance}."
    return f"{subject} use {distribution}. The covariance is {covariance}."


def fold_notes(fit: PointFit, selection: Selection | None) -> list[str]:
    """Random folds put a row's neighbours among the rows that predict it."""
    note = (
        "The folds are random, but neighbouring residuals are correlated. If the rows are in order "
        "of time or group, the cross-validated error is too small and favours complex models: "
        "give groups= a column that marks each period or group, or use folds=TimeSeriesSplit()."
    )
    return [note] if selection and selection.random and residual_shape(fit).correlated else []


def collinearity_notes(fit: Fit) -> list[str]:
    """Return a note that names the terms which other predictors nearly explain, if any."""
    if not (fit.sample.design.constant and fit.projection):
        return []
    inflation = collinear_terms(fit, _NEARLY_COLLINEAR)
    if not inflation:
        return []
    has_vif = not (fit.aliased or fit.constraints)
    return [
        f"Nearly collinear columns: {listing(inflation, _MOST_NAMED)} (variance inflation up to "
        f"{max(inflation.values()):,.0f}). Their separate coefficients are poorly determined"
        + ("; see vif()." if has_vif else ".")
    ]


def unseen_note(count: int, unseen: str = "average") -> str:
    """How many new rows have a level that the fit has not seen, and what became of them."""
    fate = "are left out" if unseen == "nan" else "get the average effect of their factor"
    return f"Levels that the fit has not seen, in {counted(count, 'row')}, {fate}."
