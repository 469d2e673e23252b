"""The sentences under a summary: how its figures were made, and reasons to distrust them."""

from __future__ import annotations

import ast
import math
from collections.abc import Collection

import numpy as np
import pandas as pd

from esl_linear._checks import counted, listing
from esl_linear._data.timing import lag_note
from esl_linear._formula.design.design import Design
from esl_linear._formula.expressions.evaluation import Evaluation
from esl_linear._formula.syntax import Variable
from esl_linear._inference.covariance.clustered import Clustered
from esl_linear._inference.covariance.cosine import AdjustedCosine
from esl_linear._inference.covariance.hac import SeriesSandwich
from esl_linear._inference.covariance.heteroscedastic import Heteroscedastic
from esl_linear._inference.fit import Fit, PointFit
from esl_linear._inference.residual_shape import ResidualShape, residual_shape, sampling_step
from esl_linear._inference.terms import collinear_terms
from esl_linear._report import numbers
from esl_linear._types import Array

_MOST_NAMED = 5
_NEARLY_COLLINEAR = 100  # a variance inflation that makes an interval ten times as wide


def data_notes(fit: PointFit, absorbed: bool = True) -> list[str]:
    """Return notes on which rows were left out, and on how columns were read."""
    sample = fit.sample
    notes = _absorbed_notes(sample.design) if absorbed else []
    notes += sample.counts.dropped_notes()
    for kind, unit in (("date", "days since 1970-01-01"), ("duration", "days")):
        if names := [name for name, e in sample.design.encodings.items() if e.kind == kind]:
            notes.append(f"Measured in {unit}: {listing(names)}.")
    if periods := lag_note(sample.design.recipe):
        notes.append(periods)
    if not sample.has_constant:
        notes.append(
            "The model has no constant, so R-squared measures variation around zero, not around "
            "the mean. It cannot be compared with that of a model that has a constant."
        )
    notes += numbered_column_notes(sample.design, sample.design.formula.variables)
    return [*notes, *sample.warnings]


def numbered_column_notes(design: Design, shown: Collection[str]) -> list[str]:
    """Return notes on which degree or lag each column of a term is. Their names count from 0."""
    notes = []
    for variable in design.formula.expressions:
        name = variable.name
        width = design.encodings[name].width
        if name in shown and width > 1 and (meanings := _column_meanings(design, variable, width)):
            pairs = [f"[{j}] is {meaning}" for j, meaning in enumerate(meanings)]
            listed = pairs if width <= _MOST_NAMED else [*pairs[:2], "...", pairs[-1]]
            notes.append(f"In {name}, {', '.join(listed)}.")
    return notes


def _column_meanings(design: Design, variable: Variable, width: int) -> list[str]:
    """Return a description such as "degree 2" or "lag 1" for each column of a variable.

    The list is empty unless the variable is a polynomial or a shift.
    """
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
    """Return the note that lists the absorbed fixed effects, if there are any."""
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
    """Return the note that names the distribution behind the tests, and the covariance."""
    reference = fit.covariance.reference
    covariance = fit.covariance.description
    if (columns := fit.covariance.cluster_columns) and all(columns):
        by = f"clusters (by {' and '.join(map(str, columns))})"
        covariance = covariance.replace("clusters", by, 1)
    if note := fit.covariance.reference_note(directions):
        return note.replace(fit.covariance.description, covariance)
    if fit.df_resid <= 0:
        return "No degrees of freedom are left for estimating the variance."
    df = f"{numbers.count(reference.df).text} degree{'s' * (reference.df != 1)}"
    if fit.covariance.df_name:
        df = f"{fit.covariance.df_name} degrees"
    distribution = f"t with {df} of freedom" if reference.use_t else "the normal curve"
    subject = "P-values and intervals" if tested else "Intervals"
    has_no_tests = not fit.covariance.df_name and np.isnan(reference.df)
    if has_no_tests or not fit.has_usual_tests:
        return f"The covariance is {covariance}."
    return f"{subject} use {distribution}. The covariance is {covariance}."


def collinearity_notes(fit: Fit) -> list[str]:
    """Return a note that names the terms which other predictors nearly explain, if any."""
    if not (fit.sample.design.constant and fit.is_least_squares):
        return []
    inflation = collinear_terms(fit, _NEARLY_COLLINEAR)
    if not inflation:
        return []
    has_vif = not (fit.aliased or fit.constraints)
    return [
        f"Nearly collinear columns: {listing(inflation, _MOST_NAMED)} (variance inflation up to "
        f"{max(inflation.values()):,.0f}). Their separate coefficients are poorly determined."
        + (" See vif()." if has_vif else "")
    ]


def unseen_note(count: int, unseen: str = "average") -> str:
    """How many new rows have a level that the fit has not seen, and what became of them."""
    fate = "are left out" if unseen == "nan" else "get the average effect of their factor"
    return f"Levels that the fit has not seen, in {counted(count, 'row')}, {fate}."


# Reasons to distrust a fit's tests. They are printed wherever its tests are.

