"""How an ``Error()`` term changes a least-squares fit: its rows, and its covariance."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from esl_linear._data.sample import Sample
from esl_linear._inference.covariance.kinds import FORMULA_RULES, FormulaRule, Request
from esl_linear._methods.experiments import repeated  # noqa: F401 (it registers the covariances)
from esl_linear._methods.experiments.advice import require_named_periods
from esl_linear._methods.experiments.layout import CellMeans, Layout, unit_means
from esl_linear._methods.experiments.strata import read_layout
from esl_linear.errors import EslLinearError


def _rows_to_fit(sample: Sample, request: Request) -> Sample:
    """Return the sample, with the trials in each cell of repeated measures or a crossover averaged.

    Trials share their cell's error, so they are no independent evidence of a treatment's effect.
    The textbook's analysis keeps the trials as a stratum of their own, if their number is equal.
    """
    if not sample.design.formula.strata:
        return sample
    layout = read_layout(sample)
    if not request.textbook:
        require_named_periods(layout)
    if not (layout.has_trials and (layout.is_repeated_measures or layout.is_crossover)):
        return sample
    if request.textbook and not np.ptp(np.bincount(layout.cells)):
        return sample
    return _average_trials(sample, layout)


def _average_trials(sample: Sample, layout: Layout) -> Sample:
    """Return the sample of the cell means. Each cell keeps the index label of its first row."""
    table = layout.table.private()
    name = sample.design.formula.response.name
    responses = table.used(table.values[name]).astype(float)
    # About the first response, a large offset costs the means no digits.
    offset = responses[0]
    deviations = responses - offset
    means = unit_means(layout.cells, deviations[:, None])[:, 0]
    _, first_rows, sizes = np.unique(layout.cells, return_index=True, return_counts=True)
    table = replace(table, values={**table.values, name: table.on_all_rows(means + offset)})
    each = str(sizes[0]) if sizes.min() == sizes.max() else f"{sizes.min()} to {sizes.max()}"
    note = (
        f"Each {layout.names[0]} has {each} rows in each condition, and their values of {name} "
        f"were averaged first. The figures are those of the {len(sizes):,} means of the "
        f"{len(responses):,} rows."
    )
    variance = float(np.square(deviations - means).sum() / (len(responses) - len(sizes)))
    source = CellMeans(
        table.subset(np.sort(first_rows)), note, variance, variance * float(np.mean(1 / sizes))
    )
    total = sample.counts.total - len(responses) + len(sizes)  # no trial counts as dropped
    counts = replace(sample.counts, used=len(sizes), total=total)
    # The predictors' means were those of all the trials, so they must be found again.
    return replace(sample, counts=counts, described=None).reread(sample.design, source, "Fitting")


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
