"""The predictions of many fits."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import counted, quietly, warn
from esl_linear._data.new_rows import new_table
from esl_linear._data.table import Table, matrix
from esl_linear._inference.fit import least_squares_fit
from esl_linear._inference.prediction import predicted
from esl_linear._methods.many.figures import Figures
from esl_linear._methods.many.ranges import group_codes
from esl_linear._methods.many.responses import ByResponse
from esl_linear._methods.many.windows import ByWindow
from esl_linear._types import Array


def many_predictions(figures: Figures, data: Any) -> pd.DataFrame | pd.Series:
    """A column for each response; or for each row, the prediction of its group or its window."""
    batch = figures.batch
    sample, origin = batch.sample, batch.pooled.estimate.origin
    table = sample.source.table("predict()") if data is None else new_table(sample, data)
    rows = np.full((table.frame.nrows, len(origin) - 1), np.nan)
    rows[table.at()] = matrix(sample.design.pooled, table, origin)[:, :-1]
    # Only the whole fit knows its absorbed effects, or which rows its aliased columns spoil.
    aliased = np.isnan(figures.params[sample.design.regressors]).any(axis=0)
    whole = ~np.isnan(figures.df_resid) & (aliased | bool(sample.design.absorbed))
    if isinstance(batch, ByResponse):
        values = rows @ figures.coef
        for fit in np.flatnonzero(whole).tolist():
            values[:, fit] = _by_whole_fit(figures, fit, table)
        return pd.DataFrame(values, table.frame.index, batch.keys, copy=False)
    fits = _fits_of(figures, table, data is None)
    values = np.where(fits < 0, np.nan, np.einsum("ij,ji->i", rows, figures.coef[:, fits]))
    for fit in np.intersect1d(fits, np.flatnonzero(whole)):
        own = table.subset(np.flatnonzero(table.used(fits) == fit))
        values[fits == fit] = _by_whole_fit(figures, fit, own)[fits == fit]
    if lost := int(np.isnan(table.used(values)).sum()) * (data is not None):
        warn(
            f"The prediction is NaN for {counted(lost, 'row')}, whose fit does not exist, or lacks "
            "a coefficient that they need."
        )
    return pd.Series(values, table.frame.index, copy=False)


def _by_whole_fit(figures: Figures, position: int, table: Table) -> Array:
    fit = least_squares_fit(figures.batch.sample_of(position))
    if fit.sample.design.absorbed:  # its levels are its own
        table = new_table(fit.sample, table.frame)
    with quietly():
        return predicted(fit.sample.design, fit.estimate, table)


def _fits_of(figures: Figures, table: Table, fitted: bool) -> Array:
    """Each row's fit, or −1. New rows take the last window of their group."""
    batch, frame = figures.batch, table.frame
    if not isinstance(batch, ByWindow):
        return group_codes(frame, batch.reads, batch.keys)
    if fitted:
        return np.arange(frame.nrows)
    last = np.full(batch.groups.max() + 2, -1)
    last[batch.groups[batch.sequence]] = batch.sequence
    return last[group_codes(frame, batch.reads, batch.labels) if batch.reads else [0] * frame.nrows]