_MOST_CAUTIONED = 4
_FEW_UNITS = 5
_LONG_SERIES = 20  # periods
_LARGE_SAMPLE = 200  # residual df, from which skew does the tests no harm
_ONE_OUTLIER = 0.1  # a kurtosis of this share of N means that a few rows are most of the RSS
_MOSTLY_CONSTANT = 0.6  # of a variance; above the half that each of two equal arms has


def cautions_about(fit: Fit, shown: Collection[str] | None = None) -> list[str]:
    """Return the notes that every table of the fit's tests must print, dropped rows included.

    They concern all the coefficients, or those ``shown``. None costs another pass over chunks.
    """
    notes = [fit.covariance.reminder] if fit.covariance.reminder else []
    notes += few_cluster_notes(fit, shown) + panel_bias_notes(fit, shown)
    notes += fit.sample.counts.dropped_notes()
    at_hand = "shape" in fit.cache or fit.sample.source.table_if_held() is not None
    return notes + residual_cautions(fit) if at_hand and not fit.estimate.shrunken else notes


def few_cluster_notes(fit: Fit, shown: Collection[str] | None = None) -> list[str]:
    """Return a note if some clustered standard errors depend on only a few clusters."""
    covariance = fit.covariance.unadjusted
    design = fit.sample.design
    if note := _few_units_note(fit):
        return [note]
    if type(covariance) is not Clustered or fit.estimate.perfect:
        return []
    # The intercept counts only when it is alone, as it depends on whichever rows are the reference.
    columns = [j for term in sorted(design.terms, key=len) for j in design.terms[term]]
    variances = covariance.of_params(fit.estimate)
    tested = [design.labels[j] for j in columns or design.columns if not np.isnan(variances[j])]
    few = {count.coefficient: count for count in fit.few_clusters}
    if not (found := [few[n] for n in tested if n in few and (shown is None or n in shown)]):
        return []
    fewest = min(found, key=lambda count: count.effective)
    names = listing((count.coefficient for count in found), _MOST_CAUTIONED)
    return [
        f"Few clusters inform {names}. Their effective number is as low as {fewest.effective:g} of "
        f"the {covariance.clusters.counts[fewest.way]:,}, so p-values may be too small and "
        "confidence intervals too narrow. Use fit(cluster=...) without cov_type or inference."
    ]


def _few_units_note(fit: Fit) -> str:
    """Return the note for a panel that is clustered by a handful of long series, or else ""."""
    clock = fit.sample.clock
    covariance = fit.covariance.unadjusted
    if clock is None or not isinstance(covariance, Clustered):
        return ""
    units = covariance.clusters.counts[0]
    by_unit = tuple(covariance.cluster_columns) == (clock.unit,)
    if not by_unit or units > _FEW_UNITS or fit.nobs < _LONG_SERIES * units:
        return ""
    note = (
        f"There are only {units} units of {clock.unit}, so standard errors that are clustered by "
        "unit are imprecise"
    )
    if fit.estimate.shrunken:  # it has neither tests nor HAC
        return f"{note}."
    effects = "" if _has_unit_effects(fit) else f", but it needs fixed effects for {clock.unit}"
    return (
        f"{note}, and the tests have little power. With long series, cov_type='HAC' uses the many "
        f"periods instead{effects}."
    )


def _has_unit_effects(fit: Fit) -> bool:
    """Return whether the column of ``unit=`` is in the formula, as a term or absorbed."""
    design = fit.sample.design
    absorbed = [name for factor in design.absorbed for name in factor.name.split(":")]
    clock = fit.sample.clock
    return clock is not None and clock.unit in (*design.recipe.predictors, *absorbed)


def residual_cautions(fit: Fit) -> list[str]:
    """Return notes on strong signs that the errors are not as the covariance assumes."""
    shape = residual_shape(fit)
    covariance = fit.covariance.unadjusted
    biased = fit.estimate.shrunken
    notes = []
    if not (covariance.robust or biased):
        notes += _unequal_variance_notes(fit, shape)
    notes += _constant_group_notes(fit)
    matters = fit.df_resid < _LARGE_SAMPLE or shape.kurtosis > _ONE_OUTLIER * fit.nobs
    if shape.non_normal and matters and not _is_binary(fit):
        notes.append(
            "The residuals are skewed or heavy-tailed, so distrust prediction intervals, and "
            "p-values in a small sample. Look for outliers"
            + (" in resid." if biased else " with plot_diagnostics().")
        )
    if shape.correlated and (not covariance.robust or isinstance(covariance, Heteroscedastic)):
        remedy = f" {_remedy_for_correlation(fit)}."
        notes.append(
            "Neighbouring residuals are correlated, so distrust the standard errors. If the rows "
            "are sorted by a predictor, the model may lack a curve in it."
            + ("" if biased else remedy)
        )
    # What a unit's errors share in every period cancels from the periods' sums of scores.
    is_panel = isinstance(covariance, SeriesSandwich) and covariance.is_panel
    unit = fit.sample.clock.unit if is_panel and fit.sample.clock else None
    differenced = "diff(" in fit.sample.design.formula.response.name
    if unit and shape.correlated and not (differenced or _has_unit_effects(fit)):
        notes.append(
            f"Residuals of the same {unit} are correlated. HAC does not allow for lasting "
            "differences between units, so the standard errors may be far too small. Add fixed "
            f"effects with '| {unit}', or leave out cov_type to cluster by {unit}."
        )
    # In a panel, lasting differences between the units give such a correlation too.
    if isinstance(covariance, AdjustedCosine) and covariance.near_unit_root and not unit:
        notes.append(
            "The errors' autocorrelation is estimated to be near 1, so the tests have little "
            "power. If the series wander like random walks, HAC does not prevent a spurious "
            "regression. Model the changes instead, with diff() and time=."
        )
    return notes


