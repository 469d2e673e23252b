"""The predictions of many fits."""

from __future__ import annotations

import numpy as np
import pandas as pd

from esl_linear._checks import counted, quietly, warn
from esl_linear._data.new_rows import new_table
from esl_linear._data.table import Table, matrix
from esl_linear._inference.fit import least_squares_fit
from esl_linear._inference.prediction import predict_rows
from esl_linear._methods.many.figures import Figures
from esl_linear._methods.many.ranges import group_codes
from esl_linear._methods.many.responses import ByResponse
from esl_linear._methods.many.windows import ByWindow
from esl_linear._types import Array


def predict_many(figures: Figures, data: object) -> pd.DataFrame | pd.Series:
    """Return a column for each response; or for each row, its group's or window's prediction.

    ``data`` is None for the rows that were fitted.
    """
    batch = figures.batch
    sample = batch.sample
    origin = batch.pooled.estimate.origin
    table = sample.source.table("predict()") if data is None else new_table(sample, data)
    rows = np.full((table.frame.nrows, len(origin) - 1), np.nan)
    rows[table.at()] = matrix(sample.design.pooled, table, origin)[:, :-1]
    # Only an ordinary fit knows its fixed effects, or which rows its aliased columns affect.
    aliased = np.isnan(figures.params[sample.design.regressors]).any(axis=0)
    refitted = np.flatnonzero(
        ~np.isnan(figures.df_resid) & (aliased | bool(sample.design.absorbed))
    )
    if isinstance(batch, ByResponse):
        values = rows @ figures.coef
        for fit in refitted.tolist():
            values[:, fit] = _predict_by_one_fit(figures, fit, table)
        return pd.DataFrame(values, table.frame.index, batch.keys, copy=False)
    fits = _fit_of_each_row(figures, table, fitted=data is None)
    values = np.where(fits < 0, np.nan, np.einsum("ij,ji->i", rows, figures.coef[:, fits]))
    for fit in np.intersect1d(fits, refitted):
        its_rows = table.subset(np.flatnonzero(table.used(fits) == fit))
        values[fits == fit] = _predict_by_one_fit(figures, fit, its_rows)[fits == fit]
    if data is not None and (unknown := int(np.isnan(table.used(values)).sum())):
        warn(
            f"The prediction is NaN for {counted(unknown, 'row')}, because their {batch.noun} has "
            "no fit, or its fit lacks a coefficient that they need."
        )
    return pd.Series(values, table.frame.index, copy=False)


def _predict_by_one_fit(figures: Figures, position: int, table: Table) -> Array:
    """Return one fit's predictions for a table, after making it again as an ordinary fit."""
    fit = least_squares_fit(figures.batch.sample_of(position))
    if fit.sample.design.absorbed:  # it numbers only the levels that it has
        table = new_table(fit.sample, table.frame)
    with quietly():
        return predict_rows(fit.sample.design, fit.estimate, table)


def _fit_of_each_row(figures: Figures, table: Table, fitted: bool) -> Array:
    """Return the position of the fit that predicts each row, or −1 if there is none.

    A row that was ``fitted`` takes the window that ends with it, and a new row the last window of
    its group.
    """
    batch = figures.batch
    if not isinstance(batch, ByWindow):
        return group_codes(table.frame, batch.extra_columns, batch.keys)
    if fitted:
        return np.arange(table.frame.nrows)
    last_windows = np.full(batch.groups.max() + 2, -1)
    last_windows[batch.groups[batch.sequence]] = batch.sequence  # the last assignment stays
    if batch.labels is None:
        return np.repeat(last_windows[0], table.frame.nrows)
    return last_windows[group_codes(table.frame, batch.extra_columns, batch.labels)]
