"""How an ``Error()`` term changes a least-squares fit: its rows, and its covariance."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from esl_linear._data.sample import Sample
from esl_linear._inference.covariance.kinds import FORMULA_RULES, FormulaRule, Request
from esl_linear._methods.experiments import repeated  # noqa: F401 (it registers the covariances)
from esl_linear._methods.experiments.strata import read_layout
from esl_linear._methods.experiments.trials import average_trials
from esl_linear.errors import EslLinearError


def _rows_to_fit(sample: Sample, request: Request) -> Sample:
    """Return the sample, with the trials in each cell of a repeated-measures design averaged.

    The textbook's analysis keeps the trials as a stratum of their own, if their number is equal.
    """
    if not sample.design.formula.strata:
        return sample
    layout = read_layout(sample)
    if not (layout.is_repeated_measures and layout.has_trials):
        return sample
    if request.textbook and not np.ptp(np.bincount(layout.cells)):
        return sample
    return average_trials(sample, layout)


def _request_for(sample: Sample, request: Request) -> Request:
    """Return the request for the covariance that a formula's ``Error()`` term implies, if any."""
    terms = sample.design.formula.strata
    if not terms:
        return request
    if request.kind not in ("nonrobust", "strata", "repeated") and not request.by_units:
        raise EslLinearError(
            "The Error term sets the covariance, so it does not go with cov_type or cluster=. "
            "Leave out one or the other."
        )
    # The bootstrap draws the largest units.
    largest = (term for term in terms if not any(set(other) < set(term) for other in terms))
    options = {"groups": tuple(map(":".join, largest))}
    kind = "strata" if request.textbook else "repeated"
    return replace(request, kind=kind, options=options, by_units=False)


FORMULA_RULES.append(FormulaRule(_rows_to_fit, _request_for))