def _constant_group_notes(fit: Fit) -> list[str]:
    """Return a note if robust standard errors rest mostly on rows whose residuals are all zero."""
    covariance = fit.covariance.unadjusted
    estimate = fit.estimate
    if not isinstance(covariance, Heteroscedastic) or estimate.perfect:
        return []
    design = fit.sample.design
    doubtful = covariance.share_without_residuals(estimate.directions) > _MOSTLY_CONSTANT
    doubtful &= ~np.isnan(covariance.of_params(estimate))
    if not (names := [design.labels[j] for j in design.columns if doubtful[j]]):
        return []
    return [
        f"The standard error may be far too small for {listing(names, _MOST_CAUTIONED)}. It "
        "depends mostly on a group whose residuals are all 0, such as an arm with no successes, "
        "and takes that group's variance to be 0. Unless the response cannot vary there, use "
        + ("Fisher's exact test." if _is_binary(fit) else "a permutation test.")
    ]


def _unequal_variance_notes(fit: Fit, shape: ResidualShape) -> list[str]:
    """Return the note for a classical fit whose residuals plainly have unequal variances."""
    if not (shape.understated or shape.unequal):
        return []
    cause = "changes with the fitted values" if shape.unequal else "differs between rows"
    effect = "distrust the standard errors"
    if shape.understated:
        names = listing(shape.understated, _MOST_CAUTIONED)
        effect = f"the standard error is too small for {names}"
        step = sampling_step(fit.sample.counts.used, fit.estimate.bread.shape[1])
        if step > 1:  # another sample might name other coefficients
            effect = (
                f"distrust the standard errors. In a sample of one row in {step}, they look too "
                f"small for {names}"
            )
    remedy = ", or transform the response" if shape.unequal else ""
    return [f"The residuals' variance {cause}, so {effect}. Use cov_type='robust'{remedy}."]


def _remedy_for_correlation(fit: Fit) -> str:
    """Return advice on correlated errors. Panels need clusters, as HAC needs a long series."""
    clock = fit.sample.clock
    absorbed = fit.sample.design.absorbed
    if clock and clock.unit:
        return f"Otherwise use cluster={clock.unit!r}"
    if absorbed:
        factors = " or ".join(f"cluster={factor.name!r}" for factor in absorbed)
        return f"Otherwise cluster by the unit that neighbouring rows share, as with {factors}"
    if clock:
        return "Otherwise use cov_type='HAC'"
    return (
        "If they come in groups, such as the years of one firm, use cluster=. If they are one long "
        "time series, use cov_type='HAC'. If they are sorted by the response, ignore this note"
    )


def _is_binary(fit: Fit) -> bool:
    """Return whether the response looks like 0s and 1s, for which Σy² = Σy."""
    moments = fit.sample.moments
    mean = moments.origin[-1] + moments.offsets[-1]
    return math.isclose(moments.sizes[-1] ** 2 / moments.weight, mean, rel_tol=1e-9)


def panel_bias_notes(fit: Fit, shown: Collection[str] | None = None) -> list[str]:
    """Return notes on coefficients that fixed effects bias, among all or those ``shown``."""
    notes = []
    if (name := fit.staggered) and (shown is None or name in shown):
        notes.append(
            f"Units adopt {name} at different times, so its coefficient uses early adopters as "
            "controls for late ones. If the effect changes with time it is biased, even in sign. "
            "Use event_study."
        )
    if lag := fit.lagged_response:  # which biases the other coefficients too
        estimate = fit.estimate.params[list(fit.sample.design.labels).index(lag.coefficient)]
        rho, bias = _nickell_bias(estimate, lag.periods)
        notes.append(
            f"{lag.coefficient} is a lag of the response, so the units' fixed effects bias its "
            f"coefficient by about -(1 + rho) / (T - 1) (Nickell's bias). With T = "
            f"{lag.periods:.3g} periods for each unit and a true rho of {rho:.2f}, that is "
            f"roughly {bias:.2f}. To avoid it, take first differences and "
            "use iv, with the response two periods earlier as the instrument (Anderson and Hsiao)."
        )
    return notes


def _nickell_bias(estimate: float, periods: float) -> tuple[float, float]:
    """Return the ρ within ±1 whose biased value is this estimate, and −(1 + ρ) / (T − 1)."""
    spare = max(periods - 1, 1.001)
    rho = np.clip((np.nan_to_num(estimate) * spare + 1) / (spare - 1), -1, 1)
    return float(rho), float(-(1 + rho) / spare)
