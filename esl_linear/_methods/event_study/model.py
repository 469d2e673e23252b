"""Event studies, for a treatment that units adopt at different times."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from esl_linear._checks import explains_options, quoted
from esl_linear._data.frame import Frame, is_chunked
from esl_linear._data.learning import ReadOptions
from esl_linear._data.sample import Sample, read_sample
from esl_linear._data.subset import subset_of
from esl_linear._data.timing import read_clock
from esl_linear._formula.expressions.scope import unknown_column
from esl_linear._formula.special_terms import absorbed_factors, instrumented_part
from esl_linear._formula.syntax import find_bar, spelling, tidy
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.fit import least_squares_fit
from esl_linear._methods.event_study.cohorts import Adoption, read_adoption
from esl_linear._methods.event_study.estimation import average_effects
from esl_linear._methods.event_study.results import EventStudyResults, Study
from esl_linear._methods.event_study.standard_errors import fit_of_averages
from esl_linear._results.model import Model
from esl_linear._results.warnings import with_warnings
from esl_linear._types import Missing, RowValues
from esl_linear.errors import EslLinearError

_CELL = "cohort × time"


class EventStudy(Model):
    """A model with an effect for each cohort and period. Get one from ``event_study``."""

    def __init__(
        self, sample: Sample, adoption: Adoption | None, treatment: str, reference: int
    ) -> None:
        super().__init__(sample)
        self._adoption = adoption  # None in a loaded fit, which has no rows
        self._treatment = treatment
        self._reference = reference

    def fit(
        self,
        *,
        cluster: RowValues | None = None,
        use_t: bool = True,
        inference: Literal["textbook"] | None = None,
        cov_type: Literal["cluster"] | None = None,
    ) -> EventStudyResults:
        """Estimate the effect on each cohort in each period, and the averages of those effects.

        Parameters
        ----------
        cluster : str, Series or array, optional
            The cluster of each row. By default each unit is a cluster.
        use_t : bool
            Whether tests use the t distribution. If False, they use the normal distribution.
        inference : "textbook", optional
            Use the usual clustered standard errors, as fixest does. They take the cohorts' sizes
            as fixed, and are too small if few units adopt.
        cov_type : "cluster", optional
            The same as ``inference="textbook"``.

        Returns
        -------
        EventStudyResults
            The average effect on the treated, the effects by period and by cohort, and a test of
            pre-trends.
        """
        if self._adoption is None:
            raise EslLinearError(
                "A loaded event study has no rows, so it cannot be fitted again. Call event_study "
                "with the data."
            )
        assert self._sample.clock is not None
        is_named = isinstance(cov_type, str) and cov_type == "cluster"
        groups = self._sample.clock.unit if cluster is None else cluster
        request = Request.of("cluster", None, use_t, groups, "textbook" if is_named else inference)
        if not (is_named or cov_type is None) or len(request.groups) > 1:
            raise EslLinearError(
                "An event study follows each unit over time, so it uses one-way clustered "
                "standard errors. Leave out cov_type, and give cluster= the units or groups of "
                "them."
            )
        regression = with_warnings(least_squares_fit(self._sample))
        averages = average_effects(regression, self._adoption, self._reference)
        study = Study.of(regression, averages, self._adoption, self._treatment, self._reference)
        fit = fit_of_averages(regression, averages, request)
        return EventStudyResults(self, regression, fit, study)


@explains_options
def event_study(
    formula: str,
    data: Any,
    *,
    unit: str,
    time: str,
    treated: str | None = None,
    adopted: str | None = None,
    reference: int = -1,
    weights: RowValues | None = None,
    missing: Missing = "drop",
    subset: RowValues | None = None,
    namespace: Mapping[str, object] | None = None,
) -> EventStudy:
    """Set up a difference-in-differences model for a treatment that units adopt at different times.

    This is Sun and Abraham's (2021) estimator. It fits an effect for each cohort and period, with
    fixed effects for units and times. A cohort is the units that adopt in the same period. The
    controls are the units that are never treated, or else the last cohort until it adopts.

    Parameters
    ----------
    formula : str
        The response and any covariates, such as ``"y ~ 1"`` or ``"y ~ x"``. Further fixed effects
        go after a bar, as in ``"y ~ x | region^year"``.
    data : DataFrame
        A table in memory. It may have several rows for a unit and time, as when people are
        surveyed in each state and year.
    unit : str
        The column or index level that names what adopts the treatment, such as the state.
    time : str
        The column or index level that holds the time.
    treated : str, optional
        A column that is 0 until a unit adopts, and 1 from then on. Give this or ``adopted``.
    adopted : str, optional
        A column with each unit's period of adoption, of the same type as ``time``. It is missing
        for a unit that never adopts. A row is treated if its time is at or after that one.
    reference : int
        The period that effects are measured from. -1 is the last one before adoption.
    weights, missing, subset, namespace
        As for ``ols``. Rows that ``subset`` leaves out still show when a unit adopted.

    Returns
    -------
    EventStudy
        The model. Call its ``fit`` method.

    See Also
    --------
    ols : With ``"y ~ treated | unit + time"``, for a treatment that starts on one date.

    Examples
    --------
    >>> from esl_linear import event_study
    >>> panel = {"firm": [*"aabbccdd"], "year": [1, 2] * 4, "on": [0, 1, 0, 1, 0, 0, 0, 0]}
    >>> panel["y"] = [1, 4, 2, 7, 1, 2, 3, 4]
    >>> fit = event_study("y ~ 1", panel, unit="firm", time="year", treated="on").fit()
    >>> fit.att.summary_frame()["estimate"].round(2).tolist()
    [3.0]
    """
    if is_chunked(data):
        raise EslLinearError(
            "event_study needs each unit's whole history in memory. Pass a table of the few "
            "columns that it uses."
        )
    if not isinstance(reference, int | np.integer) or reference >= 0:
        raise EslLinearError(
            f"reference must be a period before adoption, such as -1, not {quoted(reference)}."
        )
    column = adopted if treated is None else treated
    if (treated is None) == (adopted is None):
        raise EslLinearError(
            "Give either treated=, a column of 0s and 1s, or adopted=, a column with each unit's "
            "period of adoption, but not both."
        )
    if not (isinstance(column, str) and isinstance(unit, str) and isinstance(time, str)):
        raise EslLinearError("unit, time, and treated or adopted must each be a column's name.")
    text = tidy(formula)
    whole = Frame(data)
    if not whole.has(column):
        raise EslLinearError(unknown_column(column, whole.names))
    frame = subset_of(whole, subset)
    clock = read_clock(frame, time, unit, repeats=True)
    assert clock is not None
    refuse_missing = isinstance(missing, str) and missing == "raise"
    adoption, rows, cells = read_adoption(frame, clock, column, treated is None, refuse_missing)
    whole.timeline = None  # it would be half of what the model holds
    frame = whole if rows is None else whole.take(rows)
    frame.add_vector(_CELL, cells)
    absorbing = _with_units_and_cells(text, frame, unit, time)
    options = ReadOptions(
        weights, missing, None, namespace, clock, singletons="keep", reserved=[column]
    )
    sample = read_sample(absorbing, frame, options)
    if treated in sample.design.recipe.columns(response=False):
        raise EslLinearError(
            f"The effects of {treated} are fitted already. Write the formula without it."
        )
    recipe = replace(sample.design.recipe, formula=replace(sample.design.formula, text=text))
    sample = replace(sample, design=replace(sample.design, recipe=recipe))
    return EventStudy(sample, adoption, treated or "treated", int(reference))


def _with_units_and_cells(text: str, frame: Frame, unit: str, time: str) -> str:
    """Return the formula with units and cells as its first fixed effects, before the user's own."""
    if instrumented_part(text):
        raise EslLinearError("event_study takes no instruments. Remove them from the formula.")
    factors: list[tuple[str, ...]] = [(unit,), (_CELL,)]
    if (bar := find_bar(text)) is not None:
        further = absorbed_factors(text, bar, len(text), frame.names)[0]
        factors += [factor for factor in further if factor not in ((unit,), (time,))]
        text = text[:bar]
    return f"{text} | " + " + ".join(":".join(map(spelling, factor)) for factor in factors)
