"""Several trials in a cell of a repeated-measures design, which are averaged before the fit."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from esl_linear._data.sample import Sample
from esl_linear._data.source import Held
from esl_linear._methods.experiments.layout import Layout, unit_means


@dataclass(frozen=True)
class CellMeans(Held):
    """One row for each subject and condition, whose response is the mean of the cell's trials."""

    note: str  # what was averaged, in words
    trial_variance: float  # the pooled variance of the trials about their cell's mean
    mean_variance: float  # the variance that the trials give to a cell's mean, on average


def average_trials(sample: Sample, layout: Layout) -> Sample:
    """Return the sample of the cell means. Each cell keeps the index label of its first row."""
    table = layout.table.private()
    name = sample.design.formula.response.name
    responses = table.used(table.values[name]).astype(float)
    # About the first response, a large offset costs the means no digits.
    offset = responses[0]
    deviations = responses - offset
    means = unit_means(layout.cells, deviations[:, None])[:, 0]
    _, first_rows, sizes = np.unique(layout.cells, return_index=True, return_counts=True)
    table = replace(table, values=table.values | {name: table.on_all_rows(means + offset)})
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
