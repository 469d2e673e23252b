"""Reasons to distrust a fit's tests. They are printed wherever its tests are."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from esl_linear._checks import listing
from esl_linear._covariance.clusters.clustered import Clustered
from esl_linear._covariance.heteroscedastic import Heteroscedastic
from esl_linear._diagnostics.residual_shape import residual_shape
from esl_linear._estimation.fit import Fit

_MOST_NAMED = 4
_FEW_UNITS = 5
_LONG_SERIES = 20  # periods
_LARGE_SAMPLE = 200  # residual df, from which skew does the tests no harm
_ONE_OUTLIER = 0.1  # a kurtosis of this share of N means that a few rows are most of the RSS


def cautions_about(fit: Fit, shown: Collection[str] | None = None) -> list[str]:
    """Return the notes that every table of the fit's tests must print, dropped rows included.

    They concern all the coefficients, or those ``shown``. None costs another pass over chunks.
    """
    notes = [fit.covariance.reminder] if fit.covariance.reminder else []
    notes += few_cluster_notes(fit, shown) + staggered_notes(fit, shown)
    notes += fit.sample.counts.dropped_notes()
    at_hand = "shape" in fit.known or fit.sample.source.table_if_held() is not None
    return notes + residual_cautions(fit) if at_hand and not fit.estimate.shrunken else notes


def few_cluster_notes(fit: Fit, shown: Collection[str] | None = None) -> list[str]:
    """A note if the usual clustered errors of some coefficients rest on few clusters."""
    covariance, design = fit.covariance, fit.sample.design
    if note := _few_units_note(fit):
        return [note]
    if type(covariance) is not Clustered or fit.estimate.perfect:
        return []
    # The intercept counts only when it is alone, as it rests on whichever rows are the reference.
    columns = [j for term in sorted(design.terms, key=len) for j in design.terms[term]]
    variances = covariance.of_params(fit.estimate)
    tested = [design.labels[j] for j in columns or design.columns if not np.isnan(variances[j])]
    few = {own.coefficient: own for own in fit.few_clusters}
    if not (found := [few[n] for n in tested if n in few and (shown is None or n in shown)]):
        return []
    fewest = min(found, key=lambda own: own.effective)
    names = listing((own.coefficient for own in found), _MOST_NAMED)
    return [
        f"Few clusters inform {names}, in effect as few as {fewest.effective:g} of the "
        f"{covariance.clusters.counts[fewest.way]:,}, so p-values may be too small and intervals "
        "too narrow. Use fit(cluster=...) without cov_type."
    ]


def _few_units_note(fit: Fit) -> str:
    """Return the note for a panel that is clustered by a handful of long series, or else ""."""
    clock, covariance = fit.sample.clock, fit.covariance
    if clock is None or not isinstance(covariance, Clustered):
        return ""
    units = covariance.clusters.counts[0]
    by_unit = tuple(covariance.cluster_columns) == (clock.unit,)
    if not by_unit or units > _FEW_UNITS or fit.nobs < _LONG_SERIES * units:
        return ""
    return (
        f"There are only {units} units of {clock.unit}, so standard errors that are clustered by "
        "unit are imprecise, and the tests have little power. With long series, cov_type='HAC' "
        "uses the many periods instead."
    )


def residual_cautions(fit: Fit) -> list[str]:
    """Strong signs that the errors are not as the covariance assumes. Mild ones would be noise."""
    shape, covariance, biased = residual_shape(fit), fit.covariance, fit.estimate.shrunken
    notes, where = [], ""
    if covariance.kind == "selected":  # whose fit has no such options
        where = " in ols on other rows"
    if shape.unequal and not (covariance.robust or biased):
        notes.append(
            "The residuals' variance changes with the fitted values, so distrust the standard "
            f"errors. Use cov_type='HC3'{where}, or transform the response."
        )
    matters = fit.df_resid < _LARGE_SAMPLE or shape.kurtosis > _ONE_OUTLIER * fit.nobs
    if shape.non_normal and matters and not _is_binary(fit):
        notes.append(
            "The residuals are skewed or heavy-tailed, so distrust prediction intervals, and "
            "p-values in a small sample. Look for outliers"
            + (" in resid." if biased else " with plot_diagnostics().")
        )
    if shape.correlated and (not covariance.robust or isinstance(covariance, Heteroscedastic)):
        remedy = f" {_remedy_for_correlation(fit)}{where}."
        notes.append(
            "Neighbouring residuals are correlated, so distrust the standard errors. If the rows "
            "are sorted by a predictor, the model may lack a curve in it."
            + ("" if biased else remedy)
        )
    return notes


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
        "time series, use cov_type='HAC'"
    )


def _is_binary(fit: Fit) -> bool:
    """Whether Σy² = Σy, as for a response of 0s and 1s."""
    moments = fit.sample.moments
    mean = moments.origin[-1] + moments.offsets[-1]
    return math.isclose(moments.sizes[-1] ** 2 / moments.weight, mean, rel_tol=1e-9)


def staggered_notes(fit: Fit, shown: Collection[str] | None = None) -> list[str]:
    """A note if one coefficient stands for a treatment that units adopt at different times."""
    name = fit.staggered
    if name is None or (shown is not None and name not in shown):
        return []
    return [
        f"Units adopt {name} at different times, so its coefficient uses early adopters as "
        "controls for late ones. If the effect changes with time it is biased, even in sign. Use "
        "event_study."
    ]
