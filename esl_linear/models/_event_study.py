"""Event studies, for a treatment that units adopt at different times."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from esl_linear._checks import quoted
from esl_linear._covariance.kinds import Request
from esl_linear._data.adoption import Adoption
from esl_linear._data.frame import Frame, is_chunked
from esl_linear._data.sample import Sample, read_sample
from esl_linear._data.subset import subset_of
from esl_linear._data.timing import read_clock
from esl_linear._estimation.event_study import Averages
from esl_linear._estimation.fit import least_squares_fit
from esl_linear._formula.syntax import find_bar, spelling, tidy
from esl_linear._types import Missing
from esl_linear._wording.warnings import with_warnings
from esl_linear.errors import EslLinearError
from esl_linear.results._event_study import EventStudyResults
from esl_linear.results._model import Model

_CELL = "cohort × time"


class EventStudy(Model):
    """A model with an effect for each cohort and period. Get one from ``event_study``."""

    def __init__(self, sample: Sample, adoption: Adoption, treated: str, reference: int) -> None:
        super().__init__(sample)
        self._adoption, self._treated, self._reference = adoption, treated, reference

    def fit(
        self,
        *,
        cluster: Any = None,
        use_t: bool = True,
        inference: Literal["textbook"] | None = None,
        cov_type: Literal["cluster"] | None = None,
    ) -> EventStudyResults:
        """Estimate the effects and their averages.

        Parameters
        ----------
        cluster : str, Series or array, optional
            One way of clustering. By default, the units.
        use_t : bool
            Refer z-scores to t. If False, to the normal distribution.
        inference : "textbook", optional
            The usual clustered errors, as in fixest, which take the cohorts' shares as fixed.
        cov_type : "cluster", optional
            The same.
        """
        assert self._sample.clock is not None
        textbook = "textbook" if cov_type else inference
        request = Request.of(
            "cluster",
            None,
            use_t,
            self._sample.clock.unit if cluster is None else cluster,
            textbook,
        )
        if cov_type not in (None, "cluster") or len(request.groups) > 1:
            raise EslLinearError(
                "An event study follows each unit over time, so its errors are clustered, in one "
                "way. Leave out cov_type, and give cluster= the units or groups of them."
            )
        averages = Averages(
            with_warnings(least_squares_fit(self._sample)), self._adoption, self._reference
        )
        return EventStudyResults(self, averages.fitted(request), averages)


def event_study(
    formula: str,
    data: Any,
    *,
    unit: str,
    time: str,
    treated: str,
    reference: int = -1,
    weights: Any = None,
    missing: Missing = "drop",
    subset: Any = None,
    namespace: Mapping[str, Any] | None = None,
) -> EventStudy:
    """Sun and Abraham's estimator: y = unit + time + Σ δ(cohort, period since adoption) + xᵀβ.

    Controls are the units that are never treated, or else the last cohort before it adopts.

    Parameters
    ----------
    formula : str
        The response and any covariates, such as ``"y ~ 1"``.
    unit, time : str
        Columns or index levels.
    treated : str
        A column that is 0 until a unit adopts, and 1 from then on.
    reference : int
        The period before adoption that effects are measured from.
    data, weights, missing, subset, namespace
        As for ``ols``. The data must be in memory.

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
    if find_bar(text := tidy(formula)) is not None:
        raise EslLinearError("event_study absorbs unit and time itself. Leave out the bar.")
    if not all(isinstance(name, str) for name in (unit, time, treated)):
        raise EslLinearError("unit, time and treated must each be the name of a column.")
    frame = subset_of(Frame(data), subset)
    clock = read_clock(frame, time, unit)
    assert clock is not None
    adoption = Adoption.of(frame, clock, treated)
    if (unused := adoption.cells < 0).any():
        frame = frame.take(np.flatnonzero(~unused))
    frame.add_vector(_CELL, adoption.cells[~unused])
    absorbing = f"{text} | {spelling(unit)} + {spelling(_CELL)}"
    sample = read_sample(
        absorbing, frame, weights, missing, None, namespace, "keep", time=time, unit=unit
    )
    if treated in sample.design.recipe.columns(response=False):
        raise EslLinearError(
            f"The effects of {treated} are fitted already. Write the formula without it."
        )
    frame.timeline = None  # it would be half of what the model holds
    recipe = replace(sample.design.recipe, formula=replace(sample.design.formula, text=text))
    sample = replace(sample, design=replace(sample.design, recipe=recipe))
    return EventStudy(sample, adoption, treated, int(reference))
